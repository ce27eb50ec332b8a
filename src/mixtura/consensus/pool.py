"""The sample of rows on which partitions are compared, and its scored candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mixtura.classical.trees import find_decisive_counts
from mixtura.consensus.candidates import ViewPartitioner, iter_mixture_partitions, search_mixtures
from mixtura.consensus.scores import MAX_ROUTINE_COUNT, Scores
from mixtura.consensus.views import MAX_DIMENSION, Views
from mixtura.mixture.fitting import MixtureFit
from mixtura.runtime.arrays import Floats
from mixtura.runtime.threads import parallel_map

LINEAR_VIEW, TRANSFORMED_VIEW = "standardised", "transformed"

_FINER_RATIO = 1.2
_MIN_ROWS_PER_CLUSTER = 3


@dataclass(frozen=True, eq=False)
class CandidatePool:
    """Encoded rows `values`, of which `columns` are measurements. `counts` are the requested numbers of clusters."""

    values: Floats
    columns: Sequence[int]
    counts: Sequence[int] | None
    seed: int

    @cached_property
    def measurements(self) -> Floats:
        return self.values[:, self.columns]

    @cached_property
    def views(self) -> dict[str, Floats]:
        views = Views.from_values(self.measurements)
        return {LINEAR_VIEW: views.linear, TRANSFORMED_VIEW: views.transformed}

    @cached_property
    def max_count(self) -> int:
        """The most clusters that the distinct rows allow."""
        points = self.views[LINEAR_VIEW]
        return len(np.unique(points.round(9), axis=0)) // _MIN_ROWS_PER_CLUSTER if points.size else 0

    @cached_property
    def partitioners(self) -> dict[str, ViewPartitioner]:
        return {name: ViewPartitioner(points, name, self.seed) for name, points in self.views.items()}

    @cached_property
    def searched_counts(self) -> list[int] | None:
        """In a wide table, BIC adds ever more components for the clusters' shapes, at a high cost."""
        return list(range(1, MAX_ROUTINE_COUNT + 2)) if len(self.columns) > MAX_DIMENSION else None

    @cached_property
    def linear_search(self) -> MixtureFit | None:
        return search_mixtures(self.views[LINEAR_VIEW], self.seed, self.searched_counts)

    @cached_property
    def searches(self) -> dict[str, MixtureFit]:
        """For each view, the search by BIC over `searched_counts`, whatever `counts` are."""
        transformed_search = search_mixtures(self.views[TRANSFORMED_VIEW], self.seed, self.searched_counts)
        fits = {LINEAR_VIEW: self.linear_search, TRANSFORMED_VIEW: transformed_search}
        return {name: fit for name, fit in fits.items() if fit}

    @cached_property
    def large_counts(self) -> list[int]:
        """Numbers of clusters beyond `searched_counts` that are requested, or that Ward's tree shows clearly."""
        if not self.searched_counts:
            return []
        heights = self.partitioners[LINEAR_VIEW].tree[:, 2]
        counts = self.counts or find_decisive_counts(heights, MAX_ROUTINE_COUNT + 2, _MIN_ROWS_PER_CLUSTER)
        return [count for count in counts if self.searched_counts[-1] < count < self.max_count]

    @cached_property
    def extensions(self) -> dict[str, MixtureFit]:
        """For each view, a search over the numbers of clusters that are needed and that `searches` left out."""
        fits = {
            name: search_mixtures(self.views[name], self.seed, sorted(missing))
            for name, search in self.searches.items()
            if (missing := {*(self.counts or ()), *self.large_counts} - set(search.evaluators))
        }
        return {name: fit for name, fit in fits.items() if fit}

    def score_candidates(self, reference: MixtureFit | None, is_gaussian: bool) -> Scores:
        """`reference` is the full search over `counts`, on all rows and with the table's own distributions.

        Unless those are Gaussian, its BIC replaces that of the views, which would spend components on shapes.
        """
        counts = self.counts or ()
        mixtures = list(iter_mixture_partitions(reference, self.values, LINEAR_VIEW)) if reference else []
        for name, search in (*self.searches.items(), *self.extensions.items()):
            if not (reference and name == LINEAR_VIEW):
                mixtures += iter_mixture_partitions(search, self.views[name], name)
        curves = {name: _get_bic_curve(search) for name, search in self.searches.items()}
        for name, extension in self.extensions.items():
            curves[name] = _get_bic_curve(extension) | curves[name]
        if reference and not counts:
            curves = (curves if is_gaussian else {}) | {LINEAR_VIEW: _get_bic_curve(reference)}
        best_counts = [min(curve, key=curve.__getitem__) for curve in curves.values()]
        compared = self._list_compared_counts([*counts, *best_counts])
        partitions = [partition for partition in mixtures if partition.n_clusters in compared]
        for view_partitions in parallel_map(
            lambda view: view.list_partitions(compared), [*self.partitioners.values()]
        ):
            partitions += view_partitions
        return Scores.from_partitions(partitions, self.views[TRANSFORMED_VIEW], list(curves.values()))

    def _list_compared_counts(self, requested: Sequence[int]) -> list[int]:
        """The largest is there only so that the others have finer partitions to be compared with."""
        counts = sorted(k for k in {*range(2, MAX_ROUTINE_COUNT + 1), *requested} if 1 < k < self.max_count)
        return [*counts, min(self.max_count, max(counts[-1] + 1, round(_FINER_RATIO * counts[-1])))]


def _get_bic_curve(fit: MixtureFit) -> dict[int, float]:
    """The best BIC for each number of components. A rejected fit counts as no better than the selected one."""
    curve: dict[int, float] = {}
    for candidate in fit.summary.candidates:
        if not np.isnan(candidate.bic):
            bic = max(candidate.bic, fit.summary.best.bic)
            curve[candidate.n_components] = min(bic, curve.get(candidate.n_components, bic))
    return curve
