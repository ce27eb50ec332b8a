"""Mixtures of generalized linear models (Wedel and DeSarbo 1995): Gaussian, binomial and Poisson."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mixtura.distributions.base import (
    ColumnData,
    Coordinates,
    DistributionModels,
    NamedOption,
    Parameter,
    Parameterization,
)
from mixtura.distributions.column_statistics import compute_floors
from mixtura.distributions.conditional import (
    Conditional,
    FittedConditional,
    find_determined_terms,
)
from mixtura.distributions.counts import MAX_COUNT
from mixtura.distributions.details import Details, ReportContext
from mixtura.distributions.linear_model import FAMILIES, LinearModel
from mixtura.engine.layout import Field, FieldView, Kernels, Part, Statistic
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.kernels.distributions import regression
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.schema.design import find_complete_rows
from mixtura.schema.schema import Column
from mixtura.search.grid import Status
from mixtura.tables.formats import quote_text

_KERNELS = Kernels(regression.log_density, regression.accumulate, regression.maximize, regression.prepare)
_MIN_RELATIVE_VARIANCE = 1e-12  # of the pooled one; a component with less has collapsed
_FAMILY_TITLES = {"gaussian": "linear", "binomial": "logistic", "poisson": "Poisson"}
_MEANINGS = {
    "gaussian": "a linear regression, and its own residual variance",
    "binomial": "a logistic regression, which are log odds ratios",
    "poisson": "a Poisson regression with the log link, which are log rate ratios",
}


def _get_min_count(model: LinearModel) -> float:
    """A Gaussian likelihood is unbounded near a component with as many rows as coefficients."""
    n_terms = len(model.design.names)
    return n_terms + 1.5 if model.family == "gaussian" else max(n_terms - 0.5, 1.5)


def _make_regression_part(
    model: LinearModel, coefficients: Floats, deviations: Floats, floor: float = 0.0
) -> Part:
    """A component with a variance below `floor` has collapsed."""
    n_components, n_terms = coefficients.shape
    is_gaussian = model.family == "gaussian"
    metric = 1 / model.pooled_deviation if is_gaussian else 1.0
    fields: list[Field | Statistic] = [
        Field(coefficients.shape, coefficients, metric, is_guarded=not is_gaussian),
        Field((n_components,), 2 * np.log(deviations), 0.25 if is_gaussian else None),
        Field((1,), FAMILIES.index(model.family)),
        Field((1,), math.log(floor) if floor else -np.inf),
        Field((n_components, n_terms, n_terms)),
        Field((n_terms, n_terms)),
        Field((n_terms,)),
        Statistic((n_components, n_terms, n_terms)),
        Statistic(coefficients.shape),
        *[Statistic((n_components,))] * 2,
    ]
    return Part(
        _KERNELS,
        fields,
        n_components * (n_terms + is_gaussian),
        n_columns=regression.FIRST_TERM + n_terms,
        n_scratch=2 * n_components + 1,
        min_count=_get_min_count(model),
        label_steps=1 if is_gaussian else 3,
        flop_count=n_terms * (n_terms + 7) + (10 if is_gaussian else 60),
        m_step_flop_count=4 * n_terms**3,
    )


def _make_column_selection(model: LinearModel) -> ColumnSelection:
    selection = ColumnSelection.from_width(regression.FIRST_TERM + len(model.design.names))
    return replace(selection, derive=model.build_columns)


@dataclass(frozen=True, eq=False)
class FittedRegression(FittedConditional):
    """`deviations` are each component's residual standard deviation, and 1 outside the Gaussian family."""

    deviations: Floats

    references = ("regression",)

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"{_FAMILY_TITLES[self.model.family]} regression mixture"

    @property
    def option(self) -> NamedOption:  # type: ignore[override]
        return NamedOption(self.model.family)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.deviations), self.model.n_variables

    @property
    def repeating_columns(self) -> slice:
        return slice(int(self.model.family == "gaussian"), None)

    def make_part(self, weights: Floats, has_missing: bool) -> tuple[Part, ColumnSelection]:
        part = _make_regression_part(self.model, self.coefficients, self.deviations)
        return part, _make_column_selection(self.model)

    def make_refit_models(self, weights: Floats, data: ColumnData) -> RegressionModels:
        return RegressionModels(self.model, data)

    def check_block(self, block: Block, columns: Sequence[Column]) -> None:
        self.model.check_response(block, columns)

    def _compute_predictors(self, values: Floats) -> Floats:
        return self.model.compute_predictors(self.coefficients, Block.from_values(values))

    def redraw(self, values: Floats, labels: Integers, rng: np.random.Generator) -> Floats:
        model = self.model
        predictors = self._compute_predictors(values)[labels, np.arange(len(labels))]
        is_missing = np.isnan(predictors)
        predictors[is_missing] = 0.0
        result = values.copy()
        if model.family == "gaussian":
            result[:, 0] = model.invert_link(rng.normal(predictors, self.deviations[labels]))
        elif model.family == "poisson":
            result[:, 0] = rng.poisson(model.invert_link(predictors).clip(max=MAX_COUNT / 2))
        elif model.response_function == "cbind":
            trials = values[:, 0] + values[:, 1]
            result[:, 0] = rng.binomial(np.nan_to_num(trials).astype(np.int64), model.invert_link(predictors))
            result[:, 1] = trials - result[:, 0]
            is_missing |= np.isnan(trials)
        else:
            result[:, 0] = rng.random(len(labels)) < model.invert_link(predictors)
        result[is_missing, 0] = np.nan
        return result

    def impute(self, block: Block, weights: Floats, probabilities: Floats) -> Floats:
        """The expected response, rounded where it is discrete, so that the model accepts its own output."""
        model = self.model
        values = block.values.copy()
        predictors = model.compute_predictors(self.coefficients, block)
        is_unknown = np.isnan(predictors[0])
        if model.response_function == "cbind":
            is_unknown |= np.isnan(values[:, 0])
        if is_unknown.any():
            raise InputError(
                f"Row {block.start + is_unknown.argmax()} (counted from 0) lacks a predictor or the number of trials, "
                "which a regression does not model and so cannot impute."
            )
        if model.response_function == "log":
            predictors += self.deviations[:, None] ** 2 / 2
        means = np.vecdot(probabilities, model.invert_link(predictors).T)
        np.copyto(
            values[:, 0],
            means if model.family == "gaussian" else np.rint(means),
            where=np.isnan(values[:, 0]),
        )
        return values

    def list_parameters(self, columns: Sequence[Column]) -> Iterator[Parameter]:
        yield from super().list_parameters(columns)
        if self.model.family == "gaussian":
            yield Parameter(0, "residual sd", self.deviations)

    def parameterize(self) -> Parameterization:
        def build(weights: Floats, shifts: Floats, log_ratios: Floats) -> FittedRegression:
            coefficients = self.coefficients + shifts * self.deviations[:, None]
            return replace(
                self, coefficients=coefficients, deviations=self.deviations * np.exp(log_ratios[:, 0])
            )

        is_gaussian = self.model.family == "gaussian"
        coordinates = [Coordinates(self.coefficients.shape[1]), Coordinates(1, is_free=is_gaussian)]
        return Parameterization(coordinates, build)

    def describe_fit(self, context: ReportContext) -> Details:
        formula = quote_text(self.model.formula)
        sentence = f"Each component has its own coefficients in {formula}, {_MEANINGS[self.model.family]}."
        return Details(sentences=[sentence])

    def to_dict(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in ("coefficients", "is_determined", "deviations")}
        return {"model": self.model.to_dict(), **arrays}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        deviations = entry["deviations"]
        if deviations.ndim != 1 or not (deviations > 0).all():
            raise InputError("A regression needs one positive deviation for each component.")
        return cls(
            LinearModel.from_dict(entry["model"]), entry["coefficients"], entry["is_determined"], deviations
        )


class RegressionModels(DistributionModels[NamedOption]):
    """Components of `model` for `data`."""

    def __init__(self, model: LinearModel, data: ColumnData) -> None:
        self.model = model
        self.data = data
        self.options = [NamedOption(model.family)]
        self.column_selection = _make_column_selection(model)
        self.floor = 0.0
        if model.family == "gaussian":
            responses = model.build_response_columns(data.sample)[regression.RESPONSE]
            is_fitted = find_complete_rows(data.sample.values) & (data.sample.weights > 0)
            variance = np.square([model.pooled_deviation])
            rounding = compute_floors(np.sort(responses[is_fitted])[None], variance)
            self.floor = float(np.maximum(rounding, _MIN_RELATIVE_VARIANCE * variance)[0])

    def make_part(self, option: NamedOption, n_components: int) -> Part:
        deviation = self.model.pooled_deviation if option.name == "gaussian" else 1.0
        coefficients = np.tile(self.model.pooled_coefficients, (n_components, 1))
        return _make_regression_part(self.model, coefficients, np.full(n_components, deviation), self.floor)

    def get_skip_reason(self, option: NamedOption, n_components: int, n_rows: float) -> str | None:
        return Status.TOO_FEW_ROWS if n_rows < n_components * _get_min_count(self.model) else None

    def embed_rows(self, values: Floats) -> Floats:
        """Each row's score under the pooled fit, which is the residual times the terms.

        The terms are scaled to length 1, so that rows of high leverage do not dominate.
        """
        terms = values[:, regression.FIRST_TERM :]
        residuals = self.model.compute_working_response(values.T) - terms @ self.model.pooled_coefficients
        lengths = np.sqrt(np.einsum("ij,ij->i", terms, terms)).clip(1e-12)
        return terms * (residuals / self.model.pooled_deviation / lengths)[:, None]

    def read_fit(
        self, option: NamedOption, view: FieldView, order: Integers, weights: Floats
    ) -> FittedRegression:
        sample = self.data.sample
        information = self.data.total_weight
        if option.name != "gaussian":  # rare events have weights near their mean
            information *= np.clip(
                np.average(np.nan_to_num(sample.values[:, 0]), weights=sample.weights), 1e-3, 1
            )
        return FittedRegression(
            self.model,
            view[regression.COEFFICIENTS][order],
            find_determined_terms(self.model, view[regression.INVERSES][order], information),
            np.exp(view[regression.LOG_VARIANCES][order] / 2),
            conditions=sample,
        )

    def get_notes(self, fitted: FittedRegression) -> list[str]:
        notes = fitted.format_undetermined_notes()
        if self.model.family == "binomial" and not self.model.response_function and fitted.shape[0] > 1:
            notes.append(
                "One binary response for each row identifies a mixture only through the shape of the logistic "
                "curve. Unless other columns separate the components, the estimates are unreliable."
            )
        return notes


@dataclass(frozen=True)
class Regression(Conditional):
    """A response whose regression on some predictors has its own coefficients in each component.

    Parameters
    ----------
    formula : str
        Such as "y ~ x + I(x**2) + group". Text and categoricals are coded against their first category.
    family : "gaussian", "binomial" or "poisson"
        With the identity, logit and log link. A binomial response has two values, or is cbind(successes, failures).
    columns : names or indices, optional
        The column of each variable of the formula, in order of appearance. By default, that of the same name.
    """

    family: str = "gaussian"

    fitted_class = FittedRegression

    @property
    def repeating_columns(self) -> slice:
        return slice(int(self.family == "gaussian"), None)

    def prepare(self, data: ColumnData) -> RegressionModels:
        if self.family not in FAMILIES:
            raise InputError(f"family must be one of {', '.join(FAMILIES)}, not {self.family!r}.")
        model, outliers = LinearModel.from_data(self.parse(), self.family, data)
        models = RegressionModels(model, data)
        models.column_selection = replace(models.column_selection, excluded=outliers)
        return models
