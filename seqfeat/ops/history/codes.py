"""This module gives keys, ids and numbers small codes, by which they can be grouped and compared."""

from typing import Any

import numpy as np
import pyarrow as pa

from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.grouping import extremes
from seqfeat.context import smallest_on_disk
from seqfeat.data.arrays import Array, Positions, Texts, allocate, as_numpy, slice_ids, to_arrow
from seqfeat.data.ragged import Ragged, as_id_array
from seqfeat.data.table import EmbeddingTable
from seqfeat.ops.lookup import row_finder

_SPARE_CODES = 1 << 16  # integer keys need no hashing if their range exceeds their number by less than this
_MAX_ENCODED = 1 << 23


class KeyCodes:
    """Key codes are small integers that stand for keys. Equal keys have equal codes."""

    def __init__(self, keys: Array | Texts, host: CpuBackend) -> None:
        lowest, highest = (0, _SPARE_CODES + len(keys)) if isinstance(keys, Texts) else extremes(host, keys)
        distinct, is_found_later = None, False
        if not isinstance(keys, Texts) and highest - lowest < _SPARE_CODES + len(keys):
            self.count, self.of_keys = highest - lowest + 1, allocate((len(keys),), np.int64)
            host.in_steps(
                len(keys), lambda step: np.copyto(self.of_keys[step], keys[step] - lowest, "unsafe")
            )
        elif smallest_on_disk.get() and len(keys) > _MAX_ENCODED:  # Arrow's codes cannot spill to disk
            distinct, lowest = as_id_array(_as_arrow(keys).unique()), 0
            self.count, self.of_keys, is_found_later = len(distinct), allocate((len(keys),), np.int64), True
        else:
            encoded = _as_arrow(keys).dictionary_encode()
            self.count, self.of_keys = len(encoded.dictionary), as_numpy(encoded.indices).astype(np.int64)
            distinct, lowest = as_id_array(encoded.dictionary), 0
        table = EmbeddingTable("the keys", np.empty((self.count, 0)), distinct, start_index=lowest)
        self._find = row_finder(table, host)
        if is_found_later:
            host.in_steps(
                len(keys), lambda step: np.copyto(self.of_keys[step], self._find(slice_ids(keys, step)))
            )

    def find(self, keys: Ragged[Any]) -> Positions:
        """Return the code of each row's key, or `count` if the key is null or has no code."""
        if keys.valid is not None and not keys.valid.any():
            return np.full(len(keys), self.count)
        codes = self._find(keys.entries)
        return np.where((codes >= 0) & (True if keys.valid is None else keys.valid), codes, self.count)


def _as_arrow(keys: Array | Texts) -> pa.Array:
    return keys.to_arrow() if isinstance(keys, Texts) else to_arrow(keys)


def codes_of_numbers(numbers: Array, host: CpuBackend) -> Positions:
    """Return a code for each float. The two zeros share one, and so do all NaNs."""
    values = numbers.reshape(-1).astype(np.float64) + 0.0
    values[np.isnan(values)] = np.nan
    return KeyCodes(values.view(np.int64), host).of_keys
