"""Multivariate t components (Peel and McLachlan 2000), on the fields and kernels of the Gaussian.

A row with q observed values at the squared Mahalanobis distance δ has the Gaussian's log-constant, plus
ln Γ((ν + q)/2) - ln Γ(ν/2) - (q/2) ln(ν/2), minus (ν + q)/2 × ln(1 + δ/ν). In the Gaussian's statistics it has the
weight r u, where r is its responsibility and u = (ν + q) / (ν + δ).

The scratch rows are: each row's number of missing values, K rows of 1 + δ/ν (later of r u), K rows of
ln(1 + δ/ν), and then those of the Gaussian kernels.
"""

import math

import numpy as np

from mixtura.kernels.distributions.covariance import update_covariances
from mixtura.kernels.distributions.gaussian import (
    CONSTANTS,
    COVARIANCES,
    LETTERS,
    MEANS,
    OFFSETS,
    VARYING,
    WHITENINGS,
    compute_squared_distances,
    update_means,
)
from mixtura.kernels.distributions.gaussian import accumulate as accumulate_gaussian
from mixtura.kernels.distributions.gaussian import prepare as prepare_gaussian
from mixtura.kernels.distributions.missing import (
    PRECISIONS,
    accumulate_diagonal_weighted,
    accumulate_weighted,
)
from mixtura.kernels.distributions.missing import prepare as prepare_gaussian_incomplete
from mixtura.kernels.distributions.missing_blocks import (
    CELLS,
    estimate_missing_values,
    fill_missing_values,
    index_missing_values,
    split_scratch,
)
from mixtura.kernels.engine.parts import cube, matrix, vector
from mixtura.kernels.matrices import assign_scaled
from mixtura.kernels.simd import (
    STRIP,
    WIDTH,
    absolute,
    broadcast,
    broadcast_strip,
    fma,
    lane_max,
    lane_sum,
    load,
    load_strip,
    log,
    maximum,
    minimum,
    store,
    where,
)
from mixtura.runtime.arrays import IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, inline, kernel

# INVERSE_DF holds 1/ν, in which the likelihood is nearly quadratic. GAMMA_TERMS[k, m] and the statistic
# PATTERN_COUNTS[k, m] belong to the rows with m missing values.
INVERSE_DF, DF_SETTINGS, GAMMA_TERMS, TAIL_SUMS, PATTERN_COUNTS = range(PRECISIONS + 1, PRECISIONS + 6)
# The entries of DF_SETTINGS. IS_STARTED is 0 until the first M-step.
MIN_DF, MAX_DF, IS_SHARED, IS_STARTED = range(4)
# The rows of TAIL_SUMS: Σ r u, Σ r ln(1 + δ/ν) and Σ r (2 - u) / (1 + δ/ν).
N_TAIL_SUMS = 3
_WEIGHT_SUM, _LOG_SUM, _CURVATURE_SUM = range(N_TAIL_SUMS)

_MAX_DF_RATIO = 2.0  # of one Newton step
_MAX_LOG_ARGUMENT = 1e300


def count_scratch_rows(n_components: int) -> int:
    """The number of scratch rows before those of the Gaussian kernels."""
    return 1 + 2 * n_components


_count_scratch_rows = inline(count_scratch_rows)


@inline
@borrowing
def _store_distances(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, k: int, scratch: OutMatrix
) -> None:
    """Store 1 + δ/ν of complete rows under component k."""
    whitenings = cube(theta, fields, WHITENINGS)
    offsets = matrix(theta, fields, OFFSETS)
    inverse_df = vector(theta, fields, INVERSE_DF)[k]
    for i in range(0, length, STRIP):
        squares = compute_squared_distances(whitenings, offsets, columns, k, i)
        store(scratch, (1 + k, i), minimum(fma(squares, inverse_df, 1.0), _MAX_LOG_ARGUMENT))


@inline
@borrowing
def _add_tail_terms(
    inverse_df: float, constant: float, p: int, length: int, k: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """Add constant - (ν + q)/2 × ln(1 + δ/ν) to `joint[k]`."""
    complete_exponent = -(1 / inverse_df + p) / 2
    log_row = 1 + len(joint) + k
    for i in range(0, length, STRIP):
        logarithm = log(load_strip(scratch, (1 + k, i)))
        store(scratch, (log_row, i), logarithm)
        exponent = fma(load_strip(scratch, (0, i)), 0.5, complete_exponent)
        store(joint, (k, i), fma(exponent, logarithm, load_strip(joint, (k, i)) + constant))


@kernel
@borrowing
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    inverse_df = vector(theta, fields, INVERSE_DF)
    for i in range(0, length, STRIP):
        store(scratch, (0, i), broadcast_strip(0.0))
    for k in range(len(joint)):
        constant = vector(theta, fields, CONSTANTS)[k] + matrix(theta, fields, GAMMA_TERMS)[k, 0]
        _store_distances(fields, theta, columns, length, k, scratch)
        _add_tail_terms(inverse_df[k], constant, len(columns), length, k, joint, scratch)


@inline
@borrowing
def _find_max_missing(scratch: OutMatrix, length: int) -> int:
    """The largest number of missing values in a row of the tile."""
    largest = broadcast(0.0)
    for i in range(0, length, WIDTH):
        largest = maximum(largest, load(scratch, (0, i)))
    return int(lane_max(largest))


@device
@borrowing
def _store_diagonal_distances(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """Store 1 + δ/ν of the observed values, and add their Gaussian log-constants to `joint`."""
    whitenings = cube(theta, fields, WHITENINGS)
    offsets = matrix(theta, fields, OFFSETS)
    constants = cube(theta, fields, PRECISIONS)
    inverse_df = vector(theta, fields, INVERSE_DF)
    for k in range(len(joint)):
        for i in range(0, length, WIDTH):
            total = load(joint, (k, i))
            squares = broadcast(0.0)
            for a in range(len(columns)):
                x = load(columns, (a, i))
                z = where(x < np.inf, fma(x, whitenings[k, 0, a], offsets[k, a]), 0.0)
                squares = fma(z, z, squares)
                total += where(x < np.inf, constants[0, k, a], 0.0)
            store(joint, (k, i), total)
            store(scratch, (1 + k, i), minimum(fma(squares, inverse_df[k], 1.0), _MAX_LOG_ARGUMENT))


@kernel
def log_density_incomplete(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """The δ of the observed values is that of the row completed by its conditional means."""
    p = len(columns)
    for i in range(0, length, STRIP):
        n_missing = broadcast_strip(0.0)
        for a in range(p):
            n_missing += where(load_strip(columns, (a, i)) < np.inf, 0.0, 1.0)
        store(scratch, (0, i), n_missing)
    is_diagonal = cube(theta, fields, COVARIANCES).shape[1] == 1
    if is_diagonal:
        _store_diagonal_distances(fields, theta, columns, length, joint, scratch)
    else:
        completed, index, estimates, _ = split_scratch(
            scratch[_count_scratch_rows(len(joint)) :], len(joint), p
        )
        index_missing_values(columns, length, completed, index)
        estimate_missing_values(cube(theta, fields, PRECISIONS), completed, index, estimates, joint)
        for k in range(len(joint)):
            fill_missing_values(index[CELLS], estimates[k], completed.reshape(completed.size))
            _store_distances(fields, theta, completed, length, k, scratch)
    gamma_terms = matrix(theta, fields, GAMMA_TERMS)
    max_missing = _find_max_missing(scratch, length)
    for k in range(len(joint)):
        constant = 0.0 if is_diagonal else vector(theta, fields, CONSTANTS)[k]
        _add_tail_terms(vector(theta, fields, INVERSE_DF)[k], constant, p, length, k, joint, scratch)
        for i in range(0, length, STRIP):
            term = broadcast_strip(gamma_terms[k, 0])
            for m in range(1, max_missing + 1):
                term = where(load_strip(scratch, (0, i)) > m - 0.5, gamma_terms[k, m], term)
            store(joint, (k, i), load_strip(joint, (k, i)) + term)


@inline
@borrowing
def _accumulate_tails(
    inverse_df: Vector, p: int, length: int, responsibilities: Matrix, scratch: OutMatrix, sums: OutMatrix
) -> None:
    """Add to the TAIL_SUMS, and replace 1 + δ/ν by r u."""
    n_components = len(responsibilities)
    for k in range(n_components):
        slope = -inverse_df[k]
        intercept = 1 + p * inverse_df[k]
        weight_sum = log_sum = curvature_sum = broadcast(0.0)
        for i in range(0, length, WIDTH):
            responsibility = load(responsibilities, (k, i))
            reciprocal = 1.0 / load(scratch, (1 + k, i))
            u = fma(load(scratch, (0, i)), slope, intercept) * reciprocal
            store(scratch, (1 + k, i), responsibility * u)
            weight_sum += responsibility * u
            log_sum = fma(responsibility, load(scratch, (1 + n_components + k, i)), log_sum)
            curvature_sum = fma(responsibility * reciprocal, 2.0 - u, curvature_sum)
        sums[_WEIGHT_SUM, k] += lane_sum(weight_sum)
        sums[_LOG_SUM, k] += lane_sum(log_sum)
        sums[_CURVATURE_SUM, k] += lane_sum(curvature_sum)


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
    n_components = len(responsibilities)
    sums = matrix(statistics, fields, TAIL_SUMS)
    _accumulate_tails(
        vector(theta, fields, INVERSE_DF), len(columns), length, responsibilities, scratch, sums
    )
    gaussian_scratch = scratch[_count_scratch_rows(n_components) :]
    accumulate_gaussian(
        fields, theta, columns, length, scratch[1 : 1 + n_components], gaussian_scratch, statistics
    )


@kernel
def accumulate_incomplete(
    fields: IntMatrix,
    theta: Vector,
    columns: Matrix,
    length: int,
    responsibilities: Matrix,
    scratch: OutMatrix,
    statistics: OutVector,
) -> None:
    """Given u, a missing value has the conditional variance over u. So that variance has the weight r, not r u."""
    n_components = len(responsibilities)
    sums = matrix(statistics, fields, TAIL_SUMS)
    _accumulate_tails(
        vector(theta, fields, INVERSE_DF), len(columns), length, responsibilities, scratch, sums
    )
    pattern_counts = matrix(statistics, fields, PATTERN_COUNTS)
    for m in range(1, _find_max_missing(scratch, length) + 1):
        for k in range(n_components):
            count = broadcast(0.0)
            for i in range(0, length, WIDTH):
                count += where(absolute(load(scratch, (0, i)) - m) < 0.5, load(responsibilities, (k, i)), 0.0)
            pattern_counts[k, m] += lane_sum(count)
    weights = scratch[1 : 1 + n_components]
    gaussian_scratch = scratch[_count_scratch_rows(n_components) :]
    if cube(theta, fields, COVARIANCES).shape[1] == 1:
        accumulate_diagonal_weighted(fields, theta, columns, length, responsibilities, weights, statistics)
    else:
        accumulate_weighted(
            fields, theta, columns, length, responsibilities, weights, gaussian_scratch, statistics
        )


@device
def _compute_polygammas(x: float) -> tuple[float, float]:
    """ψ(x) and ψ'(x), by recurrence and then the asymptotic series (Abramowitz and Stegun 6.3.18, 6.4.12)."""
    digamma = trigamma = 0.0
    while x < 15:
        digamma -= 1 / x
        trigamma += 1 / (x * x)
        x += 1
    y = 1 / (x * x)
    digamma += math.log(x) - 0.5 / x - y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y * (1 / 240 - y / 132))))
    trigamma += y / 2 + (1 + y * (1 / 6 - y * (1 / 30 - y * (1 / 42 - y * (1 / 30 - y * 5 / 66))))) / x
    return digamma, trigamma


@device
@borrowing
def _update_df(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    """A Newton step in 1/ν on Σ r ln t(x), with u integrated out as in ECME (Liu and Rubin 1995).

    EM's own step closes only about p²/ν² of the distance, so it takes thousands of iterations on light tails.
    """
    inverse_df = vector(theta, fields, INVERSE_DF)
    sums = matrix(statistics, fields, TAIL_SUMS)
    pattern_counts = matrix(statistics, fields, PATTERN_COUNTS)
    p = matrix(theta, fields, MEANS).shape[1]
    group_size = len(counts) if vector(theta, fields, DF_SETTINGS)[IS_SHARED] else 1
    for first in range(0, len(counts), group_size):
        df = 1 / inverse_df[first]
        base_digamma, base_trigamma = _compute_polygammas(df / 2)
        score = curvature = n_complete = 0.0  # the first two are twice the derivatives in ν
        for k in range(first, first + group_size):
            score += counts[k] - sums[_WEIGHT_SUM, k] - sums[_LOG_SUM, k]
            curvature += (counts[k] - sums[_CURVATURE_SUM, k]) / df
            n_complete += counts[k]
        for n_missing in range(pattern_counts.shape[1] - 1, -1, -1):
            count = 0.0 if n_missing else n_complete
            for k in range(first, first + group_size):
                count += pattern_counts[k, n_missing]
            n_complete -= count
            digamma, trigamma = _compute_polygammas((df + p - n_missing) / 2)
            score += count * (digamma - base_digamma)
            curvature += count * (trigamma - base_trigamma) / 2
        information = -(df * curvature + 2 * score)  # in 1/ν, up to a positive factor
        ratio = 1 - score / information if information > 0 else 0.0 if score > 0 else _MAX_DF_RATIO
        for k in range(first, first + group_size):
            inverse_df[k] *= min(max(ratio, 1 / _MAX_DF_RATIO), _MAX_DF_RATIO)


@kernel
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    """Parameter-expanded EM (Liu, Rubin and Wu 1998): u also has a free scale, which divides each free volume."""
    weight_sums = matrix(statistics, fields, TAIL_SUMS)[_WEIGHT_SUM]
    inverse_df = vector(theta, fields, INVERSE_DF)
    scatter = update_means(fields, theta, weight_sums, statistics)
    expected = observed = 0.0
    for k in range(len(counts)):
        expected += counts[k] / inverse_df[k]
        observed += weight_sums[k] / inverse_df[k]
    is_volume_varying = vector(theta, fields, LETTERS)[0] == VARYING
    for k in range(len(counts)):
        factor = counts[k] / weight_sums[k] if is_volume_varying else expected / observed
        assign_scaled(scatter[k], factor, scatter[k])
    update_covariances(fields, theta, counts, scatter)
    settings = vector(theta, fields, DF_SETTINGS)
    # The first distances are from the origin and not from the components, so they say nothing about the tails.
    if settings[IS_STARTED] and settings[MIN_DF] < settings[MAX_DF]:
        _update_df(fields, theta, counts, statistics)
    settings[IS_STARTED] = 1.0


@device
@borrowing
def _prepare_tails(fields: IntMatrix, theta: OutVector) -> None:
    """Clip ν to its bounds, and derive the GAMMA_TERMS."""
    inverse_df = vector(theta, fields, INVERSE_DF)
    settings = vector(theta, fields, DF_SETTINGS)
    gamma_terms = matrix(theta, fields, GAMMA_TERMS)
    p = matrix(theta, fields, MEANS).shape[1]
    for k in range(len(inverse_df)):
        inverse_df[k] = min(max(inverse_df[k], 1 / settings[MAX_DF]), 1 / settings[MIN_DF])
        half_df = 0.5 / inverse_df[k]
        base = math.lgamma(half_df)
        for n_missing in range(gamma_terms.shape[1]):
            half_q = (p - n_missing) / 2
            gamma_terms[k, n_missing] = math.lgamma(half_df + half_q) - base - half_q * math.log(half_df)


@kernel
@borrowing
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    _prepare_tails(fields, theta)
    return prepare_gaussian(fields, theta)


@kernel
def prepare_incomplete(fields: IntMatrix, theta: OutVector) -> float:
    _prepare_tails(fields, theta)
    return prepare_gaussian_incomplete(fields, theta)
