"""Gaussian components: their log-density and sufficient statistics. `covariance` has the M-step.

Covariances, whitenings and products have the shape K×p×p, or K×1×p where the model is diagonal.
"""

import math

import numpy as np

from mixtura.kernels.engine.parts import cube, matrix, vector
from mixtura.kernels.matrices import assign_scaled, whiten
from mixtura.kernels.products import add_lower_triangle
from mixtura.kernels.simd import STRIP, Lanes, broadcast_strip, fma, item, lane_sum, load_strip, store
from mixtura.runtime.arrays import Cube, Floats, IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, inline, kernel

MEANS, COVARIANCES, WHITENINGS, OFFSETS, CONSTANTS, FLOORS, LETTERS, SUMS, PRODUCTS = range(9)
N_FIELDS = 9

# LETTERS holds the model's volume, shape and orientation, each as one of these.
IDENTITY, EQUAL, VARYING = range(3)

# A column that the others predict to within this fraction of its variance is lost in rounding.
_SINGULAR = 1e-13


@inline
@borrowing
def compute_squared_distances(whitenings: Cube, offsets: Matrix, columns: Matrix, k: int, i: int) -> Lanes:
    """|Wx - Wμ|² of the strip of rows from i on, with W the whitening of component k."""
    p = len(columns)
    squares = broadcast_strip(0.0)
    # An odd first row of W has only its diagonal entry. The others go in pairs, which share loads.
    n_unpaired = p if whitenings.shape[1] == 1 else p % 2
    for a in range(n_unpaired):
        z = fma(load_strip(columns, (a, i)), item(whitenings, (k, 0, a)), item(offsets, (k, a)))
        squares = fma(z, z, squares)
    for a in range(n_unpaired, p, 2):
        y = broadcast_strip(item(offsets, (k, a)))
        z = fma(
            load_strip(columns, (a + 1, i)), item(whitenings, (k, a + 1, a + 1)), item(offsets, (k, a + 1))
        )
        for b in range(a + 1):
            x = load_strip(columns, (b, i))
            y = fma(x, item(whitenings, (k, a, b)), y)
            z = fma(x, item(whitenings, (k, a + 1, b)), z)
        squares = fma(y, y, fma(z, z, squares))
    return squares


@kernel
@borrowing
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """constant - |Wx - Wμ|² / 2, with W the whitening."""
    whitenings = cube(theta, fields, WHITENINGS)
    offsets = matrix(theta, fields, OFFSETS)
    constants = vector(theta, fields, CONSTANTS)
    for k in range(len(joint)):
        for i in range(0, length, STRIP):
            squares = compute_squared_distances(whitenings, offsets, columns, k, i)
            store(joint, (k, i), fma(squares, -0.5, load_strip(joint, (k, i)) + constants[k]))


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
    """Σ r (x - μ) and the lower triangle of Σ r (x - μ) xᵀ, around the current means.

    Raw second moments would cancel for a component that is far from the origin.
    """
    means = matrix(theta, fields, MEANS)
    p = len(columns)
    sums = matrix(statistics, fields, SUMS)
    products = cube(statistics, fields, PRODUCTS)
    diagonal = products.shape[1] == 1
    for k in range(len(means)):
        for a in range(p):
            mean = item(means, (k, a))
            total = square = broadcast_strip(0.0)
            for i in range(0, length, STRIP):
                x = load_strip(columns, (a, i))
                deviation = (x - mean) * load_strip(responsibilities, (k, i))
                if not diagonal:
                    store(scratch, (a, i), deviation)
                total += deviation
                square = fma(deviation, x, square)
            sums[k, a] += lane_sum(total)
            products[k, 0 if diagonal else a, a] += lane_sum(square)
        if not diagonal:
            add_lower_triangle(scratch, columns, products[k], length)


@device
def update_means(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> Floats:
    """The M-step of the means. Returns each component's scatter around its new mean."""
    means = matrix(theta, fields, MEANS)
    sums = matrix(statistics, fields, SUMS)
    products = cube(statistics, fields, PRODUCTS)
    scatter = np.empty(products.shape)
    for k in range(len(means)):
        for a in range(means.shape[1]):
            means[k, a] += sums[k, a] / counts[k]
            if products.shape[1] == 1:
                scatter[k, 0, a] = products[k, 0, a] - sums[k, a] * means[k, a]
                continue
            for b in range(a + 1):
                scatter[k, a, b] = scatter[k, b, a] = products[k, a, b] - sums[k, a] * means[k, b]
    return scatter


@kernel
@borrowing
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    """Factor the covariances. One has collapsed if a column, given the others, varies less than its floor."""
    means = matrix(theta, fields, MEANS)
    covariances = cube(theta, fields, COVARIANCES)
    whitenings = cube(theta, fields, WHITENINGS)
    offsets = matrix(theta, fields, OFFSETS)
    constants = vector(theta, fields, CONSTANTS)
    floors = vector(theta, fields, FLOORS)
    letters = vector(theta, fields, LETTERS)
    p = means.shape[1]
    diagonal = covariances.shape[1] == 1
    shared = max(letters[0], letters[1], letters[2]) < VARYING
    for k in range(len(means)):
        if shared and k > 0:
            assign_scaled(whitenings[k], 1.0, whitenings[0])
            constants[k] = constants[0]
        else:
            constants[k] = -(whiten(covariances[k], whitenings[k]) + p * math.log(2 * math.pi)) / 2
        if not math.isfinite(constants[k]):
            return math.nan
        for a in range(p):
            row = 0 if diagonal else a
            offset = 0.0
            precision = 0.0
            for b in range(a - row, a + 1):
                offset -= whitenings[k, row, b] * means[k, b]
            for b in range(row, whitenings.shape[1]):
                precision += whitenings[k, b, a] ** 2
            offsets[k, a] = offset
            if not precision * max(floors[a], _SINGULAR * covariances[k, row, a]) < 1:
                return math.nan
    return 0.0
