"""What every back end provides. The main thing is one primitive:

    out[r] = finish(reduce over k in [starts[r], ends[r]) of weights[k] * vector(entries[k]))

Lookups, graph hops and gradients are all calls of it. Vectors, ids and weights may be given on the host or on
the device. Starts and ends are always on the host.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, Protocol

from seqfeat.data.arrays import Array, Offsets, Positions
from seqfeat.data.table import EmbeddingTable
from seqfeat.options.pool import REDUCERS as REDUCERS

# Sums restart every PIECE entries from a segment's start, and the pieces add up in order in 64 bits. This
# bounds the rounding error and lets a GPU share out a long segment. Changing it changes the last bits.
PIECE = 256


def work_type(*types: str) -> str:
    """The type to compute in, for values and results of `types`."""
    if set(types) == {"int64"}:
        return "int64"
    return "float32" if set(types) <= {"float16", "bfloat16", "float32"} else "float64"


@dataclass(frozen=True)
class Reduction:
    reducers: tuple[str, ...]
    result_type: str = "float32"
    empty: float = 0.0
    pad_value: float | None = None
    unknown_as_zero: bool = False
    cvm: bool = False  # take the logarithms of the sum's show and click counts
    first_column: int = 0  # columns before this one are never read
    # add, sub, mul or div: every reducer takes `vector OPERATOR weight`, and each entry counts as one.
    operator: str | None = None


class Decay(NamedTuple):
    """An entry's weight is halved for each half-life that its time lies before its segment's anchor.

    Means are then the same as if ages counted from any later time, and cannot underflow.
    """

    times: Array  # int64, parallel to the entries
    anchors: Positions  # for each segment, on the host
    scales: Array  # for each segment, on the host: what its sum is multiplied by
    half_lives_per_tick: float


@dataclass(frozen=True)
class Segments:
    """One column's sequences, free of nulls. The slots of one call share rows, width and number types."""

    starts: Offsets
    ends: Offsets
    entries: Array  # int64 or uint64 ids, or without a table the vectors themselves
    weights: Array | None = None  # a number for each entry or, with an operator, a vector
    # [rows, width]: sums that go on entry by entry, as if never interrupted. No segment may then be empty.
    carried: Array | None = None
    decay: Decay | None = None  # only in a call of one slot

    def rows(self, some: slice) -> "Segments":
        decay = self.decay and self.decay._replace(
            anchors=self.decay.anchors[some], scales=self.decay.scales[some]
        )
        return Segments(self.starts[some], self.ends[some], self.entries, self.weights, decay=decay)


@dataclass(frozen=True)
class Pooled:
    results: dict[str, Array]  # by reducer: [slots, rows, width]
    counts: Positions  # entries pooled: [slots, rows]
    unknown: Positions  # ids that the table lacks: [slots, rows]


class Compared(NamedTuple):
    """For each segment, in float64 on the host. No sum is multiplied by the decay's scale."""

    largest_cosine: Array  # -1 where nothing was compared
    cosines: Array  # their weighted sum
    weights: Array  # the sum of their sizes
    matches: Array  # the sum of the weights of the entries that equal the target


class Operand(NamedTuple):
    values: Array  # a matrix
    rows: Array | None = None  # int64: which of its rows to take, if not each in turn

    @property
    def length(self) -> int:
        return len(self.values if self.rows is None else self.rows)


class Pooler(Protocol):
    def pool(self, reduction: Reduction, slots: Sequence[Segments], resident: bool = False) -> Pooled:
        """`resident` leaves the results on the device."""

    def rows(self, ids: Array) -> Positions:
        """The table's row for each id, or UNKNOWN or PADDING. Both are on the host."""

    def by_row(self) -> "Pooler":
        """One that shares this one's vectors, and whose ids are rows. A negative one is unknown."""

    def compare(self, slot: Segments, targets: Positions) -> Compared:
        """Entries and targets are rows, and nothing is compared with a negative target.

        A negative entry is a vector of zeros, and so is every entry where there is no table.
        """


class Backend(Protocol):
    """Any number of threads may call it at once."""

    device: str
    model: str
    threads: int  # of the host's, that one call may use
    xp: ModuleType  # NumPy or CuPy, for indices and float64. CuPy flushes subnormal float32 to zero.

    def active(self) -> AbstractContextManager[object]:
        """A thread that touches arrays on the device does so inside this."""

    def to_device(self, array: Array) -> Array: ...

    def to_host(self, array: Array) -> Array: ...

    def where_true(self, mask: Array) -> Array:
        """`np.flatnonzero`, on the device."""

    def sort(self, values: Array) -> None:
        """int64, in place, on the device."""

    def pooler(self, table: EmbeddingTable | None) -> Pooler:
        """Makes `table` ready for lookups on this device. Its keys, if any, are integers."""

    def key_finder(self, table: EmbeddingTable) -> Callable[[Array], Array]:
        """What turns ids on the device into rows of a table with integer keys, UNKNOWN or PADDING."""

    def combine(self, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
        """`left OPERATOR right`, value by value, on the device.

        Beside add, sub, mul and div, `equal` gives 1 or 0, and `gate` gives left unless right is 0, else 0.
        A right of width 1 serves every column. Where its row is negative, left is copied.
        """


class Gpu(Backend, Protocol):
    """An allocation beyond its budget raises `GpuMemoryError`."""

    budget: int

    def free_bytes(self) -> int: ...

    def free_memory(self) -> None:
        """Gives back the buffers that are kept for reuse."""
