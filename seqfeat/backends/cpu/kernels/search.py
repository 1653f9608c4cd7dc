"""This kernel runs many binary searches, each in a sorted segment of its own."""

from typing import Any

import numpy as np

from seqfeat.jit.memory import pointer

_AT_ONCE = 16  # searches that step together, so that their cache misses overlap


def build() -> Any:
    """Build the search kernel."""

    def search(values: int, lows: int, lengths: int, bounds: int, count: int) -> None:
        """Move each low to the first value above its bound, and use up its length."""
        value, low = pointer(values, np.int64), pointer(lows, np.int64)
        length, bound = pointer(lengths, np.int64), pointer(bounds, np.int64)
        for first in range(0, count, _AT_ONCE):
            left = 1
            while left:
                left = 0
                for index in range(first, min(first + _AT_ONCE, count)):
                    if length[index]:
                        half = length[index] >> 1
                        is_within = np.int64(value[low[index] + half] <= bound[index])
                        low[index] += is_within * (half + 1)
                        length[index] = half - is_within * (1 - (length[index] & 1))
                        left |= length[index]

    return search
