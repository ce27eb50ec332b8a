"""The options that `Factor` and `Subspace` share, and the loadings from which their fits start."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mixtura.distributions.base import ColumnData
from mixtura.distributions.column_statistics import ColumnStatistics
from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, as_count, as_list

MAX_FACTORS = 50

_ROWS_PER_FACTOR = 5  # with more factors, a criterion would let them span the rows of a tiny table
_SHARING = {"auto": (True, False), "shared": (True,), "varying": (False,)}


def prepare_dimensions(
    requested: Any, name: str, max_dimension: int, data: ColumnData, statistics: ColumnStatistics
) -> tuple[Sequence[int], Floats, int | None]:
    """The candidate numbers of factors, the initial loadings, and for "auto" the number of distinct rows.

    `requested` is the value of the parameter `name`. `max_dimension` bounds "auto".
    """
    selection = statistics.column_selection
    p = len(statistics.scales)
    points = (data.sample.values[:, selection.columns] - selection.origin) / statistics.scales
    points[np.isnan(points)] = 0
    weights = selection.weights(data.sample) if len(points) == data.rows.n_rows else data.sample.weights
    n_distinct_rows = None
    if not (counts := _parse_factor_counts(requested, name, p)):
        n_distinct_rows = len(np.unique((points * np.sqrt(np.arange(2, p + 2))).sum(1)[weights > 0]))
        counts = range(1 + min(max_dimension, MAX_FACTORS, n_distinct_rows // _ROWS_PER_FACTOR))
    loadings = _compute_principal_loadings(points, weights, counts[-1]) * statistics.scales[:, None]
    return counts, loadings, n_distinct_rows


def parse_sharing(value: Any, name: str) -> tuple[bool, ...]:
    if not isinstance(value, str) or value not in _SHARING:
        raise InputError(f"{name} must be 'shared', 'varying' or 'auto', not {value!r}.")
    return _SHARING[value]


def _parse_factor_counts(n_factors: Any, name: str, p: int) -> Sequence[int] | None:
    """None for "auto". Of several numbers, those that are too large are dropped."""
    if isinstance(n_factors, str) and n_factors == "auto":
        return None
    counts = sorted({as_count(count, name, minimum=0) for count in as_list(n_factors) or [n_factors]})
    if counts[0] > (max_factors := min(p - 1, MAX_FACTORS)):
        raise InputError(
            f"{name} is {counts[0]}, but the limit for {p} usable columns (n_features={p}) is {max_factors}."
        )
    return [count for count in counts if count <= max_factors]


def _compute_principal_loadings(points: Floats, weights: Floats, count: int) -> Floats:
    """The loadings, p×count, of the first principal components of `points`."""
    shares = weights / weights.sum()
    centered = (points - shares @ points) * np.sqrt(shares)[:, None]
    variances, axes = np.linalg.eigh(centered.T @ centered)
    return (axes * np.sqrt(variances.clip(1e-3)))[:, : -count - 1 : -1]
