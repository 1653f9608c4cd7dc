"""These kernels count the values of a range that are at most a bound: by a scan, or in a wavelet matrix."""

from typing import Any

import numpy as np

from seqfeat.jit.memory import choose, count_ones, pointer
from seqfeat.jit.translate import inlined

_AT_ONCE = 16  # ranges that step through the levels together, so that their cache misses overlap


def build_scanner() -> Any:
    """Build the kernel that looks at every value of each range."""

    def scan(values_address: int, starts: int, ends: int, bounds: int, count: int, out: int) -> None:
        values = pointer(values_address, np.int64)
        for row in range(count):
            found, bound = 0, pointer(bounds, np.int64)[row]
            for position in range(pointer(starts, np.int64)[row], pointer(ends, np.int64)[row]):
                found += values[position] <= bound
            pointer(out, np.int64)[row] = found

    return scan


def build_level() -> Any:
    """Build the kernel that makes one level of the matrix, and orders the values for the next."""

    def make(values_address: int, count: int, bit: int, level_address: int, sorted_address: int) -> None:
        """Write each word of bits with the ones before it. Then put the values that lack the bit first."""
        values, level = pointer(values_address, np.int64), pointer(level_address, np.int64)
        ones = 0
        for index in range((count >> 6) + 1):
            word = 0
            for place in range(min(64, count - 64 * index)):
                word |= (values[64 * index + place] >> bit & 1) << place
            level[2 * index], level[2 * index + 1] = word, ones
            ones += count_ones(word)
        low, high = 0, count - ones
        for position in range(count):
            has_bit = values[position] >> bit & 1
            pointer(sorted_address, np.int64)[choose(has_bit == 1, high, low)] = values[position]
            low, high = low + 1 - has_bit, high + has_bit

    return make


@inlined
def _ones_before(level: Any, position: int) -> Any:
    index = 2 * (position >> 6)
    return level[index + 1] + count_ones(level[index] & ~(-1 << (position & 63)))


def build_counter() -> Any:
    """Build the kernel that follows each range down the matrix."""

    def count_below(
        matrix: int, bits: int, size: int, starts: int, ends: int, limits: int, count: int, out: int
    ) -> None:
        """Add to `out` how many of each range's values are below its limit. This uses up the ranges."""
        start, end, found = pointer(starts, np.int64), pointer(ends, np.int64), pointer(out, np.int64)
        for first in range(0, count, _AT_ONCE):
            for bit in range(bits - 1, -1, -1):
                level = pointer(matrix + 16 * bit * ((size >> 6) + 1), np.int64)
                zeros = size - _ones_before(level, size)
                for row in range(first, min(first + _AT_ONCE, count)):
                    low, high = _ones_before(level, start[row]), _ones_before(level, end[row])
                    has_bit = pointer(limits, np.int64)[row] >> bit & 1 == 1
                    found[row] += choose(has_bit, end[row] - start[row] - (high - low), 0)
                    start[row] = choose(has_bit, zeros + low, start[row] - low)
                    end[row] = choose(has_bit, zeros + high, end[row] - high)

    return count_below
