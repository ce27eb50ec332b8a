"""`Lanes`: several float64 values that compiled code treats as one number.

LLVM vectorises a simple loop by itself, but will not hold a block of sums in registers, and it calls `exp`
one value at a time. Explicit vectors do both, and they lower to whatever width the processor has.

Lanes come in two widths: `WIDTH` values, from `load` and `broadcast`, and `STRIP` values, from `load_strip`
and `broadcast_strip`. `WIDTH` is a cache line on every processor. A strip spans several registers, which hides
the latency of a chain of operations, so its width depends on the processor.
Lanes take `+ - * /` with lanes of their width and with floats; `<` and `>` give the mask that `where` takes.
Loads and stores are not bounds-checked: pad the last axis to a multiple of the width.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from mixtura.kernels.processor import BLOCKING
from mixtura.runtime.jit import inline

WIDTH = 8
STRIP = BLOCKING.strip_width

Lanes = Any  # for annotations: the type exists only in compiled code

_INDEX = ir.IntType(32)


class _Vector(types.Type):
    def __init__(self, width: int, is_mask: bool = False) -> None:
        self.width = width
        self.llvm = ir.VectorType(ir.IntType(1) if is_mask else ir.DoubleType(), width)
        super().__init__(f"{'Mask' if is_mask else 'Lanes'}{width}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _get_vector_type(*operands: Any, is_mask: bool = False) -> _Vector | None:
    widths = {operand.width for operand in operands if isinstance(operand, _Vector)}
    return _Vector(widths.pop(), is_mask) if len(widths) == 1 else None


def _shuffle_lanes(builder: Any, vector: Any, order: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(order))(list(order)))


def _make_lowering(build: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation for `build(builder, *vectors)`, with scalar arguments copied to every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes: Any = _get_vector_type(signature.return_type, *signature.args)

        def widen(value: Any, value_type: Any) -> Any:
            if isinstance(value_type, _Vector):
                return value
            scalar = context.cast(builder, value, value_type, types.float64)
            first = builder.insert_element(lanes.llvm(ir.Undefined), scalar, _INDEX(0))
            return _shuffle_lanes(builder, first, [0] * lanes.width)

        return build(builder, *map(widen, values, signature.args, strict=False))

    return generate


def _make_signature(result: Any, build: Callable[..., Any], *operands: Any) -> Any:
    result = result or _get_vector_type(*operands)
    return (result(*operands), _make_lowering(build)) if result else None


def _make_unary(build: Callable[..., Any], result: Any = None) -> Any:
    return intrinsic(lambda typing, a: _make_signature(result, build, a))


def _make_binary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, a, b: _make_signature(None, build, a, b))


def _make_ternary(build: Callable[..., Any]) -> Any:
    return intrinsic(lambda typing, a, b, c: _make_signature(None, build, a, b, c))


def _make_llvm_call(name: str) -> Callable[..., Any]:
    def build(builder: Any, *vectors: Any) -> Any:
        value_type = vectors[0].type
        prototype = ir.FunctionType(value_type, [value_type] * len(vectors))
        function = cgutils.get_or_insert_function(
            builder.module, prototype, f"llvm.{name}.v{value_type.count}f64"
        )
        return builder.call(function, vectors)

    return build


def _emit_add(builder: Any, a: Any, b: Any) -> Any:
    return builder.fadd(a, b)


def _emit_max(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_min(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


def _make_reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def build(builder: Any, vector: Any) -> Any:
        while half := vector.type.count // 2:
            halves = (_shuffle_lanes(builder, vector, range(start, start + half)) for start in (0, half))
            vector = combine(builder, *halves)
        return builder.extract_element(vector, _INDEX(0))

    return build


def _register_operators(operators: list[Any], build: Callable[..., Any], is_mask: bool = False) -> None:
    for operation in operators:
        type_callable(operation)(lambda context: lambda a, b: _get_vector_type(a, b, is_mask=is_mask))
        for operands in ((_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector)):
            lower_builtin(operation, *operands)(_make_lowering(build))


_register_operators([operator.add, operator.iadd], _emit_add)
_register_operators([operator.sub, operator.isub], lambda builder, a, b: builder.fsub(a, b))
_register_operators([operator.mul, operator.imul], lambda builder, a, b: builder.fmul(a, b))
_register_operators([operator.truediv], lambda builder, a, b: builder.fdiv(a, b))
_register_operators([operator.lt], lambda builder, a, b: builder.fcmp_ordered("<", a, b), is_mask=True)
_register_operators([operator.gt], lambda builder, a, b: builder.fcmp_ordered(">", a, b), is_mask=True)

emit_fma = _make_llvm_call("fmuladd")
emit_lane_sum = _make_reduction(_emit_add)

broadcast = _make_unary(lambda builder, a: a, _Vector(WIDTH))
broadcast_strip = _make_unary(lambda builder, a: a, _Vector(STRIP))
sqrt = _make_unary(_make_llvm_call("sqrt"))
absolute = _make_unary(_make_llvm_call("fabs"))
maximum = _make_binary(_emit_max)
minimum = _make_binary(_emit_min)
fma = _make_ternary(emit_fma)  # a × b + c
where = _make_ternary(lambda builder, mask, a, b: builder.select(mask, a, b))
lane_sum = _make_unary(emit_lane_sum, types.float64)
lane_max = _make_unary(_make_reduction(_emit_max), types.float64)
lane_min = _make_unary(_make_reduction(_emit_min), types.float64)


def _get_vector_pointer(context: Any, builder: Any, signature: Any, values: Any, vector: Any) -> Any:
    array_type, index_type = signature.args[:2]
    indices = [values[1]]
    index_types = [index_type]
    if isinstance(index_type, types.BaseTuple):
        indices = cgutils.unpack_tuple(builder, values[1])
        index_types = list(index_type)
    position = [
        context.cast(builder, *typed_index, types.intp)
        for typed_index in zip(indices, index_types, strict=True)
    ]
    array = context.make_array(array_type)(context, builder, values[0])
    item = cgutils.get_item_pointer(context, builder, array_type, array, position)
    return builder.bitcast(item, vector.as_pointer())


def _is_contiguous_float64(array: Any) -> bool:
    return array.dtype == types.float64 and array.layout == "C"


def _make_loader(lanes: _Vector) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(
            _get_vector_pointer(context, builder, signature, values, lanes.llvm), align=8, typ=lanes.llvm
        )

    return intrinsic(
        lambda typing, array, index: (
            (lanes(array, index), generate) if _is_contiguous_float64(array) else None
        )
    )


# The values from `array[index]` on. `index` is an int, or a tuple with one for each axis.
load = _make_loader(_Vector(WIDTH))
load_strip = _make_loader(_Vector(STRIP))


@intrinsic
def item(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]` for an index that is not negative, without the arithmetic that allows for one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(
            _get_vector_pointer(context, builder, signature, values, ir.DoubleType()), typ=ir.DoubleType()
        )

    return (types.float64(array, index), generate) if _is_contiguous_float64(array) else None


@intrinsic
def store(typing: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write the lanes from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(
            values[2], _get_vector_pointer(context, builder, signature, values, lanes.llvm), align=8
        )

    return (
        (types.none(array, index, lanes), generate)
        if _is_contiguous_float64(array) and array.mutable
        else None
    )


def _make_bit_operation(operation: str, operand: int) -> Any:
    """An integer operation on the bit pattern of each lane."""

    def build(builder: Any, vector: Any) -> Any:
        words = ir.VectorType(ir.IntType(64), vector.type.count)
        result = getattr(builder, operation)(builder.bitcast(vector, words), words([operand] * words.count))
        return builder.bitcast(result, vector.type)

    return _make_unary(build)


nearest_integer = _make_unary(_make_llvm_call("rint"))
# The low bits of 2⁵² + m are the integer m, so shifts move an exponent into and out of the exponent field.
_TWO_TO_52 = 2.0**52
_low_bits_to_exponent = _make_bit_operation("shl", 52)
_exponent_to_low_bits = _make_bit_operation("lshr", 52)
_join_two_to_52 = _make_bit_operation("or_", (1023 + 52) << 52)

_LN2_HIGH = 0.693145751953125  # few enough bits that its multiples are exact
_LN2_LOW = 1.4286068203094173e-06
_EXP_SERIES = tuple(1 / math.factorial(degree) for degree in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / degree for degree in range(19, 0, -2))
# Subnormal numbers slow arithmetic a hundredfold, so results stay well above them, also when multiplied.
_EXP_FLOOR = -300.0


@intrinsic
def evaluate_polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """The polynomial with a tuple of `coefficients`, highest degree first."""

    def build(builder: Any, x: Any, *terms: Any) -> Any:
        return reduce(lambda value, term: emit_fma(builder, value, x, term), terms)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms = cgutils.unpack_tuple(builder, values[1])
        return _make_lowering(build)(context, builder, x(x, *coefficients), [values[0], *terms])

    return x(x, coefficients), generate


@inline
def exp(x: Lanes) -> Lanes:
    """eˣ for x up to 709, to a relative 4e-16. Below -300 it is exactly 0."""
    clipped = maximum(_EXP_FLOOR, x)
    exponent = nearest_integer(clipped * (1 / math.log(2)))
    remainder = fma(exponent, -_LN2_LOW, fma(exponent, -_LN2_HIGH, clipped))
    power = _low_bits_to_exponent(exponent + (_TWO_TO_52 + 1023))
    return where(x < _EXP_FLOOR, 0.0, power) * evaluate_polynomial(remainder, _EXP_SERIES)


@inline
def log(x: Lanes) -> Lanes:
    """ln x for x from 1e-300 to 1e300, as e ln 2 + 2 atanh((m - 1) / (m + 1)), where x = 2ᵉ m."""
    biased = _join_two_to_52(_exponent_to_low_bits(x * math.sqrt(2)))
    power = _low_bits_to_exponent(biased)
    ratio = (x - power) / (x + power)
    return fma(
        biased - (_TWO_TO_52 + 1023), math.log(2), ratio * evaluate_polynomial(ratio * ratio, _ATANH_SERIES)
    )
