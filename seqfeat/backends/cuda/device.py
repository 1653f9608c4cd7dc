"""One GPU: its memory, its channels and its loaded kernels."""

import functools
import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import DTypeLike

from seqfeat.backends.cuda.compiler import Definitions, load_module
from seqfeat.backends.cuda.transfer import Channels, address_of
from seqfeat.backends.cuda.tuning import Grid
from seqfeat.data.arrays import BFLOAT16, Array, allocate, contiguous, is_on_host
from seqfeat.errors import GpuMemoryError, SeqfeatError
from seqfeat.jit.cache import Loaded

Kernels = Callable[[str], cupy.cuda.Function]  # a compiled source's, by name
_OUT_OF_MEMORY = 2  # the status, in both the runtime and the driver


class CudaDevice:
    def __init__(self, number: int, limit: int | None) -> None:
        """With a `limit` it has a pool of its own, so that a caller's CuPy arrays are not held to it."""
        properties = runtime.getDeviceProperties(number)
        self.number = number
        self.model: str = properties["name"].decode()
        self.channels = Channels(number)
        self._architecture = properties["major"] * 10 + properties["minor"]
        self._modules: Loaded[Kernels] = Loaded()
        self._limit = limit
        self._pool = cupy.cuda.MemoryPool() if limit else cupy.get_default_memory_pool()
        if limit:
            with cupy.cuda.Device(number):
                self._pool.set_limit(size=limit)

    def free_bytes(self) -> int:
        with self.active():
            on_card = int(runtime.memGetInfo()[0] + self._pool.free_bytes())
            return min(on_card, self._limit - int(self._pool.used_bytes())) if self._limit else on_card

    def free_memory(self) -> None:
        gc.collect()  # the traceback of a failed allocation holds arrays
        with self.active():
            self.channels.free_idle()
            self._pool.free_all_blocks()

    def kernels(self, source: str, definitions: Definitions) -> Kernels:
        def load() -> Kernels:
            with cupy.cuda.Device(self.number):
                return functools.cache(load_module(source, definitions, self._architecture).get_function)

        return self._modules.get((source, *definitions.items()), load)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        with self.active():
            resident: Array = cupy.empty(shape, np.uint16 if dtype == BFLOAT16 else dtype)
        return resident

    def to_device(self, array: Array) -> Array:
        """bfloat16, which CuPy lacks, arrives as uint16."""
        with self.active():
            array = contiguous(array)
            if not is_on_host(array):
                load_bytes = math.gcd(16, math.prod(array.shape[1:]) * array.itemsize)
                return array.copy() if address_of(array) % load_bytes else array
            resident = self.empty(array.shape, array.dtype)
            self.channels.upload(array, address_of(resident))
            return resident

    def to_host(self, array: Array) -> Array:
        if is_on_host(array):
            return array
        with self.active():
            resident, fetched = contiguous(array), allocate(array.shape, array.dtype)
            self.channels.download(address_of(resident), fetched)
        return fetched

    @contextmanager
    def active(self) -> Iterator[None]:
        allocator = cupy.cuda.using_allocator(self._pool.malloc) if self._limit else nullcontext()
        try:
            with cupy.cuda.Device(self.number), cupy.cuda.Stream.null, allocator:
                yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise self._out_of_memory(error) from error
        except (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
            if error.status == _OUT_OF_MEMORY:
                raise self._out_of_memory(error) from error
            raise SeqfeatError(
                f"cuda:{self.number} ({self.model}) failed with {error}. --device cpu runs without it."
            ) from error

    def _out_of_memory(self, error: Exception) -> GpuMemoryError:
        remedy = (
            "Raise --gpu-memory, or use --device cpu." if self._limit else "--device cpu runs without it."
        )
        return GpuMemoryError(f"cuda:{self.number} ({self.model}) is out of memory: {error} {remedy}")


@functools.cache
def cuda_device(number: int, limit: int | None) -> CudaDevice:
    return CudaDevice(number, limit)


def launch(
    stream: cupy.cuda.Stream,
    kernel: cupy.cuda.Function,
    layout: tuple[Grid, Grid],
    arguments: Sequence[Any],
    shared_bytes: int = 0,
) -> None:
    """Arguments are addresses and counts, all passed as 64 bits, or one-record arrays, passed by value."""
    values = tuple(value if isinstance(value, np.ndarray) else np.int64(value) for value in arguments)
    kernel(*layout, values, shared_mem=shared_bytes, stream=stream)
