"""The inputs of a fit to a file that is too large to load."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixtura.analysis.inputs import Inputs, read_row_weights
from mixtura.io.streaming import StreamedTable
from mixtura.runtime import progress
from mixtura.runtime.arrays import Integers
from mixtura.runtime.blocks import Rows
from mixtura.runtime.parquet import ParquetRows, is_numeric
from mixtura.schema.schema import EncodedRows, Schema
from mixtura.schema.table import Table


class PreparedRows(EncodedRows):
    """What `schema.prepare` makes of a table, with items as codes; only the `complete` rows if that is given."""

    def __init__(self, table: Table, schema: Schema, complete: np.ndarray | None = None) -> None:
        self.table = table
        self.schema = schema
        self.complete_only = complete is not None
        self.names = list(schema.names)
        self.n_rows = table.n_rows if complete is None else int(complete.sum())
        self.n_columns = len(schema.names)

    def batches(self) -> Iterator[NDArray[Any]]:
        for part in self.table.iter_parts(self.schema.names):
            data = self.schema.prepare(part)
            for name in self.schema.items:
                data[name] = data[name].cat.codes.where(data[name].notna())
            yield (data.dropna() if self.complete_only else data).to_numpy(dtype=float)


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamedInputs(Inputs):
    """`data` and `values` are `Rows`, which read the file again for each pass."""

    is_complete: np.ndarray
    is_nonempty: np.ndarray

    @classmethod
    def read(cls, table: StreamedTable, schema: Schema, weights: str | None) -> StreamedInputs:
        """One pass checks every cell, so that a bad one is reported by its row and before the work."""
        complete = np.empty(table.n_rows, bool)
        nonempty = np.empty(table.n_rows, bool)
        start = 0
        with progress.stage("Reading", table.n_rows) as advance:
            for part in table.iter_parts(schema.names):
                is_observed = schema.prepare(part).notna()
                complete[start : start + part.n_rows] = is_observed.all(axis=1)
                nonempty[start : start + part.n_rows] = is_observed.any(axis=1)
                start += part.n_rows
                advance(part.n_rows)
        row_weights = None if weights is None else read_row_weights(table, weights)
        return cls(
            table, schema, _open_rows(table, schema), row_weights, is_complete=complete, is_nonempty=nonempty
        )

    @cached_property
    def values(self) -> Any:
        return self.data

    @cached_property
    def complete(self) -> np.ndarray:
        return self.is_complete

    @cached_property
    def has_value(self) -> np.ndarray:
        return self.is_nonempty

    def drop_empty_rows(self) -> StreamedInputs:
        table = cast(StreamedTable, self.table)
        reader = table.reader
        row_numbers = np.setdiff1d(np.arange(1, reader.source.n_rows + 1), list(reader.skipped))
        skipped = reader.skipped.union(row_numbers[~self.has_value].tolist())
        table = replace(table, reader=replace(reader, skipped=skipped))
        return replace(
            self,
            table=table,
            data=_open_rows(table, self.schema),
            weights=None if self.weights is None else self.weights[self.has_value],
            is_complete=self.is_complete[self.has_value],
            is_nonempty=np.ones(table.n_rows, bool),
        )

    def complete_values(self) -> Rows:
        return self.data if self.complete.all() else PreparedRows(self.table, self.schema, self.complete)

    def iter_parts(self) -> Iterator[tuple[slice, Table, pd.DataFrame]]:
        start = 0
        for part in self.table.iter_parts([*self.schema.identifiers, *self.schema.names]):
            yield slice(start, start + part.n_rows), part, self.schema.prepare(part)
            start += part.n_rows

    def take(self, indices: Integers) -> pd.DataFrame:
        without_identifiers = replace(self, schema=replace(self.schema, identifiers=()))
        return pd.concat(
            data.iloc[indices[slice(*indices.searchsorted([span.start, span.stop]))] - span.start]
            for span, _, data in without_identifiers.iter_parts()
        )


def _open_rows(table: StreamedTable, schema: Schema) -> Rows:
    """Numeric columns that need no conversion are read directly from Arrow, which is twice as fast."""
    reader = table.reader
    fields = [reader.fields[name] for name in schema.names]
    is_plain = all(is_numeric(reader.source.schema.field(name).type) for name in fields)
    if is_plain and not (schema.items or schema.checkboxes or reader.missing or reader.skipped):
        return ParquetRows(reader.source, fields)
    return PreparedRows(table, schema)
