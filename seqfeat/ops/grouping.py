"""Sorting that turns a scatter into segments, so that no two threads ever add to one sum."""

from typing import NamedTuple

from seqfeat.backends.interface import Backend, Reduction, Segments
from seqfeat.data.arrays import Array, Positions
from seqfeat.data.table import EmbeddingTable


def stable_sort(backend: Backend, keys: Array, bound: int) -> tuple[Array, Array]:
    """The int64 keys, which are below `bound`, in order; and where each came from."""
    # Sorting keys and places as one number is stable, and several times faster than a stable argsort.
    bits = len(keys).bit_length()
    if bound.bit_length() + bits > 63:
        raise MemoryError
    packed = keys << bits
    packed |= backend.xp.arange(len(keys))
    backend.sort(packed)
    order = packed & ((1 << bits) - 1)
    packed >>= bits
    return packed, order


class Groups(NamedTuple):
    """Group `g` is `order[offsets[g]:offsets[g + 1]]`, in the order that its members came in."""

    order: Array  # on the device
    offsets: Positions  # on the host

    @classmethod
    def of(cls, backend: Backend, keys: Array, count: int) -> "Groups":
        """One for each key from 0 to `count` - 1."""
        in_order, order = stable_sort(backend, keys, count)
        offsets = backend.xp.searchsorted(in_order, backend.xp.arange(count + 1))
        return cls(order, backend.to_host(offsets))

    @property
    def sizes(self) -> Positions:
        return self.offsets[1:] - self.offsets[:-1]

    def sums(self, backend: Backend, values: Array) -> Array:
        """Of a matrix with a row for each member."""
        slot = Segments(self.offsets[:-1], self.offsets[1:], self.order)
        pooler = backend.pooler(EmbeddingTable("members", values))
        sums: Array = pooler.pool(Reduction(("sum",), values.dtype.name), [slot], resident=True).results[
            "sum"
        ][0]
        return sums
