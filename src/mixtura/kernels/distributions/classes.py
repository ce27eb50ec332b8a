"""Known classes as a part without parameters: a labelled row can belong only to its class's components.

The part's one column holds the class counted from 1, or 0 for a row without a label.
`linear_rule` assigns rows to classes that share a covariance.
"""

import numpy as np

from mixtura.kernels.engine.parts import vector
from mixtura.kernels.simd import (
    STRIP,
    absolute,
    broadcast_strip,
    fma,
    item,
    lane_sum,
    load_strip,
    maximum,
    store,
    where,
)
from mixtura.runtime.arrays import IntMatrix, IntVector, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, kernel

COMPONENT_CLASSES = 0  # the class of each component, counted from 1


@kernel
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    component_classes = vector(theta, fields, COMPONENT_CLASSES)
    for k in range(len(joint)):
        for i in range(0, length, STRIP):
            label = load_strip(columns, (0, i))
            other = label * absolute(label - component_classes[k]) > 0.5
            store(joint, (k, i), where(other, -np.inf, load_strip(joint, (k, i))))


@kernel
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    """The components' classes are fixed."""


@kernel
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    return 0.0


@kernel
@borrowing
def linear_rule(
    values: Matrix,
    columns: IntVector,
    center: Vector,
    slopes: Matrix,
    intercepts: Vector,
    strip: OutMatrix,
    codes: OutVector,
) -> bool:
    """The class with the highest slopes · (x - center) + intercept for each row. False if a score is not finite.

    `strip` is work space for STRIP rows, column by column. `codes` is padded to a whole number of strips.
    """
    zero = broadcast_strip(0.0)
    for first in range(0, len(values), STRIP):
        for i in range(STRIP):
            row = min(first + i, len(values) - 1)
            for j in range(len(columns)):
                strip[j, i] = item(values, (row, columns[j])) - center[j]
        max_score = broadcast_strip(-np.inf)
        code = broadcast_strip(0.0)
        for k in range(len(slopes)):
            score = broadcast_strip(intercepts[k])
            for j in range(len(columns)):
                score = fma(load_strip(strip, (j, 0)), item(slopes, (k, j)), score)
            code = where(score > max_score, k, code)
            max_score = maximum(score, max_score)
        zero += max_score - max_score
        store(codes, first, code)
    return lane_sum(zero) == 0
