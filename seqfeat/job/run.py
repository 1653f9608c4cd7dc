"""Runs a job: starts the device, streams the chunks, commits the output."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from seqfeat import __version__
from seqfeat.backends import devices
from seqfeat.backends.interface import Backend
from seqfeat.errors import DataError, RowError, SeqfeatError, UsageError
from seqfeat.io.output import Output
from seqfeat.io.rows import Rows
from seqfeat.io.rows.memory import bare_rows
from seqfeat.job.collector import Collector
from seqfeat.job.engine import Engine
from seqfeat.job.features import Opened
from seqfeat.job.plan import Plan
from seqfeat.job.report import Report, ReportFile, Stopwatch, describe_features, describe_results
from seqfeat.ops.columns import Frame
from seqfeat.ops.feature import Device
from seqfeat.options.job import JobSpec
from seqfeat.stream.budget import Budget, available_threads
from seqfeat.stream.chunks import Chunk, Chunker
from seqfeat.stream.pipeline import Pipeline

OnProgress = Callable[[int, int | None], None]  # rows done, and rows in all where that is known


def run_job(job: JobSpec, on_progress: OnProgress, started: float) -> Report:
    """`started` is the `time.perf_counter()` at which the user began to wait."""
    with _running(job, Opened(), None, on_progress) as run:
        return run.run(started)


def transform(job: JobSpec, opened: Opened, rows: Rows) -> tuple[pa.Table, Report]:
    with _running(job, opened, rows, lambda done, total: None) as run:
        report = run.run(time.perf_counter())
        assert isinstance(run.output, Collector)
        return run.output.table(), report


@contextmanager
def _running(job: JobSpec, opened: Opened, rows: Rows | None, on_progress: OnProgress) -> Iterator["_Run"]:
    # One thread readies the device, while this one plans and the workers begin to decode.
    starter, arrow_threads = ThreadPoolExecutor(1), pa.cpu_count()
    threads = job.run.threads or available_threads()
    if rows is None:
        pa.set_cpu_count(threads)
    try:
        yield _Run(job, opened, rows, threads, starter, on_progress)
    finally:
        starter.shutdown(wait=False, cancel_futures=True)
        if rows is None:
            pa.set_cpu_count(arrow_threads)


class _Run:
    def __init__(
        self,
        job: JobSpec,
        opened: Opened,
        rows: Rows | None,
        threads: int,
        starter: ThreadPoolExecutor,
        on_progress: OnProgress,
    ) -> None:
        """Given `rows` are in memory, and the output stays there."""
        self._options, self._on_progress = job.run, on_progress
        self._clock, self._lock = Stopwatch(), threading.Lock()
        self._warnings: list[str] = []
        self._rows = 0
        gpu = starter.submit(self._start_gpu) if job.run.device.startswith("cuda") else None

        with self._clock.stage("plan"):
            self._plan = plan = Plan(job, opened, rows)
            self.output = Collector(plan.layout) if rows else plan.open_output()
            self._side_outputs = plan.open_side_outputs()
            output, report = job.run.output, job.run.report
            self._report_file = ReportFile(report, output, plan.input_files) if report and output else None
            self._budget = Budget.of(threads, job.run.memory, columns=len(plan.layout.schema))
            self._chunker = plan.output_pass().chunker(self._budget)
            if job.run.device == "auto" and devices.repays_gpu(plan.workloads(), threads):
                gpu = starter.submit(self._start_gpu)
        with self._clock.stage("read"):
            plan.load()
        # With nothing to decode, or fewer chunks than threads, the spare threads help inside each chunk.
        self._workers = 1 if rows else threads
        chunks = threads if self._chunker.rows is None else min(self._workers, self._chunker.expected_chunks)
        self._ready = starter.submit(self._ready_device, gpu, threads // chunks)

    def run(self, started: float) -> Report:
        with ExitStack() as outputs:
            for output in (self.output, *self._side_outputs):
                outputs.enter_context(output)
            if self._plan.features[-1].gathers:
                self._stream(self._plan.input_pass().chunker(self._budget), self._prepare, self._absorb)
            self._stream(self._chunker, self._process, self._write, self._finish)
            engine = self._ready.result()  # a bad device or table fails a run with no rows too
            with self._clock.stage("write"):
                for side, values in zip(self._side_outputs, engine.side_values, strict=True):
                    self._write_whole(side, engine.backend.to_host(values))
                for output in (*self._side_outputs, self.output):
                    output.commit()
        report = self._report(engine, time.perf_counter() - started)
        if self._report_file:
            self._report_file.write(report)
        return report

    def _start_gpu(self) -> Backend:
        with self._clock.stage("device"):
            return devices.require_cuda(self._options.device)

    def _ready_device(self, gpu: Future[Backend] | None, threads_per_chunk: int) -> Engine:
        if gpu:
            try:
                return self._start(Device(gpu.result(), gpu.result()))
            except (DataError, UsageError):
                raise
            except SeqfeatError as error:
                if self._options.device != "auto":
                    raise
                self._warnings.append(f"ran on the CPU. {error}")
        with self._clock.stage("device"):
            cpu = Device(devices.start_cpu(threads_per_chunk), devices.start_cpu(self._budget.threads))
        return self._start(cpu)

    def _start(self, device: Device) -> Engine:
        with device.for_chunks.active():
            with self._clock.stage("device"):
                for step in self._plan.steps:
                    if step.table and not step.feature.gathers:
                        step.table.on(device)
            with self._clock.stage("compute"):
                return Engine(self._plan.steps, device)

    def _stream(
        self,
        chunker: Chunker,
        process: Callable[[Engine, Frame], tuple[Any, int]],
        write: Callable[[int, Any], None],
        finish: Callable[[int], None] = lambda part: None,
    ) -> None:
        def process_chunk(chunk: Chunk) -> tuple[tuple[Any, int], int]:
            engine, frame = self._ready.result(), Frame(chunk.table(), chunk.position)
            try:
                with engine.backend.active():
                    processed, size = process(engine, frame)
            except RowError as error:
                raise chunk.locate(error) from error
            return (processed, len(frame)), size

        def write_chunk(part: int, result: tuple[Any, int]) -> None:
            write(part, result[0])
            with self._lock:
                self._rows += result[1]
                self._on_progress(self._rows, chunker.rows)

        self._rows = 0
        self._on_progress(0, chunker.rows)
        tasks = [replace(task, chunks=self._timed(task.chunks)) for task in chunker.tasks()]
        budget = self._budget
        Pipeline(tasks, process_chunk, write_chunk, finish, budget.memory, budget.chunk_bytes).run(
            self._workers
        )

    def _timed(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        def read() -> Chunk | None:
            with self._clock.stage("read"):
                return next(chunks, None)

        return iter(read, None)

    def _prepare(self, engine: Engine, frame: Frame) -> tuple[Any, int]:
        assert engine.gatherer
        with self._clock.stage("compute"):
            return engine.gatherer.prepare(engine.feed(frame))

    def _absorb(self, part: int, prepared: Any) -> None:
        engine = self._ready.result()
        assert engine.gatherer
        with self._clock.stage("compute"), engine.backend.active():
            engine.gatherer.absorb(prepared)

    def _process(self, engine: Engine, frame: Frame) -> tuple[Any, int]:
        with self._clock.stage("compute"):
            results = engine.written(frame)
        with self._clock.stage("encode"):
            kept = frame.rows.select(self._plan.kept).rename_columns(self._plan.layout.kept_names)
            encoded = self.output.encode(kept, results)
        return encoded, sum(values.nbytes for values in results) + kept.get_total_buffer_size()

    def _write(self, part: int, encoded: Any) -> None:
        with self._clock.stage("write"):
            self.output.append(part, encoded)

    def _finish(self, part: int) -> None:
        with self._clock.stage("write"):
            self.output.finish(part)

    def _write_whole(self, output: Output, values: Any) -> None:
        step = max(1, self._budget.chunk_bytes // max(1, values[:1].nbytes))
        for start in range(0, len(values), step):
            piece = values[start : start + step]
            output.append(0, output.encode(pa.table(bare_rows(len(piece))), [piece]))
        output.finish(0)

    def _report(self, engine: Engine, seconds: float) -> Report:
        features, warnings = describe_features(self._plan.counts, self._rows)
        ids = sum(feature.ids for feature in features)
        return Report(
            version=__version__,
            output=self._options.output or "",
            device=engine.backend.device,
            device_model=engine.backend.model,
            threads=self._budget.threads,
            rows=self._rows,
            ids=ids,
            seconds=round(seconds, 4),
            ids_per_second=round(ids / seconds),
            stages={stage: round(spent, 4) for stage, spent in self._clock.seconds.items()},
            features=features,
            results=describe_results(self._plan.layout.results),
            warnings=self._plan.warnings + self._warnings + warnings + engine.warnings,
        )
