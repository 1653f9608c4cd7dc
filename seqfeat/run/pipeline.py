"""The `Pipeline` runs tasks on many threads, and writes each part's results in order.

Every thread does whatever is next: it fetches a chunk from the earliest task that is free, processes it, and
leaves the result in the task's queue. Whoever finds a part's next result ready writes it. So no thread waits
for its turn, and a chunk stays on the core that decoded it. If results pile up before one file, a write may
only make room for its result, and fill that while other threads go on to the next.
"""

import contextvars
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

Chunk = TypeVar("Chunk")
Rest = Callable[[], None]  # what is left of a write once its place in the order is settled
_BEHIND, _LOOKAHEAD = 3, 8  # a part is behind if so many of its next places have a result
_SECONDS_TO_STOP = 2.0  # a thread that waits on a pipe may never return


@dataclass(eq=False)
class _Place:
    """This is a chunk's place in its task's queue, with the bytes that it holds."""

    size: int
    is_ready: bool = False
    result: Any = None  # None where the task turned out to have no more chunks


@dataclass(eq=False)
class Task(Generic[Chunk]):
    """A task is a run of chunks for one part, which one thread at a time may fetch from."""

    part: int
    chunks: Iterator[Chunk]
    queue: deque[_Place] = field(default_factory=deque)
    is_being_read: bool = False


class Pipeline(Generic[Chunk]):
    """A pipeline keeps the chunks in flight within `memory` bytes."""

    def __init__(
        self,
        tasks: Sequence[Task[Chunk]],
        process: Callable[[Chunk], tuple[Any, int]],
        write: Callable[[int, Any, bool], list[Rest]],
        finish: Callable[[int], None],
        memory: int,
        chunk_bytes: int,
        max_open: int | None = None,
    ) -> None:
        """Set up the steps. `process` returns a result and its size; `write` and `finish` get the part.

        `write` is also told whether results are piling up, and returns any work that need not be in order.
        No more than `max_open` tasks are begun and not read to their end.
        """
        self._process, self._write, self._finish = process, write, finish
        self._memory, self._chunk_bytes, self._max_open = memory, chunk_bytes, max_open
        self._changed = threading.Condition()
        self._unread = deque(tasks)
        self._unwritten: dict[int, deque[Task[Chunk]]] = defaultdict(deque)
        for task in tasks:
            self._unwritten[task.part].append(task)
        self._order = {task: index for index, task in enumerate(tasks)}
        self._parts_being_written: set[int] = set()
        self._unfinished_writes: Counter[int] = Counter()  # by part
        self._free_turns: set[int] = set()  # parts whose last writer is still filling the room that it made
        self._held = 0
        self._failures: list[tuple[tuple[int, int], BaseException]] = []
        self._claims = 0
        self._is_stopped = False
        # Not the condition, whose lock a signal's exception can leave in the wrong state.
        self._exits: SimpleQueue[None] = SimpleQueue()

    def run(self, threads: int) -> None:
        """Run all tasks. If some fail, raise the failure that is earliest in the input."""
        workers = [
            threading.Thread(target=contextvars.copy_context().run, args=[self._work], daemon=True)
            for _ in range(threads)
        ]
        try:
            for worker in workers:
                worker.start()
            for _ in workers:
                self._exits.get()
                if self._failures:
                    break
        finally:
            with self._changed:
                self._is_stopped = True
                self._changed.notify_all()
            deadline = time.monotonic() + _SECONDS_TO_STOP
            for worker in filter(threading.Thread.is_alive, workers):
                worker.join(max(0, deadline - time.monotonic()))
        if self._failures:
            raise min(self._failures, key=lambda failure: failure[0])[1]

    def _work(self) -> None:
        """Claim, process and write chunks until none is left or one fails."""
        rank = (0, 0)
        try:
            while (claim := self._claim()) is not None:
                if isinstance(claim, int):
                    self._write_ready(claim)
                    continue
                task, place, rank = claim
                self._fill(task, place)
                self._write_ready(task.part)
        except BaseException as error:
            with self._changed:
                self._failures.append((rank, error))
                self._is_stopped = True
        finally:
            self._exits.put(None)

    def _claim(self) -> tuple[Task[Chunk], _Place, tuple[int, int]] | int | None:
        """Wait for a task that may fetch a chunk. Return it, the chunk's place and its rank in the input.

        If there is nothing to fetch, return the number of a part whose next result may be ready to write.
        """
        with self._changed:
            while (self._unread or any(self._unwritten.values())) and not self._is_stopped:
                candidates = islice(self._unread, self._max_open)
                task = next((task for task in candidates if not task.is_being_read), None)
                if task and (self._is_awaited(task) or self._held + self._chunk_bytes <= self._memory):
                    place = _Place(self._chunk_bytes)
                    task.queue.append(place)
                    task.is_being_read = True
                    self._held += place.size
                    self._claims += 1
                    return task, place, (self._order[task], self._claims)
                if self._free_turns:
                    return self._free_turns.pop()
                self._changed.wait()
            return None

    def _is_awaited(self, task: Task[Chunk]) -> bool:
        """Return whether a task may fetch past the budget, as the results that wait for it could fill it."""
        return task is self._unread[0] is self._unwritten[task.part][0] and not task.queue

    def _fill(self, task: Task[Chunk], place: _Place) -> None:
        """Fetch and process a task's next chunk, and leave the result in its place."""
        chunk = next(task.chunks, None)
        with self._changed:
            task.is_being_read = False
            if chunk is None:
                self._unread.remove(task)
            self._changed.notify_all()
        result, size = (None, 0) if chunk is None else self._process(chunk)
        with self._changed:
            self._held += size - place.size
            place.size, place.result, place.is_ready = size, result, True

    def _write_ready(self, part: int) -> None:
        """Write a part's results for as long as the next is ready, unless another thread is at it."""
        tasks = self._unwritten[part]
        while turn := self._take_turn(part):
            place, is_behind = turn
            rests = [] if place.result is None else self._write(part, place.result, is_behind)
            if place.result is None and len(tasks) == 1:
                self._finish(part)
            with self._changed:
                self._parts_being_written.remove(part)
                tasks[0].queue.popleft()
                if place.result is None:
                    tasks.popleft()
                self._unfinished_writes[part] += 1
                if rests:
                    self._free_turns.add(part)
                    self._changed.notify()
            while rests:  # each holds the result's buffers, so none is kept
                rests.pop(0)()
            with self._changed:
                self._unfinished_writes[part] -= 1
                self._held -= place.size
                place.result = None
                self._changed.notify_all()

    def _take_turn(self, part: int) -> tuple[_Place, bool] | None:
        """Claim the part's next place if it can be written now. Also return whether the part is behind."""
        tasks = self._unwritten[part]
        with self._changed:
            if tasks and tasks[0].queue and part not in self._parts_being_written and not self._is_stopped:
                queues = (task.queue for task in islice(tasks, _LOOKAHEAD))
                places = list(islice(chain.from_iterable(queues), _LOOKAHEAD))
                # The end of the part is left to whichever thread completes its last write.
                is_end = places[0].result is None and len(tasks) == 1
                if places[0].is_ready and not (is_end and self._unfinished_writes[part]):
                    self._parts_being_written.add(part)
                    return places[0], sum(each.result is not None for each in places) >= _BEHIND
            self._changed.notify_all()
            return None
