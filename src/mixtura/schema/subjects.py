"""Repeated measures: tables with several rows for each subject."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from mixtura.errors import InputError
from mixtura.schema.names import split_words
from mixtura.schema.table import Table

# Repeated values of another identifier, such as school_id, mean that the subjects are nested, not remeasured.
_SUBJECT_NAME = re.compile(
    r"(id)?(subj|subject|usubj|participant|patient|person|respondent|individual|child|student|animal|user"
    r"|customer)(id|no|nr|number|code)?|(record|case|p|pt|resp)?id"
)
_MIN_SUBJECTS = 8  # fewer values are more likely to be groups
_MIN_ROWS_PER_SUBJECT = 1.25


def reject_repeated_measures(table: Table, names: Iterable[str]) -> None:
    """Raise InputError if one of the columns `names` identifies subjects that have several different rows."""
    for name in names:
        if not _SUBJECT_NAME.fullmatch("".join(split_words(name))):
            continue
        subjects = table.data[name].dropna()
        subject_count = subjects.nunique()
        min_row_count = _MIN_ROWS_PER_SUBJECT * subject_count
        if subject_count < _MIN_SUBJECTS or len(subjects) < min_row_count:
            continue
        if len(table.data.loc[subjects.index].drop_duplicates()) >= min_row_count:
            raise InputError(
                f"Column {name!r} has {subject_count:,} subjects in {len(subjects):,} rows, so these are repeated "
                f"measures, and one subject could fall into several clusters. Give --subject {name!r} to cluster "
                f"the subjects, or --ignore {name!r} to cluster the rows anyway."
            )


def average_subjects(table: Table, subject: str) -> Table:
    """One row for each value of `subject`: the mean of each numeric column, and the mode of any other."""
    subjects = table.data[subject]
    if subjects.hasnans:
        row = table.get_row_number(int(subjects.isna().argmax()))
        raise InputError(f"Row {row} has no value in the --subject column {subject!r}.")
    indices, _ = pd.factorize(subjects)

    def aggregate_column(column: pd.Series) -> pd.Series:
        groups = column.groupby(indices)
        if groups.nunique().max() <= 1:  # the mean of equal values may differ from them by rounding
            return groups.first()
        if column.dtype.kind in "iuf":
            return groups.mean()
        return groups.agg(lambda cells: cells.mode().get(0)).astype(column.dtype)

    first_indices = np.unique(indices, return_index=True)[1]
    return replace(
        table,
        data=pd.DataFrame({name: aggregate_column(column) for name, column in table.data.items()}),
        rows=np.array([table.get_row_number(index) for index in first_indices]),
        codes={name: aggregate_column(column) for name, column in table.codes.items()},
        verbatim={},
    )
