"""Result tables and paragraphs as plain text for a terminal."""

import shutil
import textwrap
from collections.abc import Callable, Iterator

lazy from rich.cells import cell_len

from mixtura.tables.formats import truncate_text
from mixtura.tables.layout import TableSection, split_table
from mixtura.tables.table import ResultTable

_MAX_ROWS = 60
_MAX_PARAGRAPH_WIDTH = 100
# In users' text, control characters would be executed by the terminal.
_CONTROLS_TO_SPACES = dict.fromkeys([*range(32), *range(127, 160)], " ")


def format_table(table: ResultTable, emphasize: Callable[[str], str] = str) -> str:
    """`table` in sections that fit the terminal, each after an empty line. `emphasize` styles the titles."""
    width = max(80, shutil.get_terminal_size((120, 0)).columns)
    sections = []
    for section in split_table(table, width, _MAX_ROWS):
        rows = [[truncate_text(name, width // 3), *values] for name, *values in section.rows]
        sections.append(format_section(section._replace(rows=rows), emphasize))
    return "\n".join(sections)


def format_section(section: TableSection, emphasize: Callable[[str], str] = str) -> str:
    """An empty line, the title, the cells and the caption. The marked row gets an asterisk."""
    lines = ["", emphasize(section.title.translate(_CONTROLS_TO_SPACES)), *_align_cells(section)]
    if section.caption:
        lines.append(textwrap.indent(wrap_paragraph(section.caption), "  "))
    return "\n".join(lines)


def wrap_paragraph(text: str) -> str:
    """`text` in lines that fit the terminal."""
    width = min(_MAX_PARAGRAPH_WIDTH, shutil.get_terminal_size((_MAX_PARAGRAPH_WIDTH + 2, 0)).columns - 2)
    return textwrap.fill(
        text.translate(_CONTROLS_TO_SPACES), max(width, 20), break_on_hyphens=False, break_long_words=False
    )


def _align_cells(section: TableSection) -> Iterator[str]:
    """The first column is left-aligned, and the others right-aligned, by their width in terminal cells."""
    rows = [section.header]
    for index, (name, *values) in enumerate(section.rows):
        marker = " *" if index == section.marked_row else ""
        rows.append([name + marker, *values])
    rows = [[cell.translate(_CONTROLS_TO_SPACES) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        padding = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        cells = [
            row[0] + padding[0],
            *(spaces + cell for spaces, cell in zip(padding[1:], row[1:], strict=True)),
        ]
        yield "  " + "  ".join(cells).rstrip()
