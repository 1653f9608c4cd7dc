"""Small integers in place of keys, the same for equal keys."""

from typing import Any

import numpy as np

from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.grouping import extremes
from seqfeat.data.arrays import Array, Positions, Texts, allocate, as_numpy, to_arrow
from seqfeat.data.ragged import Ragged, as_id_array
from seqfeat.data.table import EmbeddingTable
from seqfeat.ops.lookup import row_finder

_FEW = 1 << 16


class KeyCodes:
    def __init__(self, keys: Array | Texts, host: CpuBackend) -> None:
        least, most = (0, _FEW + len(keys)) if isinstance(keys, Texts) else extremes(host, keys)
        distinct = None
        if not isinstance(keys, Texts) and most - least < _FEW + len(keys):  # so near that they need no hash
            self.count, self.of_keys = most - least + 1, allocate((len(keys),), np.int64)
            host.in_steps(len(keys), lambda step: np.copyto(self.of_keys[step], keys[step] - least, "unsafe"))
        else:
            encoded = (keys.to_arrow() if isinstance(keys, Texts) else to_arrow(keys)).dictionary_encode()
            self.count, self.of_keys = len(encoded.dictionary), as_numpy(encoded.indices).astype(np.int64)
            distinct, least = as_id_array(encoded.dictionary), 0
        table = EmbeddingTable("the keys", np.empty((self.count, 0)), distinct, start_index=least)
        self._find = row_finder(table, host)

    def find(self, keys: Ragged[Any]) -> Positions:
        """Return the code of each row's key, or `count` if the key is null or has no code."""
        if keys.valid is not None and not keys.valid.any():
            return np.full(len(keys), self.count)
        codes = self._find(keys.entries)
        return np.where((codes >= 0) & (True if keys.valid is None else keys.valid), codes, self.count)
