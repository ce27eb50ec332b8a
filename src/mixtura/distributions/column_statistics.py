"""The location, scale and rounding of measurements, and the columns and rows that a fit must leave out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from mixtura.distributions.column_basis import ColumnBasis
from mixtura.distributions.gaussian_layout import Imputer
from mixtura.distributions.relations import LinearRelations, make_equivalent_rows
from mixtura.engine.tiles import ColumnSelection
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers, require_finite
from mixtura.runtime.blocks import ArrayRows, Block, Rows
from mixtura.schema.names import format_column_labels

MAX_COLUMNS = 2000
SCALE_RANGE = (1e-60, 1e60)  # fourth powers of the values must stay finite
CONSTANT, DEPENDENT, _NEARLY_EMPTY = "constant", "a linear function of other columns", "nearly empty"
ROUNDING = 8 * np.finfo(float).eps

# The other columns would predict a column's few values exactly, so every model with correlations would collapse.
# A column is left out if it has under 3 values for each column, and under a fifth of the median column's count.
_MIN_VALUES_PER_COLUMN, _MIN_COUNT_RATIO = 3, 0.2

# Rows are outliers if they lie this many times farther out than all others, and are too few for a component.
_OUTLIER_RATIO = 25
_MAX_EQUIVALENT_OFFSET = 1e4  # in standard deviations; beyond it, rounding a few rows changes their moments
_NO_ROWS = np.empty(0, np.int64)


class ConstantDataError(InputError):
    """Every measurement is constant."""


@dataclass(frozen=True)
class ColumnStatistics:
    """The columns that are fitted, which are those of `basis` and of `column_selection`.

    scales: the standard deviation of each.
    floors: the variance below which a component has collapsed onto one of the column's values.
    observed_share: the share of their cells that are not missing.
    pooled: if some are, the mean less the origin and the covariance of one Gaussian, where one can be fitted.
    moments: if none are, the total weight, the mean less the origin, and the covariance.
    reasons, notes: why each other column is left out, as the end of a sentence and as a whole one.
    """

    column_selection: ColumnSelection
    basis: ColumnBasis
    scales: Floats
    floors: Floats
    observed_share: float = 1.0
    pooled: tuple[Floats, Floats] | None = None
    moments: tuple[float, Floats, Floats] | None = None
    reasons: dict[int, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def has_missing(self) -> bool:
        return bool(self.observed_share < 1)

    def make_equivalent_rows(self) -> Block | None:
        """At most p + 1 rows to which one Gaussian gives the same likelihood, if there are such."""
        selection = self.column_selection
        if self.moments is None or len(selection.excluded) or not self.basis.is_identity:
            return None
        if (np.abs(selection.origin) > _MAX_EQUIVALENT_OFFSET * self.scales).any():
            return None
        total, mean, covariance = self.moments
        values, weights = make_equivalent_rows(total, mean, total * covariance, self.scales)
        return Block(values + selection.origin, weights, 0)

    def standardize(self, values: Floats) -> Floats:
        """Rows of `column_selection` in standard deviations, with missing values imputed from `pooled`."""
        if self.pooled is not None:
            mean, covariance = self.pooled
            n, p = values.shape
            imputer = Imputer.from_moments(mean[None], covariance, ColumnSelection.from_width(p))
            values = imputer.impute(Block.from_values(values), np.ones((n, 1)))
        elif self.has_missing:
            values = np.nan_to_num(values)
        return values / self.scales


def format_left_out_notes(reasons: dict[int, str], labels: Sequence[str]) -> tuple[str, ...]:
    return tuple(
        f"Column {labels[j]} is {reasons[j]}, so it is left out of the fit." for j in sorted(reasons)
    )


def compute_column_statistics(
    rows: Rows, sample: Block, labels: Sequence[str] | None = None
) -> ColumnStatistics:
    """Read `rows` twice. `sample` holds all of them, or enough for quantiles. `labels` name the columns."""
    p = rows.n_columns
    if p > MAX_COLUMNS:
        raise InputError(
            f"X has {p} columns, above the limit of {MAX_COLUMNS}. Reduce them first, as by PCA."
        )
    labels = labels or format_column_labels(None, p)
    ordered = np.sort(sample.values[sample.weights > 0].T)
    origin, half_ranges = _compute_quantiles(ordered)
    if np.isnan(origin).any():
        origin = np.where(np.isnan(origin), ColumnSelection.from_width(p).compute_ranges(rows)[1], origin)
        for j in np.flatnonzero(np.isnan(origin)).tolist():
            raise InputError(f"Column {labels[j]} has no values. Drop it.")
    all_columns = ColumnSelection(np.arange(p), origin, _find_outliers(rows, origin, half_ranges, p + 1))
    total, mean, covariance = _compute_moments(rows, all_columns)
    is_complete = not np.isnan(mean).any()
    observed_shares = np.ones(p)
    is_sparse = np.zeros(p, bool)
    if not is_complete:
        counts, sums, squares = rows.sum(partial(_sum_observed_moments, all_columns))
        # Below 1 even if only rows of weight 0 have missing values, since the kernels read those too.
        observed_shares = counts / (total * (1 + 1e-12))
        mean = sums / counts.clip(1e-300)
        with np.errstate(over="ignore", invalid="ignore"):
            covariance = np.diag(squares / counts.clip(1e-300) - mean**2)
        is_sparse = counts < min(_MIN_VALUES_PER_COLUMN * (p + 1), _MIN_COUNT_RATIO * np.median(counts))
    scales = np.sqrt(covariance.diagonal().clip(0))
    _check_scales(np.where(is_sparse, 1.0, scales), origin, ordered, labels)
    varying = np.flatnonzero((scales > ROUNDING * np.abs(origin)) & ~is_sparse)
    if not len(varying):
        raise ConstantDataError(
            f"X has only one distinct row (n_samples={rows.n_rows}), so there is nothing to cluster."
        )

    if not is_complete:
        # The indices of the outliers apply only to a sample that is the whole table.
        selection = (
            all_columns if len(sample.values) == rows.n_rows else replace(all_columns, excluded=_NO_ROWS)
        )
        weights = selection.weights(sample)
        scores = ((sample.values - origin)[:, varying] - mean[varying]) / scales[varying]
        relations = LinearRelations.from_incomplete_scores(scores[weights > 0], weights[weights > 0])
    elif _has_few_rows(ordered, sample):
        relations = LinearRelations.from_independent(len(varying))
    else:
        correlation = covariance[varying][:, varying] / scales[varying] / scales[varying, None]
        relations = LinearRelations.from_correlation(correlation)
    kept = varying[relations.independent]
    expansion = np.zeros((p, len(kept)))
    expansion[varying] = relations.slopes * scales[varying, None] / scales[kept]
    expansion[kept] = np.eye(len(kept))
    offset = origin + mean
    offset = offset - expansion @ offset[kept]
    offset[varying] += relations.intercepts * scales[varying]

    reasons = {
        j: _NEARLY_EMPTY if is_sparse[j] else DEPENDENT if j in varying else CONSTANT
        for j in sorted(set(range(p)) - set(kept.tolist()))
    }
    scales = scales[kept]
    pooled = None
    if relations.pooled:
        pooled = (mean[kept] + relations.pooled[0] * scales, relations.pooled[1] * scales * scales[:, None])
    return ColumnStatistics(
        ColumnSelection(kept, origin[kept], all_columns.excluded),
        ColumnBasis(kept, expansion, offset),
        scales,
        compute_floors(ordered[kept], scales**2 * relations.unexplained),
        float(observed_shares[kept].mean()),
        pooled,
        (total, mean[kept], covariance[kept][:, kept]) if is_complete else None,
        reasons,
        format_left_out_notes(reasons, labels),
    )


def _check_scales(scales: Floats, origin: Floats, ordered: Floats, labels: Sequence[str]) -> None:
    """Reject a column that varies on a scale outside `SCALE_RANGE`, also if its variance underflows or overflows."""
    if SCALE_RANGE[0] <= scales.min() and scales.max() <= SCALE_RANGE[1]:
        return
    ranges = np.fmax.reduce(ordered, axis=1) - ordered[:, 0]
    spreads = np.where((scales == 0) & (ranges < SCALE_RANGE[0]), ranges, np.nan_to_num(scales, nan=np.inf))
    is_out_of_range = (spreads < SCALE_RANGE[0]) | (spreads > SCALE_RANGE[1])
    for j in np.flatnonzero(is_out_of_range & (spreads > ROUNDING * np.abs(origin))).tolist():
        bound = f"below {SCALE_RANGE[0]:g}" if spreads[j] < 1 else f"above {SCALE_RANGE[1]:g}"
        raise InputError(f"Column {labels[j]} has a standard deviation {bound}. Rescale it nearer to 1.")


def _has_few_rows(ordered: Floats, sample: Block) -> bool:
    """With at most p + 1 distinct rows every column follows from the others, which says nothing about it."""
    max_rows = len(ordered) + 1
    return (
        all(np.count_nonzero(np.diff(column)) < max_rows for column in ordered)
        and len(np.unique(sample.values[sample.weights > 0], axis=0)) <= max_rows
    )


def _compute_quantiles(ordered: Floats) -> tuple[Floats, Floats]:
    """Each column's median, and half the range of its middle 90%, which is infinite where that is one value."""
    columns = np.arange(len(ordered))
    counts = np.full(len(ordered), ordered.shape[1])
    if np.isnan(ordered[:, -1]).any():
        counts -= np.isnan(ordered).sum(1)
    medians = ordered[columns, (counts - 1) // 2]
    tail = counts // 20
    with np.errstate(invalid="ignore"):  # `_find_outliers` reports infinite cells
        half_ranges = (ordered[columns, counts - 1 - tail] - ordered[columns, tail]) / 2
    return medians, np.where(half_ranges > ROUNDING * np.abs(medians), half_ranges, np.inf)


def _find_farthest_rows(origin: Floats, half_ranges: Floats, count: int, block: Block) -> Floats:
    """The distances, weights and indices of the `count` rows that are farthest from `origin`."""
    require_finite(block.values, allow_missing=True, first_row=block.start)
    deviations = np.abs((block.values - origin).T / half_ranges[:, None], order="C")
    distances = np.fmax.reduce(deviations, axis=0, initial=0) * (block.weights > 0)
    farthest = np.argpartition(distances, -min(count, len(distances)))[-count:]
    return np.array([distances[farthest], block.weights[farthest], block.start + farthest])


def find_far_values(values: Floats, weights: Floats | None, max_outliers: int) -> Integers:
    """`_find_outliers` in one column of `values`."""
    fitted = values if weights is None else values[weights > 0]
    origin, half_ranges = _compute_quantiles(np.sort(fitted)[None])
    return _find_outliers(ArrayRows(values[:, None], weights), origin, half_ranges, max_outliers)


def _find_outliers(rows: Rows, origin: Floats, half_ranges: Floats, max_outliers: int) -> Integers:
    """Rows so far out that they would inflate any component's covariance, and too few for their own."""
    farthest = np.hstack(list(rows.map(partial(_find_farthest_rows, origin, half_ranges, max_outliers + 1))))
    distances, weights, indices = farthest[:, np.argsort(-farthest[0], kind="stable")[: max_outliers + 1]]
    has_gap = distances[:-1] > _OUTLIER_RATIO * distances[1:].clip(1)
    is_last_outlier = has_gap & (weights.clip(1).cumsum()[:-1] <= max_outliers)
    return np.sort(indices[: np.flatnonzero(is_last_outlier).max(initial=-1) + 1]).astype(np.int64)


@np.errstate(over="ignore", invalid="ignore")  # `_check_scales` reports an overflow
def _sum_moments(column_selection: ColumnSelection, block: Block) -> Floats:
    augmented = np.empty((len(block.values), len(column_selection.origin) + 1))
    augmented[:, 0] = 1.0
    augmented[:, 1:] = block.values - column_selection.origin
    return (augmented * column_selection.weights(block)[:, None]).T @ augmented


@np.errstate(over="ignore", invalid="ignore")
def _compute_moments(rows: Rows, column_selection: ColumnSelection) -> tuple[float, Floats, Floats]:
    """The total weight, the mean less the origin, and the covariance. Around a median, nothing cancels."""
    moments = rows.sum(partial(_sum_moments, column_selection))
    total = moments[0, 0]
    mean = moments[0, 1:] / total
    return float(total), mean, moments[1:, 1:] / total - mean * mean[:, None]


@np.errstate(over="ignore", invalid="ignore")
def _sum_observed_moments(column_selection: ColumnSelection, block: Block) -> Floats:
    """The weight, sum and sum of squares of each column's observed cells."""
    weights = column_selection.weights(block)
    observed = ~np.isnan(block.values)
    values = np.where(observed, block.values - column_selection.origin, 0.0)
    return np.array([weights @ observed, weights @ values, weights @ values**2])


def compute_floors(ordered: Floats, conditional_variances: Floats) -> Floats:
    """Rounding to steps of h adds a variance of h²/12, so a component with less has fitted the rounding.

    A column with few values has little more variance than that itself, so its floor is capped.
    """
    return np.minimum(compute_rounding_steps(ordered) ** 2 / 12, conditional_variances / 4)


def compute_rounding_steps(ordered: Floats) -> Floats:
    """The smallest gap between distinct values in each row of `ordered`, which is a sorted column."""
    gaps = np.diff(ordered)
    return np.where(gaps > ROUNDING * np.abs(ordered[:, 1:]), gaps, np.inf).min(1, initial=np.inf)
