"""A `MemorySink` collects the output in memory, for `Job.transform`."""

import copy
from collections.abc import Sequence

import pyarrow as pa

from seqfeat.data.layout import Layout, conform
from seqfeat.data.ragged import Values


class MemorySink:
    """It has the methods of an `Output`, and makes an Arrow table."""

    def __init__(self, layout: Layout, is_on_gpu: bool) -> None:
        self._is_on_gpu = is_on_gpu
        self._layout, self._kept_schema = layout, pa.schema(layout.kept)
        self._batches: list[pa.RecordBatch] = []

    def table(self) -> pa.Table:
        return pa.Table.from_batches(self._batches, self._layout.schema)

    def encode(self, kept: pa.Table, results: Sequence[Values]) -> pa.Table:
        if (
            self._is_on_gpu
        ):  # the caller must not be left holding pinned memory, which a fork does not inherit
            results = copy.deepcopy(results)
        return self._layout.table(conform(kept, self._kept_schema), results)

    def append(self, part: int, encoded: pa.Table) -> None:
        self._batches += encoded.to_batches()

    def finish(self, part: int) -> None:
        """Do nothing, because nothing is left to write."""
