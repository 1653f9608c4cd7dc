"""What both sources of histories provide."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from seqfeat.backends.base import Backend
from seqfeat.data.arrays import Array, Positions
from seqfeat.data.batch import Batch
from seqfeat.inputs.bound import SequenceColumn
from seqfeat.ops.feature import Counts, MemoryEstimate
from seqfeat.ops.history.columns import HistoryColumn, Times
from seqfeat.ops.history.entries import Entries, EntryOptions
from seqfeat.ops.history.warnings import first_times
from seqfeat.storage.files import File


class Timeline(NamedTuple):
    """Each row's whole history is a range of the entries, whose times rise in it."""

    times: Array | None
    starts: Positions
    ends: Positions


Histories = Callable[[Batch], list[tuple[Timeline, Entries]]]  # for each column


class Source:
    columns: list[HistoryColumn]
    widths: list[int | None]  # of each one's vectors; None for plain numbers
    inputs: list[SequenceColumn]  # of the rows, and not of the events
    times: Times | None = None
    files: Sequence[File] = ()

    def load(self) -> None:
        """Reads what does not stream."""

    def memory(self) -> list[MemoryEstimate]:
        return []

    def leave_device(self) -> None:
        """Frees what `start` keeps there."""

    def some_times(self) -> Array:
        """Once it is loaded."""
        assert self.times
        return first_times(self.times)

    def start(self, backend: Backend, rules: Sequence[EntryOptions], counts: Counts) -> Histories:
        raise NotImplementedError
