"""A `Report` as a Word document, with APA 7 tables and figures."""

import io
import re
from datetime import UTC, datetime
from xml.sax.saxutils import escape

import docx
from docx.document import Document
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls, qn
from docx.shared import Inches, Pt, RGBColor
from docx.text.paragraph import Paragraph
from docx.text.run import Run

from mixtura.report.content import NumberedFigure, NumberedTable, Report, format_title_case
from mixtura.tables.apa import CELL_PADDING, SYMBOL, TEXT_WIDTH, ApaSection, ApaTable
from mixtura.tables.formats import replace_control_characters

_FONT = "Times New Roman"
_TWIPS_PER_POINT = 20
_MAX_FIGURE_HEIGHT = 540  # in points, which leaves room for the title and the note
_MAX_FIGURE_SCALE = 0.85  # the widest figures need about this, and all should have one font size
_MAX_UNBROKEN_ROWS = 24
_RULE = 'w:val="single" w:sz="6" w:space="0" w:color="000000"'
_SVG_EXTENSION = "{96DAC541-7B7A-43D3-8B79-37D633B846F1}"
_SVG_NAMESPACE = "http://schemas.microsoft.com/office/drawing/2016/SVG/main"
# Each style's font size, and its space before and after, in points.
_STYLES = {
    "Normal": (12, 0, 8),
    "Title": (16, 0, 8),
    "Heading 1": (13, 20, 8),
    "Caption": (12, 16, 4),
    "Caption Title": (12, 0, 6),
    "Table Text": (11, 2, 2),
    "Note": (10, 5, 10),
    "Bibliography": (12, 0, 6),
}


def render_word(report: Report) -> bytes:
    """The content of report.docx."""
    document = _create_document(report.title)
    _add_paragraph(document, report.title, "Title")
    _add_paragraph(document, report.subtitle).alignment = WD_ALIGN_PARAGRAPH.CENTER
    _add_paragraph(document, "Summary", "Heading 1")
    _add_prose(document, " ".join(report.verdict))
    _add_paragraph(document, "Data", "Heading 1")
    for term, text in report.data:
        paragraph = _add_paragraph(document, f"{term}: ")
        paragraph.runs[0].bold = True
        paragraph.add_run(replace_control_characters(text))
    for note in report.notes:
        _add_paragraph(document, note, "List Bullet")
    for heading, blocks in report.sections.items():
        _add_paragraph(document, format_title_case(heading, ()), "Heading 1")
        for block in blocks:
            match block:
                case NumberedTable():
                    _add_table(document, block.number, block.table)
                case NumberedFigure():
                    _add_figure(document, block)
                case _:  # it introduces the next block, and would otherwise end a page with its heading
                    _add_prose(document, block).paragraph_format.keep_with_next = True
    _add_paragraph(document, "Methods", "Heading 1")
    _add_prose(document, report.methods)
    _add_paragraph(document, "References", "Heading 1")
    for reference in report.references:
        paragraph = _add_paragraph(document, reference.start, "Bibliography")
        paragraph.add_run(reference.italic).italic = True
        paragraph.add_run(reference.end)
    stream = io.BytesIO()
    document.save(stream)
    return stream.getvalue()


def _create_document(title: str) -> Document:
    document = docx.Document()
    properties = document.core_properties
    properties.title = replace_control_characters(title)[:255]
    properties.author = properties.comments = ""
    properties.created = properties.modified = datetime.now(UTC)
    for setting in document.settings.element.xpath('.//w:compatSetting[@w:name="compatibilityMode"]'):
        setting.set(qn("w:val"), "15")  # or Word opens the file in compatibility mode
    section = document.sections[0]
    section.left_margin = section.right_margin = Inches(1)
    page_number = section.header.paragraphs[0]
    page_number.alignment = WD_ALIGN_PARAGRAPH.RIGHT
    _add_field(page_number, "PAGE", 1)
    styles = document.styles
    for name, (size, before, after) in _STYLES.items():
        style = styles[name] if name in styles else styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH)
        for element in style.element.xpath("w:rPr | w:pPr/w:pBdr"):  # the template's theme fonts and colours
            element.getparent().remove(element)
        style.font.name = _FONT
        style.font.size = Pt(size)
        style.font.color.rgb = RGBColor(0, 0, 0)
        style.paragraph_format.space_before = Pt(before)
        style.paragraph_format.space_after = Pt(after)
        style.paragraph_format.line_spacing = 1.15 if name == "Normal" else 1
    for name in ("Title", "Heading 1"):
        styles[name].font.bold = True
        styles[name].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.CENTER
    styles["Caption"].font.bold = True
    styles["Caption Title"].font.italic = True
    for name in ("Caption", "Caption Title"):
        styles[name].paragraph_format.keep_with_next = True
    styles["Bibliography"].paragraph_format.left_indent = Inches(0.5)
    styles["Bibliography"].paragraph_format.first_line_indent = Inches(-0.5)
    return document


def _add_paragraph(document: Document, text: str, style: str | None = None) -> Paragraph:
    return document.add_paragraph(replace_control_characters(text), style)


def _add_prose(document: Document, text: str) -> Paragraph:
    paragraph = document.add_paragraph()
    for part in re.split(r"\b([pK])(?= ?[=<>])", replace_control_characters(text)):
        paragraph.add_run(part).italic = part in ("p", "K") or None
    return paragraph


def _add_field(paragraph: Paragraph, instruction: str, value: int) -> None:
    """A number that Word updates, here or in the document that it is pasted into."""
    run = f"<w:r><w:t>{value}</w:t></w:r>"
    paragraph._p.append(parse_xml(f'<w:fldSimple {nsdecls("w")} w:instr="{instruction}">{run}</w:fldSimple>'))


def _add_caption(document: Document, kind: str, number: int, title: str) -> None:
    label = _add_paragraph(document, f"{kind} ", "Caption")
    _add_field(label, rf"SEQ {kind} \* ARABIC", number)
    # Direct formatting survives pasting into a document that has its own styles.
    for element in label._p.xpath(".//w:r"):
        Run(element, label).bold = True
    heading = _add_paragraph(document, title, "Caption Title")
    heading.runs[0].italic = True
    label.paragraph_format.keep_with_next = heading.paragraph_format.keep_with_next = True


def _add_note(document: Document, note: str) -> None:
    if note:
        paragraph = _add_paragraph(document, "Note.", "Note")
        paragraph.runs[0].italic = True
        paragraph.add_run(f" {replace_control_characters(note)}")


def _add_figure(document: Document, figure: NumberedFigure) -> None:
    _add_caption(document, "Figure", figure.number, figure.title)
    width, height = (Inches(side).pt for side in figure.image.size)
    scale = min(_MAX_FIGURE_SCALE, TEXT_WIDTH / width, _MAX_FIGURE_HEIGHT / height)
    paragraph = document.add_paragraph()
    paragraph.paragraph_format.keep_with_next = bool(figure.note)
    inline = paragraph.add_run().add_picture(io.BytesIO(figure.image.png), Pt(scale * width))._inline
    inline.docPr.set("descr", replace_control_characters(f"{figure.title}. {figure.note}"))
    if figure.image.lacks_glyphs:  # Word then draws the SVG, with its own fonts
        package = document.part.package
        part = Part(
            package.next_partname("/word/media/vector%d.svg"), "image/svg+xml", figure.image.svg, package
        )
        identifier = document.part.relate_to(part, RELATIONSHIP_TYPE.IMAGE)
        blip = f'<svg:svgBlip xmlns:svg="{_SVG_NAMESPACE}" r:embed="{identifier}"/>'
        extensions = f'<a:extLst {nsdecls("a", "r")}><a:ext uri="{_SVG_EXTENSION}">{blip}</a:ext></a:extLst>'
        inline.xpath(".//a:blip")[0].append(parse_xml(extensions))
    _add_note(document, figure.note)


def _add_table(document: Document, number: int, table: ApaTable) -> None:
    _add_caption(document, "Table", number, table.title)
    for index, section in enumerate(table.sections):
        if index:
            _add_paragraph(document, f"Table {number} (continued)", "Caption")
        document.element.body.sectPr.addprevious(parse_xml(_format_section(table, section)))
    _add_note(document, table.note)


def _format_section(table: ApaTable, section: ApaSection) -> str:
    """The XML of a table. python-docx would take a millisecond for each cell, and has no rules or header rows."""
    widths = [round(width * _TWIPS_PER_POINT) for width in section.widths]
    margin = f'w:w="{CELL_PADDING * _TWIPS_PER_POINT}" w:type="dxa"'
    parts = [
        f'<w:tbl {nsdecls("w")}><w:tblPr><w:tblW w:w="{sum(widths)}" w:type="dxa"/>',
        f'<w:tblBorders><w:top {_RULE}/><w:bottom {_RULE}/></w:tblBorders><w:tblLayout w:type="fixed"/>',
        f"<w:tblCellMar><w:left {margin}/><w:right {margin}/></w:tblCellMar></w:tblPr><w:tblGrid>",
        *(f'<w:gridCol w:w="{width}"/>' for width in widths),
        "</w:tblGrid>",
    ]
    n_rows = len(section.rows)
    for index, row in enumerate([section.header, *section.rows], -1):
        is_header = index < 0
        # A short table stays on one page, and no page break isolates a header or a note.
        is_kept = (
            bool(table.note)
            if index == n_rows - 1
            else index < 2 or len(row) == 1 or n_rows <= _MAX_UNBROKEN_ROWS
        )
        parts.append(f"<w:tr><w:trPr><w:cantSplit/>{'<w:tblHeader/>' if is_header else ''}</w:trPr>")
        for text, width, is_text, span in section.iter_cells(row):
            parts.append(f'<w:tc><w:tcPr><w:tcW w:w="{round(width * _TWIPS_PER_POINT)}" w:type="dxa"/>')
            if span > 1:
                parts.append(f'<w:gridSpan w:val="{span}"/>')
            if is_header:
                parts.append(f'<w:tcBorders><w:bottom {_RULE}/></w:tcBorders><w:vAlign w:val="bottom"/>')
            parts += [
                f'</w:tcPr><w:p><w:pPr><w:pStyle w:val="TableText"/>{"<w:keepNext/>" if is_kept else ""}',
                f'<w:jc w:val="{"left" if is_text else "right"}"/></w:pPr>',
                *(
                    _format_run(
                        run, table.font_size, is_bold=index == table.marked_row, is_italic=order % 2 == 1
                    )
                    for order, run in enumerate(SYMBOL.split(text) if is_header else [text])
                ),
                "</w:p></w:tc>",
            ]
        parts.append("</w:tr>")
    return "".join([*parts, "</w:tbl>"])


def _format_run(text: str, font_size: int, *, is_bold: bool, is_italic: bool) -> str:
    style = f'{"<w:b/>" if is_bold else ""}{"<w:i/>" if is_italic else ""}<w:sz w:val="{2 * font_size}"/>'
    content = escape(replace_control_characters(text))
    return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{content}</w:t></w:r>'
