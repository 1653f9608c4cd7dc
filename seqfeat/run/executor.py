"""Streams a plan's rows through its device, in this process."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from seqfeat.data.arrays import bare_rows
from seqfeat.data.ragged import concat_results
from seqfeat.data.span import Span
from seqfeat.errors import RowError
from seqfeat.ops.columns import Batch
from seqfeat.output.memory import MemorySink
from seqfeat.output.output import Output
from seqfeat.plan.plan import Plan
from seqfeat.run.chunks import Chunk, Chunker
from seqfeat.run.engine import Engine
from seqfeat.run.pipeline import Pipeline
from seqfeat.run.placement import Placement
from seqfeat.run.report import Outcome, Stopwatch
from seqfeat.run.retry import OomRetry

OnProgress = Callable[[int, int | None], None]  # rows done, and rows in all where that is known
Parts = Sequence[Sequence[Span]]
Result = TypeVar("Result")


@contextmanager
def arrow_threads(threads: int) -> Iterator[None]:
    before = pa.cpu_count()
    pa.set_cpu_count(threads)
    try:
        yield
    finally:
        pa.set_cpu_count(before)


class Executor:
    """Tables are loaded once, however often it writes."""

    def __init__(
        self, plan: Plan, starter: Placement, threads: int, clock: Stopwatch, available: int | None = None
    ) -> None:
        """`available` is this process's share of the machine's memory."""
        self._plan, self._starter, self._clock = plan, starter, clock
        self._workers = 1 if plan.is_in_memory else threads
        self._ready: Future[Engine] | None = None
        self._shrinker = OomRetry(threads, self._free_gpu_memory)
        with clock.stage("plan"):
            self._budget = plan.budget(threads, starter.choose(plan), available)

    @property
    def engine(self) -> Engine:
        assert self._ready
        return self._ready.result()

    def start(self, parts: Parts) -> None:
        """`parts` are the first that it will write."""
        with self._clock.stage("read"):
            self._plan.load()
        # With nothing to decode, or fewer chunks than threads, the spare threads help inside each chunk.
        expected, threads = self._plan.output_pass.expected_chunks(self._budget, parts), self._budget.threads
        at_once = threads if expected is None else min(self._workers, expected)
        self._ready = self._starter.start(self._plan, threads // at_once)

    def write(self, parts: Parts, output: Output | MemorySink, on_progress: OnProgress) -> int:
        """Each of `parts` to the output's part of the same number. Gives the rows."""

        def process(frame: Batch) -> tuple[Any, int]:
            results = list(map(concat_results, zip(*self._compute(self.engine.written, frame), strict=True)))
            with self._clock.stage("encode"):
                kept = frame.rows.select(self._plan.kept).rename_columns(self._plan.layout.kept_names)
                encoded = output.encode(kept, results)
            return encoded, sum(values.nbytes for values in results) + kept.get_total_buffer_size()

        if self._plan.features[-1].gathers:
            self._gather(on_progress)
        chunker = self._plan.output_pass.chunker(self._budget, parts)
        append, finish = partial(self._append, output), partial(self._finish, output)
        rows = self._stream(chunker, process, append, finish, on_progress)
        _ = self.engine  # a bad device or table fails a run with no rows too
        return rows

    def write_side_values(self, outputs: Sequence[Output]) -> None:
        for output, resident in zip(outputs, self.engine.side_values, strict=True):
            with self._clock.stage("compute"):
                values = self.engine.backend.to_host(resident)
            step = max(1, self._budget.chunk_bytes // max(1, values[:1].nbytes))
            for start in range(0, len(values), step):
                piece = values[start : start + step]
                with self._clock.stage("encode"):
                    encoded = output.encode(pa.table(bare_rows(len(piece))), [piece])
                self._append(output, 0, encoded)
            self._finish(output, 0)

    def outcome(self, rows: int) -> Outcome:
        backend = self.engine.backend
        self.engine.warn_of_overflow()
        is_offloaded = self._plan.opened.is_offloaded and self._starter.gpu() is not None
        return Outcome(rows, backend.device, backend.model, self._budget.threads, is_offloaded)

    def _append(self, output: Output | MemorySink, part: int, encoded: Any) -> None:
        with self._clock.stage("write"):
            output.append(part, encoded)

    def _finish(self, output: Output | MemorySink, part: int) -> None:
        with self._clock.stage("write"):
            output.finish(part)

    def _gather(self, on_progress: OnProgress) -> None:
        engine, budget, reading = self.engine, self._budget, self._plan.input_pass

        def prepare(frame: Batch) -> tuple[Any, int]:
            prepared, sizes = zip(*self._compute(engine.prepare, frame), strict=True)
            return prepared, sum(sizes)

        def absorb(part: int, prepared: Sequence[Any]) -> None:
            assert engine.gatherer
            with self._clock.stage("compute"), engine.backend.active():
                for each in prepared:
                    engine.gatherer.absorb(each)

        if (gpu := self._starter.gpu()) and not self._plan.opened.is_offloaded:
            budget = budget.within(gpu.free_bytes() // 8)  # what is prepared waits its turn on the card
        self._stream(reading.chunker(budget, reading.parts), prepare, absorb, lambda part: None, on_progress)

    def _compute(self, work: Callable[[Batch], Result], frame: Batch) -> list[Result]:
        """Of the frame's rows, in as many runs as the device has room for."""

        backend = self.engine.backend

        def on_some(first: int, count: int) -> Result:
            rows = frame.rows if count == len(frame) else frame.rows.slice(first, count)
            with backend.active():
                return work(Batch(rows, frame.position + first))

        with self._clock.stage("compute"):
            return self._shrinker.run(on_some, len(frame))

    def _free_gpu_memory(self) -> None:
        if gpu := self._starter.gpu():
            gpu.free_memory()

    def _stream(
        self,
        chunker: Chunker,
        process: Callable[[Batch], tuple[Any, int]],
        write: Callable[[int, Any], None],
        finish: Callable[[int], None],
        on_progress: OnProgress,
    ) -> int:
        rows, lock = 0, threading.Lock()

        def process_chunk(chunk: Chunk) -> tuple[tuple[Any, int], int]:
            frame = Batch(chunk.table(), chunk.position)
            try:
                processed, size = process(frame)
            except RowError as error:
                raise chunk.locate(error) from error
            return (processed, len(frame)), size

        def write_chunk(part: int, result: tuple[Any, int]) -> None:
            nonlocal rows
            write(part, result[0])
            with lock:
                rows += result[1]
                on_progress(rows, chunker.rows)

        on_progress(0, chunker.rows)
        tasks = [replace(task, chunks=self._timed(task.chunks)) for task in chunker.tasks()]
        budget = chunker.budget
        pipeline = Pipeline(
            tasks, process_chunk, write_chunk, finish, budget.memory, budget.chunk_bytes, budget.decoders
        )
        pipeline.run(self._workers)
        return rows

    def _timed(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        def read() -> Chunk | None:
            with self._clock.stage("read"):
                return next(chunks, None)

        return iter(read, None)
