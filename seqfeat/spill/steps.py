"""Partitioned work is a series of steps. A step calls one method for many items, here or on a cluster.

An item's work writes files, and returns plain values that say where they are. Those values are recorded in
the spill folder. A run that resumes goes through the same series, and skips the items that have a record.
"""

import json
import os
import weakref
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Protocol, TypeVar

from seqfeat.backends.base import Backend
from seqfeat.context import warn
from seqfeat.data.batch import Encode
from seqfeat.data.span import Span
from seqfeat.ops.feature import Counts, Feature
from seqfeat.plan.scan import Scan
from seqfeat.plan.shards import weight
from seqfeat.spill.store import Store

Made = TypeVar("Made")
ITEMS_PER_WORKER = 4  # so that workers finish at about the same time, and a dead one wastes little
_RECORD = "_step."
_MIN_BYTES_PER_THREAD = 64 << 20


class Sizes(NamedTuple):
    """Sizes decide how work is cut. A resumed run keeps the first run's, as its files are cut by them."""

    memory: int  # of each process, for its items
    threads: int  # of each process
    workers: int = 1
    gpu_memory: int | None = None

    @property
    def items_at_once(self) -> int:
        """Return how many items of a parallel step a process works on together."""
        return max(1, min(self.threads, self.memory // _MIN_BYTES_PER_THREAD))

    @property
    def min_partitions(self) -> int:
        return 1 if self.workers == 1 else ITEMS_PER_WORKER * self.workers

    def shares(self, spans: Sequence[Span], wanted: Iterable[int] | None = None) -> list[range]:
        """Divide some of the spans, or all, into runs of neighbours. Each run is an item."""
        numbers = list(range(len(spans)) if wanted is None else wanted)
        most = sum(weight([spans[number]]) for number in numbers) / self.min_partitions
        runs: list[range] = []
        held = 0
        for number in numbers:
            if not runs or runs[-1].stop != number or (held >= most and self.workers > 1):
                runs.append(range(number, number))
                held = 0
            runs[-1], held = range(runs[-1].start, number + 1), held + weight([spans[number]])
        return runs


class Workplace(Protocol):
    """This is what an item's work may use of the process that it runs in."""

    @property
    def backend(self) -> Backend:
        """Return the back end, whose arrays are on the host even if it computes on a GPU."""

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Return what `make` returned the first time that an item of this group asked for `key`."""

    def stream(
        self,
        scan: Scan,
        spans: Sequence[Span],
        encode: Encode,
        append: Callable[[Any], None],
        features: Sequence[Feature] = (),
        share: float = 1,
    ) -> None:
        """Take spans through the five steps, computing `features`, within a `share` of the memory."""

    def stream_pass(
        self, feature: Feature, spans: range, encode: Encode, append: Callable[[Any], None]
    ) -> None:
        """Stream some spans of the pass that feeds an aggregating feature."""


class Partitioned(ABC):
    """This is a log, a graph or a gradient whose results are computed ahead, partition by partition."""

    name: str
    store: Store
    state: Any = None  # all that a worker needs to read the results, once `compute` has returned
    partitions = 0
    # Whether the plan's features and tables must be started first. Work that makes a table runs before.
    needs_features = True

    @abstractmethod
    def disk_bytes(self) -> int:
        """Estimate the most that its files take at one time."""

    @abstractmethod
    def compute(self, steps: "Steps") -> None:
        """Run the steps, and set `state`."""


class Task(NamedTuple):
    """A task is some items of one group, which a process takes together."""

    owner: int  # its place among the job's partitioned work
    method: str
    group: tuple[int, int]  # the step's number, and the group's in it
    items: dict[int, Any]  # by their numbers in the step
    at_once: int | None  # how many items run side by side, or None if each in turn has all threads


class Done(NamedTuple):
    """This is what a task has done. It holds only plain values, so that it can be recorded as JSON."""

    results: list[tuple[int, Any]]  # each item's number and result
    counts: list[list[int]]  # what to add to each of the plan's `Counts`
    warnings: list[str]
    written_bytes: int

    def add_to(self, all_counts: Sequence[Counts]) -> None:
        """Add the task's counts and warnings to the run's."""
        for counts, added in zip(all_counts, self.counts, strict=True):
            counts.numbers += added
        warn(*self.warnings)


Execute = Callable[[Sequence[Task]], Iterator[Done]]


def is_record(name: str) -> bool:
    return name.startswith(_RECORD)


class Steps:
    """This class runs the steps of a job's partitioned work, and keeps their records."""

    def __init__(
        self,
        store: Store,
        sizes: Sizes,
        owners: Sequence[Partitioned],
        counts: Sequence[Counts],
        execute: Execute,
        on_record: Callable[[], None] | None,
    ) -> None:
        """Records are kept only if there is an `on_record`, which is called for each."""
        self._store, self._owners, self._counts = store, owners, counts
        self._execute, self._on_record = execute, on_record
        self._step, self._unwanted = 0, list[str]()
        self.items: Counter[Partitioned] = Counter()
        self.skipped_items: Counter[Partitioned] = Counter()
        self.written_bytes: Counter[Partitioned] = Counter()
        with store.explaining():
            self._records = [each.name for each in store.path.iterdir() if is_record(each.name)]
        self.sizes = Sizes(*next(self._recorded(), sizes))
        if not self._records:
            self._record(sizes)

    def run(self, work: Callable[[Workplace, Any], Any], items: Sequence[Any]) -> list[Any]:
        """Return the result of a method of some partitioned work for each item. An item has all threads."""
        return self._run(work, [items], at_once=None)

    def run_parallel(self, work: Callable[[Workplace, Any], Any], *groups: Sequence[Any]) -> list[Any]:
        """Do what `run` does, with one thread for each item. A group's items share `Workplace.once`."""
        return self._run(work, groups, self.sizes.items_at_once)

    def discard(self, files: Iterable[str]) -> None:
        """Have some files removed, once the step that used them is on record."""
        self._unwanted += files

    def discard_with(self, holder: object, files: Iterable[str]) -> None:
        """Discard some files once nothing refers to `holder`. An error that drops it removes nothing."""
        weakref.finalize(holder, self._unwanted.extend, list(files))

    def remove_discarded(self) -> None:
        self._store.remove([self._unwanted.pop() for _ in range(len(self._unwanted))])

    def _run(self, work: Any, groups: Sequence[Sequence[Any]], at_once: int | None) -> list[Any]:
        self.remove_discarded()
        self._step += 1
        owner, results = work.__self__, dict[int, Any]()
        for done in self._recorded():
            results.update(self._take(Done(*done)))
        numbered = list(enumerate((group, item) for group, items in enumerate(groups) for item in items))
        self.items[owner] += len(numbered)
        self.skipped_items[owner] += len(results)
        tasks = []
        for group, members in groupby(numbered, lambda each: each[1][0]):
            left = [(number, item) for number, (_, item) in members if number not in results]
            count = min(len(left), -(-self.sizes.min_partitions // len(groups))) if at_once else len(left)
            tasks += [
                Task(self._owners.index(owner), work.__name__, (self._step, group), dict(some), at_once)
                for some in (left[first::count] for first in range(count))
            ]
        for done in self._execute(tasks):
            self._record(done)
            self.written_bytes[owner] += done.written_bytes
            results.update(self._take(done))
        return [results[number] for number, _ in numbered]

    def _take(self, done: Done) -> list[tuple[int, Any]]:
        done.add_to(self._counts)
        if self._on_record:
            self._on_record()
        return done.results

    def _record(self, value: object) -> None:
        if self._on_record:
            with self._store.writing(f"{_RECORD}{self._step}.{os.urandom(6).hex()}") as file:
                file.file.write(json.dumps(value).encode())

    def _recorded(self) -> Iterator[Any]:
        """Yield what earlier runs recorded for the current step."""
        for name in (name for name in self._records if name.startswith(f"{_RECORD}{self._step}.")):
            with self._store.explaining(), (self._store.path / name).open("rb") as file:
                yield json.load(file)
