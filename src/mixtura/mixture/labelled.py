"""EM on rows whose clusters are given: only the component of a row within its cluster is unknown."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from mixtura.distributions.base import DistributionModels
from mixtura.distributions.gaussian import GaussianModels
from mixtura.engine.layout import ParameterLayout
from mixtura.engine.membership import KnownMembership
from mixtura.engine.runs import Runs, StoppingCriteria, advance_all
from mixtura.engine.tiles import Stream, Tiles
from mixtura.kernels.engine import em
from mixtura.kernels.engine.expectation import COUNTS
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.models import MixtureModels
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import ArrayRows, Block, MappedRows, Rows
from mixtura.schema.schema import Schema

_MAX_ITERATIONS = 8
_TOLERANCE = 1e-3  # in the log-likelihood of a row


@dataclass(frozen=True)
class _RidgeStream(Stream):
    """Rows whose statistics under `layout` include the ridge of each Gaussian among `distributions`."""

    layout: ParameterLayout
    distributions: Sequence[DistributionModels]

    def sum(self, function: Callable[[Tiles], Floats]) -> Floats:
        statistics = super().sum(function)
        counts = statistics[COUNTS : COUNTS + self.layout.n_components]
        for index, models in enumerate(self.distributions):
            if isinstance(models, GaussianModels):
                models.add_ridge(self.layout.get_view(statistics, index), counts)
        return statistics


@dataclass(frozen=True, eq=False)
class LabelledSample:
    """Encoded rows with their `weights` and cluster `labels`. `row_weight` is that of `SearchSettings`."""

    schema: Schema
    values: Floats
    weights: Floats
    labels: Integers
    row_weight: float

    @property
    def n_clusters(self) -> int:
        return int(self.labels.max()) + 1

    @cached_property
    def rows(self) -> ArrayRows:
        """The rows after a column of their labels, as `KnownMembership` reads them."""
        return ArrayRows(np.column_stack([self.labels + 1, self.values]), self.weights)


@dataclass(frozen=True, eq=False)
class LabelledFit:
    """The parameters `theta` of the candidate `name` of `models`.

    With `has_ridge`, no Gaussian variance falls below that of rounding, so ties cannot collapse a component.
    """

    models: MixtureModels
    name: str
    component_to_cluster: Integers
    schema: Schema
    has_ridge: bool
    layout: ParameterLayout
    theta: Floats

    @classmethod
    def from_components(
        cls, models: MixtureModels, name: str, sample: LabelledSample, components: Integers, has_ridge: bool
    ) -> Self | None:
        """EM from `components`, a refinement of the sample's labels. None if it collapses."""
        component_to_cluster = np.zeros(components.max() + 1, np.int64)
        component_to_cluster[components] = sample.labels
        labelled_models = models.with_membership(KnownMembership(component_to_cluster))
        layout = labelled_models.make_layout(name, len(component_to_cluster))
        start = cls(models, name, component_to_cluster, sample.schema, has_ridge, layout, layout.initial)
        run = Runs.from_labels(layout, components[None].astype(float))
        is_closed_form = layout.label_steps == 1 and not layout.has_prior and start.has_single_components
        criteria = StoppingCriteria(
            _TOLERANCE * sample.weights.sum(), row_weight=0.0 if has_ridge else sample.row_weight
        )
        max_iterations = 1 if is_closed_form else _MAX_ITERATIONS
        return start._iterate(run, sample.rows, np.empty(0, np.int64), criteria, max_iterations)

    @property
    def has_single_components(self) -> bool:
        return len(self.component_to_cluster) == self.component_to_cluster.max() + 1

    @cached_property
    def model(self) -> FittedMixture:
        return self.make_model(np.arange(self.component_to_cluster.max() + 1))

    def make_model(self, cluster_order: Integers) -> FittedMixture:
        """The mixture with its clusters in `cluster_order`, and its components sorted by cluster."""
        models, layout = self.models, self.layout
        clusters = cluster_order.argsort()[self.component_to_cluster]
        order = clusters.argsort(kind="stable")
        distributions = models.read_distributions(self.name, layout, self.theta, order)
        weights = layout.get_weights(self.theta)[order]
        return FittedMixture(weights, distributions, tuple(models.columns), self.schema, clusters[order])

    def count_parameters(self, n_rows: float) -> float:
        """Under a prior, the effective number, for which BIC is that of the marginal likelihood."""
        return self.layout.n_parameters - 2 * float(self.theta[em.PRIOR]) / math.log(max(n_rows, 2))

    def refit_to_predictions(self, rows: Rows) -> Self:
        """One M-step on `rows`, each in its predicted cluster. The fit is unchanged if that step collapses."""
        labelled = MappedRows(rows, partial(_prepend_predictions, self.model), rows.n_columns + 1)
        run = Runs.from_parameters(self.layout, self.theta)
        criteria = StoppingCriteria(0.0, row_weight=0.0)
        # The second pass evaluates the step, which is rejected if a Newton update has overshot.
        return self._iterate(run, labelled, self.models.column_selection.excluded, criteria, 2) or self

    def _iterate(
        self, run: Runs, rows: Rows, excluded: Integers, criteria: StoppingCriteria, max_iterations: int
    ) -> Self | None:
        """The last parameters that `run` accepts on `rows`, whose first column holds the labels."""
        models = self.models.with_membership(KnownMembership(self.component_to_cluster))
        selection = replace(models.column_selection, excluded=excluded)
        stream = _RidgeStream(rows, selection, self.layout, models.distributions if self.has_ridge else ())
        advance_all([run], stream, criteria, max_iterations)
        if not math.isfinite(run.states[0, em.OBJECTIVE]):
            return None
        return replace(self, theta=run.theta.copy())


def _prepend_predictions(model: FittedMixture, block: Block) -> Block:
    return block._replace(values=np.column_stack([model.compute_labels(block) + 1, block.values]))
