"""An output that stays in memory."""

from collections.abc import Sequence

import pyarrow as pa

from seqfeat.data.layout import Layout, conform
from seqfeat.data.ragged import Values


class MemorySink:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._kept_schema = layout, pa.schema(layout.kept)
        self._batches: list[pa.RecordBatch] = []

    def table(self) -> pa.Table:
        return pa.Table.from_batches(self._batches, self._layout.schema)

    def encode(self, kept: pa.Table, results: Sequence[Values]) -> pa.Table:
        return self._layout.table(conform(kept, self._kept_schema), results)

    def append(self, part: int, encoded: pa.Table) -> None:
        self._batches += encoded.to_batches()

    def finish(self, part: int) -> None:
        """Nothing is left to write."""
