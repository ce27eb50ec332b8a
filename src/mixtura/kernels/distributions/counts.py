"""Poisson and negative binomial counts, with or without extra zeros. Parameters are components × columns.

With mean μ, size θ (variance μ + μ²/θ) and a share π of extra zeros, the log-probability of y > 0 is

    y SLOPE + INTERCEPT - ln y! [+ ln Γ(θ + y) - ln Γ(θ)],

and that of 0 is LOG_ZERO. The Poisson distribution is the limit θ = ∞, and lacks the term in brackets.
"""

import math

import numpy as np

from mixtura.kernels.distributions.items import extend_hash
from mixtura.kernels.engine.parts import TILE, matrix, vector
from mixtura.kernels.simd import (
    WIDTH,
    broadcast,
    fma,
    item,
    lane_max,
    lane_sum,
    load,
    log,
    maximum,
    store,
    where,
)
from mixtura.kernels.special import (
    differentiate_log_rising_factorial,
    lgamma,
    log_add_exp,
    log_rising_factorial,
)
from mixtura.runtime.arrays import IntMatrix, Matrix, OutIntVector, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, inline, kernel

MEANS, LOG_SIZES, EXTRA_ZEROS, IS_INFLATED, SLOPES, INTERCEPTS, LOG_ZEROS = range(7)
# The weight of the observed and of the positive counts, their sum, and the derivatives in θ of the bracketed term.
OBSERVED, POSITIVE, SUMS, GRADIENTS, CURVATURES = range(7, 12)

N_SCRATCH = 3
_INDICES, _FIRST_TABLE, _SECOND_TABLE = range(N_SCRATCH)

MIN_MEAN = 1e-12  # keeps every count possible in a component of zeros
_MIN_SIZE = 1e-4
_MAX_RELATIVE_SIZE = 1e7  # times the mean: the variance is then the Poisson's to seven digits
_MAX_LOG_SIZE_STEP = 3.0

_INTEGERS = np.arange(float(TILE))
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(TILE)])


@inline
@borrowing
def _index_counts(columns: Matrix, j: int, length: int, scratch: OutMatrix) -> tuple[int, bool]:
    """Store column j's counts as table indices, with 0 for one of TILE or more.

    Returns the largest index, and whether there is such a count.
    """
    max_index = max_count = broadcast(0.0)
    for i in range(0, length, WIDTH):
        counts = maximum(load(columns, (j, i)), 0.0)
        indices = where(counts < TILE, counts, 0.0)
        store(scratch, (_INDICES, i), indices)
        max_index = maximum(max_index, indices)
        max_count = maximum(max_count, counts)
    return int(lane_max(max_index)), lane_max(max_count) >= TILE


@device
@borrowing
def _sum_log_factorials(columns: Matrix, length: int, totals: OutVector, scratch: OutMatrix) -> None:
    for i in range(0, length, WIDTH):
        store(totals, i, broadcast(0.0))
    for j in range(len(columns)):
        has_large_counts = _index_counts(columns, j, length, scratch)[1]
        for i in range(length):
            totals[i] += item(_LOG_FACTORIALS, np.int32(scratch[_INDICES, i]))
        for i in range(0, length if has_large_counts else 0, WIDTH):
            counts = maximum(load(columns, (j, i)), 0.0)
            store(totals, i, load(totals, i) + where(counts < TILE, 0.0, lgamma(counts + 1.0)))


@kernel
@borrowing
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    slopes = matrix(theta, fields, SLOPES)
    intercepts = matrix(theta, fields, INTERCEPTS)
    log_zeros = matrix(theta, fields, LOG_ZEROS)
    _sum_log_factorials(columns, length, scratch[_FIRST_TABLE], scratch)
    for k in range(len(joint)):
        for i in range(0, length, WIDTH):
            store(joint, (k, i), load(joint, (k, i)) - load(scratch, (_FIRST_TABLE, i)))
        for j in range(len(columns)):
            slope, intercept, log_zero = slopes[k, j], intercepts[k, j], log_zeros[k, j]
            for i in range(0, length, WIDTH):
                counts = load(columns, (j, i))
                otherwise = where(counts < 0.5, log_zero, 0.0)  # NaN fails both comparisons
                terms = where(counts > 0.5, fma(counts, slope, intercept), otherwise)
                store(joint, (k, i), load(joint, (k, i)) + terms)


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
    for k in range(len(responsibilities)):
        for j in range(len(columns)):
            observed = positive = total = broadcast(0.0)
            for i in range(0, length, WIDTH):
                counts = load(columns, (j, i))
                weights = load(responsibilities, (k, i))
                observed += where(counts > -0.5, weights, 0.0)
                positive += where(counts > 0.5, weights, 0.0)
                total = fma(weights, maximum(counts, 0.0), total)
            matrix(statistics, fields, OBSERVED)[k, j] += lane_sum(observed)
            matrix(statistics, fields, POSITIVE)[k, j] += lane_sum(positive)
            matrix(statistics, fields, SUMS)[k, j] += lane_sum(total)


@inline
@borrowing
def _accumulate_row(scratch: OutMatrix, row: int, length: int) -> None:
    """Replace each of the first `length` entries of `row` by the sum of those before it."""
    total = 0.0
    for i in range(length):
        scratch[row, i], total = total, total + scratch[row, i]


@kernel
@borrowing
def log_density_negative_binomial(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """For y below TILE, the bracketed term is read from a table of Σ ln(θ + i) over i < y."""
    log_density(fields, theta, columns, length, joint, scratch)
    for j in range(len(columns)):
        max_index, has_large_counts = _index_counts(columns, j, length, scratch)
        for k in range(len(joint)):
            size = broadcast(math.exp(matrix(theta, fields, LOG_SIZES)[k, j]))
            for i in range(0, max_index + 1, WIDTH):
                store(scratch, (_FIRST_TABLE, i), log(size + load(_INTEGERS, i)))
            _accumulate_row(scratch, _FIRST_TABLE, max_index + 1)
            for i in range(length):
                joint[k, i] += item(scratch, (_FIRST_TABLE, np.int32(scratch[_INDICES, i])))
            for i in range(0, length if has_large_counts else 0, WIDTH):
                counts = maximum(load(columns, (j, i)), 0.0)
                if lane_max(counts) >= TILE:
                    terms = where(counts < TILE, 0.0, log_rising_factorial(size, counts))
                    store(joint, (k, i), load(joint, (k, i)) + terms)


@kernel
@borrowing
def accumulate_negative_binomial(
    fields: IntMatrix,
    theta: Vector,
    columns: Matrix,
    length: int,
    responsibilities: Matrix,
    scratch: OutMatrix,
    statistics: OutVector,
) -> None:
    """For y below TILE, the derivatives are read from tables of Σ 1/(θ + i) and -Σ 1/(θ + i)² over i < y."""
    accumulate(fields, theta, columns, length, responsibilities, scratch, statistics)
    for j in range(len(columns)):
        max_index, has_large_counts = _index_counts(columns, j, length, scratch)
        for k in range(len(responsibilities)):
            size = broadcast(math.exp(matrix(theta, fields, LOG_SIZES)[k, j]))
            for i in range(0, max_index + 1, WIDTH):
                inverse = 1.0 / (size + load(_INTEGERS, i))
                store(scratch, (_FIRST_TABLE, i), inverse)
                store(scratch, (_SECOND_TABLE, i), -1.0 * inverse * inverse)
            _accumulate_row(scratch, _FIRST_TABLE, max_index + 1)
            _accumulate_row(scratch, _SECOND_TABLE, max_index + 1)
            gradient = curvature = 0.0
            for i in range(length):
                index = np.int32(scratch[_INDICES, i])
                gradient += responsibilities[k, i] * item(scratch, (_FIRST_TABLE, index))
                curvature += responsibilities[k, i] * item(scratch, (_SECOND_TABLE, index))
            for i in range(0, length if has_large_counts else 0, WIDTH):
                counts = maximum(load(columns, (j, i)), 0.0)
                if lane_max(counts) >= TILE:
                    first, second = differentiate_log_rising_factorial(size, counts)
                    weights = where(counts < TILE, 0.0, load(responsibilities, (k, i)))
                    gradient += lane_sum(weights * first)
                    curvature += lane_sum(weights * second)
            matrix(statistics, fields, GRADIENTS)[k, j] += gradient
            matrix(statistics, fields, CURVATURES)[k, j] += curvature


@device
def _compute_log_zero(mean: float, size: float) -> float:
    """The log-probability of 0 without extra zeros."""
    return -mean if math.isinf(size) else -size * math.log1p(mean / size)


@device
def _solve_truncated_mean(positive_mean: float, size: float) -> float:
    """The μ at which the positive counts have this mean: the root of μ - positive_mean (1 - P(0)).

    That function is convex, so Newton's method descends to the root from above.
    """
    mean = positive_mean
    for _ in range(60):
        nonzero = -math.expm1(_compute_log_zero(mean, size))
        step = (mean - positive_mean * nonzero) / (1 - positive_mean * (1 - nonzero) / (1 + mean / size))
        if not 1e-13 * mean < step < mean:
            break
        mean -= step
    return mean


@device
def _compute_log_size_step(gradient: float, curvature: float) -> float:
    """A Newton step in ln θ, from the first two derivatives in ln θ.

    Near the Poisson limit the likelihood is flat in ln θ but quadratic in 1/θ, so a step down is taken in 1/θ.
    """
    if gradient < 0 and curvature + gradient < 0:
        return -min(math.log1p(gradient / (curvature + gradient)), _MAX_LOG_SIZE_STEP)
    if gradient > 0 and curvature < 0:
        return min(-gradient / curvature, _MAX_LOG_SIZE_STEP)
    return np.sign(gradient)


@kernel
@borrowing
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    """μ and π exactly at the current θ, and then one Newton step in θ, which the EM loop guards."""
    means = matrix(theta, fields, MEANS)
    log_sizes = matrix(theta, fields, LOG_SIZES)
    is_inflated = vector(theta, fields, IS_INFLATED)[0] > 0
    for k in range(means.shape[0]):
        for j in range(means.shape[1]):
            observed = matrix(statistics, fields, OBSERVED)[k, j]
            positive = matrix(statistics, fields, POSITIVE)[k, j]
            total = matrix(statistics, fields, SUMS)[k, j]
            if not observed > 0:
                continue
            size = math.exp(log_sizes[k, j])
            mean = total / observed
            extra_zeros = 0.0
            if is_inflated and 0 < positive < -math.expm1(_compute_log_zero(mean, size)) * observed:
                mean = max(mean, _solve_truncated_mean(total / positive, size))
                extra_zeros = min(max(1 - total / observed / mean, 0.0), 1 - MIN_MEAN)
            means[k, j] = mean
            matrix(theta, fields, EXTRA_ZEROS)[k, j] = extra_zeros
            if math.isfinite(size):
                weight = observed * (1 - extra_zeros)
                first = matrix(statistics, fields, GRADIENTS)[k, j] - weight * math.log1p(mean / size)
                second = matrix(statistics, fields, CURVATURES)[k, j] + weight * mean / (size * (size + mean))
                log_sizes[k, j] += _compute_log_size_step(size * first, size * (first + size * second))


@kernel
@borrowing
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    means = matrix(theta, fields, MEANS)
    log_sizes = matrix(theta, fields, LOG_SIZES)
    for k in range(means.shape[0]):
        for j in range(means.shape[1]):
            extra_zeros = max(matrix(theta, fields, EXTRA_ZEROS)[k, j], 0.0)
            if not (means[k, j] >= 0 and extra_zeros < 1):
                return math.nan
            mean = max(means[k, j], MIN_MEAN)
            slope = math.log(mean)
            if math.isfinite(log_sizes[k, j]):
                max_log_size = math.log(_MAX_RELATIVE_SIZE * max(mean, 1.0))
                log_sizes[k, j] = min(max(log_sizes[k, j], math.log(_MIN_SIZE)), max_log_size)
                slope -= math.log(math.exp(log_sizes[k, j]) + mean)
            intercept = math.log1p(-extra_zeros) + _compute_log_zero(mean, math.exp(log_sizes[k, j]))
            matrix(theta, fields, SLOPES)[k, j] = slope
            matrix(theta, fields, INTERCEPTS)[k, j] = intercept
            matrix(theta, fields, LOG_ZEROS)[k, j] = log_add_exp(intercept, math.log(extra_zeros))
    return 0.0


@kernel
@borrowing
def summarize_counts(values: Matrix, weights: Vector, totals: OutMatrix, keys: OutIntVector) -> None:
    """Add up each column's observed weight and its weighted counts, and give each row a 64-bit hash."""
    for i in range(len(values)):
        key = np.uint64(0)
        for j in range(values.shape[1]):
            code = 0
            if values[i, j] >= 0:
                code = int(values[i, j]) + 1
                totals[0, j] += weights[i]
                totals[1, j] += weights[i] * values[i, j]
            key = extend_hash(key, code)
        keys[i] = key
