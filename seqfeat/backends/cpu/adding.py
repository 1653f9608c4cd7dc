"""A `StripedAdder` lets many threads add chunks to one matrix, and still adds each row's vectors in order.

The rows are dealt into stripes. A thread takes its chunk through the stripes one after another, and enters a
stripe only once the chunk before has left it:

    chunk 0   [ stripe 0 ][ stripe 1 ][ stripe 2 ]
    chunk 1               [ stripe 0 ][ stripe 1 ][ stripe 2 ]
"""

import functools
import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from seqfeat.backends.cpu.grouping import counted_groups
from seqfeat.backends.cpu.kernels import kernel
from seqfeat.backends.grouping import Groups
from seqfeat.data.arrays import Array, contiguous
from seqfeat.jit.loader import address

_MAX_STRIPES = 16  # each costs a call, and perhaps a wait
_ROWS_TOGETHER_BITS = 3  # so that two stripes share no cache line


class _Prepared(NamedTuple):
    """These are a chunk's vectors and their rows, with the positions that each stripe has."""

    rows: Array
    vectors: Array
    stripes: Groups


class StripedAdder:
    """This is the CPU's `RowAdder`. It needs no sort by row."""

    def __init__(self, sums: Array, threads: int) -> None:
        self._sums, self._count = sums, 1 if threads == 1 else _MAX_STRIPES
        self._last: list[threading.Lock] = []  # held by the latest chunk, until it has left each stripe

    def prepare(self, rows: Array, vectors: Array) -> _Prepared:
        """Group a chunk's positions by stripe. Those with no row go to one more, which is not added."""
        if vectors.shape != (len(rows), self._sums.shape[1]) or rows.max(initial=-1) >= len(self._sums):
            raise ValueError("the vectors or their rows lie outside the sums")
        stripes = np.where(rows < 0, self._count, rows >> _ROWS_TOGETHER_BITS & self._count - 1)
        floats = contiguous(vectors, np.float64 if vectors.dtype == np.float64 else np.float32)
        return _Prepared(
            contiguous(rows, np.int64), floats, counted_groups(stripes, self._count + 1, threads=1)
        )

    def add(self, prepared: _Prepared) -> Callable[[], None]:
        before, self._last = self._last, [threading.Lock() for _ in range(self._count)]
        for lock in self._last:
            lock.acquire()
        return functools.partial(self._add_stripes, prepared, before, self._last)

    def _add_stripes(
        self, prepared: _Prepared, before: list[threading.Lock], own: list[threading.Lock]
    ) -> None:
        rows, vectors, (order, offsets, _) = prepared
        done = 0
        try:
            add, bounds = kernel("adding", "build", vectors.dtype.name, vectors.shape[1]), offsets.tolist()
            addresses = list(map(address, (self._sums, rows, vectors, order)))
            for stripe, lock in enumerate(own):
                if before:
                    before[stripe].acquire()
                add(*addresses, *bounds[stripe : stripe + 2])
                done += 1
                lock.release()
        finally:
            for lock in own[done:]:  # after an error, the next chunk must not wait for ever
                lock.release()
