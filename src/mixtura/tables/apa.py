"""A `ResultTable` as text in APA 7 style, laid out for a printed page. The HTML, Word and LaTeX writers share this."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, takewhile
from typing import Any, NamedTuple

lazy import pandas as pd

from mixtura.tables.formats import P_VALUE, BoundedSpec, format_number, typeset_minus_signs
from mixtura.tables.layout import format_cells
from mixtura.tables.table import ClusterNumber, DisplayColumn, ResultTable

TEXT_WIDTH = 451  # in points: A4 less margins of an inch, which Letter holds too
CELL_PADDING = 4  # in points, on each side
MAX_ROWS = 400
# Statistical symbols, which are set in italics in a heading.
SYMBOL = re.compile(r"(?<![\w'’])(df|K|M|n|N|OR|p|SD|SE|t|z)(?![\w'’])")

_FONT_SIZES = (11, 10, 9)  # a table that fits in none is split
_MIN_FONT_SIZE = 7  # for a ranking, whose rows are compared across all columns
_WRAPPED_TEXT_WIDTH = 13  # in ems; a wider cell of text may be wrapped
_MAX_HEADING_WORD_WIDTH = 9
_MAX_STUB_COLUMNS = 2
_INDENT = "\N{NO-BREAK SPACE}" * 4
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_P_VALUE_KEY = re.compile(r"(\w+_)?p(_value)?")
_DIRECTIONS = {" ↓": "Lower", " ↑": "Higher"}
_ABBREVIATIONS = {
    "AIC": "Akaike information criterion",
    "BIC": "Bayesian information criterion",
    "SABIC": "sample-size adjusted BIC",
    "ICL": "integrated completed likelihood",
}


class ApaSection(NamedTuple):
    """Columns that fit the page: their cells, `widths` in points with padding, and whether each is aligned left.

    A row of one cell in a section of several columns is the heading of the rows below it.
    """

    header: list[str]
    rows: list[list[str]]
    widths: list[float]
    is_text: list[bool]

    def iter_cells(self, row: list[str]) -> Iterator[tuple[str, float, bool, int]]:
        """Each cell's text, width, left alignment and number of columns."""
        if len(row) < len(self.header):
            return iter([(row[0], sum(self.widths), True, len(self.header))])
        return zip(row, self.widths, self.is_text, [1] * len(row), strict=True)


class ApaTable(NamedTuple):
    """Each of the `sections` repeats the leading columns, which identify a row. `marked_row` is set in bold."""

    title: str
    sections: list[ApaSection]
    note: str
    font_size: int
    marked_row: int | None


class _Column(NamedTuple):
    """`cells` begin with the heading. The widths, in ems, are those with and without wrapped lines."""

    cells: Sequence[str]
    is_text: bool
    min_width: float
    full_width: float


def lay_out_table(table: ResultTable) -> ApaTable:
    """`table` in the largest font that fits `TEXT_WIDTH`, or else in several sections."""
    styled = replace(
        table, columns={key: _style_column(key, column) for key, column in table.columns.items()}
    )
    header, *rows = format_cells(styled, MAX_ROWS, format_statistic)
    groups = [] if table.row_groups is None else table.row_groups[:MAX_ROWS]
    for row, group in zip(rows, groups, strict=False):
        row[0] = _INDENT + row[0].removeprefix(f"{group}: ")
    is_text = [any(isinstance(value, str) for value in table.data[key]) for key in table.columns]
    is_text = [True, *(is_text[1:] if table.index_heading is None else is_text)]
    columns = list(map(_measure_column, zip(header, *rows, strict=True), is_text, strict=True))
    sizes = _FONT_SIZES if table.marked_row is None else range(_FONT_SIZES[0], _MIN_FONT_SIZE - 1, -1)
    font_size = next(
        (size for size in sizes if _compute_min_width(columns, size) <= TEXT_WIDTH), _FONT_SIZES[-1]
    )
    sections = [_build_section(part, font_size, groups) for part in _split_columns(columns, font_size)]
    marked_row = table.marked_row if len(rows) > 1 else None
    return ApaTable(table.title, sections, " ".join(_format_notes(table)), font_size, marked_row)


def format_statistic(value: Any, spec: str) -> str:
    """As `format_number`, with APA's p-values, and no leading zero for a `BoundedSpec`."""
    if pd.isna(value):
        return "—"
    if spec == P_VALUE:
        if not 0.001 <= value <= 0.999:
            return "< .001" if value < 0.001 else "> .999"
        spec = BoundedSpec(".3f")
    text = format_number(value, spec)
    if isinstance(spec, BoundedSpec):
        text = re.sub(r"^(-?)0\.", r"\1.", text)
    mantissa, separator, exponent = text.partition("e")
    if separator:
        text = f"{mantissa} × 10{str(int(exponent)).translate(_SUPERSCRIPTS)}"
    return typeset_minus_signs(text.replace("inf", "∞"))


def estimate_width(text: str) -> float:
    """The width of `text` in a serif font, in ems. It errs on the wide side."""
    return sum(map(_estimate_character_width, text))


def _estimate_character_width(character: str) -> float:
    if character in " \N{NO-BREAK SPACE}.,:;()[]'-fijlrtI":
        return 0.32
    if character in "—%MWmw" or unicodedata.east_asian_width(character) in "WF":
        return 1.0
    return 0.74 if character.isupper() or character in "−<>×&@#+=" else 0.51


def _style_column(key: str, column: DisplayColumn) -> DisplayColumn:
    if isinstance(column.heading, ClusterNumber):
        return column._replace(heading=f"Cluster {column.heading}")
    heading = column.heading
    for arrow in _DIRECTIONS:
        heading = heading.removesuffix(arrow)
    if column.template == "{} to {}":
        heading = heading.replace("% interval", "% CI")
        column = column._replace(template="[{}, {}]")
    is_p_value = _P_VALUE_KEY.fullmatch(key) and key != column.heading and column.paired_with is None
    return column._replace(heading=heading, spec=P_VALUE if is_p_value else column.spec)


def _format_notes(table: ResultTable) -> Iterator[str]:
    if len(table.data) > MAX_ROWS:
        yield f"The first {MAX_ROWS} of {len(table.data):,} rows; the CSV file has all."
    if table.caption:
        yield typeset_minus_signs(table.caption.removesuffix(".")) + "."
    headings = [column.heading for column in table.columns.values()]
    words = dict.fromkeys(re.findall(r"\w+", " ".join(headings)))
    if definitions := [f"{word} = {_ABBREVIATIONS[word]}" for word in words if word in _ABBREVIATIONS]:
        yield "; ".join(definitions) + "."
    if len(table.data) == 1:
        return
    if table.marked_row is not None:
        yield "The selected row is in bold."
    for arrow, direction in _DIRECTIONS.items():
        if names := [heading.removesuffix(arrow) for heading in headings if heading.endswith(arrow)]:
            yield f"{direction} is better for {', '.join(names)}."


def _measure_column(cells: Sequence[str], is_text: bool) -> _Column:
    heading, *values = cells
    word_width = min(max(map(estimate_width, heading.split()), default=0), _MAX_HEADING_WORD_WIDTH)
    value_width = max(map(estimate_width, values), default=0)
    min_width = min(value_width, _WRAPPED_TEXT_WIDTH) if is_text else value_width
    return _Column(
        cells, is_text, max(min_width, word_width, 1), max(value_width, estimate_width(heading), 1)
    )


def _compute_min_width(columns: Sequence[_Column], font_size: int) -> float:
    return sum(column.min_width * font_size + 2 * CELL_PADDING for column in columns)


def _split_columns(columns: list[_Column], font_size: int) -> list[list[_Column]]:
    """The fewest equal parts that fit the page, each after the leading columns of text."""
    stub = list(takewhile(lambda column: column.is_text, columns[:_MAX_STUB_COLUMNS]))
    others = columns[len(stub) :]
    parts = [columns]
    for n_parts in range(1, len(others) + 1):
        parts = [[*stub, *part] for part in batched(others, math.ceil(len(others) / n_parts), strict=False)]
        if all(_compute_min_width(part, font_size) <= TEXT_WIDTH for part in parts):
            break
    return parts


def _build_section(columns: list[_Column], font_size: int, groups: Sequence[str]) -> ApaSection:
    """Spare width first unwraps lines, and then separates the columns by up to two ems."""
    spare = TEXT_WIDTH - _compute_min_width(columns, font_size)
    deficits = [(column.full_width - column.min_width) * font_size for column in columns]
    share = min(1, max(0, spare) / max(1, sum(deficits)))
    gap = min((spare - share * sum(deficits)) / len(columns), 2 * font_size)
    widths = [
        _compute_min_width([column], font_size) + share * deficit + gap
        for column, deficit in zip(columns, deficits, strict=True)
    ]
    header, *rows = map(list, zip(*(column.cells for column in columns), strict=True))
    for index in reversed(range(len(groups))):
        if index == 0 or groups[index] != groups[index - 1]:
            rows.insert(index, [groups[index]])
    # Short text that is aligned left would touch the numbers before it.
    n_leading = len(list(takewhile(lambda column: column.is_text, columns)))
    is_text = [
        index < n_leading or (column.is_text and column.full_width > _WRAPPED_TEXT_WIDTH)
        for index, column in enumerate(columns)
    ]
    return ApaSection(header, rows, widths, is_text)
