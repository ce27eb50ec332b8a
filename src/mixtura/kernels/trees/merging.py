"""Agglomeration: repeatedly merge the nearest two clusters.

Each cluster keeps a candidate neighbour, whose cost is a lower bound, in a priority queue. A stale
candidate is recomputed only when it reaches the front (Müllner 2011, "Modern hierarchical, agglomerative
clustering algorithms"). A cluster's ID is its first object, and pairs are ordered by cost, then by
their lower ID, then by their higher. A merge is recorded as a row (ID, ID, cost).
"""

import numpy as np

from mixtura.kernels.pairwise import TILE
from mixtura.kernels.trees.neighbours import (
    GROUP,
    INVERSE_WEIGHT,
    MAX_COST,
    N_EXTRA_COLUMNS,
    POINT_ID,
    allocate_workspace,
    expand_boxes,
    load_query,
    search_tree,
    update_sketch,
)
from mixtura.kernels.trees.sketch import Sketch
from mixtura.runtime.arrays import IntVector, OutCube, OutIntVector, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, inline, kernel

SINGLE, COMPLETE, AVERAGE, WEIGHTED, CENTROID, MEDIAN, WARD = range(7)

MAX_FLOPS_PER_CALL = 20_000_000  # a fraction of a second, after which Python can handle Ctrl-C


@inline
def _get_pair_key(a: int, b: int) -> int:
    return (min(a, b) << 32) + max(a, b)


@inline
@borrowing
def _select_first(a: int, b: int, costs: Vector, neighbours: IntVector) -> int:
    """Whichever of a and b is joined to its neighbour first. There is no branch to mispredict."""
    cost_a = costs[a]
    cost_b = costs[b]
    earlier = _get_pair_key(a, neighbours[a]) < _get_pair_key(b, neighbours[b])
    return b + (a - b) * ((cost_a < cost_b) | ((cost_a == cost_b) & earlier))


@kernel
def build_queue(costs: Vector, neighbours: IntVector) -> OutIntVector:
    """A binary selection tree over the clusters, with the lowest cost at index 1."""
    n = len(costs)
    queue = np.empty(2 * n, np.int64)
    for cluster in range(n):
        queue[n + cluster] = cluster
    for node in range(n - 1, 0, -1):
        queue[node] = _select_first(queue[2 * node], queue[2 * node + 1], costs, neighbours)
    return queue


@device
@borrowing
def update_queue(
    queue: OutIntVector, costs: OutVector, neighbours: OutIntVector, cluster: int, cost: float, neighbour: int
) -> None:
    costs[cluster] = cost
    neighbours[cluster] = neighbour
    node = len(costs) + cluster
    front = cluster
    while node > 1:
        front = _select_first(front, queue[node ^ 1], costs, neighbours)
        node >>= 1
        if front == queue[node] != cluster:
            break
        queue[node] = front


@device
@borrowing
def _join_centres(
    tiles: OutCube,
    sketch: Sketch,
    boxes: OutCube,
    positions: OutIntVector,
    sizes: OutVector,
    a: int,
    b: int,
    method: int,
) -> None:
    """Make a the union of a and b, in the slot of the larger, from which the centre moves least."""
    p = tiles.shape[1] - N_EXTRA_COLUMNS
    larger, smaller = (a, b) if sizes[a] >= sizes[b] else (b, a)
    tile, lane = divmod(positions[larger], TILE)
    other_tile, other_lane = divmod(positions[smaller], TILE)
    size = sizes[a] + sizes[b]
    fraction = 0.5 if method == MEDIAN else sizes[smaller] / size
    for column in range(p):
        tiles[tile, column, lane] += fraction * (
            tiles[other_tile, column, other_lane] - tiles[tile, column, lane]
        )
    tiles[other_tile, 0, other_lane] = np.inf
    tiles[tile, p + INVERSE_WEIGHT, lane] = 0.5 / size if method == WARD else 0.5
    tiles[tile, p + GROUP, lane] = tiles[tile, p + POINT_ID, lane] = a
    update_sketch(tiles, sketch, tile, lane)
    update_sketch(tiles, sketch, other_tile, other_lane)
    for column in range(p + POINT_ID):
        expand_boxes(boxes, tile, column, tiles[tile, column, lane], tiles[tile, column, lane])
    positions[a] = positions[larger]
    sizes[a] = size
    sizes[b] = 0.0


@kernel
def merge_by_centres(
    tiles: OutCube,
    sketch: Sketch,
    boxes: OutCube,
    positions: OutIntVector,
    method: int,
    sizes: OutVector,
    neighbour_sizes: OutVector,
    queue: OutIntVector,
    costs: OutVector,
    neighbours: OutIntVector,
    merges: OutMatrix,
    n_merges: int,
    stop: int,
) -> int:
    """Continue from `n_merges` up to `stop` merges, moving centres in the tree. Returns the new count.

    A pair is the candidate of whichever of the two searched last. A candidate is stale when the size of the
    neighbour is no longer the one in `neighbour_sizes`.
    """
    queries, probes, best_costs, nearest_ids, bounds = allocate_workspace(tiles, sketch)
    flop_count = 0
    while n_merges < stop and flop_count < MAX_FLOPS_PER_CALL:
        a = queue[1]
        b = neighbours[a]
        if sizes[b] == neighbour_sizes[a]:
            merges[n_merges, 0], merges[n_merges, 1], merges[n_merges, 2] = a, b, costs[a]
            n_merges += 1
            a, b = min(a, b), max(a, b)
            _join_centres(tiles, sketch, boxes, positions, sizes, a, b, method)
            update_queue(queue, costs, neighbours, b, np.inf, b)
        load_query(tiles, positions[a], queries, 0)
        best_costs[0] = MAX_COST
        flop_count += (
            search_tree(tiles, sketch, boxes, queries, probes, 1, best_costs, nearest_ids, bounds)
            * tiles.shape[1]
        )
        neighbour_sizes[a] = sizes[nearest_ids[0]]
        update_queue(queue, costs, neighbours, a, best_costs[0], nearest_ids[0])
    return n_merges


@kernel
def merge_mutual_neighbours(
    tiles: OutCube,
    sketch: Sketch,
    boxes: OutCube,
    positions: OutIntVector,
    clusters: IntVector,
    sizes: OutVector,
    neighbour_sizes: OutVector,
    costs: OutVector,
    neighbours: OutIntVector,
    merges: OutMatrix,
    n_merges: int,
) -> int:
    """Join all clusters of `clusters` that are each other's neighbours, and reset stale neighbours to -1.

    Under Ward's criterion a union is never nearer to a third cluster than both its parts were, so such pairs
    would be merged eventually (Bruynooghe 1978).
    """
    for a in clusters:
        neighbour_sizes[a] = sizes[neighbours[a]]
    for a in clusters:
        b = neighbours[a]
        if a < b and neighbours[b] == a:
            merges[n_merges, 0], merges[n_merges, 1], merges[n_merges, 2] = a, b, costs[a]
            n_merges += 1
            _join_centres(tiles, sketch, boxes, positions, sizes, a, b, WARD)
            costs[b] = np.inf
            neighbours[b] = b
    for a in clusters:
        if sizes[a] and sizes[neighbours[a]] != neighbour_sizes[a]:
            neighbours[a] = -1
    return n_merges


@inline
def _find_root(parents: OutIntVector, cluster: int) -> int:
    while parents[cluster] != cluster:
        parents[cluster] = parents[parents[cluster]]
        cluster = parents[cluster]
    return cluster


@kernel
def join_groups(
    groups: OutIntVector,
    costs: Vector,
    neighbours: OutIntVector,
    limits: OutVector,
    merges: OutMatrix,
    n_merges: int,
) -> int:
    """One round of Borůvka's algorithm: join each group to its nearest, unless its limit is negative.

    Neighbours that now lie within their own group are reset, and the others set the next limits.
    """
    n = len(groups)
    nearest = np.empty(n, np.int64)
    for cluster in range(n):
        nearest[cluster] = -1
    for cluster in range(n):
        group = groups[cluster]
        if neighbours[cluster] < 0 or limits[group] < 0:
            continue
        nearest[group] = (
            cluster if nearest[group] < 0 else _select_first(cluster, nearest[group], costs, neighbours)
        )
    for group in range(n):
        cluster = nearest[group]
        if cluster >= 0:
            a, b = _find_root(groups, cluster), _find_root(groups, neighbours[cluster])
            if a != b:
                groups[max(a, b)] = min(a, b)
                merges[n_merges, 0] = min(cluster, neighbours[cluster])
                merges[n_merges, 1] = max(cluster, neighbours[cluster])
                merges[n_merges, 2] = costs[cluster]
                n_merges += 1
    for cluster in range(n):
        # a parent has a lower ID, so it is final
        groups[cluster] = groups[groups[cluster]]
        limits[cluster] = MAX_COST
    for cluster in range(n):
        if neighbours[cluster] < 0 or groups[neighbours[cluster]] == groups[cluster]:
            neighbours[cluster] = -1
        else:
            limits[groups[cluster]] = min(limits[groups[cluster]], costs[cluster])
    return n_merges


@kernel
def build_linkage_matrix(merges: OutMatrix, tree: OutMatrix) -> None:
    """Convert merges, each given by any one object of either side, into SciPy's linkage matrix."""
    n = len(merges) + 1
    parents = np.empty(2 * n - 1, np.int64)
    for node in range(2 * n - 1):
        parents[node] = node
    for step in range(n - 1):
        a, b = _find_root(parents, int(merges[step, 0])), _find_root(parents, int(merges[step, 1]))
        parents[a] = parents[b] = n + step
        tree[step, 0], tree[step, 1], tree[step, 2] = min(a, b), max(a, b), merges[step, 2]
        tree[step, 3] = (1.0 if a < n else tree[a - n, 3]) + (1.0 if b < n else tree[b - n, 3])
