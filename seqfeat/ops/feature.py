"""Every operation is a `Feature`. This module says what a feature provides to a job."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.devices import Workload
from seqfeat.data.arrays import Array
from seqfeat.data.batch import Batch
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Values
from seqfeat.frozen import Frozen
from seqfeat.inputs.bound import BoundColumn, SequenceColumn, SizeEstimate
from seqfeat.inputs.dataset import Dataset
from seqfeat.storage.files import File

if TYPE_CHECKING:
    from seqfeat.ops.history.reach import LogReach


Compute = Callable[[Batch], list[Values]]  # returns the values of each result


class Result(Frozen):
    """A result is one column that a feature computes."""

    column: ResultColumn
    source: str  # what it is made from, for messages
    size_estimate: SizeEstimate | None = None  # if it holds lists
    logarithms: int = 0  # how many of its first values are logarithms of counters, and so must be finite

    @property
    def as_input(self) -> BoundColumn:
        return BoundColumn((self.column.name,), self.column.field.type, size_estimate=self.size_estimate)


class Counts:
    """This counts each column's ids, unknown ids and empty rows for the report. A graph's ids are edges."""

    def __init__(
        self, op: str, names: Sequence[str], has_times: bool = False, has_targets: bool = False
    ) -> None:
        self.op, self.names, self._has_times, self._has_targets = op, names, has_times, has_targets
        self.feature: str | None = None  # its name in a job, or else its place there
        self.has_versions = False  # in its table
        self.numbers = np.zeros(3 * len(names) + 2, np.int64)

    @property
    def totals(self) -> Array:
        return self.numbers[:-2].reshape(len(self.names), 3)

    @property
    def skipped(self) -> Array:
        """Return the counts of skipped events and targets, which the columns share."""
        return self.numbers[-2:]

    @property
    def skipped_events(self) -> int | None:
        return int(self.skipped[0]) if self._has_times else None

    @property
    def unknown_targets(self) -> int | None:
        return int(self.skipped[1]) if self._has_targets else None

    def add(self, batch: Batch, counts: Array | Sequence[int]) -> None:
        batch.counted.append((self.totals, counts))

    def add_skipped(self, batch: Batch, events: int = 0, targets: int = 0) -> None:
        batch.counted.append((self.skipped, (events, targets)))


class MemoryEstimate(NamedTuple):
    """This is about how many bytes something takes that is held for the whole run, such as a table."""

    name: str
    on_host: int
    on_device: int = 0  # which may be the host too
    as_opened: int = 0  # of those on the host: what the file's format had to read while the job was planned


class Aggregator(Protocol):
    """An aggregator takes in the whole input before the first row of its feature's results is known."""

    def prepare(self, batch: Batch) -> tuple[Any, int]:
        """Return what to merge for a batch, and its size. Any thread may call this, in any order."""

    def merge(self, prepared: Any) -> Callable[[], None] | None:
        """Add what `prepare` returned. Calls come in the input's order, and return any work that need not."""

    def finish(self) -> None:
        """Do what is left, once every batch is merged."""


class StartedFeature(Frozen):
    """A started feature has its tables on a device, and any number of threads may compute with it."""

    compute: Compute
    aggregator: Aggregator | None = None
    compute_side: Compute | None = None  # for the feature's `side_output`


class Feature:
    """A feature is an operation whose options have been checked against its columns, tables and edges."""

    results: Sequence[Result]
    counts: Counts
    inputs: Sequence[SequenceColumn] = ()  # what the back end must decode for it
    files: Sequence[File] = ()  # that it reads, beside the input's and its table's
    own_dataset: Dataset | None = None  # the output's rows, if they are not the input's
    keys: Sequence[str] = ()  # columns of the output's rows that are always kept
    has_text_key = False
    vectors: Sequence[str] = ()  # columns that it loads whole, which by default are not kept
    reach: "LogReach | None" = None  # of the log of events that it reads
    aggregates = False  # whether it starts with an `Aggregator`
    can_be_partitioned = False  # whether `seqfeat.spill` can compute it without holding its log or graph
    is_partitioned = False  # whether its results are computed ahead, and read from the spill folder
    side_output: "SideOutput | None" = None

    @property
    def reads(self) -> list[BoundColumn]:
        return [each.column for each in self.inputs]

    @property
    def result_names(self) -> list[str]:
        return [each.column.name for each in self.results]

    def load(self, is_on_gpu: bool) -> None:
        """Read whatever is held for the whole run into the host's memory, unless a GPU will decode it."""

    def memory(self) -> list[MemoryEstimate]:
        return []

    def workload(self, count: Callable[[BoundColumn], float]) -> Workload:
        """Estimate the work that a GPU would take over. `count` estimates the values in a column."""
        return Workload()

    def start(self, backend: Backend) -> StartedFeature:
        """Move what was loaded to the back end's device, and do any work that comes before the rows."""
        raise NotImplementedError

    def leave_device(self) -> None:
        """Free what the feature keeps on a device for a later start."""


class SideOutput(Feature):
    """This describes a feature's second output, which has rows and results of its own. It never starts."""

    own_dataset: Dataset

    def __init__(
        self, flag: str, name: str, rows: Dataset, results: Sequence[Result], obeys_keep: bool
    ) -> None:
        """Describe the output `name`. `obeys_keep` says whether --keep, --drop and --concat apply to it."""
        self.flag, self.name, self.obeys_keep = flag, name, obeys_keep
        self.own_dataset, self.results = rows, results
