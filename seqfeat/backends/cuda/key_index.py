"""A table's key index on the card."""

import numpy as np
from cupy.cuda import runtime

from seqfeat.backends.cuda.device import CudaDevice, launch
from seqfeat.backends.cuda.transfer import address_of
from seqfeat.backends.cuda.tuning import Grid
from seqfeat.backends.ids import BUCKET_BYTES, IdRule, bucket_count
from seqfeat.data.arrays import Array
from seqfeat.data.table import EmbeddingTable

_RECORD = np.dtype([("buckets", "i8"), ("mask", "i8")])
_BLOCK_THREADS = 256

NO_INDEX = np.zeros(1, _RECORD)


class CudaKeyIndex:
    """`record` is the `KeyIndex` of kernels/key_index.cuh."""

    def __init__(self, card: CudaDevice, table: EmbeddingTable) -> None:
        assert isinstance(table.keys, np.ndarray)
        count, buckets = len(table.keys), bucket_count(len(table.keys))
        self._card, self._table = card, table
        keys = card.to_device(table.keys)
        self._kernels = card.kernels("key_index.cu", {})
        any_repeated = np.zeros(1, np.int64)
        self._buckets = card.empty((buckets * BUCKET_BYTES,), np.uint8)
        with card.active(), card.channels.borrow() as channel:
            self.record = np.array([(address_of(self._buckets), buckets - 1)], _RECORD)
            runtime.memsetAsync(address_of(self._buckets), 0, self._buckets.nbytes, channel.stream.ptr)
            channel.reset(1024, 1024)
            flag = channel.stage(any_repeated)
            channel.send()
            arguments = [self.record, address_of(keys), count, flag]
            launch(channel.stream, self._kernels("insert_keys"), _thread_each(count), arguments)
            channel.receive([(flag, any_repeated)])
        if any_repeated[0]:
            raise table.repeated_key_error()

    def positions(self, ids: Array) -> Array:
        ids, rows = self._card.to_device(ids), self._card.empty(ids.shape, np.int64)
        with self._card.channels.borrow() as channel:
            arguments = [self.record, address_of(ids), len(ids), address_of(rows)]
            launch(channel.stream, self._kernels("find_keys"), _thread_each(len(ids)), arguments)
        return IdRule.of(self._table, ids).correct(rows, ids)


def _thread_each(count: int) -> tuple[Grid, Grid]:
    return (count // _BLOCK_THREADS + 1, 1, 1), (_BLOCK_THREADS, 1, 1)
