"""A `Backend` decodes and computes on one device. This base class has all that the devices share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from seqfeat.backends.adding import RowAdder, SortingAdder
from seqfeat.backends.grouping import Groups, sort_by_key
from seqfeat.backends.ids import Hashing
from seqfeat.backends.reduction import Operand, Pooled, Pooler, Tally
from seqfeat.data.arrays import Array, Positions, Texts, where_true
from seqfeat.data.batch import Batch
from seqfeat.data.coded import CodedTexts
from seqfeat.data.ragged import Ragged, Values
from seqfeat.data.span import Encoded
from seqfeat.data.table import EmbeddingTable
from seqfeat.inputs.bound import SequenceColumn

Moved = TypeVar("Moved", Array, Ragged[Any], Values)


class Decoded(NamedTuple):
    """This is a column that a GPU has decoded, with the name that the report gives its decoder."""

    ragged: Ragged[Any]
    decoder: str


class Backend(ABC):
    """A back end is one device, which any number of threads may use at once."""

    device: str
    model: str
    threads = 1  # of the host, that one call may use
    xp: ModuleType = np  # NumPy or CuPy, for indices and float64. CuPy flushes subnormal float32 to zero.

    @property
    def array_device(self) -> str:
        """Return where this back end keeps its arrays, which is "cpu" for an offloaded run too."""
        return "cpu" if self.xp is np else self.device

    @property
    def alone(self) -> "Backend":
        """Return the same device with all the run's threads, for work during which no chunks run."""
        return self

    def decode(
        self, fetched: Sequence[Encoded], inputs: Sequence[SequenceColumn], position: int, threads: int
    ) -> Batch:
        """Turn fetched rows into a batch that has `inputs` on the device.

        The host decodes the kept columns, and any input that the device does not decode itself.
        """
        decoded = self.decode_pages(fetched, inputs)
        others = [each for each in inputs if each not in decoded]
        done = {each.column.stored for each in decoded}.difference(each.column.stored for each in others)
        arrow = pa.Table.from_batches([each.to_arrow(threads, without=done) for each in fetched])
        columns: dict[Hashable, Values] = {each: each.decode(arrow) for each in others}
        if self.array_device != "cpu":
            wanted = [each for each in others if not each.on_host]
            columns.update(zip(wanted, move([columns[each] for each in wanted], self.upload), strict=True))
        columns.update((each, own.ragged) for each, own in decoded.items())
        decoders = {each.name: own.decoder for each, own in decoded.items()} | {
            each.name: "host" for each in others
        }
        return Batch(arrow, position, self.array_device, columns, list(decoders.items()))

    def decode_pages(
        self, fetched: Sequence[Encoded], inputs: Sequence[SequenceColumn]
    ) -> Mapping[SequenceColumn, Decoded]:
        """Return those of `inputs` that the device can decode from Parquet pages without the host."""
        return {}

    def to_device(self, values: Moved) -> Moved:
        """Return an array or a ragged column on the device. Any thread may use the copy at once."""
        return move([values], lambda arrays: list(map(self._copy_to_device, arrays)))[0]

    def to_host(self, values: Moved) -> Moved:
        """Return an array or a ragged column in the host's ordinary memory."""
        return move([values], lambda arrays: list(map(self._copy_to_host, arrays)))[0]

    def upload(self, arrays: Sequence[Array]) -> list[Array]:
        """Copy a chunk's arrays to the device together, for use inside the current `active` block."""
        return list(map(self._copy_to_device, arrays))

    def download(self, arrays: Sequence[Array]) -> list[Array]:
        """Copy a chunk's arrays to the host together, into buffers that are reused once they are dropped."""
        return list(map(self._copy_to_host, arrays))

    def cast(self, matrix: Array, dtype: str) -> Array:
        """Convert a matrix to `dtype`. Unlike CuPy's `astype`, this rounds once and keeps subnormals."""
        if matrix.dtype == dtype or "int" in dtype:
            return matrix.astype(dtype, copy=False)
        ones = self.xp.ones((len(matrix), 1), matrix.dtype)
        return self.combine("mul", Operand(matrix), Operand(ones), dtype)

    def group_by(
        self, keys: Array, count: int, order: Positions | None = None, skip_empty: bool = False
    ) -> Groups:
        """Group positions by their int64 keys, from 0 to `count` - 1. A negative key is in no group.

        The members of a group stay in their order, or in `order`, which may also leave positions out.
        """
        in_order, order = sort_by_key(self, keys, count, order)
        if skip_empty:
            is_first = in_order >= 0
            is_first[1:] &= in_order[1:] != in_order[:-1]
            starts = where_true(is_first)
            return Groups(order, np.concatenate([starts, self.xp.full(1, len(order))]), in_order[starts])
        offsets = self.empty((count + 1,), np.int64)

        def find_offsets(step: slice) -> None:
            offsets[step] = np.searchsorted(in_order, self.xp.arange(step.start, step.stop))

        self.in_steps(count + 1, find_offsets)
        return Groups(order, offsets)

    def compile_ahead(self) -> None:  # noqa: B027
        """Compile the kernels that nearly every large job needs on this device, if they are not cached."""

    def row_adder(self, sums: Array) -> RowAdder:
        """Return what adds vectors to the rows of `sums`, which is a float64 matrix on the device."""
        return SortingAdder(self, sums)

    def take(self, values: Array, order: Positions) -> Array:
        """Return `values[order]`."""
        return values[order]

    def in_steps(self, count: int, work: Callable[[slice], object]) -> None:
        """Call `work` for slices that cover `count` items, as the device does best. A GPU takes one slice."""
        work(slice(0, count))

    @abstractmethod
    def active(self) -> AbstractContextManager[object]:
        """Return the context in which a thread may use the device's arrays. Leaving it waits for the work."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """Allocate an array on the device."""

    @abstractmethod
    def sort(self, values: Array) -> Array:
        """Sort int64 values on the device. The given array may be overwritten."""

    @abstractmethod
    def pooler(self, table: EmbeddingTable | None) -> Pooler:
        """Make `table` ready for lookups on the device. Its keys, if it has any, are integers."""

    @abstractmethod
    def tally(self, pooled: Pooled) -> Tally:
        """Sum up a reduction's counts on the device, so that only the totals travel."""

    @abstractmethod
    def key_finder(self, table: EmbeddingTable) -> Callable[[Array], Array]:
        """Return a function that turns integer keys on the device into table rows, UNKNOWN or PADDING."""

    @abstractmethod
    def hashed(self, ids: Array, hashing: Hashing) -> Array:
        """Turn integer ids on the device into table rows or PADDING."""

    @abstractmethod
    def combine(self, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
        """Compute `left OPERATOR right`, value by value, on the device.

        Beside add, sub, mul and div, `equal` returns 1 or 0, and `gate` returns left unless right is 0.
        `log_ratio` is ln(left + 1) - ln(right + 1).
        A right of width 1 serves every column. Where its row is negative, left is copied.
        `dot` and `cosine` return a single column, with 0 where right's row is negative.
        """

    def _copy_to_device(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def _copy_to_host(self, array: Array) -> Array:
        return array


class Gpu(Backend):
    """A GPU is a back end with a memory budget. An allocation beyond it raises `GpuMemoryError`."""

    budget: int

    @abstractmethod
    def wait(self) -> None:
        """Wait for the calling thread's queued work, so that other threads may use its arrays."""

    @abstractmethod
    def free_bytes(self) -> int:
        """Return how much of the budget is left."""

    @abstractmethod
    def free_memory(self) -> None:
        """Release the buffers that are kept for reuse."""


def move(columns: Sequence[Moved], copy: Callable[[list[Array]], list[Array]]) -> list[Moved]:
    """Return the columns after one call of `copy` with all their arrays. Strings and Arrow do not move."""

    def is_array(part: object) -> bool:
        return part is not None and not isinstance(part, Texts | pa.Array)

    def copied(part: Any, copies: Iterator[Array]) -> Any:
        if isinstance(part, CodedTexts):
            return CodedTexts(part.dictionary, next(copies))
        return next(copies) if is_array(part) else part

    parts: list[list[Any]] = [
        [each.offsets, each.entries, each.valid] if isinstance(each, Ragged) else [each] for each in columns
    ]
    arrays = (part for own in parts for part in own if is_array(part))
    copies = iter(copy([part.codes if isinstance(part, CodedTexts) else part for part in arrays]))
    parts = [[copied(part, copies) for part in own] for own in parts]
    moved: list[Any] = [Ragged(*own) if len(own) > 1 else own[0] for own in parts]
    return moved
