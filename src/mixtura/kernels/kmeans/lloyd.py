"""Lloyd's iteration. Only the rows that change cluster update the sums.

`sums` is K × (p + 2): each cluster's weighted offsets from its anchor, its weight, and its number of rows.
The anchors are the starting centres, so that data far from the origin loses no digits.
"""

import numpy as np

from mixtura.kernels.kmeans.nearest import TILE, OutLabels, fill_tile, rank_centers
from mixtura.kernels.memory import allocate_zeros
from mixtura.kernels.simd import (
    WIDTH,
    absolute,
    broadcast_strip,
    fma,
    lane_max,
    lane_sum,
    load,
    load_strip,
    sqrt,
    store,
    where,
)
from mixtura.runtime.arrays import (
    IntVector,
    Matrix,
    OutCube,
    OutIntVector,
    OutMatrix,
    OutVector,
    Vector,
)
from mixtura.runtime.jit import device, inline, kernel

_ROW_COST = 10  # the cost of a scalar addition, relative to one lane of a vector addition
_ROUNDING_MARGIN = 1e-11  # bounds are relaxed by this fraction, which exceeds the rounding error


@inline
def _add_row(values: Matrix, row: int, weight: float, label: int, anchors: Matrix, sums: OutMatrix) -> None:
    n_columns = values.shape[1]
    cluster = np.uint64(label)
    vector_end = n_columns - n_columns % WIDTH
    for column in range(0, vector_end, WIDTH):
        offset = load(values, (row, column)) - load(anchors, (label, column))
        store(sums, (label, column), fma(weight, offset, load(sums, (label, column))))
    for remainder in range(n_columns % WIDTH):
        index = np.uint64(vector_end + remainder)
        sums[cluster, index] += weight * (values[np.uint64(row), index] - anchors[cluster, index])
    sums[cluster, n_columns] += weight
    sums[cluster, n_columns + 1] += (weight > 0) - (weight < 0)


@device
def _compute_separation(centers: Matrix, center: int) -> float:
    """The distance from a centre to the nearest other."""
    smallest = np.inf
    for other in range(len(centers)):
        if other != center:
            total = 0.0
            for column in range(centers.shape[1]):
                total += (centers[center, column] - centers[other, column]) ** 2
            smallest = min(smallest, total)
    return np.sqrt(smallest)


@device
def _update_centers(anchors: Matrix, sums: Matrix, tol: float, centers: OutMatrix, moves: OutVector) -> bool:
    n_centers, n_columns = centers.shape
    for center in range(n_centers):
        total = 0.0
        for column in range(n_columns):
            mean = anchors[center, column] + sums[center, column] / sums[center, n_columns]
            total += (mean - centers[center, column]) ** 2
            centers[center, column] = mean
        moves[center] = np.sqrt(total)
    for center in range(n_centers):
        if moves[center] > 0 and (tol == 0 or moves[center] > tol * _compute_separation(centers, center)):
            return False
    return True


@kernel
def move_centers(anchors: Matrix, sums: Matrix, tol: float, centers: OutMatrix, drifts: OutVector) -> bool:
    """Move the centres to their means. True if each moved at most `tol` times its distance from the next.

    A cluster's drift grows by the maximum decrease in the margin of any of its rows.
    """
    moves = allocate_zeros(len(centers))
    converged = _update_centers(anchors, sums, tol, centers, moves)
    largest = second = 0.0
    for move in moves:
        largest, second = max(largest, move), max(second, min(largest, move))
    for center in range(len(centers)):
        step = moves[center] + (second if moves[center] == largest else largest)
        drifts[center] = (drifts[center] + step) * (1 + _ROUNDING_MARGIN)
    return converged


@kernel
def find_stale_rows(labels: OutLabels, margins: Vector, drifts: Vector, rows: OutIntVector) -> int:
    """List in `rows` those whose cluster has drifted past their margin, and return their count."""
    count = 0
    for row in range(len(labels)):
        rows[np.uint64(count)] = row
        count += margins[row] <= drifts[np.uint16(max(labels[row], 0))]
    return count


@kernel
def reassign_rows(
    values: Matrix,
    rows: IntVector,
    gathered: bool,
    weights: Vector,
    centers: Matrix,
    anchors: Matrix,
    drifts: Vector,
    labels: OutLabels,
    margins: OutVector,
    sums: OutMatrix,
) -> None:
    """Assign `rows` to their nearest centres and add the changes to `sums`. Label -1 is no cluster yet.

    `values` holds all rows, or just `rows` if `gathered`. Empty `weights` are all 1. A row's margin is how
    much nearer its centre is than the next, plus its cluster's drift so far (Hamerly 2010, with the two
    bounds folded into one number that needs no update while the row is skipped).
    """
    tile = allocate_zeros(TILE * values.shape[1])
    buffer = allocate_zeros(2 * TILE)
    for first in range(0, len(rows), TILE):
        count = min(TILE, len(rows) - first)
        if gathered:
            fill_tile(values, None, first, len(rows) - 1, tile, 0)
        else:
            fill_tile(values, rows, first, len(rows) - 1, tile, 0)
        nearest, best, second = rank_centers(tile, 0, centers)
        store(buffer, 0, nearest)
        store(buffer, TILE, sqrt(second) * (1 - _ROUNDING_MARGIN) - sqrt(best))
        for lane in range(count):
            row = rows[first + lane]
            label = int(buffer[lane])
            margins[np.uint64(row)] = buffer[TILE + lane] + drifts[np.uint64(label)]
            old_label = labels[np.uint64(row)]
            if label != old_label:
                labels[row] = label
                source_row = first + lane if gathered else row
                weight = weights[row] if len(weights) else 1.0
                _add_row(values, source_row, weight, label, anchors, sums)
                if old_label >= 0:
                    _add_row(values, source_row, -weight, int(np.int64(old_label)), anchors, sums)


@device
def _assign_all(
    tiles: Vector,
    weights: Vector,
    centers: Matrix,
    labels: Vector,
    nearest: OutVector,
    changed_tiles: OutIntVector,
) -> tuple[float, int]:
    """Fill `nearest`, and list the tiles where it differs from `labels`.

    Returns the inertia and the number of rows that differ. The list ends with -1.
    """
    inertia = n_changed = broadcast_strip(0.0)
    count = 0
    for first in range(0, len(weights), TILE):
        label, best, _ = rank_centers(tiles, first * centers.shape[1], centers)
        inertia = fma(load_strip(weights, first), best, inertia)
        store(nearest, first, label)
        changed_tiles[count] = first
        moved = where(absolute(label - load_strip(labels, first)) > 0, 1.0, 0.0)
        n_changed += moved
        count += lane_max(moved) > 0
    changed_tiles[count] = -1
    return lane_sum(inertia), int(lane_sum(n_changed))


@device
def _list_changed_rows(
    changed_tiles: IntVector, labels: Vector, nearest: Vector, n_rows: int, changed_rows: OutIntVector
) -> int:
    count = 0
    for first in changed_tiles:
        if first < 0:
            break
        for lane in range(min(TILE, n_rows - first)):
            row = np.uint64(first + lane)
            changed_rows[np.uint64(count)] = row
            count += nearest[row] != labels[row]  # without a branch, which would be unpredictable
    return count


@device
def _recompute_sums(
    tiles: Vector,
    weights: Vector,
    labels: Vector,
    anchors: Matrix,
    masked_weights: OutVector,
    sums: OutMatrix,
) -> None:
    """The sums from all rows, one masked pass for each cluster: faster than row by row if these are few."""
    n_centers, n_columns = anchors.shape
    for center in range(n_centers):
        total = count = broadcast_strip(0.0)
        for row in range(0, len(weights), TILE):
            masked_weight = where(
                absolute(load_strip(labels, row) - center) < 0.5, load_strip(weights, row), 0.0
            )
            store(masked_weights, row, masked_weight)
            total = total + masked_weight
            count = count + where(masked_weight > 0, 1.0, 0.0)
        sums[center, n_columns], sums[center, n_columns + 1] = lane_sum(total), lane_sum(count)
        for column in range(n_columns):
            total = broadcast_strip(0.0)
            anchor = anchors[center, column]
            for row in range(0, len(weights), TILE):
                offsets = load_strip(tiles, row * n_columns + column * TILE) - anchor
                total = fma(load_strip(masked_weights, row), offsets, total)
            sums[center, column] = lane_sum(total)


@kernel
def run_lloyd_starts(
    values: Matrix,
    tiles: Vector,
    weights: Vector,
    max_iter: int,
    tol: float,
    centers: OutCube,
    outcomes: OutMatrix,
) -> None:
    """Run Lloyd's algorithm from each start in `centers`, in place, on rows few enough to need no bounds.

    Each row of `outcomes` gets the inertia, the number of iterations, and 1 if it converged. A start stops
    with an infinite inertia when a cluster becomes empty.
    """
    n_starts, n_centers, n_columns = centers.shape
    labels = allocate_zeros(len(weights))
    nearest = allocate_zeros(len(weights))
    changed_tiles = np.empty(len(weights) // TILE + 1, np.int64)
    changed_rows = np.empty(len(weights) + 1, np.int64)
    moves = allocate_zeros(n_centers)
    for start in range(n_starts):
        current = centers[start]
        anchors = current.copy()
        sums = allocate_zeros((n_centers, n_columns + 2))
        for row in range(len(labels)):
            labels[row] = -1
        n_iter = 0
        converged = False
        while True:
            inertia, n_changed = _assign_all(tiles, weights, current, labels, nearest, changed_tiles)
            if n_changed * (n_columns + 24) * _ROW_COST > len(weights) * n_centers * (n_columns + 3):
                _recompute_sums(tiles, weights, nearest, anchors, labels, sums)
            else:
                for index in range(
                    _list_changed_rows(changed_tiles, labels, nearest, len(values), changed_rows)
                ):
                    row = changed_rows[index]
                    _add_row(values, row, weights[row], int(nearest[row]), anchors, sums)
                    if n_iter:
                        _add_row(values, row, -weights[row], int(labels[row]), anchors, sums)
            labels, nearest = nearest, labels
            for center in range(n_centers):
                if sums[center, n_columns + 1] == 0:
                    inertia = np.inf
            if converged or n_iter == max_iter or inertia == np.inf:
                break
            n_iter += 1
            if not n_changed:
                converged = True
                break
            converged = _update_centers(anchors, sums, tol, current, moves)
        outcomes[start, 0], outcomes[start, 1], outcomes[start, 2] = inertia, n_iter, converged
