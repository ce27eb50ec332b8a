"""The candidates on all rows of a large table, where each iteration reads the full data set."""

import math

from mixtura.engine.layout import ParameterLayout
from mixtura.engine.runs import Runs, advance_all
from mixtura.engine.tiles import Stream
from mixtura.kernels.engine import em
from mixtura.runtime.arrays import Floats
from mixtura.search.grid import Candidate, CandidateFit, CandidateGrid, Models
from mixtura.search.settings import SearchSettings

_SAMPLING_LOSS = 3  # a multiple of the theoretical loss, for uneven sample weights and a misspecified model
_CONVERGENCE_LOSS = 0.02  # in the criterion per row, for a run that had not converged on the sample


class FullDataGrid(CandidateGrid):
    """Receives solutions estimated on `n_sampled` rows. All are evaluated on all rows, and few are refitted."""

    def __init__(
        self, models: Models, data: Stream, n_rows: float, n_sampled: int, settings: SearchSettings
    ) -> None:
        super().__init__(models, data, n_rows, settings.row_weight, settings.brief)
        self.n_sampled = n_sampled
        self.criterion = settings.criterion
        self.first_gains: dict[CandidateFit, float] = {}  # in the objective, from the first iteration

    def evaluate_runs(self, runs: dict[CandidateFit, Runs]) -> None:
        """Update each candidate with its new run, in three reads of the data for all of them.

        Estimating a parameter on m of n rows adds about n/m to the criterion. A run whose criterion exceeds the
        best by more than that explains cannot be selected, and is not iterated. The others get one iteration.
        """
        new_fits = {fit: CandidateFit(fit.key, fit.layout, fit.failure, run) for fit, run in runs.items()}
        self.compute_candidates(list(new_fits.values()))
        ranking = self.rank_fits(self.criterion, [*self.get_fitted(), *new_fits.values()])
        deficits = {fit: score - ranking[0][0] for score, fit in ranking}
        initial_objectives = {
            fit: new_fit.objective
            for fit, new_fit in new_fits.items()
            if deficits[new_fit] <= self._compute_max_deficit(runs[fit].layout)
        }
        advance_all([runs[fit] for fit in initial_objectives], self.data, self.make_stopping_criteria(0.0), 2)
        for fit, run in runs.items():
            if not fit.update_best_run(run):
                continue
            if fit in initial_objectives:
                self.first_gains[fit] = abs(fit.objective - initial_objectives[fit])
            else:
                fit.candidate = new_fits[fit].candidate

    def _compute_max_deficit(self, layout: ParameterLayout) -> float:
        return self.n_rows * (_SAMPLING_LOSS * layout.n_parameters / self.n_sampled + _CONVERGENCE_LOSS)

    def _make_candidate(self, fit: CandidateFit, layout: ParameterLayout, totals: Floats) -> Candidate:
        if fit.run and fit.objective == -math.inf:  # a new run has had no E-step yet
            fit.run.states[0, em.OBJECTIVE] = totals[0] + fit.theta[em.PRIOR]
        return super()._make_candidate(fit, layout, totals)
