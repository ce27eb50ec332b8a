"""Checks of the parameters of a Gaussian mixture and of its simulation."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, as_floats

_RELATIVE_TOLERANCE = 1e-6  # the error of single precision, or of printing to seven digits


def as_share(value: Any, name: str, *, closed: bool = False) -> float:
    """A parameter between 0 and 1, which it may equal only if `closed`."""
    is_number = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    if not (is_number and (0 <= value <= 1 if closed else 0 < value < 1)):
        allowed = "from 0 to 1" if closed else "above 0 and below 1"
        raise InputError(f"{name} must be a number {allowed}, not {value!r}.")
    return float(value)


def as_bounds(bounds: ArrayLike) -> tuple[float, float]:
    """The two ends of an interval."""
    ends = as_floats(bounds, "bounds")
    if ends.shape != (2,) or not -math.inf < ends[0] < ends[1] < math.inf:
        raise InputError(f"bounds must be two finite numbers, the lower one first, not {bounds!r}.")
    low, high = ends.tolist()
    if not 1e-100 <= high - low <= 1e100:  # variances scale with its square
        raise InputError(f"bounds must be from 1e-100 to 1e100 apart, not {bounds!r}.")
    return low, high


def as_parameters(
    weights: ArrayLike, means: ArrayLike, covariances: ArrayLike
) -> tuple[Floats, Floats, Floats]:
    """Copies of shapes K, K×p and K×p×p that define a density. With one column, K numbers suffice."""
    weights = as_floats(weights, "weights")
    means = as_floats(means, "means")
    covariances = as_floats(covariances, "covariances")
    if weights.ndim != 1 or not weights.size:
        raise InputError(
            f"weights must be a list with one number per component, not of shape {weights.shape}."
        )
    n_components = len(weights)
    if means.shape == (n_components,):
        means = means[:, None]
    if means.ndim != 2 or len(means) != n_components or not means.size:
        raise InputError(
            f"means must have a row for each of {n_components} weights, not shape {means.shape}."
        )
    shape = (*means.shape, means.shape[1])
    if shape[1] == 1 and covariances.shape in (weights.shape, means.shape):
        covariances = covariances.reshape(shape)
    if covariances.shape != shape:
        raise InputError(
            f"covariances must have shape {shape}, one matrix per component, not {covariances.shape}."
        )
    for name, values in (("weights", weights), ("means", means), ("covariances", covariances)):
        _require_all(np.isfinite(values), name, "must be finite, but holds NaN or infinity")
    return _normalise_weights(weights), means.copy(), _validate_covariances(covariances)


def _require_all(is_valid: Any, name: str, message: str) -> None:
    """Raise InputError for the first component where `is_valid` is false."""
    if not is_valid.all():
        raise InputError(f"{name}[{np.argwhere(~is_valid)[0, 0]}] {message}.")


def _normalise_weights(weights: Floats) -> Floats:
    _require_all(weights > 0, "weights", "must be positive")
    total = weights.sum()
    if abs(total - 1) > _RELATIVE_TOLERANCE * len(weights):
        raise InputError(f"weights must sum to 1, not {total:.7g}. Divide them by their sum.")
    # Weights that are already normalised keep their bits, so saving and loading changes nothing.
    return weights / total if abs(total - 1) > 1e-13 else weights.copy()


def _validate_covariances(covariances: Floats) -> Floats:
    """The covariances, made exactly symmetric. They are checked as correlations, independent of units."""
    variances = covariances.diagonal(axis1=1, axis2=2)
    _require_all(variances >= 0, "covariances", "is not positive definite: it has a negative variance")
    _require_all(variances > 0, "covariances", "is singular: it has a variance of 0")
    deviations = np.sqrt(variances)
    correlations = covariances / deviations[:, :, None] / deviations[:, None, :]
    _require_all(
        abs(correlations - correlations.mT) <= _RELATIVE_TOLERANCE, "covariances", "is not symmetric"
    )
    eigenvalues = np.linalg.eigvalsh(correlations + correlations.mT)
    smallest = eigenvalues[:, 0]
    noise = eigenvalues[:, -1] * variances.shape[1] * np.finfo(float).eps
    _require_all(smallest >= -noise, "covariances", "is not positive definite: it has a negative eigenvalue")
    _require_all(smallest > noise, "covariances", "is singular: one of its columns follows from the others")
    return (covariances + covariances.mT) / 2
