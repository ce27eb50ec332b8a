"""The nearest of K centres, for a tile of rows at a time.

A tile holds `TILE` rows column by column, so that each lane of a vector follows one row. Distances are sums
of squared differences: the shortcut |x|² - 2x·c + |c|² cancels on data far from the origin.
"""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from mixtura.kernels.memory import allocate_zeros, prefetch
from mixtura.kernels.simd import (
    STRIP,
    WIDTH,
    Lanes,
    broadcast_strip,
    fma,
    item,
    lane_sum,
    load_strip,
    maximum,
    minimum,
    store,
    where,
)
from mixtura.runtime.arrays import ArrayLayout, IntVector, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import inline, kernel

TILE = STRIP

OutLabels = Annotated[NDArray[np.int16], ArrayLayout("int16", 1, writable=True)]  # 16 bits, to save memory
Ranking = tuple[Lanes, Lanes, Lanes]  # the nearest centre, its squared distance, and that of the next


@inline
def fill_tile(
    values: Matrix, rows: IntVector | None, first: int, last: int, tiles: OutVector, start: int
) -> None:
    """Make a tile of the rows from `first` on, or of those that `rows` lists there, padded with `last`."""
    n_columns = values.shape[1]
    for lane in range(0, TILE, 4):
        for ahead in range(4):  # the same lanes of the next tile
            row = min(first + TILE + lane + ahead, last)
            cell = (row if rows is None else rows[np.uint64(row)]) * n_columns
            for column in range(0, n_columns, WIDTH):
                prefetch(values, cell + column)
        a = min(first + lane, last)
        b = min(first + lane + 1, last)
        c = min(first + lane + 2, last)
        d = min(first + lane + 3, last)
        if rows is not None:
            a, b, c, d = rows[np.uint64(a)], rows[np.uint64(b)], rows[np.uint64(c)], rows[np.uint64(d)]
        for column in range(n_columns):
            tile_offset = start + lane + column * TILE
            cells = (
                values[np.uint64(a), column],
                values[np.uint64(b), column],
                values[np.uint64(c), column],
                values[np.uint64(d), column],
            )
            for offset in range(4):
                tiles[np.uint64(tile_offset + offset)] = cells[offset]


@inline
def compute_distance_pair(
    tiles: Vector, start: int, centers: Matrix, one: int, other: int
) -> tuple[Lanes, Lanes]:
    """The squared distances of a tile's rows from two centres. Two accumulators hide the FMA latency."""
    to_one = to_other = broadcast_strip(0.0)
    for column in range(centers.shape[1]):
        cells = load_strip(tiles, start + column * TILE)
        # One difference at a time: both together would spill AVX2's registers.
        difference = cells - item(centers, (one, column))
        to_one = fma(difference, difference, to_one)
        difference = cells - item(centers, (other, column))
        to_other = fma(difference, difference, to_other)
    return to_one, to_other


@inline
def _update_ranking(ranking: Ranking, distance: Lanes, center: int) -> Ranking:
    label, best, second = ranking
    label = where(distance < best, float(center), label)
    return label, minimum(distance, best), minimum(second, maximum(best, distance))


@inline
def rank_centers(tiles: Vector, start: int, centers: Matrix) -> Ranking:
    """The ranking for the tile at `start`. A tie goes to the earlier centre."""
    ranking = broadcast_strip(0.0), broadcast_strip(np.inf), broadcast_strip(np.inf)
    last = len(centers) - 1
    for center in range(0, last + 1, 2):
        to_one, to_other = compute_distance_pair(tiles, start, centers, center, min(center + 1, last))
        ranking = _update_ranking(ranking, to_one, center)
        if center < last:
            ranking = _update_ranking(ranking, to_other, center + 1)
    return ranking


@kernel
def tile_rows(values: Matrix) -> Vector:
    """All the rows as tiles, the last padded with copies of the last row."""
    n_rows, n_columns = values.shape
    tiles = allocate_zeros((n_rows + TILE - 1) // TILE * TILE * n_columns)
    for first in range(0, n_rows, TILE):
        fill_tile(values, None, first, n_rows - 1, tiles, first * n_columns)
    return tiles


@kernel
def label_rows(values: Matrix, centers: Matrix, center_labels: IntVector, labels: OutLabels) -> bool:
    """Label each row with `center_labels` of its nearest centre. False if a distance is not finite."""
    tile = allocate_zeros(TILE * values.shape[1])
    buffer = allocate_zeros(TILE)
    total = broadcast_strip(0.0)
    for first in range(0, len(values), TILE):
        fill_tile(values, None, first, len(values) - 1, tile, 0)
        nearest, best, _ = rank_centers(tile, 0, centers)
        total += best
        store(buffer, 0, nearest)
        for lane in range(min(TILE, len(values) - first)):
            labels[np.uint64(first + lane)] = center_labels[np.uint64(buffer[lane])]
    return lane_sum(total) < np.inf


@kernel
def summarize_rows(
    values: Matrix,
    weights: Vector,
    centers: Matrix,
    labels: OutLabels,
    distances: OutVector,
    totals: OutMatrix,
) -> None:
    """Each row's nearest centre and squared distance from it, and four `totals` (4×K) for each centre.

    They are its weight, its weighted squared distances, their increase if it is removed, and the
    number of rows from its first row of positive weight to the end.
    """
    n_rows = len(values)
    tile = allocate_zeros(TILE * values.shape[1])
    buffer = allocate_zeros(3 * TILE)
    for first in range(0, n_rows, TILE):
        fill_tile(values, None, first, n_rows - 1, tile, 0)
        ranking = rank_centers(tile, 0, centers)
        for part in range(3):
            store(buffer, part * TILE, ranking[part])
        for lane in range(min(TILE, n_rows - first)):
            row = np.uint64(first + lane)
            label = np.uint64(buffer[lane])
            best = buffer[TILE + lane]
            labels[row] = label
            distances[row] = best
            totals[1, label] += weights[row] * best
            if weights[row] > 0:
                totals[0, label] += weights[row]
                totals[2, label] += weights[row] * (buffer[2 * TILE + lane] - best)
                totals[3, label] = max(totals[3, label], n_rows - first - lane)
