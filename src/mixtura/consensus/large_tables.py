"""The default method on many rows: select a result on a sample, and finish its model on all rows.

On all rows, the search by BIC would add dozens of components for the slightest departure from Gaussian shapes.
"""

from dataclasses import replace

import numpy as np

from mixtura.assessment.error_rates import find_majority_labels
from mixtura.consensus.fitting import adds_rare_clusters, is_separated, select_consensus
from mixtura.consensus.problem import MAX_RARE_CLUSTERS, MAX_SELECTION_ROWS, ConsensusProblem
from mixtura.consensus.result import Basis, Consensus
from mixtura.consensus.robust import fit_robust_model
from mixtura.mixture.fitting import MixtureFit
from mixtura.runtime.arrays import Integers
from mixtura.runtime.blocks import ArrayRows

_MAX_DIRECT_ROWS = 3000
_MAX_SMALLER_COUNTS = 8  # in the final selection table


def fit_consensus(problem: ConsensusProblem, rank: int | None = None) -> Consensus:
    """Cluster the rows of `problem`. With `rank`, take that one of the distinct candidates, counted from 1."""
    if problem.rows.n_rows <= _MAX_DIRECT_ROWS or problem.is_wide:
        return select_consensus(problem, rank)
    indices = problem.draw_row_indices(MAX_SELECTION_ROWS)
    rows = ArrayRows(problem.rows.take(indices).values)
    consensus = select_consensus(replace(problem, rows=rows, weighting=None, is_preliminary=True), rank)
    consensus = replace(consensus, outliers=tuple(np.unique(indices[list(consensus.outliers)]).tolist()))
    sampled = consensus.fit
    is_whole = len(indices) == problem.rows.n_rows and problem.rows.weights is None
    if alternatives := consensus.alternatives:
        fit = sampled if is_whole else problem.fit_labels(indices, sampled.labels)
        # The clusters are numbered by size, so their order can differ from that in the sample.
        order = find_majority_labels(fit.labels[indices], sampled.labels, sampled.model.n_clusters)
        groups = np.unique(alternatives.groups[order[: fit.model.n_clusters]], return_inverse=True)[1]
        alternatives = replace(alternatives, indices=indices[alternatives.indices], groups=groups)
        return replace(consensus, fit=fit, alternatives=alternatives)
    if is_whole and sampled.model.n_components > _MAX_SMALLER_COUNTS + 1:
        return consensus  # a second search for so many components would double the time
    if consensus.basis is Basis.ROBUST:
        labels = sampled.model.predict(problem.rows)
        return replace(consensus, fit=fit_robust_model(problem, consensus.distributions, labels))
    if consensus.basis is Basis.ONE_POPULATION:
        return replace(consensus, fit=problem.search_likelihood([1]))
    return replace(consensus, fit=_search_all_rows(problem, indices, sampled))


def _search_all_rows(problem: ConsensusProblem, indices: Integers, sampled: MixtureFit) -> MixtureFit:
    """The search by BIC, with more clusters than the `sampled` fit only if they are separate."""
    count = sampled.model.n_components
    counts = problem.counts or range(max(1, count - _MAX_SMALLER_COUNTS), count + MAX_RARE_CLUSTERS + 1)

    def is_acceptable(fit: MixtureFit) -> bool:
        return (
            fit.model.n_components <= count
            or is_separated(problem, fit)
            or adds_rare_clusters(problem, fit, indices, sampled.labels)
        )

    fit = problem.search_likelihood(counts)
    if not is_acceptable(fit):
        return problem.search_likelihood([count])
    if not problem.counts and fit.model.n_components == counts[-1]:
        unbounded = problem.search_likelihood(None)
        return unbounded if is_acceptable(unbounded) else fit
    return fit
