"""Clusters of any shape, separated by significant gaps in the density.

The rows are split wherever the number of neighbours between two groups is significantly below that inside both,
from the smallest neighbourhood to the largest. Within each group, adjacent Gaussian components are then merged unless
the density along their discriminant has a significant valley. Discrete columns and duplicate rows are left out of
both tests, and rounded values are jittered.
"""

import math
from enum import Enum, auto

import numpy as np
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial import KDTree

from mixtura.consensus.level_sets import MIN_GROUP_SIZE, NeighborGraph, split_at_gaps
from mixtura.runtime.arrays import Floats, Integers, number_by_size

# In half deviances per ln(1 + n / k). About 1% of simulated samples of one population exceed it, all rings.
GAP_THRESHOLD = 3.2
# In standard errors. It allows for the selection of the components and the direction on the same rows.
VALLEY_THRESHOLD = 3.5
# A given `n_clusters` is itself evidence of gaps, so this fraction of the deviance is enough in a second attempt.
# At 0.8, under 1% of simulated convex populations are split in two; at 0.6, 4%.
RELAXED_EVIDENCE = 0.8
# A value with a larger share of the rows makes its column discrete: the steps are as wide as a gap between groups.
MAX_TIE_SHARE = 0.1
# Bounds rows × columns, since a k-d tree degrades to a linear scan as columns are added.
MAX_CELLS = 30_000
# Two components are adjacent if a row of one is among this many nearest neighbours of a row of the other.
ADJACENT_RANK = 10
# The width of the counting window, as a fraction of the distance between two components. Below 1/2, the window on
# the valley is disjoint from those on the peaks.
WINDOW_WIDTH = 0.4
# Components that overlap by more than this share of their rows are nested. Heavy tails are fitted by such shells,
# whose hollow centre is no valley.
MAX_OVERLAP = 0.1
# Rows per group for the distance between groups. Such a sample contains few of the outliers that bridge a gap.
DISTANCE_SAMPLE_SIZE = 100
# Midway between adjacent components, as a share of the density at them. In simulations it is 0.77 to 0.95 along noisy
# curves, and 0.46 to 0.81 among touching Gaussian clusters.
MAX_TOUCHING_DENSITY = 0.73
MIN_POOLED_VALLEYS = 4
MAX_EMPTY_GAP_SHARE = 0.003  # of the rows that the mixture confuses between groups


class Composition(Enum):
    """What the Gaussian components within the groups are."""

    SLICES = auto()
    TOUCHING_CLUSTERS = auto()
    UNKNOWN = auto()


def split_by_density(
    values: Floats, components: Integers, n_clusters: int | None, rng: np.random.Generator, share: float = 1.0
) -> Integers | None:
    """Partition the rows at the significant gaps of their density.

    Parameters
    ----------
    values : ndarray of shape (n_rows, n_columns)
        Complete, standardised columns.
    components : ndarray of shape (n_rows,)
        Labels from 0 of a Gaussian mixture of `values`.
    n_clusters : int or None
        The required number of clusters, or None for as many as the gaps separate.
    rng : numpy.random.Generator
        For the subsample and the jitter.
    share : float
        The tests use this fraction of the rows that they otherwise would.

    Returns
    -------
    ndarray of shape (n_rows,) or None
        Labels from 0, largest cluster first. None if no gap is significant, or too few for `n_clusters`.
    """
    values = values[:, [is_continuous(column) for column in values.T]]
    if values.size == 0:
        return None
    # Both tests assume Poisson counts, and duplicate rows would inflate their variance.
    distinct_rows = np.unique(values, axis=0, return_index=True)[1]
    sample = rng.permutation(distinct_rows)[: MAX_CELLS // values.shape[1]]
    sample = sample[: int(share * len(sample))]
    if len(sample) < 2 * MIN_GROUP_SIZE:
        return None
    graph = NeighborGraph(np.column_stack([add_jitter(column, rng) for column in values[sample].T]))
    groups = find_groups(graph, components[sample], 1.0)
    if n_clusters is not None and groups.max() + 1 < n_clusters:
        groups = find_groups(graph, components[sample], RELAXED_EVIDENCE)
    if groups.max() + 1 < max(n_clusters or 0, 2):
        return None
    if n_clusters is not None:
        groups = merge_groups(graph.points, groups, n_clusters)
    labels: Integers = groups[KDTree(values[sample]).query(values)[1]]
    number_by_size(labels, int(groups.max()) + 1)
    return labels


def find_groups(graph: NeighborGraph, components: Integers, evidence: float) -> Integers:
    """Labels from both tests, at the fraction `evidence` of the required deviance."""
    groups = split_at_gaps(graph, evidence * GAP_THRESHOLD)
    return split_at_valleys(graph, groups, components, math.sqrt(evidence) * VALLEY_THRESHOLD)


def is_continuous(column: Floats) -> bool:
    """False for a coarse scale, and for a point mass such as that of a zero-inflated column."""
    counts = np.unique(column, return_counts=True)[1]
    if len(counts) == 1 or counts.max() > max(MAX_TIE_SHARE * len(column), MIN_GROUP_SIZE / 2):
        return False
    # Rounding a smooth density gives adjacent values similar counts.
    padded = np.pad(counts, 1)
    adjacent_counts = np.maximum(padded[:-2], padded[2:])
    return bool(np.all(counts <= 3 * adjacent_counts + MIN_GROUP_SIZE))


def add_jitter(column: Floats, rng: np.random.Generator) -> Floats:
    """Spread each value uniformly over its rounding interval, which extends halfway to the adjacent values."""
    levels, indices = np.unique(column, return_inverse=True)
    steps = np.pad(np.diff(levels), 1, mode="edge")
    # A step over twice the adjacent one is a gap, and stays empty. The steps of log(1, 2, 3) have the ratio 1.7.
    below = np.minimum(steps[:-1], 2 * steps[1:])
    above = np.minimum(steps[1:], 2 * steps[:-1])
    return column + rng.uniform(-below[indices], above[indices]) / 2


def project_on_discriminant(first: Floats, second: Floats) -> tuple[Floats, Floats]:
    """The coordinates of two sets of rows along Fisher's discriminant."""
    scatter = np.atleast_2d(np.cov(first.T) + np.cov(second.T))
    # Without the ridge, a few rows in many columns are always separable.
    ridge = np.trace(scatter) / min(len(first), len(second))
    direction = np.linalg.solve(
        scatter + ridge * np.eye(len(scatter)), second.mean(axis=0) - first.mean(axis=0)
    )
    return first @ direction, second @ direction


def count_in_windows(first: Floats, second: Floats, n_windows: int) -> Integers:
    """The numbers of coordinates in windows that are evenly spaced from the `first` median to the `second`."""
    start, end = np.median(first), np.median(second)
    offsets = np.abs(np.concatenate([first, second])[:, None] - np.linspace(start, end, n_windows))
    return np.count_nonzero(offsets < WINDOW_WIDTH / 2 * (end - start), axis=0)


def score_valley(first: Floats, second: Floats) -> float:
    """The depth, in standard errors, of the valley between two sets of rows along Fisher's discriminant.

    The root of a Poisson count plus 3/8 has variance 1/4 (Anscombe 1948), so the difference of two has variance 1/2.
    """
    first, second = project_on_discriminant(first, second)
    if np.quantile(first, 1 - MAX_OVERLAP) >= np.quantile(second, MAX_OVERLAP):
        return 0.0
    roots = np.sqrt(count_in_windows(first, second, 9) + 3 / 8)
    peaks = np.minimum(np.maximum.accumulate(roots), np.maximum.accumulate(roots[::-1])[::-1])
    return math.sqrt(2) * float(np.max(peaks - roots))


def classify_components(points: Floats, groups: Integers, probabilities: Floats) -> Composition:
    """Pool the valleys between the components within `groups`, none of which is significant alone.

    Components of few rows find valleys along a curve too, but curves lie between empty gaps.
    `probabilities` are n_rows × n_components.
    """
    components = probabilities.argmax(1)
    owners = np.array([np.bincount(groups, column).argmax() for column in probabilities.T])
    has_same_group = owners == owners[:, None]
    confusion = probabilities.T @ probabilities / len(points)
    is_large = np.bincount(components, minlength=len(owners)) >= MIN_GROUP_SIZE
    tree = minimum_spanning_tree(-confusion * (has_same_group & np.outer(is_large, is_large)))
    if tree.nnz < MIN_POOLED_VALLEYS:
        return Composition.UNKNOWN
    pairs = [(points[components == i], points[components == j]) for i, j in zip(*tree.nonzero(), strict=True)]
    start, middle, end = np.transpose(
        [count_in_windows(*project_on_discriminant(*pair), 3) for pair in pairs]
    )
    has_valleys = middle.sum() < MAX_TOUCHING_DENSITY * np.sqrt(start * end).sum()
    if confusion[~has_same_group].sum() < MAX_EMPTY_GAP_SHARE:
        return Composition.UNKNOWN if has_valleys else Composition.SLICES
    return Composition.TOUCHING_CLUSTERS if has_valleys else Composition.UNKNOWN


def intersect_partitions(points: Floats, groups: Integers, components: Integers) -> Integers:
    """Labels from 0 of the components within each group. One under `MIN_GROUP_SIZE` joins the nearest in its group."""
    parts = groups * (components.max() + 1) + components
    is_small = np.bincount(parts)[parts] < MIN_GROUP_SIZE
    for group in np.unique(groups[is_small]):
        sources = np.flatnonzero((groups == group) & ~is_small)
        targets = np.flatnonzero((groups == group) & is_small)
        if len(sources):
            parts[targets] = parts[sources[KDTree(points[sources]).query(points[targets])[1]]]
        else:
            parts[targets] = parts[targets[0]]
    return np.unique(parts, return_inverse=True)[1]


def split_at_valleys(
    graph: NeighborGraph, groups: Integers, components: Integers, threshold: float
) -> Integers:
    """Subdivide `groups` into the sets of adjacent components with no valley of `threshold` between them.

    A projection pools all rows of a boundary, so it detects touching convex clusters that local counts cannot.
    """
    points = graph.points
    parts = intersect_partitions(points, groups, components)
    neighbors = graph.indices[:, :ADJACENT_RANK]
    rows, ranks = np.nonzero(groups[:, None] == groups[neighbors])
    links = np.zeros((parts.max() + 1,) * 2, bool)
    links[parts[rows], parts[neighbors[rows, ranks]]] = True
    links = np.triu(links | links.T, 1)
    for first, second in np.argwhere(links):
        links[first, second] = score_valley(points[parts == first], points[parts == second]) < threshold
    part_to_group: Integers = connected_components(links, directed=False)[1].astype(np.int64)
    return part_to_group[parts]


def merge_groups(points: Floats, groups: Integers, n_clusters: int) -> Integers:
    """Merge `groups` until `n_clusters` remain, the pair with the least distance × size of the smaller first."""
    samples = [points[groups == group][:DISTANCE_SAMPLE_SIZE] for group in range(groups.max() + 1)]
    trees = [KDTree(sample) for sample in samples]
    distances = np.array([[tree.query(sample)[0].min() for sample in samples] for tree in trees])
    sizes = np.bincount(groups)
    clusters = np.arange(len(sizes))
    for _ in range(len(sizes) - n_clusters):
        cluster_sizes = np.bincount(clusters, sizes)[clusters]
        costs = distances * np.minimum.outer(cluster_sizes, cluster_sizes)
        costs[clusters[:, None] == clusters] = np.inf
        first, second = np.unravel_index(costs.argmin(), costs.shape)
        clusters[clusters == clusters[second]] = clusters[first]
    return np.unique(clusters, return_inverse=True)[1][groups]
