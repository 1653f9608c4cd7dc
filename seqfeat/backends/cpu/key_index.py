"""This module finds ids among a table's keys, on the host."""

from dataclasses import replace

import numpy as np

from seqfeat.backends.cpu.kernels import kernel
from seqfeat.backends.ids import PADDING, UNKNOWN, IdRule, bucket_count
from seqfeat.data.arrays import Array, Positions, Texts, allocate
from seqfeat.data.table import EmbeddingTable
from seqfeat.jit.loader import address

GROUP_KEYS = 4


class CpuKeyIndex:
    """This hash index turns ids into positions, which address the table `by_position`."""

    def __init__(self, table: EmbeddingTable) -> None:
        assert table.keys is not None
        self._keys, self._table = table.keys, table
        groups = max(1, bucket_count(len(self._keys)) // GROUP_KEYS)
        self._groups = allocate((groups, 2, GROUP_KEYS), np.int64)  # which is aligned to cache lines
        self._groups.fill(0)
        firsts = self._probe(self._keys, insert=True)
        if len(repeats := np.flatnonzero(firsts != UNKNOWN)) and table.duplicate_keys == "error":
            raise table.repeated_key_error()
        if len(repeats) and table.duplicate_keys == "last":
            lasts = np.arange(len(firsts) + 1)  # by a group's entry, which is its row + 1
            np.maximum.at(lasts, firsts[repeats] + 1, repeats + 1)
            self._groups[:, 1] = lasts[self._groups[:, 1]]
        self.by_position = replace(table, keys=None, padding_id=None if table.padding_id is None else PADDING)

    def positions(self, ids: Array | Texts) -> Positions:
        rows = self._probe(ids, insert=False)
        return rows if isinstance(ids, Texts) else IdRule.of(self._table, ids).correct(rows, ids)

    def _probe(self, ids: Array | Texts, insert: bool) -> Positions:
        """Return each id's row, or -1. With `insert`, ids that are missing are then added."""
        is_text = isinstance(self._keys, Texts)
        if isinstance(ids, Texts) != is_text:
            raise TypeError("ids and keys must both be strings or both be integers")
        words = text_hashes(ids) if isinstance(ids, Texts) else np.ascontiguousarray(ids).view(np.int64)
        rows = allocate((len(ids),), np.int64)
        index = (address(self._groups), len(self._groups) - 1, *_text_addresses(self._keys))
        probe = kernel("keys", "build_prober", is_text, insert)
        probe(*index, address(words), *_text_addresses(ids), len(ids), address(rows))
        return rows


def _text_addresses(ids: Array | Texts) -> tuple[int, int]:
    return (address(ids.offsets), address(ids.data)) if isinstance(ids, Texts) else (0, 0)


def text_hashes(ids: Texts) -> Array:
    hashes = allocate((len(ids),), np.int64)
    kernel("keys", "build_text_hasher")(*_text_addresses(ids), len(ids), address(hashes))
    return hashes
