"""These functions let kernels, which take addresses and not arrays, read and write memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from seqfeat.jit.values import TYPES, Number, Value, builder, call_function, loaded, number, select, stored

CACHE_LINE = 64
MIXER = 0x5851F42D4C957F2D  # an odd number; the top bits of a product with it make a quick hash
PREFETCH_DISTANCE = 32  # in ids
SEGMENTS_AHEAD = 4  # how far ahead the ids of scattered segments are prefetched
_BYTE, _WORD, _FALSE = ir.IntType(8), TYPES["int64"], TYPES["bool"](0)


def llvm_pointer(address: Any, type_: Any = _BYTE) -> Any:
    return builder().inttoptr(number(address, "int64").llvm, type_.as_pointer())


class _Pointer(Value):
    """A pointer can be indexed, for numbers or for records."""

    def __init__(self, llvm: Any, dtype: np.dtype[Any]) -> None:
        self.llvm, self._dtype = llvm, dtype

    def __getitem__(self, index: Any) -> Any:
        if self._dtype.names:
            return _Record(_moved(self.llvm, index * self._dtype.itemsize), self._dtype)
        return loaded(builder().load(self._element(index), align=1), self._dtype)

    def __setitem__(self, index: Any, value: Any) -> None:
        builder().store(stored(value, self._dtype), self._element(index), align=1)

    def _element(self, index: Any) -> Any:
        type_ = TYPES.get(self._dtype.name) or ir.IntType(8 * self._dtype.itemsize)
        return builder().gep(builder().bitcast(self.llvm, type_.as_pointer()), [number(index, "int64").llvm])


class _Record(Value):
    """A record's attributes are the fields of a structured NumPy type. An array among them is a pointer."""

    def __init__(self, llvm: Any, dtype: np.dtype[Any]) -> None:
        self.__dict__.update(llvm=llvm, _fields=dtype.fields)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._field(name) if self._fields[name][0].shape else self._field(name)[0]

    def __setattr__(self, name: str, value: Any) -> None:
        self._field(name)[0] = value

    def _field(self, name: str) -> _Pointer:
        dtype, offset = self._fields[name]
        return _Pointer(_moved(self.llvm, offset), dtype.base)


def _moved(llvm: Any, offset: Any) -> Any:
    return builder().gep(llvm, [number(offset, "int64").llvm])


def pointer(address: Any, element: DTypeLike) -> Any:
    """Return `address` as a pointer that can be indexed: `pointer(address, np.int64)[3]`."""
    return _Pointer(llvm_pointer(address), np.dtype(element))


def _loader(element: type) -> Callable[[Any], Any]:
    """Return a function that loads a little-endian integer from any address, as an int64."""
    return lambda address: pointer(address, element)[0]


load_8, load_32, load_64 = map(_loader, (np.uint8, np.uint32, np.int64))


def memmove(destination: Any, source: Any, size: Any) -> None:
    """Copy `size` bytes, which may overlap. With a constant size it is one load and one store."""
    places = map(llvm_pointer, (destination, source))
    call_function("llvm.memmove.p0.p0.i64", ir.VoidType(), *places, number(size, "int64").llvm, _FALSE)


def choose(condition: Any, if_so: Any, otherwise: Any) -> Any:
    """Return one of two numbers, with no branch to mispredict."""
    chosen = select(condition, if_so, otherwise)
    chosen.llvm.set_metadata("unpredictable", builder().module.add_metadata([]))
    return chosen


def count_ones(word: Any) -> Any:
    """Return how many bits of an int64 are set."""
    return Number("int64", builder().ctpop(number(word).llvm))


def trailing_zeros(word: Any) -> Any:
    return Number("int64", builder().cttz(number(word).llvm, _FALSE))


def call(function: Any, *arguments: Any) -> Any:
    """Call the C function at an address, with int64s."""
    target = llvm_pointer(function, ir.FunctionType(_WORD, [_WORD] * len(arguments)))
    return Number("int64", builder().call(target, [number(each, "int64").llvm for each in arguments]))


def prefetcher(size: int, is_needed_soon: bool = False) -> Callable[[Any], None]:
    """Return a function that prefetches the `size` bytes at an address. No address can make it fault.

    They go to the second-level cache, or if they are needed soon to the first.
    """

    def prefetch(address: Any) -> None:
        for_reading, locality, as_data = map(ir.IntType(32), (0, 2 + is_needed_soon, 1))
        # The last byte too, as a row need not start on a cache line.
        for offset in dict.fromkeys([*range(0, size, CACHE_LINE), size - 1]):
            line = llvm_pointer(address + offset)
            call_function("llvm.prefetch.p0", ir.VoidType(), line, for_reading, locality, as_data)

    return prefetch


prefetch_ids = prefetcher(16 * PREFETCH_DISTANCE)
