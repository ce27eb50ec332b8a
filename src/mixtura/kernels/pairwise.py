"""Distances from one point to a tile of points, and the condensed vector of all pairs.

A tile holds `TILE` points column by column, as `tiles[tile, column, point]`, so one load serves them all.
Distances are sums over differences: the shortcut |x|² + |y|² - 2 x·y cancels on data with an offset.
"""

import numpy as np

from mixtura.kernels.simd import (
    STRIP,
    Lanes,
    absolute,
    broadcast_strip,
    fma,
    load_strip,
    maximum,
    minimum,
    sqrt,
    store,
    where,
)
from mixtura.runtime.arrays import Cube, Matrix, OutVector
from mixtura.runtime.jit import borrowing, inline, kernel

TILE = STRIP

EUCLIDEAN, SQUARED, CITYBLOCK, CHEBYSHEV, CANBERRA, GOWER = range(6)


@inline
def get_row_offset(n: int, i: int) -> int:
    """The pair i < j of n objects has the index `get_row_offset(n, i) + j` in a condensed vector."""
    return (i * (2 * n - i - 3) >> 1) - 1


@inline
@borrowing
def compute_squared_distances(tiles: Cube, tile: int, points: Matrix, point: int, n_columns: int) -> Lanes:
    """Squared Euclidean distances from `points[point]` to a tile."""
    total = broadcast_strip(0.0)
    for column in range(n_columns):
        difference = load_strip(tiles, (tile, column, 0)) - points[point, np.uint64(column)]
        total = fma(difference, difference, total)
    return total


@inline
@borrowing
def _compute_distances(tiles: Cube, tile: int, points: Matrix, point: int, metric: int) -> Lanes:
    if metric <= SQUARED:
        total = compute_squared_distances(tiles, tile, points, point, points.shape[1])
        return sqrt(total) if metric == EUCLIDEAN else total
    total = n_observed = broadcast_strip(0.0)
    for column in range(points.shape[1]):
        others = load_strip(tiles, (tile, column, 0))
        value = broadcast_strip(points[point, column])
        difference = absolute(others - value)
        if metric == CITYBLOCK:
            total += difference
        elif metric == CHEBYSHEV:
            total = maximum(total, difference)
        elif metric == CANBERRA:
            total += where(difference > 0.0, difference / (absolute(others) + absolute(value)), 0.0)
        else:
            # Numbers come scaled to [0, 1] and categories as integer codes, so one clip at 1 serves both.
            observed = difference < np.inf
            total += where(observed, minimum(difference, 1.0), 0.0)
            n_observed += where(observed, 1.0, 0.0)
    return total / n_observed if metric == GOWER else total


@kernel
def fill_distances(
    points: Matrix, tiles: Cube, metric: int, unit: float, start: int, stop: int, condensed: OutVector
) -> None:
    """Write `unit` times the distances from the points `start` to `stop` to all later points."""
    n, n_columns = points.shape
    buffer = np.empty(TILE)
    tiles_per_batch = max(
        1, 128 // n_columns
    )  # tiles that stay in the first-level cache while the points pass
    for first in range(start // TILE, len(tiles), tiles_per_batch):
        for i in range(start, stop):
            offset = get_row_offset(n, i)
            for tile in range(max(first, (i + 1) // TILE), min(first + tiles_per_batch, len(tiles))):
                lanes = _compute_distances(tiles, tile, points, i, metric) * unit
                j = tile * TILE
                if i < j and j + TILE <= n:
                    store(condensed, offset + j, lanes)
                else:
                    store(buffer, 0, lanes)
                    for other in range(max(j, i + 1), min(j + TILE, n)):
                        condensed[offset + other] = buffer[other - j]


@kernel
def find_triangle_violation(square: Matrix, transposed: Matrix, i: int, tolerance: float) -> int:
    """The first j that is nearer to i via a third object than directly, or -1."""
    n = len(square)
    for j in range(n):
        direct = square[i, j] - tolerance * abs(square[i, j])
        n_shorter = 0
        for k in range(n):
            n_shorter += square[i, k] + transposed[j, k] < direct
        if n_shorter and j != i:
            return j
    return -1
