"""Rows that meet conditions. Partitions and row groups that cannot are never read."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from seqfeat.context import thread_pool, warn
from seqfeat.data.arrays import Array, bare_rows, to_arrow_bool
from seqfeat.data.span import Encoded, Place, Span, as_encoded
from seqfeat.errors import RowError
from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.discovery import Part
from seqfeat.inputs.predicates import bind, holds_for_partition
from seqfeat.options.where import Condition

_BATCH_ROWS = 1 << 16


def open_filtered(
    inputs: Sequence[str], options: TextOptions, conditions: Sequence[Condition], unnamed_index: bool = False
) -> "FilteredDataset":
    def open_(pruning: Sequence[Condition]) -> Dataset:
        def is_wanted(part: Part) -> bool:
            known = (each for each in pruning if each.column in part.partitions)
            return all(holds_for_partition(each, part.partitions[each.column]) for each in known)

        return Dataset.open(inputs, options, unnamed_index, is_wanted)

    rows = open_(conditions)
    # A column that is in the files too has its values there.
    in_folders = [each for each in conditions if each.column in rows.partition_names]
    is_stored_too = any(
        each.column in part.partitions for each in conditions if each not in in_folders for part in rows.parts
    )
    return FilteredDataset(open_(in_folders) if is_stored_too else rows, conditions)


class _Picks:
    """Which of a span's rows are wanted, at one bit each."""

    def __init__(self, masks: Sequence[Array] = ()) -> None:
        self._bits = [(np.packbits(mask), len(mask)) for mask in masks]
        self.count = sum(int(mask.sum()) for mask in masks)

    def add(self, mask: Array) -> None:
        self._bits.append((np.packbits(mask), len(mask)))

    def mask(self) -> Array:
        return np.concatenate([np.unpackbits(bits, count=rows) for bits, rows in self._bits]).view(np.bool_)

    def row(self, picked: int) -> int:
        return int(np.flatnonzero(self.mask())[picked])


class FilteredDataset(Dataset):
    """Where the number of rows is known beforehand, so is the number that are wanted."""

    is_filtered = True

    def __init__(self, rows: Dataset, conditions: Sequence[Condition]) -> None:
        super().__init__(rows.name, rows._opened, rows.files, rows.options)
        self._all, self._conditions = rows, conditions
        in_folders = [each for each in conditions if each.column in rows.partition_names]
        self._predicates = [bind(each, rows) for each in conditions if each not in in_folders]
        self._tested = list(dict.fromkeys(predicate.reader.stored for predicate in self._predicates))
        self._is_wanted = [
            all(holds_for_partition(each, part.partitions.get(each.column)) for each in in_folders)
            for part in rows.parts
        ]

    @property
    def output_parts(self) -> list[Part]:
        """A part that is there only for its schema must not replace its partition."""
        return list(compress(self.parts, self._is_wanted))

    def counted(self) -> Self:
        return type(self)(self._all.counted(), self._conditions)

    def spans(self, names: Sequence[str]) -> list[list[Span]]:
        is_streamed = any(picks is None for part in self._picks for picks in part)
        with_tested = self._all.spans(list(dict.fromkeys([*names, *self._tested]))) if is_streamed else None
        parts = []
        for index, (spans, all_picks) in enumerate(zip(self._all.spans(names), self._picks, strict=True)):
            own = []
            for place, (span, picks) in enumerate(zip(spans, all_picks, strict=True)):
                if picks is None and with_tested:
                    own.append(self._streamed(with_tested[index][place], names))
                elif picks and picks.count:
                    own.append(_narrowed(span, picks))
            parts.append(own)
        return list(compress(parts, self._is_wanted))

    def peek(self, name: str) -> Iterator[tuple[Callable[[int], Place], pa.RecordBatch]]:
        spans = [span for part in self.spans([name]) for span in part]
        # A pipe cannot be read twice, and with no row left the others must tell the column's type.
        if not spans or any(span.rows is None for span in spans):
            yield from self._all.peek(name)
            return
        for span in spans:
            done = 0
            for batch in span.read(_BATCH_ROWS, False):
                yield functools.partial(span.place, after=done), batch
                done += batch.num_rows

    @functools.cached_property
    def _picks(self) -> list[list[_Picks | None]]:
        """None for a span that is tested as it streams."""

        def pick(span: Span, is_wanted: bool) -> _Picks | None:
            if not is_wanted or not all(
                each.may_hold(span.extremes(each.reader.stored)) for each in self._predicates
            ):
                return _Picks()
            if span.rows is None:
                return None
            return _Picks([mask for _, mask in self._tested_batches(span, _BATCH_ROWS, False)])

        with thread_pool() as readers:
            parts = [
                [readers.submit(pick, span, is_wanted) for span in spans]
                for spans, is_wanted in zip(self._all.spans(self._tested), self._is_wanted, strict=True)
            ]
        picks = [[each.result() for each in part] for part in parts]
        if all(each and not each.count for part in picks for each in part):
            warn(f"no row of {self.name} meets {self._conditions[0].flag}.")
        return picks

    def _tested_batches(
        self, span: Span, batch_rows: int, threaded: bool
    ) -> Iterator[tuple[pa.RecordBatch, Array]]:
        done = 0
        for batch in span.read(batch_rows, threaded):
            mask = np.ones(batch.num_rows, np.bool_)
            try:
                for predicate in self._predicates:
                    mask &= predicate.holds(batch)
            except RowError as error:
                raise error.located(*span.place(error.row, done)) from error
            yield batch, mask
            done += batch.num_rows

    def _streamed(self, span: Span, names: Sequence[str]) -> Span:
        picks = _Picks()

        def read(batch_rows: int, threaded: bool) -> Iterator[pa.RecordBatch]:
            for batch, mask in self._tested_batches(span, batch_rows, threaded):
                picks.add(mask)
                yield Mask(mask).apply(batch.select(names))

        return replace(span, fetch=as_encoded(read), picked=picks.row)


def _narrowed(span: Span, picks: _Picks) -> Span:
    if picks.count == span.rows:
        return span
    share = picks.count / (span.rows or 1)

    def fetch(batch_rows: int, threaded: bool) -> Iterator[Encoded]:
        mask, done = picks.mask(), 0
        for encoded in span.fetch(min(len(mask), int(batch_rows / share)), threaded):
            if (own := mask[done : done + encoded.rows]).any():
                yield encoded.then(Mask(own), rows=int(own.sum()))
            done += encoded.rows

    # What is left out is decoded too, so the size stays.
    return replace(span, rows=picks.count, values=int(span.values * share), fetch=fetch, picked=picks.row)


class Mask(NamedTuple):
    """The step that keeps only the rows that meet the conditions."""

    is_kept: Array

    def apply(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if not rows.num_columns:
            return bare_rows(int(self.is_kept.sum()))
        try:
            return rows.filter(to_arrow_bool(self.is_kept))
        except pa.ArrowNotImplementedError:  # for views of strings
            runs = np.flatnonzero(np.diff(self.is_kept, prepend=False, append=False)).reshape(-1, 2)
            return pa.concat_batches([rows[:0], *(rows[start:end] for start, end in runs)])
