"""Coordinates without units in which partitions are searched and compared."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mixtura.runtime.arrays import Floats, Integers

MAX_DIMENSION = 15
N_NEIGHBOURS = 10

# Without 0 and 2, at which the transform's formula has removable singularities.
_POWERS = np.linspace(-1.45, 3.45, 15)
_BLOCK_ROWS = 64  # of the matrix of distances, which then stays in the cache
_MAX_SPANS = 3  # ten standard deviations of a normal column
_MAX_OUTLIER_SHARE = 0.02
_MIN_JUMP_RATIO = 2
_MIN_BIMODAL_SCORE = 2.5  # in standard errors
_MAX_SCORE = 4  # in a wide table, the few nonzero values of a sparse column would each take a principal axis


@dataclass(frozen=True, eq=False)
class Views:
    """The rows after standardising (`linear`), and after a power transform of each column too (`transformed`).

    Both have at most `MAX_DIMENSION` columns: those of a wider table are its leading principal components.
    """

    linear: Floats
    transformed: Floats

    @classmethod
    def from_values(cls, values: Floats) -> Self:
        """`values` are measurements. A missing one becomes its column's mean."""
        scores = standardize(values)
        return cls(reduce_dimension(scores), reduce_dimension(apply_power_transform(scores)))


def standardize(values: Floats, reference: Floats | None = None) -> Floats:
    """The columns that vary, in the units that give `reference` (by default, `values`) mean 0 and variance 1."""
    reference = values if reference is None else reference
    ranges = np.fmax.reduce(reference) - np.fmin.reduce(reference)
    varies = ranges > 0
    means = np.nanmean(reference[:, varies], axis=0)
    # Dividing by the range first keeps the squares from overflowing.
    deviations = np.nanstd((reference[:, varies] - means) / ranges[varies], axis=0) * ranges[varies]
    return np.nan_to_num((values[:, varies] - means) / deviations)


def find_gross_outliers(values: Floats) -> np.ndarray:
    """The rows that lie `_MAX_SPANS` times a column's central 90% from its median, if they are at most 2%."""
    scores = standardize(values)
    low, median, high = np.quantile(scores, [0.05, 0.5, 0.95], axis=0)
    is_outlier = (abs(scores - median) > _MAX_SPANS * (high - low))[:, high > low].any(1)
    return is_outlier if is_outlier.mean() <= _MAX_OUTLIER_SHARE else np.zeros_like(is_outlier)


def find_detached_rows(values: Floats) -> np.ndarray:
    """The rows beyond a jump in a column's extreme 2% of deviations from its median. A long tail has no such jump."""
    scores = standardize(values)
    deviations = abs(scores - np.median(scores, axis=0))
    tails = np.sort(deviations, axis=0)[-2 - int(_MAX_OUTLIER_SHARE * len(values)) :]
    is_jump = tails[1:] > _MIN_JUMP_RATIO * tails[:-1]
    return (deviations >= np.where(is_jump, tails[1:], np.inf).min(0, initial=np.inf)).any(1)


def find_bimodal_columns(values: Floats) -> Integers:
    """The indices of at most `MAX_DIMENSION` columns that are significantly nearer to two points than a normal one.

    Pearson's kurtosis - skewness² is 1 for two points, and 3 with the standard error √(24 / n) for a normal column.
    """
    varying = np.flatnonzero(np.fmax.reduce(values) > np.fmin.reduce(values))
    scores = standardize(values)
    second, third, fourth = ((scores**power).mean(0) for power in (2, 3, 4))
    statistics = fourth / second**2 - third**2 / second**3
    order = np.argsort(statistics.round(9), kind="stable")[:MAX_DIMENSION]
    return np.sort(varying[order[statistics[order] < 3 - _MIN_BIMODAL_SCORE * np.sqrt(24 / len(values))]])


def apply_power_transform(scores: Floats) -> Floats:
    """Each standardised column under the power that makes it most nearly normal (Yeo and Johnson 2000)."""
    logs, signs = np.log1p(abs(scores)), np.sign(scores)

    def transform(powers: Floats | float) -> Floats:
        exponents = np.where(scores >= 0, powers, 2 - powers)
        return signs * np.expm1(exponents * logs) / exponents

    log_slopes = (signs * logs).mean(0)
    log_likelihoods = [(power - 1) * log_slopes - np.log(transform(power).std(0)) for power in _POWERS]
    return standardize(transform(_POWERS[np.argmax(log_likelihoods, axis=0)]))


def find_neighbours(points: Floats) -> Integers:
    """The indices of each row's `N_NEIGHBOURS` nearest other rows."""
    count = min(N_NEIGHBOURS, max(1, len(points) // 4))
    norms = np.einsum("ij,ij->i", points, points)
    neighbours = np.empty((len(points), count), np.int64)
    for rows in np.array_split(np.arange(len(points)), -(-len(points) // _BLOCK_ROWS)):
        # Rounding and a stable sort keep ties, which rounded data have many of, from depending on the units.
        distances = (norms[rows, None] - 2 * points[rows] @ points.T + norms).round(7)
        distances[np.arange(len(rows)), rows] = np.inf
        radii = np.partition(distances, count - 1)[:, count - 1]
        order = np.argsort(np.sign(distances - radii[:, None]).astype(np.int8), kind="stable")
        neighbours[rows] = order[:, :count]
    return neighbours


def reduce_dimension(scores: Floats) -> Floats:
    """Standardised columns, or their `MAX_DIMENSION` leading principal components if there are more."""
    if scores.shape[1] <= MAX_DIMENSION:
        return np.ascontiguousarray(scores)
    clipped = scores.clip(-_MAX_SCORE, _MAX_SCORE)
    left, singular_values, _ = np.linalg.svd(clipped - clipped.mean(0), full_matrices=False)
    components = (left * singular_values)[:, : min(MAX_DIMENSION, len(scores) - 1)]
    return np.ascontiguousarray(components * np.sign((components**3).sum(0) + 1e-300))
