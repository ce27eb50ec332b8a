"""Rules that leave a column of a file out of a fit, from its name and its values."""

import re

import numpy as np
import pandas as pd

from mixtura.runtime.arrays import Floats
from mixtura.schema.inference import MAX_SCALE_POINTS, is_item
from mixtura.schema.names import is_identifier_name, is_nameless, split_words
from mixtura.schema.schema import Exclusion, Kind
from mixtura.schema.table import Table, sample_cells

MAX_TEXT_CATEGORIES = 30  # text with more distinct values is an item only on request
MAX_ROW_NUMBER_SPAN = 3  # times the number of rows, as after the deletion of some

_SUBJECT_WORDS = frozenset(["subject", "participant", "patient", "respondent"])
_IDENTIFYING_WORDS = re.compile(
    "(case|code|id|idx|index|key|no|nr|num|number|obs|participant|patient|record|respondent|row"
    "|rownames|sample|seqn|serial|subj|subject| )+"
)
# A compound such as FAMID or idschool, but no word such as acid, lipid or idle.
_IDENTIFIER_COMPOUND = re.compile(
    r"(?!.*(ac|lip|flu|qu|val|hum|cov|[aeo]|br|gr|sol|rap|orb|am|\b[bkm])id$).*id|id (?!score).+"
    r"|id(no|num|nr|code|school|class|stud|pers|hh).*"
)
_SAMPLING_UNIT_NAME = re.compile(r"(sdmv|var|v)?(psu|stra|strata|stratum)")  # of a survey's design
_MIN_LONG_IDENTIFIER = 1e15
_POSTAL_WORDS = frozenset(["zip", "zipcode", "postcode", "postal", "phone", "telephone"])
_DATE_WORDS = frozenset(["date", "datum", "fecha", "timestamp", "datetime", "dob", "birthdate"])
_EVENT_WORDS = frozenset(["day", "time", "visit", "start", "end", "created", "birth", "admission"])
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,4}([-/.])\d\d?\2\d{1,4}|\d{4}-[01]\d"
_DAY_IN_WORDS = rf"(?:\d\d?[ -])?{_MONTH}[ -](?:\d\d?,? )?\d{{2,4}}"
_TIME = r"\d\d?:\d\d(:[\d.]+)?( ?[ap]m)?"
_DATE_TEXT = re.compile(rf"({_DAY}|{_DAY_IN_WORDS})([ T].*)?|{_TIME}", re.I)


def infer_role(table: Table, name: str) -> Kind | Exclusion:
    """The reason to leave the column `name` out by default, or else its kind."""
    column = table.data[name]
    if is_identifier_name(name) or name in table.index_names:
        return Exclusion.IDENTIFIER if column.count() else Exclusion.EMPTY
    if name in table.row_number_names:
        return Exclusion.ROW_NUMBER
    if column.dtype.kind in "iu" and column.min() >= _MIN_LONG_IDENTIFIER and column.is_unique:
        return Exclusion.IDENTIFIER
    if column.dtype.kind in "iuf":
        cells = column.to_numpy(dtype=float)
        exclusion = _find_numeric_exclusion(cells[~np.isnan(cells)], name, name == table.data.columns[0])
        return exclusion or (Kind.ITEM if is_item(cells) else Kind.MEASUREMENT)
    # Numbers with an invalid cell are a measurement, whose conversion then reports that cell.
    return _find_text_exclusion(table, name) or (
        Kind.MEASUREMENT if table.has_invalid_numbers(name) else Kind.ITEM
    )


def _find_text_exclusion(table: Table, name: str) -> Exclusion | None:
    column = table.data[name].dropna()
    if column.empty:
        return Exclusion.EMPTY
    if column.dtype.kind in "mM":
        return Exclusion.DATE
    distinct_count = column.nunique()
    if distinct_count == 1 and len(table.data) > 1:
        return Exclusion.CONSTANT
    sample = sample_cells(column)
    if 10 * sum(bool(_DATE_TEXT.fullmatch(cell)) for cell in sample) >= 8 * len(sample):
        return Exclusion.DATE
    words = set(split_words(name))
    is_nearly_unique = 10 * distinct_count >= 9 * len(column)
    if words & _POSTAL_WORDS or (is_nearly_unique and _IDENTIFYING_WORDS.fullmatch(" ".join(words))):
        return Exclusion.IDENTIFIER
    if table.has_invalid_numbers(name):
        return None
    max_categories = min(MAX_TEXT_CATEGORIES, max(MAX_SCALE_POINTS, len(column) // 2))
    if not is_nearly_unique and distinct_count <= max_categories:
        return None
    is_short = max(cell.count(" ") for cell in sample) <= 3 and 2 * len(column) > len(table.data)
    if (is_nearly_unique and is_short) or all(map(str.isdecimal, sample)):
        return Exclusion.IDENTIFIER
    return Exclusion.FREE_TEXT


def _find_numeric_exclusion(values: Floats, name: str, is_first: bool) -> Exclusion | None:
    if not values.size:
        return Exclusion.EMPTY
    low, high = values.min(), values.max()
    if low == high and len(values) > 1:
        return Exclusion.CONSTANT
    words = split_words(name)
    if _DATE_WORDS.intersection(words) and low > 10_000:  # a spreadsheet's serial days, or seconds
        return Exclusion.DATE
    if _EVENT_WORDS.intersection(words) and low > 36_500 and high < 55_000:  # serial days of 2000 to 2050
        return Exclusion.DATE
    if not all(np.array_equal(part, np.rint(part)) for part in (values[:100], values)):
        return None
    if _POSTAL_WORDS.intersection(words) and low > 99:
        return Exclusion.IDENTIFIER
    if _SAMPLING_UNIT_NAME.fullmatch("".join(words)):
        return Exclusion.IDENTIFIER
    distinct_count = len(pd.unique(values))
    if distinct_count > MAX_SCALE_POINTS and low >= 0 and _IDENTIFIER_COMPOUND.fullmatch(" ".join(words)):
        return Exclusion.IDENTIFIER
    if distinct_count == len(values) > 1:
        is_increasing = bool(np.all(values[1:] > values[:-1]))
        if is_row_numbering(name, len(values), high - low + 1, is_increasing, is_first):
            return Exclusion.ROW_NUMBER
        # Numbers that run consecutively within each site or school: 101, 102, ..., 201, 202, ...
        if len(values) >= 20 and np.mean(np.diff(np.sort(values)) == 1) >= 0.75:
            return Exclusion.IDENTIFIER
    if 10 * distinct_count >= 9 * len(values) and _IDENTIFYING_WORDS.fullmatch(" ".join(words)):
        return Exclusion.IDENTIFIER
    if distinct_count > MAX_SCALE_POINTS and " ".join(words) in _SUBJECT_WORDS:
        return Exclusion.IDENTIFIER  # with several rows for each subject
    return None


def is_row_numbering(name: str, count: int, span: float, is_increasing: bool, is_first: bool) -> bool:
    """Whether `count` distinct integers, in a range of `span` integers, number the rows."""
    if span == count and count >= (5 if is_increasing else 20):
        return True
    has_few_gaps = count >= 20 and span <= MAX_ROW_NUMBER_SPAN * count
    return is_first and has_few_gaps and (is_increasing or is_nameless(name))
