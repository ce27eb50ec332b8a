"""Unconstrained coordinates of means and covariances under a covariance model."""

from collections.abc import Callable
from functools import partial

import numpy as np

from mixtura.distributions.base import ALL_COLUMNS, SHRUNKEN, Coordinates, Moments, Parameterization
from mixtura.distributions.covariance_models import CovarianceModel
from mixtura.distributions.gaussian_derivatives import differentiate_diagonal, differentiate_full
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block

_MAX_CLOSED_FORM_COLUMNS = 20  # of a full covariance, whose Hessian sums p⁴ terms


def parameterize_moments(
    model: CovarianceModel, means: Floats, covariances: Floats, columns: Integers
) -> Parameterization:
    """With Σ = FFᵀ, the means move by F·shift, and F becomes F·M·exp(diag(volume + shape) / 2).

    M has the determinant 1, and changes the orientation. A shrunken model has the coordinates of VVV.
    `columns` are the indices of the p columns in a block.
    """
    p = means.shape[1]
    letters = "VVV" if model.is_shrunken else model.letters
    groups = np.arange(p) if model.is_diagonal else np.full(p, ALL_COLUMNS)
    has_fixed_volume = letters.startswith("EV")  # a component's own shape must then keep the determinant
    n_shapes = 0 if letters[1] == "I" else p - 1
    coordinates = [
        Coordinates(p, groups=groups),
        Coordinates(1, letters[0] == "E"),
        Coordinates(n_shapes, letters[1] == "E", ALL_COLUMNS if has_fixed_volume else groups[:n_shapes]),
        Coordinates(0 if model.is_diagonal else p * (p - 1) // 2, letters[2] == "E"),
    ]
    if is_rotating := model.is_rotating and not model.is_shrunken:
        factors, reorient, slopes = _factor_by_axes(covariances, is_shared=letters[2] == "E")
    else:
        factors, reorient, slopes = _factor_by_cholesky(covariances)
    deviations = factors.diagonal(axis1=1, axis2=2)
    log_scales = np.vstack([np.ones(p), np.eye(n_shapes, p) - (1 / p if has_fixed_volume else 0)])

    def build_moments(_: Floats, shifts: Floats, volumes: Floats, shapes: Floats, angles: Floats) -> Moments:
        scales = np.exp(np.hstack([volumes, shapes]) @ log_scales)
        if model.is_diagonal:
            return Moments(means + deviations * shifts, covariances * scales[:, None])
        moved = reorient(angles)
        return Moments(means + np.matvec(factors, shifts), (moved * scales[:, None]) @ moved.mT)

    def differentiate(block: Block, responsibilities: Floats | None, out: Floats) -> Floats:
        values = block.values[:, columns]
        hessians = np.zeros((*out.shape[:2], out.shape[1]))
        for k, mean in enumerate(means):
            if model.is_diagonal:
                compute = partial(differentiate_diagonal, deviations[k])
            else:
                compute = partial(differentiate_full, factors[k], slopes[k], is_rotating)
            weights = None if responsibilities is None else responsibilities[k]
            hessians[k] = compute(log_scales, values - mean, weights, out[k])
        return hessians

    return Parameterization(
        coordinates,
        build_moments,
        SHRUNKEN if model.is_shrunken else "",
        differentiate if model.is_diagonal or p <= _MAX_CLOSED_FORM_COLUMNS else None,
    )


def _fill_triangles(values: Floats, is_below: np.ndarray) -> Floats:
    triangles = np.zeros((len(values), *is_below.shape))
    triangles[:, is_below] = values
    return triangles


def _factor_by_cholesky(covariances: Floats) -> tuple[Floats, Callable[[Floats], Floats], Floats]:
    """F, F·M for a unit lower triangular M, and each entry's slope by its angle. M is free of units."""
    factors = np.linalg.cholesky(covariances)
    is_below = np.tri(covariances.shape[1], k=-1, dtype=bool)
    slopes = np.broadcast_to(is_below, factors.shape)
    return factors, lambda values: factors + factors @ _fill_triangles(values, is_below), slopes


def _factor_by_axes(
    covariances: Floats, is_shared: bool
) -> tuple[Floats, Callable[[Floats], Floats], Floats]:
    """F = D√A, F·M = DR√A for the rotation R that is the Cayley transform of given angles, and M's slopes."""
    n_components, p, _ = covariances.shape
    # Unequal coefficients keep apart the eigenvalues of components whose shapes mirror each other.
    pooled = np.tensordot(np.sqrt(np.arange(2, n_components + 2)), covariances, 1)
    axes = np.linalg.eigh(pooled if is_shared else covariances)[1]
    lengths = np.sqrt((axes * (covariances @ axes)).sum(-2))[:, None]
    is_below = np.tri(p, k=-1, dtype=bool)
    # Between axes of very different lengths, a small angle already changes the density much.
    units = np.minimum(lengths / lengths.mT, lengths.mT / lengths).min(0)[is_below]

    def rotate_axes(angles: Floats) -> Floats:
        triangles = _fill_triangles(angles * units / 2, is_below)
        skew = triangles - triangles.mT
        return axes @ np.linalg.solve(np.eye(p) - skew, np.eye(p) + skew) * lengths

    lower = _fill_triangles(units[None], is_below)
    return axes * lengths, rotate_axes, (lower - lower.mT) * lengths / lengths.mT
