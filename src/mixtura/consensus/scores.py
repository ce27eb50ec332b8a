"""The score by which one of the candidate partitions is selected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mixtura.consensus.candidates import Partition, Source
from mixtura.runtime.arrays import Floats, Integers

SAME_PARTITION = 0.9  # the adjusted Rand index from which two partitions count as one
DIFFERENT_PARTITION = 0.5  # and that below which they differ clearly
MAX_ROUTINE_COUNT = 9  # more clusters are compared only where BIC, a tree or the user proposes them
# A skewed population in oblique axes has a clustered copula, but no partition of it scores this.
MIN_CLUSTERED_SCORE = 0.2

# Rounded from a fit to simulated and real tables, on which the optimum is flat (docs/default-method.md).
_MODEL_WEIGHT, _LIKELIHOOD_WEIGHT, _SEPARATION_WEIGHT, _COUNT_WEIGHT = 0.4, 0.8, 0.3, 0.4
_SUPPORT_POWER = 4
_TEMPERATURE, _N_ALTERNATIVES = 0.5, 40

_RIDGE = 0.01  # of the variance of a column, so that a cluster on one tied value has a finite likelihood
_MIN_LIKELIHOOD_GAIN = 0.3  # per row. A smaller best gain is mostly noise, and is not scaled up to 1.


@dataclass(frozen=True, eq=False)
class Scores:
    """Arrays with an entry for each of `partitions`.

    agreement: the mean adjusted Rand index with the candidates that have at least as many clusters.
    support: the share of the possible gain in BIC that a mixture with this many components attains.
    separation: the gain in classification likelihood, as a share of the largest.
    """

    partitions: Sequence[Partition]
    rand_indices: Floats
    agreement: Floats
    support: Floats
    separation: Floats
    total: Floats

    @classmethod
    def from_partitions(
        cls, partitions: Sequence[Partition], points: Floats, bic_curves: Sequence[Mapping[int, float]]
    ) -> Self:
        """`points` are the partitioned rows. Each of `bic_curves` gives a search's best BIC for each K."""
        counts = np.array([partition.n_clusters for partition in partitions])
        sources = np.array([partition.source for partition in partitions])
        indices = compute_rand_indices(partitions)

        def average_indices(is_compared: np.ndarray) -> Floats:
            return (indices * is_compared).sum(1) / is_compared.sum(1).clip(1)

        has_same_count = counts == counts[:, None]
        is_mixture = sources == Source.MIXTURE
        is_model = is_mixture | np.isin(sources, [Source.KMEANS_EM, Source.SPECTRAL_EM])
        agreement = average_indices(counts >= counts[:, None])
        support = np.mean([[_compute_support(curve, k) for k in counts] for curve in bic_curves], axis=0)
        gains = np.array([_compute_likelihood_gain(points, partition) for partition in partitions])
        separation = gains / max(gains.max(), _MIN_LIKELIHOOD_GAIN)
        total = (
            agreement
            + _MODEL_WEIGHT * average_indices(has_same_count & is_model)
            + _LIKELIHOOD_WEIGHT * support**_SUPPORT_POWER * average_indices(has_same_count & is_mixture)
            + _SEPARATION_WEIGHT * separation
            - _COUNT_WEIGHT * np.log(counts)
        )
        if total.max() <= MIN_CLUSTERED_SCORE:  # the penalty alone may hide dozens of touching clusters
            total += _COUNT_WEIGHT * np.log(counts / MAX_ROUTINE_COUNT).clip(0)
        return cls(partitions, indices, agreement, support, separation, total)

    def rank(self, counts: Sequence[int] | None = None) -> list[int]:
        """The indices of the partitions with any of `counts` clusters, best first; by default, all but the finest."""
        counts = counts or range(max(partition.n_clusters for partition in self.partitions))
        order = np.argsort(
            -self.total.round(9), kind="stable"
        ).tolist()  # rounding makes equal partitions tie
        return [index for index in order if self.partitions[index].n_clusters in counts]

    def rank_distinct(self, counts: Sequence[int] | None = None) -> list[int]:
        """`rank`, without the partitions that resemble a better one."""
        distinct: list[int] = []
        for index in self.rank(counts):
            if (self.rand_indices[index, distinct] < DIFFERENT_PARTITION).all():
                distinct.append(index)
        return distinct

    def draw_alternatives(self, selected: int) -> Integers:
        """Partitions with as many clusters as the `selected` one, each as often as its score makes it plausible."""
        indices = self.rank([self.partitions[selected].n_clusters])
        bounds = np.exp(self.total[indices] / _TEMPERATURE).cumsum()
        positions = bounds.searchsorted((np.arange(_N_ALTERNATIVES) + 0.5) * bounds[-1] / _N_ALTERNATIVES)
        return np.array([self.partitions[indices[position]].labels for position in positions])


def compute_rand_indices(partitions: Sequence[Partition]) -> Floats:
    """The adjusted Rand index of every pair. One matrix product gives all the contingency tables."""
    counts = [partition.n_clusters for partition in partitions]
    indicators = np.hstack([np.eye(p.n_clusters, dtype=np.float32)[p.labels] for p in partitions])
    cells = (indicators.T @ indicators).astype(float)  # exact, since the counts are below 2²⁴
    starts = np.cumsum([0, *counts[:-1]])
    pairs = np.add.reduceat(np.add.reduceat(cells * (cells - 1), starts, 0), starts, 1)
    within_pairs, n_rows = pairs.diagonal(), len(indicators)
    expected = np.outer(within_pairs, within_pairs) / (n_rows * (n_rows - 1))
    return (pairs - expected) / ((within_pairs + within_pairs[:, None]) / 2 - expected).clip(1e-12)


def _compute_support(curve: Mapping[int, float], count: int) -> float:
    possible_gain = curve[min(curve)] - min(curve.values())
    if min(curve, key=curve.__getitem__) > MAX_ROUTINE_COUNT:  # a search on more rows finds more of so many
        count = min(count, max(curve))
    if count not in curve or possible_gain <= 0:
        return 0.0
    return max(0.0, (curve[min(curve)] - curve[count]) / possible_gain)


def _compute_likelihood_gain(points: Floats, partition: Partition) -> float:
    """Per row, of the labelled rows under Gaussians with one covariance, over one Gaussian; with BIC's penalty."""
    (n_rows, n_columns), labels = points.shape, partition.labels
    sizes = np.bincount(labels)
    means = np.eye(len(sizes))[labels].T @ points / sizes[:, None]
    total, within = (
        np.linalg.slogdet(residuals.T @ residuals / n_rows + _RIDGE * np.eye(n_columns))[1]
        for residuals in (points - points.mean(0), points - means[labels])
    )
    penalty = (len(sizes) - 1) * (n_columns + 1) * np.log(n_rows) / 2
    return float((total - within) / 2 + (sizes @ np.log(sizes / n_rows) - penalty) / n_rows)
