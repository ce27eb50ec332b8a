"""Agglomeration on a condensed matrix, which is updated in place. A pair is the candidate of its lower ID."""

import numpy as np

from mixtura.kernels.pairwise import get_row_offset
from mixtura.kernels.simd import STRIP, Lanes, lane_min, load_strip, maximum, minimum, store
from mixtura.kernels.trees.merging import (
    COMPLETE,
    MAX_FLOPS_PER_CALL,
    MEDIAN,
    SINGLE,
    WARD,
    WEIGHTED,
    update_queue,
)
from mixtura.runtime.arrays import OutIntVector, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import device, inline, kernel

_BATCH_SIZE = 8 * STRIP


@inline
def _update_distances(
    method: int, to_a: Lanes, to_b: Lanes, between: float, size_a: float, size_b: float, size: Lanes
) -> Lanes:
    """The distances from clusters of `size` to the union of a and b (Lance and Williams 1967)."""
    if method == SINGLE:
        return minimum(to_a, to_b)
    if method == COMPLETE:
        return maximum(to_a, to_b)
    # Written as steps from `to_a`, so that equal distances stay equal bitwise.
    if method == WARD:
        return to_a + ((size + size_b) * (to_b - to_a) + size * (to_a - between)) / (size + (size_a + size_b))
    fraction = 0.5 if method in (WEIGHTED, MEDIAN) else size_b / (size_a + size_b)
    mean = to_a + fraction * (to_b - to_a)
    return mean if method <= WEIGHTED else mean - fraction * (1 - fraction) * between


@device
def _find_nearest_later(condensed: Vector, cluster: int, merged_mask: Vector) -> tuple[float, int]:
    """The nearest cluster with a higher ID. `merged_mask` is 0 for an active ID, and infinite for a merged one."""
    n = len(merged_mask)
    offset = get_row_offset(n, cluster)
    min_cost = np.inf
    start = cluster + 1
    vector_end = n - (n - cluster - 1) % STRIP
    for strip in range(cluster + 1, vector_end, STRIP):
        lowest = lane_min(load_strip(condensed, offset + strip) + load_strip(merged_mask, strip))
        if lowest < min_cost:
            min_cost = lowest
            start = strip
    for other in range(vector_end, n):
        if condensed[offset + other] + merged_mask[other] < min_cost:
            min_cost = condensed[offset + other]
            start = other
    while min_cost < np.inf and condensed[offset + start] + merged_mask[start] != min_cost:
        start += 1
    return min_cost, start


@kernel
def initialize_candidates(
    condensed: Vector, merged_mask: Vector, start: int, stop: int, costs: OutVector, neighbours: OutIntVector
) -> None:
    """Give each of the objects `start` to `stop` its nearest later object."""
    for cluster in range(start, stop):
        costs[cluster], neighbours[cluster] = _find_nearest_later(condensed, cluster, merged_mask)


@inline
def _get_pair_index(n: int, i: int, j: int) -> np.uint64:
    return np.uint64(
        get_row_offset(n, min(i, j)) + max(i, j)
    )  # unsigned, or Numba checks for a negative index


@kernel
def merge_by_matrix(
    condensed: OutVector,
    method: int,
    active: OutIntVector,
    merged_mask: OutVector,
    sizes: OutVector,
    queue: OutIntVector,
    costs: OutVector,
    neighbours: OutIntVector,
    merges: OutMatrix,
    n_merges: int,
) -> int:
    """Continue after `n_merges` merges, and return the new count. `active` starts with the IDs in use, sorted."""
    n = len(sizes)
    flop_count = 0
    to_a = np.zeros(_BATCH_SIZE)
    to_b = np.zeros(_BATCH_SIZE)
    other_sizes = np.zeros(_BATCH_SIZE)
    indices_a = np.empty(_BATCH_SIZE, np.uint64)
    indices_b = np.empty(_BATCH_SIZE, np.uint64)
    while n_merges < n - 1 and flop_count < MAX_FLOPS_PER_CALL:
        a = queue[1]
        b = neighbours[a]
        between = costs[a]
        flop_count += n - n_merges
        if merged_mask[b] == 0 and condensed[_get_pair_index(n, a, b)] == between:
            merges[n_merges, 0], merges[n_merges, 1], merges[n_merges, 2] = a, b, between
            n_merges += 1
            size_a = sizes[a]
            size_b = sizes[b]
            row_a = get_row_offset(n, a)
            row_b = get_row_offset(n, b)
            sizes[a] = size_a + size_b
            merged_mask[b] = np.inf
            update_queue(queue, costs, neighbours, b, np.inf, b)
            index_a = _bisect_left(active, n - n_merges, a)
            index_b = _bisect_left(active, n - n_merges, b)
            for index in range(np.uint64(index_b), np.uint64(n - n_merges)):
                active[index] = active[index + np.uint64(1)]
            # Past b both clusters' distances lie in rows. Merged IDs are updated too, and never read.
            vector_end = n - (n - b - 1) % STRIP
            for strip in range(b + 1, vector_end, STRIP):
                old_a, old_b = load_strip(condensed, row_a + strip), load_strip(condensed, row_b + strip)
                store(
                    condensed,
                    row_a + strip,
                    _update_distances(
                        method, old_a, old_b, between, size_a, size_b, load_strip(sizes, strip)
                    ),
                )
            # The rest lie in columns, one to a cache line. A loop of only loads keeps many in flight.
            for first, last in (
                (0, index_a),
                (index_a + 1, index_b),
                (_bisect_left(active, n - n_merges, vector_end), n - n_merges),
            ):
                for start in range(first, last, _BATCH_SIZE):
                    others = active[start : min(start + _BATCH_SIZE, last)]
                    for index in range(len(others)):
                        indices_a[index] = _get_pair_index(n, others[index], a)
                        indices_b[index] = _get_pair_index(n, others[index], b)
                    for index in range(len(others)):
                        to_a[index] = condensed[indices_a[index]]
                        to_b[index] = condensed[indices_b[index]]
                    for index in range(len(others) * (method == WARD)):
                        other_sizes[index] = sizes[np.uint64(others[index])]
                    for strip in range(0, len(others), STRIP):
                        old_a, old_b = load_strip(to_a, strip), load_strip(to_b, strip)
                        store(
                            to_a,
                            strip,
                            _update_distances(
                                method, old_a, old_b, between, size_a, size_b, load_strip(other_sizes, strip)
                            ),
                        )
                    for index in range(len(others)):
                        condensed[indices_a[index]] = to_a[index]
                    for index in range(len(others) * (last <= index_a)):
                        other = others[index]
                        cost = to_a[index]
                        if cost <= costs[np.uint64(other)] and (cost < costs[other] or a < neighbours[other]):
                            update_queue(queue, costs, neighbours, other, cost, a)
        cost, neighbour = _find_nearest_later(condensed, a, merged_mask)
        update_queue(queue, costs, neighbours, a, cost, neighbour)
    return n_merges


@device
def _bisect_left(ascending: OutIntVector, count: int, value: int) -> int:
    """The number of values below `value` among the first `count`."""
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if ascending[middle] < value else (low, middle)
    return low
