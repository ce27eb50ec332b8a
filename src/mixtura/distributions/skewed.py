"""Columns that are multivariate normal within each component after a power transform (Box and Cox 1964)."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
lazy from numpy.polynomial import hermite_e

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
from mixtura.distributions.column_basis import ColumnBasis
from mixtura.distributions.column_statistics import ColumnStatistics, compute_column_statistics
from mixtura.distributions.covariance_models import COVARIANCE_MODELS, CovarianceModel, parse_models
from mixtura.distributions.details import Details, ReportContext
from mixtura.distributions.gaussian import FittedGaussian, GaussianModels
from mixtura.distributions.gaussian_layout import make_unconstrained_part, read_gaussian
from mixtura.distributions.power_transform import PowerTransform
from mixtura.engine.layout import PASSIVE_METRIC, Field, FieldView, Kernels, Part, Statistic
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.kernels.distributions import skewed, skewed_steps
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.schema.schema import Column
from mixtura.tables.table import ResultTable

# The first step fits the components, and the others move the transform toward that of the partition.
_LABEL_STEPS = 4
_N_QUADRATURE_NODES = 60
_COMPLETE_KERNELS = Kernels(
    skewed.log_density, skewed.accumulate, skewed_steps.maximize, skewed_steps.prepare
)
_INCOMPLETE_KERNELS = Kernels(
    skewed.log_density_with_missing,
    skewed.accumulate_with_missing,
    skewed_steps.maximize,
    skewed_steps.prepare_with_missing,
)


def _add_transform(
    part: Part, model: CovarianceModel, transform: PowerTransform, floors: Floats, has_missing: bool
) -> Part:
    """The Gaussian `part` as one of transformed columns. `floors` are variances in the units of the data."""
    n_components, p = part.fields[0].shape
    scaling = skewed.COMMON
    if model.letters in ("VVI", "VVV", "VII") and (p == 1 or model.letters != "VII"):
        scaling = skewed.SEPARATE
    elif model.is_rotating or (model.letters[1] == "I" and p > 1):
        scaling = skewed.FIXED
    bounds = (transform.low, transform.high, transform.min_asymmetry, transform.max_asymmetry)
    fields: list[Field | Statistic] = [
        *part.fields,
        *[Field((0,))] * (skewed.TRANSFORM - len(part.fields)),
        Field((2, p), [transform.bend, transform.asymmetry], [[1.0], [0.1]], is_guarded=True),
        Field((2, p), [transform.bend, transform.asymmetry], PASSIVE_METRIC),
        Field((6, p), [transform.scale, *bounds, floors / transform.scale**2]),
        Field((1,), scaling),
        Field((1,)),
        Field((p, n_components, 2)),
        Field((p, n_components, 2)),
        Statistic((n_components * p, skewed.N_TERMS, skewed.N_TERMS)),
    ]
    n_parameters = 2 * int(transform.is_fitted.sum())
    min_count = part.min_count
    if n_components > 1 and model.letters in ("VVE", "EVV", "VVV"):
        min_count += n_parameters  # each can bend one more row into the plane of a singular component
    return replace(
        part,
        kernels=_INCOMPLETE_KERNELS if has_missing else _COMPLETE_KERNELS,
        fields=fields,
        n_parameters=part.n_parameters + n_parameters,
        min_count=min_count,
        n_scratch=skewed.SCRATCH_PER_COLUMN * p + skewed.N_TERMS + part.n_scratch,
        label_steps=_LABEL_STEPS,
        flop_count=2 * part.flop_count + p * (50 + 200 / n_components),
    )


@dataclass(frozen=True, eq=False)
class FittedSkewed(FittedDistribution):
    """The `transform` of the columns of `basis` has these `means` (K×p) and `covariances` (K×p×p).

    floors, observed_share: what `SkewedModels` needs to fit it again.
    """

    option: CovarianceModel
    means: Floats
    covariances: Floats
    transform: PowerTransform
    basis: ColumnBasis
    floors: Floats
    observed_share: float = 1.0

    title = "skewed mixture"
    references = ("box-cox", "banfield", "celeux")

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.means), len(self.basis.offset)

    @property
    def description(self) -> str:
        return f"{self.option.description}, after a power transform of each column"

    @property
    def _gaussian(self) -> FittedGaussian:
        p = self.means.shape[1]
        return FittedGaussian(
            self.option, self.means, self.covariances, ColumnBasis.from_subset(np.arange(p), p)
        )

    @property
    def _deviations(self) -> Floats:
        return np.sqrt(self.covariances.diagonal(axis1=1, axis2=2))

    @property
    def _correlations(self) -> Floats:
        return self.covariances / self._deviations[:, None] / self._deviations[:, :, None]

    def make_part(self, weights: Floats, has_missing: bool) -> tuple[Part, ColumnSelection]:
        model = COVARIANCE_MODELS["VVI" if self.option.is_diagonal else "VVV"]
        part = make_unconstrained_part(
            self.means, self.covariances, 1.0 if has_missing else None, is_diagonal=model.is_diagonal
        )
        selection = ColumnSelection(self.basis.columns, self.transform.center)
        return _add_transform(part, model, self.transform, 0 * self.floors, has_missing), selection

    def make_refit_models(self, weights: Floats, data: ColumnData) -> SkewedModels:
        scales = np.sqrt(weights @ (self._deviations**2 + (self.means - weights @ self.means) ** 2))
        selection = ColumnSelection(self.basis.columns, self.transform.center)
        statistics = ColumnStatistics(selection, self.basis, scales, self.floors, self.observed_share)
        return SkewedModels([self.option], statistics, self.transform)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return self.basis.expand_rows(self.transform.invert(self._gaussian.draw(labels, rng)))

    def impute(self, block: Block, weights: Floats, probabilities: Floats) -> Floats:
        """Each component's conditional median, averaged over the components."""
        values = block.values.copy()
        rows = np.flatnonzero(np.isnan(values).any(1))
        if not len(rows):
            return values
        incomplete = Block.from_values(self.transform.apply(values[rows][:, self.basis.columns])[0])
        estimates = np.zeros(incomplete.values.shape)
        for k, indicator in enumerate(np.eye(len(weights))):
            medians = self._gaussian.impute(incomplete, weights, np.tile(indicator, (len(rows), 1)))
            estimates += probabilities[rows, k, None] * self.transform.invert(medians)
        values[rows] = np.where(np.isnan(values[rows]), self.basis.expand_rows(estimates), values[rows])
        return values

    def compute_moments(self) -> Moments:
        """By Mehler's formula: the covariance is Σₙ aₙbₙρⁿ, for the coefficients of orthonormal Hermite polynomials."""
        nodes, masses = hermite_e.hermegauss(_N_QUADRATURE_NODES)
        masses /= masses.sum()
        polynomials = hermite_e.hermevander(nodes, _N_QUADRATURE_NODES - 1)
        polynomials /= np.sqrt(masses @ polynomials**2)
        values = self.transform.invert(self.means + nodes[:, None, None] * self._deviations)
        means = np.tensordot(masses, values, 1)
        correlations = self._correlations
        covariances = np.zeros(correlations.shape)
        for coefficients in np.tensordot(polynomials.T * masses, values - means, 1)[:0:-1]:
            covariances = (covariances + coefficients[:, None] * coefficients[:, :, None]) * correlations
        return Moments(self.basis.expand_rows(means), self.basis.expand_covariances(covariances))

    def compute_marginal(self, column: int, grid: Floats) -> Marginal | None:
        if column not in self.basis.columns:
            return None
        j = self.basis.columns.tolist().index(column)
        y, log_slopes = (array[:, j] for array in self.transform.apply(grid[:, None]))
        deviations = self._deviations[:, j, None]
        z = (y - self.means[:, j, None]) / deviations
        return Marginal(np.exp(log_slopes - z**2 / 2) / (deviations * np.sqrt(2 * np.pi)))

    def list_parameters(self, columns: Sequence[Column]) -> Iterator[Parameter]:
        """The spread is the transformed standard deviation over the transform's slope at the median."""
        medians = self.transform.invert(self.means)
        spreads = self._deviations * np.exp(-self.transform.apply(medians)[1])
        indices = self.basis.columns.tolist()
        correlations = self._correlations
        for j, index in enumerate(indices):
            yield Parameter(index, "median", medians[:, j])
            yield Parameter(index, "spread", spreads[:, j])
            for i, other in enumerate([] if self.option.is_diagonal else indices[:j]):
                yield Parameter(index, f"correlation with {columns[other].label}", correlations[:, j, i])
            if self.transform.is_fitted[j]:
                yield Parameter(index, "power", np.full(len(medians), self.transform.power[j]))
                yield Parameter(index, "threshold", np.full(len(medians), self.transform.threshold[j]))

    def parameterize(self) -> Parameterization:
        gaussian = self._gaussian.parameterize()
        transform, p = self.transform, self.means.shape[1]
        margins = np.minimum(
            transform.asymmetry - transform.min_asymmetry, transform.max_asymmetry - transform.asymmetry
        )
        is_inside = margins > 1e-6
        groups = gaussian.coordinates[0].groups

        def build(weights: Floats, bends: Floats, asymmetries: Floats, *offsets: Floats) -> FittedSkewed:
            moved = gaussian.build(weights, *offsets)
            bent = replace(
                transform, bend=transform.bend + bends[0], asymmetry=transform.asymmetry + asymmetries[0]
            )
            return replace(self, means=moved.means, covariances=moved.covariances, transform=bent)

        return Parameterization(
            [
                Coordinates(p, True, groups, transform.is_fitted),
                Coordinates(p, True, groups, is_inside),
                *gaussian.coordinates,
            ],
            build,
            AT_BOUNDARY if (transform.is_fitted & ~is_inside).any() else gaussian.irregularity,
        )

    def describe_fit(self, context: ReportContext) -> Details:
        transform = self.transform
        medians = transform.invert(self.means)
        table = ResultTable.from_matrix(
            "transforms",
            "Power transforms, and the median of each cluster",
            np.column_stack([transform.power, transform.threshold, medians.T]),
            [context.column_names[index] for index in self.basis.columns.tolist()],
            ["Power", "Threshold", *(f"Median of cluster {name}" for name in context.names)],
            spec=".4g",
            index_heading="Measurement",
            caption="A column's distance from its threshold is raised to the power: 1 is no change, 0 the logarithm.",
        )
        sentence = "Each column has a Box-Cox transform, whose power and threshold were estimated with the components."
        return Details([table], {"powers": transform.power, "thresholds": transform.threshold}, [sentence])

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.option.name,
            "means": self.means,
            "covariances": self.covariances,
            "transform": asdict(self.transform),
            "basis": self.basis.to_dict(),
            "variance_floors": self.floors,
            "observed_share": self.observed_share,
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        gaussian = FittedGaussian.from_dict(entry)
        floors = entry["variance_floors"]
        p = gaussian.means.shape[1]
        if any(array.shape != (p,) for array in (floors, *entry["transform"].values())):
            raise InputError(
                f"The transform and variance_floors of a skewed distribution must have {p} columns."
            )
        parameters = (gaussian.means, gaussian.covariances, PowerTransform(**entry["transform"]))
        return cls(gaussian.option, *parameters, gaussian.basis, floors, gaussian.observed_share)


class SkewedModels(DistributionModels[CovarianceModel]):
    """Covariance models that start from `transform`. The scales in `statistics` are those after it."""

    def __init__(
        self, options: Sequence[CovarianceModel], statistics: ColumnStatistics, transform: PowerTransform
    ) -> None:
        self.options = options
        self.statistics = statistics
        self.transform = transform
        self.column_selection = statistics.column_selection
        # The floors are in the units of the data, so the transform's kernels apply them.
        self._gaussian = GaussianModels(options, replace(statistics, floors=0 * statistics.scales))

    def get_skip_reason(self, option: CovarianceModel, n_components: int, n_rows: float) -> str | None:
        return self._gaussian.get_skip_reason(option, n_components, n_rows)

    def make_part(self, option: CovarianceModel, n_components: int) -> Part:
        part = self._gaussian.make_part(option, n_components)
        return _add_transform(
            part, option, self.transform, self.statistics.floors, self.statistics.has_missing
        )

    def embed_rows(self, values: Floats) -> Floats:
        return np.nan_to_num(self.transform.apply(values + self.transform.center)[0] / self.statistics.scales)

    def read_fit(
        self, option: CovarianceModel, view: FieldView, order: Integers, weights: Floats
    ) -> FittedSkewed:
        means, covariances = (array[order] for array in read_gaussian(view))
        bend, asymmetry = view[skewed.TRANSFORM].copy()
        transform = replace(self.transform, bend=bend, asymmetry=asymmetry)
        statistics = self.statistics
        return FittedSkewed(
            option,
            means,
            covariances,
            transform,
            statistics.basis,
            statistics.floors,
            statistics.observed_share,
        )

    def get_notes(self, fitted: FittedSkewed) -> list[str]:
        return list(self.statistics.notes)


@dataclass(frozen=True)
class Skewed(Distribution):
    """Measurements that are multivariate normal within each component after a power transform of each column.

    Parameters
    ----------
    columns : names or indices, or None for all columns that no other distribution names
    model : str or sequence of str
        The covariance models of the transformed columns, as in `GaussianMixture`, without the shrunken ones.
    """

    model: str | Sequence[str] = "auto"

    fitted_class = FittedSkewed

    def prepare(self, data: ColumnData) -> SkewedModels:
        statistics = compute_column_statistics(data.rows, data.sample, data.labels)
        options = [
            option for option in parse_models(self.model, len(statistics.scales)) if not option.is_shrunken
        ]
        if not options:
            raise InputError(f"Skewed has no shrunken models, so model cannot be {self.model!r}.")
        selection, sample = statistics.column_selection, data.sample
        weights = selection.weights(sample) if len(sample.values) == data.rows.n_rows else sample.weights
        transform, scales = PowerTransform.from_data(
            data.rows, sample.values[:, selection.columns], weights, selection, statistics.scales
        )
        notes = [
            f"Column {data.labels[index]} has too few values or too many ties, so it is not transformed."
            for index in selection.columns[~transform.is_fitted].tolist()
        ]
        selection = replace(selection, origin=transform.center)
        statistics = replace(
            statistics, column_selection=selection, scales=scales, notes=(*statistics.notes, *notes)
        )
        return SkewedModels(options, statistics, transform)
