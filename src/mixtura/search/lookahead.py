"""A cheap test for a lower BIC at a much larger number of components.

BIC can have a local minimum far below the true K: a 5×5 lattice of clusters is fitted better by 5 stripes than by
12 components, and best by 25. So one parsimonious model is evaluated at geometrically spaced K, with one start each.
"""

import math

import numpy as np

from mixtura.runtime.arrays import Floats
from mixtura.search.grid import CandidateFit, CandidateGrid, Key
from mixtura.search.partitions import Partition
from mixtura.search.samples import SearchSample
from mixtura.search.starts import ROUGH, iterate_kmeanspp_labels

_GROWTH_FACTOR = 1.5
_MIN_ROWS_PER_COMPONENT = 5
_N_ITERATIONS = 3


def find_better_candidate(
    grid: CandidateGrid, sample: SearchSample, largest_count: int, max_components: int
) -> CandidateFit | None:
    """A fit with more than `largest_count` components whose BIC is below the best in `grid`, if one is found."""
    ranking = grid.rank_fits("bic")
    layouts = {fit.key.model: fit.run.layout for _, fit in ranking if fit.run}
    if not layouts:
        return None
    # The best of the models that tolerate the smallest components, since a start can have clusters of one row.
    model = min(layouts, key=lambda name: (layouts[name].min_count, layouts[name].has_prior))
    best_bic = ranking[0][0]
    trials = grid.make_empty_copy()
    # A generator of its own, so that the search's random stream does not depend on this test.
    rng = np.random.default_rng(0)
    max_count = min(max_components, len(sample.weights) // _MIN_ROWS_PER_COMPONENT)
    previous_count = largest_count
    partitions = iterate_kmeanspp_labels(sample.points, sample.weights, 1, rng)
    for count, labels in zip(range(1, max_count + 1), partitions, strict=False):
        if count <= previous_count or count < min(_GROWTH_FACTOR * previous_count, max_count):
            continue
        fit = _fit_partition(trials, Key(model, count), sample.tiles.pad(labels))
        # The likelihood increases with K, so this bounds BIC for every K since `previous_count`.
        min_parameters = grid.models.make_layout(model, previous_count + 1).n_parameters
        if min_parameters * math.log(grid.n_rows) - 2 * fit.objective < best_bic:
            bic, fit = _remove_components(trials, sample, fit, previous_count + 1, rng)
            if bic < best_bic:
                return fit
        previous_count = count
    return None


def _fit_partition(grid: CandidateGrid, key: Key, labels: Floats) -> CandidateFit:
    grid.start_from_labels([key], labels)
    grid.advance_fits(grid.get_fitted([key]), ROUGH, _N_ITERATIONS)
    return grid.fits[key]


def _remove_components(
    grid: CandidateGrid, sample: SearchSample, fit: CandidateFit, min_count: int, rng: np.random.Generator
) -> tuple[float, CandidateFit]:
    """Remove the least useful component of `fit` while BIC decreases. Returns the last BIC and its fit."""
    while fit.key.n_components > min_count:
        labels = Partition.from_fit(fit, sample).draw_merges(1, rng)
        smaller = _fit_partition(grid, Key(fit.key.model, fit.key.n_components - 1), labels)
        if not smaller.run or grid.rank_fits("bic", [fit, smaller])[0][1] is fit:
            break
        fit = smaller
    return grid.rank_fits("bic", [fit])[0]
