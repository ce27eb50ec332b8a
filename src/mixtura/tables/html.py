"""Result tables as HTML, for notebooks. All text is escaped."""

from html import escape

from mixtura.tables.formats import typeset_minus_signs
from mixtura.tables.layout import TableSection, split_table
from mixtura.tables.table import ResultTable

_MAX_WIDTH = 108  # in characters
_MAX_ROWS = 400


def format_html_table(table: ResultTable) -> str:
    """A `<figure>` for each section of `table`."""
    return "\n".join(map(_format_section, split_table(table, _MAX_WIDTH, _MAX_ROWS)))


def _format_section(section: TableSection) -> str:
    lines = [
        "<figure>",
        f"<figcaption><b>{escape(section.title)}</b></figcaption>",
        f'<div class="scroll"><table><thead><tr>{_format_row("th", section.header)}</tr></thead><tbody>',
    ]
    for index, (name, *values) in enumerate(section.rows):
        attributes = ' class="marked"' if index == section.marked_row else ""
        lines.append(f"<tr{attributes}>{_format_row('td', [name, *map(typeset_minus_signs, values)])}</tr>")
    lines.append("</tbody></table></div>")
    if section.caption:
        lines.append(f'<p class="small">{escape(section.caption)}</p>')
    return "\n".join([*lines, "</figure>"])


def _format_row(tag: str, cells: list[str]) -> str:
    name, *values = map(escape, cells)
    return f'<{tag} class="text">{name}</{tag}>' + "".join(f"<{tag}>{value}</{tag}>" for value in values)
