"""Generalized linear models with the canonical link: Gaussian, binomial and Poisson.

With η = x'β + offset, a row of m trials has the log-density CONSTANT + yη - m b(η), or the Gaussian one times m.
Outside the binomial family m is 1. A row with a missing value is 0 in every column, and so has the density 1.
"""

import math

from mixtura.kernels.engine.parts import cube, matrix, vector
from mixtura.kernels.matrices import assign_scaled, invert
from mixtura.kernels.simd import (
    STRIP,
    absolute,
    broadcast_strip,
    exp,
    fma,
    lane_sum,
    load_strip,
    log,
    maximum,
    minimum,
    store,
    where,
)
from mixtura.runtime.arrays import IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, kernel

GAUSSIAN, BINOMIAL, POISSON = range(3)
RESPONSE, TRIALS, OFFSET, CONSTANT, FIRST_TERM = range(5)  # the columns of a tile

# INVERSES holds each component's (X'WX)⁻¹ from the last M-step.
COEFFICIENTS, LOG_VARIANCES, FAMILY, MIN_LOG_VARIANCE, INVERSES, WORK_MATRIX, STEP = range(7)
# X'WX, X'e, e'e and the weight of the complete rows, for the residuals e.
HESSIANS, GRADIENTS, SQUARES, OBSERVED = range(7, 11)

_LOG_TWO_PI = math.log(2 * math.pi)
_MAX_LOG_MEAN = 100.0
_RIDGE = 1e-12  # relative; it damps the step and does not move the optimum
_SPURIOUS_ROWS_PER_PARAMETER = 5
_SPURIOUS_VARIANCE_RATIO = 0.2**2
_MIN_STEP_LIMIT = 3.0  # of the root mean square change in η


@kernel
@borrowing
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """Leaves component k's residuals y - m b'(η) in `scratch[2k]`, and the weights m b''(η) in the next row."""
    coefficients = matrix(theta, fields, COEFFICIENTS)
    family = vector(theta, fields, FAMILY)[0]
    for k in range(len(joint)):
        log_variance = vector(theta, fields, LOG_VARIANCES)[k]
        half_precision = 0.5 * math.exp(-log_variance)
        for i in range(0, length, STRIP):
            response = load_strip(columns, (RESPONSE, i))
            trials = load_strip(columns, (TRIALS, i))
            predictor = load_strip(columns, (OFFSET, i))
            for j in range(coefficients.shape[1]):
                predictor = fma(load_strip(columns, (FIRST_TERM + j, i)), coefficients[k, j], predictor)
            if family == GAUSSIAN:
                residual = response - predictor
                weight = trials
                term = trials * (-0.5 * (_LOG_TWO_PI + log_variance)) - residual * residual * half_precision
            elif family == POISSON:
                predictor = minimum(predictor, _MAX_LOG_MEAN)
                weight = trials * exp(predictor)
                residual = response - weight
                term = response * predictor - weight
            else:
                odds = exp(0.0 - absolute(predictor))
                larger = 1.0 / (1.0 + odds)
                residual = response - trials * where(predictor > 0.0, larger, odds * larger)
                weight = trials * odds * larger * larger
                term = response * predictor - trials * (maximum(predictor, 0.0) - log(larger))
            store(scratch, (2 * k, i), residual)
            store(scratch, (2 * k + 1, i), weight)
            store(joint, (k, i), load_strip(joint, (k, i)) + load_strip(columns, (CONSTANT, i)) + term)


@device
@borrowing
def sum_products(first: Matrix, first_row: int, second: Matrix, second_row: int, length: int) -> float:
    """The dot product of two rows of tiles."""
    total = broadcast_strip(0.0)
    for i in range(0, length, STRIP):
        total = fma(load_strip(first, (first_row, i)), load_strip(second, (second_row, i)), total)
    return lane_sum(total)


@kernel
@borrowing
def accumulate(
    fields: IntMatrix,
    theta: Vector,
    columns: Matrix,
    length: int,
    responsibilities: Matrix,
    scratch: OutMatrix,
    statistics: OutVector,
) -> None:
    hessians = cube(statistics, fields, HESSIANS)
    gradients = matrix(statistics, fields, GRADIENTS)
    spare = len(scratch) - 1
    for k in range(len(responsibilities)):
        for i in range(0, length, STRIP):
            shares = load_strip(responsibilities, (k, i))
            store(scratch, (spare, i), shares * load_strip(scratch, (2 * k, i)))
            store(scratch, (2 * k + 1, i), shares * load_strip(scratch, (2 * k + 1, i)))
        vector(statistics, fields, SQUARES)[k] += sum_products(scratch, spare, scratch, 2 * k, length)
        vector(statistics, fields, OBSERVED)[k] += sum_products(responsibilities, k, columns, TRIALS, length)
        for a in range(gradients.shape[1]):
            gradients[k, a] += sum_products(scratch, spare, columns, FIRST_TERM + a, length)
        for a in range(gradients.shape[1]):
            for i in range(0, length, STRIP):
                term = load_strip(columns, (FIRST_TERM + a, i))
                store(scratch, (spare, i), term * load_strip(scratch, (2 * k + 1, i)))
            for b in range(a + 1):
                hessians[k, a, b] += sum_products(scratch, spare, columns, FIRST_TERM + b, length)


@device
@borrowing
def solve_damped(hessian: OutMatrix, gradient: Vector, inverse: OutMatrix, step: OutVector) -> float:
    """Put H⁻¹g into `step` and return g'H⁻¹g, from the lower triangle of H, to which a small ridge is added.

    The ridge keeps a direction in which the rows do not vary at its value. The result is NaN if H is 0.
    """
    trace = 0.0
    for a in range(len(step)):
        trace += hessian[a, a]
    for a in range(len(step)):
        hessian[a, a] += _RIDGE * trace
    if not math.isfinite(invert(hessian, inverse)):
        return math.nan
    decrement = 0.0
    for a in range(len(step)):
        step[a] = 0.0
        for b in range(len(step)):
            step[a] += inverse[a, b] * gradient[b]
        decrement += step[a] * gradient[a]
    return decrement


@device
@borrowing
def _collapse_spurious(log_variances: OutVector, counts: Vector, n_terms: int) -> None:
    """Give the variance 0 to a component of few rows whose variance is far below the average.

    Among the many subsets of a few rows, some lie close to a hyperplane by chance. Such a local maximum can
    outweigh the penalty of any criterion.
    """
    total = squares = 0.0
    for k in range(len(counts)):
        total += counts[k]
        squares += counts[k] * math.exp(log_variances[k])
    for k in range(len(counts)):
        is_small = counts[k] < _SPURIOUS_ROWS_PER_PARAMETER * (n_terms + 1)
        if is_small and math.exp(log_variances[k]) < _SPURIOUS_VARIANCE_RATIO * squares / total:
            log_variances[k] = -math.inf


@kernel
@borrowing
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    """One Newton step in β. In the Gaussian family it is exact; in the others the EM loop guards it."""
    coefficients = matrix(theta, fields, COEFFICIENTS)
    hessian = matrix(theta, fields, WORK_MATRIX)
    step = vector(theta, fields, STEP)
    for k in range(len(coefficients)):
        assign_scaled(hessian, 1.0, cube(statistics, fields, HESSIANS)[k])
        gradient = matrix(statistics, fields, GRADIENTS)[k]
        decrement = solve_damped(hessian, gradient, cube(theta, fields, INVERSES)[k], step)
        if math.isnan(decrement):
            continue
        fraction = 1.0
        if vector(theta, fields, FAMILY)[0] == GAUSSIAN:
            squares = vector(statistics, fields, SQUARES)[k] - decrement
            variance = max(squares, 0.0) / vector(statistics, fields, OBSERVED)[k]
            vector(theta, fields, LOG_VARIANCES)[k] = math.log(variance)
        else:
            # The limit grows with β, so that under separation the likelihood soon reaches its supremum.
            squared_limit = _MIN_STEP_LIMIT**2
            squared_length = 0.0
            for j in range(len(step)):
                squared_limit += coefficients[k, j] ** 2 / 4
                squared_length += step[j] ** 2
            fraction = min(1.0, math.sqrt(squared_limit / squared_length))
        for j in range(len(step)):
            coefficients[k, j] += fraction * step[j]
    _collapse_spurious(vector(theta, fields, LOG_VARIANCES), vector(statistics, fields, OBSERVED), len(step))


@kernel
@borrowing
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    for log_variance in vector(theta, fields, LOG_VARIANCES):
        if not log_variance > vector(theta, fields, MIN_LOG_VARIANCE)[0]:
            return math.nan
    return 0.0
