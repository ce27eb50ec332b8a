"""One step of the Gibbs sampler for a Gaussian mixture of whitened rows, under a hierarchical prior.

    weights ~ Dirichlet(α, …, α)        μₖ ~ N(0, I/λ)       Σₖ⁻¹ ~ Wishart(ν, (νΨ)⁻¹)

Ψ has Jeffreys's prior, λ is exponential, and ln α and ln(ν - p) are uniform, so the similarity of the components is
estimated from the data.
"""

import math

import numpy as np

from mixtura.kernels.matrices import add_scaled, assign_scaled, invert, trace_product, whiten
from mixtura.runtime.arrays import Cube, Matrix, OutCube, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import device, kernel

_MAX_STRENGTH = 5.0  # prior rows for each row of a component; with more, Ψ would hardly move in a step
_PROPOSAL_SCALE = 0.5  # of the Metropolis proposals for ln α and ln(ν - p)


@kernel
def draw_labels(probabilities: Matrix, uniforms: OutVector, labels: OutVector) -> None:
    """A component for each row, by inverting its distribution. The `uniforms` are overwritten."""
    for i in range(len(uniforms)):
        labels[i] = 0.0
    for k in range(len(probabilities) - 1):
        for i in range(len(uniforms)):
            uniforms[i] -= probabilities[k, i]
            labels[i] += uniforms[i] >= 0


@kernel
def accumulate_moments(rows: Matrix, labels: Vector, means: Matrix, floor: Matrix, moments: OutCube) -> None:
    """The lower triangle of each component's Σ d dᵀ, d = (x - μ, 1). Each row adds `floor` to the scatter."""
    p = rows.shape[1]
    deviation = np.empty(p + 1)
    deviation[p] = 1.0
    for k in range(len(moments)):
        for a in range(p + 1):
            for b in range(a + 1):
                moments[k, a, b] = 0.0
    for i in range(len(rows)):
        component = np.uint64(labels[i])
        for a in range(p):
            deviation[a] = rows[i, a] - means[component, a]
        for a in range(p + 1):
            for b in range(a + 1):
                moments[component, a, b] += deviation[a] * deviation[b]
    for k in range(len(moments)):
        for a in range(p):
            for b in range(a + 1):
                moments[k, a, b] += moments[k, p, p] * floor[a, b]


@device
def _draw_gamma(shape: float, normal: float) -> float:
    """A gamma variate from a normal one (Wilson and Hilferty 1931). Its distribution is off by 0.006 at shape 1."""
    root = max(1 - 1 / (9 * shape) + normal / (3 * math.sqrt(shape)), 0.1)
    return shape * root * root * root


@device
def _draw_normal(precision: Matrix, normals: Vector, work: OutMatrix, shift: OutVector) -> None:
    """Replace `shift` by a draw from N(Q⁻¹ shift, Q⁻¹): Wᵀ(W shift + z), with W the whitening of the precision Q."""
    p = len(precision)
    whiten(precision, work)
    for a in range(p - 1, -1, -1):
        entry = normals[a]
        for b in range(a + 1):
            entry += work[a, b] * shift[b]
        shift[a] = entry
    for b in range(p):
        entry = 0.0
        for a in range(b, p):
            entry += work[a, b] * shift[a]
        shift[b] = entry


@device
def _draw_wishart(
    df: float, inverse_scale: Matrix, normals: Matrix, work: OutMatrix, result: OutMatrix
) -> None:
    """WᵀAAᵀW, with W the whitening of `inverse_scale` and A Bartlett's triangle."""
    p = len(result)
    whiten(inverse_scale, result)
    for j in range(p):
        root = math.sqrt(2 * _draw_gamma((df - j) / 2, normals[j, j]))
        for a in range(p):
            entry = root * result[j, a] if a <= j else 0.0
            for m in range(max(a, j + 1), p):
                entry += normals[m, j] * result[m, a]
            work[a, j] = entry
    for a in range(p):
        for b in range(a + 1):
            entry = 0.0
            for j in range(p):
                entry += work[a, j] * work[b, j]
            result[a, b] = result[b, a] = entry


@device
def _compute_posterior_scatter(nu: float, target: Matrix, moments: Matrix, result: OutMatrix) -> None:
    for a in range(len(target)):
        for b in range(a + 1):
            result[a, b] = nu * target[a, b] + moments[a, b]


@device
def _compute_log_evidence(
    alpha: float, nu: float, target: Matrix, moments: Cube, work: OutCube
) -> tuple[float, float]:
    """The log-likelihoods of α and of ν, with the weights and the covariances integrated out."""
    K = len(moments)
    p = len(target)
    n = alpha_evidence = 0.0
    nu_evidence = K * nu / 2 * (whiten(target, work[1]) + p * math.log(nu))
    for k in range(K):
        count = moments[k, p, p]
        n += count
        alpha_evidence += math.lgamma(alpha + count) - math.lgamma(alpha)
        _compute_posterior_scatter(nu, target, moments[k], work[0])
        nu_evidence -= (nu + count) / 2 * whiten(work[0], work[1])
        for j in range(p):
            nu_evidence += math.lgamma((nu + count - j) / 2) - math.lgamma((nu - j) / 2)
    return alpha_evidence + math.lgamma(K * alpha) - math.lgamma(K * alpha + n), nu_evidence


@kernel
def draw_strengths(
    moments: Cube, target: Matrix, normals: Vector, exponentials: Vector, strengths: OutVector
) -> None:
    """A Metropolis step for each of `strengths`, which are α and ν - p."""
    p = len(target)
    max_strength = 1.0
    for k in range(len(moments)):
        max_strength += _MAX_STRENGTH * moments[k, p, p] / len(moments)
    work = np.empty((2, p, p))
    proposed = (
        strengths[0] * math.exp(_PROPOSAL_SCALE * normals[0]),
        strengths[1] * math.exp(_PROPOSAL_SCALE * normals[1]),
    )
    old = _compute_log_evidence(strengths[0], p + strengths[1], target, moments, work)
    new = _compute_log_evidence(proposed[0], p + proposed[1], target, moments, work)
    for j in range(2):
        if 1 <= proposed[j] <= max_strength and old[j] - new[j] < exponentials[j]:
            strengths[j] = proposed[j]


@kernel
def draw_parameters(
    moments: Cube,
    strengths: Vector,
    normals: Cube,
    target: OutMatrix,
    weights: OutVector,
    means: OutMatrix,
    covariances: OutCube,
) -> None:
    """λ, each weight, covariance and mean, then Ψ, from its conditional. `normals` is (K + 1)×(p + 2)×p."""
    K, p = means.shape
    nu = p + strengths[1]
    total = 0.0
    shift = np.empty(p)
    scale = np.empty((p, p))
    work = np.empty((p, p))
    precision = np.empty((p, p))
    pooled = np.empty((p, p))
    assign_scaled(pooled, 0.0, target)
    mean_precision = _draw_gamma(1 + K * p / 2, normals[K, p + 1, p - 1]) / (
        0.5 + trace_product(means, means) / 2
    )
    for k in range(K):
        count = moments[k, p, p]
        weights[k] = _draw_gamma(strengths[0] + count, normals[k, p + 1, 0])
        total += weights[k]
        _compute_posterior_scatter(nu, target, moments[k], scale)
        _draw_wishart(nu + count, scale, normals[k], work, precision)
        invert(precision, covariances[k])
        add_scaled(pooled, nu, precision)
        assign_scaled(scale, count, precision)
        for a in range(p):
            scale[a, a] += mean_precision
            shift[a] = -mean_precision * means[k, a]
            for b in range(p):
                shift[a] += precision[a, b] * moments[k, p, b]
        _draw_normal(scale, normals[k, p], work, shift)
        for a in range(p):
            means[k, a] += shift[a]
    for k in range(K):
        weights[k] /= total
    _draw_wishart(K * nu, pooled, normals[K], work, target)


@kernel
def draw_missing_values(
    observed: Matrix, labels: Vector, means: Matrix, precisions: Cube, normals: Vector, rows: OutMatrix
) -> None:
    """Where `observed` is NaN, put into `rows` a draw given the row's component and its observed values."""
    p = observed.shape[1]
    n_used_normals = 0
    missing_columns = np.empty(p, np.int64)
    shift = np.empty(p)
    flat = np.empty((2, p * p))
    for i in range(len(observed)):
        component = int(labels[i])
        count = 0
        for a in range(p):
            missing_columns[count] = a
            count += math.isnan(observed[i, a])
        if not count:
            continue
        block = flat[0, : count * count].reshape(count, count)
        work = flat[1, : count * count].reshape(count, count)
        for a in range(count):
            shift[a] = 0.0
            for b in range(p):
                if not math.isnan(observed[i, b]):
                    shift[a] -= precisions[component, missing_columns[a], b] * (
                        observed[i, b] - means[component, b]
                    )
            for b in range(count):
                block[a, b] = precisions[component, missing_columns[a], missing_columns[b]]
        _draw_normal(block, normals[n_used_normals:], work, shift)
        n_used_normals += count
        for a in range(count):
            rows[i, missing_columns[a]] = means[component, missing_columns[a]] + shift[a]
