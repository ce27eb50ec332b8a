"""Exact nearest neighbours through a k-d tree with eight children to a node and a tile to a leaf.

After its coordinates, each point carries three more columns:

- INVERSE_WEIGHT, l: the cost of a pair is |x - y|² / (l_x + l_y). One half gives the squared distance, and
  1 / (2 size) gives Ward's criterion;
- GROUP: points of one group are never each other's neighbours;
- POINT_ID: the ID by which a point is reported. Among equal costs the lowest wins.

From `MIN_SKETCH_COLUMNS` columns on, a tile is measured only if its sketch cannot rule it out.

`boxes[node, column, child]` is the least value of a column below a child, and `boxes[node, width + column,
child]` the greatest. The children of a node are 8 node + 1 to 8 node + 8, and the tiles follow the last node.
An empty slot in a tile has an infinite first coordinate. Where boxes prune nothing, as in many dimensions,
the search is a plain scan with a few percent of overhead.
"""

import numpy as np

from mixtura.kernels.pairwise import TILE, compute_squared_distances
from mixtura.kernels.simd import (
    Lanes,
    absolute,
    broadcast,
    fma,
    lane_max,
    lane_min,
    load,
    load_strip,
    maximum,
    minimum,
    store,
    where,
)
from mixtura.kernels.trees.sketch import Probes, Sketch, get_error_bound, may_be_near, shrink_norm
from mixtura.runtime.arrays import Cube, IntVector, Matrix, OutCube, OutIntVector, OutMatrix, OutVector
from mixtura.runtime.jit import borrowing, device, inline, kernel

INVERSE_WEIGHT, GROUP, POINT_ID = range(3)
N_EXTRA_COLUMNS = 3
MIN_SKETCH_COLUMNS = 6
MAX_COST = 1e300  # above any cost, and below the infinity that marks pruned nodes
MAX_DEPTH = 10
_MAX_QUERIES = 32  # in one traversal
_N_SAMPLED_POINTS = 32
_ROUNDING_MARGIN = 1e-12  # the relative margin that keeps pruning conservative


@inline
def _find_widest_column(points: Matrix, order: IntVector, start: int, stop: int) -> int:
    widest = 0
    max_scatter = -1.0
    step = max(1, (stop - start) // _N_SAMPLED_POINTS)
    for column in range(points.shape[1] - N_EXTRA_COLUMNS):
        origin = points[order[start], column]
        total = 0.0
        squares = 0.0
        count = 0
        for index in range(start, stop, step):
            difference = points[order[index], column] - origin
            total = total + difference
            squares = squares + difference * difference
            count = count + 1
        if squares - total * total / count > max_scatter:
            widest = column
            max_scatter = squares - total * total / count
    return widest


@inline
def _partition_keys(keys: OutVector, order: OutIntVector, start: int, stop: int, bound: float) -> int:
    """Bring the keys below `bound` to the front, without a branch to mispredict; return where they end."""
    for index in range(start, stop):
        key = keys[index]
        point = order[index]
        keys[index] = keys[start]
        order[index] = order[start]
        keys[start] = key
        order[start] = point
        start += key < bound
    return start


@kernel
def split_cells(points: Matrix, order: OutIntVector, half: int) -> None:
    """Within each run of 2 `half` points of `order`, put first the `half` that are lowest in its widest column."""
    keys = np.empty(len(order))
    random_state = 1
    for first in range(0, len(order) - half, 2 * half):
        start = first
        middle = first + half
        stop = min(first + 2 * half, len(order))
        column = _find_widest_column(points, order, start, stop)
        for index in range(start, stop):
            keys[index] = points[order[index], column]
        while start < middle < stop:
            random_state = (
                random_state * 48271 % 2147483647
            )  # pseudo-random pivots avoid the worst case on sorted input
            pivot = keys[start + random_state % (stop - start)]
            split = _partition_keys(keys, order, start, stop, pivot)
            if split == start:
                start = _partition_keys(keys, order, start, stop, np.nextafter(pivot, np.inf))
            elif split <= middle:
                start = split
            else:
                stop = split


@inline
def expand_boxes(boxes: OutCube, tile: int, column: int, low: float, high: float) -> None:
    """Widen the boxes above a tile to hold the values from `low` to `high` in one column."""
    width = boxes.shape[1] // 2
    node = len(boxes) + tile
    while node:
        child = (node - 1) & 7
        node = (node - 1) >> 3
        if boxes[node, column, child] <= low and high <= boxes[node, width + column, child]:
            break
        boxes[node, column, child] = min(boxes[node, column, child], low)
        boxes[node, width + column, child] = max(boxes[node, width + column, child], high)


@kernel
def fit_boxes(tiles: Cube, start: int, stop: int, boxes: OutCube) -> None:
    """Make the boxes tight in the columns `start` to `stop`."""
    width = tiles.shape[1]
    for node in range(len(boxes)):
        for column in range(start, stop):
            store(boxes, (node, column, 0), broadcast(np.inf))
            store(boxes, (node, width + column, 0), broadcast(-np.inf))
    for tile in range(len(tiles)):
        for column in range(start, stop):
            values = load_strip(tiles, (tile, column, 0))
            filled = load_strip(tiles, (tile, 0, 0)) < np.inf
            low, high = lane_min(where(filled, values, np.inf)), lane_max(where(filled, values, -np.inf))
            expand_boxes(boxes, tile, column, low, high)


@inline
def _compute_child_bounds(boxes: Cube, node: int, queries: Matrix, query: int) -> Lanes:
    """The least cost that a point below each child can have."""
    width = queries.shape[1]
    p = width - N_EXTRA_COLUMNS
    total = broadcast(0.0)
    for column in range(p):
        value = broadcast(queries[query, column])
        below = load(boxes, (node, column, 0)) - value
        above = value - load(boxes, (node, width + column, 0))
        difference = maximum(maximum(below, above), 0.0)
        total = fma(difference, difference, total)
    total = total / (
        maximum(load(boxes, (node, width + p + INVERSE_WEIGHT, 0)), 0.0) + queries[query, p + INVERSE_WEIGHT]
    )
    group = queries[query, p + GROUP]
    other_group = absolute(load(boxes, (node, p + GROUP, 0)) - group)
    other_group += absolute(load(boxes, (node, width + p + GROUP, 0)) - group)
    return where(other_group > 0.0, total * (1 - _ROUNDING_MARGIN), np.inf)


@inline
def update_sketch(tiles: Cube, sketch: Sketch, tile: int, lane: int) -> None:
    """Recompute one slot of the sketch."""
    p = tiles.shape[1] - N_EXTRA_COLUMNS
    norm = 0.0
    if p >= MIN_SKETCH_COLUMNS:
        for column in range(p):
            value = tiles[tile, column, lane]
            sketch[tile, column, lane] = value if value < np.inf else 0.0
            norm = norm + value * value
        sketch[tile, p, lane] = shrink_norm(norm, p)
        sketch[tile, p + 1, lane] = tiles[tile, p + INVERSE_WEIGHT, lane]
        sketch[tile, -1, lane] = tiles[tile, p + GROUP, lane]


@kernel
def build_sketch(tiles: Cube, sketch: Sketch) -> None:
    for tile in range(len(tiles)):
        for lane in range(TILE):
            update_sketch(tiles, sketch, tile, lane)


@inline
def _set_probe(probes: Probes, queries: Matrix, query: int, cost: float) -> None:
    """Set a probe to look for points within `cost`."""
    p = queries.shape[1] - N_EXTRA_COLUMNS
    norm = 0.0
    if p >= MIN_SKETCH_COLUMNS:
        for column in range(p):
            value = queries[query, column]
            probes[query, column] = -2 * value
            norm = norm + value * value
        cost *= 1 + get_error_bound(p)
        probes[query, p], probes[query, p + 1] = 1.0, -cost
        probes[query, -2] = queries[query, p + GROUP]
        probes[query, -1] = cost * queries[query, p + INVERSE_WEIGHT] - shrink_norm(norm, p)


@inline
def _scan_tile(
    tiles: Cube, tile: int, queries: Matrix, query: int, best_costs: OutVector, nearest_ids: OutIntVector
) -> None:
    p = queries.shape[1] - N_EXTRA_COLUMNS
    inverse_weight = load_strip(tiles, (tile, p + INVERSE_WEIGHT, 0)) + queries[query, p + INVERSE_WEIGHT]
    other_group = absolute(load_strip(tiles, (tile, p + GROUP, 0)) - queries[query, p + GROUP]) > 0.0
    squares = where(other_group, compute_squared_distances(tiles, tile, queries, query, p), np.inf)
    if (
        lane_min(fma(inverse_weight, best_costs[query] * -(1 + _ROUNDING_MARGIN), squares)) <= 0
    ):  # most tiles need no division
        costs = squares / inverse_weight
        min_cost = lane_min(costs)
        point_id = _select_argmin(costs, load_strip(tiles, (tile, p + POINT_ID, 0)))
        if min_cost < best_costs[query] or (
            min_cost == best_costs[query] and (nearest_ids[query] < 0 or point_id < nearest_ids[query])
        ):
            best_costs[query] = min_cost
            nearest_ids[query] = point_id


@inline
def allocate_workspace(
    tiles: Cube, sketch: Sketch
) -> tuple[OutMatrix, Probes, OutVector, OutIntVector, OutCube]:
    """The `queries`, `probes`, `best_costs`, `nearest_ids` and `bounds` for up to `_MAX_QUERIES` queries."""
    probes = np.zeros((_MAX_QUERIES, sketch.shape[1] + 1), np.float32)
    bounds = np.empty((MAX_DEPTH, _MAX_QUERIES + 1, 8))
    for child in range(8):
        bounds[MAX_DEPTH - 1, _MAX_QUERIES, child] = child
    return (
        np.empty((_MAX_QUERIES, tiles.shape[1])),
        probes,
        np.empty(_MAX_QUERIES),
        np.empty(2 * _MAX_QUERIES, np.int64),
        bounds,
    )


@inline
def load_query(tiles: Cube, position: int, queries: OutMatrix, query: int) -> None:
    for column in range(tiles.shape[1]):
        queries[query, column] = tiles[position // TILE, column, position % TILE]


@inline
def _select_argmin(values: Lanes, indices: Lanes) -> int:
    return int(lane_min(where(values > lane_min(values), np.inf, indices)))


@device
@borrowing
def search_tree(
    tiles: Cube,
    sketch: Sketch,
    boxes: Cube,
    queries: Matrix,
    probes: Probes,
    count: int,
    best_costs: OutVector,
    nearest_ids: OutIntVector,
    bounds: OutCube,
) -> int:
    """Lower `best_costs` to each query's nearest cost, and put that point in `nearest_ids` (-1: none).

    The `count` queries traverse the tree together, nearest child first, so a tile is fetched once for them all.
    The second half of `nearest_ids` is scratch space. Returns the number of boxes that were measured.
    """
    children = load(bounds, (MAX_DEPTH - 1, _MAX_QUERIES, 0))
    unsketched = tiles.shape[1] - N_EXTRA_COLUMNS < MIN_SKETCH_COLUMNS
    for query in range(count):
        nearest_ids[query] = -1
        _set_probe(probes, queries, query, best_costs[query])
    node = 0
    level = -1
    child = 0
    visits = 0
    while True:
        unvisited = broadcast(np.inf)
        for query in range(count):
            lanes = broadcast(np.inf)
            if level < 0 or bounds[level, query, child] <= best_costs[query]:
                lanes = _compute_child_bounds(boxes, node, queries, query)
                visits += 8
            store(bounds, (level + 1, query, 0), lanes)
            unvisited = minimum(unvisited, where(lanes > best_costs[query], np.inf, lanes))
        first_tile = 8 * node + 1 - len(boxes)
        if first_tile >= 0 and lane_min(unvisited) < np.inf:
            nearest = _select_argmin(unvisited, children)
            for rank in range(8):
                # the nearest tile first, then by tree distance
                child = nearest ^ rank
                list_end = _MAX_QUERIES
                for query in range(count):  # listed without a branch, which would often be mispredicted
                    nearest_ids[np.uint64(list_end)] = query
                    list_end += bounds[np.uint64(level + 1), query, np.uint64(child)] <= best_costs[query]
                for index in range(_MAX_QUERIES, list_end):
                    query = nearest_ids[index]
                    if unsketched or may_be_near(sketch, first_tile + child, probes, query):
                        _scan_tile(tiles, first_tile + child, queries, query, best_costs, nearest_ids)
                        _set_probe(probes, queries, query, best_costs[query])
            unvisited = broadcast(np.inf)
        max_cost = 0.0
        for query in range(count):
            max_cost = max(max_cost, best_costs[query])
        level += 1
        while lane_min(unvisited) > max_cost:
            if level == 0:
                return visits
            node = (node - 1) >> 3
            level = level - 1
            unvisited = load(bounds, (level, _MAX_QUERIES, 0))
        child = _select_argmin(unvisited, children)
        store(bounds, (level, _MAX_QUERIES, 0), where(absolute(children - child) > 0.0, unvisited, np.inf))
        node = 8 * node + 1 + child


@kernel
def find_neighbours(
    tiles: Cube,
    sketch: Sketch,
    boxes: Cube,
    start: int,
    stop: int,
    limits: OutVector,
    costs: OutVector,
    neighbours: OutIntVector,
) -> None:
    """Find the neighbours that the points of the tiles `start` to `stop` lack (-1), by point ID.

    Only the nearest pair of each group is guaranteed: `limits` holds the lowest cost so far of each group,
    and a point that cannot match it gets a lower bound in `costs`. Threads may overwrite each other's limits,
    which loses a little pruning and nothing else.
    """
    p = tiles.shape[1] - N_EXTRA_COLUMNS
    queries, probes, best_costs, nearest_ids, bounds = allocate_workspace(tiles, sketch)
    tiles_per_batch = 1 if p < 8 else 32  # distant queries are batched only where all visit most tiles anyway
    position = start * TILE
    end = stop * TILE
    while position < end:
        count = 0
        batch_end = min(end, position + tiles_per_batch * TILE)
        while position < batch_end and count < _MAX_QUERIES:
            tile, lane = divmod(position, TILE)
            point_id = int(tiles[tile, p + POINT_ID, lane])
            limit = limits[int(tiles[tile, p + GROUP, lane])]
            if tiles[tile, 0, lane] < np.inf and neighbours[point_id] < 0 and costs[point_id] <= limit:
                load_query(tiles, position, queries, count)
                best_costs[count] = limit
                count += 1
            position += 1
        search_tree(tiles, sketch, boxes, queries, probes, count, best_costs, nearest_ids, bounds)
        for query in range(count):
            point_id = int(queries[query, p + POINT_ID])
            group = int(queries[query, p + GROUP])
            costs[point_id] = best_costs[query]
            neighbours[point_id] = nearest_ids[query]
            limits[group] = min(limits[group], best_costs[query])
