"""A `TaskRunner` does the tasks of partitioned work in one process: the run's own, or a worker's."""

import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import pyarrow as pa

from seqfeat.backends.base import Backend
from seqfeat.context import RunContext, parallel_map
from seqfeat.data.batch import Encode
from seqfeat.data.span import Span
from seqfeat.ops.feature import Feature
from seqfeat.plan.features import PlannedFeature
from seqfeat.plan.passes import Pass
from seqfeat.plan.plan import Plan
from seqfeat.plan.scan import Scan
from seqfeat.run.chain import FeatureChain
from seqfeat.run.chunks import Chunker
from seqfeat.run.executor import Executor
from seqfeat.run.placement import Placement
from seqfeat.run.report import Stopwatch
from seqfeat.run.stream import Streamer
from seqfeat.spill.steps import Done, Made, Partitioned, Task
from seqfeat.storage.disk_arrays import DiskArrays

_ARRAYS_SHARE = 0.75  # of the memory. Arrays beyond it go to disk, as those of one very large key do.


class TaskRunner:
    """A runner is the `Workplace` of its tasks, which it does one at a time."""

    def __init__(
        self,
        plan: Plan,
        work: Sequence[Partitioned],
        executor: Executor,
        placement: Placement,
        clock: Stopwatch,
        scratch: Path,
    ) -> None:
        """`scratch` is a local folder for arrays that do not fit."""
        self._plan, self._work, self._executor = plan, work, executor
        self._placement, self._clock = placement, clock
        self._arrays = DiskArrays(scratch, int(_ARRAYS_SHARE * executor.budget.for_partitions))
        self._group: object = None
        self._shared: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def do(self, task: Task, context: RunContext) -> Done:
        """Do a task. Its counts are left for the caller to add, as it may be done twice."""
        owner = self._work[task.owner]
        if task.group != self._group:
            self.release()
            self._group = task.group
        if owner.needs_features:
            self._executor.start([])
            _ = self._executor.features
        backend, counts = self.backend, [each.numbers.copy() for each in self._plan.counts]
        warnings, files = len(context.warnings), len(owner.store.file_sizes)

        def work(item: Any) -> Any:
            with backend.active():
                return getattr(owner, task.method)(self, item)

        def timed(item: Any) -> Any:
            with self._clock.stage("compute"):
                return work(item)

        with self._arrays.active(), self._arrays.trimmed():
            results = parallel_map(
                timed if task.at_once else work, list(task.items.values()), task.at_once or 1
            )
        pa.default_memory_pool().release_unused()  # the next task may need the memory for other things
        added = []
        for each, before in zip(self._plan.counts, counts, strict=True):
            added.append((each.numbers - before).tolist())
            each.numbers[:] = before
        written = sum(owner.store.file_sizes[files:])
        return Done(list(zip(task.items, results, strict=True)), added, context.warnings[warnings:], written)

    def release(self) -> None:
        """Free what the items of the last group shared."""
        self._shared.clear()
        self._group = None

    @functools.cached_property
    def backend(self) -> Backend:
        return self._placement.start(self._plan, [], 1).result().backend

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        with self._lock:
            if key not in self._shared:
                self._shared[key] = make()
            return self._shared[key]  # type: ignore[no-any-return]

    def stream(
        self,
        scan: Scan,
        spans: Sequence[Span],
        encode: Encode,
        append: Callable[[Any], None],
        features: Sequence[Feature] = (),
        share: float = 1,
    ) -> None:
        backend = self._executor.features.backend if features else self.backend  # which has their tables
        started: Future[FeatureChain] = Future()
        with self._clock.stage("compute"):
            started.set_result(FeatureChain([PlannedFeature(each, None, True) for each in features], backend))
        streamer = Streamer(started, self._placement, self._plan.cache, self._clock)
        self._stream(streamer, Pass(range(len(features))), scan, spans, encode, append, share)

    def stream_pass(
        self, feature: Feature, spans: range, encode: Encode, append: Callable[[Any], None]
    ) -> None:
        pass_, scan = self._plan.pass_of(feature)
        own = scan.parts[0][spans.start : spans.stop]
        self._stream(self._executor.streamer, pass_, scan, own, encode, append, share=0.5)

    def _stream(
        self,
        streamer: Streamer,
        pass_: Pass,
        scan: Scan,
        spans: Sequence[Span],
        encode: Encode,
        append: Callable[[Any], None],
        share: float,
    ) -> None:
        decoder_bytes = max((span.overhead for span in spans), default=0)
        budget = self._executor.budget.for_stream(share, scan.size(spans), decoder_bytes)
        chunker = Chunker(scan, [spans], budget, streamer.request)
        streamer.stream(
            chunker,
            functools.partial(FeatureChain.compute, pass_=pass_),
            encode,
            lambda part, encoded, is_behind: append(encoded),
            lambda part: None,
            lambda done, total: None,
        )
