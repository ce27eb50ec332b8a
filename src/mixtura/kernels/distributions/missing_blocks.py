"""The missing values of a tile: their positions, conditional means and covariances. See `missing`."""

import math

import numpy as np

from mixtura.kernels.engine.parts import TILE
from mixtura.kernels.memory import allocate_zeros
from mixtura.kernels.simd import (
    STRIP,
    WIDTH,
    broadcast,
    broadcast_strip,
    fma,
    item,
    load,
    load_strip,
    log,
    store,
)
from mixtura.runtime.arrays import (
    Count,
    Cube,
    IntMatrix,
    IntVector,
    Matrix,
    OutCube,
    OutIntMatrix,
    OutMatrix,
    OutVector,
    Vector,
)
from mixtura.runtime.jit import borrowing, device, inline

# A tile's index. It lists the incomplete rows by descending number of missing values, and those numbers,
# terminated by 0. Then, row after row, the column of each missing value and its flat position in the tile,
# terminated by -1.
_ROWS, _SIZES, COLUMNS, CELLS = range(4)
_N_LISTS = 4

LOG_TWO_PI = math.log(2 * math.pi)


def scratch_rows(n_components: int, p: int) -> int:
    """The number of scratch rows that `split_scratch` uses."""
    return (n_components + 1) * p + _N_LISTS * (p + 1)


@device
def split_scratch(
    scratch: OutMatrix, n_components: int, p: int
) -> tuple[OutMatrix, OutIntMatrix, OutMatrix, int]:
    """The completed columns, the index, each component's imputed values, and the rows used."""
    start = (n_components + 1) * p
    end = start + _N_LISTS * (p + 1)
    estimates = scratch[p:start].reshape(n_components, p * TILE)
    return scratch[:p], scratch[start:end].view(np.int64).reshape(_N_LISTS, (p + 1) * TILE), estimates, end


@device
def index_missing_values(columns: Matrix, length: Count, completed: OutMatrix, index: OutIntMatrix) -> None:
    """Fill in the index, and `completed` with 0 for NaN. No branch depends on a value."""
    counts = index[_SIZES, TILE + 1 :]
    offsets = index[CELLS]
    p = len(columns)
    for i in range(length):
        counts[i] = 0
    for a in range(p):
        offsets[a] = 0
        for i in range(length):
            counts[i] += math.isnan(columns[a, i])
            completed[a, i] = 0.0 if math.isnan(columns[a, i]) else columns[a, i]
    # A counting sort, by the number of observed values.
    offsets[p] = 0
    n_rows = 0
    for i in range(length):
        offsets[np.uint64(p - counts[i])] += 1
    for a in range(p + 1):
        offsets[a], n_rows = n_rows, n_rows + offsets[a]
    n_rows = offsets[p]
    for i in range(length):
        position = np.uint64(offsets[np.uint64(p - counts[i])])
        index[_ROWS, position], index[_SIZES, position] = i, counts[i]
        offsets[np.uint64(p - counts[i])] += 1
    index[_SIZES, n_rows] = 0
    n_missing = np.uint64(0)
    for r in range(n_rows):
        i = index[_ROWS, r]
        for a in range(p):
            index[COLUMNS, n_missing], index[CELLS, n_missing] = a, a * TILE + i
            n_missing += np.uint64(math.isnan(item(columns, (a, i))))
    index[CELLS, n_missing] = -1


@inline
@borrowing
def _get_batch_size(index: IntMatrix, first: Count, n_lanes: int) -> int:
    """How many rows from `first` on have as many missing values and fit into a strip."""
    count = 0
    max_rows = STRIP // n_lanes
    while count < max_rows and index[_SIZES, first + count] == index[_SIZES, first]:
        count += 1
    return count


@inline
def _allocate_workspace(index: IntMatrix) -> OutCube:
    return allocate_zeros((index[_SIZES, 0] + 3, index[_SIZES, 0] + 1, STRIP + WIDTH))


@device
@borrowing
def _invert_blocks(
    precisions: Cube, k: Count, n_lanes: int, missing_columns: IntVector, n_rows: int, m: int, work: OutCube
) -> None:
    """Sweep Λ_MM of `n_rows` rows with m `missing_columns` each, for `n_lanes` components from k on (Goodnight 1979).

    Row r has the lanes from r × n_lanes on. The lower triangle of `work` gets -Λ_MM⁻¹, its row m is
    multiplied by Λ_MM⁻¹, and its row m + 1 gets the pivots.
    """
    for a in range(m):
        for b in range(a + 1):
            for r in range(n_rows):  # each vector overwrites the lanes that the one before it does not need
                element = (missing_columns[np.uint64(r * m + a)], missing_columns[np.uint64(r * m + b)], k)
                store(work, (a, b, r * n_lanes), load(precisions, element))
    for c in range(m):
        pivot = load_strip(work, (c, c, 0))
        inverse = 1.0 / pivot
        store(work, (m + 1, c, 0), pivot)
        for a in range(m + 1):
            store(work, (m + 2, a, 0), load_strip(work, (max(a, c), min(a, c), 0)))
        for a in range(m + 1):
            factor = load_strip(work, (m + 2, a, 0)) * inverse
            for b in range(min(a + 1, m) if a != c else 0):
                entry = load_strip(work, (a, b, 0)) - factor * load_strip(work, (m + 2, b, 0))
                store(work, (a, b, 0), entry)
            if a > c:
                store(work, (a, c, 0), factor)
        for b in range(c):
            store(work, (c, b, 0), load_strip(work, (m + 2, b, 0)) * inverse)
        store(work, (c, c, 0), inverse * -1.0)


@inline
@borrowing
def _compute_right_side(
    precisions: Cube, k: int, completed: Matrix, i: int, missing_columns: IntVector, lane: int, work: OutCube
) -> None:
    """Put (Λμ - Λx)_M of row i into row m of `work`. Pairs of entries share loads."""
    p = len(completed)
    m = len(missing_columns)
    for a in range(0, m, 2):
        b = min(a + 1, m - 1)
        upper, lower = missing_columns[a], missing_columns[b]
        y = z = broadcast(0.0)
        for j in range(p):
            y = fma(load(precisions, (upper, j, k)), item(completed, (j, i)), y)
            z = fma(load(precisions, (lower, j, k)), item(completed, (j, i)), z)
        store(work, (m, a, lane), load(precisions, (upper, p, k)) - y)
        store(work, (m, b, lane), load(precisions, (lower, p, k)) - z)


@device
def estimate_missing_values(
    precisions: Cube, completed: Matrix, index: IntMatrix, estimates: OutMatrix, joint: OutMatrix
) -> None:
    """Each component's conditional mean of the missing values. Adds ln det(2π Λ_MM⁻¹) / 2 to `joint`."""
    work = _allocate_workspace(index)
    all_missing_columns = index[COLUMNS]
    for k in range(0, len(joint), WIDTH):
        n_lanes = min(WIDTH, len(joint) - k)
        first = np.int64(0)
        n_processed = np.int64(0)
        while index[_SIZES, first] > 0:
            n_rows = _get_batch_size(index, first, n_lanes)
            m = index[_SIZES, first]
            missing_columns = all_missing_columns[n_processed:]
            for r in range(n_rows):
                i = index[_ROWS, np.uint64(first + r)]
                _compute_right_side(
                    precisions, k, completed, i, missing_columns[r * m : (r + 1) * m], r * n_lanes, work
                )
            _invert_blocks(precisions, k, n_lanes, missing_columns, n_rows, m, work)
            total = broadcast_strip(m * LOG_TWO_PI)
            for a in range(m):
                total -= log(load_strip(work, (m + 1, a, 0)))
            store(work, (m + 2, 0, 0), total * 0.5)
            for lane in range(n_lanes):
                for r in range(n_rows):
                    element = r * n_lanes + lane
                    row = np.uint64(index[_ROWS, np.uint64(first + r)])
                    joint[np.uint64(k + lane), row] += item(work, (m + 2, 0, element))
                    for a in range(m):
                        estimates[np.uint64(k + lane), np.uint64(n_processed + r * m + a)] = item(
                            work, (m, a, element)
                        )
            first = first + n_rows
            n_processed = n_processed + n_rows * m


@device
@borrowing
def fill_missing_values(cells: IntVector, estimates: Vector, completed: OutVector) -> None:
    for entry in range(len(cells)):
        if cells[entry] < 0:
            break
        completed[np.uint64(cells[entry])] = estimates[entry]


@device
def add_conditional_covariances(
    precisions: Cube, index: IntMatrix, responsibilities: Matrix, products: OutCube
) -> None:
    """Add Σ r Λ_MM⁻¹ over the rows to the lower triangles of `products`."""
    n_components = len(products)
    p = products.shape[2]
    work = _allocate_workspace(index)
    covariances = allocate_zeros((p, p, WIDTH))
    by_lane = allocate_zeros(STRIP + WIDTH)
    all_missing_columns = index[COLUMNS]
    for k in range(0, n_components, WIDTH):
        for a in range(p):
            for b in range(a + 1):
                store(covariances, (a, b, 0), broadcast(0.0))
        n_lanes = min(WIDTH, n_components - k)
        first = np.int64(0)
        n_processed = np.int64(0)
        while index[_SIZES, first] > 0:
            n_rows = _get_batch_size(index, first, n_lanes)
            m = index[_SIZES, first]
            missing_columns = all_missing_columns[n_processed:]
            for r in range(n_rows):
                for lane in range(n_lanes):
                    row_element = (k + lane, index[_ROWS, np.uint64(first + r)])
                    by_lane[np.uint64(r * n_lanes + lane)] = item(responsibilities, row_element)
            _invert_blocks(precisions, k, n_lanes, missing_columns, n_rows, m, work)
            for a in range(m):
                for b in range(a + 1):
                    for r in range(n_rows):
                        element = (
                            missing_columns[np.uint64(r * m + a)],
                            missing_columns[np.uint64(r * m + b)],
                            np.int64(0),
                        )
                        term = load(work, (a, b, r * n_lanes)) * load(by_lane, r * n_lanes)
                        store(covariances, element, load(covariances, element) - term)
            first = first + n_rows
            n_processed = n_processed + n_rows * m
        for lane in range(n_lanes):
            for a in range(p):
                for b in range(a + 1):
                    products[k + lane, a, b] += covariances[a, b, lane]
