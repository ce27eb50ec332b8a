"""The interface between the EM loop and a mixture, which it sees only as a list of parts.

A part (the mixing weights, some Gaussian columns, some items) is four kernels with the signatures below. The
loop calls them by address, so each is compiled and cached alone, and only if it is used.

All parameters of a mixture are stored in one flat vector, `theta`, and all sufficient statistics in another.
A part finds its arrays in them through `fields`, a table with a row (offset, shape) for each array.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from mixtura.runtime.arrays import IntMatrix, Matrix, OutMatrix, OutVector, Vector
from mixtura.runtime.jit import generate_call, get_result_type

# Rows are stored column by column in tiles of this many: few enough to stay in the first-level cache,
# a whole number of strips, and no power of two, which would map every column to the same cache sets.
TILE = 160

# The columns of the table of parts. The first four are the addresses of its kernels. N_LABELS is the number of rows
# of `joint` that the part sees: K, or K + 1 for the noise component, whose row is the last.
(
    LOG_DENSITY,
    ACCUMULATE,
    MAXIMIZE,
    PREPARE,
    FIRST_FIELD,
    FIRST_COLUMN,
    END_COLUMN,
    FIRST_SCRATCH,
    END_SCRATCH,
    N_LABELS,
) = range(10)


def by_address[Function: Callable[..., Any]](prototype: Function) -> Callable[..., Any]:
    """`call(address, (arguments))` for compiled code: it calls a kernel with the signature of `prototype`."""
    result = get_result_type(prototype)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.inttoptr(values[0], cgutils.voidptr_t)
        return generate_call(context, builder, prototype, address, signature.args[1], values[1])

    return intrinsic(lambda typing, address, arguments: (result(address, arguments), generate))


@by_address
def call_log_density(
    fields: IntMatrix, theta: Vector, columns: Matrix, length: int, joint: OutMatrix, scratch: OutMatrix
) -> None:
    """Add the log-density of row i of a tile under component k to `joint[k, i]`, for i below `length`.

    `columns` holds the part's own columns. `length` is a whole number of strips; padding rows are zero.
    `scratch` has the rows that the part requested, and keeps its values until `accumulate`.
    """


@by_address
def call_accumulate(
    fields: IntMatrix,
    theta: Vector,
    columns: Matrix,
    length: int,
    responsibilities: Matrix,
    scratch: OutMatrix,
    statistics: OutVector,
) -> None:
    """Add a tile's sufficient statistics. The responsibilities include the rows' weights."""


@by_address
def call_maximize(fields: IntMatrix, theta: OutVector, counts: Vector, statistics: Vector) -> None:
    """The M-step: replace the free parameters. `counts` is each component's sum of responsibilities."""


@by_address
def call_prepare(fields: IntMatrix, theta: OutVector) -> float:  # type: ignore[empty-body]
    """Derive from the free parameters what `log_density` needs.

    Returns what the part adds to the log-likelihood (0 without a prior), or NaN if a component has collapsed
    or the parameters are no distribution, as can happen after an extrapolation.
    """


def _make_field_view(ndim: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flat, fields = (context.make_array(signature.args[i])(context, builder, values[i]) for i in (0, 1))
        row = context.cast(builder, values[2], signature.args[2], types.intp)
        offset, *shape = (
            builder.load(
                cgutils.get_item_pointer(context, builder, signature.args[1], fields, [row, row.type(j)])
            )
            for j in range(1 + ndim)
        )
        strides = [row.type(8)]
        for extent in shape[:0:-1]:
            strides.insert(0, builder.mul(strides[0], extent))
        view = context.make_array(signature.return_type)(context, builder)
        # No owner, so no reference counting: the view must not outlive the kernel.
        populate_array(view, builder.gep(flat.data, [offset]), shape, strides, 8, meminfo=None)
        return view._getvalue()

    return intrinsic(lambda typing, flat, fields, row: (flat.copy(ndim=ndim)(flat, fields, row), generate))


# `matrix(theta, fields, MEANS)` is the field number MEANS, as a view into `theta`.
vector = _make_field_view(1)
matrix = _make_field_view(2)
cube = _make_field_view(3)
