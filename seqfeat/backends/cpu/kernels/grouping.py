"""These kernels are the passes of the counting sort in `backends/cpu/grouping.py`."""

from typing import Any

import numpy as np

from seqfeat.jit.memory import pointer


def build_counter() -> Any:
    """Build the kernel that counts some keys by their bucket, which is their bits above `shift`."""

    def count(keys_address: int, first: int, stop: int, shift: int, counts_address: int) -> None:
        keys, counts = pointer(keys_address, np.int64), pointer(counts_address, np.int64)
        for position in range(first, stop):
            counts[keys[position] >> shift] += 1

    return count


def build_dealer() -> Any:
    """Build the kernel that moves each position to its bucket, with the key's other bits below it."""

    def deal(keys_address: int, first: int, stop: int, shift: int, places_address: int, out: int) -> None:
        keys, places = pointer(keys_address, np.int64), pointer(places_address, np.int64)
        for position in range(first, stop):
            key = keys[position]
            place = places[key >> shift]
            places[key >> shift] = place + 1
            pointer(out, np.int64)[place] = position << shift | key & (1 << shift) - 1

    return deal


def build_finisher() -> Any:
    """Build the kernel that sorts some buckets by the keys' other bits."""

    def finish(
        dealt_address: int, bounds_address: int, first: int, stop: int, shift: int, offsets: int, order: int
    ) -> None:
        """Fill the order, and the offset at which each key's group ends. Those begin as zeros."""
        dealt, bounds, mask = (
            pointer(dealt_address, np.int64),
            pointer(bounds_address, np.int64),
            (1 << shift) - 1,
        )
        for bucket in range(first, stop):
            places, start = pointer(offsets + 8 * (bucket << shift), np.int64), bounds[bucket]
            for index in range(start, bounds[bucket + 1]):
                places[dealt[index] & mask] += 1
            for key in range(mask + 1):
                places[key], start = start, start + places[key]
            for index in range(bounds[bucket], bounds[bucket + 1]):
                key = dealt[index] & mask
                place = places[key]
                pointer(order, np.int64)[place], places[key] = dealt[index] >> shift, place + 1

    return finish
