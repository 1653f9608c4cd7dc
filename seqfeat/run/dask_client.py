"""Shares a job's row groups among the workers of a Dask cluster."""

import contextlib
import functools
import importlib.util
import logging
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from seqfeat import __version__
from seqfeat.backends import devices
from seqfeat.context import warn
from seqfeat.errors import SeqfeatError, UsageError, listed
from seqfeat.machine import available_memory, available_threads
from seqfeat.options.job import JobSpec
from seqfeat.options.job_file import with_absolute_paths
from seqfeat.output.staging import OutputFile
from seqfeat.plan.outputs import spans_of
from seqfeat.plan.plan import Plan
from seqfeat.plan.shards import weight
from seqfeat.run import dask_worker as worker
from seqfeat.run.executor import OnProgress
from seqfeat.run.report import Outcome, Stopwatch

SECONDS_TO_CONNECT = 30
SECONDS_FOR_WORKERS = 300
_CORES_PER_CPU_WORKER = 4
_TASKS_PER_WORKER = 8  # small parts are bundled down to this
_MAX_ROWS_IN_BUNDLE = 1 << 20  # so that the progress bar moves


class Cluster:
    """A local one starts only when there is work for it."""

    def __init__(self, job: JobSpec, plan: Plan, clock: Stopwatch) -> None:
        if importlib.util.find_spec("distributed") is None:
            raise UsageError(
                f"--cluster needs Dask. Install it with: {sys.executable} -m pip install distributed"
            )
        self._job, self._plan, self._clock = with_absolute_paths(job), plan, clock
        self._stack, self._threads = contextlib.ExitStack(), job.run.threads
        self._client: Any = None
        self._memory: int | None = None
        self.size = self._plan_local() if job.run.cluster == "local" else self._connect()

    def close(self) -> None:
        self._stack.close()

    def run(self, portions: Sequence[OutputFile], on_progress: OnProgress) -> Outcome:
        from distributed import KilledWorker, as_completed

        client = self._client or self._start_local()
        order = worker.JobTicket(
            os.urandom(8).hex(), self._job, self._ranks(client), self._threads, self._memory
        )
        counts = [span.rows for spans in spans_of(self._plan, portions) for span in spans]
        total = None if None in counts else sum(filter(None, counts))
        receipts: list[worker.TaskResult] = []
        futures, rows = [], 0
        on_progress(rows, total)
        try:
            for number, bundle in enumerate(self._bundles(portions)):
                key = f"seqfeat-{order.token}-{number}"
                futures.append(
                    client.submit(functools.partial(worker.do, order, bundle), key=key, priority=-number)
                )
            for future in as_completed(futures, loop=client.loop):
                if isinstance(receipt := future.result(), SeqfeatError):
                    raise receipt
                receipts.append(receipt)
                on_progress(rows := rows + receipt.outcome.rows, total)
        except KilledWorker as error:
            raise SeqfeatError(
                f"{error.allowed_failures + 1} workers died on the same rows. "
                "If they ran out of memory, lower --memory."
            ) from error
        finally:
            with contextlib.suppress(Exception):  # the cluster may be gone
                client.cancel(futures)
                client.run(worker.end, order.token, on_error="ignore")
        return self._merged(receipts)

    def _plan_local(self) -> int:
        options, cores = self._job.run, available_threads()
        if options.device == "auto" and not devices.should_use_gpu(self._plan.workloads(), cores):
            # A worker has fewer threads, and might choose otherwise.
            self._job = replace(self._job, run=replace(options, device="cpu"))
        gpus = 0 if self._job.run.device == "cpu" else 1 if ":" in options.device else devices.gpu_count()
        size = options.workers or gpus or min(cores, max(2, cores // _CORES_PER_CPU_WORKER))
        self._threads, self._memory = options.threads or max(1, cores // size), available_memory() // size
        return size

    def _start_local(self) -> Any:
        import dask.config
        from distributed import Client, LocalCluster

        # The jobs have budgets of their own, and Dask would count a mapped table against its.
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
        from distributed import Client

        address, wanted = self._job.run.cluster, self._job.run.workers or 1
        try:
            self._client = client = Client(address, timeout=SECONDS_TO_CONNECT, set_as_default=False)
        except (ValueError, TypeError) as error:
            raise UsageError(
                f"--cluster {address!r} is neither 'local' nor an address such as tcp://host:8786."
            ) from error
        except OSError as error:
            raise SeqfeatError(f"no Dask scheduler answers at {address}.") from error
        self._stack.enter_context(client)
        try:
            client.wait_for_workers(wanted, timeout=SECONDS_FOR_WORKERS)
        except TimeoutError as error:
            self.close()
            raise SeqfeatError(
                f"{address} still lacks {wanted} workers after {SECONDS_FOR_WORKERS} s."
            ) from error
        return max(wanted, len(client.nthreads()))

    def _ranks(self, client: Any) -> dict[Any, int]:
        def survey(dask_worker: Any) -> Any:  # travels by value, so it runs where seqfeat is missing
            return importlib.import_module("seqfeat.run.dask_worker").survey(dask_worker)

        alike = defaultdict(list)
        for address, found in sorted(client.run(survey, on_error="return").items()):
            if isinstance(found, OSError):  # it has just died
                continue
            if isinstance(found, BaseException) or found.version != __version__:
                raise SeqfeatError(
                    f"the worker at {address} lacks seqfeat {__version__}. Install it on each."
                )
            alike[found.gpus].append(found.name)
        return {name: rank for names in alike.values() for rank, name in enumerate(names)}

    def _bundles(self, portions: Sequence[OutputFile]) -> Iterator[list[OutputFile]]:
        weights = [weight(spans) + 1 for spans in spans_of(self._plan, portions)]
        most = min(_MAX_ROWS_IN_BUNDLE, sum(weights) // (self.size * _TASKS_PER_WORKER))
        bundle, held = [], 0
        for portion, own in zip(portions, weights, strict=True):
            bundle.append(portion)
            if (held := held + own) >= most:
                yield bundle
                bundle, held = [], 0
        if bundle:
            yield bundle

    def _merged(self, receipts: Sequence[worker.TaskResult]) -> Outcome:
        for index, counts in enumerate(self._plan.counts):
            counts.numbers[:] = receipts[0].counts_at_start[index] + sum(
                each.counts[index] for each in receipts
            )
        for receipt in receipts:
            self._clock.add(receipt.stages)
            warn(*receipt.warnings)
        outcomes = list({receipt.worker: receipt.outcome for receipt in receipts}.values())
        if len(models := sorted({each.model for each in outcomes})) > 1:
            warn(f"the workers ran on {listed(models)}, which agree only to rounding.")
        return Outcome(
            rows=sum(receipt.outcome.rows for receipt in receipts),
            device=", ".join(sorted({each.device for each in outcomes})),
            model=", ".join(models),
            threads=sum(each.threads for each in outcomes),
            is_offloaded=any(each.is_offloaded for each in outcomes),
            workers=len(outcomes),
        )
