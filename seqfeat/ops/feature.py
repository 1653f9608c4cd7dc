"""What every operation provides to a job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from seqfeat.backends.devices import Workload
from seqfeat.backends.interface import Backend, Operand
from seqfeat.data.arrays import Array
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Values
from seqfeat.inputs.dataset import Dataset
from seqfeat.ops.columns import Batch, BoundColumn, SizeEstimate
from seqfeat.storage.files import File

Compute = Callable[[Batch], list[Values]]  # one for each result; any number of threads may call it


class Device(NamedTuple):
    """The same device twice. On the CPU they differ in how many threads a call takes."""

    for_chunks: Backend
    for_tables: Backend


@dataclass(frozen=True)
class Result:
    column: ResultColumn
    source: str  # what it is made from, for messages
    follows: SizeEstimate | None = None  # for lists

    @property
    def as_input(self) -> BoundColumn:
        return BoundColumn((self.column.name,), self.column.field.type, follows=self.follows)


class Counts:
    """For the report: each name's ids, unknown ids and empty rows. A graph's ids are its edges."""

    def __init__(
        self, op: str, names: Sequence[str], has_times: bool = False, has_targets: bool = False
    ) -> None:
        self.op, self.names, self._has_times, self._has_targets = op, names, has_times, has_targets
        self.numbers = np.zeros(3 * len(names) + 2, np.int64)
        self.totals = self.numbers[:-2].reshape(len(names), 3)
        self.skipped = self.numbers[-2:]  # events and targets, which the names share

    @property
    def skipped_events(self) -> int | None:
        return int(self.skipped[0]) if self._has_times else None

    @property
    def unknown_targets(self) -> int | None:
        return int(self.skipped[1]) if self._has_targets else None

    def add(self, frame: Batch, counts: Array | Sequence[int]) -> None:
        frame.counted.append((self.totals, counts))

    def add_skipped(self, frame: Batch, events: int = 0, targets: int = 0) -> None:
        frame.counted.append((self.skipped, (events, targets)))


class MemoryEstimate(NamedTuple):
    """About how many bytes something takes that does not stream."""

    name: str
    on_host: int
    on_device: int = 0  # which may be the host too


class Aggregator(Protocol):
    """Takes in the whole input before the first row of its result is known."""

    def prepare(self, frame: Batch) -> tuple[Any, int]:
        """On any thread and in any order. Gives what to absorb, and its size."""

    def absorb(self, prepared: Any) -> None:
        """In input order."""


@dataclass(frozen=True)
class StartedFeature:
    compute: Compute
    gatherer: Aggregator | None = None
    side_values: Array | None = None  # for the feature's `side_output`


class Feature:
    """An operation whose options are checked against its columns, tables and edges."""

    results: Sequence[Result]
    counts: Counts
    reads: Sequence[BoundColumn] = ()
    files: Sequence[File] = ()  # beside the input's and its table's
    own_rows: Dataset | None = None  # the output's rows, where they are not the input's
    keys: Sequence[str] = ()  # columns of the output's rows that are always carried over
    has_text_key = False
    vectors: Sequence[str] = ()  # and those that it reads whole, which by default are not
    gathers = False  # whether it starts with a `Aggregator`
    side_output: tuple[str, ResultColumn] | None = None

    def load(self) -> None:
        """Reads what does not stream."""

    def needs(self) -> list[MemoryEstimate]:
        return []

    def workload(self, count: Callable[[BoundColumn], float]) -> Workload:
        """`count` gives about how many values a column holds."""
        return Workload()

    def start(self, device: Device, resident: bool) -> StartedFeature:
        """With `resident`, the results must stay on the device. Without, they may."""
        raise NotImplementedError

    def leave_device(self) -> None:
        """Frees what it keeps there for a later start."""


def cast(backend: Backend, matrix: Array, dtype: str) -> Array:
    """Unlike CuPy's `astype`, this rounds once and keeps subnormals."""
    if matrix.dtype == dtype or "int" in dtype:
        return matrix.astype(dtype, copy=False)
    ones = backend.xp.ones((len(matrix), 1), matrix.dtype)
    return backend.combine("mul", Operand(matrix), Operand(ones), dtype)
