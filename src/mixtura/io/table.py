"""`read_table`: a table from a file in any of the common formats."""

import codecs
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from mixtura.errors import InputError
from mixtura.io import delimited, formats
from mixtura.io.files import STANDARD_INPUT, FilePath
from mixtura.io.parquet_table import read_parquet
from mixtura.runtime.arrays import as_count, as_list
from mixtura.runtime.parquet import ParquetSource
from mixtura.schema.missing_codes import find_suspected_columns, format_suspected_codes, may_hold_codes
from mixtura.schema.names import format_suggestion, match_name, match_names
from mixtura.schema.table import Table, convert_types

MAX_BYTES = 2**32

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "pipe": "|"}
_DECIMALS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_TYPED_READERS = {"SPSS": formats.read_spss, "Stata": formats.read_stata}


def read_table(
    path: FilePath,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
    missing: Iterable[str | float] = (),
    skip_rows: Iterable[int] = (),
    encoding: str | None = None,
    text: Iterable[str] = (),
    header_rows: int | None = None,
    not_missing: Iterable[str | float] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, SPSS or Stata file, or standard input ("-").

    The layout is found from the file, and `attrs["notes"]` says what was skipped or assumed. Rows count from
    1, as in a spreadsheet. A word in a column of numbers is an error that gives its row.

    Parameters
    ----------
    path : the file, whose content determines its format, or a directory of Parquet files
    separator : one character, or "comma", "semicolon", "tab", "space" or "pipe"
    decimal : "." or ","
    header : the row that holds the column names, or 0 if there is none
    sheet : a worksheet's name or position
    missing : further codes for a missing value, such as -99, or "age=999" for one column
    skip_rows : rows that are not part of the table
    encoding : needed only if the text is not UTF-8, UTF-16 or Windows-1252
    text : columns to keep as typed
    header_rows : the number of rows from the names down to the data, the names included
    not_missing : values that only look like missing codes, such as -99, "NA" or "age=99"

    Returns
    -------
    A DataFrame of numbers, dates and text.
    """
    table = read_file(
        path,
        separator=separator,
        decimal=decimal,
        header=header,
        sheet=sheet,
        missing=missing,
        skip_rows=skip_rows,
        encoding=encoding,
        text=text,
        header_rows=header_rows,
        not_missing=not_missing,
    )
    text_names = match_names(text, table.names)
    candidates = []
    for name, column in table.data.items():
        if column.dtype.kind in "iuf":
            values = column.to_numpy(dtype=float)
            if (name in table.codes or may_hold_codes(values)) and not np.isinf(values).any():
                candidates.append(name)
        elif name not in text_names and table.has_invalid_numbers(name):
            try:
                table.get_numbers(name)
            except InputError as error:
                raise InputError(f"{error} In Python: missing=, skip_rows= or text=[{name!r}].") from None
    notes = list(table.notes)
    if suspected := find_suspected_columns(table, candidates):
        notes.append(format_suspected_codes(table, suspected))
    table.data.attrs["notes"] = notes
    return table.data


def read_file(
    path: FilePath,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
    missing: Iterable[str | float] = (),
    skip_rows: Iterable[int] = (),
    encoding: str | None = None,
    text: Iterable[str] = (),
    header_rows: int | None = None,
    not_missing: Iterable[str | float] = (),
) -> Table:
    """`read_table`, with each row's number. An invalid number is an error only once its column is used."""
    separator, decimal = _check_options(separator, decimal, encoding)
    header = None if header is None else as_count(header, "header", minimum=0)
    header_rows = None if header_rows is None else as_count(header_rows, "header_rows")
    skipped = {as_count(row, "Each of skip_rows") for row in skip_rows}
    text = as_list(text)
    is_directory = Path(path).expanduser().is_dir()
    content = b"" if is_directory else _read_bytes(path)
    file_format = "Parquet" if is_directory else formats.detect_format(content)
    if sheet is not None and file_format != "Excel":
        raise InputError(f"{path} is not a workbook, so it has no sheet {sheet!r}.")
    if file_format == "text":
        content, encoding_notes = delimited.convert_to_utf8(content, encoding)
        table = delimited.read_text(content, separator, decimal, header, header_rows, skipped, text)
        table = replace(table, notes=(*encoding_notes, *table.notes))
    elif file_format == "Excel":
        rows, notes = formats.read_sheet(content, sheet)
        table = delimited.read_rows(rows, decimal, header, header_rows, skipped, text)
        table = replace(table, notes=(*notes, *table.notes))
    elif file_format == "Parquet":
        table = read_parquet(ParquetSource(path, content or None)).drop_rows(skipped)
    else:
        table = _TYPED_READERS[file_format](content).drop_rows(skipped)
    if table.data.empty:
        raise InputError("The file has no rows of data.")
    return convert_types(declare_codes(table, missing, not_missing), match_names(text, table.names))


def declare_codes(table: Table, missing: Iterable[str | float], not_missing: Iterable[str | float]) -> Table:
    """`table` with its `missing` and `not_missing`. A code for a column that it lacks is an error."""
    missing_codes, values = (tuple(map(str, as_list(codes))) for codes in (missing, not_missing))
    for column in filter(None, (code.rpartition("=")[0] for code in (*missing_codes, *values))):
        match_name(column, table.names)
    return replace(table, missing=missing_codes, not_missing=values)


def _check_options(
    separator: str | None, decimal: str | None, encoding: str | None
) -> tuple[str | None, str | None]:
    """The separator and the decimal mark as characters."""
    if separator is not None:
        separator = _SEPARATORS.get(separator.lower(), separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
            raise InputError(
                f"The separator must be comma, semicolon, tab, space, pipe or a character, not {separator!r}."
            )
    if decimal is not None and decimal not in _DECIMALS:
        raise InputError(f"The decimal mark must be point or comma, not {decimal!r}.")
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError as error:
        raise InputError(f"There is no encoding {encoding!r}. Examples: utf-8, cp1251, shift_jis.") from error
    return separator, _DECIMALS.get(decimal or "")


def _read_bytes(path: FilePath) -> bytes:
    if str(path) == STANDARD_INPUT:
        return sys.stdin.buffer.read()
    file = Path(path).expanduser()
    try:
        if (size := file.stat().st_size) > MAX_BYTES:
            raise InputError(
                f"{path} has {size / 2**30:.1f} GiB; at most {MAX_BYTES // 2**30} GiB are read into memory."
            )
        return file.read_bytes()
    except FileNotFoundError as error:
        sibling_names = [other.name for other in file.parent.glob("*")]
        raise InputError(f"There is no file {path}{format_suggestion(file.name, sibling_names)}.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
