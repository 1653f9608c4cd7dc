"""This kernel runs many binary searches, each in a sorted segment of its own."""

from typing import Any

import numpy as np

from seqfeat.backends.cpu.kernels.simd import finder_above
from seqfeat.backends.cpu.ranges import AT_ONCE, HINT_BITS
from seqfeat.jit.memory import MIXER, pointer, prefetcher
from seqfeat.jit.translate import inlined

_LANES = 8  # values that are compared at once
_NEAR = 32  # values after a hint, that are looked at before a binary search
_first_lane_above, _prefetch = finder_above(_LANES), prefetcher(1)


@inlined
def _hint_of(start: int) -> Any:
    return start * MIXER >> 64 - HINT_BITS & (1 << HINT_BITS) - 1


@inlined
def _from_hint(values: int, size: int, hint: int, start: int, end: int, bound: int) -> Any:
    """Return the answer if it lies at or just after `hint`, or else -1. A hint may be anything."""
    if not start <= hint <= end or (hint > start and pointer(values, np.int64)[hint - 1] > bound):
        return -1
    for first in range(hint, min(hint + _NEAR, size - _LANES), _LANES):
        _prefetch(values + 8 * (first + 2 * _LANES))  # for the next searches of this segment
        found = min(first + _first_lane_above(values + 8 * first, bound), end)
        if found < first + _LANES:
            return found
    return -1


@inlined
def _search_together(values: int, bound: Any, low: Any, rows: Any, lengths: Any, count: int) -> None:
    """Move the low of each of some rows to the first value above its bound.

    Each round halves the lengths that are left, and prefetches what the next round will look at.
    """
    while count:
        left = 0
        for index in range(count):
            row, length = rows[index], lengths[index]
            half = length >> 1
            is_within = np.int64(pointer(values, np.int64)[low[row] + half] <= bound[row])
            low[row] += is_within * (half + 1)
            length = half - is_within * (1 - (length & 1))
            _prefetch(values + 8 * (low[row] + (length >> 1)))
            rows[left], lengths[left] = row, length
            left += length > 0
        count = left


def build() -> Any:
    """Build the search kernel."""

    def search(
        values: int, size: int, starts: int, ends: int, bounds: int, count: int, out: int, scratch: int
    ) -> None:
        """Write the position of each segment's first value above its bound. There are `size` values.

        Rows often come in order of time, so the last answer in the same segment is tried first. The searches
        that are left step together, so that their cache misses overlap.
        """
        low, bound = pointer(out, np.int64), pointer(bounds, np.int64)
        start, end = pointer(starts, np.int64), pointer(ends, np.int64)
        queue, rows = pointer(scratch, np.int64), pointer(scratch + 8 * AT_ONCE, np.int64)
        lengths, hints = pointer(scratch + 16 * AT_ONCE, np.int64), pointer(scratch + 24 * AT_ONCE, np.int64)
        waiting = 0
        for row in range(count):
            low[row] = first = start[row]
            if first < end[row]:
                found = _from_hint(values, size, hints[_hint_of(first)], first, end[row], bound[row])
                if found >= 0:
                    low[row] = hints[_hint_of(first)] = found
                else:
                    queue[waiting], rows[waiting], lengths[waiting] = row, row, end[row] - first
                    _prefetch(values + 8 * (first + end[row] >> 1))
                    waiting += 1
            if waiting == AT_ONCE or row == count - 1:
                _search_together(values, bound, low, rows, lengths, waiting)
                for index in range(waiting):
                    hints[_hint_of(start[queue[index]])] = low[queue[index]]
                waiting = 0

    return search
