"""The groups between density gaps, and whether they replace the best candidate partition."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mixtura.assessment.error_rates import find_majority_labels
from mixtura.consensus.density import Composition, classify_components, split_by_density
from mixtura.consensus.level_sets import MIN_GROUP_SIZE
from mixtura.consensus.problem import MAX_SELECTION_ROWS, MIN_COMPLETE_SHARE, ConsensusProblem
from mixtura.consensus.result import Basis, Consensus
from mixtura.consensus.scores import SAME_PARTITION, Scores
from mixtura.consensus.structure import Evidence, weigh_dependence
from mixtura.consensus.views import MAX_DIMENSION, standardize
from mixtura.metrics.indices import adjusted_rand
from mixtura.mixture.fitted import FittedMixture
from mixtura.mixture.summary import Alternatives
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import ArrayRows
from mixtura.schema.design import find_complete_rows

# A group between gaps that takes more Gaussians than this is one curved cluster.
_MAX_COMPONENTS_PER_GROUP = 2.5
N_SUBSAMPLES, _SUBSAMPLE_SHARE = 5, 0.9
_MIN_COMPONENT_SHARE = 0.2  # of complete rows
_MIN_ADEQUATE_SUPPORT = 0.9
# Touching Gaussian clusters score at least 0.47 in simulations, and noisy shapes 0.3.
_MIN_TOUCHING_SCORE = 0.4
# Components that overlap less have gaps, even if too few rows confirm one. Slices of one shape overlap by about 0.06.
_MAX_GAP_OVERLAP = 0.03
_MAX_GAP_DIMENSION = 3  # in more columns, the density is too sparse for the lack of a gap to be evidence


@dataclass(frozen=True, eq=False)
class DensityGroups:
    """The `labels` and standardised `points` of the complete rows at `indices`, and a `mixture` of the sample."""

    problem: ConsensusProblem
    indices: Integers
    points: Floats
    labels: Integers
    mixture: FittedMixture

    @classmethod
    def find(cls, problem: ConsensusProblem) -> Self | None:
        """None unless gaps separate a permitted number of groups."""
        pool, counts = problem.pool, problem.counts
        if len(pool.columns) > MAX_DIMENSION or not pool.linear_search:
            return None
        indices = np.union1d(problem.sample.indices, problem.draw_row_indices(MAX_SELECTION_ROWS))
        values = problem.rows.take(indices).values[:, pool.columns]
        is_complete = find_complete_rows(values)
        if not (is_complete.all() or _are_representative(problem, indices, is_complete)):
            return None
        indices, points = indices[is_complete], standardize(values[is_complete], pool.measurements)
        model = pool.linear_search.model
        count = counts[0] if counts and len(counts) == 1 else None
        labels = split_by_density(points, model.predict(ArrayRows(points)), count, problem.rng)
        if labels is None or (counts and labels.max() + 1 not in counts):
            return None
        return cls(problem, indices, points, labels, model)

    @property
    def is_low_dimensional(self) -> bool:
        return len(self.problem.pool.columns) <= _MAX_GAP_DIMENSION

    def is_decisive(self) -> bool:
        """Decided without the full search, which is slow where shapes take many components."""
        if not self.is_low_dimensional:
            return False
        if self.composition is Composition.SLICES:
            return True
        max_components = _MAX_COMPONENTS_PER_GROUP * (self.labels.max() + 1)
        if (
            self.mixture.n_components > max_components
            and self.composition is not Composition.TOUCHING_CLUSTERS
        ):
            return True
        if not self.problem.is_gaussian:
            return False
        scores = self.problem.pool.score_candidates(None, is_gaussian=True)
        return self.replaces(scores, scores.rank(self.problem.counts)[0])

    @cached_property
    def composition(self) -> Composition:
        probabilities = self.mixture.predict_proba(ArrayRows(self.points))
        return classify_components(self.points, self.labels, probabilities)

    def replaces(self, scores: Scores, selected: int) -> bool:
        """Gaps give a lower bound on K, which an adequate mixture may exceed where clusters touch."""
        problem = self.problem
        is_complete = np.isin(problem.sample.indices, self.indices)
        labels = np.unique(scores.partitions[selected].labels[is_complete], return_inverse=True)[1]
        groups = self.labels[self.indices.searchsorted(problem.sample.indices[is_complete])]
        is_adequate = bool(scores.support[selected] >= _MIN_ADEQUATE_SUPPORT)
        if labels.max() == self.labels.max():
            return not is_adequate and adjusted_rand(labels, groups) < SAME_PARTITION
        has_fewer_clusters = bool(labels.max() < self.labels.max())
        if not self.is_low_dimensional:
            return not is_adequate and has_fewer_clusters
        if not is_adequate or has_fewer_clusters or scores.total[selected] < _MIN_TOUCHING_SCORE:
            return True
        if self.composition is Composition.TOUCHING_CLUSTERS or (
            self.mixture.n_components == labels.max() + 1
            and self.mixture.overlap().pairwise.max() < _MAX_GAP_OVERLAP
        ):
            return False
        owners = find_majority_labels(labels, groups, int(labels.max()) + 1)
        is_split = owners[labels] == np.bincount(owners).argmax()
        values = problem.pool.measurements[is_complete][is_split]
        evidence = weigh_dependence(values, labels[is_split], scores.total[selected], problem.rng)
        return evidence is not Evidence.CLEAR

    def fit_model(self) -> Consensus:
        fit = self.problem.fit_labels(self.indices, self.labels)
        partitions = np.array([self.labels, *self._split_subsamples()])
        alternatives = Alternatives(self.indices, partitions, np.arange(fit.model.n_clusters))
        return Consensus(fit, self.problem.distributions, Basis.DENSITY, alternatives=alternatives)

    def _split_subsamples(self) -> list[Integers]:
        """The groups of all rows from each of `N_SUBSAMPLES` subsamples that has gaps for as many."""
        count = int(self.labels.max()) + 1
        components = self.mixture.predict(ArrayRows(self.points))
        splits = (
            split_by_density(self.points, components, count, self.problem.rng, _SUBSAMPLE_SHARE)
            for _ in range(N_SUBSAMPLES)
        )
        return [labels for labels in splits if labels is not None]


def _are_representative(problem: ConsensusProblem, indices: Integers, is_complete: np.ndarray) -> bool:
    """Whether the complete rows among `indices` stand for all. A whole cluster may lack a column."""
    labels = problem.reference.labels[indices] if problem.reference else np.zeros_like(indices)
    sizes, complete_counts = np.bincount(labels), np.bincount(labels, is_complete)
    is_lost = (sizes >= MIN_GROUP_SIZE) & (complete_counts < _MIN_COMPONENT_SHARE * sizes)
    return bool(is_complete.mean() >= MIN_COMPLETE_SHARE and not is_lost.any())
