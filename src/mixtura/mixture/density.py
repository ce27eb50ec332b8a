"""`MixtureDensity`: mixing weights times a product of fitted distributions, evaluated and sampled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from mixtura.difficulty.sampling import check_sample_size
from mixtura.distributions.base import FittedDistribution, Moments, select_block_columns
from mixtura.engine.evaluator import Evaluator
from mixtura.engine.layout import ParameterLayout
from mixtura.engine.membership import make_weights_part
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.mixture.noise import NOISE_LABEL, UniformNoise
from mixtura.runtime.arrays import Floats, Integers, as_count, require_finite
from mixtura.runtime.blocks import ArrayRows, Block, MappedRows, Rows
from mixtura.runtime.seeds import Seed, make_rng
from mixtura.runtime.sources import as_rows
from mixtura.schema.schema import Column, Kind, Schema


@dataclass(frozen=True, eq=False, repr=False)
class MixtureDensity:
    """The density Σₖ weights[k] Πᵢ distributions[i](x[columns[i]] | k) on tables of this `schema`.

    component_to_cluster: the cluster of each component. Labels and probabilities are those of the clusters.
    noise: a further, uniform component. `weights` then apply to the other rows, and still sum to 1. The noise has
        the cluster label -1, the component index K, and the last column of any probabilities.
    """

    weights: Floats
    distributions: tuple[FittedDistribution, ...]
    columns: tuple[Integers, ...]
    schema: Schema
    component_to_cluster: Integers
    noise: UniformNoise | None = field(default=None, kw_only=True)

    @property
    def n_components(self) -> int:
        return len(self.weights)

    @cached_property
    def n_clusters(self) -> int:
        return int(self.component_to_cluster.max()) + 1

    @property
    def has_composite_clusters(self) -> bool:
        """Whether some cluster consists of several components. Otherwise cluster k is component k."""
        return self.n_clusters < self.n_components

    @property
    def n_columns(self) -> int:
        return len(self.schema.columns)

    @cached_property
    def membership(self) -> Floats:
        """Components × clusters, with a 1 where the component belongs to the cluster. Any noise is last in both."""
        return np.eye(self.n_clusters + bool(self.noise))[self._cluster_labels]

    @cached_property
    def _cluster_labels(self) -> Integers:
        return np.append(self.component_to_cluster, NOISE_LABEL) if self.noise else self.component_to_cluster

    @property
    def noise_weight(self) -> float:
        return self.noise.weight if self.noise else 0.0

    @property
    def component_shares(self) -> Floats:
        """Each component's share of all rows. They sum to 1 - `noise_weight`."""
        return self.weights * (1 - self.noise_weight)

    @property
    def shares_with_noise(self) -> Floats:
        return np.append(self.component_shares, self.noise_weight) if self.noise else self.weights

    @cached_property
    def without_noise(self) -> Self:
        """The distribution of the rows that are not noise."""
        return replace(self, noise=None) if self.noise else self

    @property
    def cluster_weights(self) -> Floats:
        return self.shares_with_noise @ self.membership

    @property
    def is_conditional(self) -> bool:
        """Whether some columns are predictors, which have no distribution."""
        return any(distribution.is_conditional for distribution in self.distributions)

    @property
    def subject_model(self) -> Any:
        """Of a growth mixture, whose `schema` is that of the subjects' statistics. Otherwise None."""
        return self.distributions[0].subject_model

    def condition_on(self, block: Block) -> Self:
        """A copy that draws any predictors from the rows of `block`."""
        if not self.is_conditional:
            return self
        parts = (
            d.condition_on(select_block_columns(indices, block))
            for d, indices, _ in self.list_distributions()
        )
        return replace(self, distributions=tuple(parts))

    def list_distributions(self) -> Iterator[tuple[Any, Integers, list[Column]]]:
        """Each distribution, with the indices of its columns and those columns."""
        for distribution, indices in zip(self.distributions, self.columns, strict=True):
            yield distribution, indices, [self.schema.columns[index] for index in indices.tolist()]

    # Evaluation

    def as_rows(self, X: Any, sample_weight: ArrayLike | None = None, unseen: Any = "error") -> Rows:
        """`X` as the numbers that the kernels read. `ArrayRows` and `MappedRows` are those already."""
        if not isinstance(X, ArrayRows | MappedRows) and self._needs_encoding:
            X = self.schema.encode(X, unseen=unseen)
        rows = as_rows(X, sample_weight)
        if rows.n_columns != self.n_columns:
            raise InputError(f"X has {rows.n_columns} columns, but the model has {self.n_columns}.")
        return rows

    @cached_property
    def _needs_encoding(self) -> bool:
        return any(column.kind is not Kind.MEASUREMENT for column in self.schema.columns)

    def predict(self, X: Any) -> Integers:
        """The most probable cluster of each row."""
        return self.as_rows(X).gather(self.compute_labels, np.int64)

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each cluster for each row."""
        return self.as_rows(X).gather(self.compute_probabilities)

    def score_samples(self, X: Any) -> Floats:
        """The log-density of each row."""
        return self.as_rows(X).gather(self.compute_log_densities)

    def impute(self, X: Any) -> Any:
        """`X` with the mean of each missing measurement and the most probable category of each missing item."""
        return self.schema.decode(self.as_rows(X).gather(self.impute_block))

    def _make_evaluator(self, has_missing: bool) -> Evaluator:
        parts, selections = zip(
            *(d.make_part(self.weights, has_missing) for d in self.distributions), strict=True
        )
        selection = ColumnSelection.concatenate(selections, self.columns)
        membership = [make_weights_part(self.weights)]
        if self.noise:
            membership.append(self.noise.make_part(selection))
        layout = ParameterLayout(membership, parts)
        return Evaluator(layout, layout.prepare_parameters(), selection)

    @cached_property
    def evaluator(self) -> Evaluator:
        """For complete rows within the support."""
        return self._make_evaluator(has_missing=False)

    @cached_property
    def _incomplete_evaluator(self) -> Evaluator:
        return self._make_evaluator(has_missing=True)

    def get_evaluator(self, block: Block) -> Evaluator:
        """Check `block`. Only one with missing values gets the slower kernels that take them."""
        is_complete = np.isfinite(block.values).all()
        if not is_complete:
            require_finite(block.values, allow_missing=True, first_row=block.start)
        for distribution, indices, columns in self.list_distributions():
            distribution.check_block(select_block_columns(indices, block), columns)
        return self.evaluator if is_complete else self._incomplete_evaluator

    def compute_labels(self, block: Block) -> Floats | Integers:
        labels: Floats | Integers
        if self.has_composite_clusters:
            labels = self.compute_probabilities(block).argmax(1)
        else:
            labels = self.get_evaluator(block).compute_labels(block)
        return np.where(labels == self.n_clusters, NOISE_LABEL, labels) if self.noise else labels

    def compute_probabilities(self, block: Block) -> Floats:
        probabilities = self.get_evaluator(block).compute_probabilities(block)
        return probabilities @ self.membership if self.has_composite_clusters else probabilities

    def compute_log_densities(self, block: Block) -> Floats:
        return self.get_evaluator(block).compute_log_densities(block)

    def impute_block(self, block: Block) -> Floats:
        probabilities = self.get_evaluator(block).compute_probabilities(block)
        if self.noise:  # it adds equally to every category, so it moves only the means
            values = self.without_noise.impute_block(block)
            is_estimate = np.isnan(block.values) & np.isin(
                np.arange(self.n_columns), self.measurement_columns
            )
            return np.where(is_estimate, values + probabilities[:, -1:] * (self.noise.means - values), values)
        values = block.values.copy()
        for distribution, indices, _ in self.list_distributions():
            values[:, indices] = distribution.impute(
                select_block_columns(indices, block), self.weights, probabilities
            )
        return values

    # Sampling

    def draw(self, labels: Integers, rng: np.random.Generator, first: Floats | None = None) -> Floats:
        """An encoded row from each of the components `labels`. `first` is the first distribution's, if drawn."""
        rows = np.full((len(labels), self.n_columns), np.nan)
        if self.noise:
            is_noise = labels == self.n_components
            rows[~is_noise] = self.without_noise.draw(labels[~is_noise], rng)
            rows[is_noise] = self._complete_columns(self.noise.draw(int(is_noise.sum()), rng))
            return rows
        rows[:, self.columns[0]] = self.distributions[0].draw(labels, rng) if first is None else first
        for distribution, indices in zip(self.distributions[1:], self.columns[1:], strict=True):
            rows[:, indices] = distribution.draw(labels, rng)
        return rows

    def _complete_columns(self, rows: Floats) -> Floats:
        """`rows`, with each column that was left out of the fit as it follows from the fitted ones."""
        is_fitted = np.isin(np.arange(self.n_columns), self.evaluator.column_selection.columns)
        if is_fitted.all() or not len(rows):
            return rows
        return self.without_noise.impute_block(Block.from_values(np.where(is_fitted, rows, np.nan)))

    def sample_encoded(self, n: int, rng: np.random.Generator) -> tuple[Floats, Integers]:
        """`n` encoded rows, and the component of each."""
        if self.noise:
            labels = rng.choice(self.n_components + 1, n, p=self.shares_with_noise)
            return self.draw(labels, rng), labels
        first, labels = self.distributions[0].sample(self.weights, n, rng)
        return self.draw(labels, rng, first), labels

    def simulate_tables(
        self, values: Floats, count: int, rng: np.random.Generator
    ) -> tuple[Floats, Integers]:
        """`sample_encoded` for `count` tables like `values`, stacked. Each keeps any predictors of `values`."""
        if not self.is_conditional:
            return self.sample_encoded(count * len(values), rng)
        rows = np.tile(values, (count, 1))
        labels = rng.choice(self.n_components, len(rows), p=self.weights)
        for distribution, indices, _ in self.list_distributions():
            rows[:, indices] = distribution.redraw(rows[:, indices], labels, rng)
        return rows, labels

    def sample(self, n: int, random_state: Seed = None) -> tuple[Any, Integers]:
        """`n` rows in the table's own coding, and the cluster of each."""
        check_sample_size(as_count(n, "n"), self.n_columns)
        rows, labels = self.sample_encoded(int(n), make_rng(random_state))
        return self.schema.decode(rows), self._cluster_labels[labels]

    # Parameters

    @cached_property
    def category_probabilities(self) -> dict[int, Floats]:
        """By the index of each item, in order: the probability of each category, components × categories."""
        tables: dict[int, Floats] = {}
        for distribution, indices, _ in self.list_distributions():
            if probabilities := distribution.get_category_probabilities():
                tables |= dict(zip(indices.tolist(), probabilities, strict=True))
        return dict(sorted(tables.items()))

    @cached_property
    def measurement_columns(self) -> Integers:
        """The indices, in order, of the columns that are neither items nor those of a regression."""
        modelled = [
            j for d, indices, _ in self.list_distributions() if not d.is_conditional for j in indices.tolist()
        ]
        return np.array(sorted(set(modelled) - set(self.category_probabilities)), np.int64)

    @cached_property
    def means(self) -> Floats:
        """Components × `measurement_columns`."""
        return self.stack_means(self.distributions)

    def stack_means(self, distributions: Sequence[FittedDistribution]) -> Floats:
        """The `means` that this model would have with these `distributions` in place of its own."""
        means = np.empty((self.n_components, len(self.measurement_columns)))
        for distribution, indices in zip(distributions, self.columns, strict=True):
            if (part := distribution.compute_means()) is not None:
                means[:, self.measurement_columns.searchsorted(indices)] = part
        return means

    @cached_property
    def moments(self) -> Moments:
        """Those of `measurement_columns`. Columns of different distributions are independent within a component."""
        covariances = np.zeros((*self.means.shape, self.means.shape[1]))
        for distribution, indices, _ in self.list_distributions():
            if moments := distribution.compute_moments():
                positions = self.measurement_columns.searchsorted(indices)
                covariances[:, positions[:, None], positions] = moments.covariances
        return Moments(self.means, covariances)

    def average_by_cluster(self, values: Floats) -> Floats:
        """`values`, whose first axis is the components, averaged within each cluster by the mixing weights."""
        if not self.has_composite_clusters:
            return values
        shares = self.without_noise.membership.T * self.weights
        return np.tensordot(shares / shares.sum(1, keepdims=True), values, 1)

    @cached_property
    def cluster_means(self) -> Floats:
        return self.average_by_cluster(self.means)

    @cached_property
    def cluster_moments(self) -> Moments:
        """A cluster's covariance is the mean of its components' plus the covariance of their means."""
        if not self.has_composite_clusters:
            return self.moments
        offsets = self.means - self.cluster_means[self.component_to_cluster]
        covariances = self.moments.covariances + offsets[:, :, None] * offsets[:, None]
        return Moments(self.cluster_means, self.average_by_cluster(covariances))
