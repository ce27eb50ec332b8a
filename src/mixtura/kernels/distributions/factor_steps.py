"""The M-step of factor-analytic components (Ghahramani and Hinton 1996), with two changes that speed it up.

The factors' mean and covariance are estimated too, and then folded into μ and Λ (parameter expansion; Liu,
Rubin and Wu 1998). And a uniqueness is its column's squared residuals over their degrees of freedom. That has
EM's fixed point, and its steps can be lengthened so that it does not converge slowly where a uniqueness tends to 0.
"""

import math

import numpy as np

from mixtura.kernels.distributions.factors import (
    CONSTANTS,
    CROSS,
    FLOORS,
    LOADINGS,
    LOG_UNIQUENESSES,
    MEANS,
    MOMENTS,
    PRECISIONS,
    PROJECTIONS,
    SHARING,
    SQUARES,
    WHITENINGS,
)
from mixtura.kernels.engine.parts import cube, matrix, vector
from mixtura.kernels.matrices import invert, whiten
from mixtura.runtime.arrays import Count, IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, kernel

# A uniqueness stays above this fraction of its column's variance given the other columns (a Heywood case).
# Nearer to 0 the likelihood gain is negligible, and the loadings converge very slowly.
HEYWOOD = 0.005

_SINGULAR = 1e-11  # a uniqueness below this fraction of its column's variance is lost in rounding
# A component may have no row in which some column is observed. That column's uniqueness then stays as it is.
_TINY = 1e-100
_MIN_OBSERVED_COUNT = 1e-6


@device
@borrowing
def _add_covariance(moments: Vector, weight: float, out: OutMatrix) -> None:
    """Add `weight` times the factors' expected scatter around their mean to the lower triangle of `out`."""
    q = len(out)
    side = q + 1
    last = q * (q + 1)
    for a in range(q):
        for b in range(a + 1):
            centring = moments[last + a] * moments[last + b] / (moments[last + q] + _TINY)
            out[a, b] += weight * (moments[a * side + b] - centring + moments[b * side + a + 1])


@device
@borrowing
def _set_scaled_identity(square: OutMatrix, diagonal: float) -> None:
    for a in range(len(square)):
        for b in range(len(square)):
            square[a, b] = diagonal if a == b else 0.0


@device
def _update_loadings(
    fields: IntMatrix, theta: OutVector, statistics: Vector, first: Count, end: Count
) -> None:
    """Regress each column on the factors, with one set of slopes for the components from `first` to `end`."""
    loadings = cube(theta, fields, LOADINGS)
    precisions = matrix(theta, fields, PRECISIONS)
    cross = cube(statistics, fields, CROSS)
    moments = cube(statistics, fields, MOMENTS)
    q, p = loadings.shape[1:]
    has_missing = moments.shape[1] > 1
    last = q * (q + 1)
    shares_normal_matrix = not has_missing and (end - first == 1 or vector(theta, fields, SHARING)[1] > 0)
    normal = np.empty((q, q))
    inverse = np.empty((q, q))
    right = np.empty(q)
    for j in range(p):
        recompute = j == 0 or not shares_normal_matrix
        if recompute:
            _set_scaled_identity(normal, _TINY)
        for a in range(q):
            right[a] = 0.0
        for k in range(first, end):
            column_moments = moments[k, j if has_missing else 0]
            weight = precisions[k, j] / precisions[first, j]
            if recompute:
                _add_covariance(column_moments, weight, normal)
            mean = cross[k, j, q] / (column_moments[last + q] + _TINY)
            for a in range(q):
                right[a] += weight * (cross[k, j, a] - mean * column_moments[last + a])
        if recompute:
            invert(normal, inverse)
        for a in range(q):
            slope = 0.0
            for b in range(q):
                slope += inverse[a, b] * right[b]
            for k in range(first, end):
                loadings[k, a, j] = slope


@device
def _expand_parameters(
    fields: IntMatrix, theta: OutVector, statistics: Vector, first: Count, end: Count
) -> None:
    """Λ becomes ΛL, where LLᵀ is the covariance of the factors in these components."""
    loadings = cube(theta, fields, LOADINGS)
    moments = cube(statistics, fields, MOMENTS)
    q, p = loadings.shape[1:]
    scatter = np.empty((q, q))
    whitening = np.empty((q, q))
    count = 0.0
    _set_scaled_identity(scatter, 0.0)
    for k in range(first, end):
        count += moments[k, -1, -1]
    for k in range(first, end):
        _add_covariance(moments[k, -1], 1 / count, scatter)
    whiten(scatter, whitening)
    for k in range(first, end):
        for a in range(q - 1, -1, -1):
            for b in range(a + 1, q):
                for j in range(p):
                    loadings[k, a, j] -= whitening[b, a] * loadings[k, b, j]
            for j in range(p):
                loadings[k, a, j] /= whitening[a, a]


@device
@borrowing
def _compute_quadratic_forms(loadings: Matrix, moments: Matrix, of_covariance: bool, out: OutVector) -> None:
    """λᵀMλ for each column's loadings λ, where M is the sum of V if `of_covariance`, and else that of zzᵀ."""
    q, p = loadings.shape
    for j in range(p):
        out[j] = 0.0
    for a in range(q):
        for b in range(a + 1):
            entry = b * (q + 1) + a + 1 if of_covariance else a * (q + 1) + b
            multiplicity = 1.0 if a == b else 2.0
            if len(moments) == 1:  # all columns have the same M, and this loop vectorises
                factor = multiplicity * moments[0, entry]
                for j in range(p):
                    out[j] += factor * loadings[a, j] * loadings[b, j]
            else:
                for j in range(p):
                    out[j] += multiplicity * moments[j, entry] * loadings[a, j] * loadings[b, j]


@device
@borrowing
def _compute_degrees_of_freedom(fields: IntMatrix, theta: Vector, statistics: Vector, out: OutMatrix) -> None:
    """Σ r (1 - λᵀVλ / ψ) for each component and column: the residual degrees of freedom."""
    loadings = cube(theta, fields, LOADINGS)
    precisions = matrix(theta, fields, PRECISIONS)
    moments = cube(statistics, fields, MOMENTS)
    for k in range(len(loadings)):
        _compute_quadratic_forms(loadings[k], moments[k], True, out[k])
        for j in range(loadings.shape[2]):
            out[k, j] = moments[k, min(j, moments.shape[1] - 1), -1] - out[k, j] * precisions[k, j]


@device
@borrowing
def _update_means(fields: IntMatrix, theta: OutVector, statistics: Vector, residuals: OutMatrix) -> None:
    """The means that go with the new slopes, and the squared residuals at the scores."""
    means = matrix(theta, fields, MEANS)
    loadings = cube(theta, fields, LOADINGS)
    squares = matrix(statistics, fields, SQUARES)
    cross = cube(statistics, fields, CROSS)
    moments = cube(statistics, fields, MOMENTS)
    (q, p) = loadings.shape[1:]
    last = q * (q + 1)
    for k in range(len(means)):
        _compute_quadratic_forms(loadings[k], moments[k], False, residuals[k])
        for j in range(p):
            row = min(j, moments.shape[1] - 1)
            total = cross[k, j, q]
            square = squares[k, j] + residuals[k, j]
            shift = 0.0
            for a in range(q):
                slope = loadings[k, a, j]
                total -= slope * moments[k, row, last + a]
                square -= 2 * slope * cross[k, j, a]
                shift += slope * moments[k, -1, last + a]
            intercept = total / (moments[k, row, -1] + _TINY)
            means[k, j] += intercept + shift / moments[k, -1, -1]
            residuals[k, j] = square - total * intercept


@device
def _update_uniqueness(old: float, proposed: float, unexplained: float, q: int) -> float:
    """Lengthen the step of a column that the factors almost fully explain, up to a factor of 2.

    The `proposed` step is the fraction `unexplained` of Fisher's scoring step for that column alone. About q
    columns can have so small a fraction, and if each takes 1/2q of its step, they cannot overshoot together.
    """
    stretched = old + (proposed - old) * max(1.0, 0.5 / (max(q, 1) * unexplained))
    limited = min(max(stretched, min(old / 2, proposed)), max(2 * old, proposed))
    return max(limited, HEYWOOD * old / unexplained)


@kernel
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    logs = matrix(theta, fields, LOG_UNIQUENESSES)
    sharing = vector(theta, fields, SHARING)
    moments = cube(statistics, fields, MOMENTS)
    (n_components, p) = logs.shape
    q = cube(theta, fields, LOADINGS).shape[1]
    degrees_of_freedom = np.empty(logs.shape)
    residuals = np.empty(logs.shape)
    _compute_degrees_of_freedom(fields, theta, statistics, degrees_of_freedom)
    step = n_components if sharing[0] else 1
    for first in range(0, n_components, step):
        _update_loadings(fields, theta, statistics, first, first + step)
    _update_means(fields, theta, statistics, residuals)
    for first in range(0, n_components, step):
        _expand_parameters(fields, theta, statistics, first, first + step)
    step = n_components if sharing[1] else 1
    width = p if sharing[2] else 1
    precisions = matrix(theta, fields, PRECISIONS)
    for first in range(0, n_components, step):
        for first_column in range(0, p, width):
            residual = pooled_degrees = count = 0.0
            for k in range(first, first + step):
                for j in range(first_column, first_column + width):
                    residual = residual + residuals[k, j]
                    pooled_degrees = pooled_degrees + degrees_of_freedom[k, j]
                    count += moments[k, min(j, moments.shape[1] - 1), -1]
            if count > _MIN_OBSERVED_COUNT:
                updated = _update_uniqueness(
                    1 / precisions[first, first_column], residual / pooled_degrees, pooled_degrees / count, q
                )
                for k in range(first, first + step):
                    for j in range(first_column, first_column + width):
                        logs[k, j] = math.log(updated)


@kernel
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    """A component has collapsed if a column, given the others, varies less than its floor."""
    loadings = cube(theta, fields, LOADINGS)
    logs = matrix(theta, fields, LOG_UNIQUENESSES)
    whitenings = cube(theta, fields, WHITENINGS)
    projections = cube(theta, fields, PROJECTIONS)
    precisions = matrix(theta, fields, PRECISIONS)
    floors = vector(theta, fields, FLOORS)
    q, p = loadings.shape[1:]
    information = np.empty((q, q))
    for k in range(len(loadings)):
        log_determinant = p * math.log(2 * math.pi)
        for j in range(p):
            precisions[k, j] = math.exp(-logs[k, j])
            log_determinant += logs[k, j]
        for a in range(q):
            for b in range(a + 1):
                entry = 1.0 if a == b else 0.0
                for j in range(p):
                    entry += loadings[k, a, j] * precisions[k, j] * loadings[k, b, j]
                information[a, b] = entry
        log_determinant += whiten(information, whitenings[k])
        if not math.isfinite(log_determinant):
            return math.nan
        vector(theta, fields, CONSTANTS)[k] = -log_determinant / 2
        for a in range(q):
            for j in range(p):
                projections[k, a, j] = 0.0
            for b in range(a + 1):
                factor = whitenings[k, a, b]
                for j in range(p):
                    projections[k, a, j] += factor * loadings[k, b, j] * precisions[k, j]
        for j in range(p):
            # the diagonal of Σ⁻¹, and that of ΛΛᵀ
            partial = precisions[k, j]
            common = 0.0
            for a in range(q):
                partial = partial - projections[k, a, j] ** 2
                common = common + loadings[k, a, j] ** 2
            if not (partial * floors[j] < 1 and _SINGULAR * common * precisions[k, j] < 1):
                return math.nan
    return 0.0
