"""A `Scan` is one reading of a dataset. It knows its spans, and how large they and their results are."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, chain

import pyarrow as pa

from seqfeat.data.sizes import may_share_strings, null_row_bytes, shared_string_bytes
from seqfeat.data.span import Encoded, Span
from seqfeat.formats.registry import PARQUET
from seqfeat.inputs.bound import BoundColumn
from seqfeat.inputs.dataset import Dataset
from seqfeat.ops.feature import Feature, Result


class Scan:
    """A scan reads what `features` need. With `in_parts`, each part has an output file of its own."""

    def __init__(
        self,
        dataset: Dataset,
        kept: Sequence[str],
        features: Sequence[Feature],
        in_parts: bool,
        written: Sequence[Result] = (),
    ) -> None:
        self._dataset, self._kept, self._in_parts, self._written = dataset, kept, in_parts, written
        inputs = dict.fromkeys(each for feature in features for each in feature.inputs)
        self.inputs = [each for each in inputs if each.column.reader]  # the others are earlier results
        stored = (each.column.reader.all_stored for each in inputs if each.column.reader)
        self._columns = list(dict.fromkeys(chain(kept, *stored)))
        readers = [each.column.reader for each in self.inputs if not each.is_as_stored]
        on_host = chain(kept, *(reader.all_stored for reader in readers if reader))
        self.device_columns = frozenset(self._columns).difference(on_host)  # that the host never needs
        results = dict.fromkeys([*(each for feature in features for each in feature.results), *written])
        self._lists = [result for result in results if result.size_estimate]
        self._row_bytes = _row_bytes(results)

    @functools.cached_property
    def parts(self) -> list[list[Span]]:
        """Return the spans of each part of the output."""
        parts = self._with_lists(self._dataset.spans(self._columns), self._lists)
        return parts if self._in_parts else [list(chain.from_iterable(parts))]

    def size(self, spans: Iterable[Span]) -> int:
        """Estimate the bytes of some of the scan's spans, once they are decoded and have their results."""
        return size_with_results(spans, self._row_bytes)

    @functools.cached_property
    def min_row_bytes(self) -> int:
        """Return the size of a row of nulls. Columns that a file lacks share a buffer, which hides that."""
        return null_row_bytes(self._dataset.field(name).type for name in self._columns)

    def shared_bytes(self, rows: pa.Table | pa.RecordBatch) -> int:
        """Return what some rows grow by if the strings in their dictionaries and views are copied out."""
        names = self._sharing and self._sharing.intersection(rows.schema.names)
        return sum(shared_string_bytes(rows[name]) for name in names)

    @functools.cached_property
    def _sharing(self) -> set[str]:
        return {name for name in self._columns if may_share_strings(self._dataset.field(name).type)}

    def result_bytes(self, encoded: Encoded, position: int) -> int:
        """Estimate the bytes of the results of some fetched rows, of which the first is at `position`."""
        count = functools.cache(lambda measure: measure(encoded, position))  # as results often share one
        lists = (
            _bytes_of(
                each, count(size.measure) if size.measure else size.column.count_values(encoded), encoded.rows
            )
            for each in self._lists
            if (size := each.size_estimate)
        )
        return encoded.rows * self._row_bytes + sum(lists)

    def slow_values(self) -> int:
        """Count the values that a GPU would decode much faster than the CPU: ids, and lists of vectors.

        Plain floats are little more than a copy, which a GPU needs the CPU to make as well.
        """
        slow = [
            each
            for each in self.inputs
            if each.kind == "ids" or (each.is_list and each.kind == "vectors" and not each.cut_by)
        ]
        names = sorted(self.device_columns.intersection(each.column.stored for each in slow))
        if not names or set(self._dataset.formats) != {PARQUET.name}:
            return 0
        spans = self.parts if len(names) == len(self._columns) else self._dataset.spans(names)
        return sum(span.values for span in chain.from_iterable(spans))

    def position_of(self, span: Span) -> int:
        """Return the number of rows before a span. It is right only if all spans know their rows."""
        return self._positions[id(span)]

    @functools.cached_property
    def _positions(self) -> dict[int, int]:
        spans = list(chain.from_iterable(self.parts))
        rows_before = accumulate((span.rows or 0 for span in spans), initial=0)
        return dict(zip(map(id, spans), rows_before, strict=False))

    def written_size(self) -> tuple[int, int] | None:
        """Return the output's rows and about its bytes before compression, or None if only reading tells."""
        spans = list(chain.from_iterable(self._with_lists(self._dataset.spans(self._kept), self._written)))
        rows = rows_in(spans)
        return None if rows is None else (rows, size_with_results(spans, _row_bytes(self._written)))

    def _with_lists(self, parts: list[list[Span]], results: Sequence[Result]) -> list[list[Span]]:
        """Add the size of the results that hold lists to each span's own."""
        for result in results:
            if result.size_estimate:
                followed = self._dataset.spans([result.size_estimate.column.stored])
                parts = [
                    [
                        replace(span, size=span.size + _bytes_of(result, other.values, span.rows or 0))
                        for span, other in zip(*pair, strict=True)
                    ]
                    for pair in zip(parts, followed, strict=True)
                ]
        return parts


def rows_in(spans: Iterable[Span]) -> int | None:
    """Return the number of rows in the spans, or None if only reading tells."""
    counts = [span.rows for span in spans]
    return None if None in counts else sum(filter(None, counts))


def size_with_results(spans: Iterable[Span], result_row_bytes: int) -> int:
    return sum(span.size + (span.rows or 0) * result_row_bytes for span in spans)


def count_values(dataset: Dataset, column: BoundColumn) -> float:
    """Estimate how many values a column holds in all."""
    if not (size := column.size):
        return 0
    spans = chain.from_iterable(dataset.spans([size.column.stored]))
    return sum(size.values(span.values, span.rows or 0) for span in spans)


def _row_bytes(results: Iterable[Result]) -> int:
    return sum(result.column.row_bytes for result in results if not result.size_estimate)


def _bytes_of(result: Result, input_values: int, rows: int) -> int:
    assert result.size_estimate
    return int(result.size_estimate.values(input_values, rows)) * result.column.value_bytes
