"""Gaps between groups of any shape, from the level sets of a nearest-neighbour density estimate.

The minimum spanning tree of mutual reachability distances holds the connected components of every level set
(Campello, Moulavi and Sander 2013). Each of its edges is tested as a gap between the two groups that it joins.
"""

import math

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree

from mixtura.runtime.arrays import Floats, Integers

# A small k resolves a narrow gap between curves, and a large k a valley that contains noise.
NEIGHBOR_COUNTS = (2, 5, 12, 30)
# Fewer rows than this are outliers, and not a group.
MIN_GROUP_SIZE = 8
# Rows per side at which the density is evaluated. It bounds the cost of one test.
PROBE_COUNT = 32
# The upper quartile is the density of a group's interior, and unlike the maximum it is not biased by selection.
PEAK_QUANTILE = 0.75
# Contacts along one boundary are not independent, so the evidence from its length is bounded.
MAX_CONTACTS = 4


class NeighborGraph:
    """The nearest neighbours of distinct `points` (n × p): `indices` and `distances`, nearest first."""

    def __init__(self, points: Floats) -> None:
        self.points = points
        self.tree = KDTree(points)
        ranks = range(2, min(max(NEIGHBOR_COUNTS) + 1, len(points)) + 1)
        self.distances, self.indices = self.tree.query(points, list(ranks))

    def list_tree_edges(self, k: int, groups: Integers) -> list[tuple[float, int, int]]:
        """(length, row, row) of the minimum spanning forest within `groups`, shortest first."""
        rows, ranks = np.nonzero(groups[:, None] == groups[self.indices])
        neighbors = self.indices[rows, ranks]
        distances = self.distances[rows, ranks]
        radii = self.distances[:, k - 1]
        # The second term breaks ties, so that an outlier is attached to its nearest neighbour.
        lengths = np.maximum(np.maximum(radii[rows], radii[neighbors]), distances) + 1e-7 * distances
        forest = minimum_spanning_tree(
            coo_array((lengths, (rows, neighbors)), shape=(len(groups),) * 2)
        ).tocoo()
        return sorted(zip(forest.data.tolist(), forest.row.tolist(), forest.col.tolist(), strict=True))

    def count_peak_neighbors(self, rows: list[int], radius: float) -> float:
        """The number of neighbours within `radius` in the interior of the group `rows`."""
        probes = self.points[rows[:: math.ceil(len(rows) / PROBE_COUNT)]]
        counts = np.sort(self.tree.query_ball_point(probes, radius, return_length=True))
        return float(counts[int(PEAK_QUANTILE * (len(counts) - 1))] - 1)

    def count_contacts(self, smaller: list[int], larger: list[int], radius: float) -> int:
        """The length of the boundary: a greedy `radius`-net of the rows of `smaller` within `radius` of `larger`."""
        candidates = self.points[smaller]
        distances, _ = KDTree(self.points[larger]).query(candidates, distance_upper_bound=radius)
        candidates = candidates[np.isfinite(distances)]
        contact_count = 0
        while len(candidates) and contact_count < MAX_CONTACTS:
            candidates = candidates[np.linalg.norm(candidates - candidates[0], axis=1) > radius]
            contact_count += 1
        return contact_count

    def is_gap(self, smaller: list[int], larger: list[int], length: float, k: int, threshold: float) -> bool:
        """Whether the edge of this `length` between two groups crosses a significant gap.

        A ball of radius `length` holds k rows on the edge and c rows inside the sparser group. Half the Poisson
        deviance, c - k - k ln(c / k), times the number of contacts, is compared with ln(1 + n / k), which is about its
        maximum over n rows of constant density.
        """
        required = threshold * math.log1p((len(smaller) + len(larger)) / k)
        evidence = math.inf
        for rows in (smaller, larger):
            count = max(self.count_peak_neighbors(rows, length), k)
            evidence = min(evidence, count - k - k * math.log(count / k))
            if evidence * MAX_CONTACTS < required:
                return False
        return evidence * self.count_contacts(smaller, larger, 2 * length) >= required


def split_at_gaps(graph: NeighborGraph, threshold: float) -> Integers:
    """Labels from 0 of the groups that significant gaps separate.

    The finest scale is first, and each later one subdivides its groups, since a large k bridges a narrow gap.
    """
    groups = np.zeros(len(graph.points), np.int64)
    for k in NEIGHBOR_COUNTS:
        if 3 * k > len(groups):
            break
        members = [[row] for row in range(len(groups))]
        for length, first, second in graph.list_tree_edges(k, groups):
            smaller, larger = sorted((members[first], members[second]), key=len)
            if len(smaller) >= max(k, MIN_GROUP_SIZE) and graph.is_gap(smaller, larger, length, k, threshold):
                continue
            larger.extend(smaller)
            for row in smaller:
                members[row] = larger
        groups = np.unique([rows[0] for rows in members], return_inverse=True)[1]
    return groups
