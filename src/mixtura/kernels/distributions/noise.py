"""The uniform noise component (Banfield and Raftery 1993), as a part of the membership model.

It follows the mixing weights, which stay conditional on a row not being noise. It is the only part that sees the
last row of `joint` and of the responsibilities, which is its own. Its columns are those of all distributions.
"""

import math

import numpy as np

from mixtura.kernels.engine.parts import matrix, vector
from mixtura.kernels.simd import STRIP, broadcast_strip, lane_sum, load_strip, store, where
from mixtura.runtime.arrays import IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, kernel

# LOG_WEIGHTS has the logarithms of the WEIGHT and of its complement. COUNT is a statistic.
WEIGHT, LOG_WEIGHTS, DENSITIES, COUNT = range(4)
# DENSITIES has a row for each column: the log-density between LOWER and UPPER, and the log-probability of a value
# at one of those limits. They are infinite unless the column is censored.
LOG_DENSITY, LOG_MASS, LOWER, UPPER = range(4)

_MIN_WEIGHT = 1e-100  # keeps responsibilities above the subnormal numbers


@kernel
@borrowing
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    log_weights = vector(theta, fields, LOG_WEIGHTS)
    densities = matrix(theta, fields, DENSITIES)
    n_components = len(joint) - 1
    for i in range(0, length, STRIP):
        for k in range(n_components):
            store(joint, (k, i), load_strip(joint, (k, i)) + log_weights[1])
        total = broadcast_strip(log_weights[0])
        for a in range(len(columns)):
            x = load_strip(columns, (a, i))
            term = where(x < np.inf, densities[a, LOG_DENSITY], 0.0)  # a missing value integrates to 1
            if densities[a, LOWER] > -np.inf or densities[a, UPPER] < np.inf:
                limit_term = where(x < np.inf, densities[a, LOG_MASS], 0.0)
                term = where(
                    x > densities[a, LOWER], where(x < densities[a, UPPER], term, limit_term), limit_term
                )
            total += term
        store(joint, (n_components, i), total)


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
    count = broadcast_strip(0.0)
    for i in range(0, length, STRIP):
        count += load_strip(responsibilities, (len(responsibilities) - 1, i))
    vector(statistics, fields, COUNT)[0] += lane_sum(count)


@kernel
@borrowing
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    noise_count = vector(statistics, fields, COUNT)[0]
    total = noise_count
    for count in counts:
        total += count
    vector(theta, fields, WEIGHT)[0] = max(noise_count / total, _MIN_WEIGHT)


@kernel
@borrowing
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    weight = vector(theta, fields, WEIGHT)[0]
    if not 0 < weight < 1:
        return math.nan
    log_weights = vector(theta, fields, LOG_WEIGHTS)
    log_weights[0] = math.log(weight)
    log_weights[1] = math.log1p(-weight)
    return 0.0
