"""Exact duplicates of rows that rounding does not explain.

Where rounding or binning makes rows equal, it also fills the neighbouring cells of the grid. At a mean of λ rows
in a cell, a row has λ duplicates on average, and an occupied adjacent cell with a probability of at least
1 - exp(-2λ), which exceeds λ up to 0.79. Continuous rows have duplicates without such neighbours.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.spatial import KDTree

from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import ArrayRows, Block, Rows

_MAX_DISCRETE_LEVELS = 20
_MIN_CONTINUOUS_LEVELS = 10
_MIN_DUPLICATES_PER_ROW = 0.02  # fewer change the effective sample size by less than this share
_MIN_EQUAL_PAIRS = 4
_COARSE_SHARE = 0.75  # of rows with a neighbour, above which any counts are plausible
_MAX_SAMPLE_ROWS = 20_000
_MAX_PROBES = 1000
_MULTIPLIER = 0x1E3779B97F4A7C15


class RowGroups(NamedTuple):
    """For each group of equal rows of positive weight: the index of its first row, and its total weight.

    n_observations: 1, except that each row at a floor or ceiling is a separate observation.
    """

    first_rows: Integers
    totals: Floats
    n_observations: Floats


def compute_row_keys(rows: Rows) -> Integers:
    """A 64-bit hash of each row."""
    return rows.gather(_hash_block, np.int64)


def find_duplicates(
    rows: Rows, items: Sequence[int], classes: Integers | None, *, has_frequencies: bool
) -> RowGroups | None:
    """The groups of equal rows, if the rows are continuous and more than a few are duplicates.

    With `has_frequencies`, a row of weight w is w equal rows. `items` and `classes` are as in `resolve_weights`.
    """
    weights = rows.weights
    frequencies = weights if has_frequencies else None
    if len(items) == rows.n_columns:
        return None
    is_counted = frequencies is not None and frequencies.max() > 1
    # Most tables end here. Equal rows have equal first values, which are several times cheaper to compare.
    if not is_counted and not (
        _has_repeated_keys(_compute_first_column_keys(rows)) and _has_repeated_keys(compute_row_keys(rows))
    ):
        return None
    indices = np.arange(rows.n_rows) if weights is None else np.flatnonzero(weights)
    sample = rows.take(indices[:: -(-len(indices) // _MAX_SAMPLE_ROWS)]).values
    sample = sample[np.unique(_hash_values(sample), return_index=True)[1]]
    continuous = _find_continuous_columns(sample, items)
    if not continuous or np.isinf(sample).any():
        return None
    if len(indices) > _MAX_SAMPLE_ROWS and _compute_neighbour_share(sample, continuous) >= _COARSE_SHARE:
        return None  # all rows fill the grid even more densely

    keys = compute_row_keys(rows)
    if classes is not None:
        keys += classes.astype(np.int64) * _MULTIPLIER
    _, first, inverse = np.unique(keys[indices], return_index=True, return_inverse=True)
    first_rows = indices[first]
    totals = np.bincount(inverse, None if weights is None else weights[indices]).astype(float)
    counts = totals if has_frequencies else np.bincount(inverse).astype(float)
    n_observations = np.where(_find_censored_rows(rows, sample, continuous)[first_rows], counts, 1.0)
    counts = counts / n_observations
    duplicates_per_row = counts @ (counts - 1) / counts.sum()
    if not _is_material(duplicates_per_row, counts.sum()):
        return None
    order = first_rows.argsort()
    values, counts = _take_window(rows, first_rows[order], counts[order], continuous[0])
    share = _compute_neighbour_share(values, continuous, counts - 1)
    if share >= _COARSE_SHARE or duplicates_per_row <= share + _MIN_DUPLICATES_PER_ROW:
        return None
    return RowGroups(first_rows, totals, n_observations)


def _hash_values(values: Floats) -> Integers:
    bits = (values + 0.0).view(np.uint64)  # -0.0 becomes 0.0
    multipliers = np.random.default_rng(0).integers(2**62, size=values.shape[1], dtype=np.uint64) * 2 + 1
    bits ^= bits >> 32  # round numbers differ only in their high bits, which a product would discard
    return (bits @ multipliers).view(np.int64)


def _hash_block(block: Block) -> Integers:
    return _hash_values(block.values)


def _compute_first_column_keys(rows: Rows) -> np.ndarray:
    """A hash of each row's first value. 32 bits sort twice as fast as 64."""
    if isinstance(rows, ArrayRows):  # a block of another type or layout would be converted whole
        rows = ArrayRows(rows.values[:, :1])
    return rows.gather(_hash_first_column, np.uint32)


def _hash_first_column(block: Block) -> np.ndarray:
    return (block.values[:, 0] + 0.0).view(np.uint64) * _MULTIPLIER >> 32


def _is_material(duplicates_per_row: float, n_rows: float) -> bool:
    return (
        duplicates_per_row > _MIN_DUPLICATES_PER_ROW and duplicates_per_row * n_rows >= 2 * _MIN_EQUAL_PAIRS
    )


def _has_repeated_keys(keys: np.ndarray) -> bool:
    """Whether a material share of `keys` is repeated. It sorts them in place."""
    keys.sort()
    is_repeat = keys[1:] == keys[:-1]
    if not is_repeat.any():
        return False
    repeats = np.diff(np.flatnonzero(np.diff(is_repeat, prepend=False, append=False)))[::2]
    return _is_material(float(repeats @ (repeats + 1)) / len(keys), len(keys))


def _find_continuous_columns(distinct: Floats, items: Sequence[int]) -> list[int]:
    """The measurements that have many values in the `distinct` rows, the one with the most first."""
    levels = {
        index: len(np.unique(column[~np.isnan(column)]))
        for index, column in enumerate(distinct.T)
        if index not in items
    }
    threshold = _MAX_DISCRETE_LEVELS + 1
    if len(levels) > 1:  # in a small table, a column that differs in nearly every row
        threshold = int(np.clip(0.9 * len(distinct), _MIN_CONTINUOUS_LEVELS, threshold))
    return sorted((index for index in levels if levels[index] >= threshold), key=lambda j: -levels[j])


def _find_censored_rows(rows: Rows, sample: Floats, continuous: list[int]) -> np.ndarray:
    """Whether each continuous value of a row is missing, 0, or at a floor or ceiling, where equal rows are natural."""
    low, high = np.nanmin(sample[:, continuous], axis=0), np.nanmax(sample[:, continuous], axis=0)

    def test_block(block: Block) -> np.ndarray:
        values = block.values[:, continuous]
        return ~((values > low) & (values < high) & (values != 0)).any(1)

    return rows.gather(test_block, bool)


def _take_window(rows: Rows, indices: Integers, counts: Floats, column: int) -> tuple[Floats, Floats]:
    """The rows at `indices` with their `counts`; of many, those nearest to the median duplicate in `column`.

    A random sample would lose each row's neighbours.
    """
    if len(indices) > _MAX_SAMPLE_ROWS:
        order = rows.gather(lambda block: block.values[:, column])[indices].argsort(kind="stable")
        cumulative = (counts[order] - 1).cumsum()
        start = max(0, int(cumulative.searchsorted(cumulative[-1] / 2)) - _MAX_SAMPLE_ROWS // 2)
        window = np.sort(order[start : start + _MAX_SAMPLE_ROWS])
        indices, counts = indices[window], counts[window]
    return rows.take(indices).values, counts


def _compute_neighbour_share(distinct: Floats, continuous: list[int], extra: Floats | None = None) -> float:
    """The share of rows with another at most one step away in each column.

    If it is higher, the share of the duplicates, of which each row has `extra`.
    """
    columns = []
    candidates = np.arange(len(distinct))  # the rows with a neighbour in each column so far
    for j, column in enumerate(distinct.T):
        columns.append(indices := _compute_grid_indices(column, j in continuous))
        candidates = candidates[indices[candidates].argsort()]
        is_close = np.diff(indices[candidates]) <= 1
        if not is_close.any():  # as in unrounded data, after a few columns
            return 0.0
        candidates = candidates[np.append(is_close, False) | np.append(False, is_close)]
    grid = np.column_stack(columns)
    tree = KDTree(grid)
    order = np.lexsort(grid.T)  # so that the probes do not depend on the order of the rows
    shares = []
    for masses in [np.ones(len(grid))] if extra is None else [np.ones(len(grid)), extra]:
        cumulative = masses[order].cumsum()
        offsets = (np.arange(_MAX_PROBES) + 0.5) * cumulative[-1] / _MAX_PROBES
        probes, repeats = np.unique(order[cumulative.searchsorted(offsets)], return_counts=True)
        distances = tree.query(grid[probes], k=2, p=np.inf, distance_upper_bound=1.5)[0]
        shares.append(float(np.average(np.isfinite(distances[:, 1]), weights=repeats)))
    return max(shares)


def _compute_grid_indices(column: Floats, is_continuous: bool) -> Floats:
    """Indices that differ by 1 for values one rounding step apart, and by more for all other unequal values."""
    levels, inverse = np.unique(column, return_inverse=True)
    gaps = np.diff(levels)
    is_adjacent = ~np.isnan(gaps)
    if is_continuous and is_adjacent.any():
        # The step is a low quantile, since the smallest gap may come from an inexact conversion of units.
        is_adjacent = gaps < 1.5 * np.nanquantile(gaps, 0.1)
    return np.r_[0.0, np.where(is_adjacent, 1.0, 2.0).cumsum()][inverse]
