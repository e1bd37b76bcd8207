"""A Numba SIMD type of 16 float32 lanes. LLVM compiles it to AVX-512, AVX2 or NEON, depending on the CPU.

Numba does not auto-vectorize loops as short as those in the kernels. Its cache is keyed on the file that
defines a kernel, so delete the `__pycache__` directories after editing this file.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from cos_cli.kernels import LANES
from cos_cli.kernels.compilation import compile_inline

LOG2_E = math.log2(math.e)
_ROUNDING_CONSTANT = 1.5 * 2**23  # adding it to a float32 leaves the nearest integer in the low bits

_FLOAT32_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT32_VECTOR = ir.VectorType(ir.IntType(32), LANES)
_INT8_VECTOR = ir.VectorType(ir.IntType(8), LANES)
_INT16_VECTOR = ir.VectorType(ir.IntType(16), LANES)

Vector = Any
intrinsic: Callable[..., Any] = extending.intrinsic  # Numba annotates the first argument incorrectly


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


_vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOAT32_VECTOR)


def _make_int32_constant(value: int) -> ir.Constant:
    return ir.Constant(_INT32_VECTOR, [value] * LANES)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    lanes = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    first = builder.insert_element(lanes, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _make_int32_constant(0))


def _emit_vector_operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Return the arguments `values` as vectors, with each scalar broadcast to all lanes."""
    return [
        value
        if value_type == _vector
        else _emit_broadcast(builder, context.cast(builder, value, value_type, types.float32))
        for value, value_type in zip(values, signature.args, strict=True)
    ]


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.gep(array.data, [values[1]])


def _emit_intrinsic_call(builder: Any, name: str, *values: Any) -> Any:
    function_type = ir.FunctionType(_FLOAT32_VECTOR, [_FLOAT32_VECTOR] * len(values))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}.v16f32"), values
    )


def _emit_to_float32(builder: Any, lanes: Any) -> Any:
    if lanes.type == _FLOAT32_VECTOR:
        return lanes
    if lanes.type == _INT32_VECTOR:
        return builder.sitofp(lanes, _FLOAT32_VECTOR)
    return builder.bitcast(
        builder.shl(builder.zext(lanes, _INT32_VECTOR), _make_int32_constant(16)), _FLOAT32_VECTOR
    )


def _get_storage_type(array: Any) -> ir.VectorType:
    return {
        types.float32: _FLOAT32_VECTOR,
        types.uint16: _INT16_VECTOR,
        types.int32: _INT32_VECTOR,
        types.int8: _INT8_VECTOR,
    }[array.dtype]


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """Return `array[start : start + 16]` as float32. `array` holds float32, int32 or bfloat16 bits."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(
            _emit_address(context, builder, signature, values), _get_storage_type(array).as_pointer()
        )
        return _emit_to_float32(builder, builder.load(address, align=2))

    return _vector(array, types.intp), generate_code


@intrinsic
def load_broadcast(_: Any, array: Any, index: Any) -> Any:
    """Return `array[index]` as float32 in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_to_float32(
            builder,
            _emit_broadcast(builder, builder.load(_emit_address(context, builder, signature, values))),
        )

    return _vector(array, types.intp), generate_code


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Write `lanes` to `array[start : start + 16]`. For int8 and bfloat16, round to nearest, ties to even."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = values[2]
        if _get_storage_type(array) == _INT16_VECTOR:
            bits = builder.bitcast(result, _INT32_VECTOR)
            lowest_bit = builder.and_(builder.lshr(bits, _make_int32_constant(16)), _make_int32_constant(1))
            rounded = builder.add(bits, builder.add(lowest_bit, _make_int32_constant(0x7FFF)))
            result = builder.trunc(builder.lshr(rounded, _make_int32_constant(16)), _INT16_VECTOR)
        elif _get_storage_type(array) == _INT8_VECTOR:
            result = builder.trunc(
                builder.fptosi(_emit_intrinsic_call(builder, "rint", result), _INT32_VECTOR), _INT8_VECTOR
            )
        address = builder.bitcast(
            _emit_address(context, builder, signature, values), result.type.as_pointer()
        )
        builder.store(result, address, align=1)
        return context.get_dummy_value()

    return types.void(array, types.intp, _vector), generate_code


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array[index]` into the L2 cache. `index` may be out of bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(_emit_address(context, builder, signature, values), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        read_access, l2_locality, data_cache = int32(0), int32(2), int32(1)
        call = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(call, [address, read_access, l2_locality, data_cache])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate_code


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    return _vector(scalar), lambda *arguments: _emit_vector_operands(*arguments)[0]


def _define_binary_operation(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def apply_operation(_: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(builder, *_emit_vector_operands(context, builder, signature, values))

        return _vector(left, right), generate_code

    return apply_operation


def _overload_operators(instruction: str, *operators: Any) -> None:
    apply_operation = _define_binary_operation(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))
    )

    def select_implementation(left, right):  # type: ignore[no-untyped-def]  # must match the lambda
        return (lambda left, right: apply_operation(left, right)) if _vector in (left, right) else None

    for python_operator in operators:
        overload(python_operator)(select_implementation)


_overload_operators("fadd", operator.add, operator.iadd)
_overload_operators("fsub", operator.sub, operator.isub)
_overload_operators("fmul", operator.mul, operator.imul)
_overload_operators("fdiv", operator.truediv)


def _emit_maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", right, left), right, left)


def _emit_ldexp(builder: Any, value: Any, exponent: Any) -> Any:
    """Emit `value * 2**n`, where the integer n is stored in the low bits of `exponent`."""
    exponent_bits = builder.shl(builder.bitcast(exponent, _INT32_VECTOR), _make_int32_constant(23))
    return builder.bitcast(builder.add(builder.bitcast(value, _INT32_VECTOR), exponent_bits), _FLOAT32_VECTOR)


maximum = _define_binary_operation(_emit_maximum)
copy_sign = _define_binary_operation(
    lambda builder, magnitude, sign: _emit_intrinsic_call(builder, "copysign", magnitude, sign)
)
_ldexp = _define_binary_operation(_emit_ldexp)


def _define_reduction(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def apply_reduction(_: Any, lanes: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            result = values[0]
            for distance in (8, 4, 2, 1):
                shuffle_mask = ir.Constant(_INT32_VECTOR, [lane ^ distance for lane in range(LANES)])
                result = emit(builder, result, builder.shuffle_vector(result, result, shuffle_mask))
            return builder.extract_element(result, ir.IntType(32)(0))

        return types.float32(_vector), generate_code

    return apply_reduction


reduce_sum = _define_reduction(lambda builder, left, right: builder.fadd(left, right))
reduce_max = _define_reduction(_emit_maximum)


@compile_inline
def allocate_aligned_zeros(size: int) -> np.ndarray:
    """Return `size` float32 zeros aligned to a cache line, so that no vector spans two cache lines."""
    buffer = np.zeros(size + LANES, np.float32)
    start = -np.intp(buffer.ctypes.data // 4) % LANES
    return buffer[start : start + size]


@compile_inline
def exp2(x: Vector) -> Vector:
    """Return `2**x` for `x <= 0`, with a relative error of 2e-7. Exact at 0, so slow decays do not drift."""
    x = maximum(x, -100.0)
    rounded = x + _ROUNDING_CONSTANT
    f = x - (rounded - _ROUNDING_CONSTANT)
    series = 1.0 + f * (
        0.693146978 + f * (0.240222421 + f * (0.0555073374 + f * (0.00967151264 + f * 0.00132647272)))
    )
    return _ldexp(series, rounded)


@compile_inline
def softplus(x: Vector) -> Vector:
    """Return `max(x, 0) + log(1 + exp(-|x|))`. The logarithm uses the series of atanh."""
    exponential = exp2(maximum(x, 0.0 - x) * -LOG2_E)
    s = exponential / (exponential + 2.0)
    t = s * s
    series = 2 / 7 + t * (2 / 9 + t * (2 / 11 + t * (2 / 13)))
    return maximum(x, 0.0) + s * (2.0 + t * (2 / 3 + t * (2 / 5 + t * series)))
