"""Work that runs out of GPU memory is tried again on fewer rows, and with fewer threads beside it."""

import threading
from collections.abc import Callable
from typing import TypeVar

from seqfeat.errors import GpuMemoryError, RowError

Result = TypeVar("Result")


class OomRetry:
    """All threads share one of these, so that what one chunk has learnt serves the next."""

    def __init__(self, threads: int, free_memory: Callable[[], None]) -> None:
        self._free_memory, self._max_running = free_memory, threads
        self._max_rows: int | None = None
        self._running = 0
        self._changed = threading.Condition()

    def run(self, work: Callable[[int, int], Result], rows: int) -> list[Result]:
        """Cover `rows` rows with calls of `work(first, count)`, which must leave no trace when it fails."""
        results: list[Result] = []
        done, last_tries = 0, 2
        while done < rows or not results:
            with self._changed:
                self._changed.wait_for(lambda: self._running < self._max_running)
                self._running += 1
                count, is_alone = min(rows - done, self._max_rows or rows), self._max_running == 1
            failure = None
            try:
                results.append(work(done, count))
            except GpuMemoryError as error:
                failure = str(error)  # and not the error, whose traceback holds the arrays
            except RowError as error:
                error.row += done
                raise
            finally:
                self._leave(count, has_failed=failure is not None)
            if failure is None:
                done, last_tries = done + count, 2
                continue
            last_tries -= is_alone and count <= 1
            if not last_tries:
                raise RowError(done, f"even this row alone does not fit: {failure}")
            self._free_memory()
        return results

    def _leave(self, count: int, has_failed: bool) -> None:
        """End a try. Halve the rows and threads if it failed, and let the rows grow if it did not."""
        with self._changed:
            if has_failed:
                self._max_rows, self._max_running = max(1, count // 2), max(1, self._running // 2)
            elif count == self._max_rows:  # one long row must not slow all that follow
                self._max_rows += 1 + count // 8
            self._running -= 1
            self._changed.notify_all()
