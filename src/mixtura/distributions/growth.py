"""Growth mixtures: a linear mixed model with its own fixed effects in each component (Verbeke and Lesaffre 1996).

The rows that the engine sees are subjects, which `SubjectModel.summarize` makes of the visits.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from mixtura.distributions.base import (
    ColumnData,
    Coordinates,
    Distribution,
    DistributionModels,
    NamedOption,
    Parameter,
    Parameterization,
)
from mixtura.distributions.column_statistics import find_far_values
from mixtura.distributions.conditional import (
    Conditional,
    FittedConditional,
    find_determined_terms,
)
from mixtura.distributions.details import Details, ReportContext
from mixtura.distributions.growth_layout import make_growth_part, make_growth_selection
from mixtura.distributions.subject_model import SubjectModel, Visits
from mixtura.engine.layout import FieldView, Part
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.kernels.distributions import growth
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.schema.formula import NO_OFFSET, Formula, parse_formula
from mixtura.schema.schema import Column, Schema
from mixtura.tables.formats import quote_text

_OPTION = NamedOption("growth")
_MIN_RELATIVE_PIVOT = 1e-9  # of a Gram matrix; a smaller one is rounding


@dataclass(frozen=True, eq=False)
class FittedGrowth(FittedConditional):
    """The random effects have the covariance `loadings` @ `loadings`.T in the basis of their design."""

    subject_model: SubjectModel = field()
    loadings: Floats
    deviation: float

    title = "growth mixture"
    option = _OPTION

    @property
    def references(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("growth",) if self.subject_model.random else ("trajectories",)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.coefficients), self.subject_model.n_statistics

    @property
    def repeating_columns(self) -> slice:
        return slice(None)

    def make_part(self, weights: Floats, has_missing: bool) -> tuple[Part, ColumnSelection]:
        part = make_growth_part(self.subject_model, self.coefficients, self.loadings, self.deviation)
        return part, make_growth_selection(self.subject_model)

    def make_refit_models(self, weights: Floats, data: ColumnData) -> GrowthModels:
        return GrowthModels(self.subject_model, data)

    def redraw(self, values: Floats, labels: Integers, rng: np.random.Generator) -> Floats:
        """For W = [Z X] = QR and y = Wθ + e: Q'y = Rθ + Q'e, and the rest of y'y is σ²χ² on visits - rank(R).

        The constant, which no comparison of two fits depends on, stays as it is.
        """
        model, scale = self.subject_model, self.model.pooled_deviation
        gram = model.unpack_gram(values)[:-1, :-1]
        limits = _MIN_RELATIVE_PIVOT * gram.diagonal().T
        effects = self.loadings @ rng.standard_normal((model.n_random, len(labels)))
        theta = np.vstack([effects, (self.coefficients - self.model.pooled_coefficients)[labels].T]) / scale
        last_row = np.zeros((len(gram) + 1, len(labels)))
        degrees_of_freedom = np.nan_to_num(values[:, growth.VISITS])
        for j, limit in enumerate(limits):  # one row of R at a time, by Cholesky's method
            has_pivot = gram[j, j] > limit
            row = gram[j] * has_pivot / np.sqrt(np.where(has_pivot, gram[j, j], 1.0))
            gram[j + 1 :] -= row[j + 1 :, None] * row
            projection = (row * theta).sum(0) + has_pivot * rng.normal(0, self.deviation / scale, len(labels))
            last_row += np.vstack([row, projection]) * projection
            degrees_of_freedom -= has_pivot
        last_row[-1] += rng.gamma(degrees_of_freedom.clip(0) / 2, 2 * (self.deviation / scale) ** 2)
        return np.column_stack([values[:, : -len(last_row)], last_row.T])

    def draw_visits(self, visits: Visits, labels: Integers, rng: np.random.Generator) -> Floats:
        """The values of `visits` with new responses, for subjects in the components `labels`."""
        values = visits.values.copy()
        values[:, 0] = 0.0
        block = visits.block._replace(values=values)
        predictors = self.model.compute_predictors(self.coefficients, block)
        effects = self.loadings @ rng.standard_normal((len(self.loadings), len(labels)))
        means = predictors[labels[visits.subjects], np.arange(len(values))]
        means += (self.subject_model.build_random_matrix(block) * effects[:, visits.subjects]).sum(0)
        values[:, 0] = self.model.invert_link(rng.normal(means, self.deviation))
        return values

    def impute(self, block: Block, weights: Floats, probabilities: Floats) -> Floats:
        raise InputError("A growth mixture does not impute: it uses each subject's complete visits.")

    def list_parameters(self, columns: Sequence[Column]) -> Iterator[Parameter]:
        yield from super().list_parameters(columns)
        ones = np.ones(len(self.coefficients))
        if design := self.subject_model.random:
            loadings = design.to_terms @ self.loadings
            for a, b in zip(*np.tril_indices(len(loadings)), strict=True):
                first, second = design.names[b], design.names[a]
                name = f"variance of {first}" if a == b else f"covariance of {first} and {second}"
                yield Parameter(0, name, loadings[a] @ loadings[b] * ones)
        yield Parameter(0, "residual sd", self.deviation * ones)

    def parameterize(self) -> Parameterization:
        """The covariance moves by a triangular factor along its principal axes, with a logarithmic diagonal."""
        axes, lengths, _ = np.linalg.svd(self.loadings)
        q = len(lengths)
        total_deviation = math.hypot(self.deviation, *lengths)

        def build(weights: Floats, shifts: Floats, shared: Floats) -> FittedGrowth:
            log_ratio, offsets = shared[0, 0], shared[0, 1:]
            factor = np.zeros((q, q))
            factor[np.tril_indices(q, -1)] = offsets[q:]
            factor = factor * np.hypot(lengths, self.deviation)[:, None] + np.diag(
                lengths * np.exp(offsets[:q])
            )
            return replace(
                self,
                coefficients=self.coefficients + shifts * total_deviation,
                loadings=axes @ factor,
                deviation=self.deviation * math.exp(log_ratio),
            )

        shared = Coordinates(1 + math.comb(q + 1, 2), is_shared=True)
        return Parameterization([Coordinates(self.coefficients.shape[1]), shared], build)

    def describe_fit(self, context: ReportContext) -> Details:
        model = self.subject_model
        sharing = "There are no random effects, and the residual variance is the same in all components."
        if model.random:
            sharing = (
                f"The covariance of the random effects ({', '.join(map(quote_text, model.random.names))}) and the "
                "residual variance are the same in all components."
            )
        trajectory = (
            f"Each subject in {quote_text(model.subject)} belongs to one component, which has its own coefficients "
            f"in {quote_text(self.model.formula)}."
        )
        return Details(sentences=[trajectory, sharing])

    def to_dict(self) -> dict[str, Any]:
        names = ("coefficients", "is_determined", "loadings", "deviation")
        return {"model": self.subject_model.to_dict(), **{name: getattr(self, name) for name in names}}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        model = SubjectModel.from_dict(entry["model"])
        loadings, deviation = entry["loadings"], entry["deviation"]
        if loadings.shape != (model.n_random, model.n_random) or not deviation > 0:
            raise InputError(
                f"A growth mixture needs a positive deviation, and loadings of {model.n_random} effects."
            )
        return cls(model.fixed, entry["coefficients"], entry["is_determined"], model, loadings, deviation)


class GrowthModels(DistributionModels[NamedOption]):
    """Components of `model` for the subjects of `data`."""

    options = (_OPTION,)

    def __init__(self, model: SubjectModel, data: ColumnData) -> None:
        self.model = model
        self.data = data
        self.column_selection = make_growth_selection(model)

    def make_part(self, option: NamedOption, n_components: int) -> Part:
        fixed, q = self.model.fixed, self.model.n_random
        deviation = fixed.pooled_deviation / math.sqrt(1 + q)
        coefficients = np.tile(fixed.pooled_coefficients, (n_components, 1))
        return make_growth_part(self.model, coefficients, deviation * np.eye(q), deviation)

    def embed_rows(self, values: Floats) -> Floats:
        """Each subject's own coefficients, with a ridge of half a visit for those with few."""
        q = self.model.n_random
        gram = self.model.unpack_gram(values)[q:, q:].T
        ridge = 0.5 * np.eye(gram.shape[1] - 1)
        return np.linalg.solve(gram[:, :-1, :-1] + ridge, gram[:, :-1, -1:])[:, :, 0].astype(float)

    def read_fit(
        self, option: NamedOption, view: FieldView, order: Integers, weights: Floats
    ) -> FittedGrowth:
        fixed = self.model.fixed
        scale, variance = fixed.pooled_deviation, math.exp(view[growth.LOG_VARIANCE][0])
        loadings = view[growth.LOADINGS]
        # One subject has at least the information of a visit, whose variance includes the random effects.
        information = self.data.total_weight * variance / (variance + (loadings**2).sum())
        return FittedGrowth(
            fixed,
            fixed.pooled_coefficients + scale * view[growth.COEFFICIENTS][order],
            find_determined_terms(fixed, view[growth.INVERSES][order], information),
            self.model,
            scale * loadings,
            scale * math.sqrt(variance),
            conditions=self.data.sample,
        )

    def get_notes(self, fitted: FittedGrowth) -> list[str]:
        return fitted.format_undetermined_notes()


@dataclass(frozen=True)
class SubjectGrowth(Distribution):
    """`Growth` for the rows that `model.summarize` gives."""

    model: SubjectModel = field(kw_only=True)

    is_conditional = True

    @property
    def repeating_columns(self) -> slice:
        return slice(None)

    def prepare(self, data: ColumnData) -> GrowthModels:
        """A subject is an outlier by its root mean square residual from the pooled fit."""
        models = GrowthModels(self.model, data)
        squares = data.rows.gather(_compute_mean_squares)
        outliers = find_far_values(np.sqrt(squares), data.rows.weights, 1)
        models.column_selection = replace(models.column_selection, excluded=outliers)
        return models


def _compute_mean_squares(block: Block) -> Floats:
    return block.values[:, -1] / block.values[:, growth.VISITS]


@dataclass(frozen=True)
class Growth(Conditional):
    """A trajectory for each component, of subjects with any times and numbers of visits.

    It is a mixture's only distribution. The table has a row for each visit; labels, probabilities and
    log-densities are those of the subjects, in order of first appearance.

    Parameters
    ----------
    formula : str
        The fixed effects, such as "score ~ time + I(time**2)", which differ among the components.
    subject : str
        The column that identifies the subjects.
    random : str or None
        The random effects: "1" for an intercept, "time" for an intercept and a slope. Their covariance and the
        residual variance are the same in all components. None gives latent class growth analysis.
    """

    subject: str
    random: str | None = None

    fitted_class = FittedGrowth

    def __post_init__(self) -> None:
        variables = self.columns[:-1] if self.columns else self.parse().variables  # type: ignore[index]
        if not isinstance(self.subject, str) or self.subject in variables:
            raise InputError(
                f"subject must name a column that the formulas do not use, not {self.subject!r}."
            )
        vars(self)["columns"] = (*variables, self.subject)

    def _parse_random(self) -> Formula | None:
        return None if self.random is None else parse_formula(self.random, parse_formula(self.formula))

    def parse(self) -> Formula:
        """The fixed effects, with the variables of the random ones too."""
        fixed = parse_formula(self.formula)
        if (random := self._parse_random()) is None:
            return fixed
        if random.offset != NO_OFFSET:
            raise InputError(f"random={self.random!r} has an offset, which belongs in the formula.")
        return replace(
            fixed,
            variables=random.variables,
            categorical=fixed.categorical | random.categorical,
            numeric=fixed.numeric | random.numeric,
        )

    def build_subject_model(self, schema: Schema, visits: Visits) -> SubjectModel:
        """For `visits` whose columns are the variables of `parse`."""
        return SubjectModel.from_visits(self.parse(), self._parse_random(), schema, self.subject, visits)

    def prepare(self, data: ColumnData) -> GrowthModels:
        raise InputError(
            f"Growth must be the only distribution, since it clusters the subjects in {self.subject!r}."
        )
