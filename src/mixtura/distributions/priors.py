"""A Dirichlet prior whose strength, the similarity of the components' shares, is estimated from the data."""

import math

import numpy as np

from mixtura.runtime.arrays import Floats

_GRID = np.geomspace(1, 1000, 120)  # the strengths, as multiples of `min_strength`

_log_gamma = np.vectorize(math.lgamma)


class DirichletPrior:
    """Each vector of shares is Dirichlet(s · its centre), and ln s is uniform from ln `min_strength` upward.

    `centers` concatenates `n_vectors` centres, and each adds up to 1.
    """

    def __init__(self, centers: Floats, n_vectors: int, min_strength: float) -> None:
        self.centers, self.strengths = centers, min_strength * _GRID
        distinct, repeats = np.unique(centers, return_counts=True)
        self._constants = (
            n_vectors * _log_gamma(self.strengths) - _log_gamma(np.outer(self.strengths, distinct)) @ repeats
        )

    def draw_counts(self, log_shares: Floats, rng: np.random.Generator) -> Floats:
        """Gamma(s · centre) for each share, with s drawn given `log_shares`, which has a column for each copy.

        Added to Gamma(count) and scaled to 1, they are the next draw of the shares.
        """
        n_copies = log_shares.shape[1]
        scores = n_copies * self._constants + self.strengths * (self.centers @ log_shares.sum(1))
        strength = self.strengths[(scores + rng.gumbel(size=len(scores))).argmax()]
        return rng.standard_gamma(strength * self.centers[:, None], log_shares.shape)
