"""This module launches kernels/keys/key_index.cu, which finds ids among a table's keys."""

import numpy as np

from seqfeat.backends.cuda import tuning
from seqfeat.backends.cuda.device import CudaDevice
from seqfeat.backends.cuda.stream import address_of
from seqfeat.backends.ids import BUCKET_BYTES, IdRule, bucket_count
from seqfeat.data.arrays import Array
from seqfeat.data.table import EmbeddingTable

_RECORD = np.dtype([("buckets", "i8"), ("mask", "i8")])
NO_INDEX = np.zeros(1, _RECORD)


class CudaKeyIndex:
    """This is a hash index on the GPU. Its `record` is the `KeyIndex` that kernels take."""

    def __init__(self, gpu: CudaDevice, table: EmbeddingTable) -> None:
        assert isinstance(table.keys, np.ndarray)
        count, buckets = len(table.keys), bucket_count(len(table.keys))
        self._gpu, self._table = gpu, table
        self._kernels = gpu.kernels("keys/key_index.cu", {})
        with gpu.active():
            keys, any_repeated = gpu.to_device(table.keys), gpu.xp.zeros((1,), np.int64)
            self._buckets = gpu.xp.zeros((buckets * BUCKET_BYTES,), np.uint8)
            self.record = np.array([(address_of(self._buckets), buckets - 1)], _RECORD)
            arguments = [self.record, keys, count, int(table.duplicate_keys == "last"), any_repeated]
            gpu.launch(self._kernels("insert_keys"), tuning.thread_each(count), arguments)
            if gpu.to_host(any_repeated)[0] and table.duplicate_keys == "error":
                raise table.repeated_key_error()

    def positions(self, ids: Array) -> Array:
        """Return the table's row for each id, or UNKNOWN or PADDING, on the GPU."""
        gpu = self._gpu
        with gpu.active():
            (ids,), rows = gpu.upload([ids]), gpu.empty(ids.shape, np.int64)
            arguments = [self.record, ids, len(ids), rows]
            gpu.launch(self._kernels("find_keys"), tuning.thread_each(len(ids)), arguments)
            return IdRule.of(self._table, ids).correct(rows, ids)
