"""The `Executor` loads a plan's tables, starts its features, and streams its passes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from seqfeat.backends.base import Gpu
from seqfeat.data.batch import Batch
from seqfeat.data.layout import Layout
from seqfeat.data.span import Span
from seqfeat.output.output import MemorySink, Output
from seqfeat.plan.passes import Pass
from seqfeat.plan.plan import Plan
from seqfeat.plan.scan import Scan, rows_in
from seqfeat.run.chain import FeatureChain
from seqfeat.run.chunks import Chunker
from seqfeat.run.pipeline import Rest
from seqfeat.run.placement import Placement
from seqfeat.run.report import Outcome, Stopwatch
from seqfeat.run.stream import Compute, OnProgress, Streamer

Parts = Sequence[Sequence[Span]]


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
        with clock.stage("plan"):
            budget = plan.budget(threads, placement.choose(plan), available, placement.gpu_memory())
        self.budget = replace(budget, workers=1) if plan.is_in_memory else budget
        # Tables are loaded inside this context, which a run that spills replaces to put them in mapped files.
        self.holding: Callable[[], AbstractContextManager[object]] = nullcontext
        self._streamer: Streamer | None = None

    @property
    def streamer(self) -> Streamer:
        assert self._streamer
        return self._streamer

    @property
    def features(self) -> FeatureChain:
        return self.streamer.features

    def start(self, parts: Parts) -> None:
        """Load the tables and begin to start the device, unless that is done. `parts` are written first."""
        if self._streamer:
            return
        plan, budget, threads_per_chunk = self._plan, self.budget, 1
        self._placement.planned()
        with self.holding():
            with self._clock.stage("read"):
                plan.load(self._placement.is_on_gpu and not plan.is_partitioned)
            # With fewer chunks than threads, the spare threads help inside each chunk.
            spans = list(chain.from_iterable(parts))
            if rows_in(spans) is not None and not plan.is_partitioned:
                chunks = math.ceil(plan.output_scan.size(spans) / budget.chunk_bytes)
                threads_per_chunk = budget.threads // min(budget.workers, max(1, chunks))
            started = self._placement.start(plan, plan.planned, threads_per_chunk)
            if budget.on_disk:
                started.result()  # here, where a full disk is explained
        self._streamer = Streamer(started, self._placement, plan.cache, self._clock, threads_per_chunk)

    def write(self, parts: Parts, output: Output | MemorySink, on_progress: OnProgress) -> int:
        """Write each of `parts` to the output's part of the same number. Return the number of rows."""
        plan = self._plan
        for pass_, scan in self._aggregating_passes():
            self._aggregate(pass_, scan, scan.parts, on_progress)
        chunker = Chunker(plan.output_scan, parts, self.budget, self.streamer.request)
        compute = partial(FeatureChain.compute, pass_=plan.passes[-1])
        rows = self._write(chunker, compute, plan.kept, plan.layout, output, on_progress)
        _ = self.features  # a bad device or table also fails a run that has no rows
        return rows

    def write_sides(self, outputs: Sequence[Output]) -> None:
        """Write each second output, such as that of --edge-grad."""
        for output, side in zip(outputs, self._plan.sides, strict=True):
            chunker = Chunker(side.scan, side.scan.parts, self.budget, self.streamer.request)
            compute = partial(FeatureChain.compute_side, number=side.feature)
            self._write(chunker, compute, side.kept, side.layout, output, _no_progress)

    def rehearse(self) -> None:
        """Compute the first span of every pass and output, and drop the results."""
        plan = self._plan
        self.start(_first_span(plan.output_scan))
        for pass_, scan in self._aggregating_passes():
            self._aggregate(pass_, scan, _first_span(scan), _no_progress)
        outputs = [(plan.output_scan, partial(FeatureChain.compute, pass_=plan.passes[-1]))]
        for side in plan.sides:
            outputs.append((side.scan, partial(FeatureChain.compute_side, number=side.feature)))
        for scan, compute in outputs:
            chunker = Chunker(scan, _first_span(scan), self.budget, self.streamer.request)
            self.streamer.stream(
                chunker, compute, lambda batch: (None, 0), lambda *_: None, lambda part: None, _no_progress
            )

    def outcome(self, rows: int) -> Outcome:
        backend = self.features.backend
        self.features.watch.warn()
        is_offloaded = backend.device != backend.array_device and not self._plan.is_partitioned
        return Outcome(rows, backend.device, backend.model, self.budget.threads, is_offloaded)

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

        return self.streamer.stream(
            chunker, compute_and_download, encode, output.append, output.finish, on_progress
        )

    def _aggregating_passes(self) -> list[tuple[Pass, Scan]]:
        """Return the passes that feed aggregators, with their scans. Partitioned work has done its own."""
        plan = self._plan
        return [] if plan.is_partitioned else list(zip(plan.passes[:-1], plan.input_scans, strict=True))

    def _aggregate(self, pass_: Pass, scan: Scan, parts: Parts, on_progress: OnProgress) -> None:
        """Stream the input into a feature's aggregator, which takes the place of an output."""
        assert pass_.aggregating is not None
        aggregator = self.features.aggregator(pass_.aggregating)
        backend, budget = self.features.backend, self.budget

        def merge(part: int, prepared: Any, is_behind: bool) -> Rest | None:
            with backend.active():
                return aggregator.merge(prepared)

        if isinstance(backend, Gpu):
            budget = budget.within(backend.free_bytes() // 8)  # what is prepared waits its turn on the GPU
        chunker = Chunker(scan, parts, budget, self.streamer.request)
        compute = partial(FeatureChain.compute, pass_=pass_)
        self.streamer.stream(
            chunker, compute, aggregator.prepare, merge, lambda part: None, on_progress, is_aggregating=True
        )
        with backend.active(), self._clock.stage("compute"):
            aggregator.finish()


def _first_span(scan: Scan) -> Parts:
    return [list(islice(chain.from_iterable(scan.parts), 1))]


def _no_progress(done: int, total: int | None) -> None:
    """Ignore the progress of a pass."""
