"""The multivariate t distribution, whose scale matrices follow the covariance models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
lazy from scipy import stats

from mixtura.distributions.base import (
    AT_BOUNDARY,
    ColumnData,
    Coordinates,
    Distribution,
    DistributionModels,
    FittedDistribution,
    Marginal,
    Moments,
    Parameter,
    Parameterization,
)
from mixtura.distributions.covariance_models import CovarianceModel
from mixtura.distributions.details import Details, ReportContext
from mixtura.distributions.gaussian import FittedGaussian, Gaussian, GaussianModels
from mixtura.engine.layout import Field, FieldView, Kernels, Part, Statistic
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.kernels.distributions import student
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.schema.schema import Column
from mixtura.tables.table import ResultTable

# The bounds of an estimate. Lower values let a component collapse onto few rows, and higher ones are Gaussian.
MIN_DF, MAX_DF = 2.0, 200.0
_FIXED_DF_RANGE = (0.1, 1e6)  # beyond it, draws overflow or the density's constant cancels
_INITIAL_DF = 10.0
# Toward df = 2 the variance grows without bound, and no longer describes the bulk of the rows.
_MIN_MOMENT_DF = 3.0
_TAIL_FLOP_COUNT = 25

_COMPLETE_KERNELS = Kernels(student.log_density, student.accumulate, student.maximize, student.prepare)
_INCOMPLETE_KERNELS = Kernels(
    student.log_density_incomplete,
    student.accumulate_incomplete,
    student.maximize,
    student.prepare_incomplete,
)


def _check_df(df: Any) -> str | float:
    if isinstance(df, str) and df in ("shared", "varying"):
        return df
    low, high = _FIXED_DF_RANGE
    if isinstance(df, Real) and not isinstance(df, bool) and low <= float(df) <= high:
        return float(df)
    raise InputError(f"df must be 'shared', 'varying' or a number from {low} to {high:,.0f}, not {df!r}.")


def _get_df_bounds(constraint: str | float) -> tuple[float, float]:
    return (MIN_DF, MAX_DF) if isinstance(constraint, str) else (constraint, constraint)


def _make_student_part(gaussian: Part, df: Floats, constraint: str | float, has_missing: bool) -> Part:
    """The part `gaussian` with the kernels of the t distribution, starting from each component's `df`."""
    n_components = len(df)
    n_patterns = gaussian.n_columns + 1 if has_missing else 1
    n_estimated = {"shared": 1, "varying": n_components}.get(str(constraint), 0)
    fields: list[Field | Statistic] = [
        *gaussian.fields,
        *[Field((0,))] * (student.INVERSE_DF - len(gaussian.fields)),
        Field(df.shape, 1 / df, 1.0 if n_estimated else None, is_guarded=n_estimated > 0),
        Field((4,), [*_get_df_bounds(constraint), constraint == "shared", False]),
        Field((n_components, n_patterns)),
        Statistic((student.N_TAIL_SUMS, n_components)),
        Statistic((n_components, n_patterns)),
    ]
    return replace(
        gaussian,
        kernels=_INCOMPLETE_KERNELS if has_missing else _COMPLETE_KERNELS,
        fields=fields,
        n_parameters=gaussian.n_parameters + n_estimated,
        n_scratch=gaussian.n_scratch + student.count_scratch_rows(n_components),
        flop_count=gaussian.flop_count + _TAIL_FLOP_COUNT,
    )


@dataclass(frozen=True, eq=False)
class FittedStudentT(FittedDistribution):
    """The locations and scale matrices, as the means and covariances of `gaussian`, and each component's `df`.

    df_constraint: the `df` of the specification.
    """

    gaussian: FittedGaussian
    df: Floats
    df_constraint: str | float = "shared"

    title = "Student t mixture"
    references = ("student", "celeux")

    def __post_init__(self) -> None:
        vars(self)["option"] = self.gaussian.option

    @property
    def shape(self) -> tuple[int, int]:
        return self.gaussian.shape

    @property
    def description(self) -> str:
        return self.gaussian.description

    def make_part(self, weights: Floats, has_missing: bool) -> tuple[Part, ColumnSelection]:
        part, selection = self.gaussian.make_part(weights, has_missing)
        return _make_student_part(part, self.df, self.df_constraint, has_missing), selection

    def make_refit_models(self, weights: Floats, data: ColumnData) -> StudentTModels:
        return StudentTModels(self.gaussian.make_refit_models(weights, data), self.df_constraint)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        locations = self.compute_means()[labels]
        factors = np.sqrt(self.df[labels] / rng.chisquare(self.df[labels]))
        return locations + factors[:, None] * (self.gaussian.draw(labels, rng) - locations)

    def impute(self, block: Block, weights: Floats, probabilities: Floats) -> Floats:
        """The conditional means of a t distribution are those of the Gaussian with its scale matrix."""
        return self.gaussian.impute(block, weights, probabilities)

    def compute_means(self) -> Floats:
        return self.gaussian.compute_means()

    def replace_means(self, means: Floats) -> Self:
        return replace(self, gaussian=self.gaussian.replace_means(means))

    def compute_moments(self) -> Moments:
        """A covariance is df / (df - 2) times the scale matrix, with df at least `_MIN_MOMENT_DF`."""
        locations, scales = self.gaussian.compute_moments()
        df = self.df.clip(_MIN_MOMENT_DF)[:, None, None]
        return Moments(locations, scales * df / (df - 2))

    def compute_marginal(self, column: int, grid: Floats) -> Marginal | None:
        locations, scales = self.gaussian.compute_moments()
        deviations = np.sqrt(scales[:, column, column, None])
        return Marginal(stats.t.pdf(grid, self.df[:, None], locations[:, column, None], deviations))

    def list_parameters(self, columns: Sequence[Column]) -> Iterator[Parameter]:
        yield Parameter(int(self.gaussian.basis.columns[0]), "df", self.df)
        for column, name, estimates in self.gaussian.list_parameters(columns):
            scale_name = {"mean": "mean", "variance": "squared scale"}.get(name)
            yield Parameter(column, scale_name or name.replace("covariance", "cross scale", 1), estimates)

    def parameterize(self) -> Parameterization:
        gaussian = self.gaussian.parameterize()
        is_estimated = isinstance(self.df_constraint, str)
        is_shared = self.df_constraint == "shared"
        is_free = is_estimated & (self.df > MIN_DF * (1 + 1e-6)) & (self.df < MAX_DF * (1 - 1e-6))

        def build(weights: Floats, log_ratios: Floats, *offsets: Floats) -> FittedStudentT:
            df = self.df * np.exp(log_ratios[:, 0])
            return replace(self, gaussian=gaussian.build(weights, *offsets), df=df)

        return Parameterization(
            [Coordinates(1, is_shared, is_free=is_free[:, None]), *gaussian.coordinates],
            build,
            AT_BOUNDARY if is_estimated and not is_free.all() else "",
        )

    def describe_fit(self, context: ReportContext) -> Details:
        title = "Degrees of freedom (lower values are heavier tails)"
        table = ResultTable.from_matrix(
            "degrees_of_freedom", title, [self.df], ["df"], context.names, spec=".3g"
        )
        bounds = f"between {MIN_DF:g} and {MAX_DF:g}"
        method = {
            "shared": f"estimated as one value for all components, {bounds}",
            "varying": f"estimated for each component, {bounds}",
        }.get(str(self.df_constraint), f"fixed at {self.df[0]:g}")
        return Details([table], sentences=[f"The degrees of freedom were {method}."])

    def to_dict(self) -> dict[str, Any]:
        return {"gaussian": self.gaussian.to_dict(), "df": self.df, "df_constraint": self.df_constraint}

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        gaussian = FittedGaussian.from_dict(entry["gaussian"])
        if entry["df"].shape != gaussian.shape[:1]:
            raise InputError(f"df must have one value for each of {gaussian.shape[0]} components.")
        return cls(gaussian, entry["df"], _check_df(entry["df_constraint"]))


class StudentTModels(DistributionModels[CovarianceModel]):
    """The covariance models of `gaussian` as scale matrices, with degrees of freedom under `df_constraint`."""

    def __init__(self, gaussian: GaussianModels, df_constraint: str | float) -> None:
        self.gaussian = gaussian
        self.df_constraint = df_constraint
        self.options = [option for option in gaussian.options if not option.is_shrunken]
        self.column_selection = gaussian.column_selection

    def get_skip_reason(self, option: CovarianceModel, n_components: int, n_rows: float) -> str | None:
        return self.gaussian.get_skip_reason(option, n_components, n_rows)

    def make_part(self, option: CovarianceModel, n_components: int) -> Part:
        part = self.gaussian.make_part(option, n_components)
        df = np.full(n_components, _INITIAL_DF)
        return _make_student_part(part, df, self.df_constraint, self.gaussian.statistics.has_missing)

    def embed_rows(self, values: Floats) -> Floats:
        return self.gaussian.embed_rows(values)

    def read_fit(
        self, option: CovarianceModel, view: FieldView, order: Integers, weights: Floats
    ) -> FittedStudentT:
        df = (1 / view[student.INVERSE_DF][order]).clip(*_get_df_bounds(self.df_constraint))
        return FittedStudentT(self.gaussian.read_fit(option, view, order, weights), df, self.df_constraint)

    def get_notes(self, fitted: FittedStudentT) -> list[str]:
        return self.gaussian.get_notes(fitted.gaussian)


@dataclass(frozen=True)
class StudentT(Distribution):
    """Measurements with heavy tails: multivariate t within each component.

    Parameters
    ----------
    columns : names or indices, or None for all columns that no other distribution names
    model : str or sequence of str
        The covariance models to choose among for the scale matrices. "auto" is all 14; none is shrunken.
    df : "shared", "varying" or a number
        The degrees of freedom: one estimate for all components, one for each, or a fixed value.
        Estimates lie between 2 and 200.
    """

    model: str | Sequence[str] = "auto"
    df: str | float = "shared"

    fitted_class = FittedStudentT

    def prepare(self, data: ColumnData) -> StudentTModels:
        df_constraint = _check_df(self.df)
        gaussian = Gaussian(model=self.model).prepare(data)
        if any("shrunken" in name.lower() for name in np.atleast_1d(self.model).tolist()):
            raise InputError(f"StudentT has no shrunken models, so model cannot be {self.model!r}.")
        return StudentTModels(gaussian, df_constraint)
