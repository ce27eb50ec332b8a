"""A bounded number of rows that carry the information and the sampling variance of a whole table."""

from typing import NamedTuple, Self

import numpy as np

from mixtura.mixture.fitting import MixtureFit
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Rows

MIN_ROWS, _MAX_ROWS = 10_000, 20_000
_MAX_CELLS = 2**21
_MIN_CLUSTER_ROWS = 500


def _select_rows(labels: Integers, n_labels: int, max_rows: int) -> tuple[Integers, Floats]:
    """About `max_rows` random indices, with more of a rare label, and the inverse probability of each."""
    if len(labels) <= max_rows:
        return np.arange(len(labels)), np.ones(len(labels))
    rng = np.random.default_rng(0)
    indices = rng.choice(len(labels), max_rows, replace=False)
    masses = np.full(n_labels + 1, len(labels) / max_rows)  # the last is that of the label -1
    for label in range(-1, n_labels):
        is_member = labels[indices] == label
        # Only a rare label costs a pass over all of them.
        if is_member.sum() < _MIN_CLUSTER_ROWS and len(members := np.flatnonzero(labels == label)):
            drawn = rng.choice(members, min(len(members), _MIN_CLUSTER_ROWS), replace=False)
            indices = np.concatenate([indices[~is_member], drawn])
            masses[label] = len(members) / len(drawn)
    indices.sort()
    return indices, masses[labels[indices]]


class WeightedSample(NamedTuple):
    """Encoded rows with their `labels`. Σ weights·f estimates the table's Σ w f, and Σ variances·f² its variance.

    A row's variance is its weight if that is a frequency, and the square of a sampling weight.
    """

    values: Floats
    labels: Integers
    weights: Floats
    variances: Floats
    max_mass: float  # the most rows of the table that one row stands for, apart from repetitions

    @classmethod
    def from_fit(cls, fit: MixtureFit, rows: Rows, is_sampling: bool) -> Self:
        """A copy of the `rows` that were fitted, or of a sample of them."""
        max_rows = min(max(_MAX_CELLS // rows.n_columns, MIN_ROWS), _MAX_ROWS)
        indices, masses = _select_rows(fit.labels, fit.model.n_clusters, max_rows)
        is_fitted = ~np.isin(indices, fit.summary.outliers)
        if rows.weights is not None:
            is_fitted &= rows.weights[indices] > 0
        indices, masses = indices[is_fitted], masses[is_fitted]
        values, weights, _ = rows.take(indices)
        variances = weights**2 if is_sampling else weights
        return cls(values, fit.labels[indices], masses * weights, masses * variances, masses.max(initial=1))

    def merge_repetitions(self) -> Self:
        """Each distinct row once, in the order of first occurrence."""
        keys = self.values.view(np.dtype((np.void, self.values[0].nbytes))).ravel()
        _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
        order = first_rows.argsort()
        return self._replace(
            values=self.values[first_rows[order]],
            labels=self.labels[first_rows[order]],
            weights=np.bincount(inverse, self.weights)[order],
            variances=np.bincount(inverse, self.variances)[order],
        )

    def thin(self, max_rows: float) -> WeightedSample:
        """About `max_rows` of the rows, but at least `MIN_ROWS`."""
        indices, masses = _select_rows(self.labels, int(self.labels.max()) + 1, int(max(max_rows, MIN_ROWS)))
        weights, variances = masses * self.weights[indices], masses * self.variances[indices]
        return WeightedSample(
            self.values[indices], self.labels[indices], weights, variances, self.max_mass * masses.max()
        )

    def draw_weights(self, rng: np.random.Generator) -> Floats:
        """The weights of a Poisson bootstrap, with the means `weights` and the `variances`."""
        units = self.variances / self.weights
        return units * rng.poisson(self.weights / units)
