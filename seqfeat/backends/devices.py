"""These functions choose and start a back end."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from seqfeat import TYPE_CHECKING, driver
from seqfeat.backends.base import Backend, Gpu
from seqfeat.backends.reduction import Reduction, Segments
from seqfeat.data.span import GpuRequest
from seqfeat.errors import SeqfeatError

if TYPE_CHECKING:
    from seqfeat.backends.cpu.backend import CpuBackend

# Vector values for each thread at which the devices draw level in benchmarks/crossover.py.
GPU_WORTHY_VALUES_PER_THREAD = 2.5e9
_VALUES_PER_PROBE, _VALUES_PER_DECODED = 128, 48
_VALUES_PER_SORTED_EDGE = 200  # what reading and sorting cost the CPU, which more threads reduce little
_SHORT_TURN_SECONDS = 2e-4


class Workload(NamedTuple):
    """A workload is what a GPU would take over from the CPU."""

    gathered: float = 0  # values of vectors
    sorted: float = 0  # edges
    probed: float = 0  # ids, among a table's keys
    decoded: float = 0  # values in Parquet pages that the CPU decodes slowly


class NoGpuError(SeqfeatError):
    """This error means that CUDA did not start."""


def install_command() -> str:
    """Return the command that installs what the `cuda12` or `cuda13` extra brings."""
    major = max(12, driver.toolkit_version() or 12)
    packages = f"'cupy-cuda{major}x>=14,<15' 'cuda-toolkit[nvrtc,cudart]=={major}.*'"
    return f"{sys.executable} -m pip install {packages}"


def should_use_gpu(workloads: Iterable[Workload], threads: int) -> bool:
    """Return whether there is a GPU, and enough work to repay starting it."""
    per_thread = (
        (work.gathered + work.probed * _VALUES_PER_PROBE + work.decoded * _VALUES_PER_DECODED) / threads
        + work.sorted * _VALUES_PER_SORTED_EDGE
        for work in workloads
    )
    return driver.cuda_version() is not None and sum(per_thread) >= GPU_WORTHY_VALUES_PER_THREAD


def gpu_request(columns: Iterable[str]) -> GpuRequest:
    """Return the request for columns that a GPU will decode. The GPU need not have started."""
    from seqfeat.backends.cuda.pinned import shared_pool

    return GpuRequest(frozenset(columns), shared_pool().lend_unpinned)


def start_cpu(threads: int, all_threads: int | None = None) -> "CpuBackend":
    from seqfeat.backends.cpu.backend import CpuBackend

    return CpuBackend(threads, all_threads)


def start_cuda(device: str, memory: int | None = None) -> Gpu:
    """Start the back end of a GPU, or raise `NoGpuError` with the reason."""
    version = driver.cuda_version()
    if version is None:
        raise NoGpuError("no NVIDIA driver is installed")
    if version < 12:
        raise NoGpuError(f"the NVIDIA driver runs only CUDA {version}, and 12 or later is needed")
    if importlib.util.find_spec("cupy") is None:
        raise NoGpuError(f"CuPy is not installed (install it with: {install_command()})")
    driver.start_in_background(number := driver.gpu_number(device))
    try:
        with _short_turns():
            from seqfeat.backends.cuda.backend import start

        return start(number, memory)
    except (ImportError, RuntimeError, SeqfeatError) as error:
        raise NoGpuError(" ".join(str(error).split())) from error


@contextlib.contextmanager
def _short_turns() -> Iterator[None]:
    """Let other threads regain the interpreter lock quickly, so that a long import does not stall them."""
    usual = sys.getswitchinterval()
    if "cupy" not in sys.modules:
        sys.setswitchinterval(_SHORT_TURN_SECONDS)
    try:
        yield
    finally:
        if usual > _SHORT_TURN_SECONDS * 2:  # or else another thread is in here too, and will restore it
            sys.setswitchinterval(usual)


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
