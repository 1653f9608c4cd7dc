"""A `Batch` is what a back end decodes, what features compute on, and what an output encodes."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Self

import pyarrow as pa

from seqfeat.data.arrays import Array
from seqfeat.data.ragged import Values
from seqfeat.frozen import Frozen


class Batch(Frozen):
    """A batch holds consecutive rows on one device, and the results that have been computed for them."""

    arrow: pa.Table | pa.RecordBatch  # stays on the host, and has the columns that are kept
    position: int = 0  # of its first row among all rows
    device: str = "cpu"  # where `columns` are
    # Decoded columns are found by their `SequenceColumn`, and results by their name.
    columns: Mapping[Hashable, Values] = field(default_factory=dict)
    decoders: Sequence[tuple[str, str]] = ()  # the name of each decoded column, and what decoded it
    # What to add to which totals of the report. Adding waits until the end, as a batch may be tried again.
    counted: list[tuple[Array, Array | Sequence[int]]] = field(default_factory=list)

    def __len__(self) -> int:
        return int(self.arrow.num_rows)

    def with_columns(self, columns: Iterable[tuple[Hashable, Values]]) -> Self:
        return replace(self, columns={**self.columns, **dict(columns)})


Encode = Callable[[Batch], tuple[Any, int]]  # returns what to append, and how many bytes that holds
