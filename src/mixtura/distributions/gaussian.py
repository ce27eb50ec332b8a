"""The multivariate normal distribution, under the covariance models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mixtura.difficulty import sampling
from mixtura.difficulty.parameters import GaussianParameters
from mixtura.distributions.base import (
    ColumnData,
    Distribution,
    DistributionModels,
    Parameter,
    Parameterization,
)
from mixtura.distributions.column_basis import ColumnBasis, FittedNormal
from mixtura.distributions.column_statistics import ColumnStatistics, compute_column_statistics
from mixtura.distributions.covariance_coordinates import parameterize_moments
from mixtura.distributions.covariance_models import COVARIANCE_MODELS, CovarianceModel, parse_models
from mixtura.distributions.details import Details, ReportContext
from mixtura.distributions.gaussian_layout import (
    Imputer,
    make_gaussian_part,
    make_unconstrained_part,
    read_gaussian,
)
from mixtura.engine.layout import FieldView, Part
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.kernels.distributions import gaussian
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.schema.schema import Column

_REFIT_FLOOR = 1e-3  # a refitted component with this share of the smallest fitted variance has collapsed
_RIDGE_FLOOR_RATIO = 1.1  # a variance at its floor counts as collapsed
_MIN_RIDGE = 1e-8  # as a share of a column's variance


@dataclass(frozen=True, eq=False)
class FittedGaussian(FittedNormal):
    """`means` (K×p) and `covariances` (K×p×p) of the columns of `basis`.

    observed_share: the share of the cells that were not missing in the fit.
    """

    option: CovarianceModel
    means: Floats
    covariances: Floats
    basis: ColumnBasis
    observed_share: float = 1.0

    title = "Gaussian mixture"
    references = ("banfield", "celeux")
    has_gibbs_sampler = True

    @property
    def description(self) -> str:
        return self.option.description

    def make_part(self, weights: Floats, has_missing: bool) -> tuple[Part, ColumnSelection]:
        selection = self._select_columns(weights)
        is_diagonal = bool(np.count_nonzero(self.covariances) == self.means.size)
        part = make_unconstrained_part(
            self.means - selection.origin,
            self.covariances,
            1.0 if has_missing else None,
            is_diagonal=is_diagonal,
        )
        return part, selection

    def make_refit_models(self, weights: Floats, data: ColumnData) -> GaussianModels:
        variances = self.covariances.diagonal(axis1=1, axis2=2)
        scales = np.sqrt(weights @ (variances + (self.means - weights @ self.means) ** 2))
        floors = _REFIT_FLOOR / (self._components.whitening**2).sum(1).max(0)
        statistics = ColumnStatistics(
            self._select_columns(weights), self.basis, scales, floors, self.observed_share
        )
        return GaussianModels([self.option], statistics)

    @cached_property
    def _components(self) -> GaussianParameters:
        """The components with equal weights, for their factorizations."""
        return self.to_gaussian(np.full(len(self.means), 1 / len(self.means)))[0]

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        rows = np.empty((len(labels), self.means.shape[1]))
        counts = np.bincount(labels, minlength=len(self.means))
        rows[labels.argsort(kind="stable")] = sampling.draw(self._components, counts, rng)
        return self.basis.expand_rows(rows)

    def sample(self, weights: Floats, n: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
        rows, labels = sampling.draw_shuffled(self.to_gaussian(weights)[0], n, rng)
        return self.basis.expand_rows(rows), labels

    def impute(self, block: Block, weights: Floats, probabilities: Floats) -> Floats:
        selection = self._select_columns(weights)
        imputer = Imputer.from_moments(self.means - selection.origin, self.covariances, selection)
        estimates = self.basis.expand_rows(imputer.impute(block, probabilities) + selection.origin)
        return np.where(np.isnan(block.values), estimates, block.values)

    def list_parameters(self, columns: Sequence[Column]) -> Iterator[Parameter]:
        indices = self.basis.columns.tolist()
        for j, index in enumerate(indices):
            yield Parameter(index, "mean", self.means[:, j])
            yield Parameter(index, "variance", self.covariances[:, j, j])
            for i, other in enumerate([] if self.option.is_diagonal else indices[:j]):
                yield Parameter(index, f"covariance with {columns[other].label}", self.covariances[:, j, i])

    def parameterize(self) -> Parameterization:
        moments = parameterize_moments(self.option, self.means, self.covariances, self.basis.columns)

        def build(*arguments: Floats) -> FittedGaussian:
            means, covariances = moments.build(*arguments)
            return replace(self, means=means, covariances=covariances)

        return moments._replace(build=build)

    def describe_fit(self, context: ReportContext) -> Details:
        if not self.option.is_shrunken:
            return Details()
        sentence = (
            "Its covariances are shrunk toward a common one by a strength that is estimated from the data, and its "
            "criteria count an effective number of parameters."
        )
        return Details(sentences=[sentence])

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.option.name,
            "means": self.means,
            "covariances": self.covariances,
            "basis": self.basis.to_dict(),
            "observed_share": self.observed_share,
        }

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> Self:
        means, covariances = entry["means"], entry["covariances"]
        basis = ColumnBasis.from_dict(entry["basis"])
        p = len(basis.columns)
        if means.shape[1:] != (p,) or covariances.shape != (len(means), p, p):
            raise InputError(f"The means and covariances of a Gaussian distribution must have {p} columns.")
        return cls(COVARIANCE_MODELS[entry["model"]], means, covariances, basis, entry["observed_share"])


class GaussianModels(DistributionModels[CovarianceModel]):
    """Covariance models for columns with these `statistics`."""

    def __init__(self, options: Sequence[CovarianceModel], statistics: ColumnStatistics) -> None:
        self.options = options
        self.statistics = statistics
        self.column_selection = statistics.column_selection

    def get_skip_reason(self, option: CovarianceModel, n_components: int, n_rows: float) -> str | None:
        statistics = self.statistics
        return option.get_skip_reason(n_components, len(statistics.scales), n_rows, statistics.observed_share)

    def make_part(self, option: CovarianceModel, n_components: int) -> Part:
        statistics, scales = self.statistics, self.statistics.scales
        means = np.zeros((n_components, len(scales)))
        covariances = scales**2 if option.is_diagonal else np.diag(scales**2)
        observed_share = statistics.observed_share if statistics.has_missing else None
        return make_gaussian_part(option, means, covariances, scales, statistics.floors, observed_share)

    def embed_rows(self, values: Floats) -> Floats:
        return self.statistics.standardize(values)

    def read_fit(
        self, option: CovarianceModel, view: FieldView, order: Integers, weights: Floats
    ) -> FittedGaussian:
        means, covariances = read_gaussian(view)
        means = means[order] + self.column_selection.origin
        return FittedGaussian(
            option, means, covariances[order], self.statistics.basis, self.statistics.observed_share
        )

    def add_ridge(self, statistics: FieldView, counts: Floats) -> None:
        """Add to each component's scatter so much variance, at least that of rounding, that it cannot collapse."""
        variances = _RIDGE_FLOOR_RATIO * self.statistics.floors + _MIN_RIDGE * self.statistics.scales**2
        scatters = statistics[gaussian.PRODUCTS]
        scatters += counts[:, None, None] * (variances if scatters.shape[1] == 1 else np.diag(variances))

    def get_notes(self, fitted: FittedGaussian) -> list[str]:
        return list(self.statistics.notes)


@dataclass(frozen=True)
class Gaussian(Distribution):
    """Measurements that are multivariate normal within each component.

    Parameters
    ----------
    columns : names or indices, or None for all columns that no other distribution names
    model : str or sequence of str
        The covariance models to choose among, as in `GaussianMixture`.
    """

    model: str | Sequence[str] = "auto"

    fitted_class = FittedGaussian

    def prepare(self, data: ColumnData) -> GaussianModels:
        statistics = compute_column_statistics(data.rows, data.sample, data.labels)
        return GaussianModels(parse_models(self.model, len(statistics.scales)), statistics)
