"""These kernels fill and search an open-addressing hash index from keys to table rows.

A bucket is two int64s: the key and its row + 1, or 0 where it is free. For strings the key is their hash,
and a match is confirmed on the bytes.
"""

from typing import Any

import numpy as np

from seqfeat.jit.memory import PREFETCH_DISTANCE, pointer, prefetcher
from seqfeat.jit.translate import inlined

_prefetch_bucket = prefetcher(1)


@inlined
def _home(key: int, mask: int) -> Any:
    bits = np.uint64(key)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(bits ^ (bits >> np.uint64(32))) & mask


@inlined
def _text(offsets: int, data: int, position: int) -> Any:
    """Return a string's address and length."""
    bounds = pointer(offsets, np.int64)
    return data + bounds[position], bounds[position + 1] - bounds[position]


@inlined
def _same_text(left: Any, right: Any) -> bool:
    """Return whether two strings, each an address and a length, are equal."""
    if left[1] != right[1]:
        return False
    difference = 0
    for index in range(left[1]):
        difference |= pointer(left[0], np.uint8)[index] ^ pointer(right[0], np.uint8)[index]
    return difference == 0


def build_text_hasher() -> Any:
    """Build the kernel that hashes strings to 64 bits."""

    def hash_texts(offsets: int, data: int, count: int, hashes: int) -> None:
        for position in range(count):
            address, length = _text(offsets, data, position)
            state = np.uint64(0xCBF29CE484222325)  # FNV-1a
            for index in range(length):
                state = (state ^ np.uint64(pointer(address, np.uint8)[index])) * np.uint64(0x100000001B3)
            pointer(hashes, np.uint64)[position] = state

    return hash_texts


def build_prober(text: bool, insert: bool) -> Any:
    """Build the kernel that writes each id's row, or -1. With `insert`, a missing id is then added."""

    def probe(
        index: int,
        mask: int,
        key_offsets: int,
        key_data: int,
        ids: int,
        id_offsets: int,
        id_data: int,
        count: int,
        rows: int,
    ) -> None:
        buckets, words = pointer(index, np.int64), pointer(ids, np.int64)
        for position in range(count):
            _prefetch_bucket(index + 16 * _home(words[min(position + PREFETCH_DISTANCE, count - 1)], mask))
            bucket = _home(words[position], mask)
            row = buckets[2 * bucket + 1] - 1
            while row >= 0:
                if buckets[2 * bucket] == words[position] and (
                    not text
                    or _same_text(_text(key_offsets, key_data, row), _text(id_offsets, id_data, position))
                ):
                    break
                bucket = (bucket + 1) & mask
                row = buckets[2 * bucket + 1] - 1
            pointer(rows, np.int64)[position] = row
            if insert and row < 0:
                buckets[2 * bucket], buckets[2 * bucket + 1] = words[position], position + 1

    return probe
