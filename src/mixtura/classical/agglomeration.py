"""Three ways to agglomerate. Each returns merges as rows (object, object, cost), in the order of the tree."""

import numpy as np

from mixtura.classical.condensed import get_object_count, map_bands
from mixtura.classical.distances import as_tiles
from mixtura.kernels.pairwise import TILE
from mixtura.kernels.trees import merging
from mixtura.kernels.trees.lance_williams import initialize_candidates, merge_by_matrix
from mixtura.kernels.trees.neighbours import (
    GROUP,
    INVERSE_WEIGHT,
    MAX_COST,
    N_EXTRA_COLUMNS,
    POINT_ID,
    build_sketch,
    find_neighbours,
    fit_boxes,
    split_cells,
)
from mixtura.kernels.trees.sketch import get_sketch_height
from mixtura.runtime import progress
from mixtura.runtime.arrays import Floats, Integers, allocate_aligned
from mixtura.runtime.threads import parallel_map

PROGRESS_LABEL = "Building the tree"


def agglomerate_matrix(condensed: Floats, method: int) -> Floats:
    """Any linkage, from distances, which it overwrites."""
    n = get_object_count(condensed)
    merged_mask = np.zeros(n)
    sizes = np.ones(n)
    active = np.arange(n)
    costs = np.full(n, np.inf)
    neighbours = np.arange(n)
    map_bands(
        lambda start, stop: initialize_candidates(condensed, merged_mask, start, stop, costs, neighbours), n
    )
    queue = merging.build_queue(costs, neighbours)
    merges = np.empty((n - 1, 3))
    n_merges = 0
    with progress.stage(PROGRESS_LABEL, n - 1) as advance:
        while (previous_count := n_merges) < n - 1:
            n_merges = merge_by_matrix(
                condensed, method, active, merged_mask, sizes, queue, costs, neighbours, merges, n_merges
            )
            advance(n_merges - previous_count)
    return merges


class _SearchTree:
    """The k-d tree of `kernels.trees.neighbours`, on points that carry its extra columns."""

    def __init__(self, points: Floats) -> None:
        n, width = points.shape
        self.n_points = n
        self.n_columns = width - N_EXTRA_COLUMNS
        order = np.arange(n)
        n_levels = ((n - 1) // TILE).bit_length()
        for level in reversed(range(n_levels)):
            split_cells(points, order, TILE << level)
        points = points[order]
        self.groups = self.point_ids = points[:, self.n_columns + POINT_ID].astype(np.int64)
        self.tiles = as_tiles(points)
        self.tiles[-1, 0, (n - 1) % TILE + 1 :] = np.inf
        self.sketch = allocate_aligned((len(self.tiles), get_sketch_height(self.n_columns), TILE), np.float32)
        self.boxes = allocate_aligned(((8 ** max(1, -(-n_levels // 3)) - 1) // 7, 2 * width, 8), np.float64)
        self.arrays = (self.tiles, self.sketch, self.boxes)
        build_sketch(self.tiles, self.sketch)
        fit_boxes(self.tiles, 0, width, self.boxes)

    @classmethod
    def from_coordinates(cls, coordinates: Floats, inverse_weight: Floats | float) -> _SearchTree:
        """The tree in which each point is its own group, with its row index as its ID."""
        extra = np.zeros((len(coordinates), N_EXTRA_COLUMNS))
        extra[:, INVERSE_WEIGHT] = inverse_weight
        extra[:, GROUP] = extra[:, POINT_ID] = np.arange(len(coordinates))
        return cls(np.hstack([coordinates, extra]))

    def get_rebuild_threshold(self, n: int) -> int:
        """The merge count, of n points in total, at which this tree is rebuilt."""
        return min(n - 1, n - self.n_points + max(256, self.n_points // 4))

    def compact(self) -> _SearchTree:
        return _SearchTree(self.tiles.transpose(0, 2, 1)[self.tiles[:, 0] < np.inf])

    def set_groups(self, groups: Integers) -> None:
        column = self.n_columns + GROUP
        self.groups = groups[self.point_ids]
        self.tiles[:, column] = self.sketch[:, -1] = np.resize(self.groups, (len(self.tiles), TILE))
        fit_boxes(self.tiles, column, column + 1, self.boxes)

    def find_neighbours(self, limits: Floats, costs: Floats, neighbours: Integers) -> None:
        """Fill in the neighbours that are -1, within the limits of their groups."""
        n_tiles = len(self.tiles)
        n_queries = int(np.count_nonzero((neighbours[self.point_ids] < 0) & (limits[self.groups] >= 0)))
        # A call must be short even if nothing is pruned, yet long enough to be worth another thread. The boxes
        # seldom leave a query more than 2ᵖ tiles.
        flop_count = n_queries * min(n_tiles, 2**self.n_columns) * (self.n_columns + 20)
        step = -(-n_tiles // max(flop_count >> 25, min(4, flop_count >> 18), 1))
        parallel_map(
            lambda start: find_neighbours(
                *self.arrays, start, min(start + step, n_tiles), limits, costs, neighbours
            ),
            range(0, n_tiles, step),
        )


def agglomerate_centres(points: Floats, counts: Integers, method: int) -> Floats:
    """Ward, centroid or median linkage of distinct points that represent `counts` rows, in O(n) memory."""
    n = len(points)
    sizes = counts.astype(float)
    is_ward = method == merging.WARD
    costs = np.zeros(n)
    neighbours = np.full(n, -1)
    positions = np.empty(n, np.int64)
    merges = np.empty((n - 1, 3))
    n_merges = 0
    neighbour_sizes = np.empty(n)
    limits = np.empty(n)

    def rebuild_if_sparse(tree: _SearchTree) -> _SearchTree:
        """Merges leave gaps in the tiles and slack in the boxes, so a sparse tree is rebuilt."""
        if n_merges >= tree.get_rebuild_threshold(n):
            tree = tree.compact()
            positions[tree.point_ids] = np.arange(tree.n_points)
        return tree

    with progress.stage(PROGRESS_LABEL, n - 1) as advance:
        tree = _SearchTree.from_coordinates(points, 0.5 / sizes if is_ward else 0.5)
        positions[tree.point_ids] = np.arange(n)
        in_rounds = is_ward
        n_slow_rounds = 0
        while True:
            limits[tree.point_ids] = MAX_COST
            if in_rounds and n_merges and n - n_merges >= 64:
                # A cluster with a high bound merges late, so a neighbour found now would become stale.
                bounds = costs[tree.point_ids]
                median_rank = (n - n_merges) // 2
                limits[tree.point_ids[bounds > np.partition(bounds, median_rank)[median_rank]]] = -1
            tree.find_neighbours(limits, costs, neighbours)
            if not in_rounds or n - n_merges < 64:
                break
            previous_count = n_merges
            n_merges = merging.merge_mutual_neighbours(
                *tree.arrays,
                positions,
                tree.point_ids,
                sizes,
                neighbour_sizes,
                costs,
                neighbours,
                merges,
                n_merges,
            )
            advance(n_merges - previous_count)
            # A chain of neighbours, or many ties, gives one merge per round. The queue is faster there.
            n_slow_rounds += 100 * (n_merges - previous_count) < n - n_merges
            in_rounds = n_slow_rounds < 8
            tree = rebuild_if_sparse(tree)
        neighbour_sizes = sizes[neighbours]
        queue = merging.build_queue(costs, neighbours)
        while (previous_count := n_merges) < n - 1:
            tree = rebuild_if_sparse(tree)
            n_merges = merging.merge_by_centres(
                *tree.arrays,
                positions,
                method,
                sizes,
                neighbour_sizes,
                queue,
                costs,
                neighbours,
                merges,
                n_merges,
                tree.get_rebuild_threshold(n),
            )
            advance(n_merges - previous_count)
    return _sort_merges(merges) if is_ward else merges


def _sort_merges(merges: Floats) -> Floats:
    order = np.argsort(merges[:, 2])
    if not np.diff(merges[order, 2]).all():
        order = np.lexsort((merges[:, :2].max(axis=1), merges[:, :2].min(axis=1), merges[:, 2]))
    return merges[order]


def agglomerate_spanning_tree(points: Floats) -> Floats:
    """Single linkage of distinct points in O(n) memory: Borůvka's minimum spanning tree, by edge length."""
    n = len(points)
    groups = np.arange(n)
    limits = np.full(n, MAX_COST)
    costs = np.zeros(n)
    neighbours = np.full(n, -1)
    merges = np.empty((n - 1, 3))
    n_merges = 0
    with progress.stage(PROGRESS_LABEL):
        tree = _SearchTree.from_coordinates(points, 0.5)
        while n_merges < n - 1:
            # The largest group need not search: others will find it.
            limits[np.bincount(groups).argmax()] = -1
            tree.find_neighbours(limits, costs, neighbours)
            n_merges = merging.join_groups(groups, costs, neighbours, limits, merges, n_merges)
            tree.set_groups(groups)
    return _sort_merges(merges)
