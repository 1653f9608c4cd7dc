"""These kernels fill and search an open-addressing hash index from keys to table rows.

The index is a row of groups, each of which fills one cache line: four keys, and then the row + 1 of each, or
0 where it is free. A key lies in its home group, or in a later one if that is full. So nearly every search
reads one line, and takes no branch that could be mispredicted. For strings the key is their hash, and a match
is confirmed on the bytes.
"""

from typing import Any

import numpy as np

from seqfeat.backends.cpu.kernels.simd import matcher
from seqfeat.backends.cpu.key_index import GROUP_KEYS
from seqfeat.jit.memory import choose, pointer, prefetcher
from seqfeat.jit.translate import inlined

_prefetch_group = prefetcher(1, is_needed_soon=True)
_row_among = matcher(GROUP_KEYS)
_AHEAD = 96  # ids, at which a group is prefetched
_BLOCK = 1024  # ids whose homes are found together
_GROUP_BYTES = 16 * GROUP_KEYS


@inlined
def _home(key: int, mask: int) -> Any:
    bits = np.uint64(key)
    bits = (bits ^ bits >> 32) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9
    return np.int64(bits ^ bits >> 32) & mask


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
        words, found = pointer(ids, np.int64), pointer(rows, np.int64)
        for first in range(0, count, _BLOCK):
            # Each id's home takes the place of its row until it is needed. This loop is vectorised.
            for position in range(first + _AHEAD * (first > 0), min(first + _BLOCK + _AHEAD, count)):
                found[position] = _home(words[position], mask)
            for position in range(first, min(first + _BLOCK, count)):
                _prefetch_group(index + _GROUP_BYTES * found[min(position + _AHEAD, count - 1)])
                group, word = found[position], words[position]
                while True:
                    address = index + _GROUP_BYTES * group
                    keys, entries, row = (
                        pointer(address, np.int64),
                        pointer(address + 8 * GROUP_KEYS, np.int64),
                        -1,
                    )
                    if not text:
                        row = _row_among(address, word) - 1
                    for place in range(GROUP_KEYS if text else 0):
                        if entries[place] and keys[place] == word and row < 0:
                            key = _text(key_offsets, key_data, entries[place] - 1)
                            row = (
                                entries[place] - 1
                                if _same_text(key, _text(id_offsets, id_data, position))
                                else -1
                            )
                    # The search goes on only past a full group that lacks the key.
                    if not choose(row < 0, entries[GROUP_KEYS - 1], 0):
                        if insert and row < 0:
                            free = 0
                            for place in range(GROUP_KEYS):
                                free += entries[place] != 0
                            keys[free], entries[free] = word, position + 1
                        found[position] = row
                        break
                    group = group + 1 & mask

    return probe
