"""How much is on the card at once."""

import contextlib
import threading
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from seqfeat.backends.base import Gpu
from seqfeat.data.arrays import Positions
from seqfeat.errors import GpuMemoryError

AT_ONCE = 4
IN_BUDGET = 32  # so that those in flight, with their margins, take under half of it
MAX_BYTES = 32 << 20


class TransferBudget:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.turn = gpu, threading.Semaphore(AT_ONCE)
        self._bytes = min(MAX_BYTES, gpu.budget // IN_BUDGET)

    def spare_bytes(self) -> int:
        """What may stay on the card beside the steps."""
        return self.gpu.free_bytes() - self._bytes * IN_BUDGET // 2

    def run(self, work: Callable[[int], None]) -> None:
        """`work` is told the bytes of a step, and is done again with smaller ones if the card runs out."""
        for smaller in (1, 4):
            with contextlib.suppress(GpuMemoryError):
                return work(max(1, self._bytes // smaller))
            self.gpu.free_memory()
        return work(max(1, self._bytes // 16))


def runs(sizes: Positions, step: int) -> list[slice]:
    """Of neighbours that come to about `step`. One that is larger is on its own."""
    ends = np.cumsum(sizes)
    large = np.flatnonzero(sizes > step)
    cuts = {0, len(sizes), *(np.flatnonzero(np.diff(ends // step)) + 1).tolist(), *(large + 1).tolist()}
    return [slice(*pair) for pair in pairwise(sorted(cuts))]
