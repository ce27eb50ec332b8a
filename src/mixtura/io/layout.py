"""The layout of a table in a file: its separator, its header, and the titles and totals around it."""

import csv
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise

import numpy as np
import pandas as pd

from mixtura.errors import InputError
from mixtura.io.headers import (
    Row,
    count_subheader_rows,
    find_column_flags,
    is_import_id_row,
    is_split_header,
    merge_header_rows,
)
from mixtura.runtime.arrays import Integers
from mixtura.schema.cells import get_unit, is_mostly_numeric, is_number, is_word, parse_any_number

HEAD_ROWS = 100  # the layout is decided from this many rows that are not empty
NO_SEPARATOR = "\x1f"  # a placeholder for a file of one column
_SEPARATORS = "\t;|,"  # the comma comes last, since it also occurs in numbers and in text
_COMMENT = re.compile(r"# .*|```.*|.*:")
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|mean|average|median|sd|std\.? ?dev\.?|```):?", re.I
)
_FOOTNOTE = re.compile(r"(sources?|notes?)\b.+|[*#†©].+|(\S+ ){4}.+", re.I | re.S)


@dataclass(frozen=True)
class Layout:
    """The header's cells (none without a header), the number of rows above the data, and the first data."""

    names: Row
    start: int
    sample: list[Row]
    notes: list[str]
    flags: dict[int, str]


def split_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Rows of stripped cells. An empty line is an empty row, so rows count as in a spreadsheet."""
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True):
        yield list(map(str.strip, row))


def find_separator(lines: Sequence[str]) -> str:
    """The separator that splits the most lines into the same number of cells."""
    lines = [line for line in lines if line.strip()]

    @cache
    def compute_consistent_share(separator: str) -> float:
        if not any(separator in line for line in lines):
            return 0
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
        width = max(widths, key=lambda width: (width * widths[width], width))
        return widths[width] / widths.total() if width > 1 else 0

    best = max(_SEPARATORS, key=compute_consistent_share)
    if best == "," and "," not in lines[0] and all(is_number(line.strip()) for line in lines[1:]):
        return NO_SEPARATOR  # one name above numbers such as 1,5
    if compute_consistent_share(best):
        return best
    is_space_separated = (
        compute_consistent_share(" ") and any(map(is_number, lines[-1].split())) and len(lines[0].split()) > 1
    )
    return " " if is_space_separated else NO_SEPARATOR


def find_layout(rows: Sequence[Row], header: int | None, header_rows: int | None) -> Layout:
    """The layout of a file that begins with `rows`.

    `header` is the row of names from 1, or 0 for none, and `header_rows` counts the rows from it to the data.
    Each is inferred if it is None.
    """
    nonempty = {index: row for index, row in enumerate(rows) if any(row)}
    if not nonempty:
        raise InputError("The file is empty.")
    if header and header - 1 not in nonempty:
        raise InputError(f"Row {header} is empty or past the end, so it cannot be the header (--header).")
    body_rows = list(nonempty.values())[len(nonempty) // 2 :][:20]
    width = max(map(len, body_rows))
    columns = list(zip(*(row + [""] * (width - len(row)) for row in body_rows), strict=True))
    numeric = [index for index, cells in enumerate(columns) if is_mostly_numeric(cells)]
    notes = []
    if header is None:
        first, is_header = _find_first_row(nonempty, numeric, n_used=sum(map(any, columns)))
        # The name above the only column of numbers may be blank, as pandas leaves it above the index.
        is_header = is_header or count_subheader_rows(rows[first:], numeric) > 0
        if is_header and _is_upper_header(nonempty.get(first - 1, []), nonempty[first]):
            first -= 1
            header_rows = header_rows or 2 + count_subheader_rows(rows[first + 2 :], numeric)
        if not is_header:
            notes.append(
                f"Row {first + 1} looks like data, so there is no header (else give --header {first + 1})."
            )
        elif any(map(is_number, nonempty[first])):
            notes.append(f"Row {first + 1} is the header, though it holds numbers (else give --header 0).")
    else:
        first, is_header = (header - 1, True) if header else (min(nonempty), False)
    if first > min(nonempty):
        notes.append(f"Skipped what stands above the table, which begins in row {first + 1}.")
    start = first + is_header
    names = nonempty[first] if is_header else []
    subheader: Sequence[Row] = []
    if is_header:
        extra = header_rows - 1 if header_rows else count_subheader_rows(rows[start:], numeric)
        subheader = rows[start : start + extra]
        start += extra
    if subheader and is_split_header(names, subheader[0]):
        names = merge_header_rows(names, subheader[0])
        notes.append(f"The names come from rows {first + 1} and {first + 2} (else give --header-rows 1).")
    elif subheader:
        notes.append(
            f"Skipped the units or labels under the header, down to row {start} (else give --header-rows 1)."
        )
    sample = [row for row in rows[start:] if any(row)]
    if names[:1] == ["#"] and all(len(row) == len(names) - 1 for row in sample):  # as NumPy writes a header
        names = names[1:]
    if names and _has_row_names(sample, len(names)):
        notes.append("The header is one name short, so the first column is taken for row names.")
        names = ["", *names]
    return Layout(names, start, sample, notes, find_column_flags(subheader))


def _is_upper_header(upper: Row, names: Row) -> bool:
    return is_split_header(upper, names) and not _is_metadata_row(upper) and not any(map(is_number, upper))


def _has_row_names(sample: list[Row], n_names: int) -> bool:
    """Whether each row begins with a name or number for which the header has no cell, as R writes it."""
    if any(len(row) != n_names + 1 for row in sample) or not any(row[-1] for row in sample):
        return False
    first_cells = [row[0] for row in sample]
    is_sequence = first_cells == [str(number + 1) for number in range(len(sample))]
    return is_sequence or (len(set(first_cells)) == len(first_cells) and all(map(is_word, first_cells)))


def _select_cells(row: Row, indices: Iterable[int]) -> Row:
    return [row[index] for index in indices if index < len(row)]


def _find_first_row(nonempty: dict[int, Row], numeric: list[int], n_used: int) -> tuple[int, bool]:
    """The index of the table's first row, and whether that is a header."""
    wide_rows = [index for index, row in nonempty.items() if 2 * (len(row) - row.count("")) > n_used] or list(
        nonempty
    )
    wide_rows = [index for index in wide_rows if not _is_metadata_row(nonempty[index])] or wide_rows
    if not numeric:
        first_row, *others = (nonempty[index] for index in wide_rows)
        if len(others) > 10:
            others = others[2:]  # further header rows may repeat the names
        repeated_count = sum(
            any(_select_cells(row, [column]) == [cell] for row in others)
            for column, cell in enumerate(first_row)
            if cell
        )
        return wide_rows[0], 2 * repeated_count <= sum(map(bool, first_row))

    @cache
    def is_data_row(index: int) -> bool:
        return is_mostly_numeric(_select_cells(nonempty[index], numeric))

    def is_header_row(index: int) -> bool:
        if is_import_id_row(nonempty[index]):
            return False
        return not is_data_row(index) and any(map(is_word, _select_cells(nonempty[index], numeric)))

    # In a narrow table, details such as "Rows,150" are as wide as the data. An empty row ends them.
    for offset, index in enumerate(wide_rows[1:12], 1):
        if (
            index - 1 not in nonempty
            and is_header_row(index)
            and 2 * sum(map(is_data_row, wide_rows[:offset])) <= offset
        ):
            wide_rows = wide_rows[offset:]
            break
    first_data = next((index for index in wide_rows if is_data_row(index)), wide_rows[-1] + 1)
    above = [index for index in wide_rows if index < first_data and is_header_row(index)]
    if above:  # group names above the header and units below it repeat themselves; column names do not
        return max(above, key=lambda index: len(set(nonempty[index]) - {""})), True
    first = wide_rows[0]
    if _is_numeric_header(nonempty[first], [nonempty[index] for index in wide_rows[1:]], numeric):
        return first, True
    if word := next(filter(is_word, _select_cells(nonempty[first], numeric)), None):
        raise InputError(
            f"Row {first + 1} holds both numbers and {word!r} above columns of numbers. Give "
            f"--header {first + 1} if it is the header, or --header 0 if it is data."
        )
    while (
        first - 1 in nonempty and len(nonempty[first - 1]) == len(nonempty[first]) and is_data_row(first - 1)
    ):
        first -= 1  # a first row with many empty cells is still data
    if first - 1 in nonempty and any(
        map(is_word, _select_cells(nonempty[first - 1], [column for column in numeric if column > 0]))
    ):
        return first - 1, True  # a header that names only some of the columns
    return first, False


def _is_metadata_row(row: Row) -> bool:
    """Whether a row is a comment, or a detail such as "Exported:,today"."""
    cells = list(islice(filter(None, row), 3))
    return len(cells) <= 2 and bool(_COMMENT.fullmatch(cells[0])) and not cells[-1].endswith(":")


def _is_numeric_header(row: Row, below: list[Row], numeric: list[int]) -> bool:
    """Whether a row's numbers run in order and are unlike those below, as years and wavelengths are."""
    names = {
        column: value
        for column in numeric
        if column < len(row) and (value := parse_any_number(row[column])) is not None
    }
    if names and all(
        get_unit(row[column])
        and not any(get_unit(cell) for other in below for cell in _select_cells(other, [column]))
        for column in names
    ):
        return bool(below)  # doses such as 10 mg, above plain numbers
    steps = {round(second - first, 9) for first, second in pairwise(names.values())}
    if not steps or min(steps) * max(steps) <= 0 or (len(steps) > 1 and len(names) < 6):
        return False
    is_sequence = list(names.values()) == [*range(len(names))] and (len(names) > 3 or not row[0])  # by pandas
    if is_sequence or any(map(is_word, _select_cells(row, numeric))):
        return True
    atypical_count = 0
    for column, name in names.items():
        cells = [cell for other in below for cell in _select_cells(other, [column])]
        values = [value for value in map(parse_any_number, cells) if value is not None]
        if len(values) >= 5:
            low, high = min(values), max(values)
            is_fractional = 2 * sum(not value.is_integer() for value in values) > len(values)
            atypical_count += (is_fractional and steps == {1} and row[column].isdecimal()) or not (
                2 * low - high <= name <= 2 * high - low
            )
    return atypical_count == len(names)


def count_footer(data: pd.DataFrame, rows: Integers) -> int:
    """How many of the last rows are totals or footnotes. `rows` holds each row's number in the file."""
    tail = data.iloc[1:].iloc[-12:].to_numpy(dtype=object)[::-1].tolist()
    labels = []
    for end, values in zip(range(len(data) - 1, 0, -1), tail, strict=False):
        cells = {column: value for column, value in enumerate(values) if not pd.isna(value)}
        words = {
            column: cell.strip()
            for column, cell in cells.items()
            if isinstance(cell, str) and is_word(cell.strip())
        }
        if not words and _is_sum(cells, data.iloc[:end]):
            labels.append("")
            continue
        if list(words) != list(cells)[:1] or not words:
            break
        ((column, word),) = words.items()
        is_alone = len(cells) == 1 < len(values) and column == 0
        is_footnote = is_alone and (_FOOTNOTE.fullmatch(word) or rows[end] > rows[end - 1] + 1)
        if not (is_footnote or _SUMMARY.fullmatch(word)) or (data.iloc[:end, column] == word).any():
            break  # "Average" is a rating if it also occurs above
        labels.append(word)
    return 0 if labels == ["SD"] else len(labels)  # with no mean beside it, that is South Dakota


def _is_sum(cells: dict[int, object], above: pd.DataFrame) -> bool:
    """Whether a row without a label holds the sums of the columns above, as a spreadsheet's AutoSum does."""
    exceeds = False
    for index, total in cells.items():
        column = above.iloc[:, index].to_numpy()
        if column.dtype.kind == "O" or not isinstance(total, int | float):
            return False
        if not math.isclose(total, np.nansum(column), rel_tol=1e-9):
            return False
        exceeds |= bool(np.count_nonzero(column > 0) >= 8 and total > 2 * np.nanmax(column))
    return exceeds
