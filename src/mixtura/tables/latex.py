"""Result tables as LaTeX fragments for booktabs. All text is escaped."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator

from mixtura.tables.apa import CELL_PADDING, SYMBOL, ApaSection, ApaTable, estimate_width
from mixtura.tables.formats import replace_control_characters

_MAX_FLOAT_LINES = 40  # a longer table is a longtable, which breaks across pages
_GREEK_LETTERS = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    # At the start of a row, these would be read as an argument of the preceding command.
    | {character: "{" + character + "}" for character in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\N{NO-BREAK SPACE}": "~",
        "−": "$-$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "∞": r"$\infty$",
    }
)


def format_latex_table(table: ApaTable, label: str) -> str:
    """A `table` environment for each section of `table`, or a `longtable` if it exceeds a page."""
    bodies = [_format_body(table, section) for section in table.sections]
    is_long = any(len(body) + "".join(body).count(r"\\") > _MAX_FLOAT_LINES for body in bodies)
    lines = [rf"% Needs \usepackage{{booktabs{',longtable' if is_long else ''}}}"]
    font = rf"\fontsize{{{table.font_size}}}{{{table.font_size + 2}}}\selectfont"
    settings = rf"{font}\setlength{{\tabcolsep}}{{{CELL_PADDING}pt}}"
    for index, (section, body) in enumerate(zip(table.sections, bodies, strict=True)):
        caption = rf"\caption{{{escape_latex(table.title)}}}\label{{tab:{label}}}"
        counter = []
        if index:
            counter = [r"\addtocounter{table}{-1}"]
            caption = rf"\caption[]{{{escape_latex(table.title)} (continued)}}"
        alignment = "@{}" + "".join("l" if is_text else "r" for is_text in section.is_text) + "@{}"
        header = " & ".join(_format_cells(section.header, section, table.font_size, is_header=True))
        head = [r"\toprule", rf"{header} \\", r"\midrule"]
        # No page break follows the heading of a group of rows.
        rows = [rf"{row} \\*" if row.startswith(r"\multicolumn") else rf"{row} \\" for row in body]
        note = []
        if table.note and section is table.sections[-1]:
            note = [rf"\par\smallskip\noindent\raggedright\textit{{Note.}} {escape_latex(table.note)}\par"]
        if is_long:
            lines += [
                *counter,
                r"\begingroup",
                settings,
                rf"\begin{{longtable}}{{{alignment}}}",
                rf"{caption} \\",
            ]
            lines += [*head, r"\endfirsthead", *head, r"\endhead", r"\bottomrule", r"\endfoot", *rows]
            lines += [r"\end{longtable}", *note, r"\endgroup"]
        else:
            lines += [r"\begin{table}[htbp]", *counter, caption]
            lines += [rf"\smallskip\centering{settings}", rf"\begin{{tabular}}{{{alignment}}}", *head, *rows]
            lines += [r"\bottomrule", r"\end{tabular}", *note, r"\end{table}"]
    return "\n".join([*lines, ""])


def escape_latex(text: str) -> str:
    """`text` as LaTeX prints it literally. Scripts other than Latin and Greek need XeLaTeX or LuaLaTeX."""
    text = replace_control_characters(text).replace("\n", " ").translate(_ESCAPES)
    text = re.sub("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+", _format_superscript, text)
    text = re.sub(r"([-,'])(?=\1)", r"\1{}", text)  # a pair would be a ligature
    return re.sub(f"[{_GREEK_LETTERS}]", _format_greek_letter, text)


def _format_superscript(match: re.Match[str]) -> str:
    return f"$^{{{unicodedata.normalize('NFKC', match[0]).replace('−', '-')}}}$"


def _format_greek_letter(match: re.Match[str]) -> str:
    name = unicodedata.name(match[0]).split()[-1].replace("LAMDA", "LAMBDA")
    return f"$\\{name.capitalize() if match[0].isupper() else name.lower()}$"


def _format_body(table: ApaTable, section: ApaSection) -> list[str]:
    rows = []
    for index, row in enumerate(section.rows):
        cells = _format_cells(row, section, table.font_size, is_header=False)
        if index == table.marked_row:
            cells = (rf"\textbf{{{cell}}}" for cell in cells)
        rows.append(" & ".join(cells))
    return rows


def _format_cells(cells: list[str], section: ApaSection, font_size: int, *, is_header: bool) -> Iterator[str]:
    """Text that exceeds its column is a nested table of lines, which needs no further package."""
    for cell, width, is_text, span in section.iter_cells(cells):
        fitting_share = (width - 2 * CELL_PADDING + 1) / max(1, estimate_width(cell) * font_size)
        lines = [cell]
        if fitting_share < 1:
            longest_word = min(max(map(len, cell.split()), default=1), 16)
            lines = textwrap.wrap(cell, max(longest_word, int(len(cell) * fitting_share)))
        text = r"\\".join(map(escape_latex, lines))
        if is_header:
            text = SYMBOL.sub(r"\\textit{\1}", text)
        if len(lines) > 1:
            options = f"[{'b' if is_header else 't'}]{{@{{}}{'l' if is_text else 'r'}@{{}}}}"
            text = rf"\begin{{tabular}}{options}{text}\end{{tabular}}"
        yield rf"\multicolumn{{{span}}}{{@{{}}l}}{{{text}}}" if span > 1 else text
