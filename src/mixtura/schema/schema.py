"""`Schema`: the columns that a model takes, and their conversion from any table to numbers and back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers, require_finite
from mixtura.runtime.blocks import BatchRows, Block, MappedRows, Rows
from mixtura.runtime.sources import is_streamed, open_rows
from mixtura.runtime.threads import parallel_map
from mixtura.schema.categories import (
    Category,
    convert_to_categorical,
    factorize_column,
    format_category,
    match_categories,
)
from mixtura.schema.frames import ColumnArray, convert_to_floats, is_numeric_array, split_columns
from mixtura.schema.names import find_name, format_column_labels, format_list, match_required_names
from mixtura.schema.supports import Support
lazy from mixtura.schema.missing_codes import reject_suspected_codes
lazy from mixtura.schema.surveys import convert_checkboxes
lazy from mixtura.schema.table import Table, convert_types

type Unseen = Literal["error", "missing"]

_MIN_PARALLEL_CELLS = 100_000


class Kind(StrEnum):
    """How a model treats a column."""

    MEASUREMENT = auto()
    ITEM = auto()


class Exclusion(StrEnum):
    """Why a column is left out of a fit. Messages show the value, and model files store the name."""

    IDENTIFIER = "an identifier"
    ROW_NUMBER = "a row number"
    DATE = "a date or time"
    FREE_TEXT = "text with too many different values"
    CONSTANT = "constant"
    EMPTY = "empty"
    UNSUPPORTED_TEXT = "text, which this method cannot use"
    ONLY_TEXT_COLUMN = "the only text column beside numbers"
    KNOWN_GROUPING = "named like a known grouping"
    METADATA = "metadata of the export"
    WEIGHTS = "the rows' weights"

    @property
    def is_grouping(self) -> bool:
        return self in (Exclusion.ONLY_TEXT_COLUMN, Exclusion.KNOWN_GROUPING)


@dataclass(frozen=True)
class Column:
    """One column of a model's input.

    `name` is None in a table without names, and `label` names the column in messages. An item's `categories`
    are in the order of their codes. An item without any was left out of the fit, and its codes are all 0.
    `support` marks a count, a censored measurement or an ordered item.
    """

    name: str | None
    label: str
    kind: Kind
    categories: tuple[Category, ...] = ()
    support: Support | None = None

    def encode(self, cells: ColumnArray, unseen: Unseen = "error", first_row: int = 0) -> Floats:
        """The numbers or codes of `cells`, NaN where missing. Errors count rows from `first_row`."""
        if self.kind is Kind.MEASUREMENT:
            return convert_to_floats(cells, self.label)
        if not self.categories:
            return np.zeros(len(cells))
        return self.encode_answers(*factorize_column(cells, self.label), unseen, first_row)

    def encode_answers(
        self, indices: Integers, answers: Sequence[Category], unseen: Unseen = "error", first_row: int = 0
    ) -> Floats:
        """`encode` for an item whose cells `factorize_column` has reduced to `indices` into `answers`."""

        def format_row(index: int) -> str:
            return f"row {first_row + (indices == index).argmax()} (counted from 0)"

        for index, answer in enumerate(answers):
            if answer in (np.inf, -np.inf):
                raise InputError(
                    f"X has infinity in {format_row(index)}, column {self.label}. Correct the value."
                )
        codes = match_categories(answers, self.categories)
        if unseen == "error" and -1 in codes:
            index = codes.index(-1)
            raise InputError(
                f"Item {self.label} has the answer {answers[index]!r} in {format_row(index)}, which the model "
                f"has not seen. It knows {format_list(self.categories)}. Correct the cell, or make it missing."
            )
        return np.array([np.nan if code < 0 else code for code in [*codes, -1]])[indices]


@dataclass(frozen=True)
class Schema:
    """The columns that a model takes, and what was decided about the other columns of its table.

    Attributes
    ----------
    columns : in the order of the model's input
    identifiers : the columns that name the rows in the output
    left_out : each column that was dropped, with the reason
    missing : the declared missing codes
    not_missing : the suspected codes that were declared to be values
    checkboxes : the columns in which a blank is 0 and a mark is 1
    warnings : the notes other than those on `left_out`
    accepts_items : whether the method could take a left-out grouping as an item
    """

    columns: tuple[Column, ...]
    identifiers: tuple[str, ...] = ()
    left_out: tuple[tuple[str, Exclusion], ...] = ()
    missing: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    accepts_items: bool = True
    not_missing: tuple[str, ...] = ()
    checkboxes: tuple[str, ...] = ()

    @classmethod
    def from_categories(
        cls, categories: Sequence[Sequence[Category] | None], names: Sequence[str] | None = None
    ) -> Self:
        """A column for each entry of `categories`: an item with those categories, or a measurement for None."""
        names = None if names is None or not len(names) else list(map(str, names))
        labels = format_column_labels(names, len(categories))
        optional_names: Sequence[str | None] = [None] * len(labels) if names is None else names
        return cls(
            tuple(
                Column(name, label, Kind.MEASUREMENT if entry is None else Kind.ITEM, tuple(entry or ()))
                for name, label, entry in zip(optional_names, labels, categories, strict=True)
            )
        )

    @classmethod
    def from_names(
        cls, measurements: Sequence[str], items: Mapping[str, Sequence[Category]] = frozendict()
    ) -> Self:
        """The `measurements`, followed by the `items` with their categories."""
        return cls.from_categories([*(None for _ in measurements), *items.values()], [*measurements, *items])

    @property
    def names(self) -> tuple[str, ...]:
        """The names of `columns`. Empty if the table had none."""
        return tuple(column.name for column in self.columns if column.name is not None)

    @property
    def measurements(self) -> tuple[str, ...]:
        return self._get_names(Kind.MEASUREMENT)

    @property
    def items(self) -> tuple[str, ...]:
        return self._get_names(Kind.ITEM)

    @property
    def levels(self) -> tuple[tuple[Category, ...], ...]:
        """The categories of each item."""
        return tuple(column.categories for column in self.columns if column.kind is Kind.ITEM)

    @property
    def groupings(self) -> tuple[str, ...]:
        """The left-out columns of known classes, to cross-tabulate with the clusters."""
        return tuple(name for name, reason in self.left_out if reason.is_grouping)

    @property
    def notes(self) -> tuple[str, ...]:
        """A sentence for each reason in `left_out`, followed by the `warnings`."""
        notes = []
        for reason in dict.fromkeys(reason for _, reason in self.left_out):
            names = ", ".join(repr(name) for name, other in self.left_out if other is reason)
            hint = " (--items puts it in)" if self.accepts_items and reason.is_grouping else ""
            if reason in (Exclusion.METADATA, Exclusion.WEIGHTS):
                hint = " (else give --measurements or --items)"
            notes.append(f"Left out {names}: {reason}{hint}.")
        return (*notes, *self.warnings)

    def get_indices(self, kind: Kind) -> list[int]:
        """The indices of the `columns` of this kind."""
        return [index for index, column in enumerate(self.columns) if column.kind is kind]

    def _get_names(self, kind: Kind) -> tuple[str, ...]:
        return tuple(self.names[index] for index in self.get_indices(kind)) if self.names else ()

    def encode(self, X: Any, *, unseen: Unseen = "error") -> Floats | Rows:
        """Convert a table to numbers, with codes from 0 for items and NaN for missing values.

        Parameters
        ----------
        X : array, list of rows, DataFrame, `Rows`, Parquet path or Dask collection
            Its columns are matched by position. Measurements are not checked for infinity.
        unseen : "error" or "missing"
            How to treat an answer that matches no category.

        Returns
        -------
        `Rows` if `X` is streamed, otherwise an array. Without items, `Rows` and numeric arrays are not copied.
        """
        if unseen not in ("error", "missing"):
            raise InputError(f"unseen must be 'error' or 'missing', not {unseen!r}.")
        if is_streamed(X):
            return self._encode_rows(open_rows(X), unseen)
        if is_numeric_array(X) and not self.levels:
            self._check_column_count(X.shape[1])
            return np.asarray(X)
        _, cells = split_columns(X)
        self._check_column_count(len(cells))
        return stack_columns(lambda index: self.columns[index].encode(cells[index], unseen), cells)

    def _check_column_count(self, column_count: int) -> None:
        if column_count != len(self.columns):
            raise InputError(f"X has {column_count} columns, but the mixture has {len(self.columns)}.")

    def _encode_rows(self, rows: Rows, unseen: Unseen) -> Rows:
        self._check_column_count(rows.n_columns)
        if isinstance(rows, EncodedRows):
            if _format_categories(rows.schema) != _format_categories(self):
                raise InputError("X is already encoded, with categories other than the model's.")
            return rows
        if not self.levels:
            return rows
        return MappedRows(rows, partial(self._encode_block, unseen), rows.n_columns)

    def _encode_block(self, unseen: Unseen, block: Block) -> Block:
        require_finite(block.values, allow_missing=True, first_row=block.start)
        values = block.values.copy()
        for index in self.get_indices(Kind.ITEM):
            values[:, index] = self.columns[index].encode(values[:, index], unseen, block.start)
        return block._replace(values=values)

    def decode(self, values: Floats) -> NDArray[Any]:
        """Replace the codes by their categories, and those of a left-out item by NaN.

        The result holds floats, or objects if any category is not a number.
        """
        if not self.levels:
            return values
        is_numeric = not any(isinstance(category, str | bool) for item in self.levels for category in item)
        cells = values.astype(float if is_numeric else object)
        for index in self.get_indices(Kind.ITEM):
            categories = np.array([*self.columns[index].categories, np.nan], dtype=cells.dtype)
            cells[:, index] = categories[np.nan_to_num(values[:, index], nan=-1).astype(np.int64)]
        return cells

    def prepare(self, table: Table) -> pd.DataFrame:
        """Select `columns` from a file's table by name, and apply the `missing` codes.

        Returns
        -------
        A DataFrame with every row of `table`: measurements as floats, items as categoricals, NaN where missing.
        """
        if not self.names:
            raise InputError(
                "The schema has no column names to look for. Use encode, which goes by position."
            )
        sources = match_required_names(self.names, table.names)
        table = self._apply_codes(table)
        checkboxes = [
            source for name, source in zip(self.names, sources, strict=True) if name in self.checkboxes
        ]
        is_empty = table.data[sources].isna().all(axis=1).to_numpy() if checkboxes else None
        table = convert_checkboxes(table, checkboxes)
        dtypes = set(map(str, table.data.dtypes[sources]))
        is_unchanged = not (self.items or checkboxes or table.codes) and dtypes in ({"float64"}, {"float32"})
        data = {}
        for column, source in zip(self.columns, sources, strict=True):
            if column.kind is Kind.MEASUREMENT:
                numbers = table.get_numbers(source)
                if column.support:
                    column.support.check_values(numbers, table, source)
                if not is_unchanged:
                    data[column.name] = numbers
            elif column.categories:
                answers = convert_to_categorical(table, source, column.categories)
                data[column.name] = answers.as_ordered() if column.support else answers
            else:
                data[column.name] = table.data[source].array
        if is_unchanged:
            # Unlike `data`, a selection keeps a matrix whole, so `to_numpy` gives a view.
            return table.data[sources].set_axis(self.names, axis=1).reset_index(drop=True)
        prepared = pd.DataFrame(data, copy=False)
        if is_empty is not None and len(checkboxes) < len(sources):
            prepared.loc[is_empty] = np.nan  # a respondent who answered nothing else has not seen the boxes
        return prepared

    def reject_new_codes(self, table: Table) -> None:
        """Raise InputError if a measurement in a table to predict has an undeclared missing code."""
        table = self._apply_codes(table)
        names = (find_name(name, table.names) for name in self.measurements if name not in self.checkboxes)
        table = replace(table, not_missing=(*self.not_missing, *table.not_missing))
        reject_suspected_codes(table, filter(None, names))

    def _apply_codes(self, table: Table) -> Table:
        if set(self.missing) <= set(table.missing):
            return table
        not_missing = (*self.not_missing, *table.not_missing)
        return convert_types(replace(table, missing=(*self.missing, *table.missing), not_missing=not_missing))

    def select_identifiers(self, table: Table) -> pd.DataFrame:
        """Those of `identifiers` that `table` has, with whole numbers as integers. There may be none."""
        data = table.data[[match for name in self.identifiers if (match := find_name(name, table.names))]]
        for name, column in data.items():
            # SPSS stores every number as a float, and so does pandas beside a missing value.
            if column.dtype.kind == "f" and not (column % 1).any() and column.abs().max() < 2**63:
                data[name] = column.astype("Int64")
        return data

    def to_dict(self) -> dict[str, Any]:
        """The schema as plain JSON values. The keys are part of the model file format."""
        return {
            "columns": [
                {"name": column.name, "kind": column.kind.value}
                | ({"categories": list(column.categories)} if column.kind is Kind.ITEM else {})
                | ({"support": column.support.to_dict()} if column.support else {})
                for column in self.columns
            ],
            "identifiers": list(self.identifiers),
            "left_out": [{"name": name, "reason": reason.name.lower()} for name, reason in self.left_out],
            "missing_codes": list(self.missing),
            "warnings": list(self.warnings),
            "accepts_items": self.accepts_items,
            **({"not_missing": list(self.not_missing)} if self.not_missing else {}),
            **({"checkboxes": list(self.checkboxes)} if self.checkboxes else {}),
        }

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`. Damaged `fields` raise KeyError, TypeError or ValueError."""
        entries = fields["columns"]
        names = [entry["name"] for entry in entries if entry["name"] is not None]
        categories = [entry["categories"] if Kind(entry["kind"]) is Kind.ITEM else None for entry in entries]
        columns = cls.from_categories(categories, _check_names(names)).columns
        return cls(
            tuple(
                replace(column, support=Support.from_dict(entry["support"])) if "support" in entry else column
                for column, entry in zip(columns, entries, strict=True)
            ),
            identifiers=tuple(fields["identifiers"]),
            left_out=tuple(
                (entry["name"], Exclusion[entry["reason"].upper()]) for entry in fields["left_out"]
            ),
            missing=tuple(fields["missing_codes"]),
            not_missing=tuple(fields.get("not_missing", ())),
            checkboxes=tuple(fields.get("checkboxes", ())),
            warnings=tuple(fields["warnings"]),
            accepts_items=fields["accepts_items"],
        )


class EncodedRows(BatchRows):
    """Streamed rows whose batches already hold the codes of `schema`."""

    schema: Schema


def stack_columns(encode_column: Callable[[int], Floats], cells: Sequence[ColumnArray]) -> Floats:
    """The C-contiguous matrix whose column j is `encode_column(j)`, with the shape of the columns `cells`."""
    values = np.empty((len(cells), len(cells[0])))

    def fill_column(index: int) -> None:
        values[index] = encode_column(index)

    map_columns = parallel_map if values.size > _MIN_PARALLEL_CELLS else map
    list(map_columns(fill_column, range(len(cells))))
    return np.ascontiguousarray(values.T)


def _format_categories(schema: Schema) -> list[list[str]]:
    return [[format_category(category) for category in column.categories] for column in schema.columns]


def _check_names(names: Sequence[str]) -> Sequence[str]:
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"column names must be strings, not {format_list(names)}")
    return names
