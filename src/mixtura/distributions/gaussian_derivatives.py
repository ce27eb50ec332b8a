"""Closed forms of the derivatives of one Gaussian's log-density by the coordinates of `parameterize_moments`.

Each function takes n×p `residuals` from the mean, with NaN where missing, and `log_scales`, whose rows are the
derivatives of the p log-variances by the volume and the shapes. It writes the gradients to `out` (q×n), and returns
the q×q Hessian, summed over the rows by `weights`, or 0 without them.
"""

import numpy as np

from mixtura.runtime.arrays import Floats


def differentiate_diagonal(
    deviations: Floats, log_scales: Floats, residuals: Floats, weights: Floats | None, out: Floats
) -> Floats | float:
    p = len(deviations)
    is_observed = ~np.isnan(residuals.T)
    out[:p] = scores = np.where(is_observed, residuals.T / deviations[:, None], 0.0)
    out[p:] = log_scales @ (scores**2 - is_observed) / 2
    if weights is None:
        return 0.0
    cross = log_scales * (scores @ weights)
    by_scales = log_scales * (scores**2 @ weights / 2) @ log_scales.T
    return -np.block([[np.diag(is_observed @ weights), cross.T], [cross, by_scales]])


def differentiate_full(
    factor: Floats,
    slopes: Floats,
    is_rotating: bool,
    log_scales: Floats,
    residuals: Floats,
    weights: Floats | None,
    out: Floats,
) -> Floats | float:
    """The covariance is F·M·exp(L)·MᵀFᵀ with F = `factor`, and M = I + N, or I + N + N² / 2 if it `is_rotating`.

    One angle moves the entries (i, j) and (j, i) of N, by their `slopes`. In the basis F, let P be the precision of a
    row's observed columns, u its residual times P, and B = N + Nᵀ + L. The gradients are u and (uᵀBu - tr PB) / 2.
    """
    n, p = residuals.shape
    is_missing = np.isnan(residuals)
    _, first_rows, patterns = np.unique(
        is_missing @ 2 ** np.arange(p), return_index=True, return_inverse=True
    )
    deviations = np.linalg.norm(factor, axis=1)
    observed = ~is_missing[first_rows, :, None] * (factor / deviations[:, None])
    solvers = np.linalg.solve(observed @ observed.mT + is_missing[first_rows, :, None] * np.eye(p), observed)
    precisions = (observed.mT @ solvers).reshape(-1, p * p)
    scores = np.vecmat(np.where(is_missing, 0.0, residuals / deviations), solvers[patterns])
    squares = (scores[:, :, None] * scores[:, None]).reshape(n, -1)

    rows, columns = np.tril_indices(p, -1)
    angles = len(log_scales) + np.arange(len(rows))
    rotations, scalings = np.zeros((2, len(out) - p, p, p))  # the derivatives of N and L
    rotations[angles, rows, columns] = slopes[rows, columns]
    rotations[angles, columns, rows] = slopes[columns, rows]
    scalings[: len(log_scales)] = log_scales[:, None] * np.eye(p)
    changes = (rotations + rotations.mT + scalings).reshape(-1, p * p)
    excesses = squares - precisions[patterns]
    out[:p] = scores.T
    out[p:] = changes @ excesses.T / 2
    if weights is None:
        return 0.0

    order = patterns.argsort(kind="stable")
    moments = (np.column_stack([np.ones(n), scores, squares]) * weights[:, None])[order]
    sums = np.add.reduceat(moments, np.searchsorted(patterns[order], np.arange(len(first_rows))))
    counts, score_sums, square_sums = np.split(sums, [1, 1 + p], axis=1)
    cross = (precisions.T @ score_sums).reshape(p, -1) @ changes.T
    products = (precisions.T @ (counts * precisions / 2 - square_sums)).reshape(p, p, p, p)
    by_covariance = changes @ products.swapaxes(1, 2).reshape(p * p, -1) @ changes.T
    # The second derivatives of the covariance, times the gradient by it, which is 0 only under VVV.
    excess = (weights @ excesses).reshape(p, p)
    halves = rotations + scalings / 2
    pairs = [(halves, halves), (rotations + scalings / 4, scalings)]
    for first, second in [*pairs, (rotations, rotations.mT)] if is_rotating else pairs:
        terms = (excess @ first).reshape(-1, p * p) @ second.reshape(-1, p * p).T
        by_covariance += (terms + terms.T) / 2
    return np.block([[-(counts.T @ precisions).reshape(p, p), -cross], [-cross.T, by_covariance]])
