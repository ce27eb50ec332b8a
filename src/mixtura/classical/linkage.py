"""Trees of clusters, agglomerative and divisive, as SciPy's linkage matrices."""

from typing import Any

import numpy as np

from mixtura.classical import agglomeration, condensed
from mixtura.classical.distances import compute_distances, count_objects, read_objects
from mixtura.classical.division import build_divisive_tree
from mixtura.classical.spaces import Metric, Space, rank_rows, round_to_power_of_two
from mixtura.errors import InputError
from mixtura.kernels.pairwise import EUCLIDEAN
from mixtura.kernels.trees import merging
from mixtura.runtime.arrays import Floats

MAX_OBJECTS = 2_000_000

# A short, wide table is faster through its distance matrix, which measures each pair once, and takes at most 100 MB.
_MAX_MATRIX_ROWS = 5_000
_ROWS_PER_COLUMN = 40
_MIN_SEARCH_TREE_ROWS = 250  # with fewer rows, building a search tree costs more than it saves

_UPDATES = {
    "single": merging.SINGLE,
    "complete": merging.COMPLETE,
    "average": merging.AVERAGE,
    "weighted": merging.WEIGHTED,
    "centroid": merging.CENTROID,
    "median": merging.MEDIAN,
    "ward": merging.WARD,
    "ward.D2": merging.WARD,
    "ward.D": merging.WARD,
}
_SQUARED_METHODS = ("centroid", "median", "ward", "ward.D2")
METHODS = (*_UPDATES, "divisive")


def linkage(
    X: Any,
    method: str = "ward",
    metric: Metric = "euclidean",
    *,
    p: float | None = None,
    variables: bool = False,
) -> Floats:
    """Build the hierarchical clustering tree of n objects.

    Among equally near pairs, the one with the earliest object is merged first, and then the one whose other
    cluster has the earliest. Rows count in sorted order, so their order in `X` does not change the tree; given
    distances count in their own order.

    Parameters
    ----------
    X : array-like or DataFrame
        Rows of data, a condensed vector, or with `metric="precomputed"` a square matrix of distances.
    method : str
        "single", "complete", "average", "weighted", "centroid", "median", "ward" (R's "ward.D2"),
        "ward.D" (the same update on distances that are not squared) or "divisive" (DIANA, whose heights
        are diameters).
    metric : str or callable
        A metric of `distances`, or "precomputed".
    p : float, optional
        The power of the "minkowski" metric.
    variables : bool
        Whether the objects are the columns instead of the rows.

    Returns
    -------
    ndarray of shape (n - 1, 4)
        SciPy's linkage matrix: row i merges two nodes, at a height, into node n + i.
    """
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}; not {method!r}.")
    if len(shape := getattr(X, "shape", ())) == 2:
        _require_size(shape[variables])  # before the rows are read
    objects = read_objects(X, metric, p=p, variables=variables)
    _require_size(count_objects(objects))
    if isinstance(objects, Space):
        merges = _merge_points(objects, method)
    else:
        merges = _merge_distances(objects, method, condensed.get_max_distance(objects), may_overwrite=False)
    if method not in ("centroid", "median"):
        np.maximum.accumulate(merges[:, 2], out=merges[:, 2])  # rounding must not create an inversion
    tree = np.empty((len(merges), 4))
    merging.build_linkage_matrix(merges, tree)
    return tree


def _require_size(n: int) -> None:
    if n < 2:
        raise InputError(f"A tree needs at least 2 objects, and there is {'1 sample' if n else 'none'}.")
    if n > MAX_OBJECTS:
        raise InputError(
            f"A tree takes at most {MAX_OBJECTS:,} objects, not {n:,}. Use k-means, a mixture, or a sample."
        )


def prefers_matrix(n_rows: int, n_columns: int) -> bool:
    """Whether the distance matrix is faster than a search tree."""
    return n_rows <= max(_MIN_SEARCH_TREE_ROWS, min(_MAX_MATRIX_ROWS, _ROWS_PER_COLUMN * n_columns))


def _merge_points(space: Space, method: str) -> Floats:
    ranks = rank_rows(space.points)
    order = ranks.argsort(kind="stable")
    can_avoid_matrix = space.rule == EUCLIDEAN and method in ("single", *_SQUARED_METHODS)
    if can_avoid_matrix and not prefers_matrix(*space.points.shape):
        merges = _merge_without_matrix(space.points[order], np.bincount(ranks), method)
    else:
        merges = _merge_distances(
            compute_distances(Space(space.points, space.rule, kind=space.kind), order),
            method,
            1.0,
            may_overwrite=True,
        )
    merges[:, :2] = order[merges[:, :2].astype(np.int64)]
    merges[:, 2] *= space.unit
    return merges


def _merge_without_matrix(ordered: Floats, counts: Any, method: str) -> Floats:
    """Equal rows are joined first, at height 0, and continue as one point."""
    firsts = np.cumsum(counts) - counts
    repeats = np.delete(np.arange(len(ordered)), firsts)
    merges: Floats = np.column_stack([repeats - 1, repeats, np.zeros(len(repeats))])
    if len(firsts) == 1:
        return merges
    if method == "single":
        later = agglomeration.agglomerate_spanning_tree(ordered[firsts])
    else:
        later = agglomeration.agglomerate_centres(ordered[firsts], counts, _UPDATES[method])
    return np.vstack([merges, np.column_stack([firsts[later[:, :2].astype(np.int64)], np.sqrt(later[:, 2])])])


def _merge_distances(distances: Floats, method: str, magnitude: float, *, may_overwrite: bool) -> Floats:
    if method == "divisive":
        return build_divisive_tree(distances)
    n = condensed.get_object_count(distances)
    unit = round_to_power_of_two(magnitude)
    squared = method in _SQUARED_METHODS
    costs = distances if may_overwrite else condensed.allocate_condensed(n)

    def convert_band(start: int, stop: int) -> None:
        pairs = condensed.get_pair_slice(n, start, stop)
        np.divide(distances[pairs], unit, out=costs[pairs])
        if squared:
            np.square(costs[pairs], out=costs[pairs])

    if squared or unit != 1 or not may_overwrite:
        condensed.map_bands(convert_band, n)
    merges = agglomeration.agglomerate_matrix(costs, _UPDATES[method])
    merges[:, 2] = unit * (np.sqrt(merges[:, 2]) if squared else merges[:, 2])
    return merges
