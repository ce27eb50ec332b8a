"""Which runs get further iterations: among the starts of one candidate, and among the candidates of a grid."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixtura.engine.runs import Runs, StoppingCriteria
from mixtura.engine.tiles import Tiles
from mixtura.search.full_data import FullDataGrid
from mixtura.search.grid import CRITERION_MARGIN, CandidateFit, CandidateGrid

SCREENING_ITERATIONS = 4

_FIRST_ROUND_FLOPS = 5e8  # what any candidate may use: a few hundredths of a second
_HORIZON = 20  # in rounds; see `_Schedule`
_FULL_DATA_HORIZON = 10
_MAX_BRIEF_ITERATIONS = 100  # after these, a brief search stops at `_RIDGE_TOLERANCE` per row
_RIDGE_TOLERANCE = 1e-5
_CYCLE_LENGTH = 3  # the iterations from one extrapolation to the next


def select_best_start(
    runs: Runs,
    tiles: Tiles,
    criteria: StoppingCriteria,
    max_iterations: int,
    *,
    screening_iterations: int = SCREENING_ITERATIONS,
    shortlist_iterations: int = 0,
    min_objective: float = -math.inf,
) -> Runs | None:
    """Iterate the best of `runs` up to `max_iterations`, or the next best if it collapses, and return a copy.

    All runs are compared after `screening_iterations`, and the best third again after `shortlist_iterations`.
    If every run collapses, the result is the last one, whose objective is -inf. The result is None if twice the
    gain between the two comparisons would leave the best run below `min_objective`.
    """
    runs.advance(tiles, criteria, screening_iterations)
    screened = runs.objectives
    order = np.argsort(-screened, kind="stable")
    shortlist_length = math.ceil(len(order) / 3)
    for start in range(0, len(order), shortlist_length):  # repeats only if a whole shortlist collapses
        shortlist = order[start : start + shortlist_length]
        runs.advance(tiles, criteria, min(shortlist_iterations, max_iterations), shortlist)
        objectives = runs.objectives
        for index in shortlist[np.argsort(-objectives[shortlist], kind="stable")]:
            objective = objectives[index]
            if objective > -np.inf and objective + 2 * (objective - screened[index]) < min_objective:
                return None
            runs.advance(tiles, criteria, max_iterations, np.array([index]))
            if runs.objectives[index] > -np.inf:
                return runs.copy_run(index)
    return runs.copy_run(index)


class _Schedule(NamedTuple):
    """The rounds of `converge_candidates`.

    iteration_limits: the total number of iterations at the end of each round.
    margin, horizon: a candidate continues while `horizon` rounds with its last gain would bring its criterion
        within `margin` of the best.
    gains: each candidate's gain in the objective before the first round; 0 if absent.
    """

    iteration_limits: Iterator[int]
    margin: float
    horizon: int
    gains: dict[CandidateFit, float]


def converge_candidates(grid: CandidateGrid, criterion: str, tolerance: float, max_iter: int) -> None:
    """Converge every candidate that could still be selected, and iterate the others while that is cheap."""
    max_iterations = max_iter + 1  # the first iteration only evaluates the start
    iteration_limits, margin, horizon, gains = _make_schedule(grid, criterion, tolerance, max_iterations)
    for fit in grid.get_fitted():
        fit.run = fit.run and fit.run.restarted()
    for iteration_limit in iteration_limits:
        ranking = grid.rank_fits(criterion)
        objectives = {
            fit: fit.objective
            for score, fit in ranking
            if not fit.converged
            and fit.n_iterations < max_iterations
            and score - ranking[0][0] <= margin + 2 * horizon * gains.get(fit, 0.0)
        }
        if not objectives:
            return
        # A run along a ridge of the likelihood takes thousands of iterations that change no ranking.
        if grid.brief and tolerance and iteration_limit > _MAX_BRIEF_ITERATIONS:
            tolerance = max(tolerance, _RIDGE_TOLERANCE)
        grid.advance_fits(list(objectives), tolerance, min(iteration_limit, max_iterations))
        gains |= {fit: abs(fit.objective - objective) for fit, objective in objectives.items()}


def _make_schedule(grid: CandidateGrid, criterion: str, tolerance: float, max_iterations: int) -> _Schedule:
    """Rounds of one extrapolation cycle where an iteration reads a large table, and of doubling length otherwise."""
    if isinstance(grid, FullDataGrid) and tolerance:
        cycle_limits = itertools.count(1 + _CYCLE_LENGTH, _CYCLE_LENGTH)
        return _Schedule(cycle_limits, 0.0, _FULL_DATA_HORIZON, dict(grid.first_gains))
    fits = grid.get_fitted()
    first_limit = SCREENING_ITERATIONS if (len(fits) > 1 or grid.brief) and tolerance else max_iterations
    if fits and isinstance(grid.data, Tiles) and not grid.brief:
        max_flops = max(fit.run.layout.count_start_flops(grid.data.n_rows) for fit in fits if fit.run)
        first_limit = max(first_limit, int(_FIRST_ROUND_FLOPS / max_flops))
    iteration_limits = (first_limit * 2**index for index in itertools.count())
    trailing_fits = grid.find_trailing_fits(criterion) if tolerance else set()
    gains = {fit: math.inf for fit in fits if fit not in trailing_fits}
    return _Schedule(iteration_limits, CRITERION_MARGIN, _HORIZON, gains)
