"""Gaussian components for rows with missing values (NaN), by the likelihood of what is observed.

With the precision Λ = Σ⁻¹, a row's missing values M are, given the rest, normal with the covariance Λ_MM⁻¹ and
a mean x̂_M that solves (Λ(x̂ - μ))_M = 0. The density of the observed values is that of the completed row x̂
times det(2π Λ_MM⁻¹)^½, and the expected scatter is that of x̂ plus Λ_MM⁻¹ (Little and Rubin 2019, ch. 11).

So the kernels for complete rows do most of the work, and no row needs more than a matrix of the size of M.
Those are inverted a strip at a time, for several components and rows, whose patterns need not be the same.
"""

import math

import numpy as np

from mixtura.kernels.distributions.gaussian import (
    CONSTANTS,
    COVARIANCES,
    MEANS,
    N_FIELDS,
    OFFSETS,
    PRODUCTS,
    SUMS,
    WHITENINGS,
)
from mixtura.kernels.distributions.gaussian import accumulate as accumulate_complete
from mixtura.kernels.distributions.gaussian import log_density as log_density_complete
from mixtura.kernels.distributions.gaussian import prepare as prepare_complete
from mixtura.kernels.distributions.missing_blocks import (
    CELLS,
    COLUMNS,
    LOG_TWO_PI,
    add_conditional_covariances,
    estimate_missing_values,
    fill_missing_values,
    index_missing_values,
    split_scratch,
)
from mixtura.kernels.distributions.shrinkage import prepare_covariances
from mixtura.kernels.engine.parts import TILE, cube, matrix
from mixtura.kernels.simd import (
    STRIP,
    broadcast_strip,
    fma,
    lane_sum,
    load_strip,
    store,
    where,
)
from mixtura.runtime.arrays import (
    IntMatrix,
    Matrix,
    OutCube,
    OutMatrix,
    OutVector,
    Vector,
)
from mixtura.runtime.jit import borrowing, device, inline, kernel

# A field past those of any Gaussian part. PRECISIONS[a, b, k] is component k's Λ_ab, with (Λμ)_a at b = p, and
# padding rows for vector loads. For a diagonal model, PRECISIONS[0, k, a] is column a's log-constant.
PRECISIONS = 20


@device
def _derive_precisions(fields: IntMatrix, theta: OutVector) -> None:
    whitenings = cube(theta, fields, WHITENINGS)
    means = matrix(theta, fields, MEANS)
    precisions = cube(theta, fields, PRECISIONS)
    p = means.shape[1]
    for k in range(len(means)):
        if whitenings.shape[1] == 1:
            for a in range(p):
                precisions[0, k, a] = math.log(whitenings[k, 0, a]) - LOG_TWO_PI / 2
            continue
        for a in range(p):
            for b in range(a + 1):
                entry = 0.0
                for c in range(a, p):
                    entry += whitenings[k, np.uint64(c), a] * whitenings[k, np.uint64(c), b]
                precisions[a, b, k] = precisions[b, a, k] = entry
        for a in range(p):
            entry = 0.0
            for b in range(p):
                entry += precisions[a, b, k] * means[k, b]
            precisions[a, p, k] = entry


@kernel
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    prior = prepare_complete(fields, theta)
    _derive_precisions(fields, theta)
    return prior


@kernel
def prepare_shrunken(fields: IntMatrix, theta: OutVector) -> float:
    prior = prepare_covariances(fields, theta)
    _derive_precisions(fields, theta)
    return prior


@kernel
@borrowing
def log_density_diagonal(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    whitenings = cube(theta, fields, WHITENINGS)
    offsets = matrix(theta, fields, OFFSETS)
    constants = cube(theta, fields, PRECISIONS)
    for k in range(len(joint)):
        for i in range(0, length, STRIP):
            total = load_strip(joint, (k, i))
            for a in range(len(columns)):
                x = load_strip(columns, (a, i))
                z = fma(x, whitenings[k, 0, a], offsets[k, a])
                total += where(x < np.inf, fma(z * -0.5, z, constants[0, k, a]), 0.0)
            store(joint, (k, i), total)


@kernel
@borrowing
def accumulate_diagonal(
    fields: IntMatrix,
    theta: Vector,
    columns: Matrix,
    length: int,
    responsibilities: Matrix,
    scratch: OutMatrix,
    statistics: OutVector,
) -> None:
    accumulate_diagonal_weighted(
        fields, theta, columns, length, responsibilities, responsibilities, statistics
    )


@inline
@borrowing
def accumulate_diagonal_weighted(
    fields: IntMatrix,
    theta: Vector,
    columns: Matrix,
    length: int,
    responsibilities: Matrix,
    row_weights: Matrix,
    statistics: OutVector,
) -> None:
    """Add the observed values by their `row_weights`, and the variances of the others by `responsibilities`."""
    means = matrix(theta, fields, MEANS)
    variances = cube(theta, fields, COVARIANCES)
    sums = matrix(statistics, fields, SUMS)
    products = cube(statistics, fields, PRODUCTS)
    for k in range(len(means)):
        for a in range(len(columns)):
            total = square = broadcast_strip(0.0)
            for i in range(0, length, STRIP):
                x = load_strip(columns, (a, i))
                weights = where(
                    x < np.inf, load_strip(row_weights, (k, i)), load_strip(responsibilities, (k, i))
                )
                deviation = where(x < np.inf, x - means[k, a], 0.0)
                total = fma(weights, deviation, total)
                square = fma(weights, where(x < np.inf, deviation * x, variances[k, 0, a]), square)
            sums[k, a] += lane_sum(total)
            products[k, 0, a] += lane_sum(square)


@device
def _select_component_fields(fields: IntMatrix, k: int) -> IntMatrix:
    """The fields as if there were only component k."""
    component_fields = fields[:N_FIELDS].copy()
    for field in (MEANS, COVARIANCES, WHITENINGS, OFFSETS, CONSTANTS, SUMS, PRODUCTS):
        component_fields[field, 0] += k * component_fields[field, 2] * component_fields[field, 3]
        component_fields[field, 1] = 1
    return component_fields


@kernel
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    completed, index, estimates, n_used_rows = split_scratch(scratch, len(joint), len(columns))
    index_missing_values(columns, length, completed, index)
    estimate_missing_values(cube(theta, fields, PRECISIONS), completed, index, estimates, joint)
    for k in range(len(joint)):
        fill_missing_values(index[CELLS], estimates[k], completed.reshape(completed.size))
        component_fields = _select_component_fields(fields, k)
        log_density_complete(
            component_fields, theta, completed, length, joint[k : k + 1], scratch[n_used_rows:]
        )


@kernel
def accumulate(
    fields: IntMatrix,
    theta: Vector,
    columns: Matrix,
    length: int,
    responsibilities: Matrix,
    scratch: OutMatrix,
    statistics: OutVector,
) -> None:
    accumulate_weighted(
        fields, theta, columns, length, responsibilities, responsibilities, scratch, statistics
    )


@inline
def accumulate_weighted(
    fields: IntMatrix,
    theta: Vector,
    columns: Matrix,
    length: int,
    responsibilities: Matrix,
    row_weights: Matrix,
    scratch: OutMatrix,
    statistics: OutVector,
) -> None:
    """Add the completed rows by their `row_weights`, and their conditional covariances by `responsibilities`."""
    n_components = len(responsibilities)
    p = len(columns)
    completed, index, estimates, n_used_rows = split_scratch(scratch, n_components, p)
    for k in range(n_components):
        fill_missing_values(index[CELLS], estimates[k], completed.reshape(completed.size))
        component_fields = _select_component_fields(fields, k)
        weights = row_weights[k : k + 1]
        accumulate_complete(
            component_fields, theta, completed, length, weights, scratch[n_used_rows:], statistics
        )
    add_conditional_covariances(
        cube(theta, fields, PRECISIONS), index, responsibilities, cube(statistics, fields, PRODUCTS)
    )


@kernel
def impute(
    fields: IntMatrix, theta: Vector, probabilities: Matrix, scratch: OutMatrix, tiles: OutCube
) -> None:
    """Replace each missing value by its mean under the components, which have `probabilities` (K × padded rows)."""
    n_components = len(probabilities)
    p = tiles.shape[1] - 1
    completed, index, estimates, _ = split_scratch(scratch, n_components, p)
    unused = np.zeros((n_components, TILE))
    cells = index[CELLS]
    for t in range(len(tiles)):
        index_missing_values(tiles[t, :p], np.int64(TILE), completed, index)
        estimate_missing_values(cube(theta, fields, PRECISIONS), completed, index, estimates, unused)
        for entry in range(len(cells)):
            if cells[entry] < 0:
                break
            i = cells[entry] % TILE
            mean = 0.0
            for k in range(n_components):
                mean += probabilities[k, t * TILE + i] * estimates[k, entry]
            tiles[t, index[COLUMNS, entry], i] = mean
