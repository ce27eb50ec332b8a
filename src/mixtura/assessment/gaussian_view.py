"""Measurements with a Gaussian for each cluster: the approximation in which any partition can be assessed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from mixtura.assessment.groups import find_groups
from mixtura.assessment.posterior import ChainFactory, GaussianChain, make_bootstrap_chains
from mixtura.assessment.refits import Refitter
from mixtura.assessment.subsample import Subsample
from mixtura.distributions.base import Moments
from mixtura.distributions.column_statistics import ColumnStatistics, compute_column_statistics
from mixtura.distributions.covariance_models import parse_models
from mixtura.distributions.gaussian import GaussianModels
from mixtura.errors import InputError
from mixtura.kernels.gibbs import draw_missing_values
from mixtura.metrics.heaping import spread_heaps
from mixtura.mixture.fitting import fit_mixture, make_mixed_distributions
from mixtura.mixture.gaussian_mixture import Mixture
from mixtura.mixture.models import MixtureModels
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import ArrayRows, Block
from mixtura.schema.inference import infer_schema

# Beyond these, a full covariance for each cluster is too costly to draw, or has too few rows.
_MAX_GIBBS_COLUMNS, _MIN_ROWS_PER_COLUMN = 40, 4
_MODELS_BESIDE_ITEMS = ("EEI", "VVI", "EEE", "VVV")


@dataclass(frozen=True)
class GaussianView:
    """A `sample` without its outliers, and the `statistics` of its `columns` of measurements."""

    sample: Subsample
    columns: Integers
    item_columns: Sequence[int]
    statistics: ColumnStatistics

    @classmethod
    def from_sample(cls, sample: Subsample, columns: Integers, item_columns: Sequence[int] = ()) -> Self:
        block = Block.from_values(sample.values.take(columns, axis=1))
        statistics = compute_column_statistics(ArrayRows(block.values), block)
        is_outlier = np.isin(np.arange(len(sample.labels)), statistics.column_selection.excluded)
        # An outlier that has a cluster to itself distorts no other, so it stays.
        is_dropped = is_outlier & np.isin(sample.labels, sample.labels[~is_outlier])
        return cls(sample.filter_rows(~is_dropped), columns, item_columns, statistics)

    @property
    def values(self) -> Floats:
        """A copy of the measurements that vary freely."""
        return self.sample.values.take(self.columns[self.statistics.basis.columns], axis=1)

    @property
    def is_narrow(self) -> bool:
        return len(self.statistics.scales) <= min(
            _MAX_GIBBS_COLUMNS, len(self.sample.labels) / _MIN_ROWS_PER_COLUMN
        )

    def make_refitter(self, model: str, n_components: int) -> Refitter:
        gaussian = GaussianModels(parse_models(model, len(self.statistics.scales)), self.statistics)
        return Refitter(MixtureModels.from_distributions([gaussian], [self.columns]), n_components)

    def make_gibbs_chains(self, start: Mixture) -> ChainFactory:
        floors = np.maximum(self.statistics.floors, 1e-12 * self.statistics.scales**2)
        return partial(GaussianChain, self.values, start, floors)

    def make_reference_chains(self, start: Mixture) -> ChainFactory:
        """Chains for labels that have no model."""
        if chains := self._make_mixed_chains(start.n_components):
            return chains
        if self.is_narrow:
            return self.make_gibbs_chains(start)
        refitters = [self.make_refitter(model, start.n_components) for model in ("EEI", "EII")]
        return make_bootstrap_chains(refitters, self.sample)

    def _make_mixed_chains(self, n_components: int) -> ChainFactory | None:
        """Columns with few values are items here. A Gaussian would collapse onto one value and claim certainty."""
        schema, values = infer_schema(self.values, "auto")
        if not schema.levels:
            return None
        distributions = make_mixed_distributions(schema, _MODELS_BESIDE_ITEMS)
        sample = replace(self.sample, values=np.asarray(values))
        try:
            fit = fit_mixture(values, schema, distributions, init=sample.labels, max_iter=0)
            return make_bootstrap_chains(
                [Refitter(fit.model.make_refit_models(sample.values), n_components)], sample
            )
        except InputError:  # no such mixture can be fitted from these labels
            return None

    def find_groups(
        self,
        mixture: Mixture,
        sizes: Floats,
        rng: np.random.Generator,
        component_to_cluster: Integers | None = None,
    ) -> Integers:
        """The group of each cluster."""
        draw_values = partial(self._draw_continuous_values, mixture, rng)
        item_codes = self.sample.values[:, list(self.item_columns)]
        return find_groups(
            mixture, draw_values(), item_codes, self.sample.labels, sizes, component_to_cluster, draw_values
        )

    def _draw_continuous_values(self, mixture: Mixture, rng: np.random.Generator) -> Floats:
        """`values`, completed, and jittered over their heaping and rounding. Otherwise each step would be a gap."""
        observed = self.values
        values = observed.copy()
        if n_missing := np.isnan(values).sum():
            precisions = mixture.whitening.mT @ mixture.whitening
            noise = rng.standard_normal(n_missing)
            draw_missing_values(
                observed, self.sample.labels.astype(float), mixture.means, precisions, noise, values
            )
        for j, column in enumerate(observed.T):
            is_observed = ~np.isnan(column)
            values[is_observed, j] = spread_heaps(column[is_observed], rng)
        return values + rng.uniform(-1, 1, values.shape) * np.sqrt(3 * self.statistics.floors)

    def restrict_moments(self, weights: Floats, moments: Moments) -> Mixture:
        """Components with these `moments` of all measurements, as a mixture of those that vary freely."""
        kept = self.statistics.basis.columns
        covariances = np.ascontiguousarray(moments.covariances[:, kept[:, None], kept])
        return Mixture.unchecked(weights.copy(), moments.means.take(kept, axis=1), covariances)

    def fit_clusters(self, n_clusters: int) -> Mixture:
        """A Gaussian for each cluster, shrunk by p rows toward the pooled covariance, and that toward its diagonal."""
        values, labels = self.values, self.sample.labels
        n, p = values.shape
        sizes = np.bincount(labels, minlength=n_clusters)
        clusters = [values[labels == k] if sizes[k] else values[:1] for k in range(n_clusters)]
        means = np.array([rows.mean(0) for rows in clusters])
        scatters = np.array(
            [(rows - mean).T @ (rows - mean) for rows, mean in zip(clusters, means, strict=True)]
        )
        within = scatters.sum(0)
        pooled = (within + p * np.diag(within.diagonal() / n)) / (n + p) + np.diag(self.statistics.floors)
        covariances = (scatters + p * pooled) / (sizes + p)[:, None, None]
        return Mixture.unchecked(sizes.clip(1) / sizes.clip(1).sum(), means, covariances)
