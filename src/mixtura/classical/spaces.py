"""Each metric as points and a rule: rows are transformed once, so that a few rules serve many metrics."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from narwhals.dependencies import is_polars_dataframe
lazy from scipy.spatial.distance import cdist

from mixtura.errors import InputError
from mixtura.kernels import pairwise
from mixtura.runtime.arrays import Floats, Integers, as_matrix

Metric = str | Callable[[Floats, Floats], float]
BlockRule = Callable[[Floats, Floats], Floats]

_EPSILON = np.finfo(float).eps
_MAX_DIRECT_POWER = 8


class UndefinedDistanceError(InputError):
    """A metric is undefined for some rows or columns. Arguments: "row" or "column", indices, reason."""

    def __str__(self) -> str:
        kind, positions, reason = self.args
        return f"{_format_subject(kind, positions)} (counted from 0) {reason}"


def _format_subject(kind: str, names: Sequence[object]) -> str:
    noun = f"{kind}s" if len(names) > 1 else kind
    return f"{noun.capitalize()} {' and '.join(map(str, names))}"


@contextmanager
def label_distance_errors(row_number: Callable[[int], int], columns: Sequence[str]) -> Iterator[None]:
    """Re-raise `UndefinedDistanceError` with the file's row numbers and the columns' names."""
    try:
        yield
    except UndefinedDistanceError as error:
        kind, positions, reason = error.args
        names = [row_number(position) if kind == "row" else repr(columns[position]) for position in positions]
        raise InputError(f"{_format_subject(kind, names)} {reason}") from None


@dataclass(frozen=True)
class Space:
    """Distances are `unit` times a rule on `points`: a kernel's code, or a function of two blocks of points."""

    points: Floats
    rule: int | BlockRule
    unit: float = 1.0
    kind: str = "row"  # what the points were in the table


def rank_rows(points: Floats) -> Integers:
    """The rank of each row among the distinct rows, sorted by the first column, then the second, and so on."""
    n = len(points)
    order = points[:, 0].argsort()
    ranks = np.zeros(n, np.int64)
    leading = points[order, 0]
    ranks[order[1:]] = (leading[1:] != leading[:-1]).cumsum()
    if ranks[order[-1]] == n - 1:
        return ranks
    for columns in _split_columns(points[:, 1:]):
        while len(columns) and ranks.max() < n - 1:
            representatives = np.empty(n, np.int64)
            representatives[ranks] = np.arange(n)
            # Only a column that tells rows of one rank apart is worth sorting.
            columns = columns[(columns != columns[:, representatives[ranks]]).any(axis=1)]
            if len(columns):
                codes = np.unique(columns[0], return_inverse=True)[1]
                columns = columns[1:]
                ranks = np.unique(ranks * n + codes, return_inverse=True)[1]
    return ranks


def _split_columns(rows: Floats) -> Iterator[Floats]:
    """The transpose in parts that are quick to sort, yet few even for a very wide table."""
    step = max(1, 2**15 // len(rows))
    return (rows[:, start : start + step].T for start in range(0, rows.shape[1], step))


def round_to_power_of_two(magnitude: Any) -> Any:
    """A unit near `magnitude`. Dividing by it is exact, and keeps squares from overflow and underflow."""
    return np.ldexp(0.5, np.frexp(magnitude)[1])


def _normalize_units(rows: Floats) -> tuple[Floats, float]:
    """Rows around a central value, in a unit that makes them integers if they were rounded to a step.

    0.3 - 0.2 and 0.2 - 0.1 differ in binary. In integer steps, equal distances are bitwise equal, so the
    same ties arise in any unit and at any offset. No value moves by more than its own rounding error.
    """
    medians = []
    gaps = []
    for columns in _split_columns(rows):
        ordered = columns.copy()
        ordered.sort()
        medians.append(ordered[:, len(rows) // 2].copy())
        between = ordered[:, 1:] - ordered[:, :-1]
        gaps.append(between.min(where=between > 8 * _EPSILON * np.abs(ordered[:, 1:]), initial=np.inf))
    origin = np.concatenate(medians)
    step = min(gaps)
    centred = rows - origin
    span = max(centred.max(), -centred.min())
    noise = 4 * _EPSILON * (span + np.abs(origin).max())
    if step < np.inf and noise / step < step / span:  # else the steps in the span cannot be counted
        step = span / max(1, round(span / step))

        def is_on_grid(values: Floats) -> bool:
            error = 4 * _EPSILON * np.abs(origin) + 2 * noise / span * np.abs(values)
            return bool((np.abs(values - np.round(values / step) * step) <= error).all())

        if all(is_on_grid(centred[start : start + 512]) for start in range(0, len(rows), 512)):
            return np.round(centred / step), step
    # Only a large offset is removed: that subtraction is exact, where another could round small values.
    has_large_offset = (np.abs(centred) <= np.abs(origin) / 2).all(axis=0)
    centred = rows - origin * has_large_offset
    unit = round_to_power_of_two(max(centred.max(), -centred.min()))
    return centred / unit, unit


def _make_scipy_rule(metric: Metric, **options: float) -> BlockRule:
    return lambda first, second: cdist(first, second, metric, **options)


def _build_minkowski_space(rows: Floats, power: float) -> Space:
    points, unit = _normalize_units(rows)
    codes = {1: pairwise.CITYBLOCK, 2: pairwise.EUCLIDEAN, math.inf: pairwise.CHEBYSHEV}
    if power in codes:
        return Space(points, codes[power], unit)
    rule = (
        _make_scipy_rule("minkowski", p=power)
        if power <= _MAX_DIRECT_POWER
        else partial(_compute_high_power_distances, power)
    )
    return Space(points, rule, unit)


def _compute_high_power_distances(power: float, first: Floats, second: Floats) -> Floats:
    """Minkowski distances with each pair's largest gap taken out, whose power could overflow or underflow."""
    largest = _make_scipy_rule("chebyshev")(first, second)
    unit = np.where(largest > 0, largest, 1)
    total = sum((np.abs(a[:, None] - b) / unit) ** power for a, b in zip(first.T, second.T, strict=True))
    return largest * total ** (1 / power)


def _build_squared_space(rows: Floats) -> Space:
    points, unit = _normalize_units(rows)
    return Space(points, pairwise.SQUARED, unit * unit)


def _raise_if_any(invalid: Any, kind: str, reason: str) -> None:
    if invalid.any():
        raise UndefinedDistanceError(kind, (int(invalid.argmax()),), reason)


def _build_angular_space(rows: Floats) -> Space:
    """For unit vectors 1 - cos = |x - y|² / 2, which keeps its precision at small angles."""
    scaled = rows / np.abs(rows).max(axis=1, keepdims=True)
    return Space(scaled / np.linalg.norm(scaled, axis=1, keepdims=True), pairwise.SQUARED, 0.5)


def _build_cosine_space(rows: Floats, item: str) -> Space:
    _raise_if_any(~rows.any(axis=1), item, "is all zeros, so it has no cosine distance. Drop it.")
    return _build_angular_space(rows)


def _is_constant(values: Floats, axis: int) -> Any:
    return np.ptp(values, axis=axis) <= 4 * _EPSILON * np.abs(values).max(axis=axis)


def _build_correlation_space(rows: Floats, item: str) -> Space:
    _raise_if_any(_is_constant(rows, 1), item, "is constant, so it has no correlation distance. Drop it.")
    shifted = rows - rows[:, :1]
    return _build_angular_space(shifted - shifted.mean(axis=1, keepdims=True))


def _build_standardised_space(rows: Floats, feature: str, *, decorrelate: bool) -> Space:
    _raise_if_any(_is_constant(rows, 0), feature, "is constant, so it has no variance to divide by. Drop it.")
    n = len(rows)
    scaled = (rows - rows.min(axis=0)) / np.ptp(rows, axis=0)
    ordered = scaled[np.argsort(rank_rows(scaled))]  # so that no rounding depends on the order of the rows
    mean = ordered.mean(axis=0)
    deviation = ordered.std(axis=0, ddof=1)
    points = (scaled - mean) / deviation
    if decorrelate:
        root = np.asarray(np.linalg.qr((ordered - mean) / deviation, mode="r")) / math.sqrt(n - 1)
        _raise_if_any(
            np.abs(root.diagonal()) < 1e-7,
            feature,
            "is a linear function of those before it, so there is no Mahalanobis distance. Drop it.",
        )
        points = np.einsum("ij,jk->ik", points, np.linalg.inv(root))
    return Space(points, pairwise.EUCLIDEAN)


def _divide_counts(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.maximum(denominator, 1)  # integer counts; a denominator of 0 has a numerator of 0


# Of a pair's 2 × 2 table: a counts the items that both have, b and c those of one only, d those of neither.
_BINARY_FORMULAS: dict[str, Callable[..., Floats]] = {
    "matching": lambda a, b, c, d: (b + c) / (a + b + c + d),
    "jaccard": lambda a, b, c, d: _divide_counts(b + c, a + b + c),
    "dice": lambda a, b, c, d: _divide_counts(b + c, 2 * a + b + c),
    "rogerstanimoto": lambda a, b, c, d: 2 * (b + c) / (a + d + 2 * (b + c)),
    "russellrao": lambda a, b, c, d: (b + c + d) / (a + b + c + d),
    "sokalsneath": lambda a, b, c, d: _divide_counts(2 * (b + c), a + 2 * (b + c)),
    "gowerlegendre": lambda a, b, c, d: (b + c) / (2 * (a + d) + b + c),
    "yule": lambda a, b, c, d: _divide_counts(2 * b * c, a * d + b * c),
    "ochiai": lambda a, b, c, d: (b + c > 0) * (1 - _divide_counts(a, np.sqrt((a + b) * (a + c)))),
    "kulczynski": lambda a, b, c, d: (
        (b + c > 0) * (1 - (_divide_counts(a, a + b) + _divide_counts(a, a + c)) / 2)
    ),
}


def _build_binary_space(rows: Floats, name: str, item: str) -> Space:
    _raise_if_any(
        ((rows != 0) & (rows != 1)).any(axis=1),
        item,
        f"has a value other than 0 and 1, which the {name} distance needs. Recode it, or use 'gower'.",
    )

    def rule(first: Floats, second: Floats) -> Floats:
        both = first @ second.T
        only_first = first.sum(axis=1)[:, None] - both
        only_second = second.sum(axis=1) - both
        return _BINARY_FORMULAS[name](
            both, only_first, only_second, rows.shape[1] - both - only_first - only_second
        )

    return Space(rows, rule)


def _build_gower_space(table: Any, *, nominal: bool) -> Space:
    """Numbers and ordered categories scaled by their range, and other columns as codes (Gower 1971)."""
    frame = pd.DataFrame(
        table.to_dict(as_series=False) if is_polars_dataframe(table) else table
    ).infer_objects()
    columns = []
    scaled = []
    for _, column in frame.items():
        if getattr(column.dtype, "ordered", False):
            column = column.cat.codes.where(column.notna())
        elif column.dtype.kind in "mM":
            column = (column - column.min()).dt.total_seconds()
        scaled.append(pd.api.types.is_numeric_dtype(column) and not nominal)
        if not scaled[-1]:
            column = pd.Series(pd.factorize(column, sort=True)[0]).where(column.notna().to_numpy())
        columns.append(column.to_numpy(dtype=float, na_value=np.nan))
    points = as_matrix(np.transpose(columns), allow_missing=not nominal)
    low, high = np.fmin.reduce(points), np.fmax.reduce(points)
    return Space((points - low) / np.where(np.array(scaled) & (high > low), high - low, 1), pairwise.GOWER)


_POWERS = {"euclidean": 2, "cityblock": 1, "manhattan": 1, "chebyshev": math.inf, "maximum": math.inf}
CATEGORY_METRICS = ("gower", "hamming")
BINARY_METRICS = tuple(_BINARY_FORMULAS)
METRICS = (
    *_POWERS,
    *("minkowski", "sqeuclidean", "seuclidean", "mahalanobis"),
    *("canberra", "braycurtis", "cosine", "correlation"),
    *CATEGORY_METRICS,
    *BINARY_METRICS,
)


def build_space(X: Any, metric: Metric, *, p: float | None = None, variables: bool = False) -> Space:
    """The rows of X, or with `variables` its columns, under a metric. `p` is Minkowski's power."""
    if not callable(metric) and metric not in METRICS:
        raise InputError(f"metric must be a function or one of {', '.join(METRICS)}; not {metric!r}.")
    if p is not None and (metric != "minkowski" or not (isinstance(p, Real) and p > 0)):
        raise InputError(
            f"p is the power of the minkowski metric, and must be positive; not {p!r} with {metric!r}."
        )
    item, feature = ("column", "row") if variables else ("row", "column")
    if metric in CATEGORY_METRICS:
        space = _build_gower_space(np.asarray(X).T if variables else X, nominal=metric == "hamming")
    else:
        rows = np.ascontiguousarray(as_matrix(X).T) if variables else as_matrix(X)
        space = _build_numeric_space(rows, metric, p, item, feature)
    return replace(space, kind=item) if variables else space


def _build_numeric_space(rows: Floats, metric: Metric, p: float | None, item: str, feature: str) -> Space:
    match metric:
        case str() if metric in _POWERS:
            return _build_minkowski_space(rows, _POWERS[metric])
        case str() if metric in _BINARY_FORMULAS:
            return _build_binary_space(rows, metric, item)
        case "minkowski":
            return _build_minkowski_space(rows, p or 2)
        case "sqeuclidean":
            return _build_squared_space(rows)
        case "seuclidean" | "mahalanobis":
            return _build_standardised_space(rows, feature, decorrelate=metric == "mahalanobis")
        case "canberra":
            return Space(rows, pairwise.CANBERRA)
        case "cosine":
            return _build_cosine_space(rows, item)
        case "correlation":
            return _build_correlation_space(rows, item)
    return Space(rows, _make_scipy_rule(metric))
