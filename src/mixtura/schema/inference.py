"""Inference of a `Schema` from data: the one rule for a column's kind, and the categories of the items."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, as_weights, require_finite
from mixtura.runtime.blocks import Block, Rows
from mixtura.runtime.sources import as_rows, is_streamed, open_rows
from mixtura.schema.categories import Category, factorize_column
from mixtura.schema.frames import ColumnArray, convert_to_floats, is_numeric_array, split_columns
from mixtura.schema.missing_codes import COMMON_CODES, find_codes_in_counts
from mixtura.schema.schema import Column, EncodedRows, Kind, Schema, stack_columns

type ItemSelection = Sequence[int] | Literal["auto", "all"]

MAX_SCALE_POINTS = 7  # integers with more distinct values are measurements

_MAX_SCALE_VALUES = MAX_SCALE_POINTS + len(COMMON_CODES)
_MIN_FRACTIONAL_ITEM_ROWS = 6
_MAX_UNIQUE_CATEGORIES = 20  # with more, each in a row of its own, a column is an identifier
_MAX_STREAMED_CATEGORIES = 10_000  # bounds the memory when a measurement is declared an item
_PROBE_ROWS = 64


def is_item(column: ColumnArray, weights: Floats | None = None) -> bool:
    """Whether `column` holds categories, Booleans, text, or a few numbers that repeat.

    A few numbers are any two, or up to `MAX_SCALE_POINTS` integers apart from suspected missing codes. A row
    counts `weights` times, and at least once if its weight is positive.
    """
    if column.dtype.name == "category" or column.dtype.kind == "b":
        return True
    if column.dtype.kind in "mM":
        return False
    if column.dtype.kind not in "iuf" and any(isinstance(cell, str | bytes) for cell in column):
        return True
    values = convert_to_floats(column, "of X")
    is_observed = ~np.isnan(values) if weights is None else ~np.isnan(values) & (weights > 0)
    row_count = np.count_nonzero(is_observed) if weights is None else weights[is_observed].clip(1).sum()
    return _is_scale(_find_scale_points(values, is_observed), float(row_count))


def _find_scale_points(values: Floats, is_observed: NDArray[np.bool]) -> set[float]:
    """The distinct observed `values`, or just enough of them to rule out an item."""
    first = set(values[:_PROBE_ROWS][is_observed[:_PROBE_ROWS]].tolist())
    return (
        first
        if _has_many_values(first)
        else set(np.unique(values[is_observed])[: _MAX_SCALE_VALUES + 1].tolist())
    )


def _has_many_values(distinct: set[float]) -> bool:
    """Whether no column that contains the values `distinct` is an item."""
    if all(value.is_integer() for value in distinct):
        return len(distinct - COMMON_CODES) > MAX_SCALE_POINTS
    return len(distinct) > 2


def _is_scale(distinct: set[float], row_count: float) -> bool:
    """`is_item` for a numeric column with the values `distinct` in `row_count` rows."""
    if len(distinct) < 2 or _has_many_values(distinct):
        return False
    if not all(value.is_integer() for value in distinct):
        return row_count >= _MIN_FRACTIONAL_ITEM_ROWS
    point_count = len(distinct) - len(find_codes_in_counts(np.array(sorted(distinct))))
    return point_count <= MAX_SCALE_POINTS and 2 * len(distinct) <= row_count


def infer_schema(
    X: Any, items: ItemSelection, sample_weight: ArrayLike | None = None
) -> tuple[Schema, Floats | Rows]:
    """Find the kind of each column and the categories of each item. No column is dropped.

    Parameters
    ----------
    X : as for `Schema.encode`
    items : the indices of the items, "all", or "auto" to decide by `is_item`
    sample_weight : the frequency of each row

    Returns
    -------
    schema : see `exclude_unique_items` for the items that get no categories
    values : `schema.encode(X)`, to which `sample_weight` is not attached
    """
    if is_streamed(X):
        rows = open_rows(X)
        schema = rows.schema if isinstance(rows, EncodedRows) else _infer_streamed(rows, items, sample_weight)
        return schema, schema.encode(rows)
    if is_numeric_array(X) and not isinstance(items, str) and not len(items):
        return Schema.from_categories([None] * X.shape[1]), np.asarray(X)
    names, cells = split_columns(X)
    weights = as_weights(sample_weight, len(cells[0]))
    if isinstance(items, str) and items == "auto":
        items = [index for index, column in enumerate(cells) if is_item(column, weights)]
    columns = list(_declare_columns(items, len(cells), names))
    if is_numeric_array(X) and not len(items):
        return Schema(tuple(columns)), np.asarray(X)

    def encode_column(index: int) -> Floats:
        if columns[index].kind is Kind.MEASUREMENT:
            return columns[index].encode(cells[index])
        indices, answers = factorize_column(cells[index], columns[index].label)
        columns[index] = _set_categories(columns[index], answers)
        return columns[index].encode_answers(indices, answers)

    values = stack_columns(encode_column, cells)
    return exclude_unique_items(Schema(tuple(columns)), values, weights), values


def _declare_columns(
    items: ItemSelection, column_count: int, names: Sequence[str] | None
) -> tuple[Column, ...]:
    """Columns of the requested kinds, without categories."""
    indices = set(range(column_count))
    item_indices = indices if isinstance(items, str) and items == "all" else set(items)
    if not item_indices <= indices:
        raise InputError(f"items must be 'auto', 'all' or indices below {column_count}, not {items!r}.")
    categories = [() if index in item_indices else None for index in range(column_count)]
    return Schema.from_categories(categories, names).columns


def _set_categories(column: Column, categories: Sequence[Category]) -> Column:
    if not categories:
        raise InputError(f"Column {column.label} has no answers. Drop it.")
    return replace(column, categories=tuple(categories))


def _infer_streamed(rows: Rows, items: ItemSelection, sample_weight: ArrayLike | None) -> Schema:
    if isinstance(items, str) and items == "auto":
        items = _find_streamed_items(as_rows(rows, sample_weight))
    schema = Schema(_declare_columns(items, rows.n_columns, rows.names))
    if not (indices := schema.get_indices(Kind.ITEM)):
        return schema
    columns = list(schema.columns)
    distinct = {index: np.empty(0) for index in indices}
    for block_values in rows.map(partial(_find_distinct_values, indices)):
        for index, values in zip(indices, block_values, strict=True):
            distinct[index] = np.union1d(distinct[index], values)
            if len(distinct[index]) > _MAX_STREAMED_CATEGORIES:
                raise InputError(
                    f"Column {columns[index].label} has over {_MAX_STREAMED_CATEGORIES:,} different values, "
                    "so it cannot be an item."
                )
    for index, values in distinct.items():
        categories = [int(value) if value.is_integer() else value for value in values.tolist()]
        columns[index] = _set_categories(columns[index], categories)
    return Schema(tuple(columns))


def _find_distinct_values(indices: list[int], block: Block) -> list[Floats]:
    require_finite(block.values, allow_missing=True, first_row=block.start)
    return [np.unique(column[~np.isnan(column)]) for column in block.values.T[indices]]


def _find_streamed_items(rows: Rows) -> list[int]:
    """The columns for which `is_item` holds, in one pass over all `rows`."""
    candidates = {index: set[float]() for index in range(rows.n_columns)}
    row_counts = np.zeros(rows.n_columns)
    for block_values, block_counts in rows.map(_summarize_block):
        row_counts += block_counts
        merged = {index: values | block_values[index] for index, values in candidates.items()}
        candidates = {index: values for index, values in merged.items() if not _has_many_values(values)}
        if not candidates:
            break
    return [index for index, values in candidates.items() if _is_scale(values, float(row_counts[index]))]


def _summarize_block(block: Block) -> tuple[list[set[float]], Floats]:
    """For each column, `_find_scale_points` and the weight of its observed cells."""
    is_observed = ~np.isnan(block.values) & (block.weights > 0)[:, None]
    distinct = list(map(_find_scale_points, block.values.T, is_observed.T, strict=True))
    return distinct, block.weights.clip(1) @ is_observed


def exclude_unique_items(schema: Schema, values: Floats, weights: Floats | None = None) -> Schema:
    """Remove the categories of the items that are measurements or identifiers, and zero their `values` in place.

    Such an item has many categories, none of which two distinct rows share, so it can only hide the classes.
    """

    def is_unique(index: int) -> bool:
        categories = schema.columns[index].categories
        is_fractional = any(isinstance(category, float) and category % 1 for category in categories)
        max_count = MAX_SCALE_POINTS if is_fractional else _MAX_UNIQUE_CATEGORIES
        if len(categories) <= max_count or (values.shape[1] == 1 and not is_fractional):
            return False
        rows = np.flatnonzero(~np.isnan(values[:, index]) & (True if weights is None else weights > 0))
        codes = values[rows, index].astype(np.int64)
        example_rows = np.full(len(categories), -1)
        example_rows[codes] = rows
        return int((example_rows >= 0).sum()) > max_count and all(
            np.array_equal(column[rows], column[example_rows[codes]], equal_nan=True) for column in values.T
        )

    unique = list(filter(is_unique, schema.get_indices(Kind.ITEM)))
    values[:, unique] = 0
    columns = (
        replace(column, categories=()) if index in unique else column
        for index, column in enumerate(schema.columns)
    )
    return replace(schema, columns=tuple(columns))
