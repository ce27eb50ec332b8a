"""Array types that mypy and Numba both read, and the checks that fix their layout at the boundary."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mixtura.errors import InputError

_CACHE_LINE = 64
_CHUNK_LENGTH = 2**16  # labels are processed in chunks, since a second copy may not fit in memory


@dataclass(frozen=True)
class ArrayLayout:
    """A C-contiguous array as a kernel takes it. A kernel that only reads also takes read-only arrays."""

    dtype: str
    ndim: int
    writable: bool = False


Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Count = int | np.int64  # Numba compiles a callee again for each literal, which `np.int64(1)` is not

Vector = Annotated[Floats, ArrayLayout("float64", 1)]
Matrix = Annotated[Floats, ArrayLayout("float64", 2)]
Cube = Annotated[Floats, ArrayLayout("float64", 3)]
IntVector = Annotated[Integers, ArrayLayout("int64", 1)]
IntMatrix = Annotated[Integers, ArrayLayout("int64", 2)]

OutVector = Annotated[Floats, ArrayLayout("float64", 1, writable=True)]
OutMatrix = Annotated[Floats, ArrayLayout("float64", 2, writable=True)]
OutCube = Annotated[Floats, ArrayLayout("float64", 3, writable=True)]
OutIntVector = Annotated[Integers, ArrayLayout("int64", 1, writable=True)]
OutIntMatrix = Annotated[Integers, ArrayLayout("int64", 2, writable=True)]


def allocate_aligned(
    shape: tuple[int, ...], dtype: DTypeLike = np.float64, allocate: Callable[..., Any] = np.zeros
) -> Any:
    """An array that starts on a cache line. A vector that straddles two lines costs two loads."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = allocate(size + _CACHE_LINE, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % _CACHE_LINE
    return np.ndarray(shape, dtype, memory, start)


def as_floats(values: ArrayLike, name: str) -> Floats:
    """`values` as a C-contiguous float64 array, copied only if it must be. Masked cells become NaN."""
    try:
        if isinstance(values, np.ndarray) and values.dtype.kind == "c":
            raise TypeError("complex data is not supported")
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        return np.asarray(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold numbers only, in rows of one length ({error}).") from error


def as_matrix(values: ArrayLike, name: str = "X", *, allow_missing: bool = False) -> Floats:
    """`values` as finite rows × columns. A flat array is one column."""
    matrix = as_floats(values, name)
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or matrix.size == 0:
        raise InputError(
            f"{name} must be a table with at least one row and column, not of shape {matrix.shape}."
        )
    require_finite(matrix, name, allow_missing=allow_missing)
    return matrix


def require_finite(
    matrix: NDArray[Any], name: str = "X", *, allow_missing: bool = False, first_row: int = 0
) -> None:
    """Raise InputError for the first value that is infinite, or NaN unless `allow_missing`."""
    invalid = np.isinf(matrix) if allow_missing else ~np.isfinite(matrix)
    if invalid.any():
        row, column = np.unravel_index(invalid.argmax(), invalid.shape)
        description = "NaN (a missing value)" if np.isnan(matrix[row, column]) else "infinity"
        raise InputError(
            f"{name} has {description} in row {first_row + row}, column {column} (counted from 0). "
            "Correct the value or drop the row."
        )


def as_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats | None:
    """Row weights, checked. `resolve_weights` decides what they mean."""
    if sample_weight is None:
        return None
    weights = as_floats(sample_weight, "sample_weight")
    if weights.shape != (n_rows,):
        raise InputError(
            f"sample_weight must have one value for each of {n_rows} rows, not shape {weights.shape}."
        )
    invalid = ~(np.isfinite(weights) & (weights >= 0))
    if invalid.any():
        row = invalid.argmax()
        raise InputError(
            f"sample_weight is {weights[row]} in row {row}; weights must be finite and not negative."
        )
    if not weights.any():
        raise InputError("sample_weight is zero in every row; at least one weight must be positive.")
    return weights


def as_count(value: Any, name: str, minimum: int = 1) -> int:
    """Validate that the parameter `name` is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def is_sequence(value: Any) -> bool:
    """Whether a parameter holds several values. A string is one."""
    return np.iterable(value) and not isinstance(value, str)


def as_list(value: Any) -> list[Any]:
    """The values of a parameter that takes one or several."""
    return list(value) if is_sequence(value) else [value]


def order_by_size(sizes: NDArray[Any], first_rows: NDArray[Any]) -> Integers:
    """The order in which clusters are numbered: largest first, and equal ones by their first row."""
    return np.lexsort((first_rows, -sizes))


def number_by_size(
    labels: Integers, n_clusters: int, weights: Floats | None = None
) -> tuple[Integers, Floats]:
    """Renumber `labels` in place, largest cluster first. Returns the old labels in the new order, and the sizes."""
    sizes = np.bincount(labels, weights, n_clusters).astype(float)
    first_rows = np.full(n_clusters, len(labels))
    for start in range(0, len(labels), _CHUNK_LENGTH)[::-1]:
        chunk = labels[start : start + _CHUNK_LENGTH]
        first_rows[chunk[::-1]] = start + np.arange(len(chunk))[::-1]
    order = order_by_size(sizes, first_rows)
    renumber(labels, order.argsort())
    return order, sizes[order]


def renumber(labels: Integers, mapping: Integers) -> Integers:
    """`mapping[labels]`, in place."""
    for start in range(0, len(labels), _CHUNK_LENGTH):
        chunk = labels[start : start + _CHUNK_LENGTH]
        chunk[:] = mapping[chunk]
    return labels
