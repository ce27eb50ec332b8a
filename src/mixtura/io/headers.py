"""Headers of several rows: units, question texts, column types, and the two rows of a grid question."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

from mixtura.schema.cells import MISSING, is_mostly_numeric, is_number, is_word

type Row = list[str]

_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[%°/²³].*|units?|[kcmµμnd]?[gmls]|mins?|h|years?|days?|mmhg|bpm|[$€£]|:?-+:?|usd|eur",
    re.I,
)
_COLUMN_TYPE = re.compile(
    r"[cdst]|continuous|discrete|string|time|numeric|number|int(eger)?|float|double|text|date|nominal|ordinal"
    r"|categorical|factor|character|bool(ean)?|<(dbl|chr|int|fct|lgl)>",
    re.I,
)
_COLUMN_FLAGS = frozenset(["", "class", "c", "meta", "m", "ignore", "i", "weight", "w"])  # Orange's third row
_PLACEHOLDERS = ("", "Response", "Open-Ended Response")  # SurveyMonkey's second row under a plain question
_MAX_SUBHEADER_ROWS = 3
_MIN_BODY_ROWS = 8


def count_subheader_rows(rows: Sequence[Row], numeric: list[int]) -> int:
    """The number of `rows` that continue the header above them. `numeric` indexes the columns of numbers."""
    for count, row in enumerate(rows[:_MAX_SUBHEADER_ROWS], 1):
        if is_import_id_row(row):
            return count
    if rows and _is_type_row(rows[0], rows[2:]):
        return 2 if len(rows) > 1 and _COLUMN_FLAGS.issuperset(rows[1]) else 1
    body = [row for row in rows[_MAX_SUBHEADER_ROWS:] if any(row)]
    count = 0
    while count < min(_MAX_SUBHEADER_ROWS, len(rows)) and (
        _is_unit_row(rows[count], rows[count + 1 :], numeric) or _is_label_row(rows[count], body)
    ):
        count += 1
    return count


def is_import_id_row(row: Row) -> bool:
    """Whether `row` is the last header row of a Qualtrics export."""
    return bool(row) and re.match(r"""\{["']ImportId""", row[0]) is not None


def find_column_flags(subheader: Sequence[Row]) -> dict[int, str]:
    """The first letter of each flag in an Orange header (class, meta, ignore or weight), by column index."""
    if len(subheader) != 2 or not _COLUMN_FLAGS.issuperset(subheader[1]):
        return {}
    return {index: flag[0] for index, flag in enumerate(subheader[1]) if flag}


def _is_type_row(row: Row, body: Sequence[Row]) -> bool:
    """Whether most cells name a type that is not a value of their column. Orange may list categories instead."""
    type_count = 0
    for index, cell in enumerate(row):
        if cell and any(other[index : index + 1] == [cell] for other in body):
            return False
        type_count += bool(_COLUMN_TYPE.fullmatch(cell))
    return len(body) > 1 and type_count > 1 and 2 * type_count > len(row)


def _is_unit_row(row: Row, below: Sequence[Row], numeric: list[int]) -> bool:
    cells = [row[index] for index in numeric if index < len(row) and row[index]]
    if not cells or any(map(is_number, cells)) or any(cell in other for other in below for cell in cells):
        return False  # a marker that recurs below denotes a missing value
    nonempty = [cell for cell in row if cell not in MISSING]
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in nonempty) > len(nonempty)


def _is_label_row(row: Row, body: Sequence[Row]) -> bool:
    """Whether `row` has words that never recur above the columns of numbers or of a few repeated answers."""
    if len(body) < _MIN_BODY_ROWS or not any(map(is_word, row)):
        return False
    labels = []
    data_count = 0  # a column that was added later may be filled in this row too
    evidence = 0  # a word above numbers counts twice, since a rare answer can also be unique in its column
    for cell, column in zip(row, zip_longest(*body, fillvalue=""), strict=False):
        if not cell:
            continue
        is_numeric = is_mostly_numeric(column)
        if not is_numeric and 3 * len(set(column)) > len(column):
            continue
        if cell in column or (is_numeric and is_number(cell)):
            data_count += is_numeric or column.count(cell) > 1
        elif is_word(cell) and any(column):
            labels.append(cell)
            evidence += 2 if is_numeric else 1
    # One word throughout, such as "refused", is a respondent's.
    return (
        evidence >= 3
        and 5 * data_count <= len(labels)
        and (len(set(labels)) > 1 or labels[0] in _PLACEHOLDERS)
    )


def is_split_header(upper: Row, lower: Row) -> bool:
    """Whether each of two rows names columns that the other leaves blank, as above a grid of questions."""
    pairs = list(zip_longest(upper, lower, fillvalue=""))
    has_upper_name = any(above and below in _PLACEHOLDERS for above, below in pairs)
    has_lower_name = any(below and not above for above, below in pairs)
    return sum(map(bool, upper)) > 1 and has_upper_name and has_lower_name


def merge_header_rows(upper: Row, lower: Row) -> Row:
    """A name for each column: its cell in `lower`, after the question in `upper` if that cell is not unique."""
    pairs = list(zip_longest(upper, lower, fillvalue=""))
    question = ""
    counts = Counter(lower)
    names = []
    for above, below in pairs:
        question = above or question
        if below in _PLACEHOLDERS or (above and _UNIT.fullmatch(below)):
            names.append(above)
        else:
            names.append(below if counts[below] == 1 else f"{question} - {below}")
    return names
