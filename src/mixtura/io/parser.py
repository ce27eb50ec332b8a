"""The rows under a header, parsed by pandas' C parser.

A regular file goes to the parser as it is. Any other is first rewritten row by row, because the parser pads
short rows and shifts the columns of long ones, both silently. Arrow's reader is slower.
"""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa

from mixtura.errors import InputError
from mixtura.io.headers import Row
from mixtura.io.layout import Layout, count_footer
from mixtura.runtime.arrays import Integers
from mixtura.runtime.threads import parallel_map
from mixtura.schema import cells
from mixtura.schema.names import deduplicate_names, format_list, is_identifier_name, match_names
from mixtura.schema.table import Table, is_text

_CHUNK_BYTES = 2**21
_MIN_CHUNK_ROWS = 2000  # each column of each chunk has a fixed cost
_SAMPLE_ROWS = 12
_ARROW_TEXT = pd.ArrowDtype(pa.large_string())  # for "str", the parser makes a Python object of each cell


class Parser:
    """Converts the rows of a file with this `layout` to columns of numbers, and of text as typed."""

    def __init__(self, layout: Layout, separator: str, decimal: str | None, as_text: Collection[str]) -> None:
        if not layout.sample:
            raise InputError(
                "The file has a header but no rows of data. If that row is data, give --header 0."
            )
        self.start = layout.start
        self.separator = separator
        self.notes = list(layout.notes)
        self.header = layout.names
        self.flags = layout.flags
        self.width = len(self.header) or max(map(len, layout.sample))
        names = deduplicate_names(self.header or [""] * self.width)
        requested = match_names(as_text, names)
        sample = layout.sample[:: len(layout.sample) // _SAMPLE_ROWS | 1]
        # The parser finds words and integers twice as fast as it reads a column that is declared to be text.
        self.text_columns = set()
        self.declared_text_columns = set()
        self.word_columns = set()  # here "NA" may be a category, which `convert_types` decides
        marks = set()
        for index, name in enumerate(names):
            column = [row[index] for row in sample if index < len(row)]
            if name in requested or is_identifier_name(name):
                self.text_columns.add(index)
                if name in requested or not (
                    any(map(cells.is_word, column)) or all(map(_is_plain_integer, column))
                ):
                    self.declared_text_columns.add(index)
            elif (
                "." not in marks
                and cells.is_mostly_numeric(column)
                and (mark := cells.detect_decimal_mark(column))
            ):
                marks.add(mark)
            if _holds_words(column, layout.sample, index):
                self.word_columns.add(index)
        if not marks and separator != ";":  # 4.000 is 4 beside a marker such as *, as it is without one
            numbers = " ".join(cell for row in sample for cell in row if cells.is_number(cell))
            if "," not in numbers and re.search(r"\d\.\d", numbers):
                marks.add(".")
        self.decimal = decimal or ("." if "." in marks else "," if marks else None)
        # In locales that separate by semicolons, 1.234 may mean 1234. Such a cell then stays text.
        self.parser_decimal = self.decimal or ("," if separator == ";" else ".")

    def parse_regular(self, content: bytes, offset: int) -> Table | None:
        """The table that begins at `offset`, or None unless every row is filled and of full width."""
        end = len(content)
        while end > offset and content[end - 1] == ord("\n"):
            end -= 1
        try:
            data = self._parse(content, offset, end, self.separator)
        except pd.errors.ParserError, pd.errors.EmptyDataError:
            return None
        n_separators = _count_bytes(content, self.separator, offset, end)
        if content.find(b'"', offset) >= 0:
            texts = (column.dropna().tolist() for _, column in data.items() if is_text(column))
            n_separators -= sum("".join(text).count(self.separator) for text in texts)
        if n_separators != len(data) * (self.width - 1) or _has_empty_row(data):
            return None
        return self._make_table(data, np.arange(len(data)) + self.start + 1, short_rows=[])

    def parse_irregular(self, rows: Iterable[Row], skip_rows: Collection[int]) -> Table:
        """The table in rows of any length, some of them empty."""
        row_numbers = []
        short_rows = []

        def pad_rows() -> Iterator[Row]:
            for number, row in enumerate(rows, self.start + 1):
                if number in skip_rows or not any(row):
                    continue
                if any(row[self.width :]):
                    raise InputError(
                        f"Row {number} has {len(row)} cells, but the table has {self.width} columns. Put "
                        "quotation marks around a cell that holds the separator, or give --separator or "
                        "--header."
                    )
                if len(row) < self.width and (not self.header or any(self.header[len(row) :])):
                    short_rows.append(number)
                row_numbers.append(number)
                yield row[: self.width] + [""] * (self.width - len(row))

        rewritten = io.StringIO()
        csv.writer(rewritten, delimiter="\t").writerows(pad_rows())
        content = rewritten.getvalue().encode()
        return self._make_table(
            self._parse(content, 0, len(content), "\t"), np.array(row_numbers), short_rows
        )

    def _parse(self, content: bytes, start: int, end: int, separator: str) -> pd.DataFrame:
        """The parser releases the GIL, so chunks run on threads. pandas does that itself only for a path."""
        chunks = _split_chunks(content, start, end)

        def parse_chunk(chunk: slice, selected: list[int] | None = None) -> pd.DataFrame:
            text = content[chunk]
            as_text = selected or self.text_columns
            declared = selected or self.declared_text_columns
            marks: Collection[object] = cells.MISSING
            if verbatim := {*as_text, *self.word_columns}:  # there "NA" may be someone's initials
                marks = {index: [""] if index in verbatim else cells.MISSING for index in range(self.width)}
            part = pd.read_csv(
                io.BytesIO(text),
                sep=separator,
                decimal=self.parser_decimal,
                header=None,
                names=range(self.width),
                usecols=selected,
                dtype=dict.fromkeys(declared, _ARROW_TEXT) or None,
                na_values=marks,
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=b" " in text,  # it slows the parser by a quarter
                low_memory=False,
            )
            if not isinstance(part.index, pd.RangeIndex):
                raise pd.errors.ParserError("The first row is too long.")
            for index in declared:
                part[index] = part[index].astype("str")
            return part

        data = _concatenate(parallel_map(parse_chunk, chunks))
        # What was typed may be lost in TRUE, 007, +49, a very long integer, and where chunks differ in type.
        integer_columns: list[int] = []
        reparsed: list[int] = []
        for index, column in data.items():
            if column.dtype.kind not in "if":
                if not is_text(column):
                    reparsed.append(index)
            elif index in self.text_columns and (
                column.dtype.kind == "f" or column.min() < 0 or b"+" in content
            ):
                reparsed.append(index)
            elif _is_integer_valued(values := column.to_numpy()):
                (reparsed if np.fmax.reduce(values) >= 1e15 else integer_columns).append(index)
        if integer_columns:
            padded = parallel_map(
                lambda chunk: _find_zero_padded_columns(content[chunk], separator, self.width), chunks
            )
            reparsed += set(integer_columns).intersection(set().union(*padded))
        if reparsed:
            reparsed.sort()
            data[reparsed] = _concatenate(
                parallel_map(lambda chunk: parse_chunk(chunk, selected=reparsed), chunks)
            )
        return data

    def _make_table(self, data: pd.DataFrame, rows: Integers, short_rows: list[int]) -> Table:
        if (is_stray := self._find_stray_rows(data)).any():
            self.notes.append(
                f"Skipped row {format_list(rows[is_stray].tolist())}, with cells only beside the table."
            )
            data = data[~is_stray].reset_index(drop=True)
            rows = rows[~is_stray]
        if footer_count := count_footer(data, rows):
            self.notes.append(
                f"Skipped the totals or footnotes under the table, from row {rows[-footer_count]}."
            )
            data = data.iloc[:-footer_count]
            rows = rows[:-footer_count]
        if short_rows := [number for number in short_rows if number <= rows[-1]]:
            if self.separator == " ":
                raise InputError(
                    f"Row {format_list(short_rows)} has too few cells, and the spaces do not show which are "
                    "missing. Write NA for a missing value, or drop the row with --skip-rows."
                )
            self.notes.append(
                f"Row {format_list(short_rows)} has too few cells; the last ones count as missing."
            )
        if n_empty := int(rows[-1] - self.start - len(rows)):
            self.notes.append(f"Rows within the table that are empty or skipped: {n_empty:,}.")
        header = self.header or [""] * self.width
        used = [index for index, name in enumerate(header) if name or data[index].notna().any()]
        if len(used) < self.width:
            data = data[used]
        data.columns = deduplicate_names(header[index] for index in used)
        names = dict(zip(used, data.columns, strict=True))
        flags = {names[index]: flag for index, flag in self.flags.items() if index in names}
        return Table(data, rows, tuple(self.notes), decimal=self.decimal, flags=flags)

    def _find_stray_rows(self, data: pd.DataFrame) -> np.ndarray:
        """Whether each row's only cells are in nearly empty columns to the right of the last name."""
        end = max((index + 1 for index, name in enumerate(self.header) if name), default=self.width)
        margin = [index for index in range(end, self.width) if 2 * data[index].count() < len(data)]
        if not margin:
            return np.zeros(len(data), dtype=bool)
        return (data[margin].notna().any(axis=1) & data.drop(columns=margin).isna().all(axis=1)).to_numpy()


def _holds_words(sampled_cells: list[str], rows: list[Row], index: int) -> bool:
    """Whether the column at `index` holds words, or else is "NA" in all rows of a short file."""
    if len(rows) <= _SAMPLE_ROWS and set(sampled_cells) == {"NA"}:
        return True
    if cells.is_mostly_numeric(sampled_cells):
        return False
    column = [row[index] for row in rows if index < len(row)]
    return any(map(cells.is_word, column)) and not cells.is_mostly_numeric(column)


def _split_chunks(content: bytes, start: int, end: int) -> list[slice]:
    """Runs of whole lines. A split that still falls within a quoted cell makes the parser raise."""
    step = max(_CHUNK_BYTES, _MIN_CHUNK_ROWS * (content.find(b"\n", start) - start))
    bounds = [start]
    position = start
    n_quotes = 0
    while (cut := content.find(b"\n", position + step, end - 1) + 1) > 0:
        n_quotes += _count_bytes(content, '"', position, cut)
        position = cut
        if n_quotes % 2 == 0:
            bounds.append(cut)
    return [slice(*chunk) for chunk in pairwise([*bounds, end])]


def _count_bytes(content: bytes, character: str, start: int, end: int) -> int:
    """`bytes.count`, which is several times slower for a frequent character."""
    if content.find(character.encode(), start, end) < 0:
        return 0
    codes = np.frombuffer(content, dtype=np.uint8)[start:end]
    blocks = (codes[first : first + 2**18] for first in range(0, len(codes), 2**18))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)


def _concatenate(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]


def _is_plain_integer(cell: str) -> bool:
    return cell.isdecimal() and (cell == "0" or cell[0] != "0")


def _is_integer_valued(values: np.ndarray) -> bool:
    return values.dtype.kind == "i" or not any(
        (part > np.floor(part)).any() for part in (values[:100], values)
    )


def _find_zero_padded_columns(content: bytes, separator: str, width: int) -> Iterable[int]:
    """The columns in which a cell may begin with a zero and another digit."""
    codes = np.frombuffer(b"\n" + content.removesuffix(b"\n"), dtype=np.uint8)
    is_line_end = codes == ord("\n")
    is_boundary = is_line_end | (codes == ord(separator))
    starts_cell = is_boundary[:-2] | (codes[:-2] == ord(" ")) | (codes[:-2] == ord('"'))
    offsets = np.flatnonzero(starts_cell & (codes[1:-1] == ord("0")) & (codes[2:] - np.uint8(ord("0")) < 10))
    if not offsets.size:
        return []
    if is_line_end[offsets].all():  # the usual case, identifiers in the first column
        return [0]
    boundaries = np.flatnonzero(is_boundary)
    if not np.array_equal(boundaries[::width], np.flatnonzero(is_line_end)) or len(boundaries) % width:
        return range(width)  # quoted cells hold separators, so counting them does not give the column
    return np.flatnonzero(
        np.bincount((np.searchsorted(boundaries, offsets, side="right") - 1) % width)
    ).tolist()


def _has_empty_row(data: pd.DataFrame) -> bool:
    is_empty = np.ones(len(data), dtype=bool)
    for _, column in data.items():
        is_empty &= column.isna().to_numpy()
        if not is_empty.any():
            return False
    return True
