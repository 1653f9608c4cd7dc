"""A `ResultWatch` warns of results that should be finite and are not."""

from collections.abc import Sequence

import numpy as np

from seqfeat.context import warn
from seqfeat.data.arrays import Array
from seqfeat.data.batch import Batch
from seqfeat.data.layout import ArrowColumn
from seqfeat.data.ragged import numbers_of
from seqfeat.errors import listed
from seqfeat.ops.feature import Result


class ResultWatch:
    """This looks for float16 that overflowed, and for logarithms of what cannot be counters."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._halves = [
            each
            for each in results
            if each.column.dtype == "float16" and not isinstance(each.column, ArrowColumn)
        ]
        self._logarithms = [each for each in results if each.logarithms]
        self._overflowed: set[str] = set()
        self._undefined: set[str] = set()

    def check(self, batch: Batch) -> None:
        """Note what is wrong in a batch. Any thread may call this."""
        for each in self._halves:
            values = batch.columns.get(each.column.name)
            if values is not None and _has_infinity(numbers_of(values)):
                self._overflowed.add(each.source)
        for each in self._logarithms:
            values = batch.columns.get(each.column.name)
            if values is not None and not _are_finite(numbers_of(values), each.logarithms):
                self._undefined.add(each.source)

    def warn(self) -> None:
        """Warn once for all batches and columns."""
        if self._overflowed:
            sources = listed(sorted(self._overflowed))
            warn(f"some results for {sources} are infinite. float16 ends at 65504; try --dtype float32.")
        if self._undefined:
            warn(
                f"some logarithms of --cvm for {listed(sorted(self._undefined))} are NaN or infinite. "
                "Check that the vectors begin with counts, such as shows and clicks, that are not negative."
            )


def _has_infinity(halves: Array) -> bool:
    return bool((halves.view(np.uint16) & 0x7FFF == 0x7C00).any())


def _are_finite(vectors: Array, places: int) -> bool:
    # A column at a time is several times as fast as short rows.
    return all(np.isfinite(vectors[:, place]).all() for place in range(places))
