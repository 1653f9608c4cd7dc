"""`Placement` chooses a device and starts it on a thread of its own, while the run plans and fetches."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future

from seqfeat import driver
from seqfeat.backends import devices
from seqfeat.backends.base import Backend, Gpu
from seqfeat.context import thread_pool, warn
from seqfeat.data.arrays import Array
from seqfeat.errors import DataError, GpuMemoryError, SeqfeatError, UsageError
from seqfeat.options.run import RunOptions
from seqfeat.plan.features import PlannedFeature
from seqfeat.plan.plan import Plan
from seqfeat.run.chain import FeatureChain
from seqfeat.run.report import Stopwatch

Planned = Sequence[PlannedFeature]
_ROOM_FOR_CHUNKS = 256 << 20  # or an eighth of a smaller budget
# Importing CuPy holds up planning, and so the first fetches. A plan that takes longer is waiting for files.
_SECONDS_FOR_PLANNING = 0.2


class Placement:
    """A placement puts a plan on a device. It takes GPU number `gpu` if the options name none."""

    def __init__(self, options: RunOptions, threads: int, clock: Stopwatch, gpu: int = 0) -> None:
        self._options, self.threads, self._clock = options, threads, clock
        self._name = options.device if ":" in options.device else f"cuda:{gpu}"
        self._thread, self._is_planned = thread_pool(1), threading.Event()
        self._gpu = self._thread.submit(self._start_gpu) if options.device.startswith("cuda") else None
        self._has_chosen = False

    def close(self) -> None:
        self._is_planned.set()
        self._thread.shutdown(wait=False, cancel_futures=True)

    def choose(self, plan: Plan) -> bool:
        """Return whether the job goes to a GPU. `auto` weighs the whole job, so that shards choose alike."""
        if (
            self._options.device == "auto"
            and not self._has_chosen
            and devices.should_use_gpu(plan.workloads(), self.threads)
        ):
            self._gpu = self._thread.submit(self._start_gpu)
        self._has_chosen = True
        return self.is_on_gpu

    @property
    def is_on_gpu(self) -> bool:
        return self._gpu is not None

    def planned(self) -> None:
        """Take note that planning is over, so that a GPU's start need no longer give way to it."""
        self._is_planned.set()

    def start(self, plan: Plan, planned: Planned, threads_per_chunk: int) -> Future[FeatureChain]:
        """Begin to start some of a plan's features, or none, and to put their tables on the device."""
        self.planned()
        start = functools.partial(self._start, plan, planned, threads_per_chunk)
        return self._thread.submit(contextvars.copy_context().run, start)

    def gpu_memory(self) -> int | None:
        """Return about how much the chosen GPU may hold, before it has started. It is None without one."""
        if self._options.gpu_memory or not self.is_on_gpu:
            return self._options.gpu_memory if self.is_on_gpu else None
        total = driver.total_memory(driver.gpu_number(self._name))
        return total and total - total // 8  # CUDA takes some

    @contextlib.contextmanager
    def pinning_ahead(self, pages: Iterable[Array], result_bytes: int) -> Iterator[None]:
        """Pin a chunk's buffers, and hold one for its results during the block, while CuPy is imported."""
        from seqfeat.backends.cuda.pinned import shared_pool

        buffers = [*pages, shared_pool().lend_unpinned(result_bytes)]
        if driver.use(driver.gpu_number(self._name)):
            for buffer in buffers:
                shared_pool().pin(buffer)
        yield

    def free_gpu_memory(self) -> None:
        if self._gpu:
            self._gpu.result().free_memory()

    def _start_gpu(self) -> Gpu:
        driver.start_in_background(driver.gpu_number(self._name))
        self._is_planned.wait(_SECONDS_FOR_PLANNING)
        with self._clock.stage("device"):
            return devices.require_cuda(self._name, self._options.gpu_memory)

    def _start(self, plan: Plan, planned: Planned, threads_per_chunk: int) -> FeatureChain:
        """Start on the chosen device. If `auto` chose a GPU that fails, start on the CPU and warn."""
        if self._gpu:
            try:
                return self._on_gpu(plan, planned, self._gpu.result())
            except (DataError, UsageError):
                raise
            except SeqfeatError as error:
                if self._options.device != "auto":
                    raise
                warn(f"ran on the CPU. {error}")
            self._gpu = None
            plan.leave_device()
        with self._clock.stage("device"):
            cpu = devices.start_cpu(threads_per_chunk, self.threads)
        return self._on(planned, cpu)

    def _on_gpu(self, plan: Plan, planned: Planned, gpu: Gpu) -> FeatureChain:
        """Try to hold the tables on the GPU. If they leave no room for chunks, offload them to the host."""
        if not plan.cache.is_offloaded:
            with contextlib.suppress(GpuMemoryError):
                features = self._on(planned, gpu)
                if gpu.free_bytes() >= min(_ROOM_FOR_CHUNKS, gpu.budget // 8):
                    return features
                del features
            plan.leave_device()
            gpu.free_memory()
            plan.cache.is_offloaded = True
        from seqfeat.backends.offload import OffloadBackend, TransferBudget

        return self._on(planned, OffloadBackend(TransferBudget(gpu), self.threads))

    def _on(self, planned: Planned, backend: Backend) -> FeatureChain:
        """Put the tables on a back end's device, and start the features there."""
        with backend.active():
            with self._clock.stage("device"):
                for step in planned:
                    if step.table and not step.feature.aggregates:
                        step.table.on(backend)
            with self._clock.stage("compute"):
                return FeatureChain(planned, backend)
