"""What every operation provides to a job."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from seqfeat.arrays import Array
from seqfeat.backends.devices import Workload
from seqfeat.backends.interface import Backend, Operand
from seqfeat.io.formats.layout import ResultColumn
from seqfeat.io.rows import Rows
from seqfeat.ops.columns import Column, Follows, Frame
from seqfeat.ragged import Values

Compute = Callable[[Frame], list[Values]]  # one for each result; any number of threads may call it


class Device(NamedTuple):
    """The same device twice. On the CPU they differ in how many threads a call takes."""

    for_chunks: Backend
    for_tables: Backend


@dataclass(frozen=True)
class Result:
    column: ResultColumn
    source: str  # what it is made from, for messages
    follows: Follows | None = None  # for lists

    @property
    def as_input(self) -> Column:
        return Column((self.column.name,), self.column.field.type, follows=self.follows)


class Counts:
    """For the report: each name's ids, unknown ids and empty rows. A graph's ids are its edges."""

    def __init__(
        self, op: str, names: Sequence[str], has_times: bool = False, has_targets: bool = False
    ) -> None:
        self.op, self.names = op, names
        # The names share these.
        self.skipped_events, self.unknown_targets = (0 if has else None for has in (has_times, has_targets))
        self.totals = np.zeros((len(names), 3), np.int64)
        self._lock = threading.Lock()

    def add(self, counts: Array | Sequence[int]) -> None:
        with self._lock:
            self.totals += counts

    def add_skipped(self, events: int = 0, targets: int = 0) -> None:
        with self._lock:
            if self.skipped_events is not None:
                self.skipped_events += events
            if self.unknown_targets is not None:
                self.unknown_targets += targets


class Gatherer(Protocol):
    """Takes in the whole input before the first row of its result is known."""

    def prepare(self, frame: Frame) -> tuple[Any, int]:
        """On any thread and in any order. Gives what to absorb, and its size."""

    def absorb(self, prepared: Any) -> None:
        """In input order."""


@dataclass(frozen=True)
class Running:
    compute: Compute
    gatherer: Gatherer | None = None
    side_values: Array | None = None  # for the feature's `side_output`


class Feature:
    """An operation whose options are checked against its columns, tables and edges."""

    results: Sequence[Result]
    counts: Counts
    reads: Sequence[Column] = ()
    files: Sequence[Path] = ()  # beside the input's and its table's
    warnings: Sequence[str] = ()
    own_rows: Rows | None = None  # the output's rows, where they are not the input's
    keys: Sequence[str] = ()  # columns of the output's rows that are always carried over
    has_text_key = False
    vectors: Sequence[str] = ()  # and those that it reads whole, which by default are not
    gathers = False  # whether it starts with a `Gatherer`
    side_output: tuple[str, ResultColumn] | None = None

    def load(self) -> None:
        """Reads what does not stream."""

    def workload(self, count: Callable[[Column], float]) -> Workload:
        """`count` gives about how many values a column holds."""
        return Workload()

    def start(self, device: Device, resident: bool) -> Running:
        """With `resident`, the results must stay on the device. Without, they may."""
        raise NotImplementedError


def cast(backend: Backend, matrix: Array, dtype: str) -> Array:
    """Unlike CuPy's `astype`, this rounds once and keeps subnormals."""
    if matrix.dtype == dtype or "int" in dtype:
        return matrix.astype(dtype, copy=False)
    ones = backend.xp.ones((len(matrix), 1), matrix.dtype)
    return backend.combine("mul", Operand(matrix), Operand(ones), dtype)
