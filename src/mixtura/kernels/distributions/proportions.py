"""The mixing weights, as the first part of every family."""

import math

from mixtura.kernels.engine.parts import vector
from mixtura.kernels.simd import STRIP, broadcast_strip, store
from mixtura.runtime.arrays import IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, kernel

WEIGHTS, LOG_WEIGHTS = range(2)


@kernel
@borrowing
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """Sets `joint`, to which the other parts then add."""
    log_weights = vector(theta, fields, LOG_WEIGHTS)
    for k in range(len(joint)):
        for i in range(0, length, STRIP):
            store(joint, (k, i), broadcast_strip(log_weights[k]))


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
    """The counts are all that the weights need, and `compute_statistics` sums those for every part."""


@kernel
@borrowing
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    weights = vector(theta, fields, WEIGHTS)
    total = 0.0
    for count in counts:
        total += count
    for k in range(len(counts)):
        weights[k] = counts[k] / total


@kernel
@borrowing
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    weights = vector(theta, fields, WEIGHTS)
    log_weights = vector(theta, fields, LOG_WEIGHTS)
    for k in range(len(weights)):
        if not weights[k] >= 0:
            return math.nan
        log_weights[k] = math.log(weights[k])
    return 0.0
