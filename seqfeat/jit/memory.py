"""These intrinsics let Numba kernels, which take addresses and not arrays, access raw memory."""

from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

CACHE_LINE = 64
MIXER = 0x5851F42D4C957F2D  # an odd number; the top bits of a product with it make a quick hash
PREFETCH_DISTANCE = 32  # in ids
SEGMENTS_AHEAD = 4  # how far ahead the ids of scattered segments are prefetched

inlined = njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


@intrinsic
def pointer(_: Any, address: Any, element: Any) -> Any:
    """Return `address` as a pointer that can be indexed: `pointer(address, np.int64)[3]`."""
    result = types.CPointer(element.instance_type)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, element), generate


@intrinsic
def void_pointer(_: Any, address: Any) -> Any:
    """Return `address` as the void pointer that `numba.carray` takes."""

    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


def unaligned(bits: int) -> Any:
    """Return an intrinsic that loads an unsigned little-endian integer from any address, as an int64."""

    @intrinsic
    def load(_: Any, address: Any) -> Any:
        def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = builder.load(builder.inttoptr(arguments[0], ir.IntType(bits).as_pointer()), align=1)
            return builder.zext(value, ir.IntType(64))

        return types.int64(types.int64), generate

    return load


load_8, load_32, load_64 = map(unaligned, (8, 32, 64))


@intrinsic
def memmove(_: Any, destination: Any, source: Any, size: Any) -> Any:
    """Copy `size` bytes, which may overlap. With a constant size it is one load and one store."""

    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, from_ = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memmove(builder, to, from_, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def choose(_: Any, condition: Any, if_so: Any, otherwise: Any) -> Any:
    """Return one of two int64s, with no branch to mispredict."""

    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    """Return how many bits of an int64 are set."""

    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


@intrinsic
def call(_: Any, function: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    """Call the C function at an address with six int64s. It ignores those that it does not take."""

    def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        type_ = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 6)
        return builder.call(builder.inttoptr(arguments[0], type_.as_pointer()), arguments[1:])

    return types.int64(*[types.int64] * 7), generate


def prefetcher(size: int) -> Any:
    """Return an intrinsic that prefetches the `size` bytes at an address. No address can make it fault."""

    @intrinsic
    def prefetch(_: Any, address: Any) -> Any:
        def generate(_: Any, builder: Any, signature: Any, arguments: Any) -> None:
            word = ir.IntType(32)
            type_ = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
            function = cgutils.get_or_insert_function(builder.module, type_, "llvm.prefetch.p0")
            for_reading, into_second_level, as_data = word(0), word(2), word(1)
            # The last byte too, as a row need not start on a cache line.
            for offset in (*range(0, size, CACHE_LINE), size - 1):
                line = builder.inttoptr(builder.add(arguments[0], ir.IntType(64)(offset)), cgutils.voidptr_t)
                builder.call(function, [line, for_reading, into_second_level, as_data])

        return types.void(types.int64), generate

    return prefetch


prefetch_ids = prefetcher(16 * PREFETCH_DISTANCE)
