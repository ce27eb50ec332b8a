"""Indices of agreement between two partitions. All are symmetric, and invariant to relabelling."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mixtura.metrics.counts import Contingency, Labels, contingency
from mixtura.metrics.matching import compute_misclassification_rate
from mixtura.runtime.arrays import Integers


class _PairCounts(NamedTuple):
    """Pairs of items that share a cluster, as Python integers, whose products cannot overflow."""

    in_both: int
    in_first: int
    in_second: int
    total: int

    @classmethod
    def from_table(cls, table: Contingency) -> _PairCounts:
        n = table.total
        groups = (table.counts, table.row_totals, table.column_totals)
        both, first, second = [(int(sizes.dot(sizes)) - n) // 2 for sizes in groups]
        return cls(both, first, second, n * (n - 1) // 2)

    @property
    def discordant(self) -> int:
        return self.in_first + self.in_second - 2 * self.in_both

    def divide(self, numerator: float, denominator: float) -> float:
        """The quotient, with 0/0 read as 1 for equal partitions and as 0 for others."""
        return numerator / denominator if denominator else float(not self.discordant)

    def rand(self) -> float:
        return self.divide(self.total - self.discordant, self.total)

    def adjusted_rand(self) -> float:
        both, first, second, total = self
        return self.divide(2 * (both * total - first * second), (first + second) * total - 2 * first * second)

    def fowlkes_mallows(self) -> float:
        return math.sqrt(self.divide(self.in_both**2, self.in_first * self.in_second))

    def jaccard(self) -> float:
        return self.divide(self.in_both, self.in_both + self.discordant)

    def mirkin(self) -> int:
        return 2 * self.discordant


def _compute_variation(table: Contingency) -> float:
    # As a sum of terms that are not negative it cannot cancel, and is exactly 0 for equal partitions.
    counts = table.counts
    ratios = (table.row_totals[table.rows] / counts) * (table.column_totals[table.columns] / counts)
    return float(counts @ np.log(ratios)) / table.total


def _compute_normalized_information(table: Contingency) -> float:
    def compute_entropy(sizes: Integers) -> float:
        return float(sizes @ np.log(table.total / sizes)) / table.total

    entropies = compute_entropy(table.row_totals) + compute_entropy(table.column_totals)
    return max(0.0, 1 - _compute_variation(table) / entropies) if entropies else 1.0


def rand(a: Labels, b: Labels) -> float:
    """The fraction of pairs that both partitions join or both separate (Rand 1971).

    Parameters
    ----------
    a, b : iterable of hashable
        The labels of the same items in two partitions.

    Returns
    -------
    float
        From 0 to 1.
    """
    return _PairCounts.from_table(contingency(a, b)).rand()


def adjusted_rand(a: Labels, b: Labels) -> float:
    """(Rand - expected) / (1 - expected): 1 if equal, 0 on average by chance (Hubert and Arabie 1985).

    Parameters
    ----------
    a, b : iterable of hashable
        The labels of the same items in two partitions.

    Returns
    -------
    float
        At most 1; negative below chance.
    """
    return _PairCounts.from_table(contingency(a, b)).adjusted_rand()


def fowlkes_mallows(a: Labels, b: Labels) -> float:
    """Pairs joined in both, over the geometric mean of those joined in each (Fowlkes and Mallows 1983).

    Parameters
    ----------
    a, b : iterable of hashable
        The labels of the same items in two partitions.

    Returns
    -------
    float
        From 0 to 1.
    """
    return _PairCounts.from_table(contingency(a, b)).fowlkes_mallows()


def jaccard(a: Labels, b: Labels) -> float:
    """Pairs joined in both partitions, over those joined in either.

    Parameters
    ----------
    a, b : iterable of hashable
        The labels of the same items in two partitions.

    Returns
    -------
    float
        From 0 to 1.
    """
    return _PairCounts.from_table(contingency(a, b)).jaccard()


def mirkin(a: Labels, b: Labels) -> int:
    """The number of ordered pairs that only one partition joins: n(n - 1)(1 - Rand) (Mirkin 1996).

    Parameters
    ----------
    a, b : iterable of hashable
        The labels of the same items in two partitions.

    Returns
    -------
    int
        0 for equal partitions.
    """
    return _PairCounts.from_table(contingency(a, b)).mirkin()


def variation_of_information(a: Labels, b: Labels) -> float:
    """H(a | b) + H(b
        a) in nats, a metric on partitions (Meilă 2007).

    Parameters
    ----------
    a, b : iterable of hashable
        The labels of the same items in two partitions.

    Returns
    -------
    float
        From 0, for equal partitions, to ln n.
    """
    return _compute_variation(contingency(a, b))


def normalized_mutual_information(a: Labels, b: Labels) -> float:
    """2 I(a; b) / (H(a) + H(b)), from 0 for independent partitions to 1 for equal ones.

    Parameters
    ----------
    a, b : iterable of hashable
        The labels of the same items in two partitions.

    Returns
    -------
    float
        From 0 to 1.
    """
    return _compute_normalized_information(contingency(a, b))


@dataclass(frozen=True)
class Agreement:
    """Every index of two partitions, each named as its function, and their table of counts."""

    adjusted_rand: float
    misclassification: float
    rand: float
    fowlkes_mallows: float
    jaccard: float
    mirkin: int
    variation_of_information: float
    normalized_mutual_information: float
    table: Contingency = field(repr=False, compare=False)

    def indices(self) -> dict[str, float]:
        """The indices by name."""
        return {name: value for name, value in vars(self).items() if name != "table"}

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{name}</th><td>{value:.6g}</td></tr>" for name, value in self.indices().items()
        )
        return f"<table>{rows}</table>{self.table._repr_html_() or ''}"


def agreement(a: Labels, b: Labels) -> Agreement:
    """All the indices at once, from one count.

    Parameters
    ----------
    a, b : iterable of hashable
        The labels of the same items in two partitions.

    Returns
    -------
    Agreement
        Each index, and the contingency table.
    """
    return compute_agreement(contingency(a, b))


def compute_agreement(table: Contingency) -> Agreement:
    """All the indices of a table of counts."""
    pairs = _PairCounts.from_table(table)
    return Agreement(
        adjusted_rand=pairs.adjusted_rand(),
        misclassification=compute_misclassification_rate(table),
        rand=pairs.rand(),
        fowlkes_mallows=pairs.fowlkes_mallows(),
        jaccard=pairs.jaccard(),
        mirkin=pairs.mirkin(),
        variation_of_information=_compute_variation(table),
        normalized_mutual_information=_compute_normalized_information(table),
        table=table,
    )
