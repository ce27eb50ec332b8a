"""The probability that a point of one Gaussian component has a higher weighted density under another.

In a basis that diagonalises both covariances, the log ratio Q of the two weighted densities has the cumulant
generating function

    K(u) = offset·u - ½ Σ [log(1 - g·u) + d·u(1 - u) / (1 - g·u)]

with, on each axis, the ratio λ of the point's own variance to the other's, the gap g = 1 - λ, and the squared
distance d of the means in the other's units. P(Q > 0) is ∫ exp K(u) / (2πi·u) du along any path that rises
through the real axis between 0 and the first singularity; left of 0 the same integral is -P(Q < 0).

The path here is a hyperbola through the saddle point of the integrand. Nothing cancels there, so the error is
relative however small the tail, and the trapezoid rule converges geometrically (Trefethen and Weideman 2014).
"""

import math

import numpy as np

from mixtura.kernels.simd import (
    WIDTH,
    Lanes,
    broadcast,
    exp,
    lane_max,
    lane_min,
    lane_sum,
    load,
    minimum,
    nearest_integer,
    sqrt,
)
from mixtura.runtime.arrays import IntMatrix, Matrix, OutMatrix, Vector
from mixtura.runtime.jit import device, kernel

# Rows of the work array. The last two hold α and β of `_integrate_contour`.
WORK_ROWS = 5
_RATIO, _GAP, _DISTANCE, _POLE, _CURVATURE = range(WORK_ROWS)

# A normal term decays within π/4 of the vertical, and a tilt of half that leaves the widest margin.
_SINE = math.sin(math.pi / 8)
_COSINE = math.cos(math.pi / 8)
_RADIUS = 1.5  # in widths of the saddle, from which every singularity keeps at least 0.7
_FIRST_STEP = 0.1
_LAST_STEP = 0.001
# Halving would reuse nodes, but nested rules alias a weak, fast oscillation alike and agree on a wrong sum.
_REFINEMENT = 0.73
_RELATIVE_TOLERANCE = 1e-11
_NEGLIGIBLE = 1e-13
_GROWTH_LIMIT = 8.0
_MAX_SADDLE = 1e140
_LANE_NUMBERS = np.arange(float(WIDTH))


@device
def _compute_cosine_sine(angle: Lanes) -> tuple[Lanes, Lanes]:
    """The series of exp(i·angle / 4) on the principal turn, squared twice."""
    turns = angle * (0.5 / math.pi)
    quarter = (turns - nearest_integer(turns)) * (math.pi / 2)
    real, imaginary = broadcast(1.0), broadcast(0.0)
    for degree in range(15, 0, -1):
        term = quarter * (1 / degree)
        real, imaginary = 1.0 - imaginary * term, real * term
    for _ in range(2):
        real, imaginary = real * real - imaginary * imaginary, 2.0 * real * imaginary
    return real, imaginary


@device
def _integrate_contour(work: OutMatrix, drift: float, pole: float, tilt: float, step: float) -> float:
    """Im ∫ exp(drift·w + Σ βw² / (1 - αw)) / ((1 + pole·w) Π √(1 - αw)) dw, by the trapezoid rule.

    The path is w = x + iy = tilt·(cosh t - 1) + i·cos(π/8)·sinh t, for t ≥ 0.
    The result is NaN if the integrand grows on this side.
    """
    total = broadcast(-_COSINE / 2 / WIDTH)  # the node at t = 0 counts half
    t = load(_LANE_NUMBERS, 0) * step
    while True:
        rising = exp(t) * 0.5
        falling = 0.25 / rising
        cosh, sinh = rising + falling, rising - falling
        x, y = tilt * (cosh - 1.0), _COSINE * sinh

        # The factor starts as (dw/dt) / (1 + pole·w), and gathers each principal root on its own branch.
        re, im = 1.0 + pole * x, pole * y
        inverse = 1.0 / (re * re + im * im)
        dx, dy = tilt * sinh * inverse, _COSINE * cosh * inverse
        factor_re, factor_im = dx * re + dy * im, dy * re - dx * im
        sum_re = sum_im = broadcast(0.0)
        for axis in range(work.shape[1]):
            re, im = 1.0 - work[_POLE, axis] * x, work[_POLE, axis] * y  # the conjugate of 1 - αw
            norm = re * re + im * im
            bisector = sqrt(norm) + re
            inverse = 1.0 / sqrt(2.0 * norm * bisector)
            coefficient = 2 * work[_CURVATURE, axis] * bisector * inverse * inverse
            sum_re, sum_im = sum_re + coefficient * re, sum_im + coefficient * im
            re, im = bisector * inverse, im * inverse
            factor_re, factor_im = factor_re * re - factor_im * im, factor_re * im + factor_im * re

        re, im = drift + x * sum_re - y * sum_im, x * sum_im + y * sum_re
        size = exp(minimum(x * re - y * im, 700.0))
        cosine, sine = _compute_cosine_sine(x * im + y * re)
        factor_re, factor_im = size * factor_re, size * factor_im
        total += factor_re * sine + factor_im * cosine

        norm = factor_re * factor_re + factor_im * factor_im
        if not lane_max(norm) < _GROWTH_LIMIT**2:
            return math.nan
        if lane_min(norm) < _NEGLIGIBLE**2:
            return step * lane_sum(total)
        t = t + WIDTH * step


@device
def _expand_cumulant(work: OutMatrix, offset: float, u: float) -> tuple[float, float, float]:
    """Write K(u + w) - K(u) as drift·w + Σ [βw² / (1 - αw) - ½ log(1 - αw)]. Returns the drift, K′ and K″."""
    drift = offset
    poles = 0.0
    second = 0.0
    for axis in range(work.shape[1]):
        inverse = 1 / (1 - work[_GAP, axis] * u)
        pole = work[_GAP, axis] * inverse
        half_distance = work[_DISTANCE, axis] * inverse / 2
        curvature = half_distance * (work[_RATIO, axis] * inverse) * inverse
        work[_POLE, axis], work[_CURVATURE, axis] = pole, curvature
        drift -= half_distance * ((1 - u) * inverse - u)
        poles += pole
        second += pole * pole / 2 + 2 * curvature
    return drift, drift + poles / 2, second


@device
def _compute_upper_tail(work: OutMatrix, offset: float, log_floor: float) -> float:
    """P(Q > 0). The smaller tail is integrated, or taken as 0 if it is provably below exp(log_floor)."""
    drift, first, second = _expand_cumulant(work, offset, 0.0)
    side = -1.0 if first > 0 else 1.0
    if second < _MAX_SADDLE**-2:  # the components differ in weight at most, and a tie is split
        return 0.5 if abs(first) * _MAX_SADDLE < 1 else (1 - side) / 2

    # The saddle is at u = side·saddle, where K′(u) = 1/u. Each step solves that with K′ taken as linear.
    low = 0.0
    high = _MAX_SADDLE
    saddle = 0.0
    for axis in range(work.shape[1]):
        if side * work[_GAP, axis] * high > 1:
            high = side / work[_GAP, axis]
    converged = False
    for _ in range(1000):
        linear = side * first - second * saddle
        root = math.sqrt(linear * linear + 4 * second)
        saddle = 2 / (root + linear) if linear > 0 else (root - linear) / (2 * second)
        if not low < saddle < high:
            saddle = (low + high) / 2 if high < 8 * low or low == 0 else math.sqrt(low * high)
        drift, first, second = _expand_cumulant(work, offset, side * saddle)
        excess = side * first * saddle - 1
        converged = excess * excess < 0.01 * (second * saddle * saddle + 1)
        if converged or high - low < 1e-15 * high:
            break
        low, high = (low, saddle) if excess > 0 else (saddle, high)

    u = side * saddle
    log_bound = offset * u  # K(u), which is Chernoff's bound on the tail
    radius = _RADIUS * saddle / math.sqrt(second * saddle * saddle + 1)
    far_drift = drift
    for axis in range(work.shape[1]):
        shift = -work[_GAP, axis] * u
        log_bound -= (math.log1p(shift) + work[_DISTANCE, axis] * u * ((1 - u) / (1 + shift))) / 2
        # An axis with a larger β has damped the integrand to 0 before its term turns linear in w.
        if work[_CURVATURE, axis] < 30 * work[_POLE, axis] * work[_POLE, axis]:
            far_drift -= work[_CURVATURE, axis] / work[_POLE, axis]
        work[_POLE, axis] *= radius
        work[_CURVATURE, axis] *= radius * radius
    if not (converged and log_bound > log_floor):  # without a saddle, Q never reaches 0
        return (1 - side) / 2

    tilt = -_SINE if far_drift > 0 else _SINE
    step = _FIRST_STEP
    previous_integral = math.inf
    while True:
        integral = _integrate_contour(work, drift * radius, radius / u, tilt, step)
        if abs(integral - previous_integral) < _RELATIVE_TOLERANCE * integral or step < _LAST_STEP:
            return (1 - side) / 2 + math.exp(log_bound) * integral * radius / (u * math.pi)
        if math.isnan(integral):
            tilt = -tilt
        step = step * _REFINEMENT
        previous_integral = integral


@kernel
def compute_misassignment(
    pairs: IntMatrix,
    offsets: Vector,
    ratios: Matrix,
    gaps: Matrix,
    distances: Matrix,
    precision: float,
    log_floor: float,
    work: OutMatrix,
    matrix: OutMatrix,
) -> None:
    """Fill matrix[i, j] and matrix[j, i] for each row (i, j) of `pairs`, with covariances over `precision`.

    The other arrays describe a point of i, one row per pair. `work` is WORK_ROWS × axes.
    """
    for pair in range(pairs.shape[0]):
        for direction in range(2):
            sign = 1.0 - 2 * direction
            for axis in range(work.shape[1]):
                unit = 1 / ratios[pair, axis] if direction else 1.0
                work[_RATIO, axis] = unit if direction else ratios[pair, axis]
                work[_GAP, axis] = sign * unit * gaps[pair, axis]
                work[_DISTANCE, axis] = precision * unit * distances[pair, axis]
            matrix[pairs[pair, direction], pairs[pair, 1 - direction]] = _compute_upper_tail(
                work, sign * offsets[pair], log_floor
            )
