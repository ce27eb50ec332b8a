"""Which columns are exact linear functions of others. In such a table every likelihood is unbounded."""

from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np

from mixtura.distributions.covariance_models import MAX_INCOMPLETE_COLUMNS
from mixtura.distributions.gaussian_layout import make_unconstrained_part, read_gaussian
from mixtura.engine.membership import make_layout
from mixtura.engine.runs import Runs, StoppingCriteria
from mixtura.engine.tiles import ColumnSelection
from mixtura.kernels.engine import em
from mixtura.runtime.arrays import Floats, Integers
from mixtura.runtime.blocks import Block

# A column is redundant if the columns before it leave less than this share of its variance.
REDUNDANT_SHARE = 1e-11
# With missing values EM only approaches a relation. Below this share it is checked on the complete rows.
_SUSPECT_SHARE = 1e-3
_SLOPE_THRESHOLDS = (1e-2, 1e-4, 0.0)
_PILOT_ROWS, _PILOT_ITERATIONS = 3000, 200


class LinearRelations(NamedTuple):
    """Columns of standard scores, each `intercepts + slopes @ (the independent ones)`.

    unexplained: the share of each independent column's variance that the others leave.
    pooled: for a table with missing values, the mean and covariance of the independent columns.
    """

    independent: Integers
    slopes: Floats
    intercepts: Floats
    unexplained: Floats
    pooled: tuple[Floats, Floats] | None = None

    @classmethod
    def from_independent(cls, p: int) -> Self:
        return cls(np.arange(p), np.eye(p), np.zeros(p), np.ones(p))

    @classmethod
    def from_correlation(cls, correlation: Floats) -> Self:
        kept = find_independent_columns(correlation, REDUNDANT_SHARE)
        inverse = np.linalg.inv(correlation[kept][:, kept])
        return cls(kept, correlation[:, kept] @ inverse, np.zeros(len(correlation)), 1 / inverse.diagonal())

    @classmethod
    def from_incomplete_scores(cls, scores: Floats, weights: Floats) -> Self:
        """One Gaussian, fitted by EM, suggests relations, and least squares decides on each."""
        p = scores.shape[1]
        if p > MAX_INCOMPLETE_COLUMNS:
            return cls.from_independent(p)
        step = -(-len(scores) // _PILOT_ROWS)
        kept, slopes, intercepts, *_ = cls.from_independent(p)
        mean, covariance, converged = _fit_one_gaussian(scores[::step], weights[::step])
        for j in np.setdiff1d(kept, find_independent_columns(covariance, _SUSPECT_SHARE)).tolist():
            others = kept[kept < j]
            estimate = np.linalg.lstsq(covariance[np.ix_(others, others)], covariance[others, j])[0]
            if exact := _find_exact_relation(scores, j, others, estimate):
                slopes[j], intercepts[j] = exact
                kept = kept[kept != j]
        if len(kept) < p:
            mean, covariance, converged = _fit_one_gaussian(scores[::step, kept], weights[::step])
        if not converged:  # the rows are too few for a full covariance
            return cls(kept, slopes[:, kept], intercepts, np.ones(len(kept)))
        unexplained = 1 / np.linalg.inv(covariance).diagonal()
        return cls(kept, slopes[:, kept], intercepts, unexplained, (mean, covariance))


def find_independent_columns(scatter: Floats, thresholds: Floats | float) -> Integers:
    """The columns whose variance given the earlier ones exceeds `thresholds`, by a Cholesky factorization."""
    with suppress(np.linalg.LinAlgError):  # LAPACK cannot skip a column, but most tables have none to skip
        if (np.linalg.cholesky(scatter).diagonal() ** 2 > thresholds).all():
            return np.arange(len(scatter))
    factor = np.zeros_like(scatter)
    kept = []
    for j, threshold in enumerate(np.broadcast_to(thresholds, len(scatter))):
        residual = scatter[j, j:] - factor[:j, j] @ factor[:j, j:]
        if residual[0] > threshold:
            factor[j, j:] = residual / np.sqrt(residual[0])
            kept.append(j)
    return np.array(kept, dtype=np.int64)


def make_equivalent_rows(size: float, mean: Floats, scatter: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """At most p + 1 rows, and their weights, with this total weight, `mean` and `scatter`.

    Every Gaussian gives them the likelihood of any rows with those moments. `scales` are the columns' units.
    """
    variances, axes = np.linalg.eigh(scatter / scales / scales[:, None])
    spanned = variances > len(scales) * np.finfo(float).eps * variances[-1]
    roots = (axes[:, spanned] * np.sqrt(variances[spanned])).T * scales
    count = len(roots) + 1
    # A Householder reflection of (0, roots) keeps their products, and makes each column add up to 0.
    first = roots.sum(0) / np.sqrt(count)
    deviations = np.vstack([first, roots - first * (np.sqrt(count) + 1) / max(len(roots), 1)])
    return mean + deviations * np.sqrt(count / size), np.full(count, size / count)


def _fit_one_gaussian(scores: Floats, weights: Floats) -> tuple[Floats, Floats, bool]:
    """The last valid mean and covariance of an EM run, and whether it converged."""
    p = scores.shape[1]
    layout = make_layout(np.ones(1), make_unconstrained_part(np.zeros((1, p)), np.eye(p), 1.0))
    tiles = ColumnSelection.from_width(p).make_tiles(Block.from_values(scores, weights.copy()))
    runs = Runs.from_parameters(layout, layout.prepare_parameters())
    runs.advance(tiles, StoppingCriteria(1e-6 * weights.sum(), row_weight=0.0), _PILOT_ITERATIONS)
    means, covariances = read_gaussian(layout.get_view(runs.theta, 0))
    return means[0], covariances[0], runs.states[0, em.STATUS] == em.CONVERGED


def _find_exact_relation(
    scores: Floats, j: int, others: Integers, estimate: Floats
) -> tuple[Floats, float] | None:
    """Column j's slopes on all columns and its intercept, if some of `others` give it exactly."""
    for threshold in _SLOPE_THRESHOLDS:  # fewer columns leave more complete rows
        predictors = others[np.abs(estimate) >= threshold]
        rows = scores[:, [*predictors, j]]
        rows = np.unique(rows[~np.isnan(rows).any(1)], axis=0)
        if len(rows) <= len(predictors) + 1:
            return None
        design = np.c_[rows[:, :-1], np.ones(len(rows))]
        solution = np.linalg.lstsq(design, rows[:, -1])[0]
        if np.mean((rows[:, -1] - design @ solution) ** 2) < REDUNDANT_SHARE:
            slopes = np.zeros(scores.shape[1])
            slopes[predictors] = solution[:-1]
            return slopes, solution[-1]
    return None
