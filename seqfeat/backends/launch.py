"""What a pooling kernel is told, at compile time and at run time. Both back ends read the same records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqfeat.backends.ids import IdRule
from seqfeat.backends.interface import PIECE, Pooled, Reduction, Segments, work_type
from seqfeat.data.arrays import Array, Offsets, Positions, contiguous, type_name
from seqfeat.data.table import EmbeddingTable
from seqfeat.options.pool import REDUCERS


def record(integers: str, floats: str = "") -> np.dtype[Any]:
    return np.dtype([(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()])


# kernels/launch.cuh declares the same fields in the same order, and says what each means.
SLOT = record(
    "ids values weights entry_count lowest_id id_count lowest_row foreign_bits has_padding padding_id"
)
LAUNCH = record(
    "slots starts ends carried times anchors scales results counts unknown rows segments width stride "
    "unknown_as_zero has_pad_value",
    floats="empty pad_value half_lives_per_tick",
)

_LONGEST_CARRIED = 1 << 30


@dataclass(frozen=True)
class KernelConfig:
    """The choices that are compiled into a kernel."""

    value_type: str
    sum_type: str
    result_type: str
    reducers: tuple[str, ...]
    weighted: bool
    cvm: bool
    operator: str | None
    vector_weights: bool
    carried: bool
    decayed: bool

    @property
    def wide_type(self) -> str:
        """What pieces add up in."""
        return "int64" if self.sum_type == "int64" else "float64"

    @property
    def piece(self) -> int:
        """A carried sum is never cut: where the cuts fell would depend on the chunks."""
        return _LONGEST_CARRIED if self.carried else PIECE

    def plane(self, reducer: str) -> int:
        """Where `reducer` lies in the results, or -1 if it is not wanted."""
        return self.reducers.index(reducer) if reducer in self.reducers else -1


class PoolLaunch:
    """One call's slots, checked and laid out for a kernel, which itself checks nothing."""

    def __init__(self, reduction: Reduction, slots: Sequence[Segments], table: EmbeddingTable | None) -> None:
        self.reduction, self.table = reduction, table
        vectors = slots[0].entries if table is None else table.values
        weights, carried = slots[0].weights, slots[0].carried
        weight_type = [] if weights is None else [weights.dtype.name]
        self.variant = KernelConfig(
            value_type=type_name(vectors.dtype),
            sum_type=work_type(type_name(vectors.dtype), reduction.result_type, *weight_type),
            result_type=reduction.result_type,
            reducers=tuple(name for name in REDUCERS if name in reduction.reducers),
            weighted=weights is not None and reduction.operator is None,
            cvm=reduction.cvm,
            operator=None if weights is None else reduction.operator,
            vector_weights=weights is not None and weights.ndim == 2,
            carried=carried is not None,
            decayed=slots[0].decay is not None,
        )
        self.stride: int = vectors.shape[1]
        self.width = self.stride - reduction.first_column
        self.value_bytes = vectors.dtype.itemsize
        bounds = _stack([slot.starts for slot in slots] + [slot.ends for slot in slots])
        self.starts, self.ends = bounds[: len(slots)], bounds[len(slots) :]
        self.lengths = self.ends - self.starts
        self.entries = [contiguous(slot.entries) for slot in slots]
        sum_type = self.variant.sum_type
        self.weights = [contiguous(slot.weights, sum_type) for slot in slots if slot.weights is not None]
        self.carried = [contiguous(slot.carried, sum_type) for slot in slots if slot.carried is not None]
        self.decay = [contiguous(array) for slot in slots if slot.decay for array in slot.decay[:3]]
        self._rate = slots[0].decay.half_lives_per_tick if slots[0].decay else 0.0
        if self.decay:
            (slot,) = slots
            check_decay(slot)
        self._check(vectors, bounds)

    def _check(self, vectors: Array, bounds: Positions) -> None:
        sizes = [len(entries) for entries in self.entries]
        types = (vectors.dtype,) if self.table is None else (np.int64, np.uint64)
        shape = vectors.shape[1:] if self.table is None else ()
        if any(entries.dtype not in types or entries.shape[1:] != shape for entries in self.entries):
            raise TypeError("the slots' entries differ from what the kernel reads")
        each = (self.width,) if self.variant.operator and self.variant.vector_weights else ()
        if self.weights and [weights.shape for weights in self.weights] != [(size, *each) for size in sizes]:
            raise ValueError("the weights are not parallel to the entries")
        if self.carried and (
            self.result_shape != (1, 1, *self.carried[0].shape)
            or self.variant.reducers != ("sum",)
            or self.lengths.max(initial=0) > _LONGEST_CARRIED
        ):
            raise ValueError("only one slot's sums can be carried, one for each segment")
        # As unsigned, a negative number is huge.
        highest = bounds.view(np.uint64).max(axis=1, initial=0)
        if (highest > np.array(sizes * 2, np.uint64)).any() or self.lengths.min(initial=0) < 0:
            raise ValueError("a segment lies outside its entries")
        if self.width < 1 + self.variant.cvm:
            raise ValueError("the vectors are too narrow")

    @property
    def arrays(self) -> list[Array]:
        """What `describe` places, but for the slots' records."""
        return [self.starts, self.ends, *self.entries, *self.weights, *self.carried, *self.decay]

    @property
    def result_shape(self) -> tuple[int, ...]:
        return (len(self.variant.reducers), *self.starts.shape, self.width)

    @property
    def tally_shape(self) -> tuple[int, ...]:
        return (2, *self.starts.shape)

    def describe(self, place: Callable[[Array], int], table_address: int) -> Array:
        """The launch record. `place` puts an array where the kernel can read it, and gives its address."""
        skipped_bytes = self.reduction.first_column * self.value_bytes
        records = []
        for index, entries in enumerate(self.entries):
            ids, values = (0, place(entries)) if self.table is None else (place(entries), table_address)
            weights = place(self.weights[index]) if self.weights else 0
            rule = IdRule.of(self.table, entries) if self.table else IdRule()
            records.append((ids, values + skipped_bytes, weights, len(entries), *rule))
        # Held here because a CPU kernel reads them in place.
        self._slot_records = np.array(records, SLOT)
        launch = (
            place(self._slot_records),
            place(self.starts),
            place(self.ends),
            place(self.carried[0]) if self.carried else 0,
            *(map(place, self.decay) if self.decay else (0, 0, 0)),
            *(0, 0, 0),  # see direct_output
            self.starts.shape[1],
            self.starts.size,
            self.width,
            self.stride,
            self.reduction.unknown_as_zero,
            self.reduction.pad_value is not None,
            self.reduction.empty,
            self.reduction.pad_value or 0.0,
            self._rate,
        )
        return np.array([launch], LAUNCH)

    def direct_output(self, launch: Array, results: int, tallies: int) -> None:
        """Tells the launch record the addresses of `result_shape` and `tally_shape`."""
        launch["results"], launch["counts"], launch["unknown"] = (
            results,
            tallies,
            tallies + self.starts.nbytes,
        )

    def pooled(self, results: Array, tallies: Array) -> Pooled:
        return Pooled(dict(zip(self.variant.reducers, results, strict=True)), *tallies)


def check_decay(slot: Segments) -> None:
    wanted = [(np.int64, len(slot.entries)), (np.int64, len(slot.starts)), (np.float64, len(slot.starts))]
    if slot.decay and [(array.dtype, *array.shape) for array in slot.decay[:3]] != wanted:
        raise TypeError("the decay's arrays differ from what the kernel reads")


def _stack(rows: list[Offsets]) -> Positions:
    """`np.stack` gives up the interpreter lock for each row, and among many threads is slow to regain it."""
    if not all(
        row.flags.c_contiguous and (row.dtype, row.shape) == (rows[0].dtype, rows[0].shape) for row in rows
    ):
        return np.stack(rows, dtype=np.int64)
    joined = np.frombuffer(b"".join(row.data for row in rows), rows[0].dtype)
    return joined.reshape(len(rows), len(rows[0])).astype(np.int64, copy=False)
