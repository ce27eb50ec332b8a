"""The fraction of points that a mixture misassigns even with its true parameters."""

from dataclasses import dataclass

import numpy as np

from mixtura.difficulty.parameters import GaussianParameters
from mixtura.difficulty.sampling import draw
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import get_block_length
from mixtura.runtime.threads import parallel_map

DRAWS = 100_000
_OVERLAP_ACCURACY = 1e-9
_LOG_FLOOR = -300.0  # keeps the squares of posterior probabilities from underflowing


@dataclass(frozen=True, repr=False)
class BayesError:
    """The lowest error rate that any rule can have, by Monte Carlo. `float()` gives the estimate."""

    estimate: float
    standard_error: float

    def __float__(self) -> float:
        return self.estimate

    def __repr__(self) -> str:
        return f"BayesError({self.estimate:.4g} ± {self.standard_error:.2g})"


def estimate_bayes_error(
    mixture: GaussianParameters, misassignment: Floats, n: int, rng: np.random.Generator
) -> BayesError:
    """The Bayes error, with the exact overlap matrix (zero diagonal) as a control.

    Let a point have the posterior probabilities q₀ ≥ q₁ ≥ .... It is misassigned with probability e = Σ qᵣ over
    r ≥ 1, and the expected number of components that outrank its own is b = Σ r·qᵣ. The mean of b is known
    exactly, as Σᵢⱼ weights[i]·misassignment[i, j], so only the ratio of the means of e and b is simulated.
    That ratio is 1 for two components, and near 1 where errors are too rare for any sample to hold one.
    """
    bound = float(mixture.weights @ misassignment.sum(1))
    if mixture.n_components <= 2:
        return BayesError(bound, _OVERLAP_ACCURACY * bound)
    length = get_block_length(max(mixture.means.shape))
    sizes = np.diff([*range(0, n, length), n])
    tasks = list(zip(sizes, rng.integers(2**63, size=len(sizes)), strict=True))
    moments = np.sum(parallel_map(lambda task: _sample_moments(mixture, *task), tasks), axis=0)
    errors, rank_sum = moments[0, 1:]
    ratio = errors / rank_sum
    residual = np.array([0, 1, -ratio])
    relative_error = np.sqrt(max(0, residual @ moments @ residual)) / rank_sum  # by the delta method
    # With few errors in the sample its variance is unreliable, so the gap to a lower bound sets a floor.
    error_floor = (bound - mixture.weights @ misassignment.max(1)) / (2 + n * bound)
    return BayesError(
        float(bound * ratio), float(max(bound * relative_error, error_floor, bound * _OVERLAP_ACCURACY))
    )


def _sample_moments(mixture: GaussianParameters, size: int, seed: int) -> Floats:
    """The sums of products of (1, e, b) over `size` new points."""
    rng = np.random.default_rng(seed)
    rows = draw(mixture, rng.multinomial(size, mixture.weights), rng)
    scores = np.ascontiguousarray(mixture.log_heights - mixture.squared_distances(rows).T / 2)
    scores.sort(axis=1)
    odds = np.exp(np.maximum(scores[:, :-1] - scores[:, -1:], _LOG_FLOOR))
    ranks = np.arange(mixture.n_components - 1.0, 0, -1)
    others = odds @ np.ones_like(ranks)
    values = np.array([np.ones(size), others / (1 + others), odds @ ranks / (1 + others)])
    return values @ values.T
