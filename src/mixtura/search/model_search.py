"""Which candidates are searched, with how many starts, and on how many rows.

There is one grid for each sample size. The smallest screens every candidate, the largest one in memory refines
the best candidates, and the last one holds all rows and determines the selection.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mixtura.engine.runs import Runs, advance_all
from mixtura.engine.tiles import ColumnSelection, Stream
from mixtura.errors import InputError
from mixtura.kernels.engine.expectation import ROW_DENSITY
from mixtura.runtime import progress
from mixtura.runtime.blocks import Block, Rows
from mixtura.search import starts
from mixtura.search.convergence import converge_candidates
from mixtura.search.full_data import FullDataGrid
from mixtura.search.grid import CandidateFit, CandidateGrid, Key, Models
from mixtura.search.lookahead import find_better_candidate
from mixtura.search.multistart import Multistart
from mixtura.search.samples import MAX_IN_MEMORY_ROWS, Sampler, SearchSample
from mixtura.search.settings import MIN_AUTO_COMPONENT_ROWS, TOLERANCE, SearchSettings

_AUTO_RANGE = range(1, 10)
_MAX_AUTO_COMPONENTS = 100
_N_EXTENDED_MODELS = 4  # those that continue beyond `_AUTO_RANGE`
_N_REFINED_CANDIDATES = 4
_SCREENING_ROWS = 2000
_PROPAGATION_ITERATIONS = 25  # on the next larger sample
_TRAILING_ITERATIONS = 3
_REPLICATION_FLOPS = 7.5e7
_AUTO_REPLICATION_FLOPS = 5e6  # where optima are hard to replicate, other K are as good as a better optimum
_TIE_MARGIN = 1.0  # in the criterion
_TIE_ITERATIONS = 200


class ModelSearch:
    """The search among `models` on `rows`, of total weight `n_rows`. `subsample` is `take_subsample(rows)`."""

    def __init__(
        self,
        rows: Rows,
        subsample: Block,
        column_selection: ColumnSelection,
        n_rows: float,
        models: Models,
        settings: SearchSettings,
    ) -> None:
        self.models = models
        self.settings = settings
        self.is_multistart = settings.init == "search"
        in_memory = rows.n_rows <= MAX_IN_MEMORY_ROWS
        # Excluded rows are indices into `rows`, which do not apply to a proper subsample.
        columns_only = replace(column_selection, excluded=np.empty(0, np.int64))
        sample = SearchSample.from_block(
            subsample, column_selection if in_memory else columns_only, models.embed_rows
        )
        n_distinct = len(sample.weights)
        if in_memory and settings.counts and settings.counts[0] > n_distinct:
            raise InputError(
                f"There are only {n_distinct} distinct rows among {rows.n_rows:,}, too few for "
                f"{settings.counts[0]} components."
            )
        max_auto_count = min(_MAX_AUTO_COMPONENTS, max(1, n_distinct // MIN_AUTO_COMPONENT_ROWS))
        self.max_components = max(settings.counts or [max_auto_count])
        samples = [
            replace(drawn, row_weight=drawn.row_weight * settings.row_weight)
            for drawn in self._draw_samples(rows, column_selection, n_rows, sample)
        ]
        self.grids = [
            CandidateGrid(models, sample.tiles, sample.weights.sum(), sample.row_weight, settings.brief)
            for sample in samples
        ]
        self.grids[-1].is_screened = in_memory and len(samples) > 1
        self.screening = Multistart(self.grids[0], samples[0], settings.rng)
        self.refinement = Multistart(self.grids[-1], samples[-1], settings.rng)
        self.searched_rows: int | None = None
        if not in_memory:
            self.searched_rows = len(samples[-1].weights)
            stream = Stream(rows, column_selection)
            self.grids.append(FullDataGrid(models, stream, n_rows, self.searched_rows, settings))
        self.replications = (
            1,
            1,
        )  # the best candidate's independent searches, and how many reached its optimum
        self._largest_count = 0
        self._lookahead_count = 0
        self._propagated_runs: dict[CandidateFit, Runs] = {}

    def run_search(self, names: Sequence[str]) -> Key | None:
        """Fill the grids for the models `names`. Returns the candidate to which `replications` applies, if any."""
        counts = [count for count in self.settings.counts or _AUTO_RANGE if count <= self.max_components]
        refined: set[Key] = set()
        n_refined = 1 if self.settings.brief else _N_REFINED_CANDIDATES
        with progress.stage("Searching", len(counts) + 1) as advance:
            self._screen_candidates(names, counts, advance)
            if self._replicate_single_candidate():
                return next(iter(self.grids[0].fits))
            self._extend_range()
            while self.is_multistart and (
                keys := [key for key in self._rank_keys()[:n_refined] if key not in refined]
            ):
                refined.update(keys)
                self.refinement.refine_candidates(keys)
                self._propagate_runs()
                self._extend_range()
            if self.settings.brief or not refined:
                return None
            self._resolve_ties()
            if not self._rank_keys():  # the tied candidates were the only ones, and collapsed
                return None
            key = self.grids[-1].select_best_fit(self.settings.criterion).key
            max_flops = _REPLICATION_FLOPS if self.settings.counts else _AUTO_REPLICATION_FLOPS
            self.replications = self.refinement.replicate_optimum(key, self.screening, max_flops)
            self._propagate_runs()
            return key

    def _extend_range(self) -> None:
        """With automatic K, add candidates until the best is inside its model's range and no larger K is better."""
        while not self.settings.counts and (keys := self._rank_keys()):
            best = keys[0]
            smaller = Key(best.model, best.n_components - 1)
            # The boundary is 10% wide, since at large K the criterion is not monotonic.
            is_at_boundary = best.n_components >= self._largest_count - self._largest_count // 10
            if is_at_boundary and self._largest_count < self.max_components:
                self._add_counts(keys, self._largest_count + 1)
            elif smaller.n_components and smaller not in self.grids[0].fits:
                self._screen_candidates([smaller.model], [smaller.n_components], lambda steps: None)
                self.screening.try_merges(smaller.n_components)
                self._propagate_runs()
            elif fit := self._look_ahead():
                self._extend_to_fit(fit)
            else:
                return

    def _look_ahead(self) -> CandidateFit | None:
        if self.settings.brief or self._lookahead_count == self._largest_count:
            return None
        self._lookahead_count = self._largest_count
        grid = self.screening.grid
        return find_better_candidate(grid, self.screening.sample, self._largest_count, self.max_components)

    def _extend_to_fit(self, fit: CandidateFit) -> None:
        """Add every K up to that of `fit`, for the models that are best there. Smaller K do not predict those."""
        assert fit.run
        count = fit.key.n_components
        trials = replace(self.screening, grid=self.grids[0].make_empty_copy())
        trials.initialize_candidates([Key(name, count) for name in self.models.names])
        trials.grid.fits[fit.key].update_best_run(fit.run)
        trials.share_partitions(count)
        self._add_counts([trial.key for _, trial in trials.grid.rank_fits(self.settings.criterion)], count)
        for trial in trials.grid.get_fitted(self.grids[0].fits):
            assert trial.run
            self.grids[0].fits[trial.key].update_best_run(trial.run)
        self._propagate_runs()

    def _add_counts(self, ranked_keys: Sequence[Key], max_count: int) -> None:
        """Screen each further K up to `max_count`, for the first few models of `ranked_keys`."""
        names = list(dict.fromkeys(key.model for key in ranked_keys))[:_N_EXTENDED_MODELS]
        self._screen_candidates(names, range(self._largest_count + 1, max_count + 1), lambda steps: None)

    def _draw_samples(
        self, rows: Rows, column_selection: ColumnSelection, n_rows: float, uniform_sample: SearchSample
    ) -> list[SearchSample]:
        """The samples to search on, smallest first."""
        n_components = max(self.settings.counts or _AUTO_RANGE)
        screening_size = max(_SCREENING_ROWS, 5 * n_components * max(len(column_selection.columns), 10))
        sizes = []
        if self.is_multistart and 1.5 * screening_size < len(uniform_sample.weights):
            sizes.append(screening_size)
        if rows.n_rows > MAX_IN_MEMORY_ROWS:
            sizes.append(max(MAX_IN_MEMORY_ROWS, screening_size))
        if not sizes or not (pilot := self._fit_pilot(uniform_sample)):
            return [uniform_sample]
        assert pilot.layout
        densities = np.sort(uniform_sample.tiles.compute_posteriors(pilot.layout, pilot.theta)[ROW_DENSITY])
        sampler = Sampler(column_selection, pilot.layout, pilot.theta, densities)
        seeds = self.settings.rng.integers(2**32, size=len(sizes)).tolist()
        samples = [
            sampler.draw_sample(rows, n_rows, size, seed, self.models.embed_rows)
            for size, seed in zip(sizes, seeds, strict=True)
        ]
        return samples if rows.n_rows > MAX_IN_MEMORY_ROWS else [*samples, uniform_sample]

    def _fit_pilot(self, sample: SearchSample) -> CandidateFit | None:
        """An approximate fit, whose density identifies the atypical rows."""
        for n_components in (8, 4, 1):
            grid = CandidateGrid(self.models, sample.tiles, sample.weights.sum())
            # Random centres fall in the large clusters, so the rows of small ones keep a low density.
            labels = starts.draw_random_starts(sample, n_components, 1, self.settings.rng)
            grid.start_from_labels([Key(name, n_components) for name in self.models.names], labels)
            grid.advance_fits(grid.get_fitted(), starts.ROUGH, 6)
            if ranking := grid.rank_fits("bic"):
                return ranking[0][1]
        return None

    def _replicate_single_candidate(self) -> bool:
        """Whether there is one candidate and all its searches agree on the screening grid, so the search can end."""
        grid = self.screening.grid
        if not (self.is_multistart and self.settings.counts and len(grid.fits) == 1 and grid.get_fitted()):
            return False
        self.replications = n_searches, n_best = self.screening.replicate_once(*grid.fits)
        self._propagate_runs()
        return n_searches == n_best

    def _resolve_ties(self) -> None:
        """Iterate the candidates that nearly tie for the best, so that the one replicated is the one selected."""
        grid = self.refinement.grid
        ranking = grid.rank_fits(self.settings.criterion)
        tied = [fit for score, fit in ranking if score < ranking[0][0] + _TIE_MARGIN]
        if len(tied) > 1 and grid is self.grids[-1]:
            for fit in tied:
                fit.run = fit.run and fit.run.restarted()
            grid.advance_fits(tied, TOLERANCE, _TIE_ITERATIONS)

    def _rank_keys(self) -> list[Key]:
        return [fit.key for _, fit in self.grids[-1].rank_fits(self.settings.criterion)]

    def _screen_candidates(
        self, names: Sequence[str], counts: Sequence[int], advance: progress.Advance
    ) -> None:
        settings = self.settings
        screening = self.screening
        self._largest_count = max(self._largest_count, counts[-1])
        for count in counts:
            keys = [Key(name, count) for name in names]
            if self.is_multistart:
                screening.initialize_candidates(keys)
                if not screening.grid.get_fitted() and screening.grid.get_eligible(
                    count
                ):  # all starts collapsed
                    screening.initialize_by_splitting(keys)
            else:
                starts.start_by_method(
                    str(settings.init), screening.grid, keys, screening.sample, settings.rng
                )
            advance(1)
            if settings.brief and screening.grid.is_past_minimum(settings.criterion):
                counts = counts[: counts.index(count) + 1]
                break
        if self.is_multistart:
            for count in counts[-2:0:-1]:
                screening.try_merges(count)
        elif len(screening.grid.fits) > 1 and settings.tol > 0:  # `_extend_range` must compare optima
            tolerance = max(starts.ROUGH, settings.tol)
            converge_candidates(screening.grid, settings.criterion, tolerance, settings.max_iter)
        self._propagate_runs()
        if self.is_multistart:
            self._restart_collapsed(counts)
        # A sample can rank two optima wrongly, so partitions are shared again if all rows are in memory.
        if self.grids[-1].is_screened:
            trailing_fits = self.grids[-1].find_trailing_fits(settings.criterion)
            for count in counts:
                self.refinement.share_partitions(count, trailing_fits)

    def _restart_collapsed(self, counts: Sequence[int]) -> None:
        """Search again the best screened candidates that collapsed on more rows: their optimum was spurious."""
        for _, fit in self.screening.grid.rank_fits("bic")[:_N_REFINED_CANDIDATES]:
            if fit.key.n_components in counts and not self.refinement.grid.fits[fit.key].run:
                self.refinement.initialize_candidates([fit.key])
        self._propagate_runs()

    def _propagate_runs(self) -> None:
        """Start each grid from the solutions that have changed on the previous, smaller one."""
        for source, target in itertools.pairwise(self.grids):
            runs: dict[CandidateFit, Runs] = {}
            for key, fit in source.fits.items():
                target_fit = target.fits.setdefault(key, CandidateFit(key, fit.layout, fit.failure))
                if fit.run and self._propagated_runs.get(fit) is not fit.run:
                    self._propagated_runs[fit] = fit.run
                    runs[target_fit] = Runs.from_parameters(fit.run.layout, fit.theta)
            if isinstance(target, FullDataGrid):
                target.evaluate_runs(runs)
                continue
            criteria = target.make_stopping_criteria(starts.ROUGH / 10)
            advance_all(list(runs.values()), target.data, criteria, _TRAILING_ITERATIONS)
            # The runs are ranked apart from `target`, which must not keep one that is about to collapse.
            trials = target.make_empty_copy()
            trials.is_screened = True
            trials.fits = target.fits | {
                fit.key: replace(fit, run=run, candidate=None)
                for fit, run in runs.items()
                if run.objectives[0] > fit.objective
            }
            trailing_keys = {fit.key for fit in trials.find_trailing_fits(self.settings.criterion)}
            leading_runs = [run for fit, run in runs.items() if fit.key not in trailing_keys]
            advance_all(leading_runs, target.data, criteria, _PROPAGATION_ITERATIONS)
            for target_fit, run in runs.items():
                target_fit.update_best_run(run)
