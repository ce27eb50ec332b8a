"""Fit a chosen model again, to reweighted or simulated rows."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mixtura.distributions.base import FittedDistribution
from mixtura.engine.layout import ParameterLayout
from mixtura.engine.runs import Runs, StoppingCriteria
from mixtura.engine.tiles import ColumnSelection, Tiles
from mixtura.kernels.engine import em, expectation
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.models import MixtureModels
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.runtime.threads import limit_threads
from mixtura.search.convergence import select_best_start
from mixtura.search.starts import ROUGH

MAX_ITERATIONS = 200
_MIN_PARALLEL_FLOP_COUNT = 1e5


@dataclass(frozen=True)
class Refitter:
    """The one model of `models`, with `n_components`."""

    models: MixtureModels
    n_components: int

    @property
    def name(self) -> str:
        return self.models.names[0]

    @cached_property
    def column_selection(self) -> ColumnSelection:
        """Without excluded rows, whose indices do not apply to other samples."""
        return replace(self.models.column_selection, excluded=np.empty(0, np.int64))

    @cached_property
    def layout(self) -> ParameterLayout:
        return self.models.make_layout(self.name, self.n_components)

    def make_tiles(self, values: Floats, weights: Floats | None = None) -> Tiles:
        return self.column_selection.make_tiles(Block.from_values(values, weights))

    def fit_labels(self, tiles: Tiles, labels: Integers, max_iterations: int = MAX_ITERATIONS) -> Runs | None:
        """The run from a partition, or None if it collapses."""
        return self.fit_best_starts([tiles], labels[None, None], max_iterations)[0]

    def fit_best_starts(
        self, tables: list[Tiles], starts: Integers, max_iterations: int = MAX_ITERATIONS
    ) -> list[Runs | None]:
        """For each of some `tables` of n rows, the most promising run from its `starts` (tables × starts × n)."""
        n_tables, n_starts, n_rows = starts.shape
        batch = Runs.from_labels(self.layout, tables[0].pad(starts.reshape(-1, n_rows)))
        runs = (batch.get_view(slice(index * n_starts, (index + 1) * n_starts)) for index in range(n_tables))
        return [_converge_best(*pair, max_iterations) for pair in zip(runs, tables, strict=True)]

    def fit_parameters(self, tiles: Tiles, theta: Floats) -> Runs | None:
        return _converge_best(Runs.from_parameters(self.layout, theta), tiles, MAX_ITERATIONS)

    def read_distributions(self, run: Runs) -> tuple[FittedDistribution, ...]:
        return self.models.read_distributions(self.name, self.layout, run.theta, np.arange(self.n_components))

    def read_model(self, model: FittedMixture, run: Runs) -> FittedMixture:
        """`model` with the parameters of `run`, whose components are in the same order."""
        layout, theta = self.layout, run.theta
        refitted = self.read_distributions(run)
        distributions = tuple(
            new.align_to(old) for new, old in zip(refitted, model.distributions, strict=True)
        )
        noise = model.noise and replace(model.noise, weight=layout.get_noise_weight(theta))
        return replace(model, weights=layout.get_weights(theta), distributions=distributions, noise=noise)

    def limit_threads(self, n_rows: int) -> AbstractContextManager[None]:
        """One thread for small refits, which would spend their time waiting for the GIL."""
        return limit_threads(None if self.layout.flop_count * n_rows > _MIN_PARALLEL_FLOP_COUNT else 1)

    def compute_labels(self, tiles: Tiles, run: Runs) -> Integers:
        return tiles.compute_posteriors(self.layout, run.theta)[expectation.LABEL].astype(np.int64)


def compute_log_likelihood(tiles: Tiles, run: Runs) -> float:
    """The run's log-likelihood, without the term of a prior."""
    if not run.layout.has_prior:
        return run.states[0, em.OBJECTIVE]
    return tiles.compute_statistics(run.layout, run.theta)[expectation.LOG_LIKELIHOOD]


def draw_bootstrap_counts(n_rows: int, rng: np.random.Generator) -> Floats:
    """How often each row occurs in a bootstrap sample."""
    return np.bincount(rng.integers(n_rows, size=n_rows), minlength=n_rows).astype(float)


def _converge_best(runs: Runs, tiles: Tiles, max_iterations: int) -> Runs | None:
    criteria = StoppingCriteria(ROUGH * tiles.n_rows)
    if len(runs.states) == 1:
        runs.advance(tiles, criteria, max_iterations)
        best: Runs | None = runs
    else:
        best = select_best_start(runs, tiles, criteria, max_iterations)
    return best if best and best.states[0, em.STATUS] <= em.CONVERGED else None
