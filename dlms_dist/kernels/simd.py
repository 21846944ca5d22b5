"""Sixteen floats, or a multiple of that, as one Numba value.

LLVM's loop vectoriser leaves loops of under a hundred atoms mostly scalar and does not vectorise
an arg-max. These operations state the vectors outright; LLVM maps them onto whatever registers the
processor has. Loads and stores take flat offsets into C-contiguous arrays and check no bounds.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16
LINE_BYTES = 64

intrinsic: Any = extending.intrinsic  # callers do not pass its first argument

_INT = ir.IntType(32)


class Vector(types.Type):
    """``lanes`` values of one float type."""

    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def padded(size: int, lanes: int = LANES) -> int:
    """``size`` rounded up to whole vectors."""
    return -(-size // lanes) * lanes


def aligned(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """An unset array that starts on a cache line, so that no vector straddles two."""
    raw = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    pointer = context.get_value_type(vector).as_pointer()
    return builder.bitcast(builder.gep(data, [args[1]]), pointer)


def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.load(_address(context, builder, signature, args, signature.return_type), align=4)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """``array.flat[offset : offset + LANES]``."""
    return Vector(array.dtype)(array, types.intp), _load


@intrinsic
def load_like(_: Any, array: Any, offset: Any, like: Any) -> Any:
    """``load``, with as many lanes as the vector ``like``."""
    return like(array, types.intp, like), _load


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write the lanes of ``value`` from ``array.flat[offset]`` on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args, value), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, Vector(array.dtype, value.lanes)), build


def _everywhere(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, value, _INT(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT, lanes)(None))


@intrinsic
def splat(_: Any, like: Any, value: Any) -> Any:
    """``value`` in every lane, in the float type of ``like``, an array or a vector."""
    vector = like if isinstance(like, Vector) else Vector(like.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _everywhere(builder, args[1], vector.lanes)

    return vector(like, like.dtype), build


@intrinsic
def zeros(_: Any, like: Any, lanes: Any) -> Any:
    """A zero for each item of the tuple ``lanes``, whose length Numba knows."""
    vector = Vector(like.dtype, len(lanes))

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_value_type(vector)(None)

    return vector(like, lanes), build


@intrinsic
def where_greater(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """``np.where(left > right, then, otherwise)``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    return left(left, left, left, left), build


def _call(builder: Any, name: str, vector: Vector, result: Any, args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    full_name = f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}"
    function = cgutils.get_or_insert_function(builder.module, kind, full_name)
    return builder.call(function, args, fastmath=("nnan", "nsz", "reassoc"))


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    """The square root of each lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "sqrt", vector, args[0].type, args)

    return vector(vector), build


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        element = args[0].type.element
        return _call(builder, "vector.reduce.fadd", vector, element, [element(0), *args])

    return vector.dtype(vector), build


@intrinsic
def at_least(_: Any, left: Any, right: Any) -> Any:
    """A bit for each lane where ``left >= right``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *args), ir.IntType(left.lanes))
        return builder.zext(bits, ir.IntType(64))

    return types.uint64(left, left), build


@intrinsic
def ones(_: Any, bits: Any) -> Any:
    """How many bits are set."""
    return types.intp(bits), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""
    return bits(bits), lambda context, builder, _, args: builder.cttz(args[0], cgutils.true_bit)


@intrinsic
def at_largest(_: Any, scores: Any, offsets: Any) -> Any:
    """The first lane with the largest of ``scores``, plus that lane's entry in ``offsets``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        best = _call(builder, "vector.reduce.fmax", scores, args[0].type.element, args[:1])
        equal = builder.fcmp_unordered("==", args[0], _everywhere(builder, best, scores.lanes))
        lane = builder.cttz(builder.bitcast(equal, ir.IntType(scores.lanes)), cgutils.true_bit)
        offset = builder.fptosi(builder.extract_element(args[1], lane), cgutils.intp_t)
        return builder.add(offset, builder.zext(lane, cgutils.intp_t))

    return types.intp(scores, scores), build


@intrinsic
def narrowed(_: Any, vector: Any, like: Any) -> Any:
    """A vector of float64 in the float type of the array ``like``."""
    result = Vector(like.dtype, vector.lanes)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = context.get_value_type(result)
        return args[0] if result == vector else builder.fptrunc(args[0], kind)

    return result(vector, like), build


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring the cache line of ``array.flat[offset]`` in."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, Vector(array.dtype))
        values = [builder.bitcast(address, cgutils.voidptr_t), _INT(0), _INT(3), _INT(1)]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch"), values)
        return context.get_dummy_value()

    return types.none(array, types.intp), build


@intrinsic
def count_below(_: Any, array: Any, offset: Any, size: Any, limit: Any) -> Any:
    """How many of ``array.flat[offset : offset + min(size, LANES)]`` are in ``range(limit)``.

    ``array`` holds integers, and nothing beyond those is read.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, places = ir.VectorType(args[3].type, LANES), ir.VectorType(_INT, LANES)
        wanted = builder.icmp_signed(
            "<", places(list(range(LANES))), _everywhere(builder, args[2], LANES)
        )
        address = _address(context, builder, signature, args, Vector(array.dtype))
        limits = _everywhere(builder, args[3], LANES)
        values = [address, _INT(1), wanted, limits]
        name = f"llvm.masked.load.v{LANES}i{array.dtype.bitwidth}.p0"
        masked = ir.FunctionType(kind, [value.type for value in values])
        found = builder.call(cgutils.get_or_insert_function(builder.module, masked, name), values)
        bits = builder.bitcast(builder.icmp_unsigned("<", found, limits), ir.IntType(LANES))
        return builder.zext(builder.ctpop(bits), cgutils.intp_t)

    return types.intp(array, types.intp, types.int32, array.dtype), build


def _define(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=("contract",))

        return left(left, left), build

    @overload(python_operator)
    def _(left, right):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
        if isinstance(left, Vector) and left == right:
            return lambda left, right: apply(left, right)
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
