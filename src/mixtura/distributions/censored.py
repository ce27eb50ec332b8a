"""Measurements with a point mass at a floor or ceiling: the tobit model (Tobin 1958) and two-part models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
lazy from scipy.special import ndtr

from mixtura.distributions.base import (
    ColumnData,
    Coordinates,
    Distribution,
    DistributionModels,
    FittedDistribution,
    Marginal,
    Moments,
    Parameter,
    Parameterization,
    compute_normal_density,
)
from mixtura.distributions.bounds import Bounds
from mixtura.distributions.column_statistics import compute_rounding_steps
from mixtura.distributions.details import Details, ReportContext
from mixtura.distributions.standardizer import Standardizer
from mixtura.engine.layout import PASSIVE_METRIC, Field, FieldView, Kernels, Part, Statistic
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.kernels.distributions import censored
from mixtura.runtime.arrays import Floats, Integers, as_list
from mixtura.runtime.blocks import Block
from mixtura.schema.names import format_list
from mixtura.schema.schema import Column

_FORMS = {"tobit": censored.TOBIT, "inflated": censored.INFLATED, "two-part": censored.TWO_PART}
_DESCRIPTIONS = {
    "tobit": "normal, clipped at the bounds",
    "inflated": "normal, clipped at the bounds, with extra mass there",
    "two-part": "a free mass at the bounds, and lognormal or logit-normal between them",
}
_VARIANCES = ("shared", "varying")
_SIDES = ("lower", "upper")
_KERNELS = Kernels(censored.log_density, censored.accumulate, censored.maximize, censored.prepare)


class CensoredOption(NamedTuple):
    """A key of `_FORMS`, and whether the components' `variance` is "shared" or "varying"."""

    form: str
    variance: str

    @property
    def name(self) -> str:
        return f"{self.form}-{self.variance}"

    @property
    def is_transformed(self) -> bool:
        return self.form == "two-part"


@dataclass(frozen=True, eq=False)
class FittedCensored(FittedDistribution):
    """The model of `kernels.distributions.censored`, in which t has these `means` and `deviations` (K×p).

    extra_masses: at the lower and at the upper bounds, 2×K×p.
    """

    option: CensoredOption
    bounds: Bounds
    means: Floats
    deviations: Floats
    extra_masses: Floats

    title = "censored mixture"
    references = ("tobit", "two-part")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.means), self.means.shape[1]

    @property
    def description(self) -> str:
        return f"{_DESCRIPTIONS[self.option.form]}; {self.option.variance} variances"

    def make_standardized_part(self, units: Standardizer, rounding_errors: Floats | float) -> Part:
        """The kernels at these parameters, with t in `units`."""
        shape = n_components, p = self.shape
        form = _FORMS[self.option.form]
        is_shared = self.option.variance == "shared"
        fields: list[Field | Statistic] = [
            Field(shape, units.standardize(self.means), 1.0),
            Field(shape, np.log(self.deviations / units.scales), 1.0),
            Field((2, *shape), self.extra_masses, PASSIVE_METRIC),
            Field((2, p), np.array(self.bounds)),
            Field((p,), units.centers),
            Field((p,), units.scales),
            Field((p,), rounding_errors),
            Field((1,), form),
            Field((1,), is_shared),
            Field((3, *shape)),
            Statistic((5, *shape)),
        ]
        n_masses = 0 if form == censored.TOBIT else n_components * int(np.isfinite(self.bounds).sum())
        n_parameters = n_components * p + (p if is_shared else n_components * p) + n_masses
        return Part(
            _KERNELS,
            fields,
            n_parameters,
            p,
            n_scratch=p + 1,
            min_count=1.5,
            flop_count=40 * p,
            m_step_flop_count=10_000 * p,
        )

    def make_part(self, weights: Floats, has_missing: bool) -> tuple[Part, ColumnSelection]:
        units = Standardizer(self.means[weights.argmax()], self.deviations.min(0))
        return self.make_standardized_part(units, 0.0), ColumnSelection.from_width(self.shape[1])

    def make_refit_models(self, weights: Floats, data: ColumnData) -> CensoredModels:
        return CensoredModels([self.option], self.bounds, data.sample)

    def check_block(self, block: Block, columns: Sequence[Column]) -> None:
        self.bounds.check_block(block, columns)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        rows = rng.normal(self.means[labels], self.deviations[labels])
        rows = self.bounds.invert_transform(rows) if self.option.is_transformed else rows.clip(*self.bounds)
        uniforms = rng.random(rows.shape)
        at_lower, at_upper = self.extra_masses[:, labels]
        return np.select([uniforms < at_lower, 1 - uniforms < at_upper], list(self.bounds), rows)

    def impute(self, block: Block, weights: Floats, probabilities: Floats) -> Floats:
        estimates = (probabilities @ self.compute_moments().means).clip(*self.bounds)
        return np.where(np.isnan(block.values), estimates, block.values)

    def _standardize_bounds(self) -> Floats:
        """2×K×p, limited to where the normal density is 0."""
        return ((np.array(self.bounds)[:, None] - self.means) / self.deviations).clip(-40, 40)

    def compute_bound_masses(self) -> Floats:
        """The probability of the lower and of the upper bound, 2×K×p."""
        if self.option.is_transformed:
            return self.extra_masses
        lower, upper = self._standardize_bounds()
        return self.extra_masses + (1 - self.extra_masses.sum(0)) * ndtr([lower, -upper])

    def compute_moments(self) -> Moments:
        # The distribution is replaced by the two bounds and by Gauss-Legendre nodes between them.
        lower, upper = (
            (-12.0, 12.0) if self.option.is_transformed else self._standardize_bounds().clip(-12, 12)
        )
        nodes, node_weights = np.array(np.polynomial.legendre.leggauss(80))[:, :, None, None]
        scores = lower + (upper - lower) * (nodes + 1) / 2
        values = self.means + self.deviations * scores
        if self.option.is_transformed:
            values = self.bounds.invert_transform(values)
        masses = (
            (1 - self.extra_masses.sum(0))
            * node_weights
            * (upper - lower)
            / 2
            * compute_normal_density(scores)
        )
        finite_bounds = np.nan_to_num(np.array(self.bounds), posinf=0, neginf=0)[:, None]
        values = np.concatenate([values, np.broadcast_to(finite_bounds, self.extra_masses.shape)])
        masses = np.concatenate([masses, self.compute_bound_masses()])
        means = (masses * values).sum(0)
        return Moments(means, (masses * (values - means) ** 2).sum(0)[:, None] * np.eye(self.shape[1]))

    def get_bounds(self, column: int) -> tuple[float, float]:
        return self.bounds.lower[column], self.bounds.upper[column]

    def compute_marginal(self, column: int, grid: Floats) -> Marginal:
        limits = np.array(self.bounds)[:, column]
        bounds = Bounds(*limits)
        values, slopes = (
            bounds.transform(grid) if self.option.is_transformed else (bounds.mask_bounds(grid), 1)
        )
        deviations = self.deviations[:, [column]]
        densities = (
            compute_normal_density((values - self.means[:, [column]]) / deviations) * slopes / deviations
        )
        densities *= 1 - self.extra_masses.sum(0)[:, [column]]
        is_finite = np.isfinite(limits)
        return Marginal(
            np.nan_to_num(densities), limits[is_finite], self.compute_bound_masses()[is_finite, :, column].T
        )

    def list_parameters(self, columns: Sequence[Column]) -> Iterator[Parameter]:
        masses = self.compute_bound_masses()
        for j, is_finite in enumerate(np.isfinite(self.bounds).T):
            prefix = "latent " if is_finite.any() else ""
            if self.option.is_transformed and is_finite.any():
                prefix = "logit-scale " if is_finite.all() else "log-scale "
            yield Parameter(j, f"{prefix}mean", self.means[:, j])
            yield Parameter(j, f"{prefix}variance", self.deviations[:, j] ** 2)
            for side in np.flatnonzero(is_finite).tolist():
                yield Parameter(j, f"mass at {_SIDES[side]} bound", masses[side, :, j])

    def parameterize(self) -> Parameterization:
        """The means, the log deviations, and the log odds of each extra mass against the normal part."""
        p = self.shape[1]
        has_mass = np.isfinite(self.bounds) & (self.option.form != "tobit")
        coordinates = [
            Coordinates(p, False, range(p)),
            Coordinates(p, self.option.variance == "shared", range(p)),
            *(Coordinates(p, False, range(p), is_free) for is_free in has_mass),
        ]

        def build(_: Floats, shifts: Floats, log_ratios: Floats, *log_odds: Floats) -> FittedCensored:
            masses = self.extra_masses * np.exp(log_odds)
            return replace(
                self,
                means=self.means + shifts * self.deviations,
                deviations=self.deviations * np.exp(log_ratios),
                extra_masses=masses / (1 + (masses - self.extra_masses).sum(0)),
            )

        return Parameterization(coordinates, build)

    def format_bounds(self, names: Sequence[str]) -> list[str]:
        """A sentence for each column that has a bound."""
        sentences = []
        for name, limits in zip(names, np.transpose(self.bounds), strict=True):
            pairs = zip(("floor", "ceiling"), limits, strict=True)
            if phrases := [f"a {noun} at {limit:.15g}" for noun, limit in pairs if np.isfinite(limit)]:
                sentences.append(f"Column {name} has {' and '.join(phrases)}.")
        return sentences

    def describe_fit(self, context: ReportContext) -> Details:
        sentences = self.format_bounds([column.label for column in context.columns])
        return super().describe_fit(context)._replace(sentences=sentences)

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.option.form,
            "variance": self.option.variance,
            "lower": [None if np.isinf(bound) else bound for bound in self.bounds.lower.tolist()],
            "upper": [None if np.isinf(bound) else bound for bound in self.bounds.upper.tolist()],
            "means": self.means,
            "deviations": self.deviations,
            "extra_masses": self.extra_masses,
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        lower, upper = (np.array(entry[side], float) for side in _SIDES)
        bounds = Bounds(np.where(np.isnan(lower), -np.inf, lower), np.where(np.isnan(upper), np.inf, upper))
        means, deviations, masses = entry["means"], entry["deviations"], entry["extra_masses"]
        if not (
            masses.shape == (2, *means.shape) == (2, *deviations.shape)
            and means.shape[1:] == lower.shape == upper.shape
            and (bounds.lower < bounds.upper).all()
            and ((deviations > 0) & (masses >= 0) & (masses.sum(0) <= 1 + 1e-12)).all()
        ):
            raise InputError(
                "The bounds, means, deviations and masses of a censored distribution do not match."
            )
        (option,) = _parse_options(entry["model"], entry["variance"])
        return cls(option, bounds, means, deviations, masses)


class CensoredModels(DistributionModels[CensoredOption]):
    """Columns with these `bounds`, in the units of `sample`."""

    def __init__(
        self, options: Sequence[CensoredOption], bounds: Bounds, sample: Block, labels: Sequence[str] = ()
    ) -> None:
        self.options = options
        self.bounds = bounds
        self.labels = labels
        self.column_selection = ColumnSelection.from_width(len(bounds.lower))
        # Rounding a column to steps of h adds the standard deviation h/√12.
        self._rounding_errors = compute_rounding_steps(
            np.sort(sample.values[sample.weights > 0].T)
        ) / np.sqrt(12)
        self._units = Standardizer.from_sample(sample.values, sample.weights)
        self._transformed_units = Standardizer.from_sample(bounds.transform(sample.values)[0], sample.weights)

    def _get_units(self, option: CensoredOption) -> Standardizer:
        return self._transformed_units if option.is_transformed else self._units

    def make_part(self, option: CensoredOption, n_components: int) -> Part:
        units = self._get_units(option)
        means, deviations = (np.tile(values, (n_components, 1)) for values in units)
        initial = FittedCensored(option, self.bounds, means, deviations, np.zeros((2, *means.shape)))
        return initial.make_standardized_part(units, self._rounding_errors)

    def get_censoring_limits(self) -> Floats:
        return np.array(self.bounds)

    def embed_rows(self, values: Floats) -> Floats:
        return self._units.standardize(values)

    def read_fit(
        self, option: CensoredOption, view: FieldView, order: Integers, weights: Floats
    ) -> FittedCensored:
        centers, scales = self._get_units(option)
        means = centers + scales * view[censored.MEANS][order]
        deviations = scales * np.exp(view[censored.LOG_DEVIATIONS][order])
        return FittedCensored(
            option, self.bounds, means, deviations, view[censored.EXTRA_MASSES][:, order].clip(0)
        )

    def get_notes(self, fitted: FittedCensored) -> list[str]:
        if np.isfinite(self.bounds).any():
            return []
        return [
            f"No floor or ceiling was found in column {', '.join(self.labels)}. Give one as lower= or upper=."
        ]


def _parse_options(model: str | Sequence[str], variance: str) -> list[CensoredOption]:
    forms = list(_FORMS) if model == "auto" else as_list(model)
    if not forms or not all(isinstance(form, str) and form in _FORMS for form in forms):
        raise InputError(
            f"model must be 'auto', or one or more of {format_list(list(_FORMS))}, not {model!r}."
        )
    if variance not in ("auto", *_VARIANCES):
        raise InputError(f"variance must be 'auto', 'shared' or 'varying', not {variance!r}.")
    variances = _VARIANCES if variance == "auto" else [variance]
    return [
        CensoredOption(str(form), variance) for form, variance in product(dict.fromkeys(forms), variances)
    ]


@dataclass(frozen=True)
class Censored(Distribution):
    """Measurements with a point mass at a floor or ceiling, which are independent within each component.

    Parameters
    ----------
    columns : names or indices, or None for all columns that no other distribution names
    lower, upper : float, None or "auto", or a sequence with one for each column
        The bounds. "auto" takes a column's extreme value if more rows have it than rounding explains.
    model : "auto", or one or more of "tobit", "inflated" and "two-part"
        "tobit" is a normal variable that is clipped at the bounds, and "inflated" adds extra mass there.
        "two-part" has a free mass at a bound, and the logarithm of the distance from it is normal.
    variance : "auto", "shared" or "varying"
        Whether the components have the same variance. With "auto" the criterion decides, as for `model`.
    """

    lower: float | str | Sequence[float | str | None] | None = "auto"
    upper: float | str | Sequence[float | str | None] | None = "auto"
    model: str | Sequence[str] = "auto"
    variance: str = "auto"

    fitted_class = FittedCensored

    def prepare(self, data: ColumnData) -> CensoredModels:
        options = _parse_options(self.model, self.variance)
        bounds = Bounds.from_data(data, self.lower, self.upper)
        interior = bounds.mask_bounds(data.sample.values[data.sample.weights > 0])
        for j in np.flatnonzero(~(np.fmin.reduce(interior) < np.fmax.reduce(interior))).tolist():
            raise InputError(
                f"Column {data.labels[j]} has fewer than 2 different values between its bounds, "
                f"{bounds.format_range(j)}. Give it to Categorical, or drop it."
            )
        if not np.isfinite(bounds).any():  # all forms are then the same
            options = [option for option in options if option.form == options[0].form]
        return CensoredModels(options, bounds, data.sample, data.labels)
