"""Runs of EM. The loop is in `kernels.engine.em`; this module supplies its rows and checks for cancellation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np

from mixtura.engine.layout import ParameterLayout
from mixtura.engine.tiles import Stream, TileBlocks, Tiles
from mixtura.kernels.engine import em
from mixtura.kernels.engine.expectation import compute_statistics
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.threads import get_thread_count, parallel_map, raise_if_cancelled

_MAX_FLOPS_PER_CALL = 1e9  # a few hundredths of a second
_MIN_PARALLEL_FLOPS = 1e7
# An E-step is split among threads if each block takes about a millisecond, and has more cells than statistics.
_MIN_BLOCK_FLOPS = 3e7
_MIN_BLOCK_ROWS = 640
_MAX_BLOCKS = 16

_INITIAL_STATE = np.zeros((1, em.N_STATE))
_INITIAL_STATE[0, [em.OBJECTIVE, em.CYCLE_OBJECTIVE]] = -np.inf
_INITIAL_STATE[0, em.STEP_LIMIT] = 3.0
_INITIAL_STATE[0, em.SLOWNESS] = 1.0


class StoppingCriteria(NamedTuple):
    """When a run ends.

    tolerance: the estimated distance from the optimum, in log-likelihood; 0 is plain EM with no convergence test.
    relative_tolerance: if not 0, plain EM ends when an iteration gains less than this fraction of the total gain.
    row_weight: the weight that counts as one row of a component.
    """

    tolerance: float
    relative_tolerance: float = 0.0
    row_weight: float = 1.0

    def array(self, layout: ParameterLayout) -> Floats:
        min_count = layout.min_count * self.row_weight
        return np.array([self.tolerance, self.relative_tolerance, min_count, layout.label_steps], dtype=float)


@dataclass(eq=False)
class Runs:
    """A batch of runs with one layout, each with its parameter `slots`, `states` and starting `labels`."""

    layout: ParameterLayout
    slots: Floats
    states: Floats
    labels: Floats

    @classmethod
    def from_parameters(cls, layout: ParameterLayout, theta: Floats, count: int = 1) -> Self:
        """Runs from parameters that are prepared for an E-step."""
        slots = np.empty((count, em.N_SLOTS, len(theta)))
        slots[:, em.NEXT] = slots[:, em.ACCEPTED] = theta
        states = _INITIAL_STATE.repeat(count, 0)
        return cls(layout, slots, states, np.empty((count, 0)))

    @classmethod
    def from_labels(cls, layout: ParameterLayout, labels: Floats) -> Self:
        """A run from each row of `labels`: padded for `Tiles`, and a single one of all rows for a `Stream`."""
        runs = cls.from_parameters(layout, layout.prepare_parameters(), len(labels))
        runs.states[:, em.LABEL_STEPS] = layout.label_steps
        runs.labels = labels
        return runs

    def copy_run(self, run: int) -> Runs:
        """A copy of one run, which must have completed its label steps."""
        return Runs(self.layout, self.slots[[run]], self.states[[run]], np.empty((1, 0)))

    def get_view(self, span: slice) -> Runs:
        return Runs(self.layout, self.slots[span], self.states[span], self.labels[span])

    @property
    def theta(self) -> Floats:
        """The parameters that the first run has accepted last."""
        return self.slots[0, em.ACCEPTED]

    def restarted(self) -> Runs:
        """A single run that starts from this one's result, with its estimate of the convergence rate."""
        run = Runs.from_parameters(self.layout, self.theta)
        retained = [em.OBJECTIVE, em.SLOWNESS, em.STEP_LIMIT]
        run.states[0, retained] = self.states[0, retained]
        return run

    @property
    def objectives(self) -> Floats:
        """Each run's log-likelihood, with its prior's term; minus infinity if it has collapsed."""
        return np.where(self.states[:, em.STATUS] <= em.CONVERGED, self.states[:, em.OBJECTIVE], -np.inf)

    def resume(self) -> None:
        """Mark converged runs as running, to continue at a smaller tolerance."""
        self.states[self.states[:, em.STATUS] == em.CONVERGED, em.STATUS] = em.RUNNING

    def advance(
        self, tiles: Tiles, criteria: StoppingCriteria, max_iterations: int, indices: Integers | None = None
    ) -> None:
        """Iterate all runs, or those at `indices`, until each stops or has made `max_iterations` in total."""
        if max_iterations == 0:
            return
        layout = self.layout
        indices = np.arange(len(self.states)) if indices is None else indices
        flop_count = layout.count_iteration_flops(tiles.n_rows)
        addresses = _get_kernel_addresses()
        model = (layout.table, layout.fields, layout.metric, layout.guarded, criteria.array(layout))
        arguments = (addresses, *model, tiles.array, tiles.n_rows, layout.n_statistics, self.labels)
        iterations_per_call = int(_MAX_FLOPS_PER_CALL / flop_count) + 1
        block_length = max(_MIN_BLOCK_ROWS, _MIN_BLOCK_FLOPS / layout.flop_count)
        n_blocks = min(_MAX_BLOCKS, int(tiles.n_rows / block_length))

        def iterate_runs(batch: Integers) -> None:
            if n_blocks > 1:
                for index in batch:
                    run = self.get_view(slice(index, index + 1))
                    advance_all([run], tiles.split(n_blocks), criteria, max_iterations)
                return
            while not em.iterate(
                *arguments, self.slots, self.states, batch, max_iterations, iterations_per_call
            ):
                raise_if_cancelled()

        max_flops = flop_count * max_iterations * len(indices)
        if len(indices) > 1 and max_flops > _MIN_PARALLEL_FLOPS and get_thread_count() > 1:
            parallel_map(iterate_runs, list(indices[:, None]))
        else:
            iterate_runs(indices)


@cache
def _get_kernel_addresses() -> Integers:
    return np.array([compute_statistics.address, em.update_parameters.address])


def advance_all(
    single_runs: Sequence[Runs],
    data: Tiles | TileBlocks | Stream,
    criteria: StoppingCriteria,
    max_iterations: int,
) -> None:
    """Iterate single runs with any layouts. They share each read of a stream."""
    if isinstance(data, Tiles):
        parallel_map(lambda run: run.advance(data, criteria, max_iterations), single_runs)
        return
    while active_runs := [
        run
        for run in single_runs
        if run.states[0, em.STATUS] == em.RUNNING and run.states[0, em.ITERATIONS] < max_iterations
    ]:
        jobs = [
            (run.layout, run.slots[0, em.NEXT], run.labels[0] if run.states[0, em.LABEL_STEPS] > 0 else None)
            for run in active_runs
        ]
        totals = data.sum(partial(_compute_job_statistics, jobs))
        for run in active_runs:
            layout = run.layout
            model = (layout.table, layout.fields, layout.metric, layout.guarded, criteria.array(layout))
            em.update_parameters(*model, totals[: layout.n_statistics], run.slots[0], run.states[0])
            totals = totals[layout.n_statistics :]


def _compute_job_statistics(
    jobs: list[tuple[ParameterLayout, Floats, Floats | None]], tiles: Tiles
) -> Floats:
    statistics = []
    for job in jobs:
        raise_if_cancelled()
        statistics.append(tiles.compute_statistics(*job))
    return np.concatenate(statistics)


def estimate_parameters(layout: ParameterLayout, theta: Floats, statistics: Floats) -> Floats | None:
    """One M-step from `statistics`, which were computed at `theta`. None if a component collapses."""
    slots = np.tile(theta, (em.N_SLOTS, 1))
    state = np.zeros(em.N_STATE)
    state[em.LABEL_STEPS] = np.inf
    criteria = StoppingCriteria(0.0).array(layout)
    em.update_parameters(
        layout.table, layout.fields, layout.metric, layout.guarded, criteria, statistics, slots, state
    )
    return slots[em.NEXT] if state[em.STATUS] == em.RUNNING else None
