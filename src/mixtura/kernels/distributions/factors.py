"""Factor-analytic components, Σ = ΛΛᵀ + Ψ: their log-density and sufficient statistics, at a cost linear in p.

Given a row's deviation d = x - μ, its q factors have the covariance V = (I + ΛᵀΨ⁻¹Λ)⁻¹ and the mean
z = VΛᵀΨ⁻¹d, its scores. Then dᵀΣ⁻¹d = dᵀΨ⁻¹d - zᵀV⁻¹z and det Σ = det Ψ / det V. A missing value (NaN)
drops out of every sum, so an incomplete row has its own V. `factor_steps` has the M-step.

A row's moments are a square of side q + 1. The lower triangle is that of (z, 1)(z, 1)ᵀ, so the last row is
(z, 1) itself, and V[a, b] is stored above the diagonal, at [b, a + 1].
"""

import math

import numpy as np

from mixtura.kernels.engine.parts import cube, matrix, vector
from mixtura.kernels.simd import (
    STRIP,
    WIDTH,
    Lanes,
    broadcast,
    broadcast_strip,
    fma,
    item,
    lane_sum,
    load,
    load_strip,
    log,
    sqrt,
    store,
    where,
)
from mixtura.runtime.arrays import Count, IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, inline, kernel

# LOADINGS is K×q×p. SHARING has a 1 if the loadings are shared by the components, one if the uniquenesses
# are, and one if those are shared by the columns. Each component and column still has its copy.
MEANS, LOADINGS, LOG_UNIQUENESSES, FLOORS, SHARING = range(5)
# Ψ⁻¹; the lower triangular W with WᵀW = V; WΛᵀΨ⁻¹; the log-density at the mean.
PRECISIONS, WHITENINGS, PROJECTIONS, CONSTANTS = range(5, 9)
# Σ r d², K×p; Σ r d (z, 1), K×p×(q + 1); Σ r moments. With missing values the last is summed for each column
# over the rows where it is observed, and then once over all rows, as for complete data.
SQUARES, CROSS, MOMENTS = range(9, 12)


@device
@borrowing
def _project_deviations(
    columns: Matrix, mean: Vector, projection: Matrix, length: int, out: OutMatrix
) -> None:
    """out = projection (x - mean), for four factors at a time, whose sums just fill the registers.

    A last group of two or three repeats its last factor. A single last factor is left to the caller.
    """
    last = len(projection) - 1
    for i in range(0, length, WIDTH):
        for a in range(0, last, 4):
            b, c, d = a + 1, min(a + 2, last), min(a + 3, last)
            first = second = third = fourth = broadcast(0.0)
            for j in range(len(columns)):
                deviation = load(columns, (j, i)) - item(mean, j)
                first = fma(deviation, item(projection, (a, j)), first)
                second = fma(deviation, item(projection, (b, j)), second)
                third = fma(deviation, item(projection, (c, j)), third)
                fourth = fma(deviation, item(projection, (d, j)), fourth)
            store(out, (a, i), first)
            store(out, (b, i), second)
            store(out, (c, i), third)
            store(out, (d, i), fourth)


@kernel
@borrowing
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """For complete rows. Leaves (z, 1) of each component in `scratch`."""
    means = matrix(theta, fields, MEANS)
    precisions = matrix(theta, fields, PRECISIONS)
    whitenings = cube(theta, fields, WHITENINGS)
    projections = cube(theta, fields, PROJECTIONS)
    constants = vector(theta, fields, CONSTANTS)
    q = projections.shape[1]
    for k in range(len(joint)):
        first = k * (q + 1)
        _project_deviations(columns, means[k], projections[k], length, scratch[first:])
        for i in range(0, length, STRIP):
            squares = broadcast_strip(0.0)
            odd = broadcast_strip(0.0)  # the projection of a last factor that is in no group of four
            for j in range(len(columns)):
                deviation = load_strip(columns, (j, i)) - item(means, (k, j))
                squares = fma(deviation * item(precisions, (k, j)), deviation, squares)
                if q % 4 == 1:
                    odd = fma(deviation, item(projections, (k, q - 1, j)), odd)
            if q % 4 == 1:
                store(scratch, (first + q - 1, i), odd)
            for a in range(q):
                u = load_strip(scratch, (first + a, i))
                squares = squares - u * u
                score = u * item(whitenings, (k, a, a))
                for b in range(a + 1, q):
                    score = fma(load_strip(scratch, (first + b, i)), item(whitenings, (k, b, a)), score)
                store(scratch, (first + a, i), score)
            store(scratch, (first + q, i), broadcast_strip(1.0))
            store(joint, (k, i), fma(squares, -0.5, load_strip(joint, (k, i)) + constants[k]))


@inline
@borrowing
def _mask_missing(x: Lanes, value: Lanes) -> Lanes:
    return where(x > -np.inf, value, 0.0)


@inline
@borrowing
def _load_entry(square: Matrix, side: int, a: Count, b: Count, i: int) -> Lanes:
    return load_strip(square, (a * side + b, i))


@device
@borrowing
def _compute_moments(square: OutMatrix, q: int, i: int) -> Lanes:
    """Turn V⁻¹ (the lower triangle) and ΛᵀΨ⁻¹d (the last row) into the moments, for a strip of rows.

    Returns -ln det V - zᵀV⁻¹z.
    """
    side = q + 1
    result = broadcast_strip(0.0)
    # Cholesky's factor L, with reciprocals on its diagonal. It leaves L⁻¹ΛᵀΨ⁻¹d in the last row.
    for b in range(q):
        for a in range(b, side):
            entry = _load_entry(square, side, a, b, i)
            for m in range(b):
                entry -= _load_entry(square, side, a, m, i) * _load_entry(square, side, b, m, i)
            if a == b:
                result = result + log(entry)
                entry = 1.0 / sqrt(entry)
            else:
                entry *= _load_entry(square, side, b, b, i)
            if a == q:
                result -= entry * entry
            store(square, (a * side + b, i), entry)
    # Back substitution gives z, as a = q, and V from its last corner on (Takahashi's recurrence).
    for b in range(q - 1, -1, -1):
        pivot = _load_entry(square, side, b, b, i)
        for a in range(q, b - 1, -1):
            entry = _load_entry(square, side, q, b, i) if a == q else pivot * (1.0 if a == b else 0.0)
            for m in range(b + 1, q):
                known = q * side + m if a == q else min(a, m) * side + max(a, m) + 1
                entry -= _load_entry(square, side, m, b, i) * load_strip(square, (known, i))
            store(square, (q * side + b if a == q else b * side + a + 1, i), entry * pivot)
    for a in range(q):
        for b in range(a + 1):
            store(
                square,
                (a * side + b, i),
                _load_entry(square, side, q, a, i) * _load_entry(square, side, q, b, i),
            )
    store(square, (q * side + q, i), broadcast_strip(1.0))
    return result


@kernel
@borrowing
def log_density_with_missing(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """The density of the observed values. Leaves the moments of each component in `scratch`."""
    means = matrix(theta, fields, MEANS)
    precisions = matrix(theta, fields, PRECISIONS)
    loadings = cube(theta, fields, LOADINGS)
    logs = matrix(theta, fields, LOG_UNIQUENESSES)
    q, p = loadings.shape[1:]
    side = q + 1
    # Ψ⁻¹ with zeros for the missing values, and Ψ⁻¹d, in the first strip of these rows.
    observed_precisions = scratch[len(scratch) - 2 * p :]
    scaled = scratch[len(scratch) - p :]
    for k in range(len(joint)):
        square = scratch[k * side * side : (k + 1) * side * side]
        for i in range(0, length, STRIP):
            total = broadcast_strip(0.0)
            for j in range(p):
                x = load_strip(columns, (j, i))
                deviation = x - item(means, (k, j))
                weighted = deviation * item(precisions, (k, j))
                total += _mask_missing(
                    x, fma(weighted, deviation, item(logs, (k, j)) + math.log(2 * math.pi))
                )
                store(observed_precisions, (j, 0), _mask_missing(x, item(precisions, (k, j))))
                store(scaled, (j, 0), _mask_missing(x, weighted))
            for b in range(q):
                for a in range(b, side):
                    entry = broadcast_strip(1.0 if a == b else 0.0)
                    if a == q:
                        for j in range(p):
                            entry = fma(load_strip(scaled, (j, 0)), item(loadings, (k, b, j)), entry)
                    else:
                        for j in range(p):
                            entry = fma(
                                load_strip(observed_precisions, (j, 0)),
                                item(loadings, (k, a, j)) * item(loadings, (k, b, j)),
                                entry,
                            )
                    store(square, (a * side + b, i), entry)
            total += _compute_moments(square, q, i)
            store(joint, (k, i), fma(total, -0.5, load_strip(joint, (k, i))))


@device
@borrowing
def _add_products(left: Matrix, right: Matrix, length: int, out: OutMatrix) -> None:
    """out += left rightᵀ, in blocks of 2×2. An odd last row is computed twice."""
    for a in range(0, len(left), 2):
        next_a = min(a + 1, len(left) - 1)
        for b in range(0, len(right), 2):
            next_b = min(b + 1, len(right) - 1)
            upper_left = upper_right = lower_left = lower_right = broadcast(0.0)
            for i in range(0, length, WIDTH):
                upper, lower = load(left, (a, i)), load(left, (next_a, i))
                one, other = load(right, (b, i)), load(right, (next_b, i))
                upper_left, upper_right = fma(upper, one, upper_left), fma(upper, other, upper_right)
                lower_left, lower_right = fma(lower, one, lower_left), fma(lower, other, lower_right)
            out[a, b] += lane_sum(upper_left)
            out[a, next_b] += lane_sum(upper_right) * (next_b - b)
            out[next_a, b] += lane_sum(lower_left) * (next_a - a)
            out[next_a, next_b] += lane_sum(lower_right) * (next_a - a) * (next_b - b)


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
    """The statistics, around the current means. Columns go two at a time, to stay in the first-level cache."""
    means = matrix(theta, fields, MEANS)
    whitenings = cube(theta, fields, WHITENINGS)
    squares = matrix(statistics, fields, SQUARES)
    cross = cube(statistics, fields, CROSS)
    moments = cube(statistics, fields, MOMENTS)
    (p, side) = cross.shape[1:]
    has_missing = moments.shape[1] > 1
    q = side - 1
    height = side * side if has_missing else side
    buffer = scratch[len(means) * height :]
    for k in range(len(means)):
        component_moments = scratch[k * height : (k + 1) * height]
        scores = component_moments[height - side :]
        for first in range(0, p, 2):
            count = min(2, p - first)
            for j in range(count):
                total = broadcast_strip(0.0)
                for i in range(0, length, STRIP):
                    x = load_strip(columns, (first + j, i))
                    responsibility = load_strip(responsibilities, (k, i))
                    deviation = x - item(means, (k, first + j))
                    if has_missing:
                        deviation = _mask_missing(x, deviation)
                        store(buffer, (2 + j, i), _mask_missing(x, responsibility))
                    store(buffer, (j, i), deviation * responsibility)
                    total = fma(deviation * responsibility, deviation, total)
                squares[k, first + j] += lane_sum(total)
            _add_products(buffer[:count], scores, length, cross[k, first:])
            if has_missing:
                _add_products(buffer[2 : 2 + count], component_moments, length, moments[k, first:])
        if has_missing:
            _add_products(responsibilities[k : k + 1], component_moments, length, moments[k, p:])
            continue
        for a in range(q, -1, -1):
            for b in range(a + 1):
                total = broadcast_strip(0.0)
                for i in range(0, length, STRIP):
                    product = load_strip(scores, (a, i)) * load_strip(scores, (b, i))
                    total = fma(product, load_strip(responsibilities, (k, i)), total)
                moments[k, 0, a * side + b] += lane_sum(total)
        for a in range(q):  # all rows have one V
            for b in range(a + 1):
                variance = 0.0
                for m in range(a, q):
                    variance += item(whitenings, (k, m, a)) * item(whitenings, (k, m, b))
                moments[k, 0, b * side + a + 1] = variance * moments[k, 0, side * side - 1]
