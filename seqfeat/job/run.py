"""Runs a job: starts the device, streams the chunks, commits the output."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from seqfeat import __version__
from seqfeat.backends import devices
from seqfeat.backends.interface import Backend
from seqfeat.errors import DataError, RowError, SeqfeatError, UsageError
from seqfeat.io.output import Output
from seqfeat.job.plan import Job, Plan
from seqfeat.job.report import Report, ReportFile, Stopwatch, describe_features, describe_results
from seqfeat.ops.pool import TALLIES, RunningPool
from seqfeat.stream.budget import Budget, available_threads
from seqfeat.stream.chunks import Chunk, Chunker
from seqfeat.stream.pipeline import Pipeline

OnProgress = Callable[[int, int | None], None]  # rows done, and rows in all where that is known


def run_job(job: Job, on_progress: OnProgress, started: float) -> Report:
    """`started` is the `time.perf_counter()` at which the user began to wait."""
    # One thread readies the device, while this one plans and the workers begin to decode.
    starter = ThreadPoolExecutor(1)
    try:
        return _Run(job, starter, on_progress).run(started)
    finally:
        starter.shutdown(wait=False, cancel_futures=True)


class _Run:
    def __init__(self, job: Job, starter: ThreadPoolExecutor, on_progress: OnProgress) -> None:
        self._job, self._on_progress = job, on_progress
        self._clock = Stopwatch()
        self._warnings: list[str] = []
        threads = job.threads or available_threads()
        pa.set_cpu_count(threads)
        gpu = starter.submit(self._start_gpu) if job.device.startswith("cuda") else None

        with self._clock.stage("plan"):
            self._plan = plan = Plan(job)
            self._output = Output(
                job.output, plan.layout, job.compression, plan.rows.parts, plan.input_files, job.overwrite
            )
            self._report_file = job.report and ReportFile(job.report, job.output, plan.input_files)
            self._budget = Budget.of(threads, job.memory, columns=len(plan.layout.schema))
            result_row_bytes = sum(column.row_bytes for column in plan.layout.results)
            self._chunker = Chunker(plan.spans_by_output_part(), result_row_bytes, self._budget)
            if job.device == "auto" and devices.repays_gpu(plan.values_to_gather, threads):
                gpu = starter.submit(self._start_gpu)
        self._ready = starter.submit(self._ready_device, gpu)

        self._lock = threading.Lock()
        self._rows = 0
        self._tallies = np.zeros((len(plan.feature.columns), len(TALLIES)), np.int64)

    def run(self, started: float) -> Report:
        budget = self._budget
        tasks = [replace(task, chunks=self._timed(task.chunks)) for task in self._chunker.tasks()]
        self._on_progress(0, self._chunker.rows)
        with self._output as output:
            pipeline = Pipeline(
                tasks, self._process, self._write, self._finish, budget.memory, budget.chunk_bytes
            )
            pipeline.run(budget.threads)
            backend, _ = self._ready.result()  # a bad device or table fails a run with no rows too
            with self._clock.stage("write"):
                output.commit()
        report = self._report(backend, time.perf_counter() - started)
        if self._report_file:
            self._report_file.write(report)
        return report

    def _start_gpu(self) -> Backend:
        with self._clock.stage("device"):
            try:
                return devices.start_cuda(self._job.device)
            except devices.NoGpuError as error:
                raise SeqfeatError(f"cannot use a GPU: {error}. 'seqfeat doctor' says more.") from error

    def _ready_device(self, gpu: Future[Backend] | None) -> tuple[Backend, RunningPool]:
        with self._clock.stage("device"):
            if gpu:
                try:
                    return gpu.result(), RunningPool(self._plan.feature, gpu.result())
                except (DataError, UsageError):
                    raise
                except SeqfeatError as error:
                    if self._job.device != "auto":
                        raise
                    self._warnings.append(f"ran on the CPU. {error}")
            # With fewer chunks than threads, the spare ones help inside each chunk.
            threads = self._budget.threads
            is_unknown = self._chunker.rows is None
            cpu = devices.start_cpu(1 if is_unknown else max(1, threads // self._chunker.expected_chunks))
            return cpu, RunningPool(self._plan.feature, cpu)

    def _timed(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        def read() -> Chunk | None:
            with self._clock.stage("read"):
                return next(chunks, None)

        return iter(read, None)

    def _process(self, chunk: Chunk) -> tuple[tuple[Any, int], int]:
        _, feature = self._ready.result()
        rows = chunk.table()
        try:
            with self._clock.stage("compute"):
                computed = feature.compute(rows)
            with self._clock.stage("encode"):
                kept = rows.select(self._plan.kept)
                encoded = self._output.encode(kept, computed.results)
        except RowError as error:
            raise chunk.locate(error) from error
        with self._lock:
            self._tallies += computed.tallies
        size = sum(values.nbytes for values in computed.results) + kept.get_total_buffer_size()
        return (encoded, rows.num_rows), size

    def _write(self, part: int, result: tuple[Any, int]) -> None:
        encoded, rows = result
        with self._clock.stage("write"):
            self._output.append(part, encoded)
        with self._lock:
            self._rows += rows
            self._on_progress(self._rows, self._chunker.rows)

    def _finish(self, part: int) -> None:
        with self._clock.stage("write"):
            self._output.finish(part)

    def _report(self, backend: Backend, seconds: float) -> Report:
        features, warnings = describe_features(self._plan.feature, self._tallies)
        ids = sum(feature.ids for feature in features)
        return Report(
            version=__version__,
            output=self._job.output,
            device=backend.device,
            device_model=backend.model,
            threads=self._budget.threads,
            rows=self._rows,
            ids=ids,
            seconds=round(seconds, 4),
            ids_per_second=round(ids / seconds),
            stages={stage: round(spent, 4) for stage, spent in self._clock.seconds.items()},
            features=features,
            results=describe_results(self._plan.layout.results),
            warnings=self._plan.warnings + self._warnings + warnings,
        )
