"""The conventions of survey tools' exports: metadata columns and checkboxes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import pandas as pd

from mixtura.schema.categories import has_one_answer
from mixtura.schema.names import split_words
from mixtura.schema.table import Table

# The patterns match a name in lower case without punctuation. A specific name is metadata in any table.
_SPECIFIC_METADATA = re.compile(
    # Qualtrics
    r"location(latitude|longitude|accuracy)|durationinseconds|ipaddress|recipient(firstname|lastname|email)"
    r"|external(data)?reference|distributionchannel|userlanguage|response(set|type)|recordeddate"
    r"|q(recaptchascore|totalduration|relevantid.*)|.+(firstclick|lastclick|pagesubmit)"
    # SurveyMonkey, LimeSurvey
    r"|collectorid|customdata\d*|submitdate|datesubmitted|lastpage|startlanguage|ipaddr|refurl|interviewtime"
    # REDCap, SoSci Survey, KoboToolbox and ODK
    r"|redcap.+|questnnr|maxpage|missrel|timersi|degtime|lastdata|qviewer|mailsent"
    r"|submissiontime|validationstatus|submittedby|formversion|reviewstate|deviceid"
)
# These are metadata only beside a specific name: elsewhere, "status" or "progress" is a variable.
_GENERIC_METADATA = re.compile(
    r"status|progress|finished|seed|token|mode|ref|serial|missing|time(\d{3}|sum)|totaltime|grouptime.*"
    r"|.+clickcount|(first|last)name|email(address)?|index|version|attachments(present|expected)|edits"
)
# These are metadata only beside a questionnaire's items: elsewhere, a location or a duration is a variable.
_PARADATA = re.compile(
    r"(gps|geo|location)?(lat|latitude|lon|long|lng|longitude)|gps(altitude|accuracy|precision)"
    r"|((survey|interview|response|total)?duration|(survey|interview|completion|elapsed)time|time(taken|spent|elapsed))"
    r"(in)?(ms|s|secs?|seconds|mins?|minutes)?"
)
_MIN_QUESTIONNAIRE_ITEMS = 3
_FORM_STATUSES = frozenset([0, 1, 2, "Incomplete", "Unverified", "Complete"])
_CHECK_MARKS = frozenset(["x", "y", "yes", "true", "checked", "selected", "ticked", "✓", "✔"])
_UNCHECKED_MARKS = ("0", "no", "n", "false", "unchecked")
_MAX_CHECKED_SHARE = 0.8  # a column that is filled more often may be a constant with missing values
_MAX_OPTION_NUMBER = 50


def find_metadata_columns(table: Table) -> list[str]:
    """The columns that a survey tool adds about each response, such as its duration and location."""
    keys = {name: "".join(split_words(name)) for name in table.names}
    metadata = [name for name, key in keys.items() if _SPECIFIC_METADATA.fullmatch(key)]
    if metadata or {"responseid", "startdate"} <= set(keys.values()):
        metadata += [name for name, key in keys.items() if _GENERIC_METADATA.fullmatch(key)]
    if metadata or {"recordid", "studyid"} & set(keys.values()):  # REDCap ends each form with its status
        metadata += [
            name
            for name in table.names
            if re.fullmatch(r".+_complete|Complete\?( \(\d+\))?", name)
            and _FORM_STATUSES.issuperset(table.data[name].dropna().unique())
        ]
    return metadata


def find_paradata_columns(measurements: Sequence[str], item_count: int) -> list[str]:
    """The `measurements` of a response's location and duration, if the items outnumber the other ones."""
    paradata = [name for name in measurements if _PARADATA.fullmatch("".join(split_words(name)))]
    is_questionnaire = item_count >= _MIN_QUESTIONNAIRE_ITEMS and item_count > len(measurements) - len(
        paradata
    )
    return paradata if is_questionnaire else []


def find_checkboxes(table: Table, names: Sequence[str]) -> list[str]:
    """Those of `names` that hold one mark where a box was checked, and are blank where it was not."""
    marks = {
        name: column.dropna().iloc[0]
        for name, column in table.data[list(names)].items()
        if column.hasnans and has_one_answer(column)
    }
    candidates = {
        name for name, mark in marks.items() if isinstance(mark, str) or mark in range(1, _MAX_OPTION_NUMBER)
    }
    checkboxes = []
    for is_candidate, run in groupby(table.names, candidates.__contains__):
        if not is_candidate:
            continue
        is_checked = table.data[list(run)].notna()
        # The options of one question are adjacent, and are not all blank in the same rows.
        is_question = (is_checked.any(axis=1) & ~is_checked.all(axis=1)).any()
        if is_checked.mean().min() <= _MAX_CHECKED_SHARE:
            checkboxes += [
                name for name in is_checked if is_question or str(marks[name]).casefold() in _CHECK_MARKS
            ]
    return checkboxes


def convert_checkboxes(table: Table, names: Iterable[str]) -> Table:
    """`table` with 1 for a checked box and 0 for a blank one in the columns `names`."""
    converted = {name: _is_checked(table.data[name]).astype(np.int64) for name in names}
    if not converted:
        return table
    codes = {name: column for name, column in table.codes.items() if name not in converted}
    return replace(table, data=table.data.assign(**converted), codes=codes)


def _is_checked(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "iuf":
        return column.fillna(0) != 0
    # Another file may write 0 or "no" for a blank, but "No" can also be the only mark: the option's own text.
    is_unchecked = column.str.casefold().isin(_UNCHECKED_MARKS) & (column.nunique() > 1)
    return column.notna() & ~is_unchecked
