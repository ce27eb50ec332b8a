"""A search in which each selection starts from the best partition of the earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mixtura.distributions.base import Selector
from mixtura.errors import InputError
from mixtura.runtime.arrays import Integers
from mixtura.search.grid import Candidate
from mixtura.search.selection import SelectedModel
from mixtura.search.settings import SearchSettings

_BRIEF_TOLERANCE = 0.03  # per row; one more dimension changes the criterion of a wide table by far more


class _Start(NamedTuple):
    """The `labels` of a fit with this `score` in the criterion."""

    score: float
    labels: Integers


@dataclass(frozen=True)
class ContinuationSelector:
    """The `Selector` that starts each number of components once from k-means, and then from its best partition.

    In many columns, a component fits its own rows so closely that EM moves few of them. With a low dimension it
    still moves many, so raising the dimension step by step costs far less than many starts at the final one.
    """

    selector: Selector
    starts: dict[int, _Start] = field(default_factory=dict)  # by the number of components
    inits: dict[tuple[Any, int], Any] = field(default_factory=dict)  # of each fitted option and that number

    @property
    def settings(self) -> SearchSettings:
        return self.selector.settings

    def without_search(self) -> Selector:
        return self.selector.without_search()

    def get_option(self, candidate: Candidate) -> Any:
        return self.selector.get_option(candidate)

    def compute_labels(self, selection: SelectedModel) -> Integers:
        return self.selector.compute_labels(selection)

    def select(self, options: Sequence[Any], **changes: Any) -> SelectedModel:
        if changes.get("brief"):
            changes["tol"] = max(_BRIEF_TOLERANCE, self.settings.tol)
        counts = changes.pop("counts", self.settings.counts)
        selections = []
        failure = None
        for count in counts or (None,):
            try:
                selections.append(self._select_count(options, count, changes))
            except InputError as error:  # every option has collapsed, or has too few rows
                failure = error
        if failure and not selections:
            if self.starts and changes.get("brief"):
                raise failure
            # The caller depends on this result, and other starts may not collapse.
            return self.selector.select(options, counts=counts, **changes)
        candidates = tuple(row for selection in selections for row in selection.candidates)
        return replace(min(selections, key=self._get_score), candidates=candidates)

    def _get_score(self, selection: SelectedModel) -> float:
        return getattr(selection.best, self.settings.criterion)

    def _select_count(
        self, options: Sequence[Any], count: int | None, changes: dict[str, Any]
    ) -> SelectedModel:
        init: Any = "kmeans"
        if count in self.starts:
            # An option that is fitted again, at a smaller tolerance, must reach at least the same likelihood.
            init = self.inits.get((options[0], count), self.starts[count].labels)
        selection = self.selector.select(options, init=init, counts=(count,) if count else None, **changes)
        count = selection.best.n_components
        self.inits.update({(option, count): init for option in options})
        if count not in self.starts or self._get_score(selection) < self.starts[count].score:
            labels = self.compute_labels(selection)
            if np.bincount(labels, minlength=count).all():
                self.starts[count] = _Start(self._get_score(selection), labels)
        return selection
