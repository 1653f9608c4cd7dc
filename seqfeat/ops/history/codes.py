"""Small integers in place of keys, the same for equal keys."""

import numpy as np
import pyarrow as pa

from seqfeat.backends import devices
from seqfeat.backends.cpu.ordering import extremes, in_steps
from seqfeat.data.arrays import Array, Positions, Texts, allocate, as_numpy, to_arrow
from seqfeat.data.ragged import as_id_array
from seqfeat.data.table import EmbeddingTable
from seqfeat.ops.lookup import row_finder

_FEW = 1 << 16


class KeyCodes:
    def __init__(self, keys: Array | Texts, threads: int = 1) -> None:
        least, most = (0, _FEW + len(keys)) if isinstance(keys, Texts) else extremes(threads, keys)
        distinct = None
        if not isinstance(keys, Texts) and most - least < _FEW + len(keys):  # so near that they need no hash
            self.count, self.of_keys = most - least + 1, allocate((len(keys),), np.int64)
            in_steps(
                threads, len(keys), lambda step: np.copyto(self.of_keys[step], keys[step] - least, "unsafe")
            )
        else:
            encoded = (keys.to_arrow() if isinstance(keys, Texts) else to_arrow(keys)).dictionary_encode()
            self.count, self.of_keys = len(encoded.dictionary), as_numpy(encoded.indices).astype(np.int64)
            distinct, least = as_id_array(encoded.dictionary), 0
        table = EmbeddingTable("the keys", np.empty((self.count, 0)), distinct, start_index=least)
        self._find = row_finder(table, devices.start_cpu(threads=1))

    def find(self, keys: pa.Array) -> Positions:
        """`count` for a key that is not among them. What a null gives is arbitrary."""
        if keys.null_count == len(keys):
            return np.full(len(keys), self.count)
        codes = self._find(as_id_array(keys))
        return np.where(codes < 0, self.count, codes)
