"""The pipeline keeps chunks in order and within its memory budget."""

import random
import threading
import time

import pytest

from seqfeat.run.pipeline import Pipeline, Task


@pytest.mark.parametrize("seed", range(12))
def test_order_and_memory_hold_whatever_the_timing(seed):
    rng = random.Random(seed)
    threads, memory = rng.choice([1, 2, 8]), rng.choice([1, 3, 20])
    shapes = [(rng.randrange(3), rng.choice([0, 1, 2, 30])) for _ in range(12)]
    lock, held, peaks = threading.Lock(), set(), [0]
    written = {part: [] for part, _ in shapes}

    def chunks(task, count):
        for index in range(count):
            with lock:
                held.add((task, index))
                peaks.append(len(held))
            yield task, index

    def process(chunk):
        time.sleep(rng.random() ** 4 / 200)
        return chunk, 1

    def write(part, chunk, is_behind):
        def rest():
            time.sleep(rng.random() ** 4 / 500)
            assert "end" not in written[part]
            with lock:
                held.remove(chunk)

        written[part].append(chunk)
        return [rest] if is_behind else rest() or []

    tasks = [Task(part, chunks(task, count)) for task, (part, count) in enumerate(shapes)]
    Pipeline(tasks, process, write, lambda part: written[part].append("end"), memory, chunk_bytes=1).run(
        threads
    )

    for part, got in written.items():
        own = [
            (task, index)
            for task, shape in enumerate(shapes)
            if shape[0] == part
            for index in range(shape[1])
        ]
        assert got == [*own, "end"]
    assert max(peaks) <= memory + 1


def test_chunks_of_one_task_are_processed_at_once():
    together, written = threading.Barrier(4, timeout=30), []

    def process(chunk):
        together.wait()
        return chunk, 1

    Pipeline(
        [Task(0, iter(range(8)))],
        process,
        lambda _, chunk, is_behind: written.append(chunk) or [],
        lambda _: None,
        100,
        1,
    ).run(4)
    assert written == list(range(8))


def test_results_that_pile_up_are_written_at_once():
    together, behind, finished = threading.Barrier(2, timeout=30), [], []
    others_done, first_is_written = threading.Event(), threading.Event()

    def process(chunk):
        if chunk == 0:
            others_done.wait(30)
        elif chunk == 4:  # whose thread then finds chunk 1 waiting
            others_done.set()
            first_is_written.wait(30)
        return chunk, 1

    def write(part, chunk, is_behind):
        behind.append(is_behind)
        return [lambda: (first_is_written.set(), together.wait())] if chunk < 2 else []

    Pipeline([Task(0, iter(range(5)))], process, write, finished.append, 100, 1).run(2)
    assert (behind[:2], behind[-1], finished) == ([True, True], False, [0])


def test_threads_with_nothing_left_to_fetch_help_to_write():
    together, exhausted, finished = threading.Barrier(3, timeout=10), threading.Event(), []

    def chunks():
        yield from range(3)
        exhausted.set()

    def process(chunk):
        if chunk == 0:
            exhausted.wait(10)
            time.sleep(0.05)  # by when the other threads have found that they cannot write yet
        return chunk, 1

    Pipeline([Task(0, chunks())], process, lambda *_: [together.wait], finished.append, 100, 1).run(3)
    assert finished == [0]


def test_the_earliest_failure_is_raised_and_nothing_is_finished():
    later_failed, finished = threading.Event(), []

    def process(chunk):
        if chunk == "early":
            later_failed.wait(30)
        later_failed.set()
        raise ValueError(chunk)

    tasks = [Task(0, iter(["early"])), Task(0, iter(["late"]))]
    with pytest.raises(ValueError, match="early"):
        Pipeline(tasks, process, lambda *_: [], finished.append, 100, 1).run(3)
    assert finished == []
