"""The `X` of a growth mixture, which has a row for each visit, while the model has one for each subject."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mixtura.distributions.growth import Growth
from mixtura.distributions.subject_model import SubjectModel, Visits, number_subjects
from mixtura.errors import InputError
from mixtura.estimators.validation import get_frame_names, select_columns
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Floats, Integers, as_weights
from mixtura.runtime.sources import is_streamed
from mixtura.schema.frames import ColumnArray, holds_numbers, split_columns
from mixtura.schema.inference import infer_schema


def _read_columns(X: Any, names: Sequence[Any]) -> dict[str, ColumnArray]:
    if is_streamed(X) or not get_frame_names(X):
        raise InputError(
            f"Growth needs X to be a DataFrame in memory with named columns, not {type(X).__name__}."
        )
    return dict(zip(names, split_columns(select_columns(X, list(names)))[1], strict=True))


def infer_subject_model(X: Any, growth: Growth) -> tuple[SubjectModel, Visits]:
    columns = _read_columns(X, growth.columns)  # type: ignore[arg-type]
    identifiers = columns.pop(growth.subject)
    items = growth.select_items(list(map(holds_numbers, columns.values())))
    schema, values = infer_schema(select_columns(X, list(columns)), items)
    visits = Visits.from_columns(values, identifiers)
    return growth.build_subject_model(schema, visits), visits


def encode_visits(X: Any, model: SubjectModel, unseen: Any) -> Visits:
    identifiers = _read_columns(X, [model.subject])[model.subject]
    values = model.schema.encode(select_columns(X, list(model.schema.names)), unseen=unseen)
    return Visits.from_columns(values, identifiers)


def reduce_columns(X: Any, subject: str, names: Sequence[str]) -> pd.DataFrame:
    """Each subject's one value in the columns `names`, which may be missing in some of its rows."""
    columns = _read_columns(X, list(dict.fromkeys([subject, *names])))
    subjects = number_subjects(columns[subject])
    return pd.DataFrame({name: _take_constant(columns[name], subjects, f"Column {name!r}") for name in names})


def reduce_weights(X: Any, subject: str, sample_weight: ArrayLike | None) -> Floats | None:
    """Each subject's weight, which all of its rows must have."""
    if sample_weight is None:
        return None
    subjects = number_subjects(_read_columns(X, [subject])[subject])
    return _take_constant(as_weights(sample_weight, len(subjects)), subjects, "sample_weight").to_numpy()


def _take_constant(values: Any, subjects: Integers, label: str) -> pd.Series:
    groups = pd.Series(values).groupby(subjects)
    if (varies := groups.nunique().to_numpy() > 1).any():
        raise InputError(
            f"{label} must have one value for each subject, but varies within that of row "
            f"{varies[subjects].argmax()} (counted from 0)."
        )
    return groups.first()


def draw_visits(
    model: FittedMixture, visits: Visits, n_copies: int, rng: np.random.Generator
) -> tuple[Any, Integers]:
    """Copies of `visits` with new responses and a last column that numbers the subjects, and each one's component."""
    fitted: Any = model.distributions[0]
    n_subjects = visits.subjects.max() + 1
    subjects = np.add.outer(n_subjects * np.arange(n_copies), visits.subjects).ravel()
    labels = rng.choice(model.n_components, n_copies * n_subjects, p=model.weights)
    values = fitted.draw_visits(Visits(np.tile(visits.values, (n_copies, 1)), subjects), labels, rng)
    return np.column_stack([fitted.subject_model.schema.decode(values), subjects]), labels
