"""This module keeps the rows that meet conditions, and skips the row groups in which none can."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, compress
from typing import Self

import numpy as np
import pyarrow as pa

from seqfeat.context import thread_pool, warn
from seqfeat.data.arrays import Array
from seqfeat.data.mask import Mask
from seqfeat.data.names import in_own_case
from seqfeat.data.span import BATCH_BYTES, BatchLimit, Encoded, GpuRequest, Place, Reader, Span, as_encoded
from seqfeat.errors import RowError
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.predicates import Predicate, bind_condition
from seqfeat.options.where import Condition

_BATCHES = BatchLimit(1 << 16, BATCH_BYTES)


class _Picks:
    """This class records which of a span's rows meet the conditions, at one bit for each."""

    def __init__(self) -> None:
        self._bits: list[tuple[Array, int]] = []
        self.count = 0

    def add(self, mask: Array) -> None:
        self._bits.append((np.packbits(mask), len(mask)))
        self.count += int(mask.sum())

    def mask(self) -> Array:
        return np.concatenate([np.unpackbits(bits, count=rows) for bits, rows in self._bits]).view(np.bool_)

    def row(self, picked: int) -> int:
        return int(np.flatnonzero(self.mask())[picked])


class FilteredDataset(Dataset):
    """A filtered dataset holds the rows of another that meet conditions."""

    is_filtered = True

    def __init__(self, dataset: Dataset, conditions: Sequence[Condition]) -> None:
        super().__init__(dataset.name, dataset._opened, dataset.files, dataset.options)
        conditions = [each._replace(column=in_own_case(each.column, dataset.names)) for each in conditions]
        self._all, self._conditions = dataset, conditions
        in_folders, self._predicates = _bind(conditions, dataset)
        self._tested = _tested(self._predicates)
        self._is_wanted = [all(map(part.meets, in_folders)) for part in dataset.parts]
        # A part that was opened only for its schema must not replace its partition in the output.
        self.output_parts = list(compress(self.parts, self._is_wanted))

    def counted(self) -> Self:
        return type(self)(self._all.counted(), self._conditions)

    def replace_readers(self, change: Callable[[Reader], Reader]) -> None:
        super().replace_readers(change)  # the unfiltered dataset shares the list
        self.__dict__.pop("_picks", None)

    def spans(self, names: Sequence[str]) -> list[list[Span]]:
        """Return each wanted part's spans, with only the rows that meet the conditions."""
        is_streamed = None in chain(*self._picks)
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
        """Yield a column's batches as `Dataset.peek` does, filtered where that is possible."""
        spans = list(chain(*self.spans([name])))
        # A pipe cannot be read twice, and if no row is left, the unfiltered ones must tell the column's type.
        if not spans or any(span.rows is None for span in spans):
            return self._all.peek(name)
        return self._peek_spans(spans, _BATCHES)

    @functools.cached_property
    def _picks(self) -> list[list[_Picks | None]]:
        """Test spans ahead, to learn their lengths. One of unknown length gets None, and is tested later."""

        def pick(span: Span, is_wanted: bool) -> _Picks | None:
            picks = _Picks()
            may_hold = (each.may_hold(span.extremes(each.reader.stored)) for each in self._predicates)
            if is_wanted and all(may_hold):
                if span.rows is None:
                    return None
                for _, mask in _test(self._predicates, span, _BATCHES, False):
                    picks.add(mask)
            return picks

        parts = zip(self._all.spans(self._tested), self._is_wanted, strict=True)
        with thread_pool() as pool:
            futures = [[pool.submit(pick, span, is_wanted) for span in spans] for spans, is_wanted in parts]
        picks = [[each.result() for each in part] for part in futures]
        if all(each and not each.count for part in picks for each in part):
            warn(f"no row of {self.name} meets {self._conditions[0].flag}.")
        return picks

    def _finds_row(self) -> bool:
        """Test the rows one column at a time, which is all that can be read ahead of a pipe."""
        if not self._predicates:
            return any(batch.num_rows for span in chain(*self.spans([])) for batch in span.read())
        wanted = {str(part.path) for part in self.output_parts}
        for peeked in zip(*(self._all.peek(each.reader.stored) for each in self._predicates), strict=True):
            place = peeked[0][0]
            try:
                masks = [each.holds(batch) for each, (_, batch) in zip(self._predicates, peeked, strict=True)]
            except RowError as error:
                raise error.located(*place(error.row)) from error
            if np.logical_and.reduce(masks).any() and (all(self._is_wanted) or place(0)[0] in wanted):
                return True
        return False

    def _streamed(self, span: Span, names: Sequence[str]) -> Span:
        """Return a span that tests its rows as it reads them, and keeps only the columns `names`."""
        picks = _Picks()

        def read(limit: BatchLimit, threaded: bool) -> Iterator[pa.RecordBatch]:
            for batch, mask in _test(self._predicates, span, limit, threaded):
                picks.add(mask)
                yield Mask(mask).apply(batch.select(names))

        return replace(span, fetch=as_encoded(read), picked=picks.row)


def meeting(dataset: Dataset, conditions: Sequence[Condition]) -> Callable[[], Array]:
    """Check conditions against a dataset that is `counted`. Return what finds the rows that meet them."""
    conditions = [each._replace(column=in_own_case(each.column, dataset.names)) for each in conditions]
    in_folders, predicates = _bind(conditions, dataset)

    def mask() -> Array:
        masks = [np.zeros(0, np.bool_)]
        for part, spans in zip(dataset.output_parts, dataset.spans(_tested(predicates)), strict=True):
            is_wanted = all(map(part.meets, in_folders))
            masks += [own & is_wanted for span in spans for _, own in _test(predicates, span, _BATCHES, True)]
        return np.concatenate(masks)

    return mask


def _bind(conditions: Sequence[Condition], dataset: Dataset) -> tuple[list[Condition], list[Predicate]]:
    """Return the conditions on the names of folders, and the others as predicates."""
    in_folders = [each for each in conditions if each.column in dataset.partition_names]
    return in_folders, [bind_condition(each, dataset) for each in conditions if each not in in_folders]


def _tested(predicates: Sequence[Predicate]) -> list[str]:
    return list(dict.fromkeys(predicate.reader.stored for predicate in predicates))


def _test(
    predicates: Sequence[Predicate], span: Span, limit: BatchLimit, threaded: bool
) -> Iterator[tuple[pa.RecordBatch, Array]]:
    """Yield each batch of a span with the mask of its rows that meet the conditions."""
    done = 0
    for batch in span.read(limit, threaded):
        mask = np.ones(batch.num_rows, np.bool_)
        try:
            for predicate in predicates:
                mask &= predicate.holds(batch)
        except RowError as error:
            raise error.located(*span.place(error.row, done)) from error
        yield batch, mask
        done += batch.num_rows


def _narrowed(span: Span, picks: _Picks) -> Span:
    """Return a span that masks its rows with `picks`."""
    if picks.count == span.rows:
        return span
    fraction = picks.count / (span.rows or 1)

    def fetch(limit: BatchLimit, threaded: bool, gpu: GpuRequest | None) -> Iterator[Encoded]:
        mask, done = picks.mask(), 0
        for encoded in span.fetch(
            limit._replace(rows=min(len(mask), int(limit.rows / fraction))), threaded, gpu
        ):
            if (own := mask[done : done + encoded.rows]).any():
                yield encoded.then(Mask(own), rows=int(own.sum()))
            done += encoded.rows

    # The rows that are dropped are decoded too, so the size stays the same.
    return replace(span, rows=picks.count, values=int(span.values * fraction), fetch=fetch, picked=picks.row)
