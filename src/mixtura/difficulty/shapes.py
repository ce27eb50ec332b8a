"""Heavy tails and skew for Gaussian clusters, which keep their means and covariances."""

import math
from numbers import Real
from typing import Any

import numpy as np

from mixtura.difficulty.parameters import GaussianParameters
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers

MAX_SKEW = 100


def as_degrees_of_freedom(df: Any) -> float:
    """Infinity for None."""
    if df is not None and not (isinstance(df, Real) and float(df) > 2):
        raise InputError(f"df must be a number above 2, so that the clusters have a covariance, not {df!r}.")
    return math.inf if df is None else float(df)


def as_skew(skew: Any) -> float:
    if not (isinstance(skew, Real) and abs(float(skew)) <= MAX_SKEW):
        raise InputError(f"skew must be a number from -{MAX_SKEW} to {MAX_SKEW}, not {skew!r}.")
    return float(skew)


def add_skew(X: Floats, labels: Integers, mixture: GaussianParameters, skew: float) -> None:
    """Make each cluster's decorrelated coordinates log-normal with this skewness, in place.

    (exp(σz - σ²/2) - 1) / u has the variance 1 and the skewness u³ + 3u, where u² = exp(σ²) - 1. The symmetric root
    of the correlation matrix decorrelates, so that neither the columns' order nor their units matter.
    """
    u = 2 * math.sinh(math.asinh(skew / 2) / 3)
    sigma = math.copysign(math.sqrt(math.log1p(u * u)), skew)
    if not sigma:
        return
    for k, (mean, covariance) in enumerate(zip(mixture.means, mixture.covariances, strict=True)):
        deviations = np.sqrt(covariance.diagonal())
        eigenvalues, axes = np.linalg.eigh(covariance / deviations / deviations[:, None])
        root = (axes * np.sqrt(eigenvalues)) @ axes.T
        z = np.linalg.solve(root, ((X[labels == k] - mean) / deviations).T).T
        X[labels == k] = mean + (np.expm1(sigma * z - sigma**2 / 2) / u) @ root * deviations


def add_tails(
    X: Floats, labels: Integers, mixture: GaussianParameters, df: float, rng: np.random.Generator
) -> None:
    """Multiply each row's deviation by √((df - 2) / χ²), in place. That makes a Gaussian cluster Student's t."""
    if df < math.inf:
        means = mixture.means[labels]
        X[:] = means + (X - means) * np.sqrt((df - 2) / rng.chisquare(df, (len(X), 1)))
