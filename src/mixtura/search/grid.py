"""The best run of each candidate (a model and a number of components) on one set of rows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from typing import NamedTuple, Protocol, Self

import numpy as np

from mixtura.engine.layout import ParameterLayout
from mixtura.engine.runs import Runs, StoppingCriteria, advance_all
from mixtura.engine.tiles import Stream, Tiles
from mixtura.kernels.engine import em, expectation
from mixtura.runtime.arrays import Floats
from mixtura.runtime.threads import parallel_map, raise_if_cancelled

CRITERION_MARGIN = 10  # a larger difference in a criterion is decisive (Kass and Raftery 1995)
PRUNING_DEFICIT = 0.2  # in a criterion per row; several times the error of comparing two fits on a sample
MIN_PROHIBITIVE_FLOPS = 3e7  # of a start; a trailing fit with this cost gets the fewest iterations
_MIN_CLUSTER_ROWS = 10  # see `CandidateGrid.select_best_fit`


class Status(StrEnum):
    """The outcome for a candidate. `Candidate.status` holds the value as a plain string."""

    OK = "ok"
    UNCONFIRMED = "unconfirmed"
    NOT_IDENTIFIED = "not identified"
    SMALL_CLUSTER = "small cluster"
    STOPPED_EARLY = "stopped early"
    COLLAPSED_TOO_FEW_ROWS = "collapsed: too few rows"
    COLLAPSED_NO_SPREAD = "collapsed: no spread"
    TOO_FEW_ROWS = "too few rows"
    TOO_MANY_COLUMNS = "too many columns"
    NOTHING_TO_SHRINK = "nothing to shrink"


_COLLAPSE_STATUSES = {
    em.TOO_FEW_ROWS: Status.COLLAPSED_TOO_FEW_ROWS,
    em.NO_SPREAD: Status.COLLAPSED_NO_SPREAD,
}


class Models(Protocol):
    """The models that a search selects from."""

    @property
    def names(self) -> tuple[str, ...]: ...

    def get_skip_reason(self, name: str, n_components: int, n_rows: float) -> str | None:
        """The status of a candidate that must not be fitted, or None."""

    def is_identified(self, n_components: int) -> bool:
        """Whether the distribution of the rows determines the parameters of `n_components` components."""

    def make_layout(self, name: str, n_components: int) -> ParameterLayout: ...

    def embed_rows(self, values: Floats) -> Floats:
        """Rows as points whose distances depend on no unit or coding."""


class Key(NamedTuple):
    model: str
    n_components: int


class Candidate(NamedTuple):
    """A row of the selection table. Every criterion is lower-is-better.

    entropy: 1 for certain memberships, 0 for uniform ones. smallest: the smallest cluster's fraction of the rows.
    """

    model: str
    n_components: int
    log_likelihood: float = math.nan
    n_parameters: float = math.nan
    bic: float = math.nan
    icl: float = math.nan
    aic: float = math.nan
    sabic: float = math.nan
    entropy: float = math.nan
    smallest: float = math.nan
    status: str = Status.OK.value

    @classmethod
    def from_totals(
        cls, key: Key, n_parameters: float, n_rows: float, totals: Sequence[float], n_labels: int
    ) -> Self:
        """`totals` are the weighted sums of the rows' log density, log certainty and entropy."""
        log_likelihood, log_certainty, entropy = totals
        bic = n_parameters * math.log(n_rows) - 2 * log_likelihood
        return cls(
            *key,
            log_likelihood,
            n_parameters,
            bic=bic,
            icl=bic - 2 * log_certainty,
            aic=2 * n_parameters - 2 * log_likelihood,
            sabic=n_parameters * math.log((n_rows + 2) / 24) - 2 * log_likelihood,
            entropy=1 - entropy / (n_rows * math.log(n_labels)) if n_labels > 1 else 1.0,
        )

    def get_score(self, criterion: str) -> float:
        """The value of `criterion`, which is infinite for a candidate without a fit."""
        score = getattr(self, criterion)
        return math.inf if math.isnan(score) else score

    @property
    def converged(self) -> bool:
        return self.status in (Status.OK, Status.UNCONFIRMED, Status.NOT_IDENTIFIED)


@dataclass(eq=False)
class CandidateFit:
    """A candidate and its best run. Without a run, `failure` is its status."""

    key: Key
    layout: ParameterLayout | None
    failure: str
    run: Runs | None = None
    fallback_run: Runs | None = None  # the previous best, in case `run` collapses in later iterations
    candidate: Candidate | None = None  # cached from `run`, and reset when that changes
    tried_partitions: set[bytes] = field(default_factory=set)  # fingerprints of the starts already used

    @property
    def objective(self) -> float:
        return self.run.states[0, em.OBJECTIVE] if self.run else -math.inf

    @property
    def theta(self) -> Floats:
        assert self.run
        return self.run.slots[0, em.ACCEPTED]

    @property
    def n_iterations(self) -> int:
        assert self.run
        return int(self.run.states[0, em.ITERATIONS])

    @property
    def converged(self) -> bool:
        return self.run is not None and self.run.states[0, em.STATUS] == em.CONVERGED

    def update_best_run(self, run: Runs, margin: float = 0.0) -> bool:
        """Keep a copy of the single `run` if its objective exceeds the best by more than `margin`."""
        if failure := _get_collapse_status(run):
            self.failure = failure
            return False
        if not run.objectives[0] > self.objective + margin:
            return False
        self.fallback_run = self.run
        self.run = run.copy_run(0)
        self.candidate = None
        return True


class CandidateGrid:
    """Candidates fitted to `data`, whose total weight is `n_rows`. One observation has the weight `row_weight`.

    With `brief`, candidates that cannot be selected get few iterations. `is_screened` is whether the runs
    come from a search on a sample of the rows.
    """

    def __init__(
        self,
        models: Models,
        data: Tiles | Stream,
        n_rows: float,
        row_weight: float = 1.0,
        brief: bool = False,
    ) -> None:
        self.models = models
        self.data = data
        self.n_rows = n_rows
        self.row_weight = row_weight
        self.brief = brief
        self.is_screened = False
        self.fits: dict[Key, CandidateFit] = {}

    def make_empty_copy(self) -> CandidateGrid:
        """A grid on the same rows, for fits that stay out of the selection table."""
        return CandidateGrid(self.models, self.data, self.n_rows, self.row_weight)

    def make_stopping_criteria(self, tolerance: float, relative_tolerance: float = 0.0) -> StoppingCriteria:
        """Stopping criteria for a `tolerance` per row."""
        return StoppingCriteria(tolerance * self.n_rows, relative_tolerance, self.row_weight)

    def add_candidate(self, key: Key) -> CandidateFit:
        skip_reason = self.models.get_skip_reason(*key, self.n_rows / min(self.row_weight, 1.0))
        layout = None if skip_reason else self.models.make_layout(*key)
        self.fits[key] = CandidateFit(key, layout, skip_reason or Status.COLLAPSED_TOO_FEW_ROWS)
        return self.fits[key]

    def get_fitted(self, keys: Iterable[Key] | None = None) -> list[CandidateFit]:
        """The candidates that have a run, among all or among `keys`."""
        fits = self.fits.values() if keys is None else (self.fits.get(key) for key in keys)
        return [fit for fit in fits if fit and fit.run]

    def get_eligible(self, n_components: int) -> list[CandidateFit]:
        """The candidates with `n_components` that are not skipped."""
        return [fit for fit in self.fits.values() if fit.key.n_components == n_components and fit.layout]

    def start_from_labels(self, keys: Iterable[Key], labels: Floats) -> None:
        """Add candidates, each with the parameters estimated from the partition `labels`."""
        fits = map(self.add_candidate, keys)
        runs = {fit: Runs.from_labels(fit.layout, labels) for fit in fits if fit.layout}
        advance_all(list(runs.values()), self.data, self.make_stopping_criteria(0.0), 1)
        for fit, run in runs.items():
            fit.update_best_run(run)

    def advance_fits(self, fits: Sequence[CandidateFit], tolerance: float, max_iterations: int) -> None:
        """Iterate the run of each of `fits`. A run that collapses is replaced by the `fallback_run`."""
        runs = [fit.run for fit in fits if fit.run]
        advance_all(runs, self.data, self.make_stopping_criteria(tolerance), max_iterations)
        replaced = []
        for fit, run in zip(fits, runs, strict=True):
            fit.candidate = None
            if failure := _get_collapse_status(run):
                fit.failure = failure
                fit.run = fit.fallback_run and fit.fallback_run.restarted()
                fit.fallback_run = None
                if fit.run:
                    replaced.append(fit)
        if replaced:
            self.advance_fits(replaced, tolerance, max_iterations)

    def rank_fits(
        self, criterion: str, fits: Sequence[CandidateFit] | None = None
    ) -> list[tuple[float, CandidateFit]]:
        """`fits`, or all fitted candidates, each with its value of `criterion`, best first."""
        fits = self.get_fitted() if fits is None else fits
        if criterion == "bic":  # the one criterion that needs no further E-step
            penalty = math.log(self.n_rows)
            scores = [fit.run.layout.n_parameters * penalty - 2 * fit.objective for fit in fits if fit.run]
        else:
            scores = [getattr(candidate, criterion) for candidate in self.compute_candidates(fits)]
        # Rounding must not order equivalent models, of which K=1 has many: the simplest comes first.
        tie_score = min(scores, default=0.0) + 1e-11 * self.n_rows
        return sorted(zip(scores, fits, strict=True), key=lambda entry: max(entry[0], tie_score))

    def find_trailing_fits(self, criterion: str) -> set[CandidateFit]:
        """The screened or expensive fits that get no further work: far behind, and not the best at their K > 1."""
        if not isinstance(self.data, Tiles):
            return set()
        ranking = self.rank_fits(criterion)
        best_by_count = {fit.key.n_components: fit for _, fit in reversed(ranking)}
        trailing = {fit for score, fit in ranking if score > ranking[0][0] + PRUNING_DEFICIT * self.n_rows}
        min_flops = 0 if self.is_screened else MIN_PROHIBITIVE_FLOPS
        return {
            fit
            for fit in trailing - set(best_by_count.values())
            if fit.key.n_components > 1
            and fit.run
            and fit.run.layout.count_start_flops(self.data.n_rows) > min_flops
        }

    def select_best_fit(self, criterion: str) -> CandidateFit:
        """The fit with the lowest `criterion`, except that a fit with a small cluster must lead decisively.

        The criteria are asymptotic in each cluster's size. Among the many subsets of a few rows, one is often
        compact enough by chance to offset the penalty. So, where several K are compared, the best fit without a
        small cluster is selected if it is within `CRITERION_MARGIN`.
        """
        ranking = self.rank_fits(criterion)
        best_score, best_fit = ranking[0]
        # On a stream, only the fit with the lowest criterion is converged.
        if len({key.n_components for key in self.fits}) == 1 or isinstance(self.data, Stream):
            return best_fit
        contenders = (fit for score, fit in ranking if score < best_score + CRITERION_MARGIN)
        return next((fit for fit in contenders if not self._has_small_cluster(fit)), best_fit)

    def _has_small_cluster(self, fit: CandidateFit) -> bool:
        assert fit.run
        n_rows = self.compute_candidates([fit])[0].smallest * self.n_rows / self.row_weight
        return (
            fit.key.n_components > 1 and n_rows < max(_MIN_CLUSTER_ROWS, 2 * fit.run.layout.min_count) - 0.5
        )

    def is_past_minimum(self, criterion: str) -> bool:
        """Whether `criterion` rose at each of the last two values of K, to `CRITERION_MARGIN` above its minimum."""
        best_scores: dict[int, float] = {}
        for score, fit in self.rank_fits(criterion):
            best_scores.setdefault(fit.key.n_components, score)
        scores = [best_scores[n_components] for n_components in sorted(best_scores)]
        return len(scores) > 2 and scores[-3] < scores[-2] < scores[-1] > min(scores) + CRITERION_MARGIN

    def compute_candidates(self, fits: Sequence[CandidateFit]) -> list[Candidate]:
        """The rows of the selection table for `fits`, from one read of the data."""
        if uncached := [fit for fit in fits if fit.run and not fit.candidate]:
            layouts = [fit.run.layout for fit in uncached if fit.run]
            jobs = [(layout, fit.theta) for layout, fit in zip(layouts, uncached, strict=True)]
            totals = self.data.sum(partial(_sum_posteriors, jobs))
            for fit, layout in zip(uncached, layouts, strict=True):
                length = 3 + layout.n_labels
                fit.candidate = self._make_candidate(fit, layout, totals[:length])
                totals = totals[length:]
        return [fit.candidate or Candidate(*fit.key, status=str(fit.failure)) for fit in fits]

    def _make_candidate(self, fit: CandidateFit, layout: ParameterLayout, totals: Floats) -> Candidate:
        log_likelihood, log_certainty, entropy, *sizes = totals.tolist()
        n = float(self.n_rows)
        n_parameters: float = layout.n_parameters
        if layout.has_prior:  # the effective number, for which BIC is that of the marginal likelihood
            n_parameters += 2 * (log_likelihood - float(fit.objective)) / math.log(n)
        return Candidate.from_totals(
            fit.key, n_parameters, n, (log_likelihood, log_certainty, entropy), len(sizes)
        )._replace(
            smallest=min(sizes[: layout.n_components]) / n,
            status=str(Status.OK if fit.converged else Status.STOPPED_EARLY),
        )


def _get_collapse_status(run: Runs) -> Status | None:
    return _COLLAPSE_STATUSES.get(int(run.states[0, em.STATUS]))


def _sum_posteriors(jobs: list[tuple[ParameterLayout, Floats]], tiles: Tiles) -> Floats:
    """For each job, concatenated: the weighted sums of log density, log certainty and entropy, and the K sizes."""

    def sum_job(job: tuple[ParameterLayout, Floats]) -> Floats:
        raise_if_cancelled()
        posteriors = tiles.compute_posteriors(*job)
        terms = posteriors[[expectation.ROW_DENSITY, expectation.LOG_CERTAINTY, expectation.ENTROPY]]
        labels = posteriors[expectation.LABEL].astype(np.int64)
        sizes = np.bincount(labels, tiles.weights, job[0].n_labels)
        return np.concatenate([np.einsum("ij,j->i", terms, tiles.weights), sizes])

    return np.concatenate(parallel_map(sum_job, jobs))
