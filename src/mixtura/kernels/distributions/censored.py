"""Independent columns with point masses at a lower and an upper bound. Parameters are components × columns.

A cell is at a bound with that bound's EXTRA_MASSES. Otherwise a normal variable t decides:

    TOBIT, INFLATED  the cell is t, clipped to the bounds. TOBIT has no extra mass.
    TWO_PART         t = ln(x - lower) - ln(upper - x), without the term of an infinite bound.

The kernels standardize t by CENTERS and SCALES, and MEANS and LOG_DEVIATIONS are in those units.
ROUNDING_ERRORS is the standard deviation that rounding adds to x.
"""

import math

import numpy as np

from mixtura.kernels.engine.parts import cube, matrix, vector
from mixtura.kernels.simd import WIDTH, Lanes, broadcast, fma, lane_sum, load, log, store, where
from mixtura.kernels.special import HALF_LOG_TWO_PI, log_add_exp, log_normal_cdf
from mixtura.runtime.arrays import IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, inline, kernel

MEANS, LOG_DEVIATIONS, EXTRA_MASSES, BOUNDS, CENTERS, SCALES, ROUNDING_ERRORS, FORM, IS_SHARED = range(9)
LOG_MASSES, TOTALS = range(9, 11)
TOBIT, INFLATED, TWO_PART = range(3)
# The first axis of TOTALS: the weight at each bound and between them, and the sums of t and t² between them.
# LOG_MASSES has the first three, and BOUNDS and EXTRA_MASSES the first two.
LOWER, UPPER, INTERIOR, SUM, SQUARES = range(5)

# A component may lie almost wholly at a bound. With fewer rows between the bounds its variance is not updated,
# since it would shrink onto one of them.
_MIN_INTERIOR_COUNT = 3.0
_MIN_DEVIATION = 1e-6  # below it, the sums of squares cancel
_MAX_ROUNDING_DEVIATION = 0.9  # a column of few values varies little more than its rounding does
_MIN_MASS = 1e-15  # keeps every row possible in every component
_MAX_NEWTON_STEPS = 12
_MAX_HALVINGS = 30
_NEWTON_TOLERANCE = 1e-14  # of the predicted gain for each row
_RIDGE = 1e-10


@inline
def _classify_cells(values: Lanes, lower: float, upper: float) -> tuple[Lanes, Lanes, Lanes]:
    """1 or 0 for LOWER, UPPER and INTERIOR. All are 0 for NaN."""
    above = where(values > lower, 1.0, 0.0)
    below = where(values < upper, 1.0, 0.0)
    interior = above * below
    return below - interior, above - interior, interior


@kernel
@borrowing
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """Leaves t in `scratch`, with 0 for a cell that is not between the bounds."""
    bounds = matrix(theta, fields, BOUNDS)
    log_masses = cube(theta, fields, LOG_MASSES)
    is_two_part = vector(theta, fields, FORM)[0] == TWO_PART
    log_jacobians = scratch[len(columns)]
    for j in range(len(columns)):
        lower, upper = bounds[LOWER, j], bounds[UPPER, j]
        has_lower, has_upper = math.isfinite(lower), math.isfinite(upper)
        log_width = math.log(upper - lower) if has_lower and has_upper else 0.0
        for i in range(0, length, WIDTH):
            values = load(columns, (j, i))
            is_interior = _classify_cells(values, lower, upper)[2] > 0.5
            log_jacobian = broadcast(0.0)
            if is_two_part and (has_lower or has_upper):
                log_above = log(values - lower) if has_lower else broadcast(0.0)
                log_below = log(upper - values) if has_upper else broadcast(0.0)
                values = log_above - log_below
                log_jacobian = log_width - log_above - log_below
            scores = (values - vector(theta, fields, CENTERS)[j]) * (1 / vector(theta, fields, SCALES)[j])
            store(scratch, (j, i), where(is_interior, scores, 0.0))
            store(log_jacobians, i, where(is_interior, log_jacobian, 0.0))
        for k in range(len(joint)):
            mean = matrix(theta, fields, MEANS)[k, j]
            factor = -0.5 * math.exp(-2 * matrix(theta, fields, LOG_DEVIATIONS)[k, j])
            for i in range(0, length, WIDTH):
                at_lower, at_upper, interior = _classify_cells(load(columns, (j, i)), lower, upper)
                offsets = load(scratch, (j, i)) - mean
                total = load(joint, (k, i)) + load(log_jacobians, i)
                total = fma(interior, fma(offsets * factor, offsets, log_masses[INTERIOR, k, j]), total)
                total = fma(at_lower, log_masses[LOWER, k, j], total)
                store(joint, (k, i), fma(at_upper, log_masses[UPPER, k, j], total))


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
    bounds = matrix(theta, fields, BOUNDS)
    totals = cube(statistics, fields, TOTALS)
    for j in range(len(columns)):
        for k in range(len(responsibilities)):
            lower = upper = between = total = squares = broadcast(0.0)
            for i in range(0, length, WIDTH):
                weights = load(responsibilities, (k, i))
                scores = load(scratch, (j, i))
                cells = _classify_cells(load(columns, (j, i)), bounds[LOWER, j], bounds[UPPER, j])
                lower = fma(weights, cells[LOWER], lower)
                upper = fma(weights, cells[UPPER], upper)
                between = fma(weights, cells[INTERIOR], between)
                total = fma(weights, scores, total)
                squares = fma(weights * scores, scores, squares)
            totals[LOWER, k, j] += lane_sum(lower)
            totals[UPPER, k, j] += lane_sum(upper)
            totals[INTERIOR, k, j] += lane_sum(between)
            totals[SUM, k, j] += lane_sum(total)
            totals[SQUARES, k, j] += lane_sum(squares)


@device
@borrowing
def _get_limits(fields: IntMatrix, theta: Vector, j: int) -> tuple[float, float]:
    """The standardized values at which t is clipped."""
    if vector(theta, fields, FORM)[0] == TWO_PART:
        return -math.inf, math.inf
    bounds = matrix(theta, fields, BOUNDS)
    center, scale = vector(theta, fields, CENTERS)[j], vector(theta, fields, SCALES)[j]
    return (bounds[LOWER, j] - center) / scale, (bounds[UPPER, j] - center) / scale


@device
@borrowing
def _split_masses(
    totals: Vector, limits: tuple[float, float], delta: float, gamma: float, out: OutVector
) -> None:
    """Put into `out` the weight at each bound that is due to clipping, at the optimal extra masses.

    The weight W that t decides solves W = interior + Σ min(weight at a bound, W × tail beyond it). The right side
    is the smallest of four linear functions, so W is the smallest of their fixed points.
    """
    lower_tail = math.exp(log_normal_cdf(gamma * limits[LOWER] - delta))
    upper_tail = math.exp(log_normal_cdf(delta - gamma * limits[UPPER]))
    weight = min(
        totals[INTERIOR] + totals[LOWER] + totals[UPPER],
        (totals[INTERIOR] + totals[LOWER]) / max(1 - upper_tail, _MIN_MASS),
        (totals[INTERIOR] + totals[UPPER]) / max(1 - lower_tail, _MIN_MASS),
        totals[INTERIOR] / max(1 - lower_tail - upper_tail, _MIN_MASS),
    )
    out[LOWER] = min(totals[LOWER], weight * lower_tail)
    out[UPPER] = min(totals[UPPER], weight * upper_tail)


@device
@borrowing
def _evaluate_tobit(
    totals: Vector, limits: tuple[float, float], delta: float, gamma: float
) -> tuple[float, float, float, float, float, float]:
    """The log-likelihood, its gradient in δ = μ/σ and γ = 1/σ, and its negative Hessian (δδ, δγ, γγ).

    It is concave in these parameters (Olsen 1978).
    """
    count, total, squares = totals[INTERIOR], totals[SUM], totals[SQUARES]
    by_delta = gamma * total - count * delta
    residual = delta * total - gamma * squares
    value = count * math.log(gamma) + 0.5 * (delta * by_delta + gamma * residual)
    by_gamma = count / gamma + residual
    delta_delta = count
    delta_gamma = -total
    gamma_gamma = count / gamma**2 + squares
    for side in range(2):
        if totals[side] > 0:
            sign = 1.0 if side == LOWER else -1.0
            z = sign * (gamma * limits[side] - delta)
            log_tail = log_normal_cdf(z)
            hazard = math.exp(-0.5 * z * z - HALF_LOG_TWO_PI - log_tail)
            curvature = totals[side] * min(max(hazard * (z + hazard), 0.0), 1.0)
            value += totals[side] * log_tail
            by_delta -= totals[side] * sign * hazard
            by_gamma += totals[side] * sign * hazard * limits[side]
            delta_delta += curvature
            delta_gamma -= curvature * limits[side]
            gamma_gamma += curvature * limits[side] ** 2
    return value, by_delta, by_gamma, delta_delta + _RIDGE, delta_gamma, gamma_gamma


@device
@borrowing
def _take_newton_step(
    totals: Matrix, limits: tuple[float, float], deltas: OutVector, gamma: float, steps: OutMatrix
) -> tuple[float, bool]:
    """Update the `deltas` of components that share `gamma`. Returns the new γ, and whether they have converged."""
    value = gradient = curvature = interior_count = count = gain = 0.0
    for k in range(len(deltas)):
        term, by_delta, by_gamma, delta_delta, delta_gamma, gamma_gamma = _evaluate_tobit(
            totals[k], limits, deltas[k], gamma
        )
        # The step in δ is steps[k, 0] less steps[k, 1] times that in γ, which leaves one equation for γ.
        steps[k, 0] = by_delta / delta_delta
        steps[k, 1] = delta_gamma / delta_delta
        value += term
        gain += by_delta * steps[k, 0]
        gradient += by_gamma - delta_gamma * steps[k, 0]
        curvature += gamma_gamma - delta_gamma * steps[k, 1]
        interior_count += totals[k, INTERIOR]
        count += totals[k, INTERIOR] + totals[k, LOWER] + totals[k, UPPER]
    gamma_step = gradient / curvature if interior_count >= _MIN_INTERIOR_COUNT and curvature > 0 else 0.0
    if not gain + gradient * gamma_step > _NEWTON_TOLERANCE * count:
        return gamma, True
    for k in range(len(deltas)):
        steps[k, 0] -= steps[k, 1] * gamma_step
    fraction = 1.0
    for _ in range(_MAX_HALVINGS):
        new_gamma = gamma + fraction * gamma_step
        new_value = 0.0
        for k in range(len(deltas)):
            new_value += _evaluate_tobit(totals[k], limits, deltas[k] + fraction * steps[k, 0], new_gamma)[0]
        if new_value >= value:  # false for NaN, as from a negative γ
            for k in range(len(deltas)):
                deltas[k] += fraction * steps[k, 0]
            return new_gamma, False
        fraction /= 2
    return gamma, True


@kernel
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    """Alternate the exact extra masses with a Newton step of the tobit model for the remaining weight."""
    means = matrix(theta, fields, MEANS)
    log_deviations = matrix(theta, fields, LOG_DEVIATIONS)
    has_extra_masses = vector(theta, fields, FORM)[0] != TOBIT
    n_sharing = len(counts) if vector(theta, fields, IS_SHARED)[0] else 1
    totals = np.empty((n_sharing, SQUARES + 1))
    tobit_totals = np.empty((n_sharing, SQUARES + 1))
    deltas = np.empty(n_sharing)
    steps = np.empty((n_sharing, 2))
    for j in range(means.shape[1]):
        limits = _get_limits(fields, theta, j)
        for first in range(0, len(counts), n_sharing):
            gamma = math.exp(-log_deviations[first, j])
            for k in range(n_sharing):
                deltas[k] = means[first + k, j] * gamma
                for index in range(SQUARES + 1):
                    totals[k, index] = tobit_totals[k, index] = cube(statistics, fields, TOTALS)[
                        index, first + k, j
                    ]
            for step in range(_MAX_NEWTON_STEPS + 1):
                for k in range(n_sharing if has_extra_masses else 0):
                    _split_masses(totals[k], limits, deltas[k], gamma, tobit_totals[k])
                if step < _MAX_NEWTON_STEPS:
                    gamma, has_converged = _take_newton_step(tobit_totals, limits, deltas, gamma, steps)
                    if has_converged:
                        break
            for k in range(n_sharing):
                means[first + k, j] = deltas[k] / gamma
                log_deviations[first + k, j] = -math.log(gamma)
                count = max(totals[k, LOWER] + totals[k, UPPER] + totals[k, INTERIOR], 1e-300)
                for side in range(2):
                    extra_mass = (totals[k, side] - tobit_totals[k, side]) / count
                    cube(theta, fields, EXTRA_MASSES)[side, first + k, j] = extra_mass


@device
@borrowing
def _compute_min_deviation(fields: IntMatrix, theta: Vector, j: int, mean: float) -> float:
    """The standard deviation of t near `mean` that is due to the rounding of x. Below it a component has collapsed."""
    bounds = matrix(theta, fields, BOUNDS)
    scale = vector(theta, fields, SCALES)[j]
    has_lower, has_upper = math.isfinite(bounds[LOWER, j]), math.isfinite(bounds[UPPER, j])
    slope = 1.0  # dt/dx
    if vector(theta, fields, FORM)[0] == TWO_PART and (has_lower or has_upper):
        t = vector(theta, fields, CENTERS)[j] + scale * mean
        if has_lower and has_upper:
            slope = 2 * (1 + math.cosh(t)) / (bounds[UPPER, j] - bounds[LOWER, j])
        else:
            slope = math.exp(-t if has_lower else t)
    deviation = vector(theta, fields, ROUNDING_ERRORS)[j] * slope / scale
    return min(max(deviation, _MIN_DEVIATION), _MAX_ROUNDING_DEVIATION)


@kernel
@borrowing
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    means = matrix(theta, fields, MEANS)
    extra_masses = cube(theta, fields, EXTRA_MASSES)
    log_masses = cube(theta, fields, LOG_MASSES)
    for j in range(means.shape[1]):
        limits = _get_limits(fields, theta, j)
        for k in range(means.shape[0]):
            deviation = math.exp(matrix(theta, fields, LOG_DEVIATIONS)[k, j])
            min_deviation = _compute_min_deviation(fields, theta, j, means[k, j])
            if not (min_deviation < deviation < math.inf and math.isfinite(means[k, j])):
                return math.nan
            share = 1 - max(extra_masses[LOWER, k, j], 0.0) - max(extra_masses[UPPER, k, j], 0.0)
            if share < -1e-12:
                return math.nan
            log_share = math.log(max(share, _MIN_MASS))
            log_scale = math.log(deviation * vector(theta, fields, SCALES)[j])
            log_masses[INTERIOR, k, j] = log_share - log_scale - HALF_LOG_TWO_PI
            for side in range(2):
                z = (limits[side] - means[k, j]) / (deviation if side == LOWER else -deviation)
                log_mass = log_share + log_normal_cdf(z)
                if vector(theta, fields, FORM)[0] != TOBIT:
                    log_mass = log_add_exp(log_mass, math.log(max(extra_masses[side, k, j], _MIN_MASS)))
                log_masses[side, k, j] = max(log_mass, -1e300)  # it is multiplied by 0 for other cells
    return 0.0
