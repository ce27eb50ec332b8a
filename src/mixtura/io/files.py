"""Writing files: atomically, never over an input, and safe to open in a spreadsheet."""

import io
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TextIO

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats
lazy from mixtura.runtime.threads import parallel_map

FilePath = str | os.PathLike[str]
STANDARD_INPUT = "-"

_BYTE_ORDER_MARK = "\ufeff"  # Excel takes a file for UTF-8 only if it has this mark; some programs misread it
_CHUNK_CELLS = 2**17  # bounds the text in memory, and the latency of Ctrl-C
_MIN_CHUNK_ROWS = 256  # each column of each chunk has a fixed cost
# A cell can also begin after a semicolon or a tab: many spreadsheets split there, whatever the file's name.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])""")
_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_MAY_NEED_ESCAPING = r'[",;\t\r\n]|^[\pZ\pC]*[=+\-@＝＋－＠]'  # for Arrow, whose \s is ASCII only


def format_shared_path(path: FilePath) -> str:
    """`path` for a report: as typed if it is relative, else only its last part, since directories name people."""
    return Path(path).name if Path(path).expanduser().is_absolute() else os.fspath(path)


def refuse_overwrite(path: FilePath, inputs: Iterable[FilePath | None]) -> None:
    """Raise if `path` is one of `inputs`, under any name, or lies in one. Call it before long work."""
    target = Path(path).resolve()
    for source in filter(None, inputs):
        if Path(source).is_dir() and target.is_relative_to(Path(source).resolve()):
            raise InputError(f"{path} would become part of the input {source}. Choose another output.")
        if not target.is_file():
            continue
        try:
            status = os.fstat(sys.stdin.fileno()) if str(source) == STANDARD_INPUT else Path(source).stat()
        except FileNotFoundError, NotADirectoryError, PermissionError, io.UnsupportedOperation:
            continue  # an input that cannot be opened is reported by its reader
        if os.path.samestat(status, target.stat()):
            raise InputError(f"{path} is an input, and would be overwritten. Choose another output.")


@contextmanager
def open_atomic(path: FilePath, *, inputs: Iterable[FilePath | None] = ()) -> Iterator[TextIO]:
    """A UTF-8 stream that becomes `path` only if the block ends without an error. Creates parent directories."""
    refuse_overwrite(path, inputs)
    if Path(path).is_dir():
        raise InputError(f"{path} is a directory. Give the name of a file.")
    if Path(path).exists() and not Path(path).is_file():  # a pipe or a device must not be replaced
        with Path(path).open("w", encoding="utf-8", newline="") as stream:
            yield stream
        return
    target = Path(path).resolve()
    temporary_path = target.with_name(f".mixtura-{uuid.uuid4().hex}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        stream = temporary_path.open("x", encoding="utf-8", newline="")
    except OSError as error:
        cause = "part of that path is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write {path}: {cause}.") from error
    try:
        with stream:
            if target.exists():
                shutil.copymode(target, temporary_path)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: FilePath, text: str, *, inputs: Iterable[FilePath | None] = ()) -> None:
    """Write `text` as UTF-8, atomically."""
    with open_atomic(path, inputs=inputs) as stream:
        stream.write(text)


def write_new_file(content: bytes, path: Path) -> None:
    """Write `content` through to the disk, at a `path` that no reader knows yet."""
    with path.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def write_csv(
    path: FilePath, table: pd.DataFrame | Iterable[pd.DataFrame], *, inputs: Iterable[FilePath | None] = ()
) -> None:
    """Write a DataFrame, or chunks of one, without its index, atomically.

    Numbers keep every digit and missing cells are empty. Text stays as typed, except that what a spreadsheet
    would run as a formula gets an apostrophe before it.
    """
    write_marked(path, format_csv(table), inputs=inputs)


def write_marked(path: FilePath, chunks: Iterable[str], *, inputs: Iterable[FilePath | None] = ()) -> None:
    """Write the text of a CSV file, atomically, with a byte-order mark unless it is all ASCII."""
    with open_atomic(path, inputs=inputs) as stream:
        # Any chunk may require the mark, so the text is buffered on the target's file system.
        directory = Path(stream.name).parent if Path(stream.name).is_file() else None
        with tempfile.TemporaryFile("w+", encoding="utf-8", newline="", dir=directory) as buffer:
            is_ascii = True
            for chunk in chunks:
                buffer.write(chunk)
                is_ascii &= chunk.isascii()
            buffer.seek(0)
            stream.write("" if is_ascii else _BYTE_ORDER_MARK)
            shutil.copyfileobj(buffer, stream)


def encode_csv(table: pd.DataFrame) -> bytes:
    """The content of the file that `write_csv` writes."""
    text = "".join(format_csv(table))
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def format_csv(table: pd.DataFrame | Iterable[pd.DataFrame]) -> Iterator[str]:
    """The text that `write_csv` writes, in chunks."""
    names = None
    for chunk in [table] if isinstance(table, pd.DataFrame) else table:
        if names is None:
            names = list(chunk.columns)
            yield ",".join(_escape_cells([str(name) for name in names])) + "\n"
        if list(chunk.columns) != names:
            raise InputError(f"A chunk has the columns {list(chunk.columns)}, but the first had {names}.")
        step = max(_MIN_CHUNK_ROWS, _CHUNK_CELLS // max(1, len(names)))
        for start in range(0, len(chunk), step):
            columns = [column for _, column in chunk.iloc[start : start + step].items()]
            yield _join_cells(parallel_map(_format_column, columns))


def format_matrix_csv(header: list[str], names: list[str], values: Floats) -> Iterator[str]:
    """As `format_csv`, for named rows of numbers that are too wide to be written by columns."""
    yield ",".join(_escape_cells(header)) + "\n"
    for name, row in zip(_escape_cells(names), values, strict=True):
        yield f"{name},{','.join(map(str, row.tolist()))}\n"


def _join_cells(columns: list[pa.Array]) -> str:
    """A line of text for each row of `columns`."""
    lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
    if isinstance(lines, pa.ChunkedArray):
        lines = lines.combine_chunks()
    if len(columns) == 1:  # a lone empty cell is quoted, or readers would skip its row as a blank line
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)
    return pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py() + "\n"


def _format_column(column: pd.Series) -> pa.Array:
    """The CSV text of each cell, null where missing.

    Arrow's own CSV writer quotes either all text or none, and writes the float 1.0 as the integer 1.
    """
    if column.dtype == "category":
        codes = column.cat.codes.to_numpy()
        return _format_column(column.cat.categories.to_series()).take(pa.array(codes, mask=codes < 0))
    if column.dtype.kind in "iu":
        return pa.array(column).cast(pa.string())
    if column.dtype == np.float64 and (text := _format_probabilities(column.to_numpy())) is not None:
        return text
    if column.dtype.kind == "f":
        text = pa.array(column).cast(pa.string())
        is_integer = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        if not pc.any(is_integer).as_py():
            return text
        return pc.binary_join_element_wise(text, pa.array(["", ".0"]).take(is_integer.cast(pa.int8())), "")
    if not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).map(str, na_action="ignore").astype("str")
    text = pa.array(column).cast(pa.string())
    if not pc.any(pc.match_substring_regex(text, _MAY_NEED_ESCAPING)).as_py():
        return text
    return pa.array(_escape_cells(text.fill_null("").to_pylist()), pa.string())


def _format_probabilities(values: Floats) -> pa.Array | None:
    """Numbers from 0 to 1 with at most six decimals, by table lookup, or None if there is any other value."""
    if not ((values >= 0) & (values <= 1)).all():
        return None
    millionths = np.rint(values * 1e6).astype(np.int32)
    if not (millionths / 1e6 == values).all():
        return None
    high, low = np.divmod(millionths, 1000)
    heads, tails = _make_digit_tables()
    return pa.array(np.strings.add(heads.take(2 * high + (low > 0)), tails.take(low))).cast(pa.string())


@cache
def _make_digit_tables() -> tuple[np.ndarray, np.ndarray]:
    """Each thousandth without and with trailing zeros ("0.5", "0.500"), and the next three digits without them."""
    heads = [(str(value), f"{value:.3f}") for value in np.arange(1001) / 1000]
    return np.array(heads, "S").ravel(), np.array([f"{digits:03}".rstrip("0") for digits in range(1000)], "S")


def _escape_cells(cells: list[str]) -> list[str]:
    """`cells` with an apostrophe before each formula, and in quotation marks where CSV needs them."""
    escaped = (cell if _SIGNED_NUMBER.fullmatch(cell) else _FORMULA.sub(r"\1'", cell) for cell in cells)
    return ['"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell for cell in escaped]
