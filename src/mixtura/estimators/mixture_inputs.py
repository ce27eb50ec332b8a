"""How a mixture estimator turns its `X` into encoded rows, covariates and outcomes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from mixtura.assessment.ranges import ColumnRange, check_ranges
from mixtura.distributions.base import Distribution
from mixtura.errors import InputError
from mixtura.estimators import auxiliary, base
from mixtura.estimators.validation import (
    feature_names,
    get_frame_names,
    select_columns,
    validate_rows,
    validate_table,
)
from mixtura.inference.auxiliary import AuxiliaryData
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.fitting import (
    check_distributions,
    infer_table_schema,
    list_discrete_columns,
    resolve_columns,
)
from mixtura.runtime.arrays import Floats, as_count
from mixtura.runtime.blocks import Rows
from mixtura.runtime.sources import as_rows, is_path
from mixtura.schema.schema import Kind, Schema
from mixtura.schema.weighting import Weighting, resolve_weights
lazy from mixtura.distributions.growth import Growth, SubjectGrowth
lazy from mixtura.estimators import subjects
lazy from mixtura.runtime.parquet import ParquetSource

type Prepared = tuple[Any, Schema, Sequence[Distribution]]


class MixtureInputs(base.Estimator):
    """`FiniteMixture` documents the parameters. The class attributes serve the presets, which do not take them."""

    distributions: Sequence[Distribution]
    density_: FittedMixture
    _covariate_ranges: dict[str, ColumnRange]  # a model file gives plain tuples
    covariates: Any = None
    outcomes: Any = None
    approach = "one-step"
    reference: int
    unseen = "error"
    _selects_columns = True

    def _get_growth(self) -> Growth | None:
        """The distribution, if it is a `Growth`. The presets have no `distributions`."""
        match vars(self).get("distributions"):
            case [Distribution(is_conditional=True) as distribution] if isinstance(distribution, Growth):
                return distribution
        return None

    def _prepare_fit(self, X: Any, sample_weight: ArrayLike | None) -> Prepared:
        """The encoded rows of `X`, their schema, and the distributions to fit."""
        distributions = self.distributions
        if self.covariates is not None or self.outcomes is not None:
            check_distributions(distributions)
            available = auxiliary.list_column_names(X)
            covariates, outcomes = self._resolve_auxiliary_names(available)
            distributions = auxiliary.exclude_columns(distributions, available, [*covariates, *outcomes])
        return self._encode_for(*_select_named_columns(X, distributions), sample_weight)

    def _prepare_subjects(self, X: Any, growth: Growth) -> Prepared:
        """`_prepare_fit` with a row for each subject."""
        model, visits = subjects.infer_subject_model(X, growth)
        self.feature_names_in_ = np.array([*model.schema.names, model.subject], dtype=object)
        self.n_features_in_ = len(self.feature_names_in_)
        return model.summarize(visits), model.statistics_schema, [SubjectGrowth(model=model)]

    def _encode_for(
        self, X: Any, distributions: Sequence[Distribution], sample_weight: ArrayLike | None
    ) -> Prepared:
        table = self._validate(
            X, reset=True, has_items=any(d.kind is Kind.ITEM or d.is_conditional for d in distributions)
        )
        schema, values = infer_table_schema(
            table, distributions, feature_names(self), self.n_features_in_, sample_weight
        )
        return values, schema, distributions

    def _validate(self, X: Any, *, reset: bool, has_items: bool) -> Any:
        if self.unseen not in ("error", "missing"):
            raise InputError(f"unseen must be 'error' or 'missing', not {self.unseen!r}.")
        return (
            validate_table(self, X, reset=reset)
            if has_items
            else validate_rows(self, X, reset=reset, allow_missing=True)
        )

    def _resolve_auxiliary_names(self, available: Sequence[str]) -> tuple[list[str], list[str]]:
        return (
            auxiliary.resolve_names(self.covariates, available, "covariates"),
            auxiliary.resolve_names(self.outcomes, available, "outcomes"),
        )

    def _reduce_rows(self, X: Any, names: Sequence[str]) -> Any:
        """`X`, or under `Growth` each subject's value in the columns `names`."""
        growth = self._get_growth()
        return subjects.reduce_columns(X, growth.subject, names) if growth else X

    def _reduce_weights(self, X: Any, sample_weight: ArrayLike | None) -> ArrayLike | None:
        growth = self._get_growth()
        return subjects.reduce_weights(X, growth.subject, sample_weight) if growth else sample_weight

    def _encode_covariates(self, X: Any, schema: Schema, extrapolate: bool) -> Floats:
        values = auxiliary.encode_columns(self._reduce_rows(X, schema.names), schema, self.unseen)
        if not extrapolate:
            check_ranges(
                pd.DataFrame(values, columns=schema.names, copy=False),
                {name: ColumnRange(*entry) for name, entry in self._covariate_ranges.items()},
                "Convert them, or pass extrapolate=True if they are right.",
            )
        return values

    def _read_auxiliary_data(self, X: Any, rows: Rows) -> AuxiliaryData | None:
        if self.covariates is None and self.outcomes is None:
            return None
        as_count(self.reference, "reference", minimum=0)
        covariates, outcomes = (
            auxiliary.infer_columns(self._reduce_rows(X, names), names)
            for names in self._resolve_auxiliary_names(auxiliary.list_column_names(X))
        )
        return AuxiliaryData.from_columns(covariates, outcomes, self.approach, rows.weights)

    def _select_fitted_columns(self, X: Any) -> Any:
        names = feature_names(self)
        return select_columns(X, names) if self._selects_columns and names else X

    def _encode(self, X: Any, sample_weight: ArrayLike | None = None) -> Rows:
        check_is_fitted(self)
        if self._get_growth():
            model = self.density_.subject_model
            values = model.summarize(subjects.encode_visits(X, model, self.unseen))
            return as_rows(values, self._reduce_weights(X, sample_weight))
        table = self._validate(
            self._select_fitted_columns(X), reset=False, has_items=bool(self.density_.schema.levels)
        )
        return self.density_.as_rows(table, sample_weight, self.unseen)

    def _encode_weighted(
        self, X: Any, sample_weight: ArrayLike | None, weight_type: str
    ) -> tuple[Rows, Weighting]:
        rows = self._encode(X, sample_weight)
        model = self.density_
        items = list_discrete_columns(model.schema, model.distributions, model.columns)
        return resolve_weights(rows, weight_type, items=items)


def _select_named_columns(X: Any, distributions: Any) -> tuple[Any, Sequence[Distribution]]:
    """`X` without the columns that no distribution uses, which may be of any type, and `distributions` by name."""
    names = ParquetSource(X).schema.names if is_path(X) else get_frame_names(X)
    if not names:
        check_distributions(distributions)
        return X, distributions
    columns = resolve_columns(distributions, names, len(names))
    pairs = zip(distributions, columns, strict=True)
    named = [replace(distribution, columns=[names[j] for j in indices]) for distribution, indices in pairs]
    return select_columns(X, [names[j] for j in np.sort(np.concatenate(columns))]), named
