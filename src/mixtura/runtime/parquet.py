"""Rows in Parquet files, read a few pages at a time, however large the file and its row groups."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pyarrow
lazy from pyarrow import ArrowInvalid, dataset, parquet, types

from mixtura.errors import InputError
from mixtura.runtime.arrays import as_list
from mixtura.runtime.blocks import BatchRows, get_block_length
from mixtura.runtime.threads import get_thread_count

_BUFFER_BYTES = 2**16  # without a buffer, Arrow reads each column of a row group whole
_BLOCKS_PER_BATCH = 4


class ParquetSource:
    """One Parquet file, or a directory with the files and the row order that `pandas.read_parquet` gives it.

    `schema` also has what is stored outside the columns: a named `RangeIndex`, and the keys of subdirectories
    such as `year=2024`. `index_fields` are those of a pandas index. `content` replaces a file already read.
    """

    def __init__(self, path: str | os.PathLike[str], content: bytes | None = None) -> None:
        self.path = Path(path).expanduser().absolute()
        self._content = content
        self._partition_keys = _list_files(self.path) if self.path.is_dir() else {self.path: {}}
        self.files = list(self._partition_keys)
        self.n_rows = 0
        schemas = []
        for file in self.files:
            with _open_reader(file, content) as reader:
                self.n_rows += reader.metadata.num_rows
                stored = reader.schema_arrow
            schemas.append(
                self._append_implied_columns(
                    pyarrow.RecordBatch.from_pylist([], stored), file, stored, 0
                ).schema
            )
            if set(schemas[-1].names) != set(schemas[0].names):
                raise InputError(f"{file} has other columns than {self.files[0]}.")
        self.schema = schemas[0]
        index = (
            entry["name"] if isinstance(entry, dict) else entry for entry in _get_index_entries(self.schema)
        )
        self.index_fields = [
            str(name) for name in index if name is not None and str(name) in self.schema.names
        ]
        self._signatures = list(map(self._get_signature, self.files))

    def batches(self, columns: Sequence[str] | None, n_rows: int) -> Iterator[Any]:
        """Arrow record batches of at most `n_rows` rows, with these columns or all."""
        names = self.schema.names if columns is None else list(columns)
        for file, signature in zip(self.files, self._signatures, strict=True):
            with _open_reader(file, self._content) as reader:
                stored = reader.schema_arrow
                stored_names = [name for name in names if stored.get_field_index(name) >= 0]
                start = 0
                # A batch without columns has no length, so at least one is read.
                for batch in reader.iter_batches(
                    n_rows, columns=stored_names or stored.names[:1], use_threads=get_thread_count() > 1
                ):
                    if self._get_signature(file) != signature:
                        raise InputError(f"{file} has changed since it was opened. Start again.")
                    has_all = len(stored_names) == len(names)
                    yield (
                        batch if has_all else self._append_implied_columns(batch, file, stored, start)
                    ).select(names)
                    start += len(batch)

    def _append_implied_columns(self, batch: Any, file: Path, stored: Any, start: int) -> Any:
        """`batch`, which begins at the row `start` of `file`, with the columns that its schema `stored` lacks."""
        columns = {name: pyarrow.repeat(key, len(batch)) for name, key in self._partition_keys[file].items()}
        for entry in _get_index_entries(stored):
            if isinstance(entry, dict) and entry["name"] is not None:
                columns[str(entry["name"])] = entry["start"] + entry["step"] * np.arange(
                    start, start + len(batch)
                )
        for name, column in columns.items():
            if name not in stored.names:
                batch = batch.append_column(name, pyarrow.array(column))
        return batch

    def _get_signature(self, file: Path) -> tuple[int, int] | None:
        if self._content:
            return None
        status = file.stat()
        return status.st_size, status.st_mtime_ns


class ParquetRows(BatchRows):
    """Numeric columns of a Parquet file. A null is a missing value."""

    def __init__(self, source: ParquetSource, names: list[str]) -> None:
        self.source = source
        self.names = names
        self.n_rows = source.n_rows
        self.n_columns = len(names)

    def __repr__(self) -> str:
        return f"ParquetRows({self.n_rows:,} rows and {self.n_columns} columns of {self.source.path})"

    def batches(self) -> Iterator[NDArray[Any]]:
        floats = pyarrow.schema([(name, pyarrow.float64()) for name in self.names or ()])
        for batch in self.source.batches(self.names, _BLOCKS_PER_BATCH * get_block_length(self.n_columns)):
            numbers = batch.cast(floats, safe=False)
            yield numbers.to_tensor(null_to_nan=True, row_major=False).to_numpy()


def open_parquet(path: str | os.PathLike[str], columns: Sequence[str] | None = None) -> ParquetRows:
    """Open Parquet data as an `X` that mixtures and k-means read block by block, without loading it.

    Parameters
    ----------
    path : str or path-like
        A Parquet file, or a directory of them with the same columns.
    columns : sequence of str, optional
        The numeric columns to read. The default is all but those of a pandas index.

    Returns
    -------
    ParquetRows
        The rows of the files, in the order of `pandas.read_parquet`.
    """
    source = ParquetSource(path)
    schema = source.schema
    if columns is None:
        columns = [name for name in schema.names if name not in source.index_fields]
    names = as_list(columns)
    if not (names and source.n_rows):
        raise InputError(
            f"{path} gives {source.n_rows} rows and {len(names)} columns; at least one of each is needed."
        )
    for name in names:
        if name not in schema.names:
            raise InputError(f"{path} has no column {name!r}. It has: {', '.join(schema.names)}.")
        if max(schema.names.count(name), names.count(name)) > 1:
            raise InputError(f"The column {name!r} of {path} is duplicated.")
        if not is_numeric(dtype := schema.field(name).type):
            raise InputError(
                f"Column {name!r} of {path} holds {dtype}, not numbers. Choose the others with "
                "mixtura.open_parquet(path, columns=[...])."
            )
    return ParquetRows(source, names)


def is_numeric(dtype: Any) -> bool:
    return any(
        predicate(dtype)
        for predicate in (types.is_floating, types.is_integer, types.is_decimal, types.is_boolean)
    )


def _get_index_entries(schema: Any) -> list[Any]:
    """For each level of a pandas index, the name of its field or the description of a `RangeIndex`."""
    return (schema.pandas_metadata or {}).get("index_columns", [])


def _list_files(directory: Path) -> dict[Path, dict[str, Any]]:
    """Arrow's files of a data set, which exclude names that begin with _ or a dot, and their partition keys."""
    with _translate_errors(directory):
        files = dataset.dataset(directory, format="parquet", partitioning="hive")
        if not files.files:
            raise InputError(f"The directory {directory} has no Parquet files.")
        keys = {
            Path(file.path): dataset.get_partition_keys(file.partition_expression)
            for file in files.get_fragments()
        }
    names = dict.fromkeys(name for values in keys.values() for name in values)
    return {
        file: {name: pyarrow.scalar(values.get(name), files.schema.field(name).type) for name in names}
        for file, values in keys.items()
    }


@contextmanager
def _open_reader(file: Path, content: bytes | None) -> Iterator[Any]:
    stream = pyarrow.BufferReader(content) if content else file
    with (
        _translate_errors(file),
        parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False) as reader,
    ):
        yield reader


@contextmanager
def _translate_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(f"There is no file {file}.") from error
    except (OSError, ArrowInvalid) as error:
        raise InputError(
            f"Cannot read {file} as Parquet ({error}). It may be damaged; for other formats, use read_table."
        ) from error
