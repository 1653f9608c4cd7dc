"""Jobs run on real Dask clusters, which listen only on this machine."""

import json
import logging
import os
import pickle
import signal
import socket
import time
from pathlib import Path

import pyarrow as pa
import pytest

import seqfeat
from seqfeat import driver
from seqfeat.backends import devices
from seqfeat.run import dask_client as cluster_module
from seqfeat.run import dask_worker
from tests.support import partitioned_job, spilling
from tests.support.files import corrupt, save, write
from tests.support.partitioned_job import (
    FLAGS,
    PARTS,
    ended,
    is_finished,
    left_overs,
    rows_of,
    run,
    save_part,
    seen,
    start,
)
from tests.support.separate_memory import SeparateMemory

distributed = pytest.importorskip("distributed")
dask = pytest.importorskip("dask")

FEATURE = {"op": "pool", "column": "ids", "table": "table.npy", "reduce": ["mean", "max"]}


@pytest.fixture(autouse=True)
def inputs(on_cpu, monkeypatch):
    monkeypatch.setattr(cluster_module, "SECONDS_FOR_WORKERS", 30)
    partitioned_job.save_inputs()
    save_part("in/day=2/part-3.parquet", seed=9, rows=3000)  # large enough to be cut


def two_workers():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


client = pytest.fixture(two_workers, scope="module", name="client")
# A test that kills a worker has its own cluster, so that no other test depends on Dask restarting it.
doomed = pytest.fixture(two_workers, name="doomed")


def on(client, workers=2):
    return "--cluster", client.scheduler.address, "--workers", workers


def job(client):
    keys = {"input": "in", "output": "out", "device": "cpu", "workers": 2, "features": [FEATURE]}
    return seqfeat.Job({"version": 1, "cluster": client.scheduler.address, **keys})


def assert_as_single():
    assert (rows_of("out").equals(rows_of("single")), is_finished("out"), left_overs("out")) == (
        True,
        True,
        [],
    )


def test_a_local_cluster(on_device):
    single = run(on_device, "single")
    flags = ("--cluster", "local", "--workers", 2, "--device", on_device.device, "--report", "cluster.json")
    assert ended(start("out", *flags)) == (0, "")
    assert_as_single()
    report = json.loads(Path("cluster.json").read_text())
    for field in ("rows", "ids", "features", "results", "warnings", "device"):
        assert report[field] == single[field]
    assert report["workers"] == 2


def test_a_running_cluster_and_the_next_night(on_cpu, client):
    run(on_cpu, "out", *on(client))
    save_part("in/day=3/part-0.parquet", seed=12, rows=70)
    assert run(on_cpu, "out", *on(client), "--resume")["rows"] == 70
    run(on_cpu, "single")
    assert_as_single()


def test_tables_load_once_and_only_descriptions_travel(on_cpu, client, monkeypatch):
    def count_loads():
        from seqfeat.plan.plan import Plan

        def load(plan, is_on_gpu, original=Plan.load):
            Plan.loads += 1
            original(plan, is_on_gpu)

        Plan.load, Plan.loads = load, 0

    def loads():
        from seqfeat.plan.plan import Plan

        return Plan.loads

    def submit(self, task, original=distributed.Client.submit, **options):
        sizes.append(len(pickle.dumps(task)))
        return original(self, task, **options)

    sizes, progress = [], []
    client.run(count_loads)
    monkeypatch.setattr(distributed.Client, "submit", submit)
    report = job(client).run(lambda done, total: progress.append((done, total)))
    assert sum(client.run(loads).values()) == report.workers < len(sizes)
    assert max(sizes) < Path("table.npy").stat().st_size / 8
    assert (progress == sorted(progress), progress[-1]) == (True, (5400, 5400))


def test_an_error_names_its_cause_and_resume_goes_on(on_cpu, client):
    run(on_cpu, "single")
    whole = corrupt(part := Path("in", PARTS[4]))
    assert on_cpu.run("pool", "in", "-o", "out", *FLAGS, "--device", "cpu", *on(client)) == 1
    assert (str(part) in on_cpu.stderr, "Traceback" in on_cpu.stderr, seen("out")) == (True, False, {})
    part.write_bytes(whole)
    run(on_cpu, "out", "--resume")
    assert_as_single()


def test_a_worker_is_killed_in_the_middle_of_a_file(on_cpu, doomed):
    def die_at_third_write(marker):
        import itertools

        def writev(descriptor, buffers, original=os.writev, writes=itertools.count()):  # noqa: B008
            if next(writes) == 2:
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return original(descriptor, buffers)

        os.writev = writev

    single = run(on_cpu, "single")
    doomed.run(die_at_third_write, Path("died").absolute(), workers=list(doomed.nthreads())[:1])
    report = run(on_cpu, "out", *on(doomed))
    assert Path("died").exists()
    assert (report["rows"], report["features"]) == (single["rows"], single["features"])
    assert_as_single()


def test_a_job_file_with_a_propagated_table(on_cpu, client):
    write("edges.csv", "src,dst\n" + "".join(f"{node},{node * 7 % 500}\n" for node in range(400)))
    table = '[tables.near]\npath = "table.npy"\ngraph = { edges = "edges.csv", reduce = "mean" }\n'
    write(
        "job.toml",
        f'version = 1\ninput = "in"\n{table}[[features]]\nop = "pool"\ncolumn = "ids"\ntable = "near"',
    )
    on_cpu.ok("job.toml", "-o", "single", "--report", "single.json", command="run")
    on_cpu.ok("job.toml", "-o", "out", "--report", "out.json", *on(client), command="run")
    assert_as_single()
    single, out = (json.loads(Path(f"{name}.json").read_text())["features"] for name in ("single", "out"))
    assert out == single


def test_no_scheduler_and_too_few_workers(on_cpu, client, monkeypatch, caplog):
    monkeypatch.setattr(cluster_module, "SECONDS_TO_CONNECT", 1)
    monkeypatch.setattr(cluster_module, "SECONDS_FOR_WORKERS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert "no Dask scheduler answers" in on_cpu.refuses(
            1, "in", *FLAGS, "--cluster", address, output="out"
        )
    assert "has fewer than 3 workers" in on_cpu.refuses(1, "in", *FLAGS, *on(client, workers=3), output="out")
    assert "has 2 of 3." in caplog.text


def test_a_scheduler_that_is_lost(on_cpu, monkeypatch):
    monkeypatch.setattr(cluster_module, "SECONDS_TO_CONNECT", 3)  # which each later call waits out
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
        distributed.LocalCluster(
            n_workers=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):

        def progress(done, total):
            if done:
                cluster.sync(cluster.scheduler.close)

        keys = {"input": "in", "output": "out", "device": "cpu", "features": [FEATURE]}
        with pytest.raises(seqfeat.SeqfeatError, match="the Dask scheduler was lost"):
            seqfeat.Job({"cluster": cluster.scheduler_address, **keys}).run(progress)
    assert not is_finished("out")


def test_workers_take_the_folders_wider_types(on_cpu, client):
    save("days/day=1/a.parquet", {"row": [2**40], "ids": [[1]]})
    save("days/day=2/a.parquet", {"row": pa.array([1], pa.int32()), "ids": [[1]]})
    for day in (1, 2):
        assert run(on_cpu, "out", "--resume", *on(client), rows=f"days/day={day}")["warnings"] == []
    assert rows_of("out")["row"].to_pylist() == [2**40, 1]


def test_workers_that_dask_has_paused_for_their_memory(on_cpu, client, monkeypatch):
    def pause_at(fraction, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = fraction

    def pause_and_bundle(*arguments):
        client.run(pause_at, 1e-6)
        while not all(client.run(lambda dask_worker: dask_worker.status.name == "paused").values()):
            time.sleep(0.05)
        return bundle(*arguments)

    bundle = cluster_module.Cluster._bundle
    monkeypatch.setattr(cluster_module, "SECONDS_UNTIL_STALLED", 1)
    monkeypatch.setattr(cluster_module.Cluster, "_bundle", pause_and_bundle)
    try:
        assert on_cpu.run("pool", "in", "-o", "out", *FLAGS, *on(client)) == 1
    finally:
        monkeypatch.setattr(cluster_module.Cluster, "_bundle", bundle)
        client.run(pause_at, 0.8)
    assert "Dask has paused every worker" in on_cpu.stderr
    assert run(on_cpu, "out", "--resume", *on(client))["complete"]


@pytest.mark.parametrize("job", spilling.JOBS)
def test_partitions_on_a_cluster(on_cpu, client, job):
    spilling.save_inputs()
    report = spilling.assert_as_in_memory(on_cpu, job, *on(client))
    assert (report["workers"], left_overs("out")) == (2, [])
    assert min(each["partitions"] for each in report["spilled"]) >= 4


def test_workers_do_not_plan_and_hold_no_whole_log_or_graph(on_cpu, client):
    def watch():
        from seqfeat.ops.graph.edges import EdgeList
        from seqfeat.ops.history.events import SortedEvents
        from seqfeat.plan.plan import Plan

        def note(owner, name, measure):
            def noted(self, *arguments, original=getattr(owner, name)):  # noqa: B008
                Plan.seen.append((owner.__name__, measure(self, *arguments)))
                return original(self, *arguments)

            setattr(owner, name, noted)

        Plan.seen = []
        note(Plan, "__init__", lambda *_: 0)
        note(SortedEvents, "__init__", lambda self, dataset, *_: dataset.count())
        note(EdgeList, "complete", lambda self, nodes: len(self))

    def watched():
        from seqfeat.plan.plan import Plan

        return Plan.seen

    spilling.save_inputs()
    client.run(watch)
    spilling.run(on_cpu, "job file", "out", *on(client))
    noted = [each for own in client.run(watched).values() for each in own]
    assert {name for name, _ in noted} == {"SortedEvents", "EdgeList"}
    assert max(size for _, size in noted) < 0.7 * spilling.EDGES  # one key has half of as many events


def at_task(method, number, then):
    """Has a worker call `then` when it has done that many tasks of a method, before it reports the last."""
    from seqfeat.run.tasks import TaskRunner

    done = []

    def do(runner, task, context, original=TaskRunner.do):
        result = original(runner, task, context)
        done.extend([task] * (task.method == method))
        if len(done) == number:
            TaskRunner.do = original
            then()
        return result

    TaskRunner.do = do


@pytest.mark.parametrize(("job", "method"), [("log", "_compute_partition"), ("graph", "_gather")])
def test_a_worker_is_killed_among_the_partitions(on_cpu, doomed, job, method):
    def die(marker=Path("died").absolute()):  # noqa: B008
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)

    spilling.save_inputs()
    doomed.run(at_task, method, 1, die, workers=list(doomed.nthreads())[:1])
    spilling.assert_as_in_memory(on_cpu, job, *on(doomed))
    assert (Path("died").exists(), left_overs("out")) == (True, [])


@pytest.mark.parametrize(("job", "method"), [("log", "_compute_partition"), ("graph", "_gather")])
def test_resume_goes_on_from_the_finished_partitions_and_hops(on_cpu, client, monkeypatch, job, method):
    """The first run stops after half of the log's partitions, or in the second of three hops."""
    methods = []

    def results(cluster, tasks, original=cluster_module.Cluster._results):
        methods.append(getattr(tasks[0], "method", None) if tasks else None)
        is_last = is_first_run and methods.count(method) == (2 if job == "graph" else 1)
        yield from original(cluster, tasks[: len(tasks) // 2] if is_last else tasks)
        if is_last:
            raise KeyboardInterrupt

    spilling.save_inputs()
    expected, is_first_run = spilling.run(on_cpu, job, "whole"), True
    monkeypatch.setattr(cluster_module.Cluster, "_results", results)
    assert on_cpu.run(*spilling.JOBS[job].split(), "-o", "out", "--device", "cpu", *on(client)) == 130
    is_first_run, methods = False, []
    report = spilling.run(on_cpu, job, "out", "--resume", *on(client))
    assert list(filter(None, methods)) == [method] * (2 if job == "graph" else 1)
    assert 0 < report["spilled"][0]["tasks_skipped"] < report["spilled"][0]["tasks"]
    assert (spilling.bits("out"), report["features"]) == (spilling.bits("whole"), expected["features"])
    assert left_overs("out") == []


def test_a_plan_that_was_changed_in_the_shared_folder_is_not_unpickled(on_cpu, client, monkeypatch):
    def survey(cluster, original=cluster_module.Cluster._survey):
        (plan,) = Path("out/_seqfeat").glob("*/_????????????????")
        plan.write_bytes(plan.read_bytes()[::-1])
        return original(cluster)

    monkeypatch.setattr(cluster_module.Cluster, "_survey", survey)
    assert "has changed since the run wrote it" in on_cpu.refuses(1, "in", *FLAGS, *on(client), output="out")


@pytest.mark.parametrize(
    ("gpus", "workers", "device", "expected"),
    [
        (3, 3, "cuda", ["cuda:0", "cuda:1", "cuda:2"]),
        (2, 3, "cuda", ["cuda:0", "cuda:0", "cuda:1"]),
        (3, 2, "cuda:2", ["cuda:2", "cuda:2"]),
    ],
)
def test_workers_share_out_stand_in_gpus(on_cpu, monkeypatch, gpus, workers, device, expected):
    started = []

    def start_stand_in(name, memory):
        started.append(name)
        gpu = SeparateMemory()
        gpu.device = name
        return gpu

    spilling.save_inputs()
    spilling.run(on_cpu, "graph", "whole")
    monkeypatch.setattr(driver, "gpu_count", lambda: gpus)
    monkeypatch.setattr(devices, "require_cuda", start_stand_in)
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(
        n_workers=workers, threads_per_worker=1, processes=False, protocol="tcp", **settings
    ) as cluster:
        flags = "--cluster", cluster.scheduler_address, "--workers", workers, "--device", device
        report = spilling.run(on_cpu, "graph", "out", *flags)
    assert (sorted(started), report["device"]) == (expected, ", ".join(sorted(set(expected))))
    assert spilling.bits("out") == spilling.bits("whole")


def test_each_machine_counts_its_own_gpus_from_zero():
    places = [("a", None), ("b", None), ("a", None), ("a", "3"), ("b", None)]
    surveys = [dask_worker.Survey(name, "", (), gpus, 1, 1, None) for name, gpus in enumerate(places)]
    assert cluster_module._ranks(surveys) == {0: 0, 1: 0, 2: 1, 3: 0, 4: 1}


@pytest.mark.parametrize(("device", "size"), [("cuda", 4), ("cuda:1", 1)])
def test_a_local_cluster_has_a_worker_for_each_gpu(on_cpu, monkeypatch, device, size):
    def start_local(cluster):
        raise seqfeat.SeqfeatError(f"would start {cluster.size}")

    monkeypatch.setattr(driver, "gpu_count", lambda: 4)
    monkeypatch.setattr(cluster_module.Cluster, "_start_local", start_local)
    flags = "--cluster", "local", "--device", device
    assert f"would start {size}" in on_cpu.refuses(1, "in", *FLAGS, *flags, output="out")
