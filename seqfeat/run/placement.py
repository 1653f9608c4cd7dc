"""Readies a device on a thread of its own, while the caller plans and the workers begin to decode."""

import contextlib
from concurrent.futures import Future

from seqfeat.backends import devices
from seqfeat.backends.interface import Gpu
from seqfeat.context import thread_pool, warn
from seqfeat.errors import DataError, GpuMemoryError, SeqfeatError, UsageError
from seqfeat.ops.feature import Device
from seqfeat.options.run import RunOptions
from seqfeat.plan.plan import Plan
from seqfeat.run.engine import Engine
from seqfeat.run.report import Stopwatch

_ROOM_FOR_CHUNKS = 256 << 20  # or an eighth of a smaller budget


class Placement:
    def __init__(self, options: RunOptions, threads: int, clock: Stopwatch, gpu: int = 0) -> None:
        """`gpu` is the one to take where the options name none."""
        self._options, self._threads, self._clock = options, threads, clock
        self._name = options.device if ":" in options.device else f"cuda:{gpu}"
        self._thread = thread_pool(1)
        self._gpu = self._thread.submit(self._start_gpu) if options.device.startswith("cuda") else None

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def choose(self, plan: Plan) -> bool:
        """Whether it is a GPU. `auto` goes by the whole job, so that shards and resumed runs choose alike."""
        if self._options.device == "auto" and devices.should_use_gpu(plan.workloads(), self._threads):
            self._gpu = self._thread.submit(self._start_gpu)
        return self._gpu is not None

    def start(self, plan: Plan, threads_per_chunk: int) -> Future[Engine]:
        return self._thread.submit(self._start, plan, threads_per_chunk)

    def gpu(self) -> Gpu | None:
        """Once the engine has started."""
        return self._gpu.result() if self._gpu else None

    def _start_gpu(self) -> Gpu:
        with self._clock.stage("device"):
            return devices.require_cuda(self._name, self._options.gpu_memory)

    def _start(self, plan: Plan, threads_per_chunk: int) -> Engine:
        if self._gpu:
            try:
                return self._on_gpu(plan, self._gpu.result())
            except (DataError, UsageError):
                raise
            except SeqfeatError as error:
                if self._options.device != "auto":
                    raise
                warn(f"ran on the CPU. {error}")
            self._gpu = None
            plan.leave_device()
        with self._clock.stage("device"):
            cpu = Device(devices.start_cpu(threads_per_chunk), devices.start_cpu(self._threads))
        return self._on(plan, cpu)

    def _on_gpu(self, plan: Plan, gpu: Gpu) -> Engine:
        """Whether all that does not stream fits on the card is found by trying."""
        if not plan.opened.is_offloaded:
            with contextlib.suppress(GpuMemoryError):
                engine = self._on(plan, Device(gpu, gpu))
                if gpu.free_bytes() >= min(_ROOM_FOR_CHUNKS, gpu.budget // 8):
                    return engine
                del engine
            plan.leave_device()
            gpu.free_memory()
            plan.opened.is_offloaded = True
        from seqfeat.backends.offload.backend import OffloadBackend
        from seqfeat.backends.offload.budget import TransferBudget

        steps = TransferBudget(gpu)
        for_chunks = OffloadBackend(steps, devices.start_cpu(1), is_alone=False)
        return self._on(
            plan, Device(for_chunks, OffloadBackend(steps, devices.start_cpu(self._threads), True))
        )

    def _on(self, plan: Plan, device: Device) -> Engine:
        with device.for_chunks.active():
            with self._clock.stage("device"):
                for step in plan.steps:
                    if step.table and not step.feature.gathers:
                        step.table.on(device)
            with self._clock.stage("compute"):
                return Engine(plan.steps, device)
