"""The checks of `X` that all estimators share."""

import datetime
import os
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import validation

from mixtura.errors import InputError
from mixtura.runtime.arrays import require_finite
from mixtura.runtime.blocks import Rows, get_block_length
from mixtura.runtime.sources import is_path, is_streamed, open_rows
from mixtura.schema.names import format_list


def validate_data(
    estimator: Any,
    X: Any,
    *,
    reset: bool,
    allow_missing: bool = False,
    min_rows: int = 1,
    checks_cells: bool = False,
) -> NDArray[Any]:
    """`X` as a finite numeric table. A numeric array or memory map keeps its type and layout, uncopied.

    With `reset` (in `fit`) this records `n_features_in_` and `feature_names_in_`. Without, it requires a
    fitted estimator and the same columns. A caller that `checks_cells` in its own first pass skips one
    here, unless the columns have names for the message.
    """
    _refuse_lazy_frame(X)
    if not reset:
        validation.check_is_fitted(estimator)
    is_plain = (
        type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "fiu" and X.size and len(X) >= min_rows
    )
    # scikit-learn's checks take longer than a small fit, so an array that needs none of them skips them.
    if (
        is_plain
        and "feature_names_in_" not in vars(estimator)
        and (reset or X.shape[1] == estimator.n_features_in_)
    ):
        estimator.n_features_in_ = X.shape[1]
        values = X
    else:
        values = _convert(estimator, X, reset, min_rows)
    names = feature_names(estimator)
    if values.dtype.kind == "f" and (names or not checks_cells):
        _require_finite(values, names, allow_missing)
    return values


def validate_rows(estimator: Any, X: Any, *, reset: bool, allow_missing: bool = False) -> NDArray[Any] | Rows:
    """`validate_data` for an estimator that works block by block, and checks the cells as it goes.

    A Parquet file or a Dask collection, which scikit-learn would load, becomes `Rows`.
    """
    if not is_streamed(X):
        return validate_data(estimator, X, reset=reset, allow_missing=allow_missing, checks_cells=True)
    if not reset:
        validation.check_is_fitted(estimator)
    rows = open_rows(X, None if reset else feature_names(estimator))
    header = np.empty((0, rows.n_columns))
    if rows.names:
        header = pd.DataFrame(header, columns=rows.names)
    try:
        validation.validate_data(estimator, header, reset=reset, ensure_min_samples=0)
    except ValueError as error:
        raise InputError(str(error)) from error
    return rows


def validate_table(estimator: Any, X: Any, *, reset: bool) -> Any:
    """`validate_rows` for a table that may hold text and categories. A DataFrame keeps its column types."""
    if is_streamed(X):
        return validate_rows(estimator, X, reset=reset)
    _refuse_lazy_frame(X)
    if isinstance(X, list | tuple):  # NumPy would convert the numbers and NaN beside strings to strings
        X = np.array(X, dtype=object)
    is_table = nw.dependencies.is_into_dataframe(X) or np.ma.is_masked(X)
    is_table |= type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind != "c"
    try:
        return validation.validate_data(
            estimator, X, reset=reset, skip_check_array=is_table, dtype=None, ensure_all_finite=False
        )
    except ValueError as error:
        raise InputError(str(error)) from error


def get_frame_names(X: Any) -> list[str]:
    """The column names of a DataFrame of any library, if all are strings."""
    if nw.dependencies.is_pandas_dataframe(X) and X.columns.is_unique:
        names = X.columns.tolist()  # narwhals takes as long as a small fit
    else:
        frame = nw.from_native(X, pass_through=True)
        names = frame.collect_schema().names() if isinstance(frame, nw.DataFrame | nw.LazyFrame) else []
    return names if all(isinstance(name, str) for name in names) else []


def select_columns(X: Any, names: list[str]) -> Any:
    """The columns `names` of a DataFrame or a Parquet path. Any other `X` is returned as it is."""
    if is_path(X):
        return open_rows(X, names)
    if not (available := get_frame_names(X)):
        return X
    if absent := [name for name in names if name not in available]:
        raise InputError(f"X lacks columns that the model needs: {format_list(absent)}.")
    if nw.dependencies.is_pandas_dataframe(X):
        return X.take(list(map(available.index, names)), axis=1)
    frame = nw.from_native(X)
    return (frame[names] if isinstance(frame, nw.DataFrame) else frame.select(names)).to_native()


def feature_names(estimator: Any) -> list[str] | None:
    """The names of the columns that `estimator` was fitted on, if they had names."""
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else names.tolist()


def _refuse_lazy_frame(X: Any) -> None:
    if nw.dependencies.is_polars_lazyframe(X):
        raise InputError(
            "X is a polars LazyFrame. Pass X.collect(), or for rows that exceed memory, write them with "
            "X.sink_parquet(path) and pass the path."
        )


def _convert(estimator: Any, X: Any, reset: bool, min_rows: int) -> NDArray[Any]:
    if isinstance(X, Rows | str | os.PathLike):
        raise InputError(f"{type(estimator).__name__} needs its rows in memory. Load them with read_table.")
    if np.ma.is_masked(X):  # conversion would bring back the values under the mask
        X = X.astype(float).filled(np.nan)
    try:
        values = validation.validate_data(
            estimator, X, reset=reset, dtype="numeric", ensure_all_finite=False, ensure_min_samples=min_rows
        )
        return values if values.dtype.kind in "biuf" else _as_numbers(values)
    except (TypeError, ValueError) as error:
        if cause := _find_text_cell(X):
            raise InputError(f"X has {cause}. Drop the column or code it as numbers.") from error
        if isinstance(error, TypeError):
            raise
        raise InputError(str(error)) from error


def _as_numbers(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind in "mM":
        raise ValueError("X holds dates or durations. Convert them to numbers in a unit of your choice.")
    return values.astype(np.float64)


def _find_text_cell(X: Any) -> str | None:
    """Describe the first cell of a table that is text or a date, and no number."""
    if nw.dependencies.is_into_dataframe(X):
        columns = ((name, X[name]) for name in X.columns)
    else:
        cells = np.asarray(X, dtype=None if isinstance(X, np.ndarray) else object)
        columns = ((number, column) for number, column in enumerate(cells.T if cells.ndim == 2 else []))
    for name, column in columns:
        if np.asarray(column).dtype.kind in "biufc":
            continue
        for row, cell in enumerate(column):
            if isinstance(cell, str | datetime.date | datetime.time):
                try:
                    float(str(cell))
                except TypeError, ValueError:
                    return f"{str(cell)!r}, not a number, in row {row} (counted from 0), column {name!r}"
    return None


def _require_finite(values: NDArray[Any], names: list[str] | None, allow_missing: bool) -> None:
    step = 4 * get_block_length(values.shape[1])
    for start in range(0, len(values), step):
        block = values[start : start + step]
        try:
            require_finite(block, allow_missing=allow_missing, first_row=start)
        except InputError as error:
            if names is None:
                raise
            bad = np.isinf(block) if allow_missing else ~np.isfinite(block)
            raise InputError(f"Column {names[bad.argmax() % len(names)]!r}: {error}") from None
