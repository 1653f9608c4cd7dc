"""This module gives each entry of a list column a row of its own, as an adjacency list needs."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from seqfeat.context import thread_pool
from seqfeat.data.arrays import (
    Positions,
    bare_rows,
    first_true,
    offsets_of,
    plain_array,
    spread,
    take,
)
from seqfeat.data.ragged import Ragged
from seqfeat.data.span import SMALL_BATCHES, BatchLimit, Place, Span, as_encoded
from seqfeat.errors import RowError, counted
from seqfeat.inputs.columns.reader import ColumnReader
from seqfeat.inputs.dataset import Dataset


class ExplodedDataset(Dataset):
    """This dataset has a row for each entry of some parallel lists. Other columns repeat their values."""

    def __init__(self, dataset: Dataset, lists: Mapping[str, ColumnReader]) -> None:
        """Explode some columns of a dataset that is `counted`. `lists` has a reader of each as lists."""
        super().__init__(dataset.name, dataset._opened, dataset.files, dataset.options)
        self._rows, self._lists, self._first = dataset, lists, next(iter(lists))
        self.output_parts, self.is_one_batch = dataset.output_parts, False

    def field(self, name: str) -> pa.Field:
        field = self._rows.field(name)
        if name not in self._lists:
            return field.with_type(pa.large_string()) if field.type == pa.string_view() else field
        return pa.field(name, plain_array(pa.nulls(0, self._lists[name].type.value_type)).type)

    def spans(self, names: Sequence[str]) -> list[list[Span]]:
        """Return each part's spans, but for those whose lists are all empty."""
        offsets = iter(self._offsets)
        parts = [
            [self._exploded(span, next(offsets), names) for span in spans]
            for spans in self._rows.spans(names)
        ]
        return [[span for span in spans if span.rows] for spans in parts]

    def peek(self, name: str) -> Iterator[tuple[Callable[[int], Place], pa.RecordBatch]]:
        return self._peek_spans(list(chain(*self.spans([name]))), SMALL_BATCHES)

    @functools.cached_property
    def _offsets(self) -> list[Positions]:
        """Read the first of the lists, and return where each span's rows start among its entries."""

        def offsets(span: Span) -> Positions:
            lengths = [np.zeros(0, np.int64)]
            for batch in span.read():
                try:
                    lengths.append(Ragged.of_lists(self._lists[self._first].read(batch)).lengths)
                except RowError as error:
                    raise error.located(*span.place(error.row, sum(map(len, lengths)))) from error
            return offsets_of(np.concatenate(lengths))

        with thread_pool() as pool:
            return list(pool.map(offsets, chain(*self._rows.spans([self._first]))))

    def _exploded(self, span: Span, offsets: Positions, names: Sequence[str]) -> Span:
        """Return a span of the entries of another's rows, which start at `offsets`."""
        count, schema = int(offsets[-1]), pa.schema(map(self.field, names))

        def read(limit: BatchLimit, threaded: bool) -> Iterator[pa.RecordBatch]:
            done, rows = 0, max(1, limit.rows * (len(offsets) - 1) // count)
            for batch in span.read(limit._replace(rows=rows), threaded):
                own = offsets[done : done + batch.num_rows + 1] - offsets[done]
                try:
                    columns = [self._column(name, batch, own) for name in names]
                except RowError as error:
                    raise error.located(*span.place(error.row, done)) from error
                yield pa.record_batch(columns, schema=schema) if names else bare_rows(int(own[-1]))
                done += batch.num_rows

        def row_of(entry: int) -> int:
            return span.place(int(np.searchsorted(offsets, entry, "right")) - 1)[1] - span.first_row

        size = max(span.size, 8 * count * len(names))
        return replace(span, rows=count, size=size, values=size // 8, fetch=as_encoded(read), picked=row_of)

    def _column(self, name: str, batch: pa.RecordBatch, offsets: Positions) -> pa.Array:
        """Return a column's value for each entry of some rows."""
        if name not in self._lists:
            array = batch.column(name)
            array = array.cast(pa.large_string()) if array.type == pa.string_view() else array
            return take(array, spread(np.arange(len(array)), offsets))
        lists = Ragged.of_lists(self._lists[name].read(batch))
        if (row := first_true(lists.ends != offsets[1:])) is not None:
            nodes = counted(int(offsets[row + 1] - offsets[row]), "node")
            raise RowError(
                row,
                f"{counted(int(lists.lengths[row]), 'value')} for the {nodes} of {self._first!r}.",
                name,
            )
        return lists.entries
