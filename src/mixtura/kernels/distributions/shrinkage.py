"""The shrunken model: weights and covariances are random effects, whose similarity is estimated.

    weights ~ Dirichlet(α, …, α)        Σₖ⁻¹ ~ Wishart(ν, (νΨ)⁻¹)

The estimates are (α + nₖ) / (Kα + n) and (νΨ + Wₖ) / (ν + nₖ). The objective is the marginal likelihood, with
the random effects integrated out: the likelihood at the estimates, less their distance from the prior's
centre, less an Occam factor for the information in the rows. That is exact where memberships are certain.
Where they are not, a row counts as r² of a full row for a component, also in the Occam factor.

α, ν and Ψ maximise the objective. α and ν follow MacKay's fixed point: each is multiplied by the spread that
its posterior expects over the observed spread.
"""

import math

import numpy as np

from mixtura.kernels.distributions.gaussian import (
    CONSTANTS,
    COVARIANCES,
    IDENTITY,
    N_FIELDS,
    WHITENINGS,
    update_means,
)
from mixtura.kernels.distributions.gaussian import prepare as prepare_gaussian
from mixtura.kernels.distributions.proportions import LOG_WEIGHTS, WEIGHTS
from mixtura.kernels.distributions.proportions import prepare as prepare_proportions
from mixtura.kernels.engine.expectation import COUNTS
from mixtura.kernels.engine.parts import cube, matrix, vector
from mixtura.kernels.matrices import (
    add_scaled,
    assign_scaled,
    invert,
    square_whitening,
    trace_product,
    whiten,
)
from mixtura.kernels.simd import STRIP, broadcast_strip, fma, lane_sum, load_strip, maximum, store
from mixtura.runtime.arrays import Count, IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, inline, kernel

CONCENTRATION, WEIGHT_SIZES = range(LOG_WEIGHTS + 1, LOG_WEIGHTS + 3)
TARGET, TARGET_LETTERS, STRENGTH, SIZES = range(N_FIELDS, N_FIELDS + 4)

# At this many prior rows per row of a component, the components are effectively equal.
_MAX_STRENGTH = 100.0


@device
def _compute_digamma_gap(x: float, p: Count) -> float:
    """p ln x - ψₚ(x), with ψₚ the multivariate digamma function."""
    gap = 0.0
    for j in range(p):
        y = x - j / 2
        while y < 8:
            gap += 1 / y
            y += 1
        z = 1 / (y * y)
        gap += (
            math.log(x / y) + 0.5 / y + z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z * (1 / 240 - z / 132))))
        )
    return gap


@device
def _compute_occam_factor(prior: float, effective_count: float, p: Count) -> float:
    """g(prior) - g(prior + effective_count), where g(x) = ln Γₚ(x) - p x ln x + p x."""
    posterior = prior + effective_count
    total = p * (posterior * math.log(posterior) - prior * math.log(prior) - effective_count)
    for j in range(p):
        total += math.lgamma(prior - j / 2) - math.lgamma(posterior - j / 2)
    return total


@device
def _step_fixed_point(
    value: float, expected: float, observed: float, minimum_value: float, maximum_value: float
) -> float:
    proposed = value * expected / observed if observed > 0 else maximum_value
    return max(minimum_value, min(proposed, maximum_value, 10 * value))


@inline
def _get_effective_count(statistics: Vector, n_components: int, k: int) -> float:
    """Σ r² of a component. It is the first part's one statistic, so it follows the counts."""
    return statistics[COUNTS + n_components + k]


@kernel
@borrowing
def accumulate_squares(
    fields: IntMatrix,
    theta: Vector,
    columns: Matrix,
    length: int,
    responsibilities: Matrix,
    scratch: OutMatrix,
    statistics: OutVector,
) -> None:
    """The one column holds the rows' weights, which the responsibilities already include once."""
    for i in range(0, length, STRIP):
        store(scratch, (0, i), 1.0 / maximum(load_strip(columns, (0, i)), 1e-300))
    for k in range(len(responsibilities)):
        total = broadcast_strip(0.0)
        for i in range(0, length, STRIP):
            weighted = load_strip(responsibilities, (k, i))
            total = fma(weighted * load_strip(scratch, (0, i)), weighted, total)
        statistics[COUNTS + len(responsibilities) + k] += lane_sum(total)


@kernel
@borrowing
def maximize_weights(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    weights = vector(theta, fields, WEIGHTS)
    log_alpha = vector(theta, fields, CONCENTRATION)
    sizes = vector(theta, fields, WEIGHT_SIZES)
    K = len(counts)
    one = np.int64(1)
    alpha = math.exp(log_alpha[0])
    n = 0.0
    effective_count = 0.0
    for k in range(K):
        sizes[k] = _get_effective_count(statistics, K, k)
        n = n + counts[k]
        effective_count = effective_count + sizes[k]
    expected = K * (
        _compute_digamma_gap(K * alpha + effective_count, one) - _compute_digamma_gap(K * alpha, one)
    )
    observed = 0.0
    for k in range(K):
        expected += _compute_digamma_gap(alpha, one) - _compute_digamma_gap(alpha + sizes[k], one)
        observed -= math.log(K * (alpha + counts[k]) / (K * alpha + n))
    alpha = _step_fixed_point(alpha, expected, observed, 0.1, _MAX_STRENGTH * n / K)
    log_alpha[0] = math.log(alpha)
    for k in range(K):
        weights[k] = (alpha + counts[k]) / (K * alpha + n)


@kernel
@borrowing
def prepare_weights(fields: IntMatrix, theta: OutVector) -> float:
    """Returns what integrating the weights out adds to the log-likelihood."""
    term = prepare_proportions(fields, theta)
    effective_count = 0.0
    log_weights = vector(theta, fields, LOG_WEIGHTS)
    sizes = vector(theta, fields, WEIGHT_SIZES)
    alpha = math.exp(vector(theta, fields, CONCENTRATION)[0])
    K = len(sizes)
    one = np.int64(1)
    for k in range(K):
        term += alpha * (log_weights[k] + math.log(K)) - _compute_occam_factor(alpha, max(sizes[k], 0.0), one)
        effective_count += max(sizes[k], 0.0)
    return term + _compute_occam_factor(K * alpha, effective_count, one)


@device
def _constrain_target(precision: OutMatrix, letters: Vector) -> None:
    """Project a matrix onto the spherical or diagonal matrices, if `letters` require it."""
    p = len(precision)
    mean = 0.0
    for i in range(p):
        mean += precision[i, i] / p
    for i in range(p if letters[2] == IDENTITY else 0):
        for j in range(p):
            precision[i, j] = 0.0 if i != j else mean if letters[1] == IDENTITY else precision[i, i]


@device
@borrowing
def _compute_precision(whitening: OutMatrix, letters: Vector) -> None:
    """Replace W by WᵀW, or by its diagonal if the target with these `letters` is diagonal."""
    if letters[2] != IDENTITY:
        square_whitening(whitening)
        return
    for i in range(len(whitening)):
        whitening[i, i] *= whitening[i, i]
        for j in range(i):
            whitening[j, j] += whitening[i, j] * whitening[i, j]
            whitening[i, j] = whitening[j, i] = 0.0


@kernel
def maximize_covariances(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    scatter = update_means(fields, theta, counts, statistics)
    covariances = cube(theta, fields, COVARIANCES)
    target = matrix(theta, fields, TARGET)
    letters = vector(theta, fields, TARGET_LETTERS)
    log_excess = vector(theta, fields, STRENGTH)
    sizes = vector(theta, fields, SIZES)
    K = len(counts)
    p = len(target)
    n = 0.0
    for count in counts:
        n += count
    inverse = np.empty((p, p))
    mean_inverse = np.empty((p, p))
    if not target[0, 0] > 0:  # the first step starts from the pooled covariance
        assign_scaled(target, 1 / n, scatter[0])
        for k in range(1, K):
            add_scaled(target, 1 / n, scatter[k])
        _constrain_target(target, letters)
    nu = p + math.exp(log_excess[0])
    expected = K * _compute_digamma_gap(nu / 2, p)
    observed = -K * (invert(target, inverse) + p)
    assign_scaled(mean_inverse, 0.0, target)
    for k in range(K):
        sizes[k] = _get_effective_count(statistics, K, k)
        assign_scaled(covariances[k], nu / (nu + counts[k]), target)
        add_scaled(covariances[k], 1 / (nu + counts[k]), scatter[k])
        observed += whiten(covariances[k], inverse)
        _compute_precision(inverse, letters)
        observed += trace_product(inverse, target)
        expected -= _compute_digamma_gap((nu + sizes[k]) / 2, p)
        add_scaled(mean_inverse, 1 / K, inverse)
    # The best Ψ for these estimates is their harmonic mean, of which `target_fraction` is Ψ itself.
    # Subtracting it reaches the same fixed point in fewer iterations when ν is large.
    target_fraction = nu / (nu + n / K)
    _constrain_target(mean_inverse, letters)
    invert(mean_inverse, inverse)
    assign_scaled(target, -target_fraction / (1 - target_fraction), target)
    add_scaled(target, 1 / (1 - target_fraction), inverse)
    # `expected` has a pole at ν = p - 1. Near it, multiplying ν itself overshoots into a cycle of two values.
    pole = p - 1.0
    nu = pole + _step_fixed_point(nu - pole, expected, observed, 2.0, 2 + _MAX_STRENGTH * n / K)
    log_excess[0] = math.log(nu - p)
    for k in range(K):
        assign_scaled(covariances[k], nu / (nu + counts[k]), target)
        add_scaled(covariances[k], 1 / (nu + counts[k]), scatter[k])


@kernel
def prepare_covariances(fields: IntMatrix, theta: OutVector) -> float:
    """Returns what integrating the covariances out adds to the log-likelihood."""
    target = matrix(theta, fields, TARGET)
    sizes = vector(theta, fields, SIZES)
    p = len(target)
    half = (p + math.exp(vector(theta, fields, STRENGTH)[0])) / 2
    inverse = np.empty((p, p))
    term = prepare_gaussian(fields, theta) + len(sizes) * half * (invert(target, inverse) + p)
    for k in range(len(sizes)):
        log_determinant = -2 * vector(theta, fields, CONSTANTS)[k] - p * math.log(2 * math.pi)
        assign_scaled(inverse, 1.0, cube(theta, fields, WHITENINGS)[k])
        _compute_precision(inverse, vector(theta, fields, TARGET_LETTERS))
        term -= half * (log_determinant + trace_product(inverse, target))
        term -= _compute_occam_factor(half, max(sizes[k], 0.0) / 2, p)
    return term
