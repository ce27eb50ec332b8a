"""The M-step of ordered items: P(answer ≤ c | class k) = logistic(threshold[c] - shift[k]) (McCullagh 1980).

The fields extend those of `items`, whose E-step reads the LOGS that `prepare` derives here. THRESHOLDS has the
rows of its tables: each category's upper threshold, with no use for an item's last. SHIFTS is items × classes.
"""

import math

import numpy as np

from mixtura.kernels.distributions.items import COUNTS, FIRSTS, FLOOR, INERTIA, LOGS
from mixtura.kernels.engine.parts import matrix, vector
from mixtura.kernels.matrices import whiten
from mixtura.runtime.arrays import IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, kernel

THRESHOLDS, SHIFTS = range(COUNTS + 1, COUNTS + 3)

_UNUSED_THRESHOLD = 100.0  # beyond the first or last category that has answers
_MAX_NEWTON_STEPS = 10
_MAX_HALVINGS = 20
_MAX_STEP = 3.0  # far from the optimum the likelihood is nearly linear, and a full step would be huge
_NEWTON_TOLERANCE = 1e-14  # of the predicted gain for each row
_RIDGE = 1e-11  # for each row; adding a constant to all thresholds and shifts changes nothing


@device
def _compute_tails(x: float) -> tuple[float, float]:
    """logistic(x) and 1 - logistic(x), each with full relative accuracy."""
    ratio = math.exp(-abs(x))
    larger = 1 / (1 + ratio)
    return (larger, ratio * larger) if x > 0 else (ratio * larger, larger)


@device
def _compute_probability(previous: tuple[float, float], tails: tuple[float, float]) -> float:
    """The mass between two thresholds, from whichever tails do not cancel."""
    return tails[0] - previous[0] if previous[0] < 0.5 else previous[1] - tails[1]


@device
@borrowing
def _evaluate_item(table: Matrix, x: Vector, gradient: OutVector, information: OutMatrix) -> float:
    """The log-likelihood of a `table` of categories × classes at `x`, which is the thresholds and then the shifts.

    Also writes the gradient, and the lower triangle of the negative Hessian. NaN if the thresholds are not ascending.
    """
    n_thresholds = len(table) - 1
    for i in range(len(x)):
        gradient[i] = 0.0
        for m in range(i + 1):
            information[i, m] = 0.0
    value = 0.0
    for k in range(table.shape[1]):
        shift = n_thresholds + k
        previous = (0.0, 1.0)
        for c in range(len(table)):
            tails = _compute_tails(x[c] - x[shift]) if c < n_thresholds else (1.0, 0.0)
            probability = _compute_probability(previous, tails)
            if not probability > 0:
                return math.nan
            count = table[c, k]
            value += count * math.log(probability)
            # The derivatives of the log-probability in the category's upper and lower threshold.
            upper = tails[0] * tails[1] / probability
            lower = -previous[0] * previous[1] / probability
            upper_upper = count * upper * (upper - tails[1] + tails[0])
            lower_lower = count * lower * (lower - previous[1] + previous[0])
            upper_lower = count * upper * lower
            gradient[shift] -= count * (upper + lower)
            information[shift, shift] += count * (tails[0] * tails[1] + previous[0] * previous[1])
            if c < n_thresholds:
                gradient[c] += count * upper
                information[c, c] += upper_upper
                information[shift, c] -= upper_upper + upper_lower
            if c > 0:
                gradient[c - 1] += count * lower
                information[c - 1, c - 1] += lower_lower
                information[shift, c - 1] -= lower_lower + upper_lower
            if 0 < c < n_thresholds:
                information[c, c - 1] += upper_lower
            previous = tails
    return value


@device
@borrowing
def _solve_step(information: Matrix, gradient: Vector, whitening: OutMatrix, step: OutVector) -> float:
    """Put the Newton step into `step`. Returns twice its predicted gain, or NaN if there is none."""
    if math.isnan(whiten(information, whitening)):
        return math.nan
    gain = 0.0
    for i in range(len(step)):
        step[i] = projection = 0.0
        for m in range(i + 1):
            projection += whitening[i, m] * gradient[m]
        for m in range(i + 1):
            step[m] += whitening[i, m] * projection
        gain += projection**2
    return gain


@device
def _fit_item(table: Matrix, x: OutVector) -> None:
    """Newton's method with step halving, from `x`. The log-likelihood is concave (Pratt 1981)."""
    gradient = np.empty(len(x))
    step = np.empty(len(x))
    trial = np.empty(len(x))
    information = np.empty((len(x), len(x)))
    whitening = np.empty((len(x), len(x)))
    total = table.sum()
    value = _evaluate_item(table, x, gradient, information)
    if math.isnan(value):  # a category had no answers before, so start again from the marginal distribution
        for i in range(len(x)):
            x[i] = math.log(table[: i + 1].sum() / table[i + 1 :].sum()) if i < len(table) - 1 else 0.0
        value = _evaluate_item(table, x, gradient, information)
    for _ in range(_MAX_NEWTON_STEPS):
        for i in range(len(x)):
            information[i, i] += _RIDGE * total
        if not _solve_step(information, gradient, whitening, step) > _NEWTON_TOLERANCE * total:
            return
        fraction = 1.0
        for change in step:
            fraction = min(fraction, _MAX_STEP / abs(change))
        for _ in range(_MAX_HALVINGS):
            for i in range(len(x)):
                trial[i] = x[i] + fraction * step[i]
            new_value = _evaluate_item(table, trial, gradient, information)
            if new_value >= value:
                break
            fraction /= 2
        else:
            return
        value = new_value
        for i in range(len(x)):
            x[i] = trial[i]


@kernel
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    """Fit each item on its categories that have answers. The others get the probability 0."""
    answers = matrix(statistics, fields, COUNTS)
    logs = matrix(theta, fields, LOGS)
    firsts = vector(theta, fields, FIRSTS)
    inertia = vector(theta, fields, INERTIA)
    thresholds = vector(theta, fields, THRESHOLDS)
    shifts = matrix(theta, fields, SHIFTS)
    used = np.empty(len(answers), np.int64)
    for j in range(len(shifts)):
        first, end = int(firsts[j]), int(firsts[j + 1])
        n_used = 0
        for answer in range(first, end):
            if answers[answer].sum() > 0:
                used[n_used] = answer
                n_used += 1
        if n_used == 0:
            continue
        table = np.empty((n_used, len(counts)))
        x = np.empty(n_used - 1 + len(counts))
        for c in range(n_used):
            x[c] = thresholds[used[c]]
            for k in range(len(counts)):
                table[c, k] = answers[used[c], k] + inertia[0] * math.exp(logs[used[c], k])
        for k in range(len(counts)):
            x[n_used - 1 + k] = shifts[j, k]
        _fit_item(table, x)
        for k in range(len(counts)):
            shifts[j, k] = x[n_used - 1 + k]
        for answer in range(first, end):
            thresholds[answer] = -_UNUSED_THRESHOLD if answer < used[0] else _UNUSED_THRESHOLD
        for c in range(n_used - 1):
            for answer in range(used[c], used[c + 1]):
                thresholds[answer] = x[c]
    inertia[0] = FLOOR


@kernel
@borrowing
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    logs = matrix(theta, fields, LOGS)
    firsts = vector(theta, fields, FIRSTS)
    thresholds = vector(theta, fields, THRESHOLDS)
    shifts = matrix(theta, fields, SHIFTS)
    for j in range(len(shifts)):
        first, end = int(firsts[j]), int(firsts[j + 1])
        for k in range(shifts.shape[1]):
            previous = (0.0, 1.0)
            for answer in range(first, end):
                tails = _compute_tails(thresholds[answer] - shifts[j, k]) if answer < end - 1 else (1.0, 0.0)
                probability = _compute_probability(previous, tails)
                if not probability > -FLOOR:
                    return math.nan
                logs[answer, k] = math.log(max(probability, FLOOR))
                previous = tails
    return 0.0
