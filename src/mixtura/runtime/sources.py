"""Conversion of a user's `X` to `Rows`: an array, a Parquet path or a Dask collection."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura.errors import InputError
from mixtura.runtime.arrays import as_floats, as_matrix, as_weights
from mixtura.runtime.blocks import ArrayRows, Rows
lazy from mixtura.runtime.cluster import DaskRows
lazy from mixtura.runtime.parquet import open_parquet


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_streamed(X: Any) -> bool:
    """Whether `X` is read block by block: `Rows`, a Parquet file's path, or a Dask collection."""
    return isinstance(X, Rows | str | os.PathLike) or type(X).__module__.startswith("dask.")


def as_rows(X: Any, sample_weight: ArrayLike | None = None) -> Rows:
    """`X` as rows, without a copy of a numeric array. Its values are not validated."""
    if is_streamed(X):
        rows = open_rows(X)
        if sample_weight is None:
            return rows
        if rows.weights is not None:
            raise InputError("X already has row weights, so sample_weight must be None.")
        return rows.weighted(as_weights(sample_weight, rows.n_rows))
    numeric = isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and not np.ma.is_masked(X)
    values = np.asarray(X) if numeric else as_floats(X, "X")
    if values.ndim != 2 or not values.size:
        values = as_matrix(values, allow_missing=True)
    return ArrayRows(values, as_weights(sample_weight, len(values)))


def open_rows(X: Any, columns: Sequence[str] | None = None) -> Rows:
    """The rows of an `X` that `is_streamed`. Of a path, only the `columns` are read."""
    if isinstance(X, Rows):
        return X
    if is_path(X):
        return open_parquet(X, columns)

    return DaskRows(X)
