"""Membership as a multinomial logit of covariates (Dayton and Macready 1988).

The part follows the mixing weights and replaces their log-probabilities, so those only record each component's
share. Its columns are an orthonormal design matrix that includes the intercept. The M-step is one Newton step.
"""

import numpy as np

from mixtura.kernels.engine.parts import matrix, vector
from mixtura.kernels.matrices import invert
from mixtura.kernels.simd import STRIP, broadcast_strip, exp, fma, lane_sum, load_strip, log, maximum, store
from mixtura.runtime.arrays import IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, kernel

# COEFFICIENTS has a row for each component but the first, whose linear predictor is 0. The statistics GRADIENT and
# INFORMATION (its lower triangle) list them row by row.
COEFFICIENTS, GRADIENT, INFORMATION = range(3)
N_WORK_ROWS = 2  # of scratch, after the K rows of probabilities

_RIDGE = 1e-10  # per row: the information is singular where a covariate separates the components
_MAX_STEP = 2.0  # in any coefficient, since a Newton step overshoots where a probability is near 0 or 1


@kernel
@borrowing
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """Sets `joint`, and leaves the probability of each component in `scratch`."""
    coefficients = matrix(theta, fields, COEFFICIENTS)
    for i in range(0, length, STRIP):
        max_predictor = broadcast_strip(0.0)
        store(joint, (0, i), max_predictor)
        for k in range(1, len(joint)):
            predictor = broadcast_strip(0.0)
            for a in range(len(columns)):
                predictor = fma(load_strip(columns, (a, i)), coefficients[k - 1, a], predictor)
            store(joint, (k, i), predictor)
            max_predictor = maximum(max_predictor, predictor)
        total = broadcast_strip(0.0)
        for k in range(len(joint)):
            relative = exp(load_strip(joint, (k, i)) - max_predictor)
            store(scratch, (k, i), relative)
            total += relative
        log_total = max_predictor + log(total)
        factor = 1.0 / total
        for k in range(len(joint)):
            store(joint, (k, i), load_strip(joint, (k, i)) - log_total)
            store(scratch, (k, i), load_strip(scratch, (k, i)) * factor)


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
    """With w = Σₖ rₖ: the gradient Σ (rₖ - w pₖ) x, and the information Σ w pₖ (δₖₘ - pₘ) x xᵀ."""
    gradient = vector(statistics, fields, GRADIENT)
    information = matrix(statistics, fields, INFORMATION)
    n_components = len(responsibilities)
    n_terms = len(columns)
    weight_row = n_components
    product_row = n_components + 1
    for i in range(0, length, STRIP):
        weights = broadcast_strip(0.0)
        for k in range(n_components):
            weights += load_strip(responsibilities, (k, i))
        store(scratch, (weight_row, i), weights)
    for k in range(1, n_components):
        for a in range(n_terms):
            row = (k - 1) * n_terms + a
            total = broadcast_strip(0.0)
            for i in range(0, length, STRIP):
                expected = load_strip(scratch, (weight_row, i)) * load_strip(scratch, (k, i))
                x = load_strip(columns, (a, i))
                total = fma(load_strip(responsibilities, (k, i)) - expected, x, total)
                store(scratch, (product_row, i), expected * x)
            gradient[row] += lane_sum(total)
            for m in range(1, k + 1):
                indicator = 1.0 if m == k else 0.0
                for b in range(a + 1):  # each block is symmetric
                    total = broadcast_strip(0.0)
                    for i in range(0, length, STRIP):
                        factor = (indicator - load_strip(scratch, (m, i))) * load_strip(columns, (b, i))
                        total = fma(load_strip(scratch, (product_row, i)), factor, total)
                    entry = lane_sum(total)
                    information[row, (m - 1) * n_terms + b] += entry
                    if m < k and b < a:
                        information[(k - 1) * n_terms + b, (m - 1) * n_terms + a] += entry


@kernel
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    coefficients = matrix(theta, fields, COEFFICIENTS)
    gradient = vector(statistics, fields, GRADIENT)
    information = matrix(statistics, fields, INFORMATION)
    size = len(gradient)
    ridge = 0.0
    for count in counts:
        ridge += _RIDGE * count
    regularized = np.empty((size, size))
    inverse = np.empty((size, size))
    for j in range(size):
        for m in range(j + 1):
            regularized[j, m] = information[j, m]
        regularized[j, j] += ridge
    if size == 0 or not invert(regularized, inverse) > -np.inf:
        return
    step = np.empty(size)
    max_step = _MAX_STEP
    for j in range(size):
        entry = 0.0
        for m in range(size):
            entry += inverse[j, m] * gradient[m]
        step[j] = entry
        max_step = max(max_step, abs(entry))
    n_terms = coefficients.shape[1]
    for k in range(len(coefficients)):
        for a in range(n_terms):
            coefficients[k, a] += step[k * n_terms + a] * (_MAX_STEP / max_step)
