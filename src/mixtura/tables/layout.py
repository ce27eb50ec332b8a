"""The cells of a `ResultTable` as text, split to fit a page. All formatters share this."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from mixtura.tables.formats import P_VALUE, format_number
from mixtura.tables.table import DisplayColumn, ResultTable

type _Formatter = Callable[[Any, str], str]  # from a number and its format specification


class TableSection(NamedTuple):
    """The first column of a table and some of the others, as text."""

    title: str
    header: list[str]
    rows: list[list[str]]
    caption: str = ""
    marked_row: int | None = None


def format_cells(
    table: ResultTable, max_rows: int | None = None, format_value: _Formatter = format_number
) -> list[list[str]]:
    """The header, and then the first `max_rows` rows."""
    data = table.data.iloc[:max_rows]
    columns = []
    if table.index_heading is not None:
        columns.append([table.index_heading, *map(str, data.index)])
    for key, column in table.columns.items():
        specs: Sequence[str] = [column.spec] * len(data)
        if table.row_specs is not None and key != "cluster" and column.spec != P_VALUE:
            specs = table.row_specs[:max_rows]
        columns.append([column.heading, *_format_column(data, key, column, specs, format_value)])
    return [list(row) for row in zip(*columns, strict=True)]


def split_table(table: ResultTable, max_width: int, max_rows: int | None = None) -> Iterator[TableSection]:
    """Sections of about `max_width` characters at most, each with the first column and an equal share of the rest."""
    cells = format_cells(table, max_rows)
    caption = table.caption
    if len(cells) - 1 < len(table.data):
        caption = f"The first {max_rows} of {len(table.data):,} rows; the JSON has all. {caption}".strip()
    widths = [max(map(len, column)) + 2 for column in zip(*cells, strict=True)]
    n_sections = math.ceil(sum(widths[1:]) / (max_width - min(widths[0], max_width // 3)))
    if table.marked_row is not None:  # the rows of a ranking are compared across all columns
        n_sections = 1
    step = max(1, math.ceil((len(widths) - 1) / max(1, n_sections)))
    for start in range(1, max(2, len(widths)), step):
        header, *rows = ([row[0], *row[start : start + step]] for row in cells)
        yield TableSection(
            title=f"{table.title}, continued" if start > 1 else table.title,
            header=header,
            rows=rows,
            caption=caption if start + step >= len(widths) else "",
            marked_row=table.marked_row,
        )


def _format_column(
    data: Any, key: str, column: DisplayColumn, specs: Sequence[str], format_value: _Formatter
) -> Iterator[str]:
    def format_cell(value: Any, spec: str) -> str:
        return value if isinstance(value, str) else format_value(value, spec)

    cells = map(format_cell, data[key], specs, strict=True)
    if column.paired_with is None:
        return cells
    paired_cells = map(format_cell, data[column.paired_with], specs, strict=True)
    is_empty = data[[key, column.paired_with]].isna().all(axis=1)
    return (
        first if is_missing else column.template.format(first, second)
        for first, second, is_missing in zip(cells, paired_cells, is_empty, strict=True)
    )
