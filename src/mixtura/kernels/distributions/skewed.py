"""Gaussian components of transformed columns. `distributions.power_transform` defines the transform.

The Gaussian kernels run on the transformed columns y in scratch rows. With D = ∂y/∂θ, L = ∂ln y'/∂θ and
w = Σ⁻¹(y - μ), the E-step also sums the products of these terms, from which `skewed_steps` moves the transform.
"""

import math

import numpy as np

from mixtura.kernels.distributions.gaussian import MEANS, OFFSETS, WHITENINGS
from mixtura.kernels.distributions.gaussian import accumulate as accumulate_gaussian
from mixtura.kernels.distributions.gaussian import log_density as log_density_gaussian
from mixtura.kernels.distributions.missing import PRECISIONS, accumulate_diagonal, log_density_diagonal
from mixtura.kernels.distributions.missing import accumulate as accumulate_incomplete
from mixtura.kernels.distributions.missing import log_density as log_density_incomplete
from mixtura.kernels.distributions.missing_blocks import CELLS, fill_missing_values, split_scratch
from mixtura.kernels.engine.parts import cube, matrix
from mixtura.kernels.products import add_lower_triangle
from mixtura.kernels.simd import (
    STRIP,
    Lanes,
    absolute,
    broadcast_strip,
    evaluate_polynomial,
    exp,
    fma,
    item,
    lane_sum,
    load_strip,
    log,
    maximum,
    minimum,
    store,
    where,
)
from mixtura.runtime.arrays import Count, IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, inline, kernel

# TRANSFORM (2×p) and COLUMN_CONSTANTS (6×p) have the rows below. APPLIED is the transform that the means and
# covariances refer to. INTERCEPTS and SLOPES (p×K×2) regress D on y - μ. IS_STARTED is 0 until the first M-step,
# before which w means nothing. GRAMS (Kp×7×7) holds Σ r u uᵀ over the observed cells, for the terms u below.
TRANSFORM, APPLIED, COLUMN_CONSTANTS, SCALING, IS_STARTED, INTERCEPTS, SLOPES, GRAMS = range(
    PRECISIONS + 1, PRECISIONS + 9
)
BEND, ASYMMETRY = range(2)
SCALE, LOW, HIGH, MIN_ASYMMETRY, MAX_ASYMMETRY, FLOOR = range(6)
# SCALING says whether the covariance model allows a column to be rescaled: not at all, in all components
# together, or in each one alone.
FIXED, COMMON, SEPARATE = range(3)

ONE, DEVIATION, W, D, L = 0, 1, 2, 3, 5  # D and L have a term for each parameter
N_TERMS = 7
SCRATCH_PER_COLUMN = 2 + N_TERMS  # y, y whitened, and the terms

# The series of ln(1 + x)/x and (eˣ - 1)/x, and of their derivatives, with the highest degree first.
_SERIES_LIMIT = 1e-3
_LOG_SERIES = (1 / 5, -1 / 4, 1 / 3, -1 / 2, 1.0)
_LOG_SLOPE_SERIES = (-3 / 4, 2 / 3, -1 / 2)
_EXP_SERIES = (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0)
_EXP_SLOPE_SERIES = (1 / 8, 1 / 3, 1 / 2)


@device
def compute_rate(asymmetry: float, low: float, high: float) -> float:
    """The κ for which (1 + κ high) / (1 + κ low) = exp(asymmetry)."""
    return math.expm1(asymmetry) / (high - math.exp(asymmetry) * low)


@device
@borrowing
def _transform_column(
    transform: Matrix, constants: Matrix, j: Count, column: Vector, y: OutVector, terms: OutMatrix
) -> None:
    """Write the transformed `column` into `y`, and its terms ONE, D and L. A missing value gives NaN and zeros.

    With m = ln(1 + κt)/κ and a = bend + κ, y = (exp(am) - 1)/a and ln dy/dt = bend × m.
    """
    bend, asymmetry = transform[BEND, j], transform[ASYMMETRY, j]
    low, high = constants[LOW, j], constants[HIGH, j]
    inverse_scale = 1 / constants[SCALE, j]
    rate = compute_rate(asymmetry, low, high)
    rate_slope = (1 + rate * low) * (1 + rate * high) / (high - low)  # ∂κ/∂asymmetry
    inverse_rate = 1 / rate
    inverse_exponent = 1 / (bend + rate)
    for i in range(0, len(column), STRIP):
        t = load_strip(column, i) * inverse_scale
        clipped = minimum(maximum(t, low), high)
        u = clipped * rate
        reciprocal = 1.0 / (u + 1.0)
        is_small = absolute(u) < _SERIES_LIMIT
        m = where(is_small, clipped * evaluate_polynomial(u, _LOG_SERIES), log(u + 1.0) * inverse_rate)
        series = clipped * clipped * evaluate_polynomial(u, _LOG_SLOPE_SERIES)
        m_slope = where(is_small, series, (clipped * reciprocal - m) * inverse_rate)  # ∂m/∂κ
        v = m * (bend + rate)
        power = exp(v)
        is_small = absolute(v) < _SERIES_LIMIT
        inner = where(is_small, m * evaluate_polynomial(v, _EXP_SERIES), (power - 1.0) * inverse_exponent)
        series = m * m * evaluate_polynomial(v, _EXP_SLOPE_SERIES)
        inner_slope = where(is_small, series, (m * power - inner) * inverse_exponent)  # in a
        tail = (t - clipped) * power * reciprocal
        store(y, i, inner + tail)
        store(terms, (ONE, i), _mask_missing(t, broadcast_strip(1.0)))
        store(terms, (D + BEND, i), _mask_missing(t, fma(tail, m, inner_slope)))
        y_slope = fma(fma(tail, bend, power), m_slope, inner_slope)  # ∂y/∂κ
        store(terms, (D + ASYMMETRY, i), _mask_missing(t, y_slope * rate_slope))
        store(terms, (L + BEND, i), _mask_missing(t, m))
        store(terms, (L + ASYMMETRY, i), _mask_missing(t, m_slope * (bend * rate_slope)))


@inline
def _mask_missing(x: Lanes, value: Lanes) -> Lanes:
    return where(x < np.inf, value, 0.0)


@device
@borrowing
def _transform_tile(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """Put y into `scratch[:p]` and each column's terms from `scratch[2p]` on, and add the log-Jacobian to `joint`."""
    transform = matrix(theta, fields, TRANSFORM)
    constants = matrix(theta, fields, COLUMN_CONSTANTS)
    p = len(columns)
    jacobian = scratch[p]
    for j in range(p):
        terms = scratch[2 * p + N_TERMS * j :]
        _transform_column(transform, constants, j, columns[j, :length], scratch[j], terms)
        bend = transform[BEND, j]
        log_scale = math.log(constants[SCALE, j])
        for i in range(0, length, STRIP):
            term = load_strip(terms, (L + BEND, i)) * bend - load_strip(terms, (ONE, i)) * log_scale
            store(jacobian, i, term + load_strip(jacobian, i) if j else term)
    for k in range(len(joint)):
        for i in range(0, length, STRIP):
            store(joint, (k, i), load_strip(joint, (k, i)) + load_strip(jacobian, i))


@kernel
@borrowing
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    p = len(columns)
    _transform_tile(fields, theta, columns, length, joint, scratch)
    log_density_gaussian(
        fields, theta, scratch[:p], length, joint, scratch[SCRATCH_PER_COLUMN * p + N_TERMS :]
    )


@kernel
def log_density_with_missing(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    p = len(columns)
    _transform_tile(fields, theta, columns, length, joint, scratch)
    if cube(theta, fields, WHITENINGS).shape[1] == 1:
        log_density_diagonal(
            fields, theta, scratch[:p], length, joint, scratch[SCRATCH_PER_COLUMN * p + N_TERMS :]
        )
    else:
        log_density_incomplete(
            fields, theta, scratch[:p], length, joint, scratch[SCRATCH_PER_COLUMN * p + N_TERMS :]
        )


@device
@borrowing
def _accumulate_grams(
    fields: IntMatrix,
    theta: Vector,
    k: int,
    completed: Matrix,
    length: int,
    responsibilities: Vector,
    scratch: OutMatrix,
    statistics: OutVector,
) -> None:
    """The lower triangles of component k's GRAMS. `completed` is y, imputed unless the model is diagonal."""
    means = matrix(theta, fields, MEANS)
    whitenings = cube(theta, fields, WHITENINGS)
    offsets = matrix(theta, fields, OFFSETS)
    grams = cube(statistics, fields, GRAMS)
    p = len(completed)
    diagonal = whitenings.shape[1] == 1
    whitened = scratch[p : 2 * p]
    weighted = scratch[SCRATCH_PER_COLUMN * p :]
    for a in range(p):
        for i in range(0, length, STRIP):
            z = broadcast_strip(item(offsets, (k, a)))
            for b in range(a if diagonal else 0, a + 1):
                z = fma(load_strip(completed, (b, i)), item(whitenings, (k, 0 if diagonal else a, b)), z)
            store(whitened, (a, i), z)
    for j in range(p):
        terms = scratch[2 * p + N_TERMS * j :]
        gram = grams[k * p + j]
        for i in range(0, length, STRIP):
            w = broadcast_strip(0.0)
            for b in range(j, j + 1 if diagonal else p):
                w = fma(load_strip(whitened, (b, i)), item(whitenings, (k, 0 if diagonal else b, j)), w)
            y = load_strip(scratch, (j, i))
            store(terms, (DEVIATION, i), _mask_missing(y, y - item(means, (k, j))))
            store(terms, (W, i), _mask_missing(y, w))
        for a in range(N_TERMS):
            square = broadcast_strip(0.0)
            for i in range(0, length, STRIP):
                term = load_strip(terms, (a, i))
                product = term * load_strip(responsibilities, i)
                store(weighted, (a, i), product)
                square = fma(product, term, square)
            gram[a, a] += lane_sum(square)
        add_lower_triangle(weighted, terms, gram, length)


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
    y = scratch[: len(columns)]
    inner = scratch[SCRATCH_PER_COLUMN * len(y) + N_TERMS :]
    accumulate_gaussian(fields, theta, y, length, responsibilities, inner, statistics)
    for k in range(len(responsibilities)):
        _accumulate_grams(fields, theta, k, y, length, responsibilities[k], scratch, statistics)


@kernel
def accumulate_with_missing(
    fields: IntMatrix,
    theta: Vector,
    columns: Matrix,
    length: int,
    responsibilities: Matrix,
    scratch: OutMatrix,
    statistics: OutVector,
) -> None:
    y = scratch[: len(columns)]
    inner = scratch[SCRATCH_PER_COLUMN * len(y) + N_TERMS :]
    if cube(theta, fields, WHITENINGS).shape[1] == 1:
        accumulate_diagonal(fields, theta, y, length, responsibilities, inner, statistics)
        for k in range(len(responsibilities)):
            _accumulate_grams(fields, theta, k, y, length, responsibilities[k], scratch, statistics)
        return
    accumulate_incomplete(fields, theta, y, length, responsibilities, inner, statistics)
    completed, index, estimates, _ = split_scratch(inner, len(responsibilities), len(y))
    for k in range(len(responsibilities)):
        fill_missing_values(index[CELLS], estimates[k], completed.reshape(completed.size))
        _accumulate_grams(fields, theta, k, completed, length, responsibilities[k], scratch, statistics)
