"""This module lays out what the pooling and comparing kernels are told. Both back ends read its records."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from seqfeat.backends.ids import IdRule
from seqfeat.backends.reduction import (
    PIECE,
    TOTALS,
    Blend,
    Pooled,
    Reduction,
    Segments,
    result_names,
    work_type,
)
from seqfeat.data.arrays import Array, contiguous, type_name
from seqfeat.data.table import EmbeddingTable
from seqfeat.frozen import Frozen
from seqfeat.options.pool import REDUCERS


def record(integers: str, floats: str = "") -> np.dtype[Any]:
    return np.dtype([(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()])


# kernels/pool/launch.cuh declares the same fields in the same order, and says what each means.
SLOT = record(
    "ids values weights entry_count lowest_id id_count lowest_row foreign_bits has_padding padding_id"
)
LAUNCH = record(
    "slots starts ends carried times anchors scales into_result into_total results counts unknown "
    "rows segments width stride unknown_as_zero has_pad_value",
    floats="empty pad_value half_lives_per_tick result_own result_theirs total_own total_theirs",
)

# kernels/compare/comparison.cuh declares the same fields in the same order, and says what each means.
COMPARISON = record(
    "values entries weights times starts ends anchors targets offsets results found "
    "segments width entry_count bins",
    floats="half_lives_per_tick",
)
_LONGEST_CARRIED = 1 << 30


class KernelConfig(Frozen):
    """A config holds the choices that are compiled into a kernel."""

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
    blended: bool

    @property
    def wide_type(self) -> str:
        """Return the type that pieces add up in."""
        return "int64" if self.sum_type == "int64" else "float64"

    @property
    def piece(self) -> int:
        """Return the length of a piece. A carried sum is never cut, or its bits would depend on chunks."""
        return _LONGEST_CARRIED if self.carried else PIECE

    def plane(self, reducer: str) -> int:
        """Return where `reducer` lies in the results, or -1 if it is not wanted."""
        return self.reducers.index(reducer) if reducer in self.reducers else -1


class PoolLaunch:
    """A launch checks the types and shapes of some slots, because the kernel itself checks nothing.

    It reads no array's values. The back end checks the segments' bounds where they are.
    """

    def __init__(
        self,
        reduction: Reduction,
        slots: Sequence[Segments],
        table: EmbeddingTable | None,
        cast: Callable[[Array, str], Array] = contiguous,
    ) -> None:
        self.reduction, self.table, first = reduction, table, slots[0]
        vectors, weights = first.entries if table is None else table.values, first.weights
        weight_type = [] if weights is None else [weights.dtype.name]
        value_type = table.value_type if table else type_name(vectors.dtype)
        self.config = KernelConfig(
            value_type=value_type,
            sum_type=work_type(value_type, reduction.result_type, *weight_type),
            result_type=reduction.result_type,
            reducers=tuple(name for name in REDUCERS if name in reduction.reducers),
            weighted=weights is not None and reduction.operator is None,
            cvm=reduction.cvm,
            operator=None if weights is None else reduction.operator,
            vector_weights=weights is not None and weights.ndim == 2,
            carried=first.carried is not None,
            decayed=first.decay is not None,
            blended=first.blend is not None,
        )
        self.stride: int = vectors.shape[1]
        self.width = (table.width if table else self.stride) - reduction.first_column
        self.value_bytes = vectors.dtype.itemsize
        self.slots, self.rows = slots, len(first.starts)
        self._names = result_names(self.config.reducers, first.blend)
        self.result_shape = (len(self._names), len(slots), self.rows, self.width)
        self.counts_shape = (2, len(slots), self.rows)  # the entries pooled, then the unknown ids
        self._check(vectors)

        self.entries = [contiguous(slot.entries) for slot in slots]
        sum_type = self.config.sum_type
        self.weights = [cast(slot.weights, sum_type) for slot in slots if slot.weights is not None]
        self.carried = [contiguous(slot.carried, sum_type) for slot in slots if slot.carried is not None]
        self.decay = [contiguous(array) for slot in slots if slot.decay for array in slot.decay[:3]]
        self._blend = (first.blend or Blend()).map(contiguous)
        self.blended = [term.values for term in self._blend if term]

    def _check(self, vectors: Array) -> None:
        """Raise unless every slot has the types and shapes that the kernel reads."""
        types = (vectors.dtype,) if self.table is None else (np.int64, np.uint64)
        shape = vectors.shape[1:] if self.table is None else ()
        has_weights = self.slots[0].weights is not None
        weight_shape = (self.width,) if self.config.operator and self.config.vector_weights else ()
        for slot in self.slots:
            if slot.entries.dtype not in types or slot.entries.shape[1:] != shape:
                raise TypeError("the slots' entries differ from what the kernel reads")
            if not slot.starts.shape == slot.ends.shape == (self.rows,):
                raise ValueError("the slots differ in their number of rows")
            wanted = (len(slot.entries), *weight_shape) if has_weights else None
            if getattr(slot.weights, "shape", None) != wanted:
                raise ValueError("the weights are not parallel to the entries")
            is_one_sum = self.config.reducers == ("sum",) and len(self.slots) == 1
            if slot.carried is not None and not (is_one_sum and slot.carried.shape == self.result_shape[2:]):
                raise ValueError("only one slot's sums can be carried, one for each segment")
            if slot.decay and len(self.slots) > 1:
                raise ValueError("only one slot can decay")
            check_decay(slot)
            if slot.blend:
                self._check_blend(slot.blend)
        if self.table and self.table.quantized and self.reduction.first_column:
            raise ValueError("packed rows are read from their first column")
        if self.width < 1 + self.config.cvm:
            raise ValueError("the vectors are too narrow")

    def _check_blend(self, blend: Blend) -> None:
        config = self.config
        is_plain = len(self.slots) == len(config.reducers) == 1 and not config.cvm
        if not is_plain or not config.value_type == config.sum_type == config.result_type != "int64":
            raise ValueError(
                "only one result can be blended, and only if all its numbers have one float type"
            )
        for term in filter(None, blend):
            if term.values.dtype != config.sum_type or term.values.shape != (self.rows, self.width):
                raise TypeError("the blend's matrices differ from what the kernel reads")

    def check_bounds(self, any_outside: bool, any_long: bool) -> None:
        """Raise if the back end found a segment outside its entries, or a carried one longer than a piece."""
        if any_outside:
            raise ValueError("a segment lies outside its entries")
        if any_long and self.config.carried:
            raise ValueError("a carried segment is too long")

    def slot_records(self, address: Callable[[Array], int], table_address: int) -> Array:
        """Return a `SLOT` for each slot. `address` says where the kernel finds an array."""
        skipped_bytes = self.reduction.first_column * self.value_bytes
        records = []
        for index, entries in enumerate(self.entries):
            ids, values = (0, address(entries)) if self.table is None else (address(entries), table_address)
            weights = address(self.weights[index]) if self.weights else 0
            rule = IdRule.of(self.table, entries) if self.table else IdRule()
            records.append((ids, values + skipped_bytes, weights, len(entries), *rule))
        return np.array(records, SLOT)

    def record(
        self,
        address: Callable[[Array], int],
        slots: Array,
        starts: Array,
        ends: Array,
        results: Array,
        counts: Array,
    ) -> Array:
        """Return the `LAUNCH` record. The caller keeps the arrays alive until the kernel has run."""
        reduction, decay = self.reduction, self.slots[0].decay
        launch = (
            *map(address, (slots, starts, ends)),
            address(self.carried[0]) if self.carried else 0,
            *(map(address, self.decay) if decay else (0, 0, 0)),
            *(address(term.values) if term else 0 for term in self._blend),
            *(address(results), address(counts), address(counts) + starts.nbytes),
            *(self.rows, starts.size, self.width, self.stride),
            *(reduction.unknown_as_zero, reduction.pad_value is not None),
            *(reduction.empty, reduction.pad_value or 0.0, decay.half_lives_per_tick if decay else 0.0),
            *(factor for term in self._blend for factor in (term[:2] if term else (0.0, 0.0))),
        )
        return np.array([launch], LAUNCH)

    def pooled(self, results: Array, counts: Array) -> Pooled:
        return Pooled(dict(zip(self._names, results, strict=True)), *counts)


def check_decay(slot: Segments) -> None:
    """Raise unless a slot's decay, if it has one, has the types and lengths that a kernel reads."""
    if not slot.decay:
        return
    wanted = [(np.int64, len(slot.entries)), (np.int64, len(slot.starts)), (np.float64, len(slot.starts))]
    if [(array.dtype, *array.shape) for array in slot.decay[:3]] != wanted:
        raise TypeError("the decay's arrays differ from what the kernel reads")


class ComparisonConfig(NamedTuple):
    """This holds the choices that are compiled into a comparing kernel."""

    value_type: str | None  # None where only matches are wanted
    weight_type: str | None
    decayed: bool


class Comparison:
    """A comparison checks and lays out its arrays, because the kernel itself checks nothing."""

    def __init__(
        self,
        slot: Segments,
        targets: Array,
        table: EmbeddingTable | None,
        bins: int = 0,
        offsets: Array | None = None,
    ) -> None:
        """With `offsets`, this is a search, and they say how many entries each segment is to give."""
        self.width, self._bins = table.width if table else 0, bins
        self.config = ComparisonConfig(
            table.value_type if table else None,
            None if slot.weights is None else slot.weights.dtype.name,
            slot.decay is not None,
        )
        self.starts, self.ends = contiguous(slot.starts, np.int64), contiguous(slot.ends, np.int64)
        targets = contiguous(targets, np.int64)
        times, anchors, _, self._rate = slot.decay or (None, None, None, 0.0)
        self._entry_count = len(slot.entries)
        arrays = [slot.entries, slot.weights, times, self.starts, self.ends, anchors, targets, offsets]
        self.arrays = [None if array is None else contiguous(array) for array in arrays]
        self.result_shape = (TOTALS + bins, len(targets))

        check_decay(slot)
        if slot.entries.dtype != np.int64 or self.config.weight_type not in (None, "float32", "float64"):
            raise TypeError("the entries or weights differ from what the kernel reads")
        if slot.weights is not None and slot.weights.shape != slot.entries.shape:
            raise ValueError("the weights are not parallel to the entries")
        is_outside = (self.starts < 0) | (self.starts > self.ends) | (self.ends > self._entry_count)
        if is_outside.shape != targets.shape or is_outside.any():
            raise ValueError("a segment lies outside its entries")
        if table and targets.max(initial=-1) >= len(table.values):
            raise ValueError("a target lies outside the table")
        if offsets is not None:
            wanted, room = np.diff(offsets), (self.ends - self.starts) * (targets >= 0)
            if offsets.dtype != np.int64 or offsets[0] or ((wanted < 0) | (wanted > room)).any():
                raise ValueError("a segment cannot give that many entries")

    def record(
        self, address: Callable[[Array], int], table_address: int, results: Array, found: Array | None = None
    ) -> Array:
        """Return the `COMPARISON` record. `address` says where the kernel finds an array."""
        addresses = [0 if array is None else address(array) for array in (*self.arrays, results, found)]
        sizes = (self.result_shape[1], self.width, self._entry_count, self._bins)
        return np.array([(table_address, *addresses, *sizes, self._rate)], COMPARISON)
