"""The order of an ordered item's categories."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
lazy import narwhals as nw

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats
from mixtura.schema.categories import Category
from mixtura.schema.names import format_list
from mixtura.schema.scales import order_answers
from mixtura.schema.schema import Column, Schema


def order_categories(schema: Schema, values: Floats, X: Any, indices: Sequence[int]) -> Schema:
    """Sort the categories of the items `indices` from low to high, and recode `values`, the encoded `X`, in place."""
    columns = list(schema.columns)
    for index in indices:
        if not (categories := columns[index].categories):
            continue
        ordered = _get_declared_order(X, index, categories) or _infer_order(columns[index])
        if ordered != list(categories):
            codes = np.array([*map(ordered.index, categories), np.nan])
            values[:, index] = codes[np.nan_to_num(values[:, index], nan=-1).astype(np.int64)]
            columns[index] = replace(columns[index], categories=tuple(ordered))
    return replace(schema, columns=tuple(columns))


def _get_declared_order(X: Any, index: int, categories: Sequence[Category]) -> list[Category] | None:
    """`categories` in the order of the column's type, if that is an ordered categorical."""
    if nw.dependencies.is_pandas_dataframe(X):
        dtype = X.dtypes.iloc[index]
        # `factorize_column` keeps the order of a pandas categorical.
        return list(categories) if dtype.name == "category" and dtype.ordered else None
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame) and nw.is_ordered_categorical(series := frame[:, index]):
        return sorted(categories, key=series.to_pandas().cat.categories.get_loc)
    return None


def _infer_order(column: Column) -> list[Category]:
    if (ordered := order_answers(column.categories)) is None:
        raise InputError(
            f"The order of the answers {format_list(column.categories)} in column {column.label} is unknown. Give it "
            "as pandas.Categorical(values, categories=[lowest, ..., highest], ordered=True), or code the answers as "
            'numbers. Make an answer outside the scale, such as "Don\'t know", missing.'
        )
    return ordered
