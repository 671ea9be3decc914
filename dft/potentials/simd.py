"""A SIMD vector of float32 for numba kernels.

The convolution's loops over channels are too short for automatic vectorisation, which spends more on its
alias checks and remainders than on the arithmetic, and keeps no intermediate vector in registers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from dft.potentials.weights import CHANNEL_MULTIPLE

WIDTH = CHANNEL_MULTIPLE
_define_intrinsic: Callable[..., Any] = intrinsic  # callers omit the first parameter, the typing context
compile_kernel: Callable[..., Any] = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType(f"float32x{WIDTH}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _LLVM_VECTOR.as_pointer())


@_define_intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """The vector at the flat `offset` of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments), align=4)

    return _VECTOR(array, types.intp), generate


@_define_intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_pointer(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _VECTOR), generate


@_define_intrinsic
def broadcast(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_LLVM_VECTOR(ir.Undefined), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return _VECTOR(types.float32), generate


@_define_intrinsic
def clamp(_: Any, vector: Any, limit: Any) -> Any:
    """Restrict each lane to ±`limit`, which is a vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, high = arguments
        for comparison, bound in (("<", high), (">", builder.fneg(high))):
            value = builder.select(builder.fcmp_ordered(comparison, value, bound), value, bound)
        return value

    return _VECTOR(_VECTOR, _VECTOR), generate


@_define_intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _LLVM_VECTOR])
        reduce = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{WIDTH}f32")
        return builder.call(reduce, [ir.FloatType()(-0.0), arguments[0]], fastmath=("fast",))

    return types.float32(_VECTOR), generate


def _define_operator(function: Any, instruction: str) -> None:
    @_define_intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=("fast",))

        return _VECTOR(_VECTOR, _VECTOR), generate

    @overload(function)
    def select(left, right):  # type: ignore[no-untyped-def]  # numba compares the signature with the lambda's
        return (lambda left, right: apply(left, right)) if left == right == _VECTOR else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
