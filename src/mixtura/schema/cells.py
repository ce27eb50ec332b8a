"""Parsing of one cell's text: a number with either decimal mark, a missing value, or a word."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

MISSING = frozenset(
    ["", "NA", "N/A", "n/a", "N/a", "n.a.", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "#N/A", ".", "?"]
)
CODE_PATTERN = r"0[0-9]+|[0-9]{16,}"  # digits that a number would lose: 007, or more than a float holds
SPREADSHEET_ERROR_PATTERN = r"#[¡¿]?[A-ZÀ-Ü][A-ZÀ-Ü/0_]+[!?]|#N/[AD]|#NV|Err:5[0-9][0-9]"
# Among words these can be answers (None, Mild, Severe; + and -), so they are missing only among numbers.
_MISSING_AMONG_NUMBERS = re.compile(
    rf"[-–—]+|\.\.+|\*+|\.[a-z]|na|n/a|nan|null|none|missing|\\n|{SPREADSHEET_ERROR_PATTERN}", re.I
)

_TYPOGRAPHY = str.maketrans("−–－０１２３４５６７８９．\u00a0\u202f\u2009’", "---0123456789.   '")
# A unit of one letter needs a space before it, since 4g and 2m may be labels.
_UNIT = re.compile(
    r"(?<![^+-])[$€£¥] ?| ?([%$€£¥]|°[CF]|[kcm]m|[km]g|m[lLs]|min|lbs?|yrs?|years?|bpm|mmHg|USD|EUR|GBP)$| [mglLsh]$"
)
_QUALIFIED_NUMBER = re.compile(r"[(<>~≤≥] ?[0-9.,]+\)?|[0-9.,]+-")  # <0.01, and accountants' (12) and 12-


def _compile_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    integer_part = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '][0-9]{{3}})+)"
    digits = rf"(?:{integer_part}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return re.compile(rf"[+-]?(?:{digits}(?:e[+-]?[0-9]+)?|inf|infinity)", re.I)


_NUMBER = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_TO_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def parse_number(cell: str, decimal: str) -> float | None:
    """The value of a stripped cell under the decimal mark "." or ",", or None if it is no number."""
    if not _NUMBER[decimal].fullmatch(cell):
        cell = _UNIT.sub("", cell.translate(_TYPOGRAPHY), count=1)
        if not _NUMBER[decimal].fullmatch(cell):
            return None
    return float(cell.translate(_TO_PYTHON[decimal]))


def parse_any_number(cell: str) -> float | None:
    """The value under a decimal point, or else under a decimal comma."""
    value = parse_number(cell, ".")
    return parse_number(cell, ",") if value is None else value


def is_number(cell: str) -> bool:
    return parse_any_number(cell) is not None


def get_unit(cell: str) -> str:
    """The percent sign, currency or common unit on a number, if any."""
    match = _UNIT.search(cell.translate(_TYPOGRAPHY))
    return re.sub("(?<=lb|yr|ar)s$", "", match[0].strip()) if match else ""


def is_missing_number(cell: str) -> bool:
    return cell in MISSING or _MISSING_AMONG_NUMBERS.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    return not is_number(cell) and not is_missing_number(cell)


def is_mostly_numeric(cells: Collection[str]) -> bool:
    """Whether there are numbers, such as 12 or <0.01, and at least as many as words."""
    number_count = 0
    max_word_count = len(cells)  # each cell may be a word until it is examined
    for cell, count in Counter(cells).items():
        if _NUMBER["."].fullmatch(cell) or is_number(cell) or _QUALIFIED_NUMBER.fullmatch(cell):
            number_count += count
            max_word_count -= count
        elif is_missing_number(cell):
            max_word_count -= count
        if number_count >= max(max_word_count, 1):
            return True
    return False


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells imply: 1,5 and 1.234,5 imply a comma, while 1,234 and 12 imply neither."""
    balance = sum(
        (parse_number(cell, ".") is None) - (parse_number(cell, ",") is None)
        for cell in cells
        if "." in cell or "," in cell
    )
    return "," if balance > 0 else "." if balance < 0 else None
