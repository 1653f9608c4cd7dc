"""Starts CUDA."""

import cupy
from cupy.cuda import runtime

from seqfeat.backends.cuda.card import card
from seqfeat.backends.cuda.compiler import nvrtc_version
from seqfeat.backends.cuda.pool import CudaPooler
from seqfeat.errors import SeqfeatError
from seqfeat.table import Table


class CudaBackend:
    def __init__(self, number: int) -> None:
        count = device_count()
        if number >= count:
            raise SeqfeatError(f"this machine has only {count} visible GPU(s), numbered from 0")
        self._card = card(number)
        self.device, self.model = f"cuda:{number}", self._card.model

    def pooler(self, table: Table | None) -> CudaPooler:
        return CudaPooler(self._card, table)


def device_count() -> int:
    return int(runtime.getDeviceCount())


def versions() -> dict[str, str]:
    return {"CuPy": cupy.__version__, "NVRTC": nvrtc_version()}
