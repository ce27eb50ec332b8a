"""How well each cluster comes back when the rows are resampled and clustered again (Hennig 2007)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mixtura.assessment.refits import Refitter, draw_bootstrap_counts
from mixtura.classical.kmeans import KMeansModel, fit_kmeans
from mixtura.classical.trees import cut
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.threads import parallel_map

N_RESAMPLES = 32
MAX_TREE_ROWS = 2000
_KMEANS_STARTS = 3
_REFIT_ITERATIONS = 60

# From how often each row was drawn to a label for each row, or to None if there is no fit.
Reclusterer = Callable[[Floats, np.random.Generator], Integers | None]


def compute_mean_jaccard(
    labels: Integers, n_clusters: int, recluster: Reclusterer, rng: np.random.Generator
) -> Floats:
    """For each cluster C, the mean over resamples of max |C ∩ D| / |C ∪ D| among the new clusters D.

    Only the rows that were drawn count. A cluster that was never drawn, or never refitted, has NaN.
    """

    def compute_jaccard(rng: np.random.Generator) -> Floats:
        counts = draw_bootstrap_counts(len(labels), rng)
        if (new_labels := recluster(counts, rng)) is None:
            return np.full(n_clusters, np.nan)
        return compute_best_jaccard(labels[counts > 0], new_labels[counts > 0], n_clusters)

    indices = np.array(parallel_map(compute_jaccard, rng.spawn(N_RESAMPLES)))
    counted = (~np.isnan(indices)).sum(0)
    return np.where(counted, np.nansum(indices, 0) / counted.clip(1), np.nan)


def compute_best_jaccard(labels: Integers, other_labels: Integers, n_clusters: int) -> Floats:
    """For each cluster C of `labels`, max |C ∩ D| / |C ∪ D| among the clusters D of `other_labels`; NaN if empty."""
    cells = labels * n_clusters + other_labels
    common = np.bincount(cells, minlength=n_clusters**2).reshape(n_clusters, n_clusters)
    sizes = common.sum(1)
    return np.where(sizes, (common / (sizes[:, None] + common.sum(0) - common).clip(1)).max(1), np.nan)


def refit_mixture(
    refitter: Refitter, values: Floats, starts: Integers, counts: Floats, rng: np.random.Generator
) -> Integers | None:
    """EM from one of the posterior's partitions, since a start at the fit itself would seldom leave it."""
    tiles = refitter.make_tiles(values, counts)
    run = refitter.fit_labels(tiles, starts[rng.integers(len(starts))], _REFIT_ITERATIONS)
    return refitter.compute_labels(tiles, run) if run else None


def refit_kmeans(
    model: KMeansModel, values: Floats, counts: Floats, rng: np.random.Generator
) -> Integers | None:
    """The best of a start at the fit's centres and a few fresh ones."""
    options: dict[str, Any] = {"sample_weight": counts, "metric": model.metric, "random_state": rng}
    starts: list[dict[str, Any]] = [{"init": model.centers}, {"n_init": _KMEANS_STARTS}]
    try:
        fits = [fit_kmeans(values, len(model.centers), **options, **start) for start in starts]
    except InputError:  # too few distinct rows were drawn
        return None
    return min(fits, key=lambda fit: fit.inertia).labels


def rebuild_tree(
    build_tree: Callable[[Integers], Floats], n_clusters: int, counts: Floats, rng: np.random.Generator
) -> Integers | None:
    """Cut the tree that `build_tree` makes of the distinct rows drawn. Repeats would pass for tight clusters."""
    drawn, labels = np.flatnonzero(counts), np.zeros(len(counts), np.int64)
    try:
        labels[drawn] = cut(build_tree(drawn), n_clusters)
    except InputError:  # too few rows were drawn, or a column is constant in them
        return None
    return labels
