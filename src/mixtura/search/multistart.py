"""The default search for the best optimum of each candidate.

Starts are derived from good solutions: the same model with one component more or fewer, other models with the
same number, and swaps of a component. Most starts are discarded after a few iterations.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mixtura.engine.runs import Runs
from mixtura.runtime.arrays import Floats
from mixtura.runtime.threads import parallel_map
from mixtura.search.convergence import SCREENING_ITERATIONS, select_best_start
from mixtura.search.grid import (
    CRITERION_MARGIN,
    MIN_PROHIBITIVE_FLOPS,
    PRUNING_DEFICIT,
    CandidateFit,
    CandidateGrid,
    Key,
)
from mixtura.search.partitions import Partition
from mixtura.search.samples import SearchSample
from mixtura.search.starts import ROUGH, draw_kmeanspp_starts, draw_noise_starts

SAME_OPTIMUM_TOLERANCE = 1e-4  # in the objective per row

_SHORTLIST_ITERATIONS = 13
_MAX_ITERATIONS = 100
_N_INDEPENDENT_STARTS = 4
_N_NOISE_STARTS = 4
_N_SHARED_STARTS = 4
_N_SPLITS = 11
_N_TRAILING_SPLITS = 3
_N_PRUNED_SPLITS = 2
_N_MERGES = 3
_N_SWAPS = 12
_N_LEADING_MODELS = 2  # for each K; they supply the partitions from which the other models start
_RESTART_BATCH_SIZE = 5
_MAX_RESTARTS = 15
_MAX_ROUTINE_COUNT = 9  # larger K first try `_try_quick_split`

# A model that trails by `PRUNING_DEFICIT` gets less work as the cost of a start passes each of these.
_MIN_TRAILING_FLOPS = 2e5  # fewer splits
_MIN_PRUNED_FLOPS = 1e6  # no independent starts or merges, and few iterations
_MIN_EXPENSIVE_FLOPS = 5e6  # only a leading model's partition; any other model gets fewer splits and swaps


@dataclass(frozen=True)
class Multistart:
    """Improves the candidates of `grid`, whose rows are `sample`."""

    grid: CandidateGrid
    sample: SearchSample
    rng: np.random.Generator

    def initialize_candidates(self, keys: Sequence[Key]) -> None:
        """Add and fit the candidates `keys`, which have the same number of components."""
        n_components = keys[0].n_components
        fits = [fit for fit in map(self.grid.add_candidate, keys) if fit.layout]
        n_starts = _N_INDEPENDENT_STARTS if n_components > 1 else 1
        independent_starts = self._draw_independent_starts(n_components, n_starts, self.rng)
        trailing_models = self._find_pruned_models(n_components - 1, _MIN_TRAILING_FLOPS)
        pruned_models = self._find_pruned_models(n_components - 1)
        unsplit_models = self._find_pruned_models(n_components - 1, _MIN_EXPENSIVE_FLOPS, keep_leading=True)

        def initialize_fit(fit: CandidateFit, rng: np.random.Generator) -> None:
            if fit.key.model in unsplit_models:
                return
            if fit.key.model in pruned_models:
                self._try_starts(fit, self._draw_splits(fit, _N_PRUNED_SPLITS, rng), SCREENING_ITERATIONS)
            elif n_components == 1 and self._count_start_flops(fit) > MIN_PROHIBITIVE_FLOPS:
                # There are no starts to compare, and the final rounds converge a fit that could be selected.
                self._try_starts(fit, independent_starts, _SHORTLIST_ITERATIONS)
            elif n_components <= _MAX_ROUTINE_COUNT and self._count_start_flops(fit) <= _MIN_EXPENSIVE_FLOPS:
                n_splits = _N_TRAILING_SPLITS if fit.key.model in trailing_models else _N_SPLITS
                self._try_starts(fit, np.vstack([self._draw_splits(fit, n_splits, rng), independent_starts]))
            elif not self._try_quick_split(fit, rng):
                n_splits = _N_SPLITS if self._count_start_flops(fit) < MIN_PROHIBITIVE_FLOPS else 1
                self._try_starts(fit, np.vstack([self._draw_splits(fit, n_splits, rng), independent_starts]))

        self._map_fits(initialize_fit, fits)
        self.share_partitions(n_components)

    def initialize_by_splitting(self, keys: Sequence[Key]) -> None:
        """Fit the candidates `keys` through every smaller number of components, which stay out of `grid`."""
        grid = self.grid.make_empty_copy()
        for n_components in range(1, keys[0].n_components + 1):
            level = [Key(key.model, n_components) for key in keys]
            replace(self, grid=grid).initialize_candidates(level)
            if grid.get_eligible(n_components) and not grid.get_fitted(level):
                return
        self.grid.fits |= {key: grid.fits[key] for key in keys}

    def share_partitions(self, n_components: int, excluded: Container[CandidateFit] = ()) -> None:
        """Start every fit with `n_components`, except the `excluded`, from the partitions of the best few."""
        fits = self.grid.get_eligible(n_components)
        pruned_models = self._find_pruned_models(n_components)
        partitions: dict[bytes, Partition] = {}
        # A fit that has a run takes the first few that it has not tried.
        max_partitions = max(
            (len(fit.tried_partitions) + _N_SHARED_STARTS if fit.run else len(fits) for fit in fits),
            default=0,
        )
        for _, fit in self.grid.rank_fits("bic", [fit for fit in fits if fit.run]):
            if fit in excluded and len(partitions) > max_partitions:
                continue
            partition = Partition.from_fit(fit, self.sample)
            fingerprint = partition.compute_fingerprint()
            fit.tried_partitions.add(fingerprint)
            partitions.setdefault(fingerprint, partition)

        def try_partitions(fit: CandidateFit, rng: np.random.Generator) -> None:
            is_pruned = fit.key.model in pruned_models
            max_starts = 1 if is_pruned else _N_SHARED_STARTS if fit.run else None
            if untried := [key for key in partitions if key not in fit.tried_partitions][:max_starts]:
                fit.tried_partitions.update(untried)
                labels = self.sample.tiles.pad(np.array([partitions[key].labels for key in untried]))
                limit = SCREENING_ITERATIONS if self._count_start_flops(fit) < MIN_PROHIBITIVE_FLOPS else 1
                self._try_starts(fit, labels, limit if is_pruned else _MAX_ITERATIONS)

        self._map_fits(try_partitions, [fit for fit in fits if fit not in excluded])

    def try_merges(self, n_components: int) -> None:
        """Start every model with `n_components` from its own solution with one component more."""
        pruned_models = self._find_pruned_models(n_components)
        fits = [fit for fit in self.grid.get_eligible(n_components) if fit.key.model not in pruned_models]
        self._map_fits(lambda fit, rng: self._try_starts(fit, self._draw_merges(fit, rng)), fits)

    def refine_candidates(self, keys: Sequence[Key]) -> None:
        """Try swaps in the candidates `keys`, and restart the neighbours of those that improve."""
        objectives = {fit: fit.objective for fit in self.grid.get_fitted(keys)}

        def refine_fit(fit: CandidateFit, rng: np.random.Generator) -> None:
            self._try_swaps(fit, 1 if self._count_start_flops(fit) > _MIN_EXPENSIVE_FLOPS else 3, rng)

        self._map_fits(refine_fit, list(objectives))
        improved = [fit.key for fit, old in objectives.items() if fit.objective > old + self._tolerance]
        for n_components in sorted({key.n_components for key in improved}):
            self.share_partitions(n_components)
        neighbours = (
            self.grid.fits.get(Key(model, n_components + step))
            for model, n_components in improved
            for step in (-1, 1)
        )
        # All starts are drawn before any candidate changes, or they would depend on thread scheduling.
        starts = {
            fit: np.vstack([self._draw_splits(fit, _N_SPLITS, self.rng), self._draw_merges(fit, self.rng)])
            for fit in neighbours
            if fit and fit.layout
        }
        self._map_fits(lambda fit, rng: self._try_starts(fit, starts[fit]), list(starts))

    def replicate_optimum(self, key: Key, screening: Multistart, max_flops: float) -> tuple[int, int]:
        """Search a candidate again from independent starts, until its best optimum has been reached twice.

        Each search runs on the rows of `screening`, and converges on this grid's. After the first batch, searches
        are added only while one start of each costs less than `max_flops` in total.

        Returns the number of searches, including the original one, and how many reached the best optimum.
        """
        fit = self.grid.fits[key]
        objectives = [fit.objective]
        max_restarts = np.clip(
            max_flops / screening._count_start_flops(fit), _RESTART_BATCH_SIZE, _MAX_RESTARTS
        )

        def run_restart(restart: CandidateFit, rng: np.random.Generator) -> None:
            screening._try_starts(restart, screening._draw_independent_starts(key.n_components, 2, rng))
            screening._try_swaps(restart, 2, rng, known_objective=screening.grid.fits[key].objective)
            if restart.run and screening.grid is not self.grid:
                restart.run = Runs.from_parameters(restart.run.layout, restart.theta)
                restart.fallback_run = None
                self.grid.advance_fits([restart], ROUGH, _MAX_ITERATIONS)

        def count_best() -> int:
            return sum(1 for objective in objectives if objective > max(objectives) - self._tolerance)

        while count_best() < 2 and len(objectives) <= max_restarts:
            restarts = [CandidateFit(key, fit.layout, fit.failure) for _ in range(_RESTART_BATCH_SIZE)]
            self._map_fits(run_restart, restarts)
            for restart in restarts:
                objectives.append(restart.objective)
                if restart.run:
                    fit.update_best_run(restart.run, margin=self._tolerance / 10)
        if fit.objective > objectives[0] + self._tolerance:
            self.share_partitions(key.n_components)
        return len(objectives), count_best()

    def replicate_once(self, key: Key) -> tuple[int, int]:
        """Swaps and one batch of `replicate_optimum`, which suffice for a candidate with a single optimum."""
        self._try_swaps(self.grid.fits[key], 1, self.rng)
        return self.replicate_optimum(key, self, max_flops=0)

    @property
    def _tolerance(self) -> float:
        return SAME_OPTIMUM_TOLERANCE * self.grid.n_rows

    def _count_start_flops(self, fit: CandidateFit) -> float:
        assert fit.layout
        return fit.layout.count_start_flops(self.sample.tiles.n_rows)

    def _map_fits(
        self, function: Callable[[CandidateFit, np.random.Generator], None], fits: Sequence[CandidateFit]
    ) -> None:
        jobs = list(zip(fits, self.rng.spawn(len(fits)), strict=True))
        # The expensive models are last in `fits`. Starting them first balances the threads' load.
        parallel_map(lambda job: function(*job), jobs[::-1])

    def _try_quick_split(self, fit: CandidateFit, rng: np.random.Generator) -> bool:
        """Whether a few splits lower BIC decisively. Such a K is a step toward the minimum, which is refined."""
        parents = self.grid.get_fitted([Key(fit.key.model, fit.key.n_components - 1)])
        self._try_starts(fit, self._draw_splits(fit, _N_TRAILING_SPLITS, rng), _SHORTLIST_ITERATIONS)
        if not fit.run:
            return False
        (score, best), (other_score, _) = self.grid.rank_fits("bic", [fit, *parents])
        return best is fit and other_score - score > CRITERION_MARGIN

    def _find_pruned_models(
        self, n_components: int, min_flops: float = _MIN_PRUNED_FLOPS, keep_leading: bool = False
    ) -> set[str]:
        """The models whose BIC at `n_components` exceeds the best up to that K by `PRUNING_DEFICIT`.

        Only models whose start exceeds `min_flops` are pruned, and with `keep_leading` not the best few at that K.
        A brief search prunes at any cost, and always keeps those.
        """
        grid = self.grid
        fits = [fit for fit in grid.get_fitted() if fit.key.n_components <= n_components]
        ranking = grid.rank_fits("bic", fits)
        retained = {fit for score, fit in ranking if score < ranking[0][0] + PRUNING_DEFICIT * grid.n_rows}
        if keep_leading or grid.brief:
            same_size = [fit for _, fit in ranking if fit.key.n_components == n_components]
            retained.update(same_size[:_N_LEADING_MODELS])
        if grid.brief:
            min_flops = 0
        return {
            fit.key.model
            for fit in grid.get_eligible(n_components)
            if fit not in retained and self._count_start_flops(fit) > min_flops
        }

    def _draw_independent_starts(self, n_components: int, n_starts: int, rng: np.random.Generator) -> Floats:
        """k-means++ partitions: half in the standardised space, and half in the whitened one.

        A mixture with noise gets further starts, in which some rows are noise.
        """
        sample = self.sample
        spaces = ((sample.points, n_starts - n_starts // 2), (sample.whitened, n_starts // 2))
        starts = [
            draw_kmeanspp_starts(points, sample.weights, n_components, n, rng) for points, n in spaces if n
        ]
        if any(fit.layout and fit.layout.has_noise for fit in self.grid.get_eligible(n_components)):
            starts.append(draw_noise_starts(sample, n_components, _N_NOISE_STARTS, rng))
        return sample.tiles.pad(np.vstack(starts))

    def _get_neighbour_partition(self, fit: CandidateFit, step: int) -> Partition | None:
        neighbours = self.grid.get_fitted([Key(fit.key.model, fit.key.n_components + step)])
        return Partition.from_fit(neighbours[0], self.sample) if neighbours else None

    def _draw_splits(self, fit: CandidateFit, n_starts: int, rng: np.random.Generator) -> Floats:
        parent = self._get_neighbour_partition(fit, -1)
        return parent.draw_splits(n_starts, rng) if parent else np.empty((0, self.sample.tiles.n_padded))

    def _draw_merges(self, fit: CandidateFit, rng: np.random.Generator) -> Floats:
        parent = self._get_neighbour_partition(fit, +1)
        return parent.draw_merges(_N_MERGES, rng) if parent else np.empty((0, self.sample.tiles.n_padded))

    def _try_swaps(
        self,
        fit: CandidateFit,
        max_failed_rounds: int,
        rng: np.random.Generator,
        known_objective: float = np.inf,
    ) -> None:
        """Relocate one component at a time, until `max_failed_rounds` consecutive rounds gain nothing.

        Reaching `known_objective` also ends the search, since the swaps from that optimum have been tried.
        """
        n_failed_rounds = 0
        while fit.run and fit.key.n_components > 1 and n_failed_rounds < max_failed_rounds:
            objective = fit.objective
            if abs(objective - known_objective) < self._tolerance:
                return
            self._try_starts(fit, Partition.from_fit(fit, self.sample).draw_swaps(_N_SWAPS, rng))
            n_failed_rounds = 0 if fit.objective > objective + self._tolerance else n_failed_rounds + 1

    def _try_starts(self, fit: CandidateFit, labels: Floats, max_iterations: int = _MAX_ITERATIONS) -> None:
        """Update `fit` with the best run from the partitions `labels`, of shape (n_starts, n_padded)."""
        if not len(labels):
            return
        assert fit.layout
        criteria = self.grid.make_stopping_criteria(ROUGH)
        run = select_best_start(
            Runs.from_labels(fit.layout, labels),
            self.sample.tiles,
            criteria,
            max_iterations,
            screening_iterations=min(SCREENING_ITERATIONS, max_iterations),
            shortlist_iterations=_SHORTLIST_ITERATIONS,
            min_objective=fit.objective,
        )
        if run:
            fit.update_best_run(run, margin=criteria.tolerance)
