"""This back end keeps its arrays on the host, and runs a GPU's kernels on them a step at a time."""

from contextlib import AbstractContextManager

import numpy as np

from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.offload.budget import TransferBudget
from seqfeat.backends.offload.reduce import OffloadPooler
from seqfeat.backends.reduction import Operand
from seqfeat.data.arrays import Array, allocate
from seqfeat.data.table import EmbeddingTable


class OffloadBackend(CpuBackend):
    """Only pooling and combining go to the GPU. Decoding, sorting and finding keys stay on the host."""

    def __init__(self, steps: TransferBudget, all_threads: int, is_alone: bool = False) -> None:
        super().__init__(all_threads if is_alone else 1, all_threads)
        self._steps, self._gpu, self._is_alone = steps, steps.gpu, is_alone
        self.device, self.model = steps.gpu.device, steps.gpu.model

    @property
    def alone(self) -> "OffloadBackend":
        return OffloadBackend(self._steps, self._all_threads, is_alone=True)

    def active(self) -> AbstractContextManager[object]:
        return self._gpu.active()

    def pooler(self, table: EmbeddingTable | None) -> OffloadPooler:
        return OffloadPooler(self._steps, super().pooler(table), table, self._is_alone)

    def combine(self, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
        """Combine on the GPU, a few rows at a time."""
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
    """Return some rows of an operand, with no values but those that the rows read."""
    if operand.rows is None:
        return Operand(operand.values[some])
    rows = operand.rows[some]
    is_read = rows >= 0
    return Operand(operand.values[rows[is_read]], np.where(is_read, np.cumsum(is_read) - 1, -1))
