"""The third step of a three-step analysis (Vermunt 2010): a logit of modal assignments, corrected for their errors.

D[k, s] is the probability that a row of cluster k is assigned to s. Rows lie along the last axis.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mixtura.errors import InputError
from mixtura.inference.logit import LatentLogit, LogitState
from mixtura.runtime.arrays import Floats, Integers

_MAX_CONDITION_NUMBER = 1e6


@dataclass(frozen=True, eq=False)
class Classification:
    """Each row's modal cluster, the matrix D of `errors`, and the expected `sizes` of the clusters."""

    labels: Integers
    errors: Floats
    sizes: Floats

    @classmethod
    def from_posteriors(cls, posteriors: Floats, weights: Floats) -> Self:
        labels = posteriors.argmax(0)
        counts = np.array([np.bincount(labels, weights * row, len(posteriors)) for row in posteriors])
        sizes = counts.sum(1)
        if not sizes.all() or np.linalg.cond(counts / sizes[:, None]) > _MAX_CONDITION_NUMBER:
            raise InputError(
                "A three-step correction needs rows in every cluster, but one is never the most probable among the "
                "rows with covariates. Use the approach two-step."
            )
        return cls(labels, counts / sizes[:, None], sizes)

    def get_likelihoods(self) -> Floats:
        """For the ML correction, K×n: the probability of each row's assignment in each cluster."""
        return self.errors.take(self.labels, axis=1)

    def compute_targets(self) -> Floats:
        """For the correction of Bolck, Croon and Hagenaars (2004), K×n: unbiased cluster indicators."""
        return np.linalg.inv(self.errors).T.take(self.labels, axis=1)

    def compute_error_effects(self, logit: LatentLogit, state: LogitState) -> Floats:
        """K×K×m: at [k, s], what a row of cluster k that is assigned to s adds to the gradient through D."""
        n_clusters = len(self.errors)
        weighted = logit.matrix * logit.weights
        derivatives = np.empty(
            (n_clusters, n_clusters, n_clusters, len(weighted))
        )  # of the gradient, by D[k, s]
        if logit.targets is None:
            for s in range(n_clusters):
                rows = np.flatnonzero(self.labels == s)
                priors, terms = state.priors[:, rows], weighted[:, rows]
                ratios = priors / (self.errors[:, s] @ priors).clip(1e-300)
                for k, indicator in enumerate(np.eye(n_clusters)):
                    derivatives[k, s] = (
                        (indicator[:, None] - state.responses[:, rows]) * ratios[k]
                    ) @ terms.T
        else:
            totals = logit.targets @ weighted.T
            derivatives[:] = -np.einsum("kq,sm->ksmq", totals, np.linalg.inv(self.errors))
        effects = derivatives[:, :, 1:].reshape(n_clusters, n_clusters, -1)
        effects = effects - np.einsum("ks,ksm->km", self.errors, effects)[:, None]
        return effects / self.sizes[:, None, None]
