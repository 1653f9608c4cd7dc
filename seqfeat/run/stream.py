"""A `Streamer` takes chunks through the five steps. `Streamer.stream` shows the way of the data."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from seqfeat.backends.devices import gpu_request
from seqfeat.data.batch import Batch, Encode
from seqfeat.data.span import GpuRequest
from seqfeat.errors import RowError
from seqfeat.plan.features import ResourceCache
from seqfeat.plan.scan import Scan
from seqfeat.run.chain import FeatureChain
from seqfeat.run.chunks import Chunk, Chunker
from seqfeat.run.pipeline import Pipeline, Rest, Task
from seqfeat.run.placement import Placement
from seqfeat.run.report import Stopwatch
from seqfeat.run.retry import OomRetry

OnProgress = Callable[[int, int | None], None]  # rows done, and rows in all where that is known
Compute = Callable[[FeatureChain, Batch], Batch]


class Streamer:
    """A streamer takes rows through some features, which may still be starting on their device."""

    def __init__(
        self,
        started: Future[FeatureChain],
        placement: Placement,
        cache: ResourceCache,
        clock: Stopwatch,
        threads_per_chunk: int = 1,
    ) -> None:
        self._started, self._placement, self._cache, self._clock = started, placement, cache, clock
        self._threads_per_chunk = threads_per_chunk
        self._retry = OomRetry(placement.threads, placement.free_gpu_memory)

    @property
    def features(self) -> FeatureChain:
        """Return the started features, and wait if the device is still starting."""
        return self._started.result()

    def stream(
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
        Pipeline(tasks, process, append_in_order, finish, *limits).run(chunker.budget.workers)
        return rows

    def request(self, scan: Scan) -> GpuRequest | None:
        """Ask for pages for the GPU, also while it is still starting, unless the host keeps the arrays."""
        is_wanted = self._placement.is_on_gpu and not self._cache.is_offloaded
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
            with self._placement.pinning_ahead(pages, sum(each.result_bytes(scan) for each in chunk.fetched)):
                _ = self.features
        else:
            with self._clock.stage("read"):
                chunk.decode_on_host(self._threads_per_chunk)
