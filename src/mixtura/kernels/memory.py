"""Aligned allocation and prefetching for the hot loops."""

from itertools import accumulate
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

_CACHE_LINE_BYTES = 64
_FLAG = ir.IntType(32)
_FOR_READING = _FLAG(0)
_INTO_ALL_CACHES = _FLAG(3)
_AS_DATA = _FLAG(1)


@intrinsic
def allocate_zeros(typing: Any, shape: Any) -> Any:
    """`np.zeros(shape)`, starting on a cache line: a vector that straddles two lines costs two loads.

    It also compiles faster than `np.zeros`, which is a chain of several compiled functions.
    """
    is_tuple = isinstance(shape, types.BaseTuple)
    array_type = types.Array(types.float64, len(shape) if is_tuple else 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        extents = cgutils.unpack_tuple(builder, values[0]) if is_tuple else values
        size, *strides = list(accumulate(extents[::-1], builder.mul, initial=cgutils.intp_t(8)))[::-1]
        meminfo = context.nrt.meminfo_alloc_aligned(builder, size, _CACHE_LINE_BYTES)
        data = context.nrt.meminfo_data(builder, meminfo)
        cgutils.memset(builder, data, size, 0)
        array = context.make_array(array_type)(context, builder)
        populate_array(array, builder.bitcast(data, array.data.type), extents, strides, 8, meminfo)
        return array._getvalue()

    return array_type(types.UniTuple(types.intp, len(shape)) if is_tuple else types.intp), generate


@intrinsic
def prefetch(typing: Any, array: Any, position: Any) -> Any:
    """Start to load the cache line of `array.flat[position]`. A position past the end is harmless.

    The processor prefetches automatically only for simple access patterns.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t)
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _FLAG, _FLAG, _FLAG])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, [address, _FOR_READING, _INTO_ALL_CACHES, _AS_DATA])

    return types.none(array, types.intp), generate
