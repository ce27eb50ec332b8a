"""Condensed distance vectors, in SciPy's layout: allocation, indexing, parallel iteration and validation."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from mixtura.errors import InputError
from mixtura.runtime.arrays import Floats, Integers, as_floats
from mixtura.runtime.resources import get_available_memory
from mixtura.runtime.threads import parallel_map

# The relative gap below which two given distances count as equal, also in single precision.
RELATIVE_TOLERANCE = 1e-6

_MIN_CHECKED_BYTES = 2**26


def require_memory(n: int, n_values: int) -> None:
    """Raise InputError if `n_values` floats for n objects exceed the available memory."""
    required_bytes = 8 * n_values
    if required_bytes > _MIN_CHECKED_BYTES and required_bytes > (available := get_available_memory()):
        raise InputError(
            f"The distances between {n:,} objects need {required_bytes / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is free. These need no distance matrix: single, ward, centroid and "
            "median linkage and classical scaling, all on Euclidean rows; k-means; mixtures. Or use a sample."
        )


def allocate_condensed(n: int) -> Floats:
    """An empty condensed vector for n objects."""
    require_memory(n, n * (n - 1) // 2)
    return np.empty(n * (n - 1) // 2)


def get_object_count(condensed: Floats) -> int:
    """The n for which `condensed` has n (n - 1) / 2 values."""
    n = (1 + math.isqrt(1 + 8 * len(condensed))) // 2
    if n * (n - 1) // 2 != len(condensed):
        raise InputError(
            f"A flat array is read as condensed distances, but {len(condensed)} is not n (n - 1) / 2 for any "
            "n. If these are the values of one column, pass them as X.reshape(-1, 1)."
        )
    return n


def get_pair_slice(n: int, start: int, stop: int) -> slice:
    """The slice of the distances from the objects `start` to `stop` to all later ones."""
    return slice(start * (2 * n - start - 1) // 2, stop * (2 * n - stop - 1) // 2)


def get_pair(n: int, index: int) -> tuple[int, int]:
    """The two objects whose distance is at `index`."""
    first = n - 1 - (1 + math.isqrt(1 + 8 * (n * (n - 1) // 2 - 1 - index))) // 2
    return first, index - get_pair_slice(n, first, n).start + first + 1


def select_distances(condensed: Floats, objects: Integers) -> Floats:
    """The condensed distances between some distinct objects, in their order."""
    low, high = np.sort(objects[np.array(np.triu_indices(len(objects), 1))], axis=0)
    return condensed[low * (2 * get_object_count(condensed) - low - 3) // 2 + high - 1]


def map_bands[Result](
    function: Callable[[int, int], Result], n: int, pairs_per_band: int = 2**19
) -> list[Result]:
    """`function(start, stop)` on all threads, for bands of objects that have about equally many later objects."""
    if 0 < n * (n - 1) <= pairs_per_band:
        return [function(0, n - 1)]
    edges = [0]
    while edges[-1] < n - 1:
        edges.append(min(n - 1, edges[-1] + max(1, pairs_per_band // (n - edges[-1]))))
    return parallel_map(lambda band: function(*band), list(pairwise(edges)))


def get_max_distance(condensed: Floats) -> float:
    """The greatest distance, after a check that all are finite and not negative."""
    n = get_object_count(condensed)

    def check_band(start: int, stop: int) -> float:
        pairs = get_pair_slice(n, start, stop)
        band = condensed[pairs]
        if band.min() >= 0 and (maximum := band.max()) < np.inf:
            return float(maximum)
        index = pairs.start + int(np.argmin((band >= 0) & (band < np.inf)))
        raise InputError(
            "The distance between objects {} and {} (counted from 0) is {}; distances must be finite and not "
            "negative.".format(*get_pair(n, index), condensed[index])
        )

    return max(map_bands(check_band, n), default=0.0)


def estimate_rounding_error(square: Floats) -> float:
    """The rounding error of a distance of 0, as in 1 - r. The median makes it robust to outliers."""
    first = square[:1][square[:1] > 0]
    return RELATIVE_TOLERANCE * float(np.median(first)) if first.size else 0.0


def find_asymmetric_pair(square: Floats) -> tuple[int, int] | None:
    """The first pair whose two distances differ by more than rounding."""
    tolerance = estimate_rounding_error(square)
    for start in range(0, len(square), 64):
        rows = square[start : start + 64, start:]
        columns = square[start:, start : start + 64].T
        differs = ~np.isclose(rows, columns, rtol=RELATIVE_TOLERANCE, atol=tolerance, equal_nan=True)
        if differs.any():
            i, j = np.argwhere(differs)[0] + start
            return int(i), int(j)
    return None


def find_nonzero_diagonal(square: Floats) -> int | None:
    """The first object whose distance to itself is more than rounding."""
    for i in np.flatnonzero(square.diagonal()):
        if not abs(square[i, i]) <= RELATIVE_TOLERANCE * square[i].max():
            return int(i)
    return None


def is_distance_matrix(table: Floats) -> bool:
    """Whether a table is square and symmetric, with zeros on its diagonal and positive values beside it."""
    return bool(
        table.ndim == 2
        and table.shape[0] == table.shape[1] > 2
        and find_nonzero_diagonal(table) is None
        and find_asymmetric_pair(table) is None
        and table.min() >= -RELATIVE_TOLERANCE * table.max() < 0
    )


def reject_distance_matrix(table: Floats) -> None:
    """Raise if a table that is to be read as rows of data holds distances."""
    if is_distance_matrix(table):
        raise InputError(
            "X is square and symmetric with a zero diagonal: a distance matrix, not rows of data. Set the "
            "metric to 'precomputed'. If the rows really are data, compute their distances first."
        )


def as_condensed(distances: ArrayLike) -> Floats:
    """Given distances, condensed or square, as a checked condensed vector. It may share their memory."""
    values = as_floats(distances, "The distances")
    if values.ndim == 2 and values.shape[0] == values.shape[1]:
        values = _condense(values)
    if values.ndim != 1:
        raise InputError(
            f"Distances must be a square matrix or a condensed vector, not of shape {values.shape}. "
            "For rows of data, name a metric, such as 'euclidean'."
        )
    get_max_distance(values)
    return values


def _condense(square: Floats) -> Floats:
    if (i := find_nonzero_diagonal(square)) is not None:
        raise InputError(
            f"The distance from object {i} (counted from 0) to itself is {square[i, i]:g}, not 0. "
            "If these are similarities, turn them into distances first, for example as 1 - s."
        )
    if pair := find_asymmetric_pair(square):
        i, j = pair
        raise InputError(
            f"The distances are not symmetric: from object {i} to {j} (counted from 0) it is {square[i, j]}, "
            f"and back it is {square[j, i]}."
        )
    n = len(square)
    condensed = allocate_condensed(n)
    for i in range(n - 1):
        condensed[get_pair_slice(n, i, i + 1)] = square[i, i + 1 :]
    if condensed.min(initial=0) < 0:
        condensed[(condensed < 0) & (condensed >= -estimate_rounding_error(square))] = 0
    return condensed


def as_square(condensed: Floats) -> Floats:
    """A condensed vector as a new square matrix."""
    n = get_object_count(condensed)
    require_memory(n, n * n)
    square = np.zeros((n, n))
    for i in range(n - 1):
        square[i, i + 1 :] = square[i + 1 :, i] = condensed[get_pair_slice(n, i, i + 1)]
    return square
