"""Select a model and a number of components, and build the selection table."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from mixtura.engine.layout import ParameterLayout
from mixtura.engine.tiles import ColumnSelection, Stream, Tiles
from mixtura.errors import InputError
from mixtura.runtime import progress
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import Block, Rows
from mixtura.runtime.threads import parallel_map
from mixtura.search.convergence import converge_candidates
from mixtura.search.grid import Candidate, CandidateFit, CandidateGrid, Key, Models, Status
from mixtura.search.model_search import ModelSearch
from mixtura.search.multistart import SAME_OPTIMUM_TOLERANCE
from mixtura.search.samples import MAX_IN_MEMORY_ROWS
from mixtura.search.settings import SearchSettings, require_counts

# A search is small enough to refit each candidate separately within these limits, which exclude the default models.
_MAX_REFITTED_MODELS = 14
_MAX_REFITTED_CANDIDATES = 24
_MAX_REFITTED_FLOPS = 5e6  # of one start of every candidate


@dataclass(frozen=True)
class SelectedModel:
    """The selected candidate, with its parameters prepared for an E-step, and every candidate.

    n_starts, n_best_starts: the independent searches of the selected candidate, and how many reached its optimum.
    searched_rows: the size of the sample that the starts came from, if they did not come from all rows.
    fits_by_count: the layout and the parameters of the best candidate for each number of components.
    """

    layout: ParameterLayout
    theta: Floats
    best: Candidate
    candidates: tuple[Candidate, ...]
    n_iter: int
    n_starts: int
    n_best_starts: int
    searched_rows: int | None
    fits_by_count: dict[int, tuple[ParameterLayout, Floats]]


class _SearchResult(NamedTuple):
    """A converged `grid`. `replications` is `(n_starts, n_best_starts)` of the candidate `replicated_key`."""

    grid: CandidateGrid
    replicated_key: Key | None = None
    replications: tuple[int, int] = (1, 1)
    searched_rows: int | None = None

    @property
    def has_majority(self) -> bool:
        return 2 * self.replications[1] > self.replications[0]


def select_model(
    rows: Rows,
    subsample: Block,
    column_selection: ColumnSelection,
    n_rows: float,
    models: Models,
    settings: SearchSettings,
) -> SelectedModel:
    """Fit every candidate to `rows`, of total weight `n_rows`. `subsample` is `take_subsample(rows)`."""
    require_counts(n_rows, subsample.weights)
    run_search = partial(_run_search, rows, subsample, column_selection, n_rows, models)
    initial_rng = deepcopy(settings.rng) if isinstance(settings.init, str) else settings.rng  # for refits
    result = run_search(models.names, settings)
    grid = result.grid

    def refit_candidate(key: Key) -> _SearchResult:
        with progress.listening(None):
            return run_search(
                [key.model], replace(settings, counts=(key.n_components,), rng=deepcopy(initial_rng))
            )

    keys = _find_keys_to_refit(result, settings)
    refits = dict(zip(keys, parallel_map(refit_candidate, keys), strict=True))
    confirmed = _adopt_refits(grid, refits)
    if not grid.get_fitted():
        failures = sorted({fit.failure for fit in grid.fits.values()})
        raise InputError(
            f"No candidate could be fitted to these {n_rows:g} rows ({'; '.join(failures)}). "
            "Try fewer components or a simpler model."
        )
    if len(grid.fits) == 1 or not isinstance(settings.init, str):  # the candidates were fitted independently
        confirmed.update(grid.fits)
    elif result.replicated_key and result.replicated_key not in refits and result.has_majority:
        confirmed.add(result.replicated_key)
    best_fit = grid.select_best_fit(settings.criterion)
    assert best_fit.run
    candidates = _tabulate_candidates(grid, best_fit, confirmed, settings.criterion)
    if best_fit.key in refits and best_fit.key in confirmed:
        result = refits[best_fit.key]
    replications = result.replications if result.replicated_key == best_fit.key else (1, 1)
    return SelectedModel(
        best_fit.run.layout,
        best_fit.theta,
        candidates[best_fit.key],
        tuple(candidates.values()),
        best_fit.n_iterations - 1,
        *replications,
        result.searched_rows,
        {
            fit.key.n_components: (fit.run.layout, fit.theta)
            for fit in [*(fit for _, fit in reversed(grid.rank_fits("bic"))), best_fit]
            if fit.run
        },
    )


def _run_search(
    rows: Rows,
    subsample: Block,
    column_selection: ColumnSelection,
    n_rows: float,
    models: Models,
    names: Sequence[str],
    settings: SearchSettings,
) -> _SearchResult:
    if isinstance(settings.init, str):
        search = ModelSearch(rows, subsample, column_selection, n_rows, models, settings)
        replicated_key = search.run_search(names)
        result = _SearchResult(search.grids[-1], replicated_key, search.replications, search.searched_rows)
    else:
        in_memory = rows.n_rows <= MAX_IN_MEMORY_ROWS
        data = column_selection.make_tiles(subsample) if in_memory else Stream(rows, column_selection)
        labels = (
            data.pad(settings.init[None]) if isinstance(data, Tiles) else settings.init[None].astype(float)
        )
        result = _SearchResult(CandidateGrid(models, data, n_rows))
        result.grid.start_from_labels([Key(name, k) for name in names for k in settings.counts or ()], labels)
    with progress.stage("Converging"):
        converge_candidates(result.grid, settings.criterion, settings.tol, settings.max_iter)
    return result


def _find_keys_to_refit(result: _SearchResult, settings: SearchSettings) -> list[Key]:
    """Every fitted candidate with K > 1 if the caller listed a few to compare.

    With automatic K or models, only the best one if several of its searches, but at most half, reached its optimum.
    """
    grid = result.grid
    is_search = len(grid.fits) > 1 and isinstance(settings.init, str)
    if settings.brief or not is_search or not isinstance(grid.data, Tiles):
        return []
    if not (settings.counts and settings.has_named_models):
        is_reproducible = result.replications[1] > 1 and not result.has_majority
        return [result.replicated_key] if result.replicated_key and is_reproducible else []
    layouts = {key: fit.run.layout for key, fit in grid.fits.items() if fit.run and key.n_components > 1}
    is_small = (
        len(grid.models.names) <= _MAX_REFITTED_MODELS
        and len(layouts) <= _MAX_REFITTED_CANDIDATES
        and sum(layout.count_start_flops(grid.data.n_rows) for layout in layouts.values())
        <= _MAX_REFITTED_FLOPS
    )
    return list(layouts) if is_small else []


def _adopt_refits(grid: CandidateGrid, refits: dict[Key, _SearchResult]) -> set[Key]:
    """Replace each candidate by its separate refit unless that is worse. Returns the keys of those replaced."""
    tolerance = SAME_OPTIMUM_TOLERANCE * grid.n_rows
    adopted = {
        key: refit.grid.fits[key]
        for key, refit in refits.items()
        if refit.grid.fits[key].objective > grid.fits[key].objective - tolerance
    }
    grid.fits |= adopted
    return set(adopted)


def _tabulate_candidates(
    grid: CandidateGrid, best_fit: CandidateFit, confirmed: set[Key], criterion: str
) -> dict[Key, Candidate]:
    """The rows of the selection table, by model and then by K, with their final statuses."""
    keys = sorted(grid.fits, key=lambda key: (grid.models.names.index(key.model), key.n_components))
    candidates = dict(zip(keys, grid.compute_candidates([grid.fits[key] for key in keys]), strict=True))
    ranked_keys = [fit.key for _, fit in grid.rank_fits(criterion)]
    rejected = ranked_keys[: ranked_keys.index(best_fit.key)]
    fitted_counts = {key.n_components for key in ranked_keys}
    unidentified_counts = {count for count in fitted_counts if not grid.models.is_identified(count)}
    for key, candidate in candidates.items():
        if key in rejected:
            candidates[key] = candidate._replace(status=str(Status.SMALL_CLUSTER))
        elif candidate.converged and key.n_components in unidentified_counts:
            candidates[key] = candidate._replace(status=str(Status.NOT_IDENTIFIED))
        elif candidate.status == Status.OK and key.n_components > 1 and key not in confirmed:
            candidates[key] = candidate._replace(status=str(Status.UNCONFIRMED))
    return candidates
