"""Rows, tables, edges and outputs may lie in S3, which moto serves on this machine."""

import errno
import io
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.fs as pafs
import pyarrow.parquet as pq
import pytest

from seqfeat.output import lease
from seqfeat.run.executor import Executor
from seqfeat.storage import remote
from seqfeat.storage.files import file_at
from tests.support import partitioned_job, spilling
from tests.support.decoders import using_decoder
from tests.support.files import ROOT, corrupt, save, write
from tests.support.lakes import Delta, Iceberg, clicks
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
    while_running,
)

pytest.importorskip("moto.server")


@pytest.fixture(scope="module")
def endpoint():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not listens(port):
                time.sleep(0.05)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Bucket:
    def __init__(self, endpoint):
        self.name = f"bucket-{os.urandom(4).hex()}"
        self.uri = f"s3://{self.name}"
        self.store = pafs.S3FileSystem(
            endpoint_override=f"http://{endpoint}", region="us-east-1", allow_bucket_creation=True
        )
        self.store.create_dir(self.name)

    def put(self, name):
        """A local file or folder. Gives its URI."""
        for file in filter(Path.is_file, [Path(name), *Path(name).rglob("*")]):
            with self.store.open_output_stream(f"{self.name}/{file}", compression=None) as stream:
                stream.write(file.read_bytes())
        return f"{self.uri}/{name}"

    def keys(self):
        found = self.store.get_file_info(pafs.FileSelector(self.name, recursive=True))
        return sorted(each.path.removeprefix(f"{self.name}/") for each in found if each.is_file)

    def get(self, name):
        """A new local copy of a file or folder."""
        copy = Path(f"copy-{os.urandom(4).hex()}")
        for key in (key for key in self.keys() if Path(key).is_relative_to(name)):
            with self.store.open_input_file(f"{self.name}/{key}") as file:
                write(copy / key, file.read())
        return copy / name


@pytest.fixture
def bucket(on_cpu, no_cloud, endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{endpoint}")
    partitioned_job.save_inputs()
    return Bucket(endpoint)


def test_a_nightly_job_all_in_the_store(on_cpu, bucket):
    rows, out, table = bucket.put("in"), f"{bucket.uri}/out", bucket.put("table.npy")
    flags = [table if flag == "table.npy" else flag for flag in FLAGS]
    on_cpu.ok(rows, "-o", out, *flags)
    assert "already exists" in on_cpu.refuses(2, rows, *flags, output=out)
    bucket.put(save_part("in/day=3/part-0.parquet", seed=7, rows=30))
    on_cpu.ok(rows, "-o", out, *flags, "--resume", "--report", "report.json")
    report = json.loads(Path("report.json").read_text())
    assert (report["output"], report["rows"], report["parts_skipped"]) == (out, 30, 6)
    run(on_cpu, "local")
    copy = bucket.get("out")
    assert (seen(copy) == seen("local"), is_finished(copy), left_overs(copy)) == (True, True, [])


@pytest.mark.parametrize(("rows", "output"), [("in", "out"), ("in/*/*.parquet", "out.parquet")])
def test_a_part_that_is_replaced_during_the_run(on_cpu, bucket, monkeypatch, rows, output):
    """The new part has the old one's size, and may well have its time too."""
    name = "in/day=3/part-0.parquet"
    save(name, {"row": [1], "ids": [[1]]}, compression="none")
    bucket.put("in")
    save(name, {"row": [1], "ids": [[2]]}, compression="none")
    while_running(monkeypatch, lambda: bucket.put(name))
    assert on_cpu.run("pool", f"{bucket.uri}/{rows}", "-o", output, *FLAGS) == 1
    assert f"{bucket.uri}/{name} changed while" in on_cpu.stderr
    assert (seen("out"), Path("out.parquet").exists()) == ({}, False)


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_a_table_with_replaced_rows(on_cpu, bucket, endpoint, monkeypatch, kind):
    store = {"s3.endpoint": f"http://{endpoint}", "s3.region": "us-east-1"}
    with monkeypatch.context() as patch:
        patch.setenv("AWS_ALLOW_HTTP", "true")
        patch.setenv("AWS_REGION", "us-east-1")
        lake = kind(f"{bucket.uri}/lake", **store if kind is Iceberg else {})
        lake.append(clicks(0))
        lake.overwrite(clicks(10))
    flags = ("-c", "item", "--table", "table.npy")
    found = on_cpu.pool(f"{bucket.uri}/lake", *flags).sort_by("item").select(clicks(10).column_names)
    assert found.to_pylist() == clicks(10).to_pylist()
    assert sorted(on_cpu.pool(f"{lake.data}/day=a", *flags)["item"].to_pylist()) == [10, 12, 14, 15]


@pytest.mark.parametrize("name", ["out.parquet", "out.arrow", "out.npy"])
def test_one_file_and_a_report(on_cpu, bucket, name):
    run(on_cpu, name)
    on_cpu.ok("in", "-o", f"{bucket.uri}/{name}", *FLAGS, "--report", f"{bucket.uri}/report.json")
    assert bucket.keys() == [name, "report.json"]
    assert bucket.get(name).read_bytes() == Path(name).read_bytes()
    assert json.loads(bucket.get("report.json").read_text())["rows"] == 2400


@pytest.mark.parametrize("name", ["rows.arrow", "rows.csv", "rows.jsonl.gz", "a b%20c.parquet"])
def test_each_format_of_rows(on_cpu, bucket, name):
    if "csv" in name:
        write(name, "x\n[1.0 2.0]\n")
    elif "json" in name:
        with pa.output_stream(name) as stream:
            stream.write(b'{"x": [1.0, 2.0]}\n')
    else:
        save(name, {"x": [[1.0, 2.0]]})
    assert on_cpu.pool(bucket.put(name), "-c", "x")["x_sum"].to_pylist() == [3]


@pytest.mark.parametrize("name", ["t.parquet", "t.vec", "t.npz", "t.safetensors"])
def test_each_format_of_table(on_cpu, bucket, name):
    matrix = np.array([[1, 2], [30, 40]], np.float32)
    save("t.parquet", {"vector": matrix.tolist()})
    write("t.vec", "2 2\n0 1 2\n1 30 40\n")
    np.savez("t.npz", matrix)
    pytest.importorskip("safetensors.numpy").save_file({"table": matrix}, "t.safetensors")
    pooled = on_cpu.pool({"x": [[0, 1]]}, "-c", "x", "--table", bucket.put(name))
    assert pooled["x_sum"].to_pylist() == [[31, 42]]


def test_edges_events_and_inspect(on_cpu, bucket):
    Path("samples").symlink_to(ROOT / "samples")
    items, edges, events = (
        f"samples/{name}" for name in ("items.parquet", "item_edges.csv", "events.parquet")
    )

    def results(place):
        graph = on_cpu.output("graph", place(items), "--key", "item_id", "--edges", place(edges))
        flags = ("--events", place(events), "--by", "user_id", "--time", "time", "--table", place(items))
        return graph, on_cpu.pool("samples/offers.parquet", "-c", "item_id", "--key", "item_id", *flags)

    assert results(bucket.put) == results(str)
    assert on_cpu.run("inspect", f"{bucket.uri}/{items}") == 0
    assert "item_id" in on_cpu.stdout


def test_globs_conditions_and_settings(on_cpu, bucket, endpoint, monkeypatch):
    rows = bucket.put("in")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    settings = f"?endpoint_override={endpoint}&scheme=http&region=us-east-1"
    for pattern, flags in [("/day=?/part-[01].parquet", ()), ("", ("--where", "day = 2"))]:
        expected = on_cpu.pool(f"in{pattern}", *FLAGS, *flags)
        assert on_cpu.pool(f"{rows}{pattern}{settings}", *FLAGS, *flags).equals(expected)
        assert 0 < expected.num_rows < 2400


def test_a_failed_overwrite_changes_nothing_and_a_good_one_leaves_no_stale_part(on_cpu, bucket):
    run(on_cpu, out := f"{bucket.uri}/out")
    keys, old = bucket.keys(), seen(bucket.get("out"))
    partitioned_job.save_table(seed=1)
    corrupt(Path("in", PARTS[4]))
    assert PARTS[4] in on_cpu.refuses(1, "in", *FLAGS, "--overwrite", output=out)
    assert (bucket.keys(), seen(bucket.get("out")) == old) == (keys, True)
    Path("in", PARTS[4]).unlink()
    run(on_cpu, out, "--overwrite")
    run(on_cpu, "local")
    assert seen(bucket.get("out")) == seen("local")


def test_shards_at_once(on_cpu, bucket):
    shards = [start(f"{bucket.uri}/out", "--device", "cpu", "--shard", f"{n}/3") for n in range(3)]
    assert list(map(ended, shards)) == [(0, "")] * 3
    run(on_cpu, "local")
    copy = bucket.get("out")
    assert (rows_of(copy).equals(rows_of("local")), is_finished(copy), left_overs(copy)) == (True, True, [])


def test_a_live_run_keeps_others_out_and_a_dead_one_does_not(on_cpu, bucket, monkeypatch):
    monkeypatch.setattr(lease, "SECONDS_BETWEEN_BEATS", 0.2)
    other = lease.Lease(file_at(f"{bucket.uri}/out/_seqfeat"), "0-1-another")
    assert other.take(lambda label: True)
    assert "another run is writing" in on_cpu.refuses(2, "in", *FLAGS, output=f"{bucket.uri}/out")
    other.release()
    monkeypatch.setattr(lease, "SECONDS_UNTIL_DEAD", 1)
    bucket.put(write("out/_seqfeat/_lease.0-1-another.0.beating", ""))
    run(on_cpu, f"{bucket.uri}/out")
    assert left_overs(bucket.get("out")) == []


def test_a_file_too_large_for_the_store_to_copy(on_cpu, bucket, monkeypatch):
    monkeypatch.setattr(remote, "MAX_COPIED_BYTES", 1000)
    run(on_cpu, f"{bucket.uri}/out")
    run(on_cpu, "local")
    assert seen(bucket.get("out")) == seen("local")


def test_an_upload_that_fails_publishes_nothing(bucket):
    class Failing(io.BytesIO):
        def read(self, size):
            if self.tell():
                raise OSError(errno.EIO, "failed")
            return super().read(size)

    with pytest.raises(OSError, match="Input/output error"):
        file_at(f"{bucket.uri}/half").upload(Failing(b"some"))
    assert bucket.keys() == []


def test_a_store_with_folders_and_no_atomic_upload(on_cpu, monkeypatch):
    """A local disk stands in for HDFS and Azure, behind pyarrow's interface."""
    monkeypatch.setattr(remote, "filesystem", lambda uri: (pafs.LocalFileSystem(), str(Path.cwd())))
    partitioned_job.save_inputs()
    run(on_cpu, "hdfs://disk/out", rows="hdfs://disk/in")
    run(on_cpu, "local")
    assert (seen("out") == seen("local"), is_finished("out"), left_overs("out")) == (True, True, [])
    assert pq.read_table("out").num_rows == 2400


def test_wrong_names(on_cpu, bucket):
    rows = bucket.put("in")
    assert f"{rows}/gone does not exist" in on_cpu.refuses(2, f"{rows}/gone", *FLAGS)
    assert "holds the input" in on_cpu.refuses(2, rows, *FLAGS, "--overwrite", output=bucket.uri)
    assert "no-such-bucket/out: the bucket does not exist" in on_cpu.refuses(
        1, rows, *FLAGS, output="s3://no-such-bucket/out"
    )
    assert "not a bucket" in on_cpu.refuses(2, "ftp://127.0.0.1/rows.parquet", *FLAGS)
    message = on_cpu.refuses(2, f"s3://dummy:hush@{bucket.name}/in", *FLAGS)
    assert ("password" in message, "hush" in message) == (True, False)


@pytest.mark.parametrize("memory", ["100KB", "1GB"])
def test_a_gpu_decodes_pages_from_a_store(on_cpu, any_gpu, bucket, memory):
    rows = {"row": range(2000), "x": [[float(row), 1.0][: row % 3] for row in range(2000)]}
    uri, on_cpu.device = (
        bucket.put(save("rows.parquet", rows, row_group_size=1500, data_page_size=2000)),
        "cuda",
    )
    with using_decoder("seqfeat"):
        found = on_cpu.pool(uri, "-c", "x", "--memory", memory, "--threads", 2)
    assert found.to_pydict() == {"row": list(range(2000)), "x_sum": list(map(sum, rows["x"]))}
    assert on_cpu.report["decoders"] == [{"column": "x", "decoder": "gpu", "rows": 2000}]


def test_a_file_too_large_to_upload_is_refused_before_it_is_computed(on_cpu, bucket, monkeypatch):
    monkeypatch.setattr(remote, "MAX_S3_BYTES", 200_000)  # which each part's output is under
    with monkeypatch.context() as patch:
        patch.setattr(Executor, "start", lambda *_: pytest.fail("the work began"))
        message = on_cpu.refuses(2, "in", *FLAGS, output=f"{bucket.uri}/out.parquet")
    assert "limit for one upload to S3 is 195.3 KB. Write a folder" in message
    assert run(on_cpu, f"{bucket.uri}/out")["warnings"] == []
    message = on_cpu.refuses(2, "in", *FLAGS, "--compression", "zstd", output=f"{bucket.uri}/zstd.parquet")
    assert "limit for one upload" in message


@pytest.mark.parametrize("job", ["log", f"graph {spilling.GRAPH}"])
def test_partitions_in_a_store(on_cpu, bucket, monkeypatch, job):
    """A cluster whose output is in a store exchanges its partitions there."""
    spilling.save_inputs()
    spilling.shrink_limits(monkeypatch)
    spilling.run(on_cpu, job, "whole")
    report = spilling.run(
        on_cpu,
        job,
        "out",
        "--memory",
        "250KB",
        "--spill",
        f"{bucket.uri}/spill",
    )
    assert (report["spilled"][0]["folder"], bucket.keys()) == (f"{bucket.uri}/spill", [])
    assert spilling.bits("out") == spilling.bits("whole")
