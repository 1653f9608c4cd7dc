"""The spill folder is checked for room, is cleared after any run, and lets `--resume` go on."""

import errno
import os
import resource
import shutil
import signal
from pathlib import Path

import pytest

from seqfeat.output.lease import Lease
from seqfeat.run.tasks import TaskRunner
from seqfeat.spill.folder import SpillFolder
from seqfeat.spill.store import StoreFile
from tests.support.files import save, vectors, write
from tests.support.partitioned_job import rows_of
from tests.support.spilling import JOBS, bits, run

SMALL = "--memory", "32KB", "--spill", "spill"


def failed(cli, job, *flags, output="out"):
    assert cli.run(*JOBS.get(job, job).split(), "-o", output, "--device", "cpu", *SMALL, *flags) != 0
    assert "unexpected" not in cli.stderr
    return cli.stderr


def stopped(cli, job, tasks, *flags, is_killed=False):
    """Runs a job until it has done some tasks. If it `is_killed`, it does not clear up."""
    done = []

    def do(runner, task, context, original=TaskRunner.do):
        if tasks(task, done):
            raise KeyboardInterrupt
        done.append(task)
        return original(runner, task, context)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TaskRunner, "do", do)
        if is_killed:
            patch.setattr(SpillFolder, "__exit__", lambda self, *_: self._lease._sign_of_life.close())
        failed(cli, job, *flags)
    return done


def test_too_little_room_is_refused_before_any_work(on_cpu, monkeypatch):
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path, usage=shutil.disk_usage: usage(path)._replace(free=5000)
    )
    monkeypatch.delattr(TaskRunner, "do")
    assert "spilling the events of events needs about " in failed(on_cpu, "log")
    assert f"in {Path('spill').absolute()}, which has 4.9 KB free" in on_cpu.stderr
    assert not Path("spill").exists()


@pytest.mark.parametrize("job", JOBS)
def test_the_estimate_is_near_what_is_written(on_cpu, monkeypatch, job):
    asked, sizes = [], []

    def do(runner, task, context, original=TaskRunner.do):
        done = original(runner, task, context)
        sizes.append(sum(each.stat().st_size for each in Path("spill").glob("*/_????????????????")))
        return done

    monkeypatch.setattr(SpillFolder, "require", lambda self, size, what: asked.append(size))
    monkeypatch.setattr(TaskRunner, "do", do)
    run(on_cpu, job, "out", "--memory", "200KB" if job == "log" else "36KB", "--spill", "spill")
    assert max(sizes) / 3 < asked[0] < max(sizes) * 3


def test_a_disk_that_fills_up_and_a_run_that_goes_on(on_cpu, monkeypatch):
    def add(file, array, original=StoreFile.add):
        if array.dtype == "float32" and array.shape[1] > 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original(file, array)

    with monkeypatch.context() as patch:
        patch.setattr(StoreFile, "add", add)
        message = failed(on_cpu, "graph", "--resume")
    assert f"cannot spill to {Path('spill').absolute()}: No space left on device. Make room" in message
    assert "The finished steps are kept" in message
    assert run(on_cpu, "graph", "out", *SMALL, "--resume")["spilled"][0]["tasks_skipped"] > 0
    run(on_cpu, "graph", "whole")
    assert bits("out") == bits("whole")


def test_a_mapped_table_that_the_disk_cannot_take(on_cpu):
    save("table.parquet", {"vector": vectors([[1.0] * 8] * 50_000)})
    job = "pool places -c ids --table table.parquet"
    run(on_cpu, job, "compiled", *SMALL)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        message = failed(on_cpu, job)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert "cannot spill to" in message
    assert "File too large" in message


@pytest.mark.parametrize("job", JOBS)
def test_resume_skips_what_was_finished_whatever_the_budget(on_cpu, job):
    expected = run(on_cpu, job, "whole")
    total = sum(each.get("tasks", 0) for each in run(on_cpu, job, "unbroken", *SMALL)["spilled"])

    def is_enough(task, done):
        return sum(len(each.items) for each in [*done, task]) > 0.7 * total and done

    done = stopped(on_cpu, job, is_enough, is_killed=True)
    report = run(on_cpu, job, "out", "--resume", "--spill", "spill", "--memory", "20KB", "--threads", 1)
    assert sum(each.get("tasks_skipped", 0) for each in report["spilled"]) == sum(
        len(each.items) for each in done
    )
    assert (bits("out"), report["features"]) == (bits("whole"), expected["features"])
    assert not list(Path("spill").glob("*"))


def test_resume_does_not_go_on_from_other_edges(on_cpu):
    stopped(on_cpu, "graph", lambda task, done: task.method == "_gather", "--resume")
    assert list(Path("spill").glob("*/_step.*"))
    save("edges/0.parquet", rows_of("edges")[:100])
    assert run(on_cpu, "graph", "out", *SMALL, "--resume", "--overwrite")["spilled"][0]["tasks_skipped"] == 0
    run(on_cpu, "graph", "whole")
    assert bits("out") == bits("whole")


def test_a_stopped_run_without_resume_leaves_nothing(on_cpu):
    stopped(on_cpu, "graph", lambda task, done: task.method == "_gather")
    assert not Path("spill").exists()


@pytest.mark.parametrize("flags", [SMALL, ("--spill", "spill")])
def test_the_next_run_clears_what_a_killed_one_left_and_nothing_else(on_cpu, flags):
    stopped(on_cpu, "graph", lambda task, done: task.method == "_gather", is_killed=True)
    (dead,) = Path("spill").iterdir()
    others = [write("spill/notes.txt", "mine"), write("spill/_seqfeat-spill.alive/_file", "in use")]
    lease = Lease(others[1].parent, "spill")
    assert lease.take(lambda label: True)
    run(on_cpu, "log", "other", *flags)
    assert (dead.exists(), all(map(Path.exists, others))) == (False, True)
    lease.release()


def test_finished_hops_are_removed_as_the_run_goes(on_cpu, monkeypatch):
    sizes = []

    def do(runner, task, context, original=TaskRunner.do):
        sizes.append(sum(each.stat().st_size for each in Path("spill").glob("*/_????????????????")))
        return original(runner, task, context)

    monkeypatch.setattr(TaskRunner, "do", do)
    run(on_cpu, f"{JOBS['graph']} --hops 9 --last-hop".replace("--hops 3", ""), "out", *SMALL)
    assert max(sizes[-len(sizes) // 4 :]) <= max(sizes[: len(sizes) // 2])


@pytest.mark.parametrize(
    ("folder", "status", "cause"),
    [
        ("", 2, "--spill is empty"),
        ("table.npy", 2, "is a file"),
        ("table.npy/below", 1, "directory. Choose another"),
    ],
)
def test_bad_folders(on_cpu, folder, status, cause):
    command, *words = JOBS["log"].split()
    assert cause in on_cpu.refuses(status, *words, "--memory", "32KB", "--spill", folder, command=command)


def test_a_tmpdir_that_does_not_exist_is_named(on_cpu, monkeypatch):
    monkeypatch.setenv("TMPDIR", "gone")
    report = run(on_cpu, "graph", "out", "--memory", "32KB")
    assert sum("because $TMPDIR, gone, cannot be written" in each for each in report["warnings"]) == 1
