"""This module gives Numba fixed-width vectors, which LLVM keeps in registers.

Numba's own loop vectoriser would load and store the accumulator once per id.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from seqfeat.data.packed import PACKINGS, Packing

_ELEMENTS = {"float32": ir.FloatType(), "float64": ir.DoubleType(), "int64": ir.IntType(64)}
_WORD = ir.IntType(32)
_Operation = Callable[[Any, Any, Any], Any]


class Vector(types.Type):
    """This is the Numba type of `lanes` numbers of one kind."""

    def __init__(self, element: str, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        # LLVM keeps a vector of any other length as single numbers from one round of a loop to the next.
        self.llvm = ir.VectorType(_ELEMENTS[element], 1 << (lanes - 1).bit_length())
        super().__init__(f"{element}x{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """This tells Numba that a `Vector` is one LLVM value."""

    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _with_lanes(builder: Any, value: Any, lanes: int) -> Any:
    """Cut an LLVM vector to `lanes`, or pad it with lanes that nothing may read."""
    places = ir.VectorType(_WORD, lanes)([min(lane, value.type.count) for lane in range(lanes)])
    return builder.shuffle_vector(value, value.type(ir.Undefined), places)


def _resize(builder: Any, value: Any, source: Vector, target: Vector) -> Any:
    """Convert a vector to another element type."""
    if source.element == target.element:
        return value
    if "int64" in (source.element, target.element):
        return (builder.fptosi if target.element == "int64" else builder.sitofp)(value, target.llvm)
    return (builder.fpext if target.element == "float64" else builder.fptrunc)(value, target.llvm)


def _coerce(context: Any, builder: Any, value: Any, source: Any, target: Vector) -> Any:
    """Convert a vector of any type to `target`, or repeat a number in every lane."""
    if isinstance(source, Vector):
        return _resize(builder, value, source, target)
    number = context.cast(builder, value, source, getattr(types, target.element))
    first = builder.insert_element(target.llvm(ir.Undefined), number, _WORD(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_WORD, target.llvm.count)(None))


def _binary(name: Any, on_floats: _Operation, on_integers: _Operation) -> None:
    """Define `name(vector, vector or number)`. The result has the left operand's type."""
    type_callable(name)(lambda _: lambda left, right: left if isinstance(left, Vector) else None)

    @lower_builtin(name, Vector, types.Any)
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = signature.args
        operation = on_integers if left.element == "int64" else on_floats
        return operation(builder, arguments[0], _coerce(context, builder, arguments[1], right, left))


def _choose(comparison: str) -> tuple[_Operation, _Operation]:
    """Return the float and the integer form of max or min, for one comparison."""

    def choose(builder: Any, held: Any, new: Any) -> Any:
        is_nan = builder.fcmp_unordered("uno", new, new)
        return builder.select(builder.or_(builder.fcmp_ordered(comparison, new, held), is_nan), new, held)

    def choose_integer(builder: Any, held: Any, new: Any) -> Any:
        return builder.select(builder.icmp_signed(comparison, new, held), new, held)

    return choose, choose_integer


_binary(operator.add, ir.IRBuilder.fadd, ir.IRBuilder.add)
_binary(operator.sub, ir.IRBuilder.fsub, ir.IRBuilder.sub)
_binary(operator.mul, ir.IRBuilder.fmul, ir.IRBuilder.mul)
_binary(operator.truediv, ir.IRBuilder.fdiv, ir.IRBuilder.sdiv)  # which truncates toward zero
# NaN wins in both, unlike in Numba's max and min of numbers.
_binary(max, *_choose(">"))
_binary(min, *_choose("<"))


@intrinsic
def root(_: Any, vector: Any) -> Any:
    """Return the square root of each lane."""

    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.sqrt.v{vector.llvm.count}f{vector.element.removeprefix('float')}"
        type_ = ir.FunctionType(vector.llvm, [vector.llvm])
        return builder.call(cgutils.get_or_insert_function(builder.module, type_, name), arguments)

    return vector(vector), generate


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return getattr(types, vector.element)(vector, types.int32), generate


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Return the sum of a vector of floats, folding it in halves."""

    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, lanes = arguments[0], vector.lanes
        while lanes % 2 == 0:
            lanes //= 2
            halves = (ir.VectorType(_WORD, lanes)(list(range(first, first + lanes))) for first in (0, lanes))
            value = builder.fadd(*(builder.shuffle_vector(value, value, half) for half in list(halves)))
        numbers = [builder.extract_element(value, _WORD(index)) for index in range(lanes)]
        return functools.reduce(builder.fadd, numbers)

    return getattr(types, vector.element)(vector), generate


def finder_above(lanes: int) -> Any:
    """Return an intrinsic that finds which of `lanes` int64s is the first above a bound, or else `lanes`."""
    vector = Vector("int64", lanes)

    @intrinsic
    def find(_: Any, address: Any, bound: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            values = builder.load(builder.inttoptr(arguments[0], vector.llvm.as_pointer()), align=1)
            bounds = _coerce(context, builder, arguments[1], types.int64, vector)
            bits = builder.bitcast(builder.icmp_signed(">", values, bounds), ir.IntType(lanes))
            return builder.zext(builder.cttz(bits, cgutils.false_bit), ir.IntType(64))

        return types.int64(types.int64, types.int64), generate

    return find


def maker(target: Vector) -> Any:
    """Return an intrinsic that makes a `target` from a number or from another vector."""

    @intrinsic
    def make(_: Any, source: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            return _coerce(context, builder, arguments[0], source, target)

        return target(source), generate

    return make


def storer(result_type: str, lanes: int) -> Any:
    """Return an intrinsic that stores a vector or number at an address. float16 needs its instructions."""
    target = Vector("float32" if result_type == "float16" else result_type, lanes)

    @intrinsic
    def store(_: Any, address: Any, source: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            value = _coerce(context, builder, arguments[1], source, target)
            if result_type == "float16":
                value = builder.fptrunc(value, ir.VectorType(ir.HalfType(), target.llvm.count))
            value = _with_lanes(builder, value, lanes)
            builder.store(value, builder.inttoptr(arguments[0], value.type.as_pointer()), align=1)

        return types.void(types.int64, source), generate

    return store


def loader(value_type: str, target: Vector, half_instructions: bool) -> Any:
    """Return an intrinsic that loads values of `value_type` from an address, as a `target`."""

    @intrinsic
    def load(_: Any, address: Any) -> Any:
        def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return _load(builder, arguments[0], value_type, target, half_instructions)

        return target(types.int64), generate

    return load


def row_loader(value_type: str, target: Vector, half_instructions: bool) -> Any:
    """Return an intrinsic that loads some of a table's row. It also takes the address where the row ends."""

    @intrinsic
    def load(_: Any, address: Any, end: Any) -> Any:
        def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if value_type in PACKINGS:
                return _unpack(
                    builder, arguments[0], arguments[1], PACKINGS[value_type], target, half_instructions
                )
            return _load(builder, arguments[0], value_type, target, half_instructions)

        return target(types.int64, types.int64), generate

    return load


def _load(builder: Any, address: Any, value_type: str, target: Vector, half_instructions: bool) -> Any:
    """Load floats or int64s, and convert them to `target`."""
    widened = Vector(value_type if value_type in _ELEMENTS else "float32", target.lanes)
    stored = ir.VectorType(_ELEMENTS.get(value_type, ir.IntType(16)), target.lanes)
    value = builder.load(builder.inttoptr(address, stored.as_pointer()), align=1)
    value = _with_lanes(builder, value, target.llvm.count)
    if value_type == "bfloat16":
        value = _from_bfloat16(builder, value, widened)
    elif value_type == "float16" and half_instructions:
        halves = builder.bitcast(value, ir.VectorType(ir.HalfType(), target.llvm.count))
        value = builder.fpext(halves, widened.llvm)
    elif value_type == "float16":
        value = _from_float16(builder, value, widened)
    return _resize(builder, value, widened, target)


def _unpack(
    builder: Any, address: Any, end: Any, packing: Packing, target: Vector, half_instructions: bool
) -> Any:
    """Load codes that begin at a byte, and apply the scale and the bias that lie before the row's `end`."""
    floats, each, count = Vector("float32", target.lanes), 8 // packing.bits, target.llvm.count
    stored, words = ir.VectorType(ir.IntType(8), target.lanes // each), ir.VectorType(_WORD, count)
    codes = builder.load(builder.inttoptr(address, stored.as_pointer()), align=1)
    places = words([min(lane // each, stored.count) for lane in range(count)])
    codes = builder.zext(builder.shuffle_vector(codes, stored(ir.Undefined), places), words)
    if each > 1:
        codes = builder.lshr(codes, words([lane % each * packing.bits for lane in range(count)]))
        codes = builder.and_(codes, words([(1 << packing.bits) - 1] * count))
    trailer = builder.sub(end, end.type(packing.trailer_bytes))
    pair = _load(builder, trailer, packing.scale_type, Vector("float32", 2), half_instructions)
    scale, bias = (builder.shuffle_vector(pair, pair, words([lane] * count)) for lane in (0, 1))
    type_ = ir.FunctionType(floats.llvm, [floats.llvm] * 3)
    fused = cgutils.get_or_insert_function(builder.module, type_, f"llvm.fmuladd.v{count}f32")
    return _resize(
        builder, builder.call(fused, [builder.sitofp(codes, floats.llvm), scale, bias]), floats, target
    )


def _from_bfloat16(builder: Any, bits: Any, floats: Vector) -> Any:
    words = ir.VectorType(_WORD, floats.llvm.count)
    shifted = builder.shl(builder.zext(bits, words), words([16] * floats.llvm.count))
    return builder.bitcast(shifted, floats.llvm)


def _from_float16(builder: Any, bits: Any, floats: Vector) -> Any:
    """Widen float16 with integer operations, because LLVM would call a library that is not there."""
    words = ir.VectorType(_WORD, floats.llvm.count)

    def each(value: int) -> Any:
        return words([value] * floats.llvm.count)

    bits = builder.zext(bits, words)
    magnitude = builder.shl(builder.and_(bits, each(0x7FFF)), each(13))
    # Moves the exponent's bias from 15 to 127, and normalises subnormals on the way.
    factor = floats.llvm([2.0**112] * floats.llvm.count)
    scaled = builder.bitcast(builder.fmul(builder.bitcast(magnitude, floats.llvm), factor), words)
    is_finite = builder.icmp_unsigned("<", magnitude, each(0x7C00 << 13))
    unsigned = builder.select(is_finite, scaled, builder.or_(magnitude, each(0x7F800000)))
    sign = builder.shl(builder.and_(bits, each(0x8000)), each(16))
    return builder.bitcast(builder.or_(unsigned, sign), floats.llvm)
