"""The coordinate-wise search over the options of several distributions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mixtura.distributions.base import Option
from mixtura.engine.evaluator import Evaluator
from mixtura.mixture.models import MixtureModels
from mixtura.runtime.arrays import Integers
from mixtura.runtime.blocks import Rows
from mixtura.search.grid import Candidate
from mixtura.search.selection import SelectedModel
from mixtura.search.settings import SearchSettings

_MAX_CYCLES = 3

SelectModel = Callable[[MixtureModels, SearchSettings], SelectedModel]


@dataclass(frozen=True)
class _Selector:
    """The `distributions.base.Selector` of the distribution `index`, with the others at `current`."""

    models: MixtureModels
    settings: SearchSettings
    select_model: SelectModel
    rows: Rows
    current: Sequence[Option]
    index: int
    candidates: dict[str, tuple[Option, ...]] = field(default_factory=dict)  # all that were tried

    def without_search(self) -> _Selector:
        return replace(self, settings=replace(self.settings, init=np.zeros(self.rows.n_rows, np.int64)))

    def select(self, options: Sequence[Any], **changes: Any) -> SelectedModel:
        all_options: list[Sequence[Option]] = [[option] for option in self.current]
        all_options[self.index] = options
        models = replace(self.models, options=all_options)
        self.candidates.update(models.candidates)
        return self.select_model(models, replace(self.settings, **changes))

    def get_option(self, candidate: Candidate) -> Option:
        return self.candidates[candidate.model][self.index]

    def compute_labels(self, selection: SelectedModel) -> Integers:
        evaluator = Evaluator(selection.layout, selection.theta, self.models.column_selection)
        return self.rows.gather(evaluator.compute_labels, np.int64)


def search_options(
    models: MixtureModels, settings: SearchSettings, select_model: SelectModel, rows: Rows
) -> tuple[SelectedModel, MixtureModels]:
    """The best fit, and `models` restricted to its options.

    Each distribution with a choice is searched in turn, with the others at their best options so far, until none
    of them changes. The product of all options would grow exponentially with the number of distributions.
    """
    current = tuple(options[0] for options in models.options)
    indices = [index for index, options in enumerate(models.options) if len(options) > 1] or [0]
    selections: list[SelectedModel] = []
    n_unchanged = 0
    get_score = partial(Candidate.get_score, criterion=settings.criterion)

    for index in indices * _MAX_CYCLES:
        selector = _Selector(models, settings, select_model, rows, current, index)
        selection = models.distributions[index].search(selector)
        n_unchanged += 1
        if all(get_score(selection.best) < get_score(earlier.best) for earlier in selections):
            options = selector.candidates[selection.best.model]
            if options != current:
                n_unchanged = 1
            best, current = selection, options
        selections.append(selection)
        if n_unchanged == len(indices):
            break
    table: dict[tuple[Any, ...], Candidate] = {}
    for row in (row for selection in selections for row in selection.candidates):
        table[row[:2]] = min(table.get(row[:2], row), row, key=get_score)
    table[best.best[:2]] = best.best
    return replace(best, candidates=tuple(table.values())), replace(
        models, options=[[option] for option in current]
    )
