"""Distances other than the Euclidean one for k-means, each as a linear map of the rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from mixtura.classical.kmeans_lloyd import (
    MIN_SPREAD,
    LloydRun,
    ScaledRows,
    add_inertia,
    assign_block,
    compute_column_means,
    raise_non_finite_error,
    require_no_underflow,
    run_lloyd,
)
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats
from mixtura.runtime.blocks import Block, Rows

METRICS = ("euclidean", "standardized", "mahalanobis")

_MIN_VARIANCE_RATIO = 1e-10  # relative to the largest variance; a smaller one counts as 0


@dataclass(frozen=True, eq=False)
class AffineTransform:
    """The map x → (x - origin) · factors, with one factor for each column or a p×r matrix."""

    origin: Floats
    factors: Floats

    def __call__(self, values: Floats) -> Floats:
        with np.errstate(all="ignore"):  # a non-finite value is reported later
            offsets = values - self.origin
            return (
                offsets @ self.factors
                if self.factors.ndim == 2
                else np.multiply(offsets, self.factors, offsets)
            )

    def invert(self, points: Floats, units: Floats) -> Floats:
        """The rows that map to `points`. `units` are the columns' standardizing factors."""
        if self.factors.ndim == 1:
            return self.origin + points / self.factors
        return self.origin + points @ np.linalg.pinv(self.factors / units[:, None]) / units


def validate_metric(metric: str) -> str:
    if metric not in METRICS:
        raise InputError(f"metric must be one of {', '.join(map(repr, METRICS))}, not {metric!r}.")
    return metric


def _compute_moments(origin: Floats, block: Block) -> Floats:
    offsets = block.values - origin
    with np.errstate(over="ignore"):
        return np.stack(
            [np.full(len(origin), block.weights.sum()), block.weights @ offsets, block.weights @ offsets**2]
        )


def fit_standardization(rows: Rows) -> AffineTransform:
    """The transform of each column to mean 0 and variance 1 (divisor n). A constant column is left as it is."""
    origin = compute_column_means(rows)
    weight, first, second = rows.sum(partial(_compute_moments, origin))
    if not np.isfinite(second).all():
        raise_non_finite_error(rows)
    if (second < weight * MIN_SPREAD**2).any():
        require_no_underflow(rows)
    # A constant column has offsets too, from the rounding of its mean; the second term takes them out.
    variances = second / weight - (first / weight) ** 2
    varies = variances > _MIN_VARIANCE_RATIO * second / weight
    return AffineTransform(origin + first / weight, np.where(varies, variances, 1) ** -0.5)


def _compute_scatter(centers: Floats, block: Block) -> Floats:
    residuals = (block.values - centers[assign_block(centers, block)[0]]) * np.sqrt(block.weights)[:, None]
    return residuals.T @ residuals


def _sum_weights(block: Block) -> Floats:
    return np.asarray(block.weights.sum())


def fit_whitening(rows: Rows, standardization: AffineTransform) -> AffineTransform:
    """The transform to a unit covariance. Directions without variance, from redundant columns, are dropped."""
    scatter = ScaledRows(rows, standardization).sum(partial(_compute_scatter, np.zeros((1, rows.n_columns))))
    variances, axes = np.linalg.eigh(scatter / rows.sum(_sum_weights))
    kept = variances > _MIN_VARIANCE_RATIO * variances[-1]
    if not kept.any():
        return AffineTransform(standardization.origin, np.diag(standardization.factors))
    return AffineTransform(
        standardization.origin, standardization.factors[:, None] * axes[:, kept] / np.sqrt(variances[kept])
    )


def run_adaptive_lloyd(
    rows: Rows, scaling: AffineTransform, start: Floats, max_iter: int, tol: float
) -> tuple[AffineTransform, LloydRun]:
    """Alternate Lloyd's algorithm with a new metric from the pooled covariance W within the clusters.

    The metric is W⁻¹ times the constant that keeps its determinant, so that both steps lower the inertia,
    and with it det W (Friedman and Rubin 1967). `start` and the result's centres are in scaled coordinates.
    """
    centers = start
    n_iter = 0
    while True:
        scaled = ScaledRows(rows, scaling)
        run = run_lloyd(scaled, centers, max_iter - n_iter, tol)
        n_iter += run.n_iter
        variances, axes = np.linalg.eigh(scaled.sum(partial(_compute_scatter, run.centers)))
        # A singular W means that the clusters lie in parallel hyperplanes, and no metric separates them better.
        is_singular = variances[0] <= _MIN_VARIANCE_RATIO * variances[-1]
        if is_singular or variances[-1] - variances[0] <= max(tol, 1e-9) * variances[-1]:
            return scaling, add_inertia(scaled, run._replace(n_iter=n_iter))
        if n_iter >= max_iter:
            return scaling, add_inertia(scaled, run._replace(n_iter=n_iter, converged=False))
        step = axes * np.sqrt(np.exp(np.log(variances).mean()) / variances)
        scaling = AffineTransform(scaling.origin, scaling.factors @ step)
        centers = run.centers @ step
