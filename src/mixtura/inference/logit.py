"""A multinomial logit whose response is latent, fitted by Newton's method, and the detection of separation.

Rows lie along the last axis: `matrix` is the q×n orthonormal design, and probabilities are K×n. The coefficients
are a vector of m = (K - 1) q, cluster by cluster, without the first cluster, whose linear predictor is 0.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixtura.mixture.covariates import compute_softmax
from mixtura.runtime.arrays import Floats

_MAX_ITERATIONS = 100
_STEP_TOLERANCE = 1e-6
_MAX_HALVINGS = 30
# The information per row along a direction is about the smallest fitted probability that the direction moves.
_FROZEN_INFORMATION, _NULL_INFORMATION = 1e-8, 1e-7
_SEPARATION_MARGIN = 3.3  # in log-likelihood: half the 99% quantile of χ² with 1 degree of freedom
_TINY = 1e-300


class LogitState(NamedTuple):
    """The `objective` at `coefficients`, with P(cluster | covariates) and each row's expected cluster indicators."""

    coefficients: Floats
    objective: float
    priors: Floats
    responses: Floats


@dataclass(frozen=True, eq=False)
class LatentLogit:
    """The objective Σᵢ wᵢ log Σₖ pₖ(xᵢ) `likelihoods[k, i]`, or with `targets` Σᵢ wᵢ Σₖ `targets[k, i]` log pₖ(xᵢ).

    A row's `targets` sum to 1, and may be negative.
    """

    matrix: Floats
    weights: Floats
    likelihoods: Floats
    targets: Floats | None = None

    def evaluate(self, coefficients: Floats) -> LogitState:
        priors = compute_softmax(expand_coefficients(coefficients, len(self.matrix)) @ self.matrix)
        if self.targets is not None:
            terms = (self.targets * np.log(priors.clip(_TINY))).sum(0)
            return LogitState(coefficients, float(terms @ self.weights), priors, self.targets)
        responses = priors * self.likelihoods
        totals = responses.sum(0).clip(_TINY)
        responses /= totals
        return LogitState(coefficients, float(np.log(totals) @ self.weights), priors, responses)

    def compute_information(self, state: LogitState) -> Floats:
        """Minus the Hessian: the information with known clusters, less that which is missing (Louis 1982)."""
        n_free, n_terms = len(state.priors) - 1, len(self.matrix)
        information = np.empty((n_free, n_terms, n_free, n_terms))
        weighted = self.matrix * self.weights
        for k in range(n_free):
            for m in range(k + 1):
                covariances = state.priors[k + 1] * ((k == m) - state.priors[m + 1])
                if self.targets is None:
                    covariances -= state.responses[k + 1] * ((k == m) - state.responses[m + 1])
                information[k, :, m] = information[m, :, k] = (weighted * covariances) @ self.matrix.T
        return information.reshape(n_free * n_terms, -1)

    def maximize(self, coefficients: Floats) -> LogitState:
        """Newton steps by the absolute curvatures, which ascend also where the objective is not concave.

        A direction along which the coefficients diverge is frozen once its probabilities are negligible.
        """
        state = self.evaluate(coefficients)
        weighted = self.matrix * self.weights
        min_curvature = _FROZEN_INFORMATION * self.weights.sum()
        for _ in range(_MAX_ITERATIONS):
            gradient = ((state.responses - state.priors)[1:] @ weighted.T).ravel()
            curvatures, directions = np.linalg.eigh(self.compute_information(state))
            is_free = np.abs(curvatures) > min_curvature
            lengths = gradient @ directions[:, is_free] / np.abs(curvatures[is_free])
            radius = max(2.0, np.abs(state.coefficients).max() / 2)
            step = directions[:, is_free] @ lengths.clip(-radius, radius)
            if np.abs(step).max() < _STEP_TOLERANCE:
                break
            trials = (self.evaluate(state.coefficients + step / 2**j) for j in range(_MAX_HALVINGS))
            if (improved := next((t for t in trials if t.objective > state.objective), None)) is None:
                break
            state = improved
        return state

    def find_separated_clusters(self, state: LogitState) -> list[int]:
        """The clusters whose membership could be a step function of the covariates, by a likelihood-ratio test.

        Rows with misleading likelihoods can stop the divergence of such coefficients at an arbitrary finite value.
        """
        joint = state.priors * self.likelihoods
        objective = self.weights @ np.log(joint.sum(0).clip(_TINY))
        separated = []
        for k, priors in enumerate(state.priors):
            is_member = priors > 0.5
            others = np.delete(joint, k, 0).sum(0) / (1 - priors).clip(0.5)
            rounded = self.weights @ np.log(np.where(is_member, self.likelihoods[k], others).clip(_TINY))
            if (
                self.weights @ is_member
                and self.weights @ ~is_member
                and rounded > objective - _SEPARATION_MARGIN
            ):
                separated.append(k)
        return separated

    def find_divergent_directions(self, information: Floats, separated: list[int]) -> Floats:
        """m×d orthonormal directions in which the coefficients have no finite estimate (Albert and Anderson 1984).

        They are those without `information`, and those that move only one of the `separated` clusters.
        """
        curvatures, directions = np.linalg.eigh(information)
        null_space = directions[:, curvatures < _NULL_INFORMATION * self.weights.sum()]
        indicators = np.eye(len(self.likelihoods))[:, separated]
        shifts = np.kron(indicators[1:] - indicators[0], np.eye(len(self.matrix)))
        basis, singular_values, _ = np.linalg.svd(np.hstack([null_space, shifts]), full_matrices=False)
        return basis[:, singular_values > 1e-3]


def expand_coefficients(coefficients: Floats, n_terms: int) -> Floats:
    """K×q, with zeros for the first cluster."""
    return np.concatenate([np.zeros(n_terms), coefficients]).reshape(-1, n_terms)


def compute_row_products(first: Floats, second: Floats) -> Floats:
    """ab×n: the Kronecker product of each column of `first` (a×n) and of `second` (b×n)."""
    return (first[:, None] * second).reshape(-1, first.shape[1])
