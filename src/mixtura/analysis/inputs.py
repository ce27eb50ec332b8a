"""`Inputs`: the rows and weights that a method is fitted on."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema.schema import Schema
from mixtura.schema.table import Table
lazy from mixtura.analysis.subjects import SubjectData


@dataclass(frozen=True, eq=False)
class Inputs:
    """A table, its schema, the columns as `schema.prepare` gives them, and the rows' weights.

    uses_consensus: whether the options leave the choice of the partition to the default method.
    subjects: of a growth mixture, whose visits `schema` describes. `data` then has the statistics of each subject.
    requires_complete_rows: whether a row with any missing value counts as empty, as in a regression.
    covariates, outcomes: the schemas of further columns of `table`, which are not clustered.
    """

    table: Table
    schema: Schema
    data: pd.DataFrame
    weights: Floats | None = None
    uses_consensus: bool = False
    requires_complete_rows: bool = False
    # `dataclass` looks up the first name in a quoted annotation, which would import it.
    subjects: "None | SubjectData" = None  # noqa: RUF036, UP037
    covariates: Schema | None = None
    outcomes: Schema | None = None

    @classmethod
    def from_table(cls, table: Table, schema: Schema, weights: str | None = None) -> Inputs:
        return cls(
            table,
            schema,
            schema.prepare(table),
            None if weights is None else read_row_weights(table, weights),
        )

    @cached_property
    def values(self) -> Floats:
        """The measurements, n×p. They may be a read-only view of the user's array, also of float32."""
        return self.data[list(self.schema.measurements)].to_numpy()

    @cached_property
    def complete(self) -> np.ndarray:
        """Whether each row has no missing value."""
        return self.data.notna().all(axis=1).to_numpy()

    @cached_property
    def has_value(self) -> np.ndarray:
        """Whether each row has any value."""
        return self.complete if self.requires_complete_rows else self.data.notna().any(axis=1).to_numpy()

    def drop_empty_rows(self) -> Inputs:
        """The inputs of the rows that have any value."""
        numbers = [self.table.get_row_number(index) for index in np.flatnonzero(~self.has_value).tolist()]
        return replace(
            self,
            table=self.table.drop_rows(numbers),
            data=self.data[self.has_value].reset_index(drop=True),
            weights=None if self.weights is None else self.weights[self.has_value],
        )

    @property
    def n_rows(self) -> int:
        return self.table.n_rows

    def compute_checksum(self) -> int:
        """The CRC-32 of the table's numeric columns, which may be views of the user's array."""
        checksum = 0
        for _, column in self.table.data.items():
            if column.dtype.kind in "iuf" and isinstance(column.dtype, np.dtype):
                checksum = zlib.crc32(np.ascontiguousarray(column).data, checksum)
        return checksum

    def complete_values(self) -> Any:
        """`values` of the complete rows."""
        return self.values if self.complete.all() else self.values[self.complete]

    def iter_parts(self) -> Iterator[tuple[slice, Table, pd.DataFrame]]:
        """Consecutive slices of rows, each with its table and its prepared columns."""
        yield slice(0, self.n_rows), self.table, self.data

    def take(self, indices: Integers) -> pd.DataFrame:
        """The prepared rows at the ascending `indices`."""
        return self.data.iloc[indices]


def read_row_weights(table: Table, name: str) -> Floats:
    """The column `name` as the weights of all rows, checked."""
    weights = np.concatenate([part.get_numbers(name) for part in table.iter_parts([name])])
    if (is_invalid := ~(weights >= 0)).any():
        row = int(is_invalid.argmax())
        problem = "no weight" if np.isnan(weights[row]) else f"the weight {weights[row]:g}"
        raise InputError(
            f"Row {table.get_global_row_number(row)} has {problem} in column {name!r}. Each row needs one of 0 or more."
        )
    if not weights.any():
        raise InputError(f"Every weight in column {name!r} is zero, so there is nothing to fit.")
    return weights
