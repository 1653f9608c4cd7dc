"""What both sources of histories provide."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from seqfeat.arrays import Array, Positions
from seqfeat.io.files import File
from seqfeat.ops.columns import Column, Frame
from seqfeat.ops.feature import Counts, Device, Need
from seqfeat.ops.history.doubts import first_times
from seqfeat.ops.history.entries import Entries, Rules
from seqfeat.ops.history.reading import Read, Times


class Timeline(NamedTuple):
    """Each row's whole history is a range of the entries, whose times rise in it."""

    times: Array | None
    starts: Positions
    ends: Positions


Histories = Callable[[Frame], list[tuple[Timeline, Entries]]]  # for each column


class Source:
    columns: list[Read]
    widths: list[int | None]  # of each one's vectors; None for plain numbers
    reads: list[Column]  # of the input's
    times: Times | None = None
    files: Sequence[File] = ()
    warnings: Sequence[str] = ()

    def load(self) -> None:
        """Reads what does not stream."""

    def needs(self) -> list[Need]:
        return []

    def leave_device(self) -> None:
        """Frees what `start` keeps there."""

    def some_times(self) -> Array:
        """Once it is loaded."""
        assert self.times
        return first_times(self.times)

    def start(self, device: Device, rules: Sequence[Rules], counts: Counts) -> Histories:
        raise NotImplementedError
