"""The covariates and outcomes of an estimator, as columns of its `X`."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import narwhals as nw
import numpy as np

from mixtura.distributions.base import Distribution
from mixtura.errors import InputError
from mixtura.estimators.validation import get_frame_names, select_columns
from mixtura.runtime.arrays import Floats, as_list
from mixtura.runtime.sources import as_rows, is_path, is_streamed, open_rows
from mixtura.schema.categories import factorize_column
from mixtura.schema.frames import ColumnArray, split_columns, unwrap_series
from mixtura.schema.names import format_list, format_suggestion
from mixtura.schema.schema import Schema, Unseen, stack_columns
lazy from mixtura.runtime.parquet import ParquetSource


def list_column_names(X: Any) -> list[str]:
    """The names of the columns of `X`, or else their indices as text."""
    if names := (ParquetSource(X).schema.names if is_path(X) else get_frame_names(X)):
        return list(names)
    return list(map(str, range(as_rows(X).n_columns if is_streamed(X) else len(split_columns(X)[1]))))


def resolve_names(requested: Any, available: Sequence[str], parameter: str) -> list[str]:
    """The entries of `available` that `requested` gives by name or index: none, one or a sequence of them."""
    if requested is None:
        return []
    names = dict(enumerate(available)) | {name: name for name in available}
    columns = as_list(requested)
    for column in columns:
        if isinstance(column, bool) or not isinstance(column, str | int | np.integer) or column not in names:
            raise InputError(
                f"{parameter} takes names or indices of columns, and X has no column {str(column)[:60]!r}"
                f"{format_suggestion(str(column), available)}. It has {format_list(available)}."
            )
    return list(dict.fromkeys(names[column] for column in columns))


def exclude_columns(
    distributions: Sequence[Distribution], available: Sequence[str], reserved: Sequence[str]
) -> list[Distribution]:
    """`distributions`, none of which takes a `reserved` column. A predictor in a formula may be a covariate too."""
    named = [resolve_names(d.columns, available, type(d).__name__) for d in distributions]
    for distribution, names in zip(distributions, named, strict=True):
        modelled = names[:1] if distribution.is_conditional else names
        if both := [name for name in modelled if name in reserved]:
            raise InputError(
                f"{format_list(both)} cannot be both in a distribution and in covariates or outcomes."
            )
    used = {*reserved, *(name for names in named for name in names)}
    remaining = [index for index, name in enumerate(available) if name not in used]
    return [
        d if d.columns is not None or d.is_conditional else replace(d, columns=remaining)
        for d in distributions
    ]


def infer_columns(X: Any, names: Sequence[str]) -> tuple[Schema, Floats] | None:
    """The schema and the encoded values of the columns `names`, in which only numbers are continuous."""
    if not names:
        return None
    cells = _read_cells(X, names)
    categories = [
        factorize_column(column, repr(name))[1] if _is_categorical(column) else None
        for name, column in zip(names, cells, strict=True)
    ]
    for name in (name for name, entry in zip(names, categories, strict=True) if entry == []):
        raise InputError(f"Column {name!r} is empty, so it cannot be a covariate or an outcome.")
    schema = Schema.from_categories(categories, names)
    return schema, _encode_cells(schema, cells, "error")


def encode_columns(X: Any, schema: Schema, unseen: Any) -> Floats:
    """The columns of `schema` in `X`, as numbers."""
    return _encode_cells(schema, _read_cells(X, schema.names), unseen)


def _is_categorical(column: ColumnArray) -> bool:
    if column.dtype.name == "category" or column.dtype.kind == "b":
        return True
    return column.dtype.kind in "OUST" and any(isinstance(cell, str | bool) for cell in column)


def _read_cells(X: Any, names: Sequence[str]) -> list[ColumnArray]:
    available = get_frame_names(X)
    if nw.dependencies.is_pandas_dataframe(X) and set(names) <= set(available):
        return [unwrap_series(X[name]) for name in names]  # a new frame would cost seven times as much
    if available or is_path(X):
        X = select_columns(X, list(names))
        return list(open_rows(X).gather(attrgetter("values")).T) if is_streamed(X) else split_columns(X)[1]
    indices = list(map(int, resolve_names(names, list_column_names(X), "The model")))
    if is_streamed(X):
        return list(open_rows(X).gather(lambda block: block.values[:, indices]).T)
    cells = split_columns(X)[1]
    return [cells[index] for index in indices]


def _encode_cells(schema: Schema, cells: list[ColumnArray], unseen: Unseen) -> Floats:
    values = stack_columns(lambda index: schema.columns[index].encode(cells[index], unseen), cells)
    for row, index in np.argwhere(np.isinf(values)).tolist():
        raise InputError(f"Column {schema.names[index]!r} has infinity in row {row} (counted from 0).")
    return values
