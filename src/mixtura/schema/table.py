"""`Table`: a file's columns, typed, with the row numbers that error messages give."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers
from mixtura.schema import cells
from mixtura.schema.names import find_name, format_list, is_identifier_name, match_name, split_words

_SAMPLE_SIZE = 200
_REGIONS = frozenset(["AF", "AN", "AS", "EU", "OC", "SA", "AP", "ME", "APAC", "EMEA", "LATAM", "MEA", "MENA"])
_MAX_UNIT_RATIO = 30  # a number without a unit that is this much smaller is in another, as 1.8 beside 180 cm


@dataclass(frozen=True, eq=False)
class Table:
    """Columns of numbers or of text. `Table(data)` wraps any DataFrame whose columns are named by strings.

    `rows` holds each row's number in its file, as a spreadsheet shows it; without it rows count from 1.
    `missing` lists the declared missing codes, and `not_missing` those declared to be values. `decimal` is the
    file's decimal mark, and `codes` has the numeric codes of the value labels of SPSS and Stata. `verbatim` has
    the text columns as they were before markers such as "NA" were blanked. `flags` has the roles that an Orange
    header declares, by their first letter. `index_names` are the columns of a pandas index, and
    `row_number_names` those that number the rows of a streamed file, which its `data` cannot show.
    """

    data: pd.DataFrame
    rows: Integers | range | None = None
    notes: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    codes: Mapping[str, pd.Series] = field(default_factory=dict)
    index_names: tuple[str, ...] = ()
    row_number_names: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    verbatim: Mapping[str, pd.Series] = field(default_factory=dict)
    flags: Mapping[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        return self.data.columns.tolist()

    @property
    def n_rows(self) -> int:
        return len(self.data)

    def iter_parts(self, names: Sequence[str] | None = None) -> Iterator[Table]:
        """All rows in order, as tables that have at least the columns `names`. Only a streamed one has several."""
        yield self

    def get_global_row_number(self, index: int) -> int:
        """The number in the file of the row at `index` among those of all `iter_parts`."""
        return self.get_row_number(index)

    def get_row_number(self, index: int) -> int:
        """The number in the file of the row at `index`."""
        return int(index + 1 if self.rows is None else self.rows[index])

    def drop_rows(self, numbers: Collection[int]) -> Table:
        """The table without the rows that have these numbers in the file."""
        if not numbers:
            return self
        rows = np.arange(1, len(self.data) + 1) if self.rows is None else np.asarray(self.rows)
        keep = ~np.isin(rows, list(numbers))
        codes = {name: column[keep].reset_index(drop=True) for name, column in self.codes.items()}
        verbatim = {name: column[keep].reset_index(drop=True) for name, column in self.verbatim.items()}
        data = self.data[keep].reset_index(drop=True)
        return replace(self, data=data, rows=rows[keep], codes=codes, verbatim=verbatim)

    def get_column(self, name: str) -> pd.Series:
        """The column that a user means by `name`."""
        return self.data[match_name(name, self.names)]

    def is_numeric(self, name: str) -> bool:
        return self.data[name].dtype.kind in "iuf"

    def get_numbers(self, name: str) -> Floats:
        """A column as finite floats, NaN where missing. Any other cell is an error that gives its row."""
        column = self.codes.get(name, self.data[name])
        if column.dtype.kind in "biuf":
            values = column.to_numpy(dtype=float)
        else:
            values, invalid_indices = _parse_numbers(self, name)
            if invalid_indices.size:
                rows = [self.get_row_number(index) for index in invalid_indices[1:]]
                word = str(column.iloc[invalid_indices[0]])
                raise InputError(
                    f"Column {name!r} should hold numbers, but row {self.get_row_number(invalid_indices[0])} "
                    f"has {word[:60]!r}"
                    + (f" (see also row {format_list(rows)})" if rows else "")
                    + ". Correct the cell, declare it with --missing, drop the row with --skip-rows, or "
                    "leave the column out with --ignore."
                )
        if (infinite := np.isinf(values)).any():
            raise InputError(
                f"Column {name!r} has infinity in row {self.get_row_number(int(infinite.argmax()))}. Correct the "
                f"cell, or declare it with --missing={values[infinite.argmax()]}."
            )
        return values

    def has_invalid_numbers(self, name: str) -> bool:
        """Whether a column of text is numeric apart from some invalid cells."""
        column = self.data[name]
        if not is_text(column) or is_identifier_name(name) or name in self.codes:
            return False
        sample = sample_cells(column)
        is_code = any(re.fullmatch(cells.CODE_PATTERN, cell) for cell in sample) and "." not in "".join(
            sample
        )
        return cells.is_mostly_numeric(sample) and not is_code


def is_text(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.StringDtype)


def sample_cells(column: pd.Series) -> list[str]:
    """Evenly spaced non-missing cells of `column`, as text."""
    present = column.dropna()
    return [str(cell).strip() for cell in present.iloc[:: len(present) // _SAMPLE_SIZE | 1].tolist()]


def convert_types(table: Table, text: Iterable[str] = ()) -> Table:
    """Strip the cells of text columns, blank the missing ones, and turn columns of numbers into numbers.

    Columns named in `text`, identifiers, and columns with an invalid number stay text.
    """
    data = table.data.copy(deep=False)
    notes = list(table.notes)
    table = replace(table, data=data)
    text_names = set(text)
    declared = parse_column_codes(table.missing, table.names)
    accepted = parse_column_codes(table.not_missing, table.names)
    verbatim = dict(table.verbatim)
    errors = []
    for name in data.columns[[isinstance(dtype, pd.StringDtype) for dtype in data.dtypes]]:
        is_verbatim = name in text_names or is_identifier_name(name)
        column = data[name].str.strip()
        markers = {""}
        if not is_verbatim and name not in table.codes:  # a value label is never a marker
            markers = _find_markers(column, notes) - set(accepted[name]) | {""}
            if any(re.fullmatch(cells.SPREADSHEET_ERROR_PATTERN, marker) for marker in markers):
                errors.append(name)
            if len(markers) > 1:
                verbatim.setdefault(name, column)
        is_blank = column.isin([*markers, *([] if is_verbatim else declared[name])])
        data[name] = column = column.mask(is_blank) if is_blank.any() else column
        if name not in text_names and name not in table.codes:
            data[name] = (
                _convert_identifiers(column) if is_verbatim else _convert_text_column(table, name, notes)
            )
    for name, declared_codes in declared.items():
        if declared_codes and not is_identifier_name(name):
            data[name] = _mask_codes(data[name], declared_codes, table.codes.get(name))
    codes = {name: column.mask(data[name].isna()) for name, column in table.codes.items()}
    if errors:
        notes.append(f"Spreadsheet errors, such as #DIV/0!, count as missing in {format_list(errors)}.")
    return replace(table, notes=tuple(dict.fromkeys(notes)), codes=codes, verbatim=verbatim)


def _find_markers(column: pd.Series, notes: list[str]) -> set[str]:
    """The cells of a text column that denote a missing value."""
    levels = pd.Series(column.unique()).dropna()
    if len(levels) > _SAMPLE_SIZE:  # with fewer, the fixed cost of these calls exceeds that of the loop
        levels = levels[levels.isin(cells.MISSING) | levels.str.fullmatch(cells.SPREADSHEET_ERROR_PATTERN)]
    markers = {
        level
        for level in levels.tolist()
        if level in cells.MISSING or re.fullmatch(cells.SPREADSHEET_ERROR_PATTERN, level)
    }
    if "NA" not in markers:
        return markers
    answers = set(sample_cells(column[~column.isin(markers)]))
    if not answers or not all(re.fullmatch("[A-Z]{2}", answer) or answer in _REGIONS for answer in answers):
        return markers
    name = str(column.name)
    # NA is the code of North America, and of Namibia.
    if len(answers & _REGIONS) > len(answers) / 2 or {"country", "continent", "iso", "iso2"} & set(
        split_words(name)
    ):
        notes.append(f"In column {name!r}, 'NA' is a category like the other codes (else give --missing NA).")
        return markers - {"NA"}
    notes.append(f"In column {name!r}, 'NA' counts as missing (else give --not-missing NA).")
    return markers


def parse_column_codes(missing: Sequence[str], names: list[str]) -> dict[str, list[str]]:
    """Each column's codes. A code is for all columns, or is written COLUMN=CODE."""
    declared: dict[str, list[str]] = {name: [] for name in names}
    for entry in missing:
        column_name, _, code = entry.rpartition("=")
        for name in filter(None, [find_name(column_name, names)]) if column_name else names:
            declared[name].append(code.strip())
    return declared


def _mask_codes(column: pd.Series, codes: list[str], label_codes: pd.Series | None) -> pd.Series:
    numbers = [value for value in map(cells.parse_any_number, codes) if value is not None]
    # Stata and Parquet may store 999.9 in single precision, as 999.900024.
    numbers += [float(np.float32(number)) for number in numbers if abs(number) < 2**24]
    is_declared = column.isin(numbers if column.dtype.kind in "iuf" else codes)
    return column.mask(is_declared if label_codes is None else is_declared | label_codes.isin(numbers))


def _convert_identifiers(column: pd.Series) -> pd.Series:
    """Integers, if writing them gives back exactly what was typed."""
    is_plain = all(part.str.fullmatch(r"0|[1-9][0-9]{0,17}").all() for part in (column.iloc[:100], column))
    return column.astype("int64") if is_plain and not column.hasnans else column


def _convert_text_column(table: Table, name: str, notes: list[str]) -> pd.Series:
    column = table.data[name]
    sample = sample_cells(column)
    if not sample:
        return column.astype(float)
    if not cells.is_mostly_numeric(sample):
        return column
    if column.str.fullmatch(cells.CODE_PATTERN).any() and not column.str.contains("[.,]").any():
        return column
    values, invalid_indices = _parse_numbers(table, name)
    if invalid_indices.size:
        return column
    if markers := column[np.isnan(values)].dropna().unique().tolist():
        notes.append(f"In column {name!r}, {format_list(markers)} counts as missing.")
    if table.decimal == "." and cells.detect_decimal_mark(sample) == ",":
        notes.append(f"Column {name!r} is read with a decimal comma, though other columns have a point.")
    is_integer = np.all((np.abs(values) < 2**53) & (values == np.rint(values)))
    return pd.Series(values.astype(np.int64) if is_integer else values, index=column.index)


def _parse_numbers(table: Table, name: str) -> tuple[Floats, Integers]:
    """A column of text as numbers, and the indices of the cells that are neither numbers nor missing."""
    indices, levels = pd.factorize(table.data[name])
    distinct = pd.Series(levels.astype("str")).str.strip()
    mark = cells.detect_decimal_mark(sample_cells(distinct)) or table.decimal
    # The extra last element is for the missing cells, whose index is -1.
    values = np.full(len(distinct) + 1, np.nan)
    is_invalid = np.zeros(len(distinct) + 1, dtype=bool)
    units = np.full(len(values), "", dtype=object)
    is_plain = distinct.str.fullmatch(f"-?[0-9]+([{mark}][0-9]+)?" if mark else "-?[0-9]+").to_numpy()
    values[:-1][is_plain] = distinct[is_plain].str.replace(",", ".").astype(float)
    others = distinct[~is_plain]
    mark = mark or cells.detect_decimal_mark(others.tolist())
    for index, cell in others.items():
        value = cells.parse_number(cell, mark or ".")
        if value is None:
            is_invalid[index] = not cells.is_missing_number(cell)
            continue
        if mark is None and (other := cells.parse_number(cell, ",")) not in (None, value):
            row = table.get_row_number((indices == index).argmax())
            raise InputError(
                f"Column {name!r} has {cell!r} in row {row}, which could be {value:g} or {other:g}. Give the "
                "decimal mark: --decimal point or --decimal comma."
            )
        values[index], units[index] = value, cells.get_unit(cell)
    if units.any():
        is_invalid |= _find_unit_conflicts(values, units, indices)
    return values[indices], np.flatnonzero(is_invalid[indices])


def _find_unit_conflicts(values: Floats, units: np.ndarray, indices: Integers) -> np.ndarray:
    """Which distinct `values` are on another scale than most rows: 5 g beside 5 kg, or 0.12 beside 12%."""
    magnitudes = np.abs(np.nan_to_num(values))
    is_scaled = magnitudes != 0
    is_bare = is_scaled & (units == "")
    has_unit = is_scaled & ~is_bare
    if is_bare.any() and len(set(units[has_unit])) == 1:  # only some respondents typed the unit
        typical = np.median(magnitudes[has_unit])
        if 0.5 < np.median(magnitudes[is_bare]) / typical < 2:
            return is_bare & (magnitudes < min(magnitudes[has_unit].min(), typical / _MAX_UNIT_RATIO))
    return is_scaled & (units != pd.Series(units[indices][is_scaled[indices]]).mode().get(0))
