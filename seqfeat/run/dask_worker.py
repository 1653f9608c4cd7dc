"""This module runs on a cluster's workers, which get the client's plan and read the data themselves."""

import asyncio
import gc
import os
import platform
import socket
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from seqfeat import __version__, driver
from seqfeat.context import DecodedColumn, RunContext
from seqfeat.errors import DataError, SeqfeatError
from seqfeat.machine import available_memory, available_threads
from seqfeat.options.run import RunOptions
from seqfeat.output.output import Output
from seqfeat.output.record import FOLDER, OutputFile
from seqfeat.output.staging import Staging
from seqfeat.plan import outputs
from seqfeat.plan.plan import Plan
from seqfeat.run.executor import Executor, arrow_threads
from seqfeat.run.parcel import Parcel
from seqfeat.run.placement import Placement
from seqfeat.run.report import Outcome, Stopwatch
from seqfeat.run.stream import OnProgress
from seqfeat.run.tasks import TaskRunner
from seqfeat.spill.steps import Done, Partitioned, Task
from seqfeat.storage.disk_arrays import DiskArrays
from seqfeat.storage.files import file_at

_SECONDS_UNTIL_ABANDONED = 600  # by a client that was killed


class JobTicket(NamedTuple):
    """A ticket holds what all of a job's tasks have in common."""

    token: str
    options: RunOptions  # with absolute paths
    plan: Parcel  # with the partitioned work
    ranks: Mapping[Any, int]  # by a worker's name: its place among those that see the same GPUs
    threads: int | None  # for each worker, where the client decides
    memory: int | None
    states: Parcel | None = None  # of the partitioned work that is computed so far


class TaskResult(NamedTuple):
    """This is what a worker tells the client about a finished task."""

    worker: str
    outcome: Outcome
    done: Done
    stages: dict[str, float]
    decoded_rows: Mapping[DecodedColumn, int]


class Survey(NamedTuple):
    """This describes a worker to the client."""

    name: Any
    version: str
    python: Sequence[str]
    gpus: tuple[str, str | None]  # workers for which this is equal see the same ones
    threads: int
    memory: int
    gpu_memory: int | None


class _Started:
    """This is a job that a worker has unpacked. Its tables are loaded once, when they are first needed."""

    def __init__(self, ticket: JobTicket, worker: Any, threads: int, clock: Stopwatch) -> None:
        self.options = options = ticket.options
        assert options.output
        if not (file_at(options.output) / FOLDER).exists():
            raise SeqfeatError(f"{file_at(options.output)} is not on a disk or store that the workers share.")
        gpu = ticket.ranks.get(worker.name, 0) % max(1, driver.gpu_count() if options.device != "cpu" else 0)
        with clock.stage("plan"):
            self.plan: Plan
            self._work: list[Partitioned]
            self.plan, self._work = ticket.plan.unpack()
        self.placement, scratch = Placement(options, threads, clock, gpu), Path(tempfile.gettempdir())
        self.executor = Executor(
            self.plan, self.placement, threads, clock, ticket.memory or _memory_of(worker)
        )
        if self.executor.budget.on_disk:
            self.executor.holding = DiskArrays(scratch, self.executor.budget.room_for_arrays).active
        arguments = self.plan, self._work, self.executor, self.placement, clock, scratch
        self.runner = TaskRunner(*arguments) if self._work else None
        self._states: str | None = None

    def update(self, states: Parcel | None) -> None:
        """Learn where the results of the partitioned work are."""
        if states and states.digest != self._states:
            for work, state in zip(self._work, states.unpack(), strict=True):
                work.state = state
            self._states = states.digest

    def write(
        self, output_files: Sequence[OutputFile], on_progress: OnProgress
    ) -> tuple[Outcome, list[list[int]]]:
        """Write some output files into the folder's staging area. Return their outcome and their counts."""
        plan, options, spans = self.plan, self.options, outputs.spans_of(self.plan, output_files)
        assert options.output
        if self.runner:
            self.runner.release()
        self.executor.start(spans)
        before = [each.numbers.copy() for each in plan.counts]
        staging = Staging(file_at(options.output), output_files, options.fsync)
        with Output(options.output, plan.layout, options, staging) as output:
            rows = self.executor.write(spans, output, on_progress)
        counts = [(each.numbers - old).tolist() for each, old in zip(plan.counts, before, strict=True)]
        return self.executor.outcome(rows), counts


class _WorkerJob:
    """This is one job on one worker. It does a task at a time, on all threads, so that its budgets hold."""

    def __init__(self) -> None:
        self.lock, self._clock = threading.Lock(), Stopwatch()
        self._started: _Started | None = None
        self._is_cancelled, self.last_used = False, time.monotonic()

    def do(self, ticket: JobTicket, task: Task | Sequence[OutputFile], worker: Any) -> TaskResult:
        """Do a task of partitioned work, or write some output files."""
        threads = ticket.threads or _threads_of(worker)
        with self.lock, arrow_threads(threads), RunContext(threads).active() as context:
            self._stop_if_cancelled()
            started = self._started = self._started or _Started(ticket, worker, threads, self._clock)
            started.update(ticket.states)
            if isinstance(task, Task):
                assert started.runner
                done, backend = started.runner.do(task, context), started.runner.backend
                outcome = Outcome(0, backend.device, backend.model, threads)
            else:
                outcome, counts = started.write(task, self._stop_if_cancelled)
                done = Done([], counts, context.warnings, 0)
            self.last_used = time.monotonic()
            return TaskResult(str(worker.name), outcome, done, self._clock.take(), context.decoded_rows)

    def end(self) -> None:
        """Cancel the job and free its tables. It stays listed, so that a late task does nothing."""
        self._is_cancelled = True
        with self.lock:
            if self._started:
                self._started.placement.close()
            self._started = None
        gc.collect()

    def _stop_if_cancelled(self, *_: object) -> None:
        if self._is_cancelled:
            raise SeqfeatError("the job was cancelled.")


_jobs: dict[tuple[str, str], _WorkerJob] = {}  # by token and worker, as workers may share a process
_jobs_lock = threading.Lock()


def do(ticket: JobTicket, task: Task | Sequence[OutputFile]) -> TaskResult | SeqfeatError:
    """Run one task. An error is returned, because Dask would log one that is raised."""
    from distributed import get_worker

    worker = get_worker()
    with _jobs_lock:
        for key, each in list(_jobs.items()):
            is_idle = time.monotonic() - each.last_used > _SECONDS_UNTIL_ABANDONED and not each.lock.locked()
            if is_idle and key[0] != ticket.token:
                del _jobs[key]
        job = _jobs.setdefault((ticket.token, worker.id), _WorkerJob())
    try:
        return job.do(ticket, task, worker)
    except SeqfeatError as error:
        return DataError(str(error)) if isinstance(error, DataError) else error


def survey(dask_worker: Any, uses_gpu: bool) -> Survey:
    gpus = socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")
    sizes = _threads_of(dask_worker), _memory_of(dask_worker), driver.total_memory(0) if uses_gpu else None
    return Survey(dask_worker.name, __version__, platform.python_version_tuple()[:2], gpus, *sizes)


def _threads_of(worker: Any) -> int:
    return min(int(worker.state.nthreads), available_threads())


def _memory_of(worker: Any) -> int:
    return worker.memory_manager.memory_limit or available_memory()


def is_stalled(dask_worker: Any) -> bool:
    """Return whether Dask has paused a worker for its memory, and no task is left that could free any."""
    return bool(dask_worker.status.name == "paused" and not dask_worker.state.executing)


async def end(token: str, dask_worker: Any) -> None:
    """Stop the job's task, if one is running, and free its tables."""
    if job := _jobs.get((token, dask_worker.id)):
        await asyncio.to_thread(job.end)
