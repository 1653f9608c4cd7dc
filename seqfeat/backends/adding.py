"""A `RowAdder` adds vectors to a matrix's rows one by one, so that no bit depends on chunks or threads."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

from seqfeat import TYPE_CHECKING
from seqfeat.backends.grouping import Groups
from seqfeat.backends.reduction import Reduction
from seqfeat.data.arrays import Array
from seqfeat.data.table import EmbeddingTable

if TYPE_CHECKING:
    from seqfeat.backends.base import Backend


class RowAdder(Protocol):
    """An adder takes a chunk in two steps, of which only the second must be in the input's order."""

    def prepare(self, rows: Array, vectors: Array) -> Any:
        """Return what to add, given the row of each vector. One whose row is negative is left out."""

    def add(self, prepared: Any) -> Callable[[], None] | None:
        """Add a chunk, or else take its turn and return what adds it. The caller must then call that."""


class SortingAdder:
    """This adder makes a segment of each row's vectors, which goes on from the row's sum so far."""

    def __init__(self, backend: "Backend", sums: Array) -> None:
        self._backend, self._sums = backend, sums

    def prepare(self, rows: Array, vectors: Array) -> tuple[Groups, Array]:
        return self._backend.group_by(rows, len(self._sums), skip_empty=True), vectors

    def add(self, prepared: tuple[Groups, Array]) -> None:
        groups, vectors = prepared
        slot = replace(groups.segments(), carried=self._sums.take(groups.keys, axis=0))
        pooler = self._backend.pooler(EmbeddingTable("gradients", vectors))
        self._sums[groups.keys] = pooler.pool(Reduction(("sum",), "float64"), [slot]).results["sum"][0]
