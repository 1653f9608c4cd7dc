"""A job that spills gives the bits, the counts and the errors of the same job in memory."""

import gzip
import io
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from seqfeat.backends import devices
from seqfeat.ops.history import codes
from seqfeat.spill.matrix import column_bounds
from tests.support.files import save, vectors, write
from tests.support.partitioned_job import rows_of
from tests.support.separate_memory import SeparateMemory
from tests.support.spilling import GRAPH, JOBS, LOG, NODES, WIDTH, assert_as_in_memory, bits, run, save_parts

SMALL = "--memory", "32KB"


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(("memory", "threads"), [("16KB", 1), ("36KB", 3)])
def test_any_budget(on_device, temporary, job, memory, threads):
    on_gpu = "--gpu-memory", "1GB"  # with which the host must have room for what the GPU may leave to it
    report = assert_as_in_memory(on_device, job, "--memory", memory, "--threads", threads, *on_gpu)
    assert min(each.get("partitions", 2) for each in report["spilled"]) > 1
    assert f"spilled {report['spilled'][0]['name']} to {temporary}" in on_device.stderr
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    "job",
    [
        f"pool {LOG} -c price --reduce sum,std,recency,weight_sum --weights weight --half-life 100s",
        f"pool {LOG} -c item --reduce distinct,matches --target item --window 1000s",
        f"pool {LOG} -c item --table table.npy --reduce sim_max,mean --target item --last 20 --unknown zero",
        f"pool {LOG} --by item -c price --where item>30 --event-where price>0",
        "history rows --events events --by name --time time -c item -c name --ages --where time<400",
        f"history {LOG} -c item -c price --last 5 --pad --count",
        f"history {LOG} -c item --table table.npy --target item --top 3",
    ],
)
def test_logs(on_device, monkeypatch, job):
    monkeypatch.setattr(codes, "_MAX_ENCODED", 1000)
    assert_as_in_memory(on_device, job, "--memory", "128KB")


@pytest.mark.parametrize(
    "job",
    [
        f"graph {GRAPH} --reduce sum,mean,max,std --hops 2 --include-input --count --empty 5",
        f"graph {GRAPH} --edge-value w --norm sym --undirected --dedupe --self-loops --hops 3 --teleport 0.1",
        f"graph {GRAPH} --norm sym --hops 2 --combine mean --seed-where item<100 --edge-where w>0.1",
        f"graph {GRAPH} --edge-value v --edge-op add --self-loops --dtype float16 --normalize l2",
        "graph nodes --key id --vector n --edges edges --reduce mean,min --hops 2 --last-hop",
        "graph nodes --key id --one-hot user --where user>0 --edges edges --unknown skip",
        "graph table.npy --edges numbered.npy --out-size 900 --undirected --hops 2 --norm row",
        f"graph {GRAPH} --receivers nodes --receiver-key id --receiver-vector g --undirected --hops 2",
        f"graph-grad {GRAPH} --grad g --edge-value w --norm sym --hops 2 --teleport 0.2 --combine sum",
        f"graph-grad {GRAPH} --grad g --edge-value v --reduce max --hops 2 --undirected",
        f"graph-grad {GRAPH} --grad-file reversed.parquet --grad g --edge-value w --edge-op sub",
    ],
)
def test_graphs(on_device, job):
    save("reversed.parquet", rows_of("nodes").select(["id", "g"]).sort_by("id"))
    assert_as_in_memory(on_device, job, *SMALL)


@pytest.mark.parametrize(
    ("job", "flag"),
    [
        (f"graph {GRAPH} --receivers nodes --receiver-key id --undirected --hops 2", "--sender-output"),
        (f"graph-grad {GRAPH} --grad g --edge-value w --norm row --hops 2", "--edge-grad"),
    ],
)
def test_second_outputs(on_device, job, flag):
    run(on_device, job, "first", flag, "expected")
    assert_as_in_memory(on_device, f"{job} {flag} second", *SMALL)
    assert bits("second") == bits("expected")


@pytest.mark.parametrize("job", JOBS)
def test_partitions_feed_a_gpu_whose_memory_is_apart(on_cpu, monkeypatch, job):
    run(on_cpu, job, "whole")
    monkeypatch.setattr(devices, "require_cuda", SeparateMemory)
    assert run(on_cpu, job, "out", *SMALL, "--device", "cuda")["device"] == "cuda:0"
    assert bits("out") == bits("whole")


@pytest.mark.gpu
@pytest.mark.parametrize("job", JOBS)
def test_a_gpu_that_is_smaller_than_the_graph(on_cpu, job):
    on_cpu.device = "cuda"
    assert_as_in_memory(on_cpu, job, *SMALL, "--gpu-memory", "512KB")


@pytest.mark.parametrize("keys", [np.arange(NODES) * 3, [f"item {each}" for each in range(NODES)]])
def test_a_table_in_parquet_is_mapped(on_device, keys):
    save("table.parquet", {"id": keys, "vector": vectors(np.load("table.npy"))})
    save("lists.parquet", {"ids": [list(keys[row : row + 5]) for row in range(NODES)]})
    job = "pool lists.parquet -c ids --table table.parquet --key id --normalize l2"
    (spilled,) = assert_as_in_memory(on_device, job, *SMALL)["spilled"]
    assert (spilled["name"], "partitions" in spilled) == ("table.parquet", False)
    assert spilled["bytes"] >= 4 * NODES * WIDTH


@pytest.mark.parametrize(
    ("name", "writer"),
    [("csv", pyarrow.csv.write_csv), ("feather", pyarrow.feather.write_feather), ("csv.gz", None)],
)
def test_text_and_compressed_arrow_are_not_held(on_cpu, name, writer):
    for folder, columns in (("events", "user time price"), ("rows", "user time item"), ("edges", "src dst")):
        table = rows_of(folder).select(columns.split())
        (writer or pyarrow.csv.write_csv)(table, path := write(f"{folder}.{name}", ""))
        if not writer:
            write(path, gzip.compress(path.read_bytes()))
    log = f"pool rows.{name} --events events.{name} --by user --time time -c price --where item>30"
    assert_as_in_memory(on_cpu, log, *SMALL)
    assert_as_in_memory(on_cpu, f"graph nodes --key id --vector x --edges edges.{name}", *SMALL)


def test_rows_from_a_pipe(on_cpu, monkeypatch):
    rows, job = rows_of("rows"), JOBS["log"]
    with pa.ipc.new_stream(pipe := io.BytesIO(), rows.schema) as stream:
        stream.write_table(rows, 100)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pipe.getvalue())))
    run(on_cpu, job, "whole")
    assert run(on_cpu, job.replace("rows", "-"), "out", *SMALL)["spilled"]
    assert bits("out") == bits("whole")


def test_shards_and_a_new_part_compute_only_their_rows(on_cpu):
    for shard in range(2):
        run(on_cpu, "log", "out", *SMALL, "--shard", f"{shard}/2")
    save("rows/1a.parquet", rows_of("rows")[:70])
    report = run(on_cpu, "log", "out", *SMALL, "--resume")
    expected = run(on_cpu, JOBS["log"].replace("rows", "rows/1a.parquet"), "new")
    assert (report["rows"], report["features"]) == (70, expected["features"])
    run(on_cpu, "log", "whole")
    assert bits("out") == bits("whole")


@pytest.mark.parametrize(
    ("job", "folder", "column", "cell"),
    [
        (f"pool {LOG} -c price --weights weight", "events", "weight", None),
        (f"pool {LOG} -c price", "events", "user", 0.5),
        (f"pool {LOG} -c price", "rows", "time", float("inf")),
        (f"graph {GRAPH}", "edges", "dst", 1),
        (f"graph {GRAPH}", "edges", "src", None),
        (f"graph {GRAPH} --edge-value w --norm sym", "edges", "w", -1e9),
        (f"graph {GRAPH}", "nodes", "id", 0),
    ],
)
def test_an_error_names_the_same_file_and_row(on_cpu, temporary, job, folder, column, cell):
    table = rows_of(folder)
    cells = table[column].to_pylist()
    cells = [each and float(each % 1000) for each in cells] if isinstance(cell, float) else cells
    cells[-100] = cell
    save_parts(folder, table.set_column(table.schema.get_field_index(column), column, [cells]))
    command, rows, *flags = job.split()
    expected = on_cpu.refuses(1, rows, *flags, command=command)
    assert ", row " in expected
    assert on_cpu.refuses(1, rows, *flags, *SMALL, command=command) == expected
    assert not list(temporary.iterdir())


def test_long_lists_are_merged_a_few_rows_at_a_time(on_cpu):
    """The last rows list 3,000 events each, and the others none."""
    save("late.parquet", {"user": [1] * 1000 + [7 * 10**15] * 100, "time": [3000] * 1100})
    assert_as_in_memory(on_cpu, f"history {LOG} -c item".replace("rows", "late.parquet"), "--memory", "200KB")
    file = pq.ParquetFile("out/late.parquet")
    assert (
        max(file.metadata.row_group(each).column(2).num_values for each in range(file.num_row_groups))
        < 25_000
    )


@pytest.mark.parametrize("width", [1, 7, 16, 100, 128, 1433])
@pytest.mark.parametrize("columns", [0, 1, 3, 17, 70, 5000])
def test_slices_fit_and_are_no_more_than_twice_too_many(width, columns):
    widths = np.diff(bounds := column_bounds(width, 1000, 1000 * columns, workers=1))
    assert (bounds[0], bounds[-1]) == (0, width)
    assert 0 < widths.min() <= widths.max() <= max(1, columns)
    assert len(widths) <= 2 * -(-width // max(1, columns))
