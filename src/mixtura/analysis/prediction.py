"""A saved model, ready to assign the rows of a table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mixtura.analysis.assignment import Assigner, iter_row_slices, make_cluster_names
from mixtura.assessment.ranges import ColumnRange, check_ranges, derive_ranges
from mixtura.errors import InputError
from mixtura.io.models import StoredEstimator, load_parts
from mixtura.io.roles import decide_roles
from mixtura.mixture.discriminant.classifier import DiscriminantModel
from mixtura.mixture.fitted import FittedMixture
from mixtura.runtime.arrays import Integers
from mixtura.schema.categories import format_category
from mixtura.schema.names import find_name, format_list, is_identifier_name, match_required_names
from mixtura.schema.schema import Kind, Schema
from mixtura.schema.table import Table
lazy from mixtura.analysis.result import AnalysisResult
lazy from mixtura.analysis.subjects import summarize_subjects


class NewRows(NamedTuple):
    """A checked `table` and its prepared `data`, which of a streamed table is a sample."""

    schema: Schema
    table: Table
    data: pd.DataFrame

    def iter_parts(self) -> Iterator[tuple[Table, pd.DataFrame]]:
        for part in self.table.iter_parts():
            yield part, self.data if part is self.table else self.schema.prepare(part)[self.data.columns]


@dataclass(frozen=True, eq=False)
class Predictor:
    """A model with what is known of its columns: their number, their `names`, and the `schema` of the fit.

    A model that was saved from Python has no schema, and no names if it was fitted on an array.
    Without stored `ranges`, they are derived from the model and the `fitted` attributes of its estimator.
    """

    assigner: Assigner
    n_columns: int
    names: tuple[str, ...] | None
    schema: Schema | None
    ranges: dict[str, ColumnRange] | None
    fitted: dict[str, Any]

    @classmethod
    def load(cls, path: Path) -> Predictor:
        parts = load_parts(path, build=False)
        if isinstance(parts["model"], StoredEstimator):
            parts = parts["model"].fitted.get("_parts", parts)
        return cls.from_parts(parts)

    @classmethod
    def from_parts(cls, parts: dict[str, Any]) -> Predictor:
        """`parts` are those of a model file, as `load_parts` gives them without `build`."""
        saved = parts["model"]
        model = get_predictor(saved)
        if model is None:
            raise InputError(
                "The model is a tree, which has no rule for new rows. Fit a mixture or k-means instead."
            )
        fitted = saved.fitted if isinstance(saved, StoredEstimator) else {"n_features_in_": model.n_columns}
        if is_classifier := isinstance(model, DiscriminantModel):
            cluster_names = tuple(map(str, model.classes.tolist()))
        else:
            cluster_names = parts.get("names") or make_cluster_names(model.n_clusters)
        names = tuple(fitted["feature_names_in_"]) if "feature_names_in_" in fitted else None
        assigner = Assigner(model, cluster_names, parts.get("groups"), is_classifier)
        if assigner.subject_model:
            names = assigner.subject_model.schema.names
        ranges = None
        if "ranges" in parts:
            ranges = {name: ColumnRange(*figures) for name, figures in parts["ranges"].items()}
        return cls(assigner, fitted["n_features_in_"], names, parts.get("roles"), ranges, fitted)

    def read_rows(self, table: Table, extrapolate: bool, override: str = "extrapolate=True") -> NewRows:
        """Check `table`. Unless `extrapolate`, other units than the fitted ones are an error that names `override`."""
        schema, data = self.prepare(table)
        checked = data
        if covariates := self.assigner.covariate_schema:
            covariates.reject_new_codes(table)
            checked = data.assign(
                **{name: column.array for name, column in covariates.prepare(table).items()}
            )
        if not extrapolate:
            ranges = self.ranges
            if ranges is None:
                ranges = derive_ranges(self.assigner.model, self.fitted, list(checked.columns))
            check_ranges(checked, ranges, f"Convert them, or give {override} if they are right.")
        return NewRows(schema, *self.reduce_rows(table, data))

    def assign_parts(self, table: Table, extrapolate: bool) -> Iterator[tuple[Integers, Any]]:
        """`Assigner.assign` for consecutive chunks of `table`."""
        for part, data in self.read_rows(table, extrapolate).iter_parts():
            covariates = self.assigner.read_covariates(part)
            for rows in iter_row_slices(len(data)):
                yield self.assigner.assign(data.iloc[rows], covariates[rows])

    def reduce_rows(self, table: Table, data: pd.DataFrame) -> tuple[Table, pd.DataFrame]:
        """`table` and its prepared `data`, for a growth mixture with a row for each subject."""
        model = self.assigner.subject_model
        return summarize_subjects(table, data, model) if model else (table, data)

    def prepare(self, table: Table) -> tuple[Schema, pd.DataFrame]:
        """The schema with the identifier columns of `table`, and the prepared columns in the model's order."""
        names, notes = self.names or self._select_names_by_position(table), []
        if self.names is None:
            notes.append(
                f"The model does not know its columns' names, so it is given {format_list(names)} in this order."
            )
        schema = self.schema or self._build_schema(names)
        saved = (find_name(name, table.names) for name in schema.identifiers)
        detected = (name for name in table.names if is_identifier_name(name) and not find_name(name, names))
        identifiers = list(dict.fromkeys(filter(None, [*saved, *detected])))
        if model := self.assigner.subject_model:
            identifiers = match_required_names([model.subject], table.names)
        schema = replace(
            schema,
            identifiers=tuple(identifiers),
            left_out=(),
            warnings=tuple(notes),
        )
        schema.reject_new_codes(table)
        return schema, schema.prepare(table)[list(names)]

    def _select_names_by_position(self, table: Table) -> tuple[str, ...]:
        if len(table.names) == self.n_columns:
            return tuple(table.names)
        used = decide_roles(table).names
        if len(used) != self.n_columns:
            raise InputError(
                f"The model has {self.n_columns} columns and does not know their names, but the file has "
                f"{len(used)} that could be used: {format_list(used)}."
            )
        return tuple(name for name in table.names if name in used)

    def _build_schema(self, names: tuple[str, ...]) -> Schema:
        model = self.assigner.model
        if not isinstance(model, FittedMixture):
            return Schema.from_names(names)
        categories = [
            list(map(format_category, column.categories)) if column.kind is Kind.ITEM else None
            for column in (model.subject_model or model).schema.columns
        ]
        return Schema.from_categories(categories, names)


def collect_model_parts(result: AnalysisResult) -> dict[str, Any]:
    """All that a `Predictor` needs of `result`, by the names of a model file's parts."""
    return {
        "model": result.estimator,
        "roles": result.inputs.schema,
        "groups": result.assigner.groups,
        "ranges": result.ranges,
        "names": result.names if result.numbered else None,
    }


def get_predictor(saved: Any) -> Any:
    """The `FittedMixture` or `KMeansModel` of a `StoredEstimator` or a `Mixture`. None for a tree."""
    return saved.predictor if isinstance(saved, StoredEstimator) else saved.fitted
