"""The kernels that the usual fits call, so that a first run compiles them together, on all cores.

A kernel that is not listed here is compiled on its first call. A kernel comes after those that it calls.
"""

from mixtura.analysis.inputs import Inputs
from mixtura.analysis.options import Options
from mixtura.classical.linkage import prefers_matrix
from mixtura.kernels import gibbs, overlap, pairwise
from mixtura.kernels.distributions import (
    classes,
    covariance,
    gaussian,
    noise,
    proportions,
    shrinkage,
    student,
)
from mixtura.kernels.engine import em, expectation, moves
from mixtura.kernels.kmeans import lloyd, nearest, seeding
from mixtura.kernels.trees import dendrogram, lance_williams, merging, neighbours
from mixtura.runtime.precompile import Kernels
lazy from mixtura.consensus.problem import MAX_SAMPLE_ROWS

_SEARCH_KERNELS: Kernels = (
    *(covariance.update_covariances, gaussian.prepare, gaussian.accumulate, gaussian.log_density),
    *(expectation.compute_statistics, expectation.compute_posteriors, expectation.fill_tiles),
    *(em.prepare, em.update_parameters, em.iterate, moves.apply_moves, overlap.compute_misassignment),
    *(shrinkage.maximize_covariances, shrinkage.prepare_covariances, shrinkage.accumulate_squares),
    *(proportions.log_density, proportions.accumulate, proportions.maximize, proportions.prepare),
    *(covariance.maximize, shrinkage.maximize_weights, shrinkage.prepare_weights),
)
_ASSESSMENT_KERNELS: Kernels = (
    *(gibbs.draw_parameters, gibbs.draw_strengths, gibbs.accumulate_moments, gibbs.draw_labels),
)
_CONSENSUS_KERNELS: Kernels = (
    *(lloyd.run_lloyd_starts, seeding.seed_centers, nearest.summarize_rows, nearest.tile_rows),
    *(student.maximize, student.prepare, student.accumulate, student.log_density),
    *(merging.build_queue, merging.build_linkage_matrix, dendrogram.compute_node_positions),
    *(noise.log_density, noise.accumulate, noise.maximize, noise.prepare),
    *(classes.log_density, classes.maximize, classes.prepare),
)
_MATRIX_WARD_KERNELS: Kernels = (
    *(lance_williams.merge_by_matrix, pairwise.fill_distances, lance_williams.initialize_candidates),
)
_SEARCH_TREE_WARD_KERNELS: Kernels = (
    *(merging.merge_by_centres, neighbours.find_neighbours, merging.merge_mutual_neighbours),
    *(neighbours.split_cells, neighbours.build_sketch, neighbours.fit_boxes),
)


def list_kernels(inputs: Inputs, options: Options) -> Kernels:
    """Those of the default method and of a Gaussian mixture. Other methods have few."""
    if not inputs.uses_consensus and options.method != "gaussian":
        return []
    kernels = list(_SEARCH_KERNELS)
    if options.assess:
        kernels += _ASSESSMENT_KERNELS
    if inputs.uses_consensus:
        shape = min(inputs.n_rows, MAX_SAMPLE_ROWS), len(inputs.schema.measurements)
        kernels += _MATRIX_WARD_KERNELS if prefers_matrix(*shape) else _SEARCH_TREE_WARD_KERNELS
        kernels += _CONSENSUS_KERNELS
    return kernels
