"""The binary formats: workbooks, SPSS and Stata."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, time
from importlib.util import find_spec
from itertools import islice
from typing import Any

import pandas as pd
lazy import pyreadstat
lazy from python_calamine import CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from mixtura.errors import InputError
from mixtura.io.headers import Row
from mixtura.schema.names import deduplicate_names, format_list, match_name
from mixtura.schema.table import Table

_SIGNATURES = {
    "Excel": (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"),
    "Parquet": (b"PAR1\x15",),
    "SPSS": (b"$FL2", b"$FL3"),
    "Stata": (
        b"<stata_dta>",
        *(bytes([release, order, 1]) for release in range(104, 116) for order in (1, 2)),
    ),
}


def detect_format(content: bytes) -> str:
    """The format that a file's first bytes show, whatever its name: "text", or a key of the signatures."""
    return next((name for name, signatures in _SIGNATURES.items() if content.startswith(signatures)), "text")


def read_sheet(content: bytes, sheet: str | int | None) -> tuple[list[Row], list[str]]:
    """A worksheet's cells as text, and notes. The default is the first visible sheet that holds a table."""
    with _translate_errors("Excel"):
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        visible = [
            entry.name for entry in workbook.sheets_metadata if entry.visible == SheetVisibleEnum.Visible
        ]
        sheet_name = None
        values = []
        for name in visible if sheet is None else [match_name(str(sheet), workbook.sheet_names, "sheet")]:
            sheet_values = _read_cells(workbook.get_sheet_by_name(name, load_merged_cells=False))
            if _is_table(sheet_values):
                sheet_name, values = name, sheet_values
                break
            if sheet_values and not values:
                sheet_name, values = name, sheet_values
    if not values:
        raise InputError("The workbook is empty." if sheet is None else f"The sheet {sheet!r} is empty.")
    others = [name for name in visible if name != sheet_name and sheet is None]
    notes = [f"Read the sheet {sheet_name!r}; --sheet chooses among {format_list(others)}."] if others else []
    return [[_format_cell(value) for value in row] for row in values], notes


def _read_cells(sheet: CalamineSheet) -> list[list[Any]]:
    """The rows from A1. An empty row is an empty list, since one stray cell can add a million of them."""
    if sheet.start is None:
        return []
    margin = [""] * sheet.start[1]
    rows = sheet.iter_rows(preserve_errors=True)
    return [[] if row.count("") == len(row) else margin + row for row in rows]


def _is_table(values: list[list[Any]]) -> bool:
    """Whether a sheet is more than a cover: three rows hold a number or several cells."""
    rows = (row for row in values if len(row) - row.count("") > 1 or float in map(type, row))
    return len(list(islice(rows, 3))) == 3


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        text = repr(value).removesuffix(".0")
        return f"{text}0" if text[-4:-3] == "." else text  # 1.2340 cannot be taken for 1234
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return value.value if isinstance(value, CellError) else str(value).strip()


def read_spss(content: bytes) -> Table:
    """Values that the file declares missing are missing."""
    if find_spec("pyreadstat") is None:
        raise InputError("Reading an SPSS file needs pyreadstat: pip install 'mixtura[spss]'.")
    with _translate_errors("SPSS"):
        data, metadata = pyreadstat.read_sav(io.BytesIO(content))
    return _apply_value_labels(
        data, {name: data[name].map(labels) for name, labels in metadata.variable_value_labels.items()}
    )


def read_stata(content: bytes) -> Table:
    with _translate_errors("Stata"):
        with pd.read_stata(io.BytesIO(content), iterator=True, convert_categoricals=False) as reader:
            data = reader.read()
        try:
            labelled = pd.read_stata(io.BytesIO(content)).select_dtypes("category")
        except ValueError:  # pandas refuses two values with one label; their numeric codes are used instead
            labelled = pd.DataFrame()
    labels = {}
    for name, column in labelled.astype(object).items():
        # An unlabelled value stays a number.
        labels[name] = column.where([isinstance(cell, str) for cell in column])
    return _apply_value_labels(data, labels)


def _apply_value_labels(data: pd.DataFrame, labels: dict[str, pd.Series]) -> Table:
    """Show labels where every value has its own. A scale with labels at its ends alone stays numbers."""
    complete = {
        name: column
        for name, column in labels.items()
        if column.count() == data[name].count() and column.nunique() == data[name].nunique()
    }
    codes = {name: data[name] for name in complete if data[name].dtype.kind in "iuf"}
    return Table(from_frame(data.assign(**complete)).data, codes=codes)


def from_frame(data: pd.DataFrame, first_row: int = 1) -> Table:
    """A DataFrame, or a batch of one, as numbers, dates and text. A named index becomes a column."""
    has_labels = any(data.index.names) or data.index.dtype.kind == "O"
    index_count = data.index.nlevels if has_labels else 0
    data = data.reset_index(drop=not has_labels, allow_duplicates=True)
    data.columns = deduplicate_names(data.columns)
    for name, column in data.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            data[name] = column = column.astype(object).infer_objects()
        if column.dtype.kind in "bO":
            data[name] = column.astype("str")
    return Table(
        data,
        range(first_row, first_row + len(data)),
        decimal=".",
        index_names=tuple(data.columns[:index_count]),
    )


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # each library has errors of its own, and passes on those of zlib and struct
        raise InputError(
            f"The file begins like {name} data but cannot be read ({error}). It may be damaged, locked "
            "with a password, or an archive that must be unpacked first."
        ) from error
