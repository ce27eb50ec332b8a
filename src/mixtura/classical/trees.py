"""Queries on a tree: its cuts, the number of clusters, the leaf order, and measures of fit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura.classical import condensed
from mixtura.classical.distances import count_objects, get_distances, read_objects
from mixtura.classical.spaces import Metric, Space, round_to_power_of_two
from mixtura.errors import InputError
from mixtura.kernels.trees.dendrogram import compute_cophenetic_sums, compute_node_positions
from mixtura.runtime.arrays import Floats, Integers, as_count, as_floats, number_by_size

_MAX_DECISIVE_COUNT = 100
_MIN_DECISIVE_RATIO = 1.5


@dataclass(frozen=True, repr=False)
class TreeLayout:
    """A checked tree of n leaves, with each node's run of leaves in SciPy's leaf order."""

    children: Integers  # (n - 1, 2)
    heights: Floats  # (n - 1,)
    max_heights: Floats  # (n - 1,): the subtree's maximum, above `heights` at an inversion
    starts: Integers  # (2n - 1,): the position of each node's first leaf
    sizes: Integers  # (2n - 1,)

    @property
    def n_leaves(self) -> int:
        return len(self.heights) + 1

    @property
    def positions(self) -> Integers:
        """The position of each leaf."""
        return self.starts[: self.n_leaves]

    @property
    def leaves(self) -> Integers:
        """The leaf at each position."""
        return np.argsort(self.positions)

    @property
    def joins(self) -> Integers:
        """The merge between each position and the next."""
        return np.argsort(self.starts[self.children[:, 1]])


def compute_layout(tree: ArrayLike) -> TreeLayout:
    """Validate a linkage matrix, and compute the positions of its nodes."""
    matrix = as_floats(tree, "tree")
    if matrix.ndim != 2 or matrix.shape[1] != 4 or not len(matrix):
        raise InputError(f"tree must be a linkage matrix of shape (n - 1, 4), not of shape {matrix.shape}.")
    n = len(matrix) + 1
    nodes = matrix[:, :2]
    valid = ((nodes >= 0) & (nodes < n + np.arange(n - 1)[:, None]) & (nodes == np.floor(nodes))).all(axis=1)
    if valid.all():
        children = nodes.astype(np.int64)
        valid = (np.bincount(children.ravel())[children] == 1).all(axis=1)
        valid &= (matrix[:, 2] >= 0) & (matrix[:, 2] < np.inf)
    if not valid.all():
        raise InputError(
            f"tree is not a linkage matrix: row {valid.argmin()} must join two earlier nodes that no other "
            "row joins, at a finite height that is not negative. Pass the result of `linkage`."
        )
    starts = np.empty(2 * n - 1, np.int64)
    sizes = np.empty(2 * n - 1, np.int64)
    max_heights = np.empty(2 * n - 1)
    compute_node_positions(matrix, starts, sizes, max_heights)
    return TreeLayout(children, matrix[:, 2], max_heights[n:], starts, sizes)


def cut(tree: ArrayLike, n_clusters: int | None = None, *, height: float | None = None) -> Integers:
    """Cut a tree into clusters, by either `n_clusters` or `height`.

    Parameters
    ----------
    tree : array-like of shape (n - 1, 4)
        A linkage matrix, as `linkage` returns it.
    n_clusters : int, optional
        Undo the last `n_clusters` - 1 merges, which gives exactly that many clusters, whatever their
        heights.
    height : float, optional
        Return the largest clusters within which no merge is higher.

    Returns
    -------
    ndarray of shape (n,)
        Labels from 0, largest cluster first.
    """
    layout = compute_layout(tree)
    n = layout.n_leaves
    if height is None and n_clusters is not None:
        if as_count(n_clusters, "n_clusters") > n:
            raise InputError(f"n_clusters is {n_clusters}, but the tree has only {n} objects.")
        undone = np.arange(n - 1) >= n - n_clusters
    elif n_clusters is None and height is not None:
        if not (isinstance(height, Real) and height >= 0):
            raise InputError(f"height must be a number that is not negative, not {height!r}.")
        undone = layout.max_heights > height
    else:
        raise InputError("Give either n_clusters or height to cut a tree.")
    starts = np.sort(np.append(0, layout.starts[layout.children[undone, 1]]))
    sizes = np.diff(starts, append=n)
    labels = np.repeat(np.arange(len(sizes)), sizes)[layout.positions]
    number_by_size(labels, len(sizes))
    return labels


def find_decisive_counts(heights: Floats, min_count: int, min_size: int) -> list[int]:
    """The k from `min_count` on at which the ascending `heights` jump decisively, if there is one.

    The clusters have at least `min_size` objects on average, since the ratios of the lowest merges are noise.
    """
    descending = heights[::-1][min_count - 2 : min(_MAX_DECISIVE_COUNT, (len(heights) + 1) // min_size)]
    # Tied heights come from discrete values, whose steps have large ratios without any clusters.
    if len(descending) < 2 or descending[-1] <= 0 or (np.diff(descending) >= 0).any():
        return []
    ratios = descending[:-1] / descending[1:]
    return [min_count + int(ratios.argmax())] if ratios.max() > _MIN_DECISIVE_RATIO else []


def list_candidate_counts(heights: Floats) -> range:
    """The default `candidates` of `suggest_n_clusters`, for the ascending `heights` of a tree."""
    max_count = max(2, min(12, (len(heights) + 1) // 2))
    return range(2, max(find_decisive_counts(heights, max_count + 1, min_size=10), default=max_count) + 1)


def suggest_n_clusters(tree: ArrayLike, candidates: Iterable[int] | None = None) -> int:
    """The k whose next merge, to k - 1 clusters, has the highest ratio to all earlier merge heights.

    Parameters
    ----------
    tree : array-like of shape (n - 1, 4)
        A linkage matrix, as `linkage` returns it.
    candidates : iterable of int, optional
        By default 2 to 12 and at most half the objects; and a k up to 100 and a tenth of the objects, if its
        ratio exceeds 1.5.

    Returns
    -------
    int
        Ties go to the smallest k. The rule cannot distinguish one cluster from several, and returns 1
        only if all objects coincide or no other candidate is left.
    """
    heights = np.maximum.accumulate(compute_layout(tree).heights)
    n = len(heights) + 1
    if candidates is None:
        candidates = list_candidate_counts(heights)
    counts = np.unique([as_count(k, "Each number of clusters") for k in candidates])
    if not len(counts) or counts[0] > n:
        raise InputError(f"No candidate number of clusters is between 1 and the tree's {n} objects.")
    eligible = counts[(counts > 1) & (counts < n)]
    if not len(eligible):
        return int(counts[0])
    if heights[-1] == 0:
        return 1
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = heights[n - eligible] / heights[n - eligible - 1]
    return int(eligible[np.nan_to_num(ratios, nan=0).argmax()])


def cophenetic_correlation(
    tree: ArrayLike, X: Any, metric: Metric = "euclidean", *, p: float | None = None, variables: bool = False
) -> float:
    """Pearson's correlation of the distances with the heights at which pairs merge (Sokal and Rohlf 1962).

    Parameters
    ----------
    tree : array-like of shape (n - 1, 4)
        A linkage matrix, as `linkage` returns it.
    X, metric, p, variables
        As in `linkage`.

    Returns
    -------
    float
        NaN if the distances or the heights are constant.
    """
    layout = compute_layout(tree)
    objects = read_objects(X, metric, p=p, variables=variables)
    n = require_same_objects(layout, objects)
    distances = get_distances(objects)
    max_distance = condensed.get_max_distance(distances)
    if np.ptp(layout.heights) == 0 or distances.min() == max_distance:
        return math.nan
    pairs = layout.sizes[layout.children].prod(axis=1)
    heights = layout.heights / layout.heights.max()
    heights -= np.average(heights, weights=pairs)
    arguments = (
        distances,
        heights,
        layout.positions,
        layout.joins,
        distances.mean(),
        round_to_power_of_two(max_distance),
    )
    products, squares = np.sum(
        condensed.map_bands(lambda *band: compute_cophenetic_sums(*arguments, *band), n), axis=0
    )
    return float(np.clip(products / math.sqrt(squares * (pairs @ heights**2)), -1, 1))


def require_same_objects(layout: TreeLayout, objects: Space | Floats) -> int:
    """The number of objects, which a tree and its data must share."""
    if (n := count_objects(objects)) != layout.n_leaves:
        raise InputError(f"The tree has {layout.n_leaves} objects, but the data have {n}.")
    return n


def structure_coefficient(tree: ArrayLike) -> float:
    """The agglomerative or divisive coefficient (Kaufman and Rousseeuw 1990).

    Parameters
    ----------
    tree : array-like of shape (n - 1, 4)
        A linkage matrix, as `linkage` returns it.

    Returns
    -------
    float
        The mean of 1 - (an object's first merge height) / (the maximum height). Near 1, objects join
        their clusters far below the root.
    """
    layout = compute_layout(tree)
    leaves_joined = (layout.children < layout.n_leaves).sum(axis=1)
    max_height = layout.heights.max()
    return float(1 - np.average(layout.heights, weights=leaves_joined) / max_height) if max_height else 0.0
