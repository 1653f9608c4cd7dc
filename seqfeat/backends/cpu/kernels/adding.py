"""This kernel adds some vectors to their rows of a float64 matrix, one after another."""

from typing import Any

import numpy as np

from seqfeat.backends.cpu.kernels import simd
from seqfeat.jit.memory import pointer, prefetcher

_LANES = 8
_AHEAD = 12  # vectors
_PREFETCHED_BYTES = 512  # of a row; the processor follows on by itself


def build(value_type: str, width: int) -> Any:
    """Build the kernel for one type and width of vectors."""
    size, whole, rest = np.dtype(value_type).itemsize, width - width % _LANES, width % _LANES
    add_lanes, add_rest = _adder(value_type, _LANES), _adder(value_type, rest or _LANES)
    prefetch_sum, prefetch_vector = (prefetcher(min(_PREFETCHED_BYTES, each * width)) for each in (8, size))

    def add(sums: int, rows_address: int, vectors: int, order_address: int, first: int, stop: int) -> None:
        rows, order = pointer(rows_address, np.int64), pointer(order_address, np.int64)
        for index in range(first, stop):
            soon = order[min(index + _AHEAD, stop - 1)]
            prefetch_sum(sums + 8 * width * rows[soon])
            prefetch_vector(vectors + size * width * soon)
            total, vector = sums + 8 * width * rows[order[index]], vectors + size * width * order[index]
            for column in range(0, whole, _LANES):
                add_lanes(total + 8 * column, vector + size * column)
            if rest:
                add_rest(total + 8 * whole, vector + size * whole)

    return add


def _adder(value_type: str, lanes: int) -> Any:
    """Build the function that adds `lanes` values to as many sums, given the addresses of both."""
    load_sums, load = (
        simd.loader(each, simd.Vector("float64", lanes), False) for each in ("float64", value_type)
    )
    store = simd.storer("float64", lanes)
    return lambda sums, values: store(sums, load_sums(sums) + load(values))
