"""The M-step of the 14 covariance models Σₖ = λₖ Dₖ Aₖ Dₖᵀ (Celeux and Govaert 1995).

Each of volume λ, shape A and orientation D is the identity, equal across components, or varying. Orientation
selects a basis for the scatter matrices; one rule for volume and shape then serves every model.
"""

import math

import numpy as np

from mixtura.kernels.distributions.gaussian import (
    COVARIANCES,
    EQUAL,
    IDENTITY,
    LETTERS,
    N_FIELDS,
    VARYING,
    update_means,
)
from mixtura.kernels.engine.parts import cube, vector
from mixtura.kernels.matrices import add_scaled, assign_scaled, invert, trace_product, whiten
from mixtura.runtime.arrays import Count, Cube, IntMatrix, OutCube, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import borrowing, device, inline, kernel

# The last M-step's solution, which warm-starts the next. The rows of AXES are the basis vectors.
VOLUMES, SPECTRA, AXES = range(N_FIELDS, N_FIELDS + 3)

_MAX_ROUNDS = 30


@device
def _fit_equal_shape(scatter: Cube, counts: Vector, volumes: OutVector, out: OutCube) -> None:
    """Proportional matrices: alternate between the shape Σ Wₖ / λₖ and the volumes tr(A⁻¹Wₖ) / (p nₖ)."""
    shape = out[0]
    inverse = np.empty(out.shape[1:])
    for _ in range(_MAX_ROUNDS):
        assign_scaled(shape, 1 / volumes[0], scatter[0])
        for k in range(1, len(counts)):
            add_scaled(shape, 1 / volumes[k], scatter[k])
        size = math.exp(invert(shape, inverse) / shape.shape[1])
        change = 0.0
        for k in range(len(counts)):
            volume = size * trace_product(inverse, scatter[k]) / (shape.shape[1] * counts[k])
            change = max(change, abs(volume / volumes[k] - 1))
            volumes[k] = volume
        if not change > 1e-3:
            break
    for k in range(len(counts) - 1, -1, -1):
        assign_scaled(out[k], volumes[k] / size, shape)
        if not volumes[k] > 0:
            volumes[k] = 1.0


@device
def _fit_volume_and_shape(
    letters: Vector, scatter: OutCube, counts: Vector, volumes: OutVector, out: OutCube
) -> None:
    n_components = len(counts)
    p = scatter.shape[2]
    total = 0.0
    for k in range(n_components):
        total += counts[k]
        if letters[1] == IDENTITY:
            mean = 0.0
            for j in range(p):
                mean += scatter[k, 0, j] / p
            for j in range(p):
                scatter[k, 0, j] = mean
    if letters[0] == VARYING and letters[1] == EQUAL:
        _fit_equal_shape(scatter, counts, volumes, out)
    elif letters[0] == VARYING:
        for k in range(n_components):
            assign_scaled(out[k], 1 / counts[k], scatter[k])
    elif letters[1] == VARYING:
        volume = 0.0
        for k in range(n_components):
            volumes[k] = math.exp(whiten(scatter[k], out[k]) / p)
            volume += volumes[k] / total
        for k in range(n_components):
            assign_scaled(out[k], volume / volumes[k], scatter[k])
    else:
        for k in range(1, n_components):
            add_scaled(scatter[0], 1.0, scatter[k])
        for k in range(n_components):
            assign_scaled(out[k], 1 / total, scatter[0])


@inline
@borrowing
def _rotate_rows(rows: OutCube, k: Count, i: int, j: int, cosine: float, sine: float) -> None:
    for m in range(rows.shape[2]):
        a, b = rows[k, i, m], rows[k, j, m]
        rows[k, i, m], rows[k, j, m] = cosine * a + sine * b, cosine * b - sine * a


@device
@borrowing
def _mirror_lower_triangle(symmetric: OutMatrix) -> None:
    for i in range(len(symmetric)):
        for j in range(i):
            symmetric[j, i] = symmetric[i, j]


@device
@borrowing
def _run_jacobi_sweep(scatter: OutCube, spectra: Cube, axes: OutCube, basis: Count) -> float:
    """One Jacobi sweep of a basis: each pair of axes rotates by its optimal angle. Returns the largest sine.

    A common basis minimises Σₖ tr(Aₖ⁻¹ Wₖ) at the current spectra; a component's own diagonalises its
    scatter, largest variance first. `scatter` is kept in the basis. A rotation updates its rows, and copies
    to its columns only the entries that the rest of the sweep reads.
    """
    common = len(axes) < len(scatter)
    p = scatter.shape[1]
    largest = 0.0
    members = range(len(scatter)) if common else range(basis, basis + 1)
    for i in range(p):
        for j in range(i + 1, p):
            x = y = 0.0  # twice the best angle points along (x, y)
            for k in members:
                gain = 1 / spectra[k, 0, j] - 1 / spectra[k, 0, i] if common else 1.0
                x += gain * (scatter[k, i, i] - scatter[k, j, j]) / 2
                y += gain * scatter[k, i, j]
            tangent = y / (math.sqrt(x * x + y * y) + abs(x))
            if not (abs(tangent) > 1e-14 or x < 0):
                continue
            cosine = 1 / math.sqrt(1 + tangent * tangent)
            cosine, sine = (cosine, tangent * cosine) if x >= 0 else (tangent * cosine, cosine)
            largest = max(largest, abs(sine))
            _rotate_rows(axes, basis, i, j, cosine, sine)
            for k in members:
                scatter[k, j, i] = scatter[k, i, j]
                _rotate_rows(scatter, k, i, j, cosine, sine)
                first = cosine * scatter[k, i, i] + sine * scatter[k, i, j]
                both = cosine * scatter[k, i, j] - sine * scatter[k, i, i]
                second = cosine * scatter[k, j, j] - sine * scatter[k, j, i]
                for m in range(i + 1, p):
                    scatter[k, m, j] = scatter[k, j, m]
                scatter[k, i, i], scatter[k, j, j] = first, second
                scatter[k, i, j] = both
        for k in members:
            for j in range(i + 1, p):
                scatter[k, j, i] = scatter[k, i, j]
    for k in members:
        _mirror_lower_triangle(scatter[k])
    return largest


@device
@borrowing
def _change_basis(symmetric: OutMatrix, axes: OutMatrix, work: OutMatrix) -> None:
    """S becomes D S Dᵀ."""
    p = len(axes)
    for i in range(p):
        for j in range(p):
            total = 0.0
            for m in range(p):
                total += axes[i, m] * symmetric[j, m]
            work[i, j] = total
    for i in range(p):
        for j in range(i + 1):
            total = 0.0
            for m in range(p):
                total += work[i, m] * axes[j, m]
            symmetric[i, j] = symmetric[j, i] = total


@kernel
def maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    update_covariances(fields, theta, counts, update_means(fields, theta, counts, statistics))


@kernel
def update_covariances(fields: IntMatrix, theta: OutVector, counts: Vector, scatter: OutCube) -> None:
    """The covariances that maximise -Σₖ (nₖ ln det Σₖ + tr(Σₖ⁻¹ Wₖ)), for `counts` nₖ and `scatter` Wₖ."""
    letters = vector(theta, fields, LETTERS)
    covariances = cube(theta, fields, COVARIANCES)
    volumes = vector(theta, fields, VOLUMES)
    spectra = cube(theta, fields, SPECTRA)
    axes = cube(theta, fields, AXES)
    p = scatter.shape[2]
    # Where shape and orientation are shared alike, the rule works on the whole matrices, in any basis.
    if len(axes) == 0:
        _fit_volume_and_shape(letters, scatter, counts, volumes, covariances)
        return
    common = len(axes) < len(counts)
    variances = np.empty(spectra.shape)
    for k in range(len(counts)):
        _change_basis(scatter[k], axes[0 if common else k], covariances[k])
    for basis in range(len(axes)):
        for _ in range(0 if common else _MAX_ROUNDS):
            if _run_jacobi_sweep(scatter, spectra, axes, basis) < 0.03:  # convergence is quadratic
                break
    reference_sine = 0.0
    for _ in range(_MAX_ROUNDS):
        max_sine = _run_jacobi_sweep(scatter, spectra, axes, np.int64(0)) if common else 0.0
        for k in range(len(counts)):
            for j in range(p):
                variances[k, 0, j] = scatter[k, j, j]
        _fit_volume_and_shape(letters, variances, counts, volumes, spectra)
        # Every round raises the likelihood, and the next M-step continues from here.
        reference_sine = max(reference_sine, max_sine)
        if not max_sine > max(0.3 * reference_sine, 1e-3):
            break
    for k in range(len(counts)):
        basis = 0 if common else k
        for i in range(p):
            for j in range(i + 1):
                covariances[k, i, j] = 0.0
            for m in range(p):
                factor = spectra[k, 0, m] * axes[basis, m, i]
                for j in range(i + 1):
                    covariances[k, i, j] += factor * axes[basis, m, j]
        _mirror_lower_triangle(covariances[k])
