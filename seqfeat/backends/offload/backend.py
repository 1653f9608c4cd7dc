"""The host's arrays with a GPU's kernels, as a back end."""

import contextlib
from collections.abc import Callable, Iterator
from types import ModuleType

import numpy as np

from seqfeat.backends.interface import Backend, Operand
from seqfeat.backends.offload.budget import TransferBudget
from seqfeat.backends.offload.reduce import OffloadPooler
from seqfeat.data.arrays import Array, allocate
from seqfeat.data.table import EmbeddingTable


class OffloadBackend:
    xp: ModuleType = np

    def __init__(self, steps: TransferBudget, host: Backend, is_alone: bool) -> None:
        """One that `is_alone` on the card may fill it for a call."""
        self._steps, self._gpu, self._host, self._is_alone = steps, steps.gpu, host, is_alone
        self.device, self.model, self.threads = steps.gpu.device, steps.gpu.model, host.threads

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with self._gpu.active(), self._host.active():
            yield

    def to_device(self, array: Array) -> Array:
        return self._host.to_device(array)

    def to_host(self, array: Array) -> Array:
        return array

    def where_true(self, mask: Array) -> Array:
        return self._host.where_true(mask)

    def sort(self, values: Array) -> None:
        self._host.sort(values)

    def key_finder(self, table: EmbeddingTable) -> Callable[[Array], Array]:
        return self._host.key_finder(table)

    def pooler(self, table: EmbeddingTable | None) -> OffloadPooler:
        return OffloadPooler(self._steps, self._host, table, self._is_alone)

    def combine(self, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
        results = allocate((left.length, left.values.shape[1]), result_type)

        def fill(step: int) -> None:
            rows = max(1, step // (8 + 3 * 8 * results.shape[1]))
            for some in (slice(start, start + rows) for start in range(0, len(results), rows)):
                with self._steps.turn:
                    operands = _taken(left, some), _taken(right, some)
                    results[some] = self._gpu.to_host(self._gpu.combine(operator, *operands, result_type))

        self._steps.run(fill)
        return results


def _taken(operand: Operand, some: slice) -> Operand:
    """With no values but those that it reads."""
    if operand.rows is None:
        return Operand(operand.values[some])
    rows = operand.rows[some]
    is_read = rows >= 0
    return Operand(operand.values[rows[is_read]], np.where(is_read, np.cumsum(is_read) - 1, -1))
