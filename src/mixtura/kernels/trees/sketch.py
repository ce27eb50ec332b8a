"""A single-precision sketch of a tile, which rules its points out at a quarter of the cost of measuring them.

A point y is within the cost c of a query x if |x - y|² ≤ c (l_x + l_y), that is, if

    -2 x·y + |y|² - c l_y  ≤  c l_x - |x|².

The left side is the dot product of a column (y, |y|², l_y) of the sketch with a probe (-2 x, 1, -c). Norms are
shrunk and c is widened by more than rounding can add, so a point that is near enough is never ruled out. The
last row of a sketch holds the groups, and the last two values of a probe its group and the right side.
"""

from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from mixtura.kernels.simd import STRIP
from mixtura.runtime.arrays import ArrayLayout
from mixtura.runtime.jit import inline

Sketch = Annotated[NDArray[np.float32], ArrayLayout("float32", 3, writable=True)]
Probes = Annotated[NDArray[np.float32], ArrayLayout("float32", 2, writable=True)]

_N_ACCUMULATORS = 4  # independent sums hide the latency of an addition
_FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), STRIP)
_INDEX = ir.IntType(32)


def get_sketch_height(n_columns: int) -> int:
    """The number of rows in the sketch of a tile."""
    return -(-(n_columns + 2) // _N_ACCUMULATORS) * _N_ACCUMULATORS + 1


@inline
def get_error_bound(n_columns: int) -> float:
    """A bound on the error of the dot product, relative to |x|² + |y|² + c (l_x + l_y)."""
    return (n_columns + 8) * 2.0**-22


@inline
def shrink_norm(norm: float, n_columns: int) -> float:
    return (
        norm * (1 - get_error_bound(n_columns)) - (n_columns + 8) * 2.0**-120
    )  # the last term covers underflow


@intrinsic
def may_be_near(typing: Any, sketch: Any, tile: Any, probes: Any, query: Any) -> Any:
    """Whether any point of a tile, outside the query's group, passes the test above."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sketches = context.make_array(sketch)(context, builder, values[0])
        height = builder.extract_value(sketches.shape, 1)
        one = height.type(1)
        last = builder.sub(height, one)
        rows = builder.gep(
            builder.bitcast(sketches.data, _FLOAT32_VECTOR.as_pointer()), [builder.mul(values[1], height)]
        )
        probe = builder.gep(
            context.make_array(probes)(context, builder, values[2]).data,
            [builder.mul(values[3], builder.add(height, one))],
        )

        def load_row(index: Any) -> Any:
            return builder.load(builder.gep(rows, [index]), align=4)

        def broadcast_probe(index: Any) -> Any:
            value = builder.insert_element(
                _FLOAT32_VECTOR(None), builder.load(builder.gep(probe, [index])), _INDEX(0)
            )
            return builder.shuffle_vector(value, value, ir.VectorType(_INDEX, STRIP)(None))

        sums = [cgutils.alloca_once_value(builder, _FLOAT32_VECTOR(None)) for _ in range(_N_ACCUMULATORS)]
        with cgutils.for_range_slice(builder, height.type(0), last, height.type(_N_ACCUMULATORS)) as (
            first,
            _,
        ):
            for offset, total in enumerate(sums):
                index = builder.add(first, height.type(offset))
                builder.store(
                    builder.fadd(builder.load(total), builder.fmul(load_row(index), broadcast_probe(index))),
                    total,
                )
        a, b, c, d = map(builder.load, sums)
        near = builder.fcmp_ordered(
            "<=", builder.fadd(builder.fadd(a, b), builder.fadd(c, d)), broadcast_probe(height)
        )
        candidates = builder.and_(near, builder.fcmp_ordered("!=", load_row(last), broadcast_probe(last)))
        return builder.icmp_unsigned(
            "!=", builder.bitcast(candidates, ir.IntType(STRIP)), ir.IntType(STRIP)(0)
        )

    return types.boolean(sketch, tile, probes, query), generate
