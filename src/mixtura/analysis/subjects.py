"""The table of a growth mixture, which has a row for each visit, reduced to one for each subject."""

from typing import NamedTuple

import pandas as pd

from mixtura.distributions.growth import Growth
from mixtura.distributions.subject_model import SubjectModel, Visits
from mixtura.schema.names import match_required_names
from mixtura.schema.schema import Schema
from mixtura.schema.subjects import average_subjects
from mixtura.schema.table import Table


class SubjectData(NamedTuple):
    """The `distribution`, its `model` of these data, and the visits: as `Schema.prepare` gives them, and encoded."""

    distribution: Growth
    model: SubjectModel
    frame: pd.DataFrame
    visits: Visits


def group_visits(table: Table, frame: pd.DataFrame, schema: Schema, subject: str) -> tuple[Table, Visits]:
    """`table` with a row for each subject, and the visits, whose prepared columns are in `frame`."""
    (subject,) = match_required_names([subject], table.names)
    subjects = average_subjects(table, subject)
    return subjects, Visits.from_columns(schema.encode(frame), table.data[subject].array)


def summarize_subjects(table: Table, frame: pd.DataFrame, model: SubjectModel) -> tuple[Table, pd.DataFrame]:
    """`table` and its prepared `frame` as a fitted `model` takes them."""
    subjects, visits = group_visits(table, frame, model.schema, model.subject)
    return subjects, pd.DataFrame(model.summarize(visits))
