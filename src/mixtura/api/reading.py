"""A `Table` from a file, a DataFrame or an array, so that all three pass the same column checks."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import narwhals as nw

from mixtura.analysis.option_types import format_flag
from mixtura.analysis.options import FileOptions
from mixtura.errors import InputError
from mixtura.io.formats import from_frame
from mixtura.io.streaming import open_large
from mixtura.io.table import declare_codes, read_file
from mixtura.runtime.sources import is_path, is_streamed
from mixtura.schema.frames import is_numeric_array, split_columns
from mixtura.schema.table import Table, convert_types

_IN_MEMORY_OPTIONS = ("missing", "not_missing", "skip_rows")

_MAX_COPIED_BYTES = 10**7  # a copy lets the caller modify the array and still use the result


def open_table(source: Any, options: FileOptions, *, allow_streaming: bool = False) -> Table:
    """The table of a path, or of anything that `convert_to_frame` takes. In memory, rows count from 1."""
    if is_path(source):
        return open_file(Path(source), options, allow_streaming=allow_streaming)
    for name, value in asdict(options).items():
        if name not in _IN_MEMORY_OPTIONS and value is not None:
            raise InputError(f"{format_flag(name)} applies to a file, not to a table in memory.")
    frame = convert_to_frame(source)
    table = from_frame(frame).drop_rows(set(options.skip_rows))
    if table.data.empty:
        raise InputError("The table has no rows or no columns.")
    for name, dtype in table.data.dtypes.items():
        if dtype.kind == "c":
            raise InputError(f"Complex data not supported: column {name!r} has the type {dtype}.")
    return convert_types(declare_codes(table, options.missing, options.not_missing))


def open_file(path: Path, options: FileOptions, *, allow_streaming: bool = False) -> Table:
    """Read `path`. With `allow_streaming`, a large Parquet file is not loaded, and must be read by its `iter_parts`."""
    if (
        allow_streaming
        and options.sheet is None
        and (table := open_large(path, options.missing, options.not_missing, options.skip_rows))
    ):
        return table
    return read_file(path, **asdict(options))


def convert_to_frame(source: Any) -> pd.DataFrame:
    """A pandas DataFrame from one of any library, an array or a list of rows. Unnamed columns are 0, 1, ...

    The DataFrame of a large numeric matrix is a read-only view of it.
    """
    if is_numeric_array(source):
        view = np.asarray(source).view()
        view.flags.writeable = False
        return pd.DataFrame(view, copy=view.nbytes <= _MAX_COPIED_BYTES)
    if isinstance(source, pd.DataFrame | pd.Series | dict):
        return pd.DataFrame(source)
    if is_streamed(source):
        raise InputError(
            f"The table must be a path or be in memory, not a {type(source).__name__}. A large Parquet file is "
            "streamed if it is given by its path."
        )
    if isinstance(source, np.ndarray) and source.ndim == 1:
        return pd.DataFrame(source)
    if nw.dependencies.is_polars_lazyframe(source):
        source = source.collect()
    names, columns = split_columns(source)
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False).infer_objects()
    return frame.set_axis(names, axis=1) if names else frame
