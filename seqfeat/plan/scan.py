"""One reading of some rows, and how many bytes they and their results take."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain

import numpy as np
import pyarrow as pa

from seqfeat.data.span import Span
from seqfeat.inputs.dataset import Dataset
from seqfeat.ops.columns import BoundColumn
from seqfeat.ops.feature import Feature, Result
from seqfeat.plan.budget import Budget
from seqfeat.run.chunks import Chunker, rows_in, size_with_results


class Scan:
    def __init__(
        self,
        rows: Dataset,
        kept: Sequence[str],
        features: Sequence[Feature],
        in_parts: bool,
        written: Sequence[Result] = (),
    ) -> None:
        """`features` read these rows. With `in_parts`, each part of them has its own output."""
        self._rows, self._kept, self._in_parts, self._written = rows, kept, in_parts, written
        views = [column.reader for feature in features for column in feature.reads if column.reader]
        reads = [name for view in views for name in view.all_stored]
        self._columns = list(dict.fromkeys([*kept, *reads]))
        self._results = list(
            dict.fromkeys([*(each for feature in features for each in feature.results), *written])
        )
        self._lists = [result for result in self._results if result.follows]

    @functools.cached_property
    def parts(self) -> list[list[Span]]:
        """The spans of each part of the output."""
        parts = self._with_lists(self._rows.spans(self._columns), self._lists)
        return parts if self._in_parts else [list(chain.from_iterable(parts))]

    @property
    def size(self) -> int:
        """Of the rows and their results, in bytes."""
        return size_with_results(chain.from_iterable(self.parts), _row_bytes(self._results))

    def expected_chunks(self, budget: Budget, parts: Sequence[Sequence[Span]]) -> int | None:
        """Of some or all of its spans. None where only reading tells."""
        spans = list(chain.from_iterable(parts))
        if rows_in(spans) is None:
            return None
        return max(1, math.ceil(size_with_results(spans, _row_bytes(self._results)) / budget.chunk_bytes))

    def chunker(self, budget: Budget, parts: Sequence[Sequence[Span]]) -> Chunker:
        """For some or all of its spans."""
        row_bytes, positions = _row_bytes(self._results), self._positions
        return Chunker(parts, row_bytes, self._list_bytes, lambda span: positions[id(span)], budget)

    @functools.cached_property
    def _positions(self) -> dict[int, int]:
        spans = list(chain.from_iterable(self.parts))
        return dict(
            zip(map(id, spans), accumulate((span.rows or 0 for span in spans), initial=0), strict=False)
        )

    def written_size(self) -> tuple[int, int] | None:
        """Rows, and about how many bytes before compression. None where only reading tells."""
        spans = list(chain.from_iterable(self._with_lists(self._rows.spans(self._kept), self._written)))
        rows = rows_in(spans)
        return None if rows is None else (rows, size_with_results(spans, _row_bytes(self._written)))

    def _with_lists(self, parts: list[list[Span]], results: Sequence[Result]) -> list[list[Span]]:
        for result in results:
            if result.follows:
                followed = self._rows.spans([result.follows.column.stored])
                parts = [
                    [
                        replace(span, size=span.size + _bytes_of(result, other.values, span.rows or 0))
                        for span, other in zip(*pair, strict=True)
                    ]
                    for pair in zip(parts, followed, strict=True)
                ]
        return parts

    def _list_bytes(self, batch: pa.RecordBatch) -> int:
        return sum(
            _bytes_of(result, result.follows.column.count_values(batch), batch.num_rows)
            for result in self._lists
            if result.follows
        )


def count_values(rows: Dataset, column: BoundColumn) -> float:
    """About how many the column holds in all."""
    if not (size := column.size):
        return 0
    spans = chain.from_iterable(rows.spans([size.column.stored]))
    return sum(size.values(span.values, span.rows or 0) for span in spans)


def _row_bytes(results: Sequence[Result]) -> int:
    return sum(result.column.row_bytes for result in results if not result.follows)


def _bytes_of(result: Result, input_values: int, rows: int) -> int:
    assert result.follows
    return int(result.follows.values(input_values, rows)) * np.dtype(result.column.dtype).itemsize
