"""The range of each measurement in a fit, and the refusal of rows that are in other units.

A model assigns such rows with certainty, all to one cluster. The tests apply to a whole batch, so that
neither a few outliers nor rows from a single cluster fail them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixtura.classical.kmeans import KMeansModel
from mixtura.errors import InputError
from mixtura.mixture.covariates import Covariates
from mixtura.runtime.arrays import Floats, Integers

_MAX_ROWS_PER_CLUSTER = 2000
_TRIMMED_FRACTION = 0.005
_MIN_TRIMMED_ROWS = 10
_MAX_CHECKED_ROWS = 100_000
_MIXTURE_DEVIATIONS = 3
_KMEANS_DEVIATIONS = 2  # of an upper bound
# By the minimum number of values: how many widths of the range their majority may lie outside it.
_MARGINS = ((10, 0.25), (5, 2.0), (1, 10.0))
# By the minimum number of distinct values: the fraction of `magnitude` below which 90% of them are refused.
_SCALE_FACTORS = ((6, 1 / 5), (3, 1 / 20))


class ColumnRange(NamedTuple):
    """`low` to `high` holds nearly all rows of each cluster.

    `magnitude` is at most any cluster's median of |x| without zeros. It detects fractions in place of
    percentages, which can lie inside the range.
    """

    low: float
    high: float
    magnitude: float


def sample_clusters(labels: Integers) -> Integers:
    """The ascending indices of evenly spaced rows of each cluster, with all rows of a small one."""
    samples = []
    for label in range(int(labels.min()), int(labels.max()) + 1):
        rows = np.flatnonzero(labels == label)
        samples.append(rows[:: len(rows) // _MAX_ROWS_PER_CLUSTER + 1].copy())
    return np.sort(np.concatenate(samples))


def compute_ranges(measurements: pd.DataFrame, labels: Integers) -> dict[str, ColumnRange]:
    """The range of each column. The figures are rounded, so that they are no row's values."""
    return _compute_ranges(
        {name: column.to_numpy(dtype=float) for name, column in measurements.items()}, labels
    )


def compute_covariate_ranges(covariates: Covariates, labels: Integers) -> dict[str, ColumnRange]:
    """`compute_ranges` for the continuous covariates of a one-step fit."""
    rows, design = sample_clusters(labels), covariates.design
    columns = zip(design.schema.names, covariates.values[rows].T, design.levels, strict=True)
    return _compute_ranges({name: values for name, values, levels in columns if levels is None}, labels[rows])


def _compute_ranges(columns: Mapping[str, Floats], labels: Integers) -> dict[str, ColumnRange]:
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    ranges = {}
    for name, values in columns.items():
        clusters = [np.sort(values[rows][~np.isnan(values[rows])]) for rows in members]
        if column_range := _compute_range([cluster for cluster in clusters if cluster.size]):
            ranges[name] = column_range
    return ranges


def _compute_range(clusters: list[Floats]) -> ColumnRange | None:
    """From each cluster's sorted values. None if nearly all values are equal."""
    trimmed = []
    for values in clusters:
        count = int(np.ceil(_TRIMMED_FRACTION * len(values))) if len(values) >= _MIN_TRIMMED_ROWS else 0
        trimmed += [values[count], values[-1 - count]]
    if not trimmed or (width := np.ptp(trimmed)) == 0:
        return None
    step = 10 ** np.floor(np.log10(width / 2))  # the range spans 2 to 20 steps
    sizes = (np.sort(np.abs(values[values != 0])) for values in clusters if values.any())
    median = min(values[(len(values) - 1) // 2] for values in sizes)
    unit = 10 ** np.floor(np.log10(median)) / 2
    figures = np.floor(min(trimmed) / step) * step, np.ceil(max(trimmed) / step) * step, median // unit * unit
    return ColumnRange(*(float(f"{figure:.15g}") for figure in figures))


def derive_ranges(model: Any, fitted: Mapping[str, Any], names: Sequence[Any]) -> dict[str, ColumnRange]:
    """The ranges that the means and deviations of a `model` imply. `fitted` has its estimator's attributes."""
    if isinstance(model, KMeansModel):
        means = model.centers
        deviations = _bound_kmeans_deviations(model, fitted["inertia_"] / fitted["searched_rows_"])
        radii = _KMEANS_DEVIATIONS * deviations
    else:
        means, covariances = model.moments
        deviations = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
        radii = _MIXTURE_DEVIATIONS * deviations
        names = [names[index] for index in model.measurement_columns]
    lows = (means - radii).min(0)
    highs = (means + radii).max(0)
    # In any distribution, the median lies within one standard deviation of the mean.
    magnitudes = (np.abs(means) - deviations).min(0).clip(0)
    ranges = zip(names, map(ColumnRange, lows, highs, magnitudes, strict=True), strict=True)
    return {name: entry for name, entry in ranges if 0 < entry.high - entry.low < np.inf}


def _bound_kmeans_deviations(model: KMeansModel, mean_squared_distance: float) -> Floats:
    """An estimate, on the high side, of each column's standard deviation within the clusters."""
    if model.metric == "euclidean":  # the inertia alone is too low where the weights are small
        return np.maximum(np.sqrt(mean_squared_distance), np.ptp(model.centers, axis=0) / 6)
    if model.factors.ndim == 1:
        return np.divide(1, model.factors, out=np.zeros(len(model.factors)), where=model.factors > 0)
    return np.linalg.norm(np.linalg.pinv(model.factors), axis=0)


def check_ranges(data: pd.DataFrame, ranges: Mapping[str, ColumnRange], advice: str) -> None:
    """Raise InputError, which ends with `advice`, for the first column of `data` that is far from its range."""
    for name, column_range in ranges.items():
        values = data[name].to_numpy()[:: len(data) // _MAX_CHECKED_ROWS + 1].astype(float)
        values = values[np.isfinite(values)]
        if values.size and (_is_displaced(values, column_range) or _is_shrunk(values, column_range)):
            raise InputError(
                f"Column {name!r} has values from {values.min():.6g} to {values.max():.6g}, but the model was "
                f"fitted on the range {column_range.low:.6g} to {column_range.high:.6g}. They seem to be in other "
                f"units. {advice}"
            )


def _is_displaced(values: Floats, column_range: ColumnRange) -> bool:
    low, high, _ = column_range
    margin = (high - low) * next(widths for min_count, widths in _MARGINS if len(values) >= min_count)
    return bool(np.mean((values < low - margin) | (values > high + margin)) > 0.5)


def _is_shrunk(values: Floats, column_range: ColumnRange) -> bool:
    low, high, magnitude = column_range
    sizes = np.abs(values[values != 0])
    if not sizes.size:
        return False
    distinct_count = len(pd.unique(sizes))
    if sizes.max() < max(low, -high) / 10:  # the range is far from 0, so one value is evidence enough
        return True
    factor = next((factor for min_count, factor in _SCALE_FACTORS if distinct_count >= min_count), 0)
    return bool(np.mean(sizes < factor * magnitude) >= 0.9)
