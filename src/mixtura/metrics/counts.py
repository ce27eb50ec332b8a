"""The table of counts of two partitions, from which every index of agreement follows."""

from array import array
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from mixtura.errors import InputError
from mixtura.runtime.arrays import Integers

Labels = Iterable[Hashable]

_MAX_SEARCHED_LEVELS = 256


@dataclass(frozen=True, eq=False, repr=False)
class Contingency:
    """How many items have each pair of labels.

    Only the cells that are not zero are held: `counts[c]` items have the labels `row_labels[rows[c]]` and
    `column_labels[columns[c]]`. So memory is linear in the number of items.
    """

    row_labels: NDArray[Any]
    column_labels: NDArray[Any]
    row_totals: Integers
    column_totals: Integers
    rows: Integers
    columns: Integers
    counts: Integers
    total: int

    @classmethod
    def from_counts(cls, table: Integers) -> Contingency:
        """From a dense table, whose labels are its indices."""
        rows, columns = table.nonzero()
        return _build_contingency(
            np.arange(len(table)), rows, np.arange(table.shape[1]), columns, table[rows, columns]
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_labels), len(self.column_labels)

    @property
    def deviance(self) -> float:
        """The likelihood-ratio statistic G² for the independence of rows and columns."""
        expected = self.row_totals[self.rows] * self.column_totals[self.columns] / self.total
        return float(2 * self.counts @ np.log(self.counts / expected))

    @property
    def degrees_of_freedom(self) -> int:
        return (len(self.row_labels) - 1) * (len(self.column_labels) - 1)

    def to_array(self) -> Integers:
        """The dense table, zeros included."""
        table = np.zeros(self.shape, dtype=np.int64)
        table[self.rows, self.columns] = self.counts
        return table

    def to_frame(self) -> pd.DataFrame:
        """The dense table with its labels."""
        return pd.DataFrame(self.to_array(), index=self.row_labels, columns=self.column_labels)

    def __repr__(self) -> str:
        heading = f"Contingency of {self.total} items, {self.shape[0]} × {self.shape[1]} labels"
        return heading if max(self.shape) > 100 else f"{heading}\n{self.to_frame()}"

    def _repr_html_(self) -> str | None:
        return None if max(self.shape) > 100 else self.to_frame().to_html()


def contingency(a: Labels, b: Labels) -> Contingency:
    """Count the items that have each pair of labels.

    Parameters
    ----------
    a, b : iterable of hashable
        The labels of the same items in two partitions.

    Returns
    -------
    Contingency
        The labels of `a` are its rows and those of `b` its columns, sorted if they are comparable.
    """
    return count_cells(*encode(a, "The first partition"), *encode(b, "The second partition"))


def count_cells(
    row_labels: NDArray[Any], row_codes: Integers, column_labels: NDArray[Any], column_codes: Integers
) -> Contingency:
    """The table of two encoded partitions, without the labels that no item has."""
    total = len(row_codes)
    height = len(row_labels)
    width = len(column_labels)
    if total != len(column_codes):
        raise InputError(
            f"The partitions must label the same items, but one has {total} labels "
            f"and the other {len(column_codes)}."
        )
    item_cells = row_codes * width
    item_cells += column_codes
    if height * width <= 4 * total:
        counts = np.bincount(item_cells)
        (cells,) = counts.nonzero()
        counts = counts[cells]
    else:
        cells, counts = np.unique(item_cells, return_counts=True)
    rows, columns = np.divmod(cells, width)
    return _build_contingency(row_labels, rows, column_labels, columns, counts)


def _build_contingency(
    row_labels: NDArray[Any], rows: Integers, column_labels: NDArray[Any], columns: Integers, counts: Integers
) -> Contingency:
    total = int(counts.sum())
    row_labels, row_totals, rows = _compute_margin(row_labels, rows, counts)
    column_labels, column_totals, columns = _compute_margin(column_labels, columns, counts)
    return Contingency(row_labels, column_labels, row_totals, column_totals, rows, columns, counts, total)


def _compute_margin(
    labels: NDArray[Any], codes: Integers, counts: Integers
) -> tuple[NDArray[Any], Integers, Integers]:
    totals = np.bincount(codes, counts).astype(np.int64)
    (used,) = totals.nonzero()
    if len(used) == len(labels):
        return labels, totals, codes
    return labels[used], totals[used], used.searchsorted(codes)


def encode(labels: Labels, name: str = "labels") -> tuple[NDArray[Any], Integers]:
    """`levels, codes` such that `levels[codes]` are the labels. Some levels may be unused."""
    values = _as_vector(labels, name)
    if values.dtype.kind in "iu":
        lowest = int(values[values.argmin()])
        highest = int(values[values.argmax()])
        # Integers in a narrow range are their own codes, which saves a sort.
        if highest - lowest < max(_MAX_SEARCHED_LEVELS, len(values)) and highest < 2**62:
            codes = values.astype(np.int64, copy=False)
            return np.arange(lowest, highest + 1), codes - lowest if lowest else codes
    if values.dtype.kind in "biufmM":
        levels = np.unique(values)
        has_few_levels = len(levels) <= _MAX_SEARCHED_LEVELS
        codes = levels.searchsorted(values) if has_few_levels else np.unique(values, return_inverse=True)[1]
    else:
        levels, codes = _encode_objects(values.tolist(), name)
    for code in _find_missing_levels(levels):
        raise InputError(
            f"{name} has a missing value in row {(codes == code).argmax()} (counted from 0). "
            "Give the row a label or drop it."
        )
    return levels, codes


def _as_vector(labels: Any, name: str) -> NDArray[Any]:
    if isinstance(labels, list | tuple | range) and labels and type(labels[0]) is int:
        with suppress(TypeError, OverflowError):
            labels = np.asarray(array("q", labels))
    if hasattr(labels, "__array__"):
        values = np.asarray(labels)
    elif isinstance(labels, Iterable) and not isinstance(labels, str | set | dict):
        values = np.fromiter(labels, dtype=object)  # `asarray` would merge 1 with "1", and unpack tuples
    else:
        raise InputError(f"{name} must be a sequence of labels, not {type(labels).__name__}.")
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1 or not len(values):
        raise InputError(f"{name} must hold one label for each item, not an array of shape {values.shape}.")
    return values


def _encode_objects(items: list[Any], name: str) -> tuple[NDArray[Any], Integers]:
    try:
        levels = list(dict.fromkeys(items))
    except TypeError as error:
        raise InputError(f"{name} must hold hashable labels, such as numbers or text ({error}).") from error
    with suppress(TypeError):  # labels of several types keep the order in which they first appear
        levels = sorted(levels)
    codes = {level: code for code, level in enumerate(levels)}
    is_numeric = {type(level) for level in levels} in ({int}, {float}, {bool})
    return (
        np.array(levels) if is_numeric else np.fromiter(levels, dtype=object),
        np.fromiter(map(codes.__getitem__, items), dtype=np.int64, count=len(items)),
    )


def _find_missing_levels(levels: NDArray[Any]) -> Iterable[int]:
    """The levels that do not equal themselves: NaN, NaT and pandas's NA."""
    if levels.dtype != object:
        return np.flatnonzero(levels != levels).tolist()
    return (
        code for code, level in enumerate(levels) if all((level == level) is not t for t in (True, np.True_))
    )
