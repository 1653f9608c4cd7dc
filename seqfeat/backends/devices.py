"""These functions choose and start a back end."""

import ctypes
import importlib.util
import sys
import threading
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from seqfeat import TYPE_CHECKING
from seqfeat.backends.base import Backend, Gpu
from seqfeat.backends.reduction import Reduction, Segments
from seqfeat.errors import SeqfeatError

if TYPE_CHECKING:
    from seqfeat.backends.cpu.backend import CpuBackend

# Vector values for each thread at which the devices draw level in benchmarks/crossover.py.
GPU_WORTHY_VALUES_PER_THREAD = 4e9
_VALUES_PER_PROBE = 128
_VALUES_PER_SORTED_EDGE = 200  # what sorting costs the CPU, on one thread

_DRIVER = "libcuda.so.1"


class Workload(NamedTuple):
    """A workload is what a GPU would take over from the CPU."""

    gathered: float = 0  # values of vectors
    sorted: float = 0  # edges
    probed: float = 0  # ids, among a table's keys


class NoGpuError(SeqfeatError):
    """This error means that CUDA did not start."""


def driver_cuda_version() -> int | None:
    """Return the newest major version of CUDA that the NVIDIA driver runs, or None if there is no driver."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return None
    version = ctypes.c_int()
    return version.value // 1000 if driver.cuDriverGetVersion(ctypes.byref(version)) == 0 else None


def gpu_count() -> int:
    """Return the number of visible GPUs, without starting any."""
    if driver_cuda_version() is None:
        return 0
    driver, count = ctypes.CDLL(_DRIVER), ctypes.c_int()
    return count.value if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


def install_command(cuda_version: int) -> str:
    """Return the command that installs what the `cuda12` or `cuda13` extra brings."""
    major = 13 if cuda_version >= 13 else 12
    packages = f"'cupy-cuda{major}x>=14,<15' 'cuda-toolkit[nvrtc,cudart]=={major}.*'"
    return f"{sys.executable} -m pip install {packages}"


def should_use_gpu(workloads: Iterable[Workload], threads: int) -> bool:
    """Return whether there is a GPU, and enough work to repay starting it."""
    per_thread = (
        (work.gathered + work.probed * _VALUES_PER_PROBE) / threads + work.sorted * _VALUES_PER_SORTED_EDGE
        for work in workloads
    )
    return driver_cuda_version() is not None and sum(per_thread) >= GPU_WORTHY_VALUES_PER_THREAD


def start_cpu(threads: int, all_threads: int | None = None) -> "CpuBackend":
    from seqfeat.backends.cpu.backend import CpuBackend

    return CpuBackend(threads, all_threads)


def start_cuda(device: str, memory: int | None = None) -> Gpu:
    """Start the back end of a GPU, or raise `NoGpuError` with the reason."""
    version = driver_cuda_version()
    if version is None:
        raise NoGpuError("no NVIDIA driver is installed")
    if version < 12:
        raise NoGpuError(f"the NVIDIA driver runs only CUDA {version}, and 12 or later is needed")
    if importlib.util.find_spec("cupy") is None:
        raise NoGpuError(f"CuPy is not installed (install it with: {install_command(version)})")
    number = int(device.partition(":")[2] or 0)
    threading.Thread(target=_create_context, args=(number,), daemon=True).start()
    try:
        from seqfeat.backends.cuda.backend import start

        return start(number, memory)
    except (ImportError, RuntimeError, SeqfeatError) as error:
        raise NoGpuError(" ".join(str(error).split())) from error


def require_cuda(device: str, memory: int | None = None) -> Gpu:
    try:
        return start_cuda(device, memory)
    except NoGpuError as error:
        raise SeqfeatError(f"cannot use a GPU: {error}. 'seqfeat doctor' says more.") from error


def self_test(backend: Backend) -> None:
    """Raise unless a kernel compiles, runs and returns the right sum."""
    slot = Segments(np.array([0]), np.array([2]), np.array([[1, 2], [30, 40]], np.float32))
    sums = backend.to_host(backend.pooler(None).pool(Reduction(("sum",)), [slot]).results["sum"])
    if sums.tolist() != [[[31, 42]]]:
        raise SeqfeatError(f"{backend.device} added [1, 2] and [30, 40] to {sums.tolist()}.")


def _create_context(number: int) -> None:
    """Start the driver while CuPy is being imported. CuPy reports any failure afterwards."""
    driver, device, context = ctypes.CDLL(_DRIVER), ctypes.c_int(), ctypes.c_void_p()
    if number < gpu_count():
        driver.cuDeviceGet(ctypes.byref(device), number)
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device)
