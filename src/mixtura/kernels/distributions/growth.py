"""Linear mixed models, in which a row holds one subject's sufficient statistics.

In component k a subject's responses are y = Xβₖ + ZLu + e, with u ~ N(0, I) of length q and e ~ N(0, σ²I). The row
holds the lower triangle of the Gram matrix of [Z X y]. Sweeping the first q pivots of that of [ZL X y], with σ² added
to each, leaves for M = σ²I + L'Z'ZL and V = cov(y):

    -M⁻¹    M⁻¹L'Z'[X y]         so that with γ = (-βₖ, 1), E[u] = M⁻¹L'Z'[X y]γ, cov(u) = σ²M⁻¹,
            σ²[X y]'V⁻¹[X y]     and ln|V| = ln|M| + (visits - q) ln σ².

All components share this matrix, so the cost of a subject does not depend on its number of visits.
"""

import math

from mixtura.kernels.distributions.regression import solve_damped, sum_products
from mixtura.kernels.engine.parts import cube, matrix, vector
from mixtura.kernels.matrices import assign_scaled, whiten
from mixtura.kernels.simd import STRIP, Lanes, broadcast_strip, fma, load_strip, log, store
from mixtura.runtime.arrays import IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, inline, kernel

VISITS, CONSTANT, GRAM = range(3)  # the columns of a tile

# LOADINGS is L, and INVERSES holds each component's (σ²X'V⁻¹X)⁻¹ from the last M-step.
COEFFICIENTS, LOADINGS, LOG_VARIANCE, INVERSES = range(4)
WORK_FIXED, STEP_FIXED, WORK_RANDOM, INVERSE_RANDOM, STEP_RANDOM, WHITENING = range(4, 10)
# Sums over the subjects: σ²[X y]'V⁻¹[X y] in each component, E[uu'], E[uu'] ⊗ Z'Z, Z'(y - Xβ)E[u]', and the visits.
PRODUCTS, MOMENTS, KRONECKER, CROSS_PRODUCTS, TOTAL_VISITS = range(10, 15)

_LOG_TWO_PI = math.log(2 * math.pi)
_MIN_LOG_VARIANCE = math.log(1e-12)  # the response is in units of its pooled deviation


@inline
def _get_index(a: int, b: int) -> int:
    """Of an entry of a symmetric matrix in its lower triangle, row by row."""
    high = max(a, b)
    return high * (high + 1) // 2 + min(a, b)


@inline
@borrowing
def _load_entry(rows: Matrix, first: int, a: int, b: int, i: int) -> Lanes:
    return load_strip(rows, (first + _get_index(a, b), i))


@inline
@borrowing
def _compute_residual_product(
    rows: Matrix, first: int, a: int, q: int, coefficients: Vector, i: int
) -> Lanes:
    """Row `a` of a symmetric matrix of [Z X y], times (0, -β, 1)."""
    total = _load_entry(rows, first, a, q + len(coefficients), i)
    for j in range(len(coefficients)):
        total = fma(_load_entry(rows, first, a, q + j, i), -coefficients[j], total)
    return total


@device
@borrowing
def _transform_gram(
    columns: Matrix, loadings: Matrix, variance: float, m: int, i: int, out: OutMatrix
) -> None:
    """The Gram matrix of [ZL X y], with `variance` added to the first q diagonal entries."""
    q = len(loadings)
    for a in range(m):
        for b in range(a + 1):
            if b >= q:
                entry = _load_entry(columns, GRAM, a, b, i)
            else:
                entry = broadcast_strip(variance if a == b else 0.0)
                for d in range(q):
                    if a >= q:
                        entry = fma(_load_entry(columns, GRAM, a, d, i), loadings[d, b], entry)
                    for c in range(q if a < q else 0):
                        entry = fma(
                            _load_entry(columns, GRAM, c, d, i), loadings[c, a] * loadings[d, b], entry
                        )
            store(out, (_get_index(a, b), i), entry)


@device
@borrowing
def _sweep_pivot(entries: OutMatrix, pivot: int, m: int, i: int) -> None:
    """The symmetric sweep operator (Dempster 1969) on a strip of m×m matrices."""
    inverse = 1.0 / _load_entry(entries, 0, pivot, pivot, i)
    for a in range(m):
        factor = _load_entry(entries, 0, a, pivot, i) * inverse
        for b in range(a + 1 if a != pivot else 0):
            if b != pivot:
                entry = _load_entry(entries, 0, a, b, i) - factor * _load_entry(entries, 0, b, pivot, i)
                store(entries, (_get_index(a, b), i), entry)
    for a in range(m):
        store(entries, (_get_index(a, pivot), i), _load_entry(entries, 0, a, pivot, i) * inverse)
    store(entries, (_get_index(pivot, pivot), i), 0.0 - inverse)


@kernel
@borrowing
def log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """Leaves the swept matrix in the first rows of `scratch`."""
    coefficients = matrix(theta, fields, COEFFICIENTS)
    loadings = matrix(theta, fields, LOADINGS)
    log_variance = vector(theta, fields, LOG_VARIANCE)[0]
    variance = math.exp(log_variance)
    q, p = len(loadings), coefficients.shape[1]
    for i in range(0, length, STRIP):
        _transform_gram(columns, loadings, variance, q + p + 1, i, scratch)
        determinant = broadcast_strip(1.0)
        for pivot in range(q):
            determinant *= _load_entry(scratch, 0, pivot, pivot, i) * (1 / variance)
            _sweep_pivot(scratch, pivot, q + p + 1, i)
        normalizer = fma(load_strip(columns, (VISITS, i)), _LOG_TWO_PI + log_variance, log(determinant))
        shared = fma(normalizer, -0.5, load_strip(columns, (CONSTANT, i)))
        for k in range(len(joint)):
            beta = coefficients[k]
            squares = _compute_residual_product(scratch, 0, q + p, q, beta, i)
            for j in range(p):
                squares = fma(_compute_residual_product(scratch, 0, q + j, q, beta, i), -beta[j], squares)
            store(joint, (k, i), load_strip(joint, (k, i)) + fma(squares, -0.5 / variance, shared))


@device
@borrowing
def _average_random_effects(
    coefficients: Matrix, variance: float, q: int, columns: Matrix, shares: Matrix, i: int, scratch: OutMatrix
) -> None:
    """After the swept matrix, put each subject's weighted E[uu'] (q² rows) and Z'(y - Xβ)E[u]' (q² rows)."""
    moments = len(columns) - GRAM
    products = moments + q * q
    effects = products + q * q
    weight = broadcast_strip(0.0)
    for k in range(len(shares)):
        weight += load_strip(shares, (k, i))
    for a in range(q):
        for b in range(q):
            store(scratch, (moments + a * q + b, i), _load_entry(scratch, 0, a, b, i) * weight * -variance)
            store(scratch, (products + a * q + b, i), broadcast_strip(0.0))
    for k in range(len(shares)):
        for a in range(q):
            store(scratch, (effects + a, i), _compute_residual_product(scratch, 0, a, q, coefficients[k], i))
        for a in range(q):
            residual = _compute_residual_product(columns, GRAM, a, q, coefficients[k], i)
            for b in range(q):
                effect = load_strip(scratch, (effects + b, i)) * load_strip(shares, (k, i))
                index = (moments + a * q + b, i)
                store(
                    scratch,
                    index,
                    fma(load_strip(scratch, (effects + a, i)), effect, load_strip(scratch, index)),
                )
                index = (products + a * q + b, i)
                store(scratch, index, fma(residual, effect, load_strip(scratch, index)))


@device
@borrowing
def _sum_row(rows: Matrix, row: int, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += rows[row, i]
    return total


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
    coefficients = matrix(theta, fields, COEFFICIENTS)
    variance = math.exp(vector(theta, fields, LOG_VARIANCE)[0])
    q = len(matrix(theta, fields, LOADINGS))
    products = cube(statistics, fields, PRODUCTS)
    for k in range(len(responsibilities)):
        vector(statistics, fields, TOTAL_VISITS)[0] += sum_products(
            responsibilities, k, columns, VISITS, length
        )
        for a in range(products.shape[1]):
            for b in range(a + 1):
                products[k, a, b] += sum_products(
                    responsibilities, k, scratch, _get_index(q + a, q + b), length
                )
    for i in range(0, length if q else 0, STRIP):
        _average_random_effects(coefficients, variance, q, columns, responsibilities, i, scratch)
    first = len(columns) - GRAM
    for row in range(q * q):  # the entry (row // q, row % q) of L
        matrix(statistics, fields, MOMENTS)[row // q, row % q] += _sum_row(scratch, first + row, length)
        vector(statistics, fields, CROSS_PRODUCTS)[row] += _sum_row(scratch, first + q * q + row, length)
        for other in range(row + 1):
            gram_row = GRAM + _get_index(row // q, other // q)
            moment_row = first + row % q * q + other % q
            matrix(statistics, fields, KRONECKER)[row, other] += sum_products(
                columns, gram_row, scratch, moment_row, length
            )


@device
@borrowing
def _update_loadings(fields: IntMatrix, theta: OutVector, n_subjects: float, statistics: Vector) -> float:
    """Regress y - Xβ on ZLu for all of L, and then whiten u: PX-EM (Liu, Rubin and Wu 1998).

    Plain EM approaches a singular covariance sublinearly. Returns what the random effects add to the residual sum
    of squares beyond γ'σ²[X y]'V⁻¹[X y]γ.
    """
    loadings = matrix(theta, fields, LOADINGS)
    cross_products = vector(statistics, fields, CROSS_PRODUCTS)
    solution = vector(theta, fields, STEP_RANDOM)
    whitening = matrix(theta, fields, WHITENING)
    system = matrix(theta, fields, WORK_RANDOM)
    q = len(loadings)
    assign_scaled(system, 1.0, matrix(statistics, fields, KRONECKER))
    squares = -solve_damped(system, cross_products, matrix(theta, fields, INVERSE_RANDOM), solution)
    whiten(matrix(statistics, fields, MOMENTS), whitening)
    for a in range(q):
        for b in range(q - 1, -1, -1):  # back substitution in L × whitening = solution
            squares += loadings[a, b] * cross_products[a * q + b]
            entry = solution[a * q + b] / math.sqrt(n_subjects)
            for c in range(b + 1, q):
                entry -= loadings[a, c] * whitening[c, b]
            loadings[a, b] = entry / whitening[b, b]
    return squares


@kernel
@borrowing
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    """β by generalized least squares at the current variances, and those at the current β, which the loop guards."""
    coefficients = matrix(theta, fields, COEFFICIENTS)
    system = matrix(theta, fields, WORK_FIXED)
    gradient = matrix(theta, fields, STEP_FIXED)[0]
    step = matrix(theta, fields, STEP_FIXED)[1]
    p, q = len(step), len(matrix(theta, fields, LOADINGS))
    squares = n_subjects = 0.0
    for k in range(len(coefficients)):
        products = cube(statistics, fields, PRODUCTS)[k]
        n_subjects += counts[k]
        squares += products[p, p]
        for a in range(p):
            gradient[a] = products[p, a]
            for b in range(p):
                system[a, b] = products[max(a, b), min(a, b)]
                gradient[a] -= system[a, b] * coefficients[k, b]
            squares -= coefficients[k, a] * (products[p, a] + gradient[a])
        decrement = solve_damped(system, gradient, cube(theta, fields, INVERSES)[k], step)
        if math.isfinite(decrement):
            for a in range(p):
                coefficients[k, a] += step[a]
            if q == 0:  # β does not depend on σ², so this is the exact M-step
                squares -= decrement
    if q:
        squares += _update_loadings(fields, theta, n_subjects, statistics)
    vector(theta, fields, LOG_VARIANCE)[0] = math.log(squares / vector(statistics, fields, TOTAL_VISITS)[0])


@kernel
@borrowing
def prepare(fields: IntMatrix, theta: OutVector) -> float:
    return 0.0 if vector(theta, fields, LOG_VARIANCE)[0] > _MIN_LOG_VARIANCE else math.nan
