"""The silhouette: how much nearer each row is to its own cluster than to the next (Rousseeuw 1987)."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from mixtura.classical.condensed import RELATIVE_TOLERANCE, reject_distance_matrix
from mixtura.errors import InputError
from mixtura.kernels.kmeans.nearest import TILE
from mixtura.kernels.silhouette import sum_distances
from mixtura.metrics.counts import Labels, encode
from mixtura.runtime.arrays import Floats, Integers, as_count, as_floats, as_matrix
from mixtura.runtime.seeds import Seed, make_rng
from mixtura.runtime.threads import parallel_map

_FLOPS_PER_TASK = 2**24  # pairs × columns
_TASKS_PER_ROUND = 64  # each holds a value for every row until its round is done
# With this many clusters, or as many as there are columns, a table of rows × clusters takes little memory.
_MAX_CACHED_CLUSTERS = 32

SumFunction = Callable[[Integers], Floats]  # from m rows to their summed distances from each cluster, m×K


def silhouette(
    X: ArrayLike,
    labels: Labels,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Seed = None,
) -> float:
    """The mean of `silhouette_widths`.

    Parameters
    ----------
    X, labels, metric
        As in `silhouette_widths`.
    sample_size : int, optional
        Estimate the mean from this many random rows. Each is compared with at most as many rows of every
        cluster, so that a small cluster still counts as a neighbour.
    random_state : int, Generator or None
        The seed of the random draws.

    Returns
    -------
    float
        From -1 to 1.
    """
    size = None if sample_size is None else as_count(sample_size, "sample_size", minimum=2)
    return float(_compute_widths(X, labels, metric, size, random_state).mean())


def silhouette_widths(X: ArrayLike, labels: Labels, *, metric: str = "euclidean") -> Floats:
    """The silhouette width of each row.

    Parameters
    ----------
    X : array-like
        Rows of data, or with `metric="precomputed"` a square matrix or condensed vector of distances.
    labels : iterable of hashable
        The cluster of each row.
    metric : "euclidean" or "precomputed"

    Returns
    -------
    ndarray of shape (n_samples,)
        (b - a) / max(a, b), where a is the row's mean distance from the rest of its cluster and b its
        lowest mean distance from another cluster; 0 for a singleton.
    """
    return _compute_widths(X, labels, metric, None, None)


def _compute_widths(
    X: ArrayLike, labels: Labels, metric: str, size: int | None, random_state: Seed
) -> Floats:
    if metric not in ("euclidean", "precomputed"):
        raise InputError(
            f"metric must be 'euclidean' or 'precomputed', not {metric!r}. "
            "For another, pass mixtura.distances(X, metric=...) as precomputed."
        )
    codes = encode(labels)[1]
    codes = (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    n_rows = len(codes)
    sizes = np.bincount(codes)
    if len(sizes) < 2:
        raise InputError("The silhouette needs at least two clusters, but all rows have one label.")
    scored = (
        np.arange(n_rows) if size is None or size >= n_rows else make_rng(random_state).permutation(n_rows)
    )
    members = scored[codes[scored].argsort(kind="stable")]
    if size is not None:
        # Both are the first of one random order, so a scored row is among the members of its own cluster.
        ranks = np.arange(n_rows) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        scored = scored[:size]
        members = members[ranks < size]
        sizes = np.minimum(sizes, size)
    bounds = np.r_[0, np.cumsum(sizes)]
    if metric == "euclidean":
        compute_sums, cost = _make_row_sums(X, n_rows, members, bounds, all_scored=len(scored) == n_rows)
    else:
        compute_sums, cost = _make_distance_sums(X, n_rows, members, bounds)

    def compute_task_widths(rows: Integers) -> Floats:
        label_index = (np.arange(len(rows)), codes[rows])
        totals = compute_sums(rows)
        n_others = sizes[codes[rows]] - 1
        within = totals[label_index] / np.maximum(n_others, 1)
        totals[label_index] = np.inf
        between = (totals / sizes).min(1)
        larger = np.maximum(within, between)
        return np.divide(between - within, larger, out=np.zeros(len(rows)), where=n_others * larger > 0)

    step = _get_rows_per_task(len(members), cost)
    return np.concatenate(parallel_map(compute_task_widths, np.split(scored, range(step, len(scored), step))))


def _get_rows_per_task(n_members: int, cost: int) -> int:
    """`cost` is that of one pair, in columns."""
    return TILE * max(1, _FLOPS_PER_TASK // (TILE * (1 + n_members * cost)))


def _make_row_sums(
    X: ArrayLike, n_rows: int, members: Integers, bounds: Integers, *, all_scored: bool
) -> tuple[SumFunction, int]:
    values = as_matrix(X)
    if len(values) != n_rows:
        raise InputError(f"X has {len(values)} rows, but there are {n_rows} labels.")
    reject_distance_matrix(values)
    grouped = values[members]
    # A power of two changes no digit, and keeps the squares from overflow and underflow.
    exponent = -math.frexp(max(grouped.max(), -grouped.min()))[1]
    np.ldexp(grouped, exponent, out=grouped)
    n_clusters = len(bounds) - 1
    cost = values.shape[1] + 8
    if all_scored and n_clusters <= min(max(_MAX_CACHED_CLUSTERS, values.shape[1]), n_rows // (4 * TILE)):
        cached_sums = np.empty((n_rows, n_clusters))
        cached_sums[members] = _sum_all_pairs(grouped, bounds, _get_rows_per_task(n_rows, cost))
        return cached_sums.__getitem__, 0

    def compute_sums(rows: Integers) -> Floats:
        totals = np.empty((len(rows), n_clusters))
        sum_distances(np.ldexp(values[rows], exponent), grouped, bounds, totals, np.empty(0))
        return totals

    return compute_sums, cost


def _sum_all_pairs(grouped: Floats, bounds: Integers, step: int) -> Floats:
    """The sums of all rows, with each pair measured once: a band of one cluster against itself and later rows."""
    bands = [
        (cluster, start, min(start + step, end))
        for cluster, (first, end) in enumerate(pairwise(bounds.tolist()))
        for start in range(first, end, step)
    ]

    def sum_band(band: tuple[int, int, int]) -> tuple[Floats, Floats]:
        _, start, stop = band
        band_sums = np.empty((stop - start, len(bounds) - 1))
        reverse_sums = np.zeros(len(grouped))
        sum_distances(grouped[start:stop], grouped, np.maximum(bounds, start), band_sums, reverse_sums)
        return band_sums, reverse_sums

    totals = np.zeros((len(bounds) - 1, len(grouped)))
    for first in range(0, len(bands), _TASKS_PER_ROUND):
        tasks = bands[first : first + _TASKS_PER_ROUND]
        for (cluster, start, stop), (band_sums, reverse_sums) in zip(
            tasks, parallel_map(sum_band, tasks), strict=True
        ):
            totals[:, start:stop] += band_sums.T
            totals[cluster, stop:] += reverse_sums[stop:]
    return totals.T


def _make_distance_sums(
    X: ArrayLike, n_rows: int, members: Integers, bounds: Integers
) -> tuple[SumFunction, int]:
    distances = as_floats(X, "X")
    if distances.shape not in ((n_rows, n_rows), (n_rows * (n_rows - 1) // 2,)):
        raise InputError(
            f"Distances between {n_rows} labelled rows must be a square matrix or a condensed vector, "
            f"not of shape {distances.shape}."
        )
    if not -RELATIVE_TOLERANCE * (maximum := distances.max()) <= distances.min() <= maximum < np.inf:
        raise InputError("Distances must be finite and not negative.")
    if distances.ndim == 2 and distances.diagonal().max() > RELATIVE_TOLERANCE * maximum:
        row = distances.diagonal().argmax()
        raise InputError(f"Row {row} is not at distance 0 from itself. Are these similarities?")

    def compute_sums(rows: Integers) -> Floats:
        if distances.ndim == 2:
            cells = distances[np.ix_(rows, members)]
        else:
            low, high = np.minimum.outer(rows, members), np.maximum.outer(rows, members)
            cells = distances[low * (2 * n_rows - low - 3) // 2 + high - 1] * (low < high)
        return np.add.reduceat(cells, bounds[:-1], axis=1)

    return compute_sums, 64
