"""These records describe the one primitive that every operation is made of, a reduction over segments:

    out[r] = finish(reduce over k in [starts[r], ends[r]) of weights[k] * vector(entries[k]))

Its arrays may be given on the host or on the device, and its results stay on the device.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from seqfeat.data.arrays import Array, Offsets, Positions
from seqfeat.data.packed import PACKINGS
from seqfeat.frozen import Frozen
from seqfeat.options.pool import REDUCERS as REDUCERS

# Sums restart every PIECE entries from a segment's start, and the pieces add up in order in 64 bits. This
# bounds the rounding error and lets a GPU share out a long segment. Changing it changes the last bits.
PIECE = 256


def work_type(*types: str) -> str:
    """Return the type to compute in, for values and results of `types`."""
    if set(types) == {"int64"}:
        return "int64"
    return "float32" if set(types) <= {"float16", "bfloat16", "float32", *PACKINGS} else "float64"


TOTAL = "total"
# These operators of `Backend.combine` give one number for each pair of rows, and compute in float64.
PRODUCTS = ("dot", "cosine")
LOG_RATIO = "log_ratio"  # an operator that computes in float64 too
MAX_SLOTS = 65_535  # in one call of a pooler, because that is the most that a CUDA grid has along y and z


class Reduction(Frozen):
    """A reduction says what to compute for each segment, and in which type."""

    reducers: tuple[str, ...]
    result_type: str = "float32"
    empty: float = 0.0
    pad_value: float | None = None
    unknown_as_zero: bool = False
    cvm: bool = False  # take the logarithms of the sum's show and click counts
    first_column: int = 0  # columns before this one are never read
    # add, sub, mul or div: every reducer takes `vector OPERATOR weight`, and each entry counts as one.
    operator: str | None = None


def result_names(reducers: Sequence[str], blend: "Blend | None") -> list[str]:
    """Return the names of a reduction's results."""
    return [*reducers, *([TOTAL] if blend and blend.into_total else [])]


def combined_width(operator: str, left: "Operand") -> int:
    """Return the width of what `Backend.combine` gives."""
    return 1 if operator in PRODUCTS else int(left.values.shape[1])


class Decay(NamedTuple):
    """An entry's weight is halved for each half-life that its time lies before its segment's anchor.

    Means are then the same as if ages counted from any later time, and cannot underflow.
    """

    times: Array  # int64, parallel to the entries
    anchors: Positions  # for each segment
    scales: Array  # for each segment: what its sum is multiplied by
    half_lives_per_tick: float


class Term(NamedTuple):
    """A term mixes a result with a matrix of the same shape, as `own * result + theirs * values`."""

    own: float
    theirs: float
    values: Array


class Blend(NamedTuple):
    """A blend mixes one reducer's result with other matrices, while the kernel still has it in registers."""

    into_result: Term | None = None  # replaces the result, as a teleport does
    into_total: Term | None = None  # then gives a second result, called `TOTAL`

    def map(self, change: Callable[[Array], Array]) -> "Blend":
        return Blend(*(term and term._replace(values=change(term.values)) for term in self))


class Segments(Frozen):
    """Segments are ranges of one column's entries, which hold no nulls. They may overlap.

    One launch takes several columns, called slots, if they share their rows, width and number types.
    """

    starts: Offsets
    ends: Offsets
    entries: Array  # int64 or uint64 ids, or without a table the vectors themselves
    weights: Array | None = None  # a number for each entry or, with an operator, a vector
    # [rows, width]: sums that go on entry by entry, as if never interrupted. No segment may then be empty.
    carried: Array | None = None
    decay: Decay | None = None  # only in a call of one slot
    blend: Blend | None = None  # likewise, and only if all numbers have one float type

    def rows(self, some: slice) -> "Segments":
        """Return some of the segments, over the same entries."""
        decay = self.decay
        decay = decay and decay._replace(anchors=decay.anchors[some], scales=decay.scales[some])
        return Segments(self.starts[some], self.ends[some], self.entries, self.weights, decay=decay)


class Pooled(Frozen):
    """This is what a reduction returns, on the device."""

    results: dict[str, Array]  # by reducer: [slots, rows, width]
    counts: Positions  # entries pooled: [slots, rows]
    unknown: Positions  # ids that the table lacks: [slots, rows]


class Tally(NamedTuple):
    """A tally sums up each slot's counts over its rows. It is on the host."""

    pooled: Positions
    unknown: Positions
    empty_rows: Positions
    first_unknown_row: Positions  # the number of rows, if no id is unknown


TOTALS = 4  # the fields of a `Compared` before its histogram


class Compared(NamedTuple):
    """This compares each segment with its target, in float64 on the host, before any decay's scale."""

    largest_cosine: Array  # -1 where nothing was compared
    cosines: Array  # their weighted sum
    weights: Array  # the sum of their sizes
    matches: Array  # the sum of the weights of the entries that equal the target
    histogram: Array  # [bins, segments]: the sum of the weights of the entries in each bin of cosines

    @classmethod
    def of(cls, planes: Array) -> "Compared":
        return cls(planes[0], planes[1], planes[2], planes[3], planes[TOTALS:])


class Found(NamedTuple):
    """These are the entries that a search has found, on the host, laid end to end in their own order."""

    places: Positions  # in their segments
    cosines: Array


class Operand(NamedTuple):
    """An operand is one side of `Backend.combine`."""

    values: Array  # a matrix
    rows: Array | None = None  # int64: which of its rows to take, if not each in turn

    @property
    def length(self) -> int:
        return len(self.values if self.rows is None else self.rows)


class Pooler(Protocol):
    """A pooler reduces segments of ids in one table, or segments of vectors if it has no table."""

    def pool(self, reduction: Reduction, slots: Sequence[Segments]) -> Pooled:
        """Reduce every segment of every slot."""

    def rows(self, ids: Array) -> Positions:
        """Return the table's row for each id, or UNKNOWN or PADDING. Both are on the host."""

    def rows_on_device(self, ids: Array) -> Array:
        """Do what `rows` does, for ids that are on the device."""

    def by_row(self) -> "Pooler":
        """Return a pooler over the same vectors whose ids are rows, UNKNOWN or PADDING."""

    def top(self, slot: Segments, targets: Positions, offsets: Positions) -> Found:
        """Find each segment's entries with the largest cosines to its target, as many as `offsets` say.

        Ties go to the later entry, and NaN comes last. Entries and targets are row numbers, as in `compare`,
        but none may be negative where any entry is wanted.
        """

    def compare(self, slot: Segments, targets: Positions, bins: int = 0) -> Compared:
        """Compare each segment's entries with its target. Both are row numbers; bounds are on the host.

        Nothing is compared with a negative target. A negative entry is a vector of zeros, and so is every
        entry if there is no table.
        """
