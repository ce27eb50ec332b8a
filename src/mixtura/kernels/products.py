"""The lower triangle of the product of two tiles, in blocks of sums that stay in registers.

BLAS has no routine for one triangle of a general product, and its call costs more than a small tile's arithmetic.
"""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mixtura.kernels.processor import BLOCKING, RegisterBlock
from mixtura.kernels.simd import emit_fma, emit_lane_sum
from mixtura.runtime.arrays import Matrix, OutMatrix
from mixtura.runtime.jit import borrowing, inline


def _emit_dot_products(builder: Any, pairs: list[tuple[Any, Any]], length: Any, width: int) -> list[Any]:
    """One loop for the dot products of all `pairs` of pointers. LLVM merges the repeated loads."""
    vector = ir.VectorType(ir.DoubleType(), width)
    sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in pairs]
    with cgutils.for_range_slice(builder, length.type(0), length, length.type(width)) as (i, _):
        for total, pair in zip(sums, pairs, strict=True):
            pointers = (builder.bitcast(builder.gep(row, [i]), vector.as_pointer()) for row in pair)
            x, y = (builder.load(pointer, align=8, typ=vector) for pointer in pointers)
            builder.store(emit_fma(builder, x, y, builder.load(total)), total)
    return [emit_lane_sum(builder, builder.load(total)) for total in sums]


def _make_panel_update(block: RegisterBlock) -> Any:
    """`add_lower_triangle` for the `block.size` rows of `products` that end with the row `last`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        length, last = values[3:]
        index = last.type

        def get_pointer(argument: int, *indices: Any) -> Any:
            array_type = signature.args[argument]
            array = context.make_array(array_type)(context, builder, values[argument])
            return cgutils.get_item_pointer(context, builder, array_type, array, indices)

        rows = [builder.sub(last, index(offset)) for offset in range(block.size)]
        with cgutils.for_range_slice(builder, index(0), last, index(block.size)) as (first, _):
            columns = [builder.add(first, index(offset)) for offset in range(block.size)]
            left = [get_pointer(0, a, index(0)) for a in rows]
            right = [get_pointer(1, b, index(0)) for b in columns]
            sums = _emit_dot_products(builder, list(product(left, right)), length, block.width)
            for total, (a, b) in zip(sums, product(rows, columns), strict=True):
                with builder.if_then(builder.icmp_signed("<", b, a)):
                    pointer = get_pointer(2, a, b)
                    builder.store(builder.fadd(builder.load(pointer), total), pointer)

    return intrinsic(
        lambda typing, left, right, products, length, last: (
            types.none(left, right, products, types.intp, types.intp),
            generate,
        )
    )


_SMALL_SIZE = BLOCKING.small_block.size
_LARGE_SIZE = BLOCKING.large_block.size
_add_small_panel = _make_panel_update(BLOCKING.small_block)
_add_large_panel = _make_panel_update(BLOCKING.large_block)


@inline
@borrowing
def add_lower_triangle(left: Matrix, right: Matrix, products: OutMatrix, length: int) -> None:
    """products[a, b] += Σᵢ left[a, i] right[b, i] for b < a. i is below `length`, a whole number of strips."""
    last = len(products) - 1
    while last > 0:
        if last % _LARGE_SIZE:  # small blocks, until large ones divide the remaining rows
            _add_small_panel(left, right, products, length, last)
            last -= _SMALL_SIZE
        else:
            _add_large_panel(left, right, products, length, last)
            last -= _LARGE_SIZE
