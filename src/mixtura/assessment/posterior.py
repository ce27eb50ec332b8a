"""Draws from the posterior of a mixture's labels: partitions that could be the true one.

A fitted mixture is better separated than the true one, so its own probabilities understate the error. The chains
here draw the parameters too, and so visit all the mixtures that the rows cannot distinguish from the fit.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from mixtura.assessment.refits import Refitter
from mixtura.assessment.subsample import Subsample
from mixtura.distributions.gaussian_layout import get_gaussian_fields, make_unconstrained_part
from mixtura.engine.layout import ParameterLayout
from mixtura.engine.membership import make_layout
from mixtura.engine.runs import estimate_parameters
from mixtura.engine.tiles import ColumnSelection, Tiles
from mixtura.errors import InputError
from mixtura.kernels import gibbs
from mixtura.kernels.engine import em, expectation
from mixtura.metrics.counts import count_cells
from mixtura.metrics.matching import best_matching
from mixtura.mixture.gaussian_mixture import Mixture
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block
from mixtura.runtime.threads import limit_threads, parallel_map, raise_if_cancelled

_N_CHAINS, _DRAWS_PER_CHAIN = 4, 60
# The chains stop when the Monte Carlo error of the mean is this small, or this share of the draws' deviation.
_TARGET_ERROR, _TARGET_RELATIVE_ERROR = 0.001, 1 / 12
_MAX_CONVERGED_ERROR = 0.02
_MAX_FLOP_COUNT = 7e10  # after which they stop anyway
_STEP_ROWS = 1000  # drawing the parameters costs as much as drawing the labels of this many rows
_STEP_OVERHEAD = 3e6
_MIN_PARALLEL_FLOP_COUNT = 1.4 * _STEP_OVERHEAD  # shorter steps would contend for the GIL


class Chain(ABC):
    """Draws labels given the parameters `theta`, and parameters given the labels."""

    def __init__(
        self, layout: ParameterLayout, theta: Floats, tiles: Tiles, rng: np.random.Generator
    ) -> None:
        self.layout = layout
        self.theta = theta
        self.tiles = tiles
        self.rng = rng
        self.labels = np.zeros(tiles.n_padded)
        self._results = np.empty((expectation.N_RESULTS, tiles.n_padded))
        self._probabilities = np.empty((layout.n_labels, tiles.n_padded))

    @abstractmethod
    def draw_parameters(self) -> None: ...

    def count_step_flops(self) -> float:
        return self.layout.flop_count * (self.tiles.n_rows + _STEP_ROWS) + _STEP_OVERHEAD

    def draw_labels(self, n_steps: int) -> Integers:
        """The labels after `n_steps` more steps."""
        layout, tiles = self.layout, self.tiles
        arguments = (layout.table, layout.fields, self.theta, tiles.array, tiles.n_rows)
        for _ in range(n_steps):
            raise_if_cancelled()
            expectation.compute_posteriors(*arguments, self._results, self._probabilities)
            gibbs.draw_labels(self._probabilities, self.rng.random(tiles.n_rows), self.labels)
            self.draw_parameters()
        return self.labels[: tiles.n_rows].astype(np.int64)


ChainFactory = Callable[[np.random.Generator], Chain]


class GaussianChain(Chain):
    """The Gibbs sampler of `kernels.gibbs`, from `start`. `floors` are the variances that rounding adds."""

    def __init__(self, values: Floats, start: Mixture, floors: Floats, rng: np.random.Generator) -> None:
        p = values.shape[1]
        center = start.weights @ start.means
        offsets = start.means - center
        total = np.tensordot(start.weights, start.covariances + offsets[:, None] * offsets[:, :, None], 1)
        self.n_missing = int(np.isnan(values).sum())
        if self.n_missing:  # a rotation would spread each NaN over its row
            whitening = np.diag(total.diagonal() ** -0.5)
            self.observed = np.ascontiguousarray((values - center) * whitening.diagonal())
        else:
            whitening = Mixture.unchecked(np.ones(1), center[None], total[None]).whitening[0]
            self.observed = np.ascontiguousarray((values - center) @ whitening.T)
        self.completed = self.observed.copy()
        self.floor = whitening * floors @ whitening.T
        covariances = whitening @ start.covariances @ whitening.T
        observed_share = 1 - self.n_missing / values.size if self.n_missing else None
        layout = make_layout(
            start.weights, make_unconstrained_part(offsets @ whitening.T, covariances, observed_share)
        )
        tiles = ColumnSelection.from_width(p).make_tiles(Block.from_values(self.observed))
        super().__init__(layout, layout.prepare_parameters(), tiles, rng)
        self.weights = layout.get_weights(self.theta)
        self.means, self.covariances = get_gaussian_fields(layout.get_view(self.theta, 0))
        self.target = np.linalg.inv(np.linalg.inv(covariances).mean(0))
        self.strengths = np.array([2.0, p + 1])
        self.moments = np.empty((start.n_components, p + 1, p + 1))

    def draw_parameters(self) -> None:
        n_components, p = self.means.shape
        rng = self.rng
        previous = self.theta.copy()
        normals = rng.standard_normal((n_components + 1, p + 2, p))
        if self.n_missing:
            precisions = np.linalg.inv(self.covariances).astype(float)
            noise = rng.standard_normal(self.n_missing)
            gibbs.draw_missing_values(
                self.observed, self.labels, self.means, precisions, noise, self.completed
            )
        gibbs.accumulate_moments(self.completed, self.labels, self.means, self.floor, self.moments)
        gibbs.draw_strengths(
            self.moments, self.target, rng.standard_normal(2), rng.standard_exponential(2), self.strengths
        )
        gibbs.draw_parameters(
            self.moments, self.strengths, normals, self.target, self.weights, self.means, self.covariances
        )
        if em.prepare(self.layout.table, self.layout.fields, self.theta) != 0:  # singular up to rounding
            self.theta[:] = previous


class BootstrapChain(Chain):
    """For any distributions: the parameters are an M-step under random weights (Newton and Raftery 1994).

    Each mixing weight gets one prior row, and a distribution may add prior counts to its statistics.
    """

    def __init__(self, refitter: Refitter, values: Floats, theta: Floats, rng: np.random.Generator) -> None:
        layout = refitter.layout
        super().__init__(layout, theta.copy(), refitter.make_tiles(values), rng)
        statistics = self.tiles.compute_statistics(layout, theta, self.labels)
        self._prior_samplers = {
            index: sampler
            for index, models in enumerate(refitter.models.distributions)
            if (sampler := models.make_prior_sampler(layout.get_view(statistics, index), layout.n_components))
        }

    def count_step_flops(self) -> float:
        """With the M-step, which is the cost of an iteration on no rows."""
        return super().count_step_flops() + self.layout.count_iteration_flops(0)

    def draw_parameters(self) -> None:
        layout, tiles, rng = self.layout, self.tiles, self.rng
        tiles.array[:, -1] = tiles.pad(rng.standard_exponential(tiles.n_rows)).reshape(len(tiles.array), -1)
        statistics = tiles.compute_statistics(layout, self.theta, self.labels)
        for index, add_prior in self._prior_samplers.items():
            add_prior(layout.get_view(statistics, index), layout.get_view(self.theta, index), rng)
        if (theta := estimate_parameters(layout, self.theta, statistics)) is None:
            return  # a component has collapsed, so the draw is rejected
        counts = rng.standard_exponential(layout.n_components)
        counts += statistics[expectation.COUNTS : expectation.COUNTS + len(counts)]
        self.theta[:] = theta
        layout.set_weights(self.theta, counts / counts.sum())
        if layout.has_noise:
            noise_count = tiles.array[:, -1].ravel() @ (self.labels == layout.n_components)
            noise_count += rng.standard_exponential()
            layout.set_noise_weight(self.theta, noise_count / (noise_count + counts.sum()))


def make_bootstrap_chains(refitters: list[Refitter], sample: Subsample) -> ChainFactory:
    """Chains in the first of these models that can be fitted from the sample's labels."""
    labels = sample.labels.copy()
    n_components = refitters[0].n_components
    # A class may be the most probable for no row. It then starts from a slice of all of them.
    for empty in np.flatnonzero(np.bincount(labels, minlength=n_components) == 0):
        labels[empty :: 2 * n_components] = empty
    for refitter in refitters:
        if run := refitter.fit_labels(refitter.make_tiles(sample.values), labels):
            return partial(BootstrapChain, refitter, sample.values, run.theta)
    raise InputError("These clusters have too few distinct rows to be assessed. Try fewer clusters.")


@dataclass(frozen=True)
class PosteriorDraws:
    """Possible true `partitions`, draws × n, numbered to agree best with the given labels.

    error: the Monte Carlo error of the mean share of rows that differ. deviation: that share's over the draws.
    """

    partitions: Integers
    error: float = 0.0
    deviation: float = 0.0

    @property
    def inflation(self) -> float:
        """Of an interval: autocorrelated draws vary too little by `error`, and are off center by as much again."""
        return float(np.sqrt(1 + 2 * (self.error / self.deviation) ** 2)) if self.deviation else 1.0

    @property
    def has_converged(self) -> bool:
        return self.error <= _MAX_CONVERGED_ERROR


def draw_partitions(
    make_chain: ChainFactory, labels: Integers, n_clusters: int, rng: np.random.Generator
) -> PosteriorDraws:
    """Run chains in rounds of doubling length. The last round counts, and the earlier ones are its burn-in."""
    if n_clusters == 1:
        return PosteriorDraws(labels[None])
    chains = list(map(make_chain, rng.spawn(_N_CHAINS)))
    step_flop_count = chains[0].count_step_flops()
    max_steps = _MAX_FLOP_COUNT / step_flop_count / _N_CHAINS
    n_draws = int(np.clip(max_steps / 2, _DRAWS_PER_CHAIN // 4, _DRAWS_PER_CHAIN))
    thinning = 1
    with limit_threads(None if step_flop_count > _MIN_PARALLEL_FLOP_COUNT else 1):
        parallel_map(lambda chain: chain.draw_labels(n_draws), chains)
        while True:
            partitions = np.array(parallel_map(partial(_run_round, labels, n_draws, thinning), chains))
            # Half-chains, so that a drift which all chains share counts as disagreement too.
            shares = (partitions != labels).mean(2)
            error = np.std([half.mean(1) for half in np.array_split(shares, 2, axis=1)]) / np.sqrt(
                2 * _N_CHAINS
            )
            thinning *= 2
            is_precise = error < max(_TARGET_ERROR, _TARGET_RELATIVE_ERROR * shares.std())
            if is_precise or 2 * thinning * n_draws > max_steps:
                return PosteriorDraws(partitions.reshape(-1, len(labels)), float(error), float(shares.std()))


def _run_round(labels: Integers, n_draws: int, thinning: int, chain: Chain) -> list[Integers]:
    return [align_labels(chain.draw_labels(thinning), labels, chain.layout.n_labels) for _ in range(n_draws)]


def align_labels(drawn: Integers, labels: Integers, n_components: int) -> Integers:
    """`drawn` under the permutation that agrees best with `labels`."""
    numbers = np.arange(n_components)
    table = count_cells(numbers, labels, numbers, drawn)
    rows, columns, _ = best_matching(table)
    permutation = np.full(n_components, -1)
    permutation[table.column_labels[columns]] = table.row_labels[rows]
    if len(rows) < n_components:
        permutation[permutation < 0] = np.setdiff1d(numbers, permutation)
    return permutation[drawn].astype(np.int16)
