"""The `Executor` streams a plan's rows through a device. `Executor._stream` shows the way of the data."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from seqfeat.backends.base import Gpu
from seqfeat.backends.devices import gpu_request
from seqfeat.data.batch import Batch
from seqfeat.data.layout import Layout
from seqfeat.data.span import GpuRequest, Span
from seqfeat.errors import RowError
from seqfeat.output.output import MemorySink, Output
from seqfeat.plan.passes import Pass
from seqfeat.plan.plan import Plan
from seqfeat.plan.scan import Scan, rows_in
from seqfeat.run.chain import FeatureChain
from seqfeat.run.chunks import Chunk, Chunker
from seqfeat.run.pipeline import Pipeline, Rest, Task
from seqfeat.run.placement import Placement
from seqfeat.run.report import Outcome, Stopwatch
from seqfeat.run.retry import OomRetry

OnProgress = Callable[[int, int | None], None]  # rows done, and rows in all where that is known
Parts = Sequence[Sequence[Span]]
Compute = Callable[[FeatureChain, Batch], Batch]
Encode = Callable[[Batch], tuple[Any, int]]  # returns what to append, and how many bytes that holds


@contextmanager
def arrow_threads(threads: int) -> Iterator[None]:
    """Limit pyarrow's own thread pool, which is the whole process's, during the block."""
    before = pa.cpu_count()
    pa.set_cpu_count(threads)
    try:
        yield
    finally:
        pa.set_cpu_count(before)


class Executor:
    """An executor runs a plan in this process. It loads the tables once, however often it writes."""

    def __init__(
        self, plan: Plan, placement: Placement, threads: int, clock: Stopwatch, available: int | None = None
    ) -> None:
        """Choose the device and the budget. `available` is the memory that this process may use."""
        self._plan, self._placement, self._clock = plan, placement, clock
        self._retry = OomRetry(threads, placement.free_gpu_memory)
        with clock.stage("plan"):
            self._budget = plan.budget(threads, placement.choose(plan), available, placement.gpu_memory())
        self._workers, self._threads_per_chunk = 1 if plan.is_in_memory else self._budget.workers, 1

    @property
    def features(self) -> FeatureChain:
        """Return the started features, and wait if the device is still starting."""
        return self._started.result()

    def start(self, parts: Parts) -> None:
        """Load the tables, and begin to start the device. `parts` are the first that will be written."""
        self._placement.planned()
        with self._clock.stage("read"):
            self._plan.load(self._placement.is_on_gpu)
        # With fewer chunks than threads, the spare threads help inside each chunk.
        spans, threads = list(chain.from_iterable(parts)), self._budget.threads
        if rows_in(spans) is not None:
            chunks = math.ceil(self._plan.output_scan.size(spans) / self._budget.chunk_bytes)
            self._threads_per_chunk = threads // min(self._workers, max(1, chunks))
        self._started = self._placement.start(self._plan, self._threads_per_chunk)

    def write(self, parts: Parts, output: Output | MemorySink, on_progress: OnProgress) -> int:
        """Write each of `parts` to the output's part of the same number. Return the number of rows."""
        plan = self._plan
        for pass_, scan in zip(plan.passes[:-1], plan.input_scans, strict=True):
            self._aggregate(pass_, scan, on_progress)
        chunker = Chunker(plan.output_scan, parts, self._budget, self._request)
        compute = partial(FeatureChain.compute, pass_=plan.passes[-1])
        rows = self._write(chunker, compute, plan.kept, plan.layout, output, on_progress)
        _ = self.features  # a bad device or table also fails a run that has no rows
        return rows

    def write_sides(self, outputs: Sequence[Output]) -> None:
        """Write each second output, such as that of --edge-grad."""
        for output, side in zip(outputs, self._plan.sides, strict=True):
            chunker = Chunker(side.scan, side.scan.parts, self._budget, self._request)
            compute = partial(FeatureChain.compute_side, number=side.feature)
            self._write(chunker, compute, side.kept, side.layout, output, lambda done, total: None)

    def outcome(self, rows: int) -> Outcome:
        backend = self.features.backend
        self.features.watch.warn()
        is_offloaded = backend.device != backend.array_device
        return Outcome(rows, backend.device, backend.model, self._budget.threads, is_offloaded)

    def _write(
        self,
        chunker: Chunker,
        compute: Compute,
        kept: list[str],
        layout: Layout,
        output: Output | MemorySink,
        on_progress: OnProgress,
    ) -> int:
        """Stream rows to an output, whose kept columns are read under the names `kept`."""
        names = [column.name for column in layout.computed]

        def compute_and_download(features: FeatureChain, batch: Batch) -> Batch:
            return features.download(compute(features, batch), names)

        def encode(batch: Batch) -> tuple[Any, int]:
            results = layout.assembled(batch.columns)
            columns = batch.arrow.select(kept).rename_columns(layout.kept_names)
            size = sum(values.nbytes for values in results) + columns.get_total_buffer_size()
            return output.encode(columns, results), size + chunker.scan.shared_bytes(batch.arrow)

        return self._stream(chunker, compute_and_download, encode, output.append, output.finish, on_progress)

    def _aggregate(self, pass_: Pass, scan: Scan, on_progress: OnProgress) -> None:
        """Stream the whole input into a feature's aggregator, which takes the place of an output."""
        assert pass_.aggregating is not None
        aggregator = self.features.aggregator(pass_.aggregating)
        backend, budget = self.features.backend, self._budget

        def merge(part: int, prepared: Any, is_behind: bool) -> None:
            with backend.active():
                aggregator.merge(prepared)

        if isinstance(backend, Gpu):
            budget = budget.within(backend.free_bytes() // 8)  # what is prepared waits its turn on the GPU
        chunker = Chunker(scan, scan.parts, budget, self._request)
        compute = partial(FeatureChain.compute, pass_=pass_)
        self._stream(
            chunker, compute, aggregator.prepare, merge, lambda part: None, on_progress, is_aggregating=True
        )
        with backend.active(), self._clock.stage("compute"):
            aggregator.finish()

    def _stream(
        self,
        chunker: Chunker,
        compute: Compute,
        encode: Encode,
        append: Callable[[int, Any, bool], Rest | None],
        finish: Callable[[int], None],
        on_progress: OnProgress,
        is_aggregating: bool = False,
    ) -> int:
        """Take every chunk through the five steps, on all threads. Return the number of rows."""
        stage, inputs, threads = self._clock.stage, chunker.scan.inputs, self._threads_per_chunk
        encoding, writing = ("compute", "compute") if is_aggregating else ("encode", "write")
        rows, lock = 0, threading.Lock()

        def fetch(chunks: Iterator[Chunk]) -> Chunk | None:
            with stage("read"):
                return next(chunks, None)  # 1. Fetch pages, or Arrow. This needs no device.

        def process_rows(chunk: Chunk, first: int, count: int) -> tuple[Any, int]:
            features, backend = self.features, self.features.backend
            with backend.active():  # on a GPU, the chunk has a stream of its own inside this
                with stage("read"):  # 2. Decode them into a batch on the device.
                    batch = backend.decode(chunk.rows(first, count), inputs, chunk.position + first, threads)
                with stage("compute"):  # 3. Compute the results there, and download those that are written.
                    batch = compute(features, batch)
                with stage(encoding):  # 4. Encode them in the output's format.
                    encoded = encode(batch)
                features.finish(batch)
                return encoded

        def append_in_order(part: int, processed: tuple[Sequence[Any], int], is_behind: bool) -> list[Rest]:
            nonlocal rows
            with stage(writing):  # 5. Append them to the part's file. Their buffers are then reused.
                unfinished = [append(part, encoded, is_behind) for encoded in processed[0]]
            with lock:
                rows += processed[1]
                on_progress(rows, chunker.rows)
            return [stage(writing)(rest) for rest in unfinished if rest]

        on_progress(0, chunker.rows)
        tasks = [Task(task.part, iter(partial(fetch, task.chunks), None)) for task in chunker.fetch()]
        process, finish = partial(self._with_retry, chunker.scan, process_rows), stage(writing)(finish)
        limits = chunker.budget.memory, chunker.budget.chunk_bytes, chunker.budget.decoders
        Pipeline(tasks, process, append_in_order, finish, *limits).run(
            min(self._workers, chunker.budget.workers)
        )
        return rows

    def _request(self, scan: Scan) -> GpuRequest | None:
        """Ask for pages for the GPU, also while it is still starting, unless the host keeps the arrays."""
        is_wanted = self._placement.is_on_gpu and not self._plan.cache.is_offloaded
        return gpu_request(scan.device_columns) if is_wanted else None

    def _with_retry(
        self, scan: Scan, process_rows: Callable[[Chunk, int, int], tuple[Any, int]], chunk: Chunk
    ) -> tuple[tuple[Sequence[Any], int], int]:
        """Process a chunk, in several goes if GPU memory runs out. Return the results and their size."""
        if not self._started.done():
            self._use_the_wait(scan, chunk)
        _ = self.features  # its errors are not about this chunk
        try:
            encoded, sizes = zip(*self._retry.run(partial(process_rows, chunk), len(chunk)), strict=True)
        except RowError as error:
            raise chunk.locate(error) from error
        return (encoded, len(chunk)), sum(sizes)

    def _use_the_wait(self, scan: Scan, chunk: Chunk) -> None:
        """Do what the host can for a chunk while the device is starting.

        Pages that are for the GPU stay as they are, because uploading their ids would take longer.
        """
        if pages := chunk.gpu_buffers:
            with self._placement.pinning_ahead(
                pages, sum(scan.result_bytes(each.encoded) for each in chunk.fetched)
            ):
                _ = self.features
        else:
            with self._clock.stage("read"):
                chunk.decode_on_host(self._threads_per_chunk)
