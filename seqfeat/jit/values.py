"""A `Value` is something that a kernel has only when it runs. An operator on one writes LLVM's instructions.

A `Number` computes as NumPy's scalars do, except that an integer always has 64 bits, and wraps around.
"""

import copy
import functools
import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
from llvmlite import ir

# From the narrowest to the widest. Two integers of different signs are an int64.
TYPES = {
    "bool": ir.IntType(1),
    "uint64": ir.IntType(64),
    "int64": ir.IntType(64),
    "float32": ir.FloatType(),
    "float64": ir.DoubleType(),
}
current_builder: ContextVar[Any] = ContextVar("builder")


def builder() -> Any:
    """Return what writes the instructions of the kernel that is being translated."""
    return current_builder.get()


def call_function(name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's intrinsics or a function of the C library, with LLVM's own values."""
    module, type_ = builder().module, ir.FunctionType(result, [each.type for each in arguments])
    return builder().call(module.globals.get(name) or ir.Function(module, type_, name), arguments)


class Value:
    """This is the base of numbers, vectors and pointers."""

    def __init__(self, llvm: Any) -> None:
        self.llvm = llvm

    def with_llvm(self, llvm: Any) -> Self:
        """Return another value of the same type."""
        twin = copy.copy(self)
        twin.__dict__["llvm"] = llvm
        return twin

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the kernel runs, so only an inlined function can test it")


def _arithmetic(on_integers: str, on_floats: str = "") -> Callable[[Any, Any], "Number"]:
    def apply(left: Any, right: Any) -> "Number":
        kind = common_kind([left, right])
        if kind == "bool" and on_floats:
            kind = "int64"
        instruction = getattr(builder(), on_floats if "float" in kind else on_integers)
        return Number(kind, instruction(number(left, kind).llvm, number(right, kind).llvm))

    return apply


def _comparison(symbol: str) -> Callable[[Any, Any], "Number"]:
    def apply(left: Any, right: Any) -> "Number":
        kind = _kind_of_one_sign(left, right)
        floats = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        compare = (
            floats
            if "float" in kind
            else builder().icmp_signed
            if kind == "int64"
            else builder().icmp_unsigned
        )
        return Number("bool", compare(symbol, number(left, kind).llvm, number(right, kind).llvm))

    return apply


def _shift(is_left: bool) -> Callable[[Any, Any], "Number"]:
    def apply(left: Any, right: Any) -> "Number":
        kind = "uint64" if number(left).kind == "uint64" else "int64"
        shift = builder().shl if is_left else builder().lshr if kind == "uint64" else builder().ashr
        return Number(kind, shift(number(left, kind).llvm, number(right, kind).llvm))

    return apply


def _divide(left: Any, right: Any) -> "Number":
    kind = "float32" if common_kind([left, right]) == "float32" else "float64"
    return Number(kind, builder().fdiv(number(left, kind).llvm, number(right, kind).llvm))


def _floor_divide(left: Any, right: Any) -> "Number":
    """Divide integers, rounding down as Python does. The divisor must be positive."""
    kind = _kind_of_one_sign(left, right)
    left, right = number(left, kind), number(right, kind)
    if kind == "uint64":
        return Number(kind, builder().udiv(left.llvm, right.llvm))
    signs = left >> 63  # flipping the bits of a negative number, and then of its quotient, rounds down
    quotient: Number = Number(kind, builder().udiv((left ^ signs).llvm, right.llvm)) ^ signs
    return quotient


def _remainder(left: Any, right: Any) -> Any:
    is_power_of_two = isinstance(right, int) and right.bit_count() == 1
    return left & right - 1 if is_power_of_two else left - _floor_divide(left, right) * right


def _both_ways(apply: Callable[[Any, Any], "Number"]) -> tuple[Any, Any]:
    return apply, lambda right, left: apply(left, right)


class Number(Value):
    """A number has one of the kinds in `TYPES`."""

    __array_ufunc__ = None  # so that NumPy's scalars leave operators to this class

    def __init__(self, kind: str, llvm: Any) -> None:
        self.kind, self.llvm = kind, llvm

    __add__, __radd__ = _both_ways(_arithmetic("add", "fadd"))
    __sub__, __rsub__ = _both_ways(_arithmetic("sub", "fsub"))
    __mul__, __rmul__ = _both_ways(_arithmetic("mul", "fmul"))
    __truediv__, __rtruediv__ = _both_ways(_divide)
    __floordiv__, __rfloordiv__ = _both_ways(_floor_divide)
    __mod__, __rmod__ = _both_ways(_remainder)
    __and__, __rand__ = _both_ways(_arithmetic("and_"))
    __or__, __ror__ = _both_ways(_arithmetic("or_"))
    __xor__, __rxor__ = _both_ways(_arithmetic("xor"))
    __lshift__, __rlshift__ = _both_ways(_shift(is_left=True))
    __rshift__, __rrshift__ = _both_ways(_shift(is_left=False))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))  # type: ignore[assignment]

    def __neg__(self) -> Any:
        return self.with_llvm(builder().fneg(self.llvm)) if "float" in self.kind else 0 - self

    def __invert__(self) -> Any:
        return -1 - self

    def __abs__(self) -> Any:
        if "float" not in self.kind:
            return select(self < 0, -self, self)
        return self.with_llvm(call_function(f"llvm.fabs.f{self.kind[-2:]}", self.llvm.type, self.llvm))

    def larger(self, other: Any) -> "Number":
        return select(other > self, other, self)

    def smaller(self, other: Any) -> "Number":
        return select(other < self, other, self)


def is_number(value: object) -> bool:
    return isinstance(value, Number | int | float | np.number)


def common_kind(values: Sequence[Any]) -> str:
    """Return the kind that some numbers are computed in. A constant beside a uint64 is one too."""
    kinds = {_kind_of(each) for each in values}
    if "uint64" in kinds and all(
        each >= 0 if type(each) is int else _kind_of(each) != "int64" for each in values
    ):
        kinds.discard("int64")
    return "float64" if "float32" in kinds and len(kinds) > 1 else max(kinds, key=list(TYPES).index)


def _kind_of_one_sign(left: Any, right: Any) -> str:
    kind = common_kind([left, right])
    if kind == "int64" and "uint64" in (_kind_of(left), _kind_of(right)):
        raise TypeError("an int64 and a uint64 cannot be compared or divided. Convert one of them.")
    return kind


def _kind_of(value: Any) -> str:
    if isinstance(value, Number):
        return value.kind
    return value.dtype.name if isinstance(value, np.generic) else np.dtype(type(value)).name


def number(value: Any, kind: str | None = None) -> Number:
    """Return a constant or a `Number` as a `Number` of its own kind, or of another."""
    kind = kind or _kind_of(value)
    if not isinstance(value, Number):
        plain = (
            float(value) if "float" in kind else int(bool(value)) if kind == "bool" else int(value) % 2**64
        )
        return Number(kind, TYPES[kind](plain))
    if kind == value.kind:
        return value
    if kind == "bool":
        is_true: Number = value != 0
        return is_true
    write, own = builder(), value.kind
    if "float" in own:
        convert = {"float64": write.fpext, "float32": write.fptrunc, "int64": write.fptosi}.get(
            kind, write.fptoui
        )
    else:
        convert = (write.sitofp if own == "int64" else write.uitofp) if "float" in kind else write.zext
    return Number(kind, convert(value.llvm, TYPES[kind]))


def select(condition: Any, if_so: Any, otherwise: Any) -> Number:
    """Return one of two numbers, both of which are computed."""
    kind = common_kind([if_so, otherwise])
    options = (number(each, kind).llvm for each in (if_so, otherwise))
    return Number(kind, builder().select(number(condition, "bool").llvm, *options))


def stored(value: Any, dtype: np.dtype[Any]) -> Any:
    """Return a number as LLVM's value of any of NumPy's types, which may be narrower."""
    if dtype.name in TYPES:
        return number(value, dtype.name).llvm
    return builder().trunc(number(value, "int64").llvm, ir.IntType(8 * dtype.itemsize))


def loaded(llvm: Any, dtype: np.dtype[Any]) -> Number:
    """Undo `stored`. A narrower integer becomes an int64."""
    if dtype.name in TYPES:
        return Number(dtype.name, llvm)
    return Number("int64", (builder().sext if dtype.kind == "i" else builder().zext)(llvm, TYPES["int64"]))


def _converter(type_: type) -> Callable[[Any], Number]:
    return lambda value: loaded(stored(value, np.dtype(type_)), np.dtype(type_))


def _chooser(name: str, on_constants: Callable[..., Any]) -> Callable[..., Any]:
    def choose(*values: Any) -> Any:
        if not any(isinstance(each, Value) for each in values):
            return on_constants(values)
        return functools.reduce(
            lambda a, b: getattr(a if isinstance(a, Value) else number(a), name)(b), values
        )

    return choose


def _on_float64(name: str) -> Callable[[Any], Number]:
    return lambda value: Number(
        "float64", call_function(name, TYPES["float64"], number(value, "float64").llvm)
    )


_NUMPY_TYPES = (np.int8, np.int32, np.int64, np.uint64, np.float32, np.float64)
# What a kernel calls in place of Python's and NumPy's own functions.
REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    **{type_: _converter(type_) for type_ in (bool, int, float, *_NUMPY_TYPES)},
    max: _chooser("larger", max),
    min: _chooser("smaller", min),
    math.sqrt: _on_float64("llvm.sqrt.f64"),
    math.log1p: _on_float64("log1p"),
    np.exp2: _on_float64("exp2"),
    np.floor: _on_float64("llvm.floor.f64"),
}
