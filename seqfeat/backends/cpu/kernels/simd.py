"""This module gives kernels fixed-width vectors, which LLVM keeps in registers.

LLVM's own loop vectoriser would load and store the accumulator once per id.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from seqfeat.data.packed import PACKINGS, Packing
from seqfeat.jit.memory import llvm_pointer
from seqfeat.jit.values import TYPES, Number, Value, builder, call_function, number

_ELEMENTS = {name: TYPES[name] for name in ("float32", "float64", "int64")}
_WORD = ir.IntType(32)


class Vector:
    """This is the type of `lanes` numbers of one kind."""

    def __init__(self, element: str, lanes: int) -> None:
        self.element, self.lanes = element, lanes
        # LLVM keeps a vector of any other length as single numbers from one round of a loop to the next.
        self.llvm = ir.VectorType(_ELEMENTS[element], 1 << (lanes - 1).bit_length())


def _binary(on_floats: str, on_integers: str) -> Callable[["_Lanes", Any], "_Lanes"]:
    def apply(left: "_Lanes", right: Any) -> "_Lanes":
        instruction = getattr(builder(), on_integers if left.type.element == "int64" else on_floats)
        return left.with_llvm(instruction(left.llvm, _coerce(right, left.type)))

    return apply


def _chooser(comparison: str) -> Callable[["_Lanes", Any], "_Lanes"]:
    """Return max or min. NaN wins in both, unlike in the max and min of numbers."""

    def choose(held: "_Lanes", other: Any) -> "_Lanes":
        write, new = builder(), _coerce(other, held.type)
        if held.type.element == "int64":
            wins = write.icmp_signed(comparison, new, held.llvm)
        else:
            wins = write.or_(
                write.fcmp_ordered(comparison, new, held.llvm), write.fcmp_unordered("uno", new, new)
            )
        return held.with_llvm(write.select(wins, new, held.llvm))

    return choose


class _Lanes(Value):
    """This is a value of a `Vector` type. An operator takes a vector or a number on its right."""

    def __init__(self, type_: Vector, llvm: Any) -> None:
        self.type, self.llvm = type_, llvm

    __add__, __sub__, __mul__ = _binary("fadd", "add"), _binary("fsub", "sub"), _binary("fmul", "mul")
    __truediv__ = _binary("fdiv", "sdiv")  # which truncates toward zero
    larger, smaller = _chooser(">"), _chooser("<")


def _with_lanes(value: Any, lanes: int) -> Any:
    """Cut an LLVM vector to `lanes`, or pad it with lanes that nothing may read."""
    places = ir.VectorType(_WORD, lanes)([min(lane, value.type.count) for lane in range(lanes)])
    return builder().shuffle_vector(value, value.type(ir.Undefined), places)


def _resize(value: Any, source: Vector, target: Vector) -> Any:
    """Convert an LLVM vector to another element type."""
    if source.element == target.element:
        return value
    if "int64" in (source.element, target.element):
        return (builder().fptosi if target.element == "int64" else builder().sitofp)(value, target.llvm)
    return (builder().fpext if target.element == "float64" else builder().fptrunc)(value, target.llvm)


def _coerce(value: Any, target: Vector) -> Any:
    """Return a vector of any type as LLVM's `target`, or repeat a number in every lane."""
    if isinstance(value, _Lanes):
        return _resize(value.llvm, value.type, target)
    first = builder().insert_element(target.llvm(ir.Undefined), number(value, target.element).llvm, _WORD(0))
    return builder().shuffle_vector(first, first, ir.VectorType(_WORD, target.llvm.count)(None))


def root(vector: Any) -> Any:
    """Return the square root of each lane."""
    name = f"llvm.sqrt.v{vector.type.llvm.count}f{vector.type.element.removeprefix('float')}"
    return vector.with_llvm(call_function(name, vector.type.llvm, vector.llvm))


def lane(vector: Any, index: Any) -> Any:
    return Number(vector.type.element, builder().extract_element(vector.llvm, number(index).llvm))


def total(vector: Any) -> Any:
    """Return the sum of a vector of floats, folding it in halves."""
    value, lanes = vector.llvm, vector.type.lanes
    while lanes % 2 == 0:
        lanes //= 2
        halves = [ir.VectorType(_WORD, lanes)(list(range(first, first + lanes))) for first in (0, lanes)]
        value = builder().fadd(*(builder().shuffle_vector(value, value, half) for half in halves))
    numbers = [builder().extract_element(value, _WORD(index)) for index in range(lanes)]
    return Number(vector.type.element, functools.reduce(builder().fadd, numbers))


def finder_above(lanes: int) -> Any:
    """Return a function that finds which of `lanes` int64s is the first above a bound, or else `lanes`."""
    vector = Vector("int64", lanes)

    def find(address: Any, bound: Any) -> Number:
        write = builder()
        values = write.load(llvm_pointer(address, vector.llvm), align=1)
        bits = write.bitcast(write.icmp_signed(">", values, _coerce(bound, vector)), ir.IntType(lanes))
        return Number("int64", write.zext(write.cttz(bits, TYPES["bool"](0)), TYPES["int64"]))

    return find


def matcher(lanes: int) -> Any:
    """Return a function that reads `lanes` int64 keys and as many values, and ORs those of the equal keys."""
    vector = Vector("int64", lanes)

    def match(address: Any, key: Any) -> Number:
        write = builder()
        keys, values = (
            write.load(llvm_pointer(address + skipped, vector.llvm), align=1) for skipped in (0, 8 * lanes)
        )
        chosen = write.select(write.icmp_signed("==", keys, _coerce(key, vector)), values, vector.llvm(None))
        return Number("int64", call_function(f"llvm.vector.reduce.or.v{lanes}i64", TYPES["int64"], chosen))

    return match


def maker(target: Vector) -> Any:
    """Return a function that makes a `target` from a number or from another vector."""
    return lambda source: _Lanes(target, _coerce(source, target))


def storer(result_type: str, lanes: int) -> Any:
    """Return a function that stores a vector or number at an address. float16 needs its instructions."""
    target = Vector("float32" if result_type == "float16" else result_type, lanes)

    def store(address: Any, source: Any) -> None:
        value = _coerce(source, target)
        if result_type == "float16":
            value = builder().fptrunc(value, ir.VectorType(ir.HalfType(), target.llvm.count))
        value = _with_lanes(value, lanes)
        builder().store(value, llvm_pointer(address, value.type), align=1)

    return store


def loader(value_type: str, target: Vector, half_instructions: bool) -> Any:
    """Return a function that loads values of `value_type` from an address, as a `target`."""
    return lambda address: _Lanes(target, _load(address, value_type, target, half_instructions))


def row_loader(value_type: str, target: Vector, half_instructions: bool) -> Any:
    """Return a function that loads some of a table's row. It also takes the address where the row ends."""

    def load(address: Any, end: Any) -> _Lanes:
        if value_type in PACKINGS:
            return _Lanes(target, _unpack(address, end, PACKINGS[value_type], target, half_instructions))
        return _Lanes(target, _load(address, value_type, target, half_instructions))

    return load


def _load(address: Any, value_type: str, target: Vector, half_instructions: bool) -> Any:
    """Load floats or int64s, and convert them to `target`."""
    widened = Vector(value_type if value_type in _ELEMENTS else "float32", target.lanes)
    stored = ir.VectorType(_ELEMENTS.get(value_type, ir.IntType(16)), target.lanes)
    value = builder().load(llvm_pointer(address, stored), align=1)
    value = _with_lanes(value, target.llvm.count)
    if value_type == "bfloat16":
        value = _from_bfloat16(value, widened)
    elif value_type == "float16" and half_instructions:
        halves = builder().bitcast(value, ir.VectorType(ir.HalfType(), target.llvm.count))
        value = builder().fpext(halves, widened.llvm)
    elif value_type == "float16":
        value = _from_float16(value, widened)
    return _resize(value, widened, target)


def _unpack(address: Any, end: Any, packing: Packing, target: Vector, half_instructions: bool) -> Any:
    """Load codes that begin at a byte, and apply the scale and the bias that lie before the row's `end`."""
    floats, each, count = Vector("float32", target.lanes), 8 // packing.bits, target.llvm.count
    stored, words = ir.VectorType(ir.IntType(8), target.lanes // each), ir.VectorType(_WORD, count)
    codes = builder().load(llvm_pointer(address, stored), align=1)
    places = words([min(lane // each, stored.count) for lane in range(count)])
    codes = builder().zext(builder().shuffle_vector(codes, stored(ir.Undefined), places), words)
    if each > 1:
        codes = builder().lshr(codes, words([lane % each * packing.bits for lane in range(count)]))
        codes = builder().and_(codes, words([(1 << packing.bits) - 1] * count))
    trailer = end - packing.trailer_bytes
    pair = _load(trailer, packing.scale_type, Vector("float32", 2), half_instructions)
    scale, bias = (builder().shuffle_vector(pair, pair, words([lane] * count)) for lane in (0, 1))
    steps = builder().sitofp(codes, floats.llvm)
    return _resize(
        call_function(f"llvm.fmuladd.v{count}f32", floats.llvm, steps, scale, bias), floats, target
    )


def _from_bfloat16(bits: Any, floats: Vector) -> Any:
    words = ir.VectorType(_WORD, floats.llvm.count)
    shifted = builder().shl(builder().zext(bits, words), words([16] * floats.llvm.count))
    return builder().bitcast(shifted, floats.llvm)


def _from_float16(bits: Any, floats: Vector) -> Any:
    """Widen float16 with integer operations, because LLVM would call a library that is not there."""
    words = ir.VectorType(_WORD, floats.llvm.count)

    def each(value: int) -> Any:
        return words([value] * floats.llvm.count)

    bits = builder().zext(bits, words)
    magnitude = builder().shl(builder().and_(bits, each(0x7FFF)), each(13))
    # Moves the exponent's bias from 15 to 127, and normalises subnormals on the way.
    factor = floats.llvm([2.0**112] * floats.llvm.count)
    scaled = builder().bitcast(builder().fmul(builder().bitcast(magnitude, floats.llvm), factor), words)
    is_finite = builder().icmp_unsigned("<", magnitude, each(0x7C00 << 13))
    unsigned = builder().select(is_finite, scaled, builder().or_(magnitude, each(0x7F800000)))
    sign = builder().shl(builder().and_(bits, each(0x8000)), each(16))
    return builder().bitcast(builder().or_(unsigned, sign), floats.llvm)
