"""Work that runs out of GPU memory is tried again with fewer rows at a time."""

import threading

import pytest

from seqfeat.errors import GpuMemoryError, RowError
from seqfeat.run.retry import OomRetry


def test_shrinking_covers_each_row_once_and_lets_fewer_run():
    shrinker, running, all_started = OomRetry(4, lambda: None), [], threading.Barrier(4)

    def work(first, count):
        if count == 100:
            all_started.wait()
        running.append(count)
        try:
            if sum(running) > 10:
                raise GpuMemoryError("full")
            return list(range(first, first + count))
        finally:
            running.remove(count)

    results = []
    threads = [threading.Thread(target=lambda: results.append(shrinker.run(work, 100))) for _ in range(4)]
    list(map(threading.Thread.start, threads))
    list(map(threading.Thread.join, threads))
    assert [[row for rows in own for row in rows] for own in results] == [list(range(100))] * 4


def test_an_error_after_shrinking_still_names_its_row():
    def work(first, count):
        if count > 4:
            raise GpuMemoryError("full")
        if first <= 13 < first + count:
            raise RowError(13 - first, "bad")

    with pytest.raises(RowError) as raised:
        OomRetry(1, lambda: None).run(work, 20)
    assert raised.value.row == 13
