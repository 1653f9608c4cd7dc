"""This module divides a job's partitions and output files among the workers of a Dask cluster."""

import contextlib
import functools
import importlib.util
import logging
import os
import platform
import queue
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from seqfeat import __version__, driver
from seqfeat.backends import devices
from seqfeat.context import note_decoders, warn
from seqfeat.errors import SeqfeatError, UsageError, listed
from seqfeat.machine import available_memory, available_threads
from seqfeat.options.job import JobSpec
from seqfeat.options.job_file import with_absolute_paths
from seqfeat.output.record import OutputFile
from seqfeat.plan.outputs import spans_of
from seqfeat.plan.plan import Plan
from seqfeat.plan.scan import rows_in
from seqfeat.plan.shards import weight
from seqfeat.run import dask_worker as worker
from seqfeat.run.parcel import Parcel
from seqfeat.run.report import Outcome, Stopwatch
from seqfeat.run.spilling import Spilling
from seqfeat.run.stream import OnProgress
from seqfeat.spill.steps import Sizes, Task

SECONDS_TO_CONNECT = 30
SECONDS_FOR_WORKERS = 300
SECONDS_UNTIL_STALLED = 20
_MAPPED_TABLES = (
    "Dask counts a mapped table against a worker's --memory-limit. Raise that, or set it to 0 and give "
    "seqfeat --memory."
)
_CORES_PER_CPU_WORKER = 4
_TASKS_PER_WORKER = 8  # small parts are bundled down to this
_MAX_ROWS_IN_BUNDLE = 1 << 20  # so that the progress bar moves


class Cluster:
    """A `Cluster` runs a job on Dask workers. A local cluster starts only when there is work for it."""

    def __init__(self, job: JobSpec, plan: Plan, clock: Stopwatch) -> None:
        if importlib.util.find_spec("distributed") is None:
            command = f"{sys.executable} -m pip install distributed"
            raise UsageError(f"--cluster needs Dask. Install it with: {command}")
        self._job, self._plan, self._clock = with_absolute_paths(job), plan, clock
        self._stack, self._threads = contextlib.ExitStack(), job.run.threads
        self._client: Any = None
        self._memory: int | None = None
        self._futures: list[Any] = []
        self._outcomes: dict[str, Outcome] = {}  # the latest of each worker
        self.size = self._plan_local() if job.run.cluster == "local" else self._connect()

    def close(self) -> None:
        self._stack.close()

    def run(self, spilling: Spilling, output_files: Sequence[OutputFile], on_progress: OnProgress) -> Outcome:
        """Have the workers compute any partitions, and then write `output_files`. Return what they did."""
        plan, token = self._plan, os.urandom(8).hex()
        with self._clock.stage("plan"):
            if plan.can_be_partitioned:
                spilling.partition()
                spilling.prepare(None)
            store = spilling.store()
            parcel = Parcel.pack(store, (plan, spilling.work))
        self._client = self._client or self._start_local()
        surveys = self._survey()
        ranks = _ranks(surveys)
        self._ticket = worker.JobTicket(token, self._job.run, parcel, ranks, self._threads, self._memory)

        def share_states() -> None:
            self._ticket = self._ticket._replace(
                states=Parcel.pack(store, [each.state for each in spilling.work])
            )

        total, rows = rows_in(span for spans in spans_of(plan, output_files) for span in spans), 0
        try:
            if spilling.work:
                spilling.compute(
                    self._sizes(surveys),
                    lambda tasks: (each.done for each in self._results(tasks)),
                    share_states,
                )
            on_progress(rows, total)
            for result in self._results(list(self._bundle(output_files))):
                result.done.add_to(plan.counts)
                on_progress(rows := rows + result.outcome.rows, total)
        finally:
            with contextlib.suppress(Exception):  # the cluster may be gone
                self._client.cancel(self._futures)
                self._client.run(worker.end, token, on_error="ignore")
        return self._outcome(rows)

    def _results(self, tasks: Sequence[Task | Sequence[OutputFile]]) -> Iterator[worker.TaskResult]:
        """Submit tasks, and yield each result as it comes. Dask gives a dead worker's tasks to another."""
        from distributed import KilledWorker
        from distributed.client import FutureCancelledError

        self._futures = []
        try:
            for number, task in enumerate(tasks):
                key, call = f"seqfeat-{os.urandom(8).hex()}", functools.partial(worker.do, self._ticket, task)
                self._futures.append(self._client.submit(call, key=key, priority=-number))
            for future in _as_completed(self._client, self._futures):
                if isinstance(result := future.result(), SeqfeatError):
                    raise result
                self._clock.add(result.stages)
                note_decoders(result.decoded_rows)
                self._outcomes[result.worker] = result.outcome
                yield result
        except KilledWorker as error:
            cause = f"{error.allowed_failures + 1} workers died on the same rows"
            raise SeqfeatError(
                f"{cause}. If they ran out of memory, lower --memory. {_MAPPED_TABLES}"
            ) from error
        except FutureCancelledError as error:
            cause = f"the Dask scheduler was lost, or cancelled the job ({error.reason})"
            raise SeqfeatError(f"{cause}. Once it is back, --resume goes on.") from error

    def _sizes(self, surveys: Sequence[worker.Survey]) -> Sizes:
        """Return the sizes to cut partitions by, which are those of the smallest worker."""
        threads = self._threads or min((each.threads for each in surveys), default=1)
        available = self._memory or min((each.memory for each in surveys), default=None)
        on_gpu = self._job.run.gpu_memory or min(
            filter(None, (each.gpu_memory for each in surveys)), default=None
        )
        return Sizes(self._plan.budget(threads, False, available).for_partitions, threads, self.size, on_gpu)

    def _plan_local(self) -> int:
        """Choose the device, threads and memory of local workers, and return how many to start."""
        options, cores = self._job.run, available_threads()
        if options.device == "auto" and not devices.should_use_gpu(self._plan.workloads(), cores):
            # A worker has fewer threads, and might choose otherwise.
            self._job = replace(self._job, run=replace(options, device="cpu"))
        gpus = 0 if self._job.run.device == "cpu" else 1 if ":" in options.device else driver.gpu_count()
        size = options.workers or gpus or min(cores, max(2, cores // _CORES_PER_CPU_WORKER))
        self._threads, self._memory = options.threads or max(1, cores // size), available_memory() // size
        return size

    def _start_local(self) -> Any:
        """Start a local cluster, and return its client."""
        import dask.config
        from distributed import Client, LocalCluster

        # The jobs have budgets of their own, and Dask would count a mapped table against its limit.
        with dask.config.set({"distributed.worker.profile.enabled": False}), self._clock.stage("device"):
            cluster = LocalCluster(
                n_workers=self.size,
                threads_per_worker=1,
                memory_limit=None,
                processes=True,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            )
            self._stack.enter_context(cluster)
            return self._stack.enter_context(Client(cluster, set_as_default=False))

    def _connect(self) -> int:
        """Connect to the scheduler, wait for enough workers, and return how many there are."""
        from distributed import Client

        address, wanted = self._job.run.cluster, self._job.run.workers or 1
        try:
            self._client = client = Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
        except (ValueError, TypeError) as error:
            expected = "neither 'local' nor an address such as tcp://host:8786"
            raise UsageError(f"--cluster {address!r} is {expected}.") from error
        except OSError as error:
            raise SeqfeatError(f"no Dask scheduler answers at {address}.") from error
        self._stack.enter_context(client)
        if (present := len(client.nthreads())) < wanted and not self._job.run.quiet:
            # A run's warnings are shown only at its end, by when this wait would have looked like a hang.
            waiting = "Waiting up to %s s for workers: %s has %s of %s."
            logging.getLogger("seqfeat").warning(waiting, SECONDS_FOR_WORKERS, address, present, wanted)
        try:
            client.wait_for_workers(wanted, timeout=SECONDS_FOR_WORKERS)
        except TimeoutError as error:
            self.close()
            waited = f"after {SECONDS_FOR_WORKERS} s. Any that Dask has paused for their memory do not count"
            raise SeqfeatError(f"{address} still has fewer than {wanted} workers {waited}.") from error
        return max(wanted, len(client.nthreads()))

    def _survey(self) -> list[worker.Survey]:
        """Check that each worker can unpack the plan, and return what they say of themselves."""
        uses_gpu, surveys = self._job.run.device != "cpu", []
        python = platform.python_version_tuple()[:2]

        def survey(dask_worker: Any) -> Any:  # pickled by value, so it also runs where seqfeat is missing
            return importlib.import_module("seqfeat.run.dask_worker").survey(dask_worker, uses_gpu)

        for address, found in sorted(self._client.run(survey, on_error="return").items()):
            if isinstance(found, OSError):  # it has just died
                continue
            if isinstance(found, BaseException) or (found.version, *found.python) != (__version__, *python):
                wanted = f"seqfeat {__version__} on Python {'.'.join(python)}"
                raise SeqfeatError(f"the worker at {address} lacks {wanted}. Install it there.")
            surveys.append(found)
        return surveys

    def _bundle(self, output_files: Sequence[OutputFile]) -> Iterator[list[OutputFile]]:
        """Group small output files into tasks, so that scheduling does not outweigh the work."""
        weights = [weight(spans) + 1 for spans in spans_of(self._plan, output_files)]
        max_weight = min(_MAX_ROWS_IN_BUNDLE, sum(weights) // (self.size * _TASKS_PER_WORKER))
        bundle, held = [], 0
        for output_file, own in zip(output_files, weights, strict=True):
            bundle.append(output_file)
            if (held := held + own) >= max_weight:
                yield bundle
                bundle, held = [], 0
        if bundle:
            yield bundle

    def _outcome(self, rows: int) -> Outcome:
        """Combine the workers' outcomes."""
        outcomes = list(self._outcomes.values())
        if len(models := sorted({each.model for each in outcomes})) > 1:
            warn(f"the workers ran on {listed(models)}, whose results can differ in rounding.")
        return Outcome(
            rows=rows,
            device=", ".join(sorted({each.device for each in outcomes})),
            model=", ".join(models),
            threads=sum(each.threads for each in outcomes),
            is_offloaded=any(each.is_offloaded for each in outcomes),
            workers=len(outcomes),
        )


def _ranks(surveys: Sequence[worker.Survey]) -> dict[Any, int]:
    """Return each worker's rank among those that see the same GPUs, by its name."""
    alike = defaultdict(list)
    for each in surveys:
        alike[each.gpus].append(each.name)
    return {name: rank for names in alike.values() for rank, name in enumerate(names)}


def _as_completed(client: Any, futures: Sequence[Any]) -> Iterator[Any]:
    """Yield each future once it is done. Raise if Dask has paused all workers, and they stay so."""
    done: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(done.put)
    left, was_stalled = len(futures), False
    while left:
        try:
            future = done.get(timeout=SECONDS_UNTIL_STALLED / 2)
        except queue.Empty:
            answers = []
            with contextlib.suppress(OSError):  # if the scheduler is lost, the futures will say so
                if client.status == "running":
                    answers = list(client.run(worker.is_stalled, on_error="ignore").values())
            is_stalled = bool(answers) and all(answers)
            if is_stalled and was_stalled:
                cause = "Dask has paused every worker, because each is near its memory limit."
                raise SeqfeatError(f"{cause} {_MAPPED_TABLES}") from None
            was_stalled = is_stalled
        else:
            left, was_stalled = left - 1, False
            yield future
