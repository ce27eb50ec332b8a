"""Small symmetric matrices. A diagonal one is stored as a single row, and costs accordingly.

LAPACK's overhead per call exceeds the computation at the matrix sizes of a mixture.
"""

import math

from mixtura.runtime.arrays import Matrix, OutMatrix
from mixtura.runtime.jit import borrowing, device, inline


@inline
@borrowing
def _add_scaled_row(matrix: OutMatrix, target: int, factor: float, source: int, length: int) -> None:
    """Products are summed by rows, since a loop down a column is not vectorised."""
    if factor:
        for j in range(length):
            matrix[target, j] += factor * matrix[source, j]


@device
@borrowing
def whiten(symmetric: Matrix, whitening: OutMatrix) -> float:
    """Put the inverse of the Cholesky factor into `whitening`. Returns ln det, or NaN if not positive.

    Only the lower triangle of either is touched.
    """
    p = symmetric.shape[1]
    diagonal = len(symmetric) == 1
    log_determinant = 0.0
    product = 1.0
    for i in range(p):
        row = 0 if diagonal else i
        pivot = symmetric[row, i]
        # Row i of the factor, from its last entry back, then from it row i of the inverse, both in place.
        for j in range(row):
            entry = 0.0
            for m in range(j + 1):
                entry += whitening[j, m] * symmetric[i, m]
            whitening[i, j] = entry
            pivot -= entry * entry
        if not pivot > 0:
            return math.nan
        inverse = 1 / math.sqrt(pivot)
        for m in range(row):
            factor = -inverse * whitening[i, m]
            whitening[i, m] = 0.0
            _add_scaled_row(whitening, i, factor, m, m + 1)
        whitening[row, i] = inverse
        product *= pivot
        if not 1e-100 < product < 1e100:
            log_determinant = log_determinant + math.log(product)
            product = 1.0
    return log_determinant + math.log(product)


@device
@borrowing
def invert(symmetric: Matrix, inverse: OutMatrix) -> float:
    """Put the inverse into `inverse`. Returns ln det, or NaN if not positive definite."""
    log_determinant = whiten(symmetric, inverse)
    square_whitening(inverse)
    return log_determinant


@device
@borrowing
def square_whitening(inverse: OutMatrix) -> None:
    """Replace the whitening W in `inverse` by WᵀW."""
    p = inverse.shape[1]
    if len(inverse) == 1:
        for j in range(p):
            inverse[0, j] *= inverse[0, j]
        return
    for i in range(p):
        pivot = inverse[i, i]
        for j in range(i + 1):
            inverse[i, j] *= pivot
        for m in range(i + 1, p):
            _add_scaled_row(inverse, i, inverse[m, i], m, i + 1)
        for j in range(i):
            inverse[j, i] = inverse[i, j]


@device
@borrowing
def trace_product(a: Matrix, b: Matrix) -> float:
    """trace(AB)."""
    total = 0.0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            total += a[i, j] * b[i, j]
    return total


@device
@borrowing
def assign_scaled(target: OutMatrix, factor: float, source: Matrix) -> None:
    """target = factor × source."""
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] = factor * source[i, j]


@device
@borrowing
def add_scaled(target: OutMatrix, factor: float, source: Matrix) -> None:
    """target += factor × source."""
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] += factor * source[i, j]
