"""The M-step of Gaussian components of transformed columns, in the notation of `skewed`.

Each column's two transform parameters take a step of Fisher scoring in the components' M-step. A cell has the score
L - wD, whose variance is E[(Σ⁻¹)ⱼⱼD² + L²] by Stein's identity. Most of D only shifts and scales a component, so
the means and scales move with the step, and D is replaced by its residual. Otherwise EM would converge very slowly.
"""

import math

import numpy as np

from mixtura.kernels.distributions.covariance import maximize as maximize_gaussian
from mixtura.kernels.distributions.gaussian import COVARIANCES, MEANS, WHITENINGS
from mixtura.kernels.distributions.gaussian import prepare as prepare_gaussian
from mixtura.kernels.distributions.missing import prepare as prepare_incomplete
from mixtura.kernels.distributions.skewed import (
    APPLIED,
    ASYMMETRY,
    BEND,
    COLUMN_CONSTANTS,
    DEVIATION,
    FIXED,
    FLOOR,
    GRAMS,
    HIGH,
    INTERCEPTS,
    IS_STARTED,
    LOW,
    MAX_ASYMMETRY,
    MIN_ASYMMETRY,
    ONE,
    SCALING,
    SEPARATE,
    SLOPES,
    TRANSFORM,
    D,
    L,
    W,
    compute_rate,
)
from mixtura.kernels.engine.parts import cube, matrix, vector
from mixtura.runtime.arrays import Count, Floats, IntMatrix, Matrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, kernel

_MAX_LOG_SLOPE = 60.0
_MAX_ASYMMETRY_STEP = 0.5
_MAX_LOG_SLOPE_STEP = 1.0
# Without a bend the asymmetry has no effect, and so no information.
_ASYMMETRY_DAMPING = 0.1


@device
def _compute_scaled_log(value: float, rate: float) -> float:
    return math.log1p(rate * value) / rate if rate else value


@device
@borrowing
def _get_precision(whitening: Matrix, j: int) -> float:
    """(Σ⁻¹)ⱼⱼ."""
    precision = 0.0
    for b in range(0 if len(whitening) == 1 else j, len(whitening)):
        precision += whitening[b, j] ** 2
    return precision


@device
@borrowing
def _center_product(gram: Matrix, a: Count, b: Count) -> float:
    """Σ r (uₐ - ūₐ)(u_b - ū_b)."""
    return gram[max(a, b), min(a, b)] - gram[a, ONE] * gram[b, ONE] / (gram[ONE, ONE] + 1e-300)


@device
@borrowing
def _regress_derivatives(fields: IntMatrix, theta: OutVector, statistics: Vector, j: int) -> None:
    """The INTERCEPTS and SLOPES of column j's D on y - μ, with the slopes that SCALING allows."""
    whitenings = cube(theta, fields, WHITENINGS)
    grams = cube(statistics, fields, GRAMS)
    p = whitenings.shape[2]
    scaling = vector(theta, fields, SCALING)[0]
    n_components = len(whitenings)
    intercepts = cube(theta, fields, INTERCEPTS)[j]
    slopes = cube(theta, fields, SLOPES)[j]
    deviation = np.int64(DEVIATION)
    step = 1 if scaling == SEPARATE else n_components
    for parameter in range(2):
        for first in range(0, n_components, step):
            covariance = variance = 0.0
            for k in range(first, first + step):
                precision = _get_precision(whitenings[k], j)
                covariance += precision * _center_product(grams[k * p + j], D + parameter, deviation)
                variance += precision * _center_product(grams[k * p + j], deviation, deviation)
            slope = covariance / variance if scaling != FIXED and variance > 1e-6 else 0.0
            for k in range(first, first + step):
                gram = grams[k * p + j]
                residual = gram[D + parameter, ONE] - slope * gram[DEVIATION, ONE]
                intercepts[k, parameter] = residual / (gram[ONE, ONE] + 1e-300)
                slopes[k, parameter] = slope


@device
def _compute_score(fields: IntMatrix, theta: Vector, statistics: Vector, j: int) -> tuple[Floats, Floats]:
    """The score (2) and information (2×2) of column j's parameters, as the means and scales move with them."""
    whitenings = cube(theta, fields, WHITENINGS)
    grams = cube(statistics, fields, GRAMS)
    p = whitenings.shape[2]
    intercepts = cube(theta, fields, INTERCEPTS)[j]
    slopes = cube(theta, fields, SLOPES)[j]
    score = np.zeros(2)
    information = np.zeros((2, 2))
    deviation = np.int64(DEVIATION)
    for k in range(len(whitenings)):
        gram = grams[k * p + j]
        slope = slopes[k]
        for a in range(2):
            fitted = intercepts[k, a] * gram[W, ONE] + slope[a] * gram[W, DEVIATION]
            score[a] += gram[L + a, ONE] - slope[a] * gram[ONE, ONE] - gram[D + a, W] + fitted
            for b in range(a + 1):
                residuals = (
                    _center_product(gram, D + a, D + b)
                    - slope[a] * _center_product(gram, D + b, deviation)
                    - slope[b] * _center_product(gram, D + a, deviation)
                    + slope[a] * slope[b] * _center_product(gram, deviation, deviation)
                )
                information[a, b] += (
                    _get_precision(whitenings[k], j) * residuals
                    + gram[L + a, L + b]
                    - slope[a] * gram[L + b, ONE]
                    - slope[b] * gram[L + a, ONE]
                    + slope[a] * slope[b] * gram[ONE, ONE]
                )
    return score, information


@device
@borrowing
def _compute_log_span(constants: Matrix, j: int, asymmetry: float) -> float:
    """ln y'(high) - ln y'(low) for a bend of 1."""
    rate = compute_rate(asymmetry, constants[LOW, j], constants[HIGH, j])
    return _compute_scaled_log(constants[HIGH, j], rate) - _compute_scaled_log(constants[LOW, j], rate)


@device
@borrowing
def _solve_step(
    constants: Matrix, j: int, asymmetry: float, score: Vector, information: Matrix
) -> tuple[float, float]:
    """The scoring step in the bend and the asymmetry, within the bounds and a trust region."""
    slope = information[1, 0] / information[0, 0]
    curvature = information[1, 1] - slope * information[1, 0] + _ASYMMETRY_DAMPING
    asymmetry_step = (score[1] - slope * score[0]) / curvature
    asymmetry_step = max(asymmetry_step, -_MAX_ASYMMETRY_STEP, constants[MIN_ASYMMETRY, j] - asymmetry)
    asymmetry_step = min(asymmetry_step, _MAX_ASYMMETRY_STEP, constants[MAX_ASYMMETRY, j] - asymmetry)
    bend_step = score[0] / information[0, 0] - slope * asymmetry_step
    if not (information[0, 0] > 0 and math.isfinite(bend_step)):
        return 0.0, 0.0
    excess = max(1.0, abs(bend_step) * _compute_log_span(constants, j, asymmetry) / _MAX_LOG_SLOPE_STEP)
    return bend_step / excess, asymmetry_step / excess


@kernel
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    """The components' M-step under the old transform, and the transform's step. `prepare` reconciles them."""
    transform = matrix(theta, fields, TRANSFORM)
    constants = matrix(theta, fields, COLUMN_CONSTANTS)
    is_started = vector(theta, fields, IS_STARTED)
    for j in range(transform.shape[1]):
        if is_started[0] and constants[MIN_ASYMMETRY, j] < constants[MAX_ASYMMETRY, j]:
            _regress_derivatives(fields, theta, statistics, j)
            score, information = _compute_score(fields, theta, statistics, j)
            bend_step, asymmetry_step = _solve_step(constants, j, transform[ASYMMETRY, j], score, information)
            transform[BEND, j] += bend_step
            transform[ASYMMETRY, j] += asymmetry_step
    is_started[0] = 1.0
    maximize_gaussian(fields, theta, counts, statistics)


@device
@borrowing
def _move_components(fields: IntMatrix, theta: OutVector) -> None:
    """Shift and scale the components from the transform APPLIED to TRANSFORM. They stay in their covariance model.

    So when the EM loop shortens or undoes the transform's step, the components follow.
    """
    transform = matrix(theta, fields, TRANSFORM)
    applied = matrix(theta, fields, APPLIED)
    constants = matrix(theta, fields, COLUMN_CONSTANTS)
    means = matrix(theta, fields, MEANS)
    covariances = cube(theta, fields, COVARIANCES)
    intercepts = cube(theta, fields, INTERCEPTS)
    slopes = cube(theta, fields, SLOPES)
    for j in range(transform.shape[1]):
        asymmetry = max(transform[ASYMMETRY, j], constants[MIN_ASYMMETRY, j])
        transform[ASYMMETRY, j] = min(asymmetry, constants[MAX_ASYMMETRY, j])
        for parameter in range(2):
            step = transform[parameter, j] - applied[parameter, j]
            applied[parameter, j] = transform[parameter, j]
            for k in range(len(means)):
                means[k, j] += intercepts[j, k, parameter] * step
                factor = math.exp(slopes[j, k, parameter] * step)
                if covariances.shape[1] == 1:
                    covariances[k, 0, j] *= factor * factor
                    continue
                for a in range(covariances.shape[1]):
                    covariances[k, a, j] *= factor
                    covariances[k, j, a] *= factor


@device
@borrowing
def _is_valid(fields: IntMatrix, theta: Vector) -> bool:
    """A component has collapsed if it varies less than the floor, as transformed at its mean."""
    transform = matrix(theta, fields, TRANSFORM)
    constants = matrix(theta, fields, COLUMN_CONSTANTS)
    means = matrix(theta, fields, MEANS)
    whitenings = cube(theta, fields, WHITENINGS)
    for j in range(transform.shape[1]):
        bend = transform[BEND, j]
        asymmetry = transform[ASYMMETRY, j]
        if not abs(bend) * _compute_log_span(constants, j, asymmetry) < _MAX_LOG_SLOPE:
            return False
        rate = compute_rate(asymmetry, constants[LOW, j], constants[HIGH, j])
        for k in range(len(means)):
            # ln y' = bend × m, where m is limited to the range of the data.
            m = math.copysign(math.inf, means[k, j])
            if (bend + rate) * means[k, j] > -1:
                m = _compute_scaled_log(means[k, j], bend + rate)
            m = max(m, _compute_scaled_log(constants[LOW, j], rate))
            m = min(m, _compute_scaled_log(constants[HIGH, j], rate))
            if not _get_precision(whitenings[k], j) * constants[FLOOR, j] * math.exp(2 * bend * m) < 1:
                return False
    return True


@kernel
@borrowing
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    _move_components(fields, theta)
    prior = prepare_gaussian(fields, theta)
    return prior if _is_valid(fields, theta) else math.nan


@kernel
def prepare_with_missing(fields: IntMatrix, theta: OutVector) -> float:
    _move_components(fields, theta)
    prior = prepare_incomplete(fields, theta)
    return prior if _is_valid(fields, theta) else math.nan
