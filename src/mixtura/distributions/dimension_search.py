"""The search over an option that is a dimension, such as the number of factors."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from mixtura.distributions.base import Selector
from mixtura.errors import InputError
from mixtura.search.grid import Candidate
from mixtura.search.selection import SelectedModel
from mixtura.search.settings import MAX_COMPONENTS, MIN_AUTO_COMPONENT_ROWS

_FIRST_MAX_COMPONENTS = 9
_LARGE_COUNTS = (8, 9, 12, 16, 21, 28, 37, 49, 65, 86, 100)  # the first and last only bound their neighbours
_MIN_ROWS_PER_COMPONENT = 10
_LOG_LIKELIHOOD_TOLERANCE = 0.01


def search_dimension(
    selector: Selector,
    list_options: Callable[[int], Sequence[Any]],
    max_dimension: int,
    n_distinct_rows: int,
    defer_options: bool = False,
    min_dimension: int = 1,
) -> SelectedModel:
    """Double the dimension while the criterion improves, then bisect. `list_options` gives a dimension's options.

    With too small a dimension, extra components make up for it. So the first round bounds the number of
    components, and later ones try at most one more than has won. A winner at that bound is searched without it.

    Conversely, a component of dimension q can span q + 1 clusters. So `min_dimension` is tried with up to
    so many components: each small count, the `_LARGE_COUNTS`, and if one of those wins, the counts around it.

    With `defer_options`, each dimension's first option stands for it, and only the best dimension tries the others.
    """
    settings = selector.settings
    get_score = partial(Candidate.get_score, criterion=settings.criterion)
    first_max_count = min(_FIRST_MAX_COMPONENTS, max(1, n_distinct_rows // MIN_AUTO_COMPONENT_ROWS))
    counts = settings.counts or tuple(range(1, first_max_count + 1))
    dimensions: dict[str, int] = {}  # by the name of the model
    rounds: list[SelectedModel] = []
    searched = slice(1 if defer_options else None)

    def run_round(dimension: int, counts: tuple[int, ...] | None, options: slice = searched) -> None:
        rounds.append(selector.select(list_options(dimension)[options], counts=counts, brief=True))
        dimensions.update(dict.fromkeys((row.model for row in rounds[-1].candidates), dimension))

    def get_winner() -> SelectedModel:
        return min(rounds, key=lambda selection: round(get_score(selection.best), 6))

    def try_min_dimension(min_count: int, max_count: int) -> None:
        dimension = min(min_dimension, max_dimension)
        neighbours = {
            count: range(lower + 1, upper + 1)
            for lower, count, upper in zip(_LARGE_COUNTS, _LARGE_COUNTS[1:], _LARGE_COUNTS[2:], strict=False)
            if count <= min(max_count, n_distinct_rows // _MIN_ROWS_PER_COMPONENT)
        }
        small_counts = () if dimension in max_counts else counts[min_count - 1 : max_count]
        max_counts.setdefault(dimension, MAX_COMPONENTS)
        if small_counts or neighbours:
            run_round(dimension, tuple(sorted({*small_counts, *neighbours})))
            if get_winner() is rounds[-1] and (nearby := neighbours.get(rounds[-1].best.n_components)):
                run_round(dimension, tuple(nearby))

    first_dimension = min(1, max_dimension)
    run_round(first_dimension, counts)
    max_counts = {first_dimension: counts[-1]}
    are_counts_complete = bool(settings.counts)
    while True:
        winner = get_winner()
        dimension, n_components = dimensions[winner.best.model], winner.best.n_components
        if following := _choose_next_dimension(dimension, max_counts, max_dimension):
            bounded = counts[: sum(count <= n_components for count in counts) + 1]
            max_counts[following] = bounded[-1]
            try:
                run_round(following, bounded)
            except InputError:  # the rows are too few for this dimension
                continue
        elif n_components == max_counts[dimension] < max(settings.counts or [MAX_COMPONENTS]):
            max_counts[dimension] = MAX_COMPONENTS
            run_round(dimension, settings.counts)
        elif not are_counts_complete:
            are_counts_complete = True
            try:
                try_min_dimension(n_components, n_components * (dimension + 1))
            except InputError:  # the rows are too few for so many components
                continue
        elif defer_options and len(list_options(dimension)) > 1:
            defer_options = False
            try:
                run_round(dimension, (n_components,), slice(1, None))
            except InputError:  # the other options collapse
                break
        else:
            break
    rows = sorted((row for selection in rounds for row in selection.candidates), key=get_score, reverse=True)
    table = {(dimensions[row.model], row.model, row.n_components): row for row in rows}
    return _confirm_winner(selector, replace(winner, candidates=tuple(table[key] for key in sorted(table))))


def _confirm_winner(selector: Selector, winner: SelectedModel) -> SelectedModel:
    """The result of a full search of the winning candidate, unless the brief rounds did better."""
    try:
        full = selector.select([selector.get_option(winner.best)], counts=(winner.best.n_components,))
    except InputError:  # every new start has collapsed
        return winner
    if full.best.log_likelihood < winner.best.log_likelihood - _LOG_LIKELIHOOD_TOLERANCE:
        return replace(winner, n_starts=full.n_starts + 1)
    return replace(
        full, candidates=tuple(full.best if row[:2] == full.best[:2] else row for row in winner.candidates)
    )


def _choose_next_dimension(best: int, tried: Collection[int], max_dimension: int) -> int | None:
    """Twice `best` if it is the largest so far, and else the middle of a gap beside it, the lower one first."""
    if best == max(tried) < max_dimension:
        return min(2 * best, max_dimension)
    below = max((q for q in tried if q < best), default=best)
    above = min((q for q in tried if q > best), default=best)
    neighbour = below if best - below > 1 else above  # one dimension too many costs less than one too few
    return (best + neighbour) // 2 if abs(best - neighbour) > 1 else None
