"""Access to the columns of any in-memory table: a DataFrame of any library, an array or a list of rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy import pandas as pd

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats

type ColumnArray = Any  # one-dimensional: a NumPy array or a pandas extension array


def is_numeric_array(X: Any) -> bool:
    """Whether `X` is a non-empty NumPy matrix of real numbers with no masked cells."""
    if not isinstance(X, np.ndarray) or np.ma.is_masked(X):
        return False
    return X.dtype.kind in "biuf" and X.ndim == 2 and X.size > 0


def split_columns(X: Any) -> tuple[tuple[str, ...], list[ColumnArray]]:
    """The column names of `X` and its columns. As in scikit-learn, there are names only if all are strings."""
    names: Sequence[Any] = ()
    if nw.dependencies.is_pandas_dataframe(X):
        names = list(X.columns)
        columns = [unwrap_series(series) for _, series in X.items()]
    elif isinstance(frame := nw.from_native(X, eager_only=True, pass_through=True), nw.DataFrame):
        names = frame.columns
        columns = [series.to_numpy() for series in frame.iter_columns()]
    else:
        columns = _split_array(X)
    if not columns or not len(columns[0]):
        raise InputError("X must be a table with at least one row and column.")
    return (tuple(names) if all(isinstance(name, str) for name in names) else ()), columns


def unwrap_series(series: pd.Series) -> ColumnArray:
    """An extension array keeps the order of categories, and integers with missing values."""
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def holds_numbers(column: ColumnArray) -> bool:
    """Whether `column` is neither categorical nor text. Dates count as numbers, whose conversion refuses them."""
    if column.dtype.kind in "biufcmM":
        return True
    return column.dtype.name != "category" and not any(isinstance(cell, str | bytes) for cell in column)


def _split_array(X: Any) -> list[ColumnArray]:
    if np.ma.is_masked(X):
        X = np.where(X.mask, np.nan, X.data.astype(object))
    # Without dtype=object, NumPy would convert the numbers and NaN of a list that also has strings to strings.
    cells = np.asarray(X, dtype=object if isinstance(X, list | tuple) else None)
    if cells.ndim != 2 or not cells.size:
        raise InputError(f"X must be a table with at least one row and column, not of shape {cells.shape}.")
    return list(np.asfortranarray(cells).T)


def convert_to_floats(column: ColumnArray, label: str) -> Floats:
    """`column` as float64, with NaN for missing values. `label` names the column in errors."""
    if column.dtype.kind in "mM":
        raise InputError(f"Column {label} holds dates or durations. Convert them to numbers.")
    if column.dtype.kind == "c":
        raise InputError(f"Complex data not supported: column {label} has the type {column.dtype}.")
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return column.astype(float, copy=False)
    try:
        return pd.Series(column, copy=False).to_numpy(float, na_value=np.nan)
    except ValueError as error:
        raise InputError(f"Column {label} is a measurement, so it must hold numbers ({error}).") from error
