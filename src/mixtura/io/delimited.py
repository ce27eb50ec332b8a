"""Tables of text cells, from a file of separated values or from a worksheet."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterable
from itertools import islice

import numpy as np

from mixtura.errors import InputError
from mixtura.io.fixed_width import convert_aligned_fields
from mixtura.io.headers import Row
from mixtura.io.layout import HEAD_ROWS, find_layout, find_separator, split_rows
from mixtura.io.parser import Parser
from mixtura.schema.table import Table

_BYTE_ORDER_MARKS = {  # UTF-32 comes first, since its little-endian mark starts with that of UTF-16
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8": (codecs.BOM_UTF8,),
}
# Another script decodes to words without an ASCII letter. Of the Western languages, Icelandic has a few ("þíð").
_NON_WESTERN_WORD = re.compile(r"(?<![a-zà-ÿ])(?![áðéíóúýþæö]+(?![a-zà-ÿ]))[à-ÿ]{3,}(?![a-zà-ÿ])", re.I)
_ASSUMED_ENCODING_NOTE = "The file is not UTF-8, so it is read as Windows-1252 (else give --encoding)."
_MARKUP = re.compile(r'\s*(\[\s*[{\[]|\{\s*"|<(\?xml|!doctype|html|table))', re.I)


def convert_to_utf8(content: bytes, encoding: str | None) -> tuple[bytes, tuple[str, ...]]:
    """The text in `encoding`, or else in that of its byte-order mark, UTF-8 or Windows-1252; and notes."""
    if encoding is None and content.isascii() and b"\0" not in content:  # decoding would copy a large file
        return content, ()
    marked = (name for name, marks in _BYTE_ORDER_MARKS.items() if content.startswith(marks))
    declared = encoding or next(marked, None)
    for candidate in [declared] if declared else ["utf-8", "cp1252"]:
        try:
            text = content.decode(candidate)
        except UnicodeError, LookupError:  # LookupError: a codec that is not for text, such as "hex"
            continue
        if "\0" in text:
            break
        if declared or candidate == "utf-8":
            return content if candidate == "utf-8" else text.encode(), ()
        if word := _NON_WESTERN_WORD.search(text):
            raise InputError(
                f"The file is not UTF-8, and in Windows-1252 it has the implausible word {word[0][:20]!r}. Name "
                "its encoding with --encoding, such as cp1251 (Cyrillic), cp1253 (Greek) or cp1252 (Western)."
            )
        return text.encode(), (_ASSUMED_ENCODING_NOTE,)
    raise InputError(
        f"The file is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'} (it has NUL or invalid "
        "bytes), nor an Excel, Parquet, SPSS or Stata file. It may be damaged or compressed; otherwise "
        "name its encoding with --encoding."
    )


def read_text(
    content: bytes,
    separator: str | None,
    decimal: str | None,
    header: int | None,
    header_rows: int | None,
    skip_rows: Collection[int],
    as_text: Collection[str],
) -> Table:
    """The table in UTF-8 text."""
    if not content.isascii():  # concatenated files have a byte-order mark at the start of each part
        content = content.replace(codecs.BOM_UTF8, b"")
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if hint := re.match(rb'"?sep=([ -~\t])"?[,;]*(?=\n)', content):  # Excel's way to name the separator
        separator, content = separator or hint[1].decode(), content[hint.end() :]
    stream = io.BytesIO(content)
    lines = map(bytes.decode, stream)
    try:
        first_lines = list(islice(filter(str.strip, lines), HEAD_ROWS))
        if not first_lines:
            raise InputError("The file is empty.")
        if _MARKUP.match("".join(first_lines[:2])):
            raise InputError("The file holds JSON, XML or HTML, which is not read. Save the table as CSV.")
        separator = separator or find_separator(first_lines)
        if separator == " " and (aligned := convert_aligned_fields(content.decode())):
            return read_text(aligned.encode(), "\t", decimal, header, header_rows, skip_rows, as_text)
        _check_quotes(content, separator)
        stream.seek(0)
        layout = find_layout(
            _take_head_rows(split_rows(lines, separator), header, skip_rows), header, header_rows
        )
        stream.seek(0)
        rows = split_rows(lines, separator)
        for _ in islice(rows, layout.start):
            pass
        parser = Parser(layout, separator, decimal, as_text)
        table = None if skip_rows else parser.parse_regular(content, stream.tell())
        return table or parser.parse_irregular(rows, skip_rows)
    except csv.Error as error:
        line = content.count(b"\n", 0, stream.tell() - 1) + 1
        raise InputError(f"A cell near line {line} is too long for a table ({error}).") from error


def read_rows(
    rows: list[Row],
    decimal: str | None,
    header: int | None,
    header_rows: int | None,
    skip_rows: Collection[int],
    as_text: Collection[str],
) -> Table:
    """The table in a worksheet's rows."""
    layout = find_layout(_take_head_rows(rows, header, skip_rows), header, header_rows)
    return Parser(layout, "\t", decimal, as_text).parse_irregular(rows[layout.start :], skip_rows)


def _take_head_rows(rows: Iterable[Row], header: int | None, skip_rows: Collection[int]) -> list[Row]:
    head = []
    remaining_count = HEAD_ROWS + (header or 0)
    for number, row in enumerate(rows, 1):
        head.append([] if number in skip_rows else row)
        remaining_count -= any(head[-1])
        if not remaining_count:
            break
    return head


def _check_quotes(content: bytes, separator: str) -> None:
    """Raise for an unclosed quotation mark, which would make the following rows part of one cell."""
    if b'"' not in content:
        return
    codes = np.frombuffer(content + b"\n", dtype=np.uint8)
    quotes, line_ends = np.flatnonzero(codes == ord('"')), np.flatnonzero(codes == ord("\n"))
    if not (np.searchsorted(quotes, line_ends) % 2).any():
        return
    lines = [*map(bytes.decode, io.BytesIO(content)), "\n"]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    width = 0
    while True:
        line = reader.line_num + 1
        try:
            if (row := next(reader, None)) is None:
                return
        except csv.Error as error:
            if reader.line_num > line:  # within one line, text after a closing mark does no harm
                raise InputError(
                    f"A quotation mark in line {line} is not closed. Remove or close it."
                ) from error
            continue
        record = lines[line - 1 : reader.line_num]
        if len(record) == 1:
            width = len(row)
        # In two short lines, the commas of a sentence can match the table's width by chance.
        elif (
            width > 1
            and len(record) * width > 6
            and all(text.count(separator) == width - 1 for text in record)
        ):
            raise InputError(
                f"The quotation marks in lines {line} and {reader.line_num} make one cell of {len(record)} lines, "
                "each of which looks like a row. Remove these marks, or double them inside a quoted cell."
            )
