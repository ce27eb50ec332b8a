"""Parquet data that is too large to load, as a `Table` that is read in parts."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mixtura.errors import InputError
from mixtura.io.formats import detect_format
from mixtura.io.inference_sample import RowSelector, is_row_number_column
from mixtura.io.parquet_table import convert_batches, map_field_names
from mixtura.io.table import declare_codes
from mixtura.runtime.arrays import Integers
from mixtura.runtime.parquet import ParquetSource
from mixtura.schema.categories import MAX_CATEGORIES
from mixtura.schema.table import Table, convert_types

LOADED_CELLS = 10**7  # a file with more is streamed

_PART_CELLS = 2**19
_MIN_PART_ROWS = 2 * MAX_CATEGORIES
_MAX_PART_ROWS = 2**16


@dataclass(frozen=True, eq=False)
class Reader:
    """Reads `source`, without the `skipped` rows. `fields` gives the file's own name of each column."""

    source: ParquetSource
    fields: dict[str, str]
    missing: tuple[str, ...]
    not_missing: tuple[str, ...]
    skipped: frozenset[int]

    def iter_parts(self, names: Sequence[str]) -> Iterator[Table]:
        fields = {name: self.fields[name] for name in names}
        first_row = 1
        for batch in self.source.batches(list(fields.values()), _get_part_length(len(fields))):
            part = convert_batches(self.source, [batch], fields, first_row).drop_rows(self.skipped)
            first_row += len(batch)
            if len(part.data):
                yield convert_types(replace(part, missing=self.missing, not_missing=self.not_missing))

    def take_rows(self, row_numbers: Integers) -> Table:
        """All columns of the rows with these ascending numbers."""
        batches = []
        first_row = 1
        for batch in self.source.batches(list(self.fields.values()), _get_part_length(len(self.fields))):
            start, stop = row_numbers.searchsorted([first_row, first_row + len(batch)])
            batches.append(batch.take(row_numbers[start:stop] - first_row))
            first_row += len(batch)
        table = convert_batches(self.source, batches, self.fields)
        return convert_types(declare_codes(replace(table, rows=row_numbers), self.missing, self.not_missing))


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamedTable(Table):
    """`data` holds only the rows that `RowSelector` selects for schema inference."""

    reader: Reader

    @property
    def n_rows(self) -> int:
        total = self.reader.source.n_rows
        return total - sum(row <= total for row in self.reader.skipped)

    def iter_parts(self, names: Sequence[str] | None = None) -> Iterator[Table]:
        return self.reader.iter_parts(self.names if names is None else names)

    def get_global_row_number(self, index: int) -> int:
        number = int(index) + 1
        for skipped in sorted(self.reader.skipped):
            number += skipped <= number
        return number


def open_large(
    path: Path, missing: Sequence[str], not_missing: Sequence[str], skipped: Collection[int]
) -> StreamedTable | None:
    """The table of a large Parquet file or directory. None for any other, which `read_file` reads or refuses."""
    if not _is_parquet(path) or (source := ParquetSource(path)).n_rows * len(source.schema) <= LOADED_CELLS:
        return None
    reader = Reader(source, map_field_names(source), tuple(missing), tuple(not_missing), frozenset(skipped))
    names = list(reader.fields)
    selector = RowSelector(_get_part_length(len(names)) / source.n_rows)
    for part in reader.iter_parts(names):
        selector.add_part(part)
    if not (row_numbers := selector.get_row_numbers()).size:
        raise InputError("The file has no rows of data.")
    table = StreamedTable(**vars(reader.take_rows(row_numbers)), reader=reader)
    return replace(table, row_number_names=tuple(name for name in names if is_row_number_column(table, name)))


def _get_part_length(column_count: int) -> int:
    return min(max(_PART_CELLS // column_count, _MIN_PART_ROWS), _MAX_PART_ROWS)


def _is_parquet(path: Path) -> bool:
    file = path.expanduser()
    if not (file.is_file() and os.access(file, os.R_OK)):  # reading from a pipe would consume its bytes
        return file.is_dir()
    with file.open("rb") as stream:
        return detect_format(stream.read(16)) == "Parquet"
