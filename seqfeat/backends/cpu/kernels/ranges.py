"""These kernels lay ranges of an array end to end: the values themselves, or how old each time is."""

from typing import Any

import numpy as np

from seqfeat.jit.memory import SEGMENTS_AHEAD, pointer, prefetch_ids


def build_copier(value_bytes: int) -> Any:
    """Build the kernel that copies values of one size."""
    word = getattr(np, f"uint{8 * value_bytes}")

    def copy(values: int, starts_address: int, offsets_address: int, count: int, out: int) -> None:
        starts, offsets = pointer(starts_address, np.int64), pointer(offsets_address, np.int64)
        for row in range(count):
            prefetch_ids(values + value_bytes * starts[min(row + SEGMENTS_AHEAD, count - 1)])
            source, target = (
                pointer(values + value_bytes * starts[row], word),
                pointer(out + value_bytes * offsets[row], word),
            )
            for place in range(offsets[row + 1] - offsets[row]):
                target[place] = source[place]

    return copy


def build_subtracter() -> Any:
    """Build the kernel that writes `(now - time * tick) * factor / divisor`, with a `now` for each range.

    `ratio` points to the factor, the divisor and a third number. The kernel sets that to the largest absolute
    time, from which the caller can tell whether anything overflowed.
    """

    def subtract(
        times: int,
        starts_address: int,
        offsets_address: int,
        count: int,
        out: int,
        nows: int,
        tick: int,
        ratio: int,
    ) -> None:
        starts, offsets = pointer(starts_address, np.int64), pointer(offsets_address, np.int64)
        factor, divisor, largest = pointer(ratio, np.float64)[0], pointer(ratio, np.float64)[1], 0.0
        for row in range(count):
            prefetch_ids(times + 8 * starts[min(row + SEGMENTS_AHEAD, count - 1)])
            source, target = (
                pointer(times + 8 * starts[row], np.int64),
                pointer(out + 8 * offsets[row], np.float64),
            )
            now, length = pointer(nows, np.int64)[row], offsets[row + 1] - offsets[row]
            if length:
                largest = max(largest, -float(source[0]), float(source[length - 1]))
            for place in range(length):
                target[place] = (now - source[place] * tick) * factor / divisor
        pointer(ratio, np.float64)[2] = largest

    return subtract
