"""Sorting by key turns a scatter into segments, so that no two threads ever add to one sum.

A key and its position are packed into one int64. Sorting those is stable, and several times faster than a
stable argsort. Keys that leave no room for the position are sorted a digit at a time.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from seqfeat import TYPE_CHECKING
from seqfeat.backends.reduction import Reduction, Segments
from seqfeat.data.arrays import Array, Positions
from seqfeat.data.table import EmbeddingTable

if TYPE_CHECKING:
    from seqfeat.backends.base import Backend


class Groups(NamedTuple):
    """Group `g` has the members `order[offsets[g]:offsets[g + 1]]`. All arrays are on the device."""

    order: Positions
    offsets: Positions
    keys: Any = None  # of each group, if empty groups were skipped; otherwise group `g` has the key `g`

    @property
    def sizes(self) -> Positions:
        return self.offsets[1:] - self.offsets[:-1]

    def segments(self) -> Segments:
        """Return a segment for each group, whose entries are the positions of its members."""
        return Segments(self.offsets[:-1], self.offsets[1:], self.order)

    def sums(self, backend: "Backend", values: Array) -> Array:
        """Return each group's sum over a matrix that has a row for each position."""
        pooler = backend.pooler(EmbeddingTable("members", values))
        sums: Array = pooler.pool(Reduction(("sum",), values.dtype.name), [self.segments()]).results["sum"][0]
        return sums


def sort_by_key(
    backend: "Backend", keys: Array, bound: int, order: Positions | None = None
) -> tuple[Array, Positions]:
    """Sort `order`, or all positions, by keys between -`bound` and `bound`. Return the sorted keys too."""
    if bound.bit_length() > _digit_bits(keys):
        order = stable_order(backend, keys, order)
        return keys[order], order
    return _sort_packed(backend, keys, order, lambda own: own)


def stable_order(backend: "Backend", keys: Array, order: Positions | None = None) -> Positions:
    """Rearrange `order`, or all positions, so that their int64 keys rise. Ties stay as they were."""
    lowest, highest = extremes(backend, keys)
    bits = _digit_bits(keys)

    def digit(shift: int, own: Array) -> Array:
        digits: Array = ((own - lowest).view(np.uint64) >> shift) & ((1 << bits) - 1)
        return digits.view(np.int64)

    for shift in range(0, max(1, (highest - lowest).bit_length()), bits):
        order = _sort_packed(backend, keys, order, functools.partial(digit, shift))[1]
    assert order is not None
    return order


def extremes(backend: "Backend", values: Array) -> tuple[int, int]:
    """Return the smallest and the largest of some integers, or zeros if there are none."""
    if not len(values):
        return 0, 0
    found: list[int] = []
    backend.in_steps(len(values), lambda step: found.extend([values[step].min(), values[step].max()]))
    return int(min(found)), int(max(found))


def _digit_bits(keys: Array) -> int:
    """Return how many bits of an int64 are left for a key, beside its position."""
    return 63 - len(keys).bit_length()


def _sort_packed(
    backend: "Backend", keys: Array, order: Positions | None, digit: Callable[[Array], Array]
) -> tuple[Array, Positions]:
    """Sort by one digit of the keys. Return the sorted digits, and the position that each came from."""
    bits, count = len(keys).bit_length(), len(keys if order is None else order)
    packed = backend.empty((count,), np.int64)

    def pack(step: slice) -> None:
        digits = digit(keys[step] if order is None else keys.take(order[step]))
        own = np.left_shift(digits, bits, out=packed[step])
        own |= backend.xp.arange(step.start, step.stop)

    def unpack(step: slice) -> None:
        own = packed[step]
        places = np.bitwise_and(own, (1 << bits) - 1, out=positions[step])
        own >>= bits
        if order is not None:
            positions[step] = order.take(places)

    backend.in_steps(count, pack)
    packed = backend.sort(packed)
    positions = backend.empty((count,), np.int64)
    backend.in_steps(count, unpack)
    return packed, positions
