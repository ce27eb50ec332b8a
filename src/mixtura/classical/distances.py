"""Distances between rows or between variables, and a check of given distances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy from narwhals.dependencies import is_into_series, is_pandas_index

from mixtura.classical import condensed
from mixtura.classical.spaces import Metric, Space, UndefinedDistanceError, build_space
from mixtura.errors import InputError
from mixtura.kernels.pairwise import GOWER, TILE, fill_distances, find_triangle_violation
from mixtura.runtime.arrays import Floats, Integers, allocate_aligned, as_floats, require_finite
from mixtura.runtime.threads import parallel_map


def distances(
    X: Any, metric: Metric = "euclidean", *, p: float | None = None, variables: bool = False
) -> Floats:
    """The pairwise distances between the rows of `X`.

    Parameters
    ----------
    X : array-like or DataFrame of shape (n, n_features)
        The data. "gower" and "hamming" also take categories.
    metric : str or callable
        A name in `mixtura.classical.spaces.METRICS`, or a function of two rows.
    p : float, optional
        The power of the "minkowski" metric.
    variables : bool
        Whether the objects are the columns instead of the rows.

    Returns
    -------
    ndarray of shape (n (n - 1) / 2,)
        SciPy's condensed vector.
    """
    return compute_distances(build_space(X, metric, p=p, variables=variables))


def as_tiles(points: Floats) -> Floats:
    """Points in the layout of `kernels.pairwise`, the last tile padded with zeros."""
    n_full_tiles, remainder = divmod(len(points), TILE)
    width = points.shape[1]
    tiles = allocate_aligned((n_full_tiles + (remainder > 0), width, TILE), np.float64)
    tiles[:n_full_tiles] = points[: n_full_tiles * TILE].reshape(n_full_tiles, TILE, width).transpose(0, 2, 1)
    tiles[n_full_tiles:, :, :remainder] = points[n_full_tiles * TILE :].T
    return tiles


def compute_distances(space: Space, order: Integers | None = None) -> Floats:
    """The condensed distances of the points of a space, or of those that `order` lists."""
    points = np.ascontiguousarray(space.points if order is None else space.points[order])
    rule = space.rule
    n, width = points.shape
    result = condensed.allocate_condensed(n)
    if isinstance(rule, int):
        tiles = as_tiles(points)
        condensed.map_bands(
            lambda start, stop: fill_distances(points, tiles, rule, space.unit, start, stop, result),
            n,
            min(2**19, 2**28 // width),
        )
    else:

        def fill_band(start: int, stop: int) -> None:
            block = rule(points[start:stop], points[start:]) * space.unit
            for i in range(start, stop):
                result[condensed.get_pair_slice(n, i, i + 1)] = block[i - start, i - start + 1 :]

        condensed.map_bands(fill_band, n, min(2**17, 2**24 // width))
    if not isinstance(rule, int) or (rule == GOWER and np.isnan(points).any()):
        _require_defined(result, np.arange(n) if order is None else order, space)
    return result


def _require_defined(result: Floats, indices: Integers, space: Space) -> None:
    def check_band(start: int, stop: int) -> None:
        pairs = condensed.get_pair_slice(len(indices), start, stop)
        defined = (result[pairs] >= 0) & (result[pairs] < np.inf)
        if not defined.all():
            index = pairs.start + int(defined.argmin())
            pair = sorted(int(indices[position]) for position in condensed.get_pair(len(indices), index))
            cause = (
                "no value is observed in both" if space.rule == GOWER else f"the metric gives {result[index]}"
            )
            raise UndefinedDistanceError(space.kind, pair, f"have no distance: {cause}. Drop one of them.")

    condensed.map_bands(check_band, len(indices))


def read_objects(
    X: Any, metric: Metric, *, p: float | None = None, variables: bool = False
) -> Space | Floats:
    """Rows as a space; or given distances (a flat array, or the metric "precomputed") as a condensed vector."""
    if metric == "precomputed" or _is_flat(X):
        if variables or p is not None or metric not in ("precomputed", "euclidean"):
            raise InputError(
                "The input is read as given distances, to which metric, p and variables do not apply. "
                "If it is one column of data, pass it as X.reshape(-1, 1)."
            )
        return condensed.as_condensed(X)
    space = build_space(X, metric, p=p, variables=variables)
    if metric == "euclidean" and len(space.points) == space.points.shape[1]:
        condensed.reject_distance_matrix(as_floats(X, "X"))
    return space


def _is_flat(X: Any) -> bool:
    if isinstance(X, np.ndarray):
        return X.ndim == 1
    if isinstance(X, Sequence):
        return np.ndim(X[:1]) == 1
    # A Series is a column of a table, even if its length suits a condensed vector.
    return len(getattr(X, "shape", ())) == 1 and not (is_into_series(X) or is_pandas_index(X))


def count_objects(objects: Space | Floats) -> int:
    return len(objects.points) if isinstance(objects, Space) else condensed.get_object_count(objects)


def get_distances(objects: Space | Floats) -> Floats:
    """The condensed distances of a result of `read_objects`."""
    return compute_distances(objects) if isinstance(objects, Space) else objects


@dataclass(frozen=True)
class MetricCheck:
    """For each property of a metric, None if it holds, or else the first objects that violate it."""

    non_negativity: tuple[int, int] | None
    identity: tuple[int, int] | None
    symmetry: tuple[int, int] | None
    triangle: tuple[int, int, int] | None

    @property
    def is_metric(self) -> bool:
        return not (self.non_negativity or self.identity or self.symmetry or self.triangle)

    def __bool__(self) -> bool:
        return self.is_metric

    def __repr__(self) -> str:
        on_diagonal = self.identity and self.identity[0] == self.identity[1]
        violations = [
            ("non-negativity: d({0}, {1}) < 0", self.non_negativity),
            ("identity: d({0}, {1}) is not 0" if on_diagonal else "identity: d({0}, {1}) = 0", self.identity),
            ("symmetry: d({0}, {1}) differs from d({1}, {0})", self.symmetry),
            ("the triangle inequality: d({0}, {2}) > d({0}, {1}) + d({1}, {2})", self.triangle),
        ]
        description = "; ".join(text.format(*objects) for text, objects in violations if objects)
        return (
            f"Not a metric. It breaks {description}."
            if description
            else "A metric: all four properties hold."
        )


def check_metric(D: ArrayLike) -> MetricCheck:
    """Check distances for the four properties of a metric, up to rounding, in O(n³) time.

    Parameters
    ----------
    D : array-like
        A square matrix or a condensed vector.

    Returns
    -------
    MetricCheck
        The first violation of each property. It is true if there is none.
    """
    square = as_floats(D, "D")
    if square.ndim == 1:
        square = condensed.as_square(square)
    if square.ndim != 2 or square.shape[0] != square.shape[1]:
        raise InputError(f"D must be a square matrix or a condensed vector, not of shape {square.shape}.")
    require_finite(square, "D")
    off_diagonal = ~np.eye(len(square), dtype=bool)
    on_diagonal = condensed.find_nonzero_diagonal(square)
    return MetricCheck(
        non_negativity=_find_first_pair((square < -condensed.estimate_rounding_error(square)) & off_diagonal),
        identity=_find_first_pair((square == 0) & off_diagonal)
        if on_diagonal is None
        else (on_diagonal, on_diagonal),
        symmetry=(asymmetric := condensed.find_asymmetric_pair(square)),
        triangle=_find_triangle_violation(
            square, square if asymmetric is None else np.ascontiguousarray(square.T)
        ),
    )


def _find_first_pair(mask: Any) -> tuple[int, int] | None:
    return divmod(int(mask.argmax()), len(mask)) if mask.any() else None


def _find_triangle_violation(square: Floats, transposed: Floats) -> tuple[int, int, int] | None:
    n = len(square)
    for start in range(0, n, 64):
        rows = range(start, min(start + 64, n))
        ends = parallel_map(
            lambda i: find_triangle_violation(square, transposed, i, condensed.RELATIVE_TOLERANCE), rows
        )
        for i, j in zip(rows, ends, strict=True):
            if j >= 0:
                return i, int(np.argmin(square[i] + transposed[j])), j
    return None
