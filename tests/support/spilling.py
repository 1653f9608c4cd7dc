"""These helpers make small jobs spill, and compare them with the same jobs in memory."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqfeat.plan import budget
from seqfeat.spill import steps
from seqfeat.storage import disk_arrays
from tests.support.files import save, vectors, write
from tests.support.partitioned_job import rows_of

NODES, EDGES, WIDTH, EVENTS, ROWS = 600, 6000, 8, 6000, 1500
LOG = "rows --events events --by user --time time --time-unit s"
GRAPH = "nodes --key id --vector x --edges edges"
JOBS = {
    "log": f"pool {LOG} -c item --table table.npy --reduce mean,max --window 500s,all --count",
    "graph": f"graph {GRAPH} --hops 3 --undirected --self-loops --norm sym",
    "graph-grad": f"graph-grad {GRAPH} --grad g --hops 2 --reduce mean",
    "embed-grad": "embed-grad places -c ids --grad g --table table.npy",
    "job file": "run job.toml",
}
JOB_FILE = """
input = "nodes"
[tables.near]
path = "table.npy"
graph = [{ edges = "numbered.npy", reduce = "mean" }, { edges = "numbered.npy", norm = "row" }]
[[features]]
op = "pool"
name = "seen"
events = "events"
by = "user"
time = "time"
column = "item"
table = "near"
[[features]]
op = "graph"
key = "id"
vector = "seen"
normalize = "l2"
edges = "edges"
"""


def shrink_limits(monkeypatch):
    """Lets a budget of some kilobytes do what one of some hundred megabytes does."""
    monkeypatch.setattr(budget, "NEGLIGIBLE_BYTES", 8 << 10)
    monkeypatch.setattr(budget, "MIN_FOR_PARTITIONS", 0)
    monkeypatch.setattr(budget, "CHUNKS_PER_THREAD", 1)
    monkeypatch.setattr(steps, "_MIN_BYTES_PER_THREAD", 16 << 10)
    monkeypatch.setattr(disk_arrays, "SMALLEST_BYTES", 1 << 10)


def save_parts(folder, columns, parts=3):
    table = pa.table(columns)
    for part in range(parts):
        first, stop = (len(table) * each // parts for each in (part, part + 1))
        save(f"{folder}/{part}.parquet", table[first:stop], row_group_size=max(1, len(table) // 9))


def save_inputs():
    """Half of the events have one key, and a third of the edges one receiver. Sums of the floats round."""
    rng = np.random.default_rng(0)

    def floats(*shape):
        return rng.standard_normal(shape, np.float32)

    def with_hub(count, size, share):
        return np.where(rng.random(count) < share, 7, rng.integers(size, size=count))

    def moments(count):
        users, is_null = with_hub(count, 200, 0.5), rng.random((2, count)) < 0.02
        return {
            "user": pa.array(users * 10**15, mask=is_null[0]),
            "name": pa.array([f"user {each}" for each in users]).dictionary_encode(),
            "time": pa.array(rng.integers(3000, size=count), mask=is_null[1]),
            "item": rng.integers(NODES + 20, size=count),
        }

    np.save("table.npy", floats(NODES, WIDTH))
    save_parts("events", moments(EVENTS) | {"price": floats(EVENTS), "weight": rng.random(EVENTS)})
    save_parts("rows", moments(ROWS))
    ids = rng.permutation(NODES) * 1000
    nodes = {"id": ids, "x": vectors(floats(NODES, WIDTH)), "g": vectors(floats(NODES, WIDTH))}
    save_parts("nodes", nodes | {"n": vectors(rng.integers(-9, 9, (NODES, 3)))} | moments(NODES))
    ends = rng.integers(NODES, size=EDGES), with_hub(EDGES, NODES - 50, 0.3)
    np.save("numbered.npy", np.stack(ends))
    values = {"w": rng.random(EDGES), "v": vectors(floats(EDGES, WIDTH))}
    save_parts("edges", {"src": ids[ends[0]], "dst": ids[ends[1]]} | values)
    places = {"ids": vectors(with_hub(4 * ROWS, NODES + 9, 0.3).reshape(-1, 4))}
    save_parts("places", places | {"g": vectors(floats(ROWS, 4 * WIDTH))})
    write("job.toml", JOB_FILE)


def run(cli, job, output, *flags):
    """Runs a job into a folder, and returns its report."""
    command, *words = JOBS.get(job, job).split()
    cli.ok(*words, "-o", output, "--report", "report.json", *flags, command=command)
    return json.loads(Path("report.json").read_text())


def bits(folder):
    """Digests a folder's rows in a form that tells -0 from 0, and in which NaN equals itself."""
    rows = rows_of(folder)
    return hashlib.sha256(repr(rows.to_pydict()).encode()).hexdigest(), rows.schema


def assert_as_in_memory(cli, job, *flags):
    """Runs a job with `flags` and without, and returns the report of the run that has them."""
    expected, report = run(cli, job, "whole", "--overwrite"), run(cli, job, "out", "--overwrite", *flags)
    assert ("spilled" in expected, "spilled" in report) == (False, True)
    assert bits("out") == bits("whole")
    for field in ("rows", "ids", "features", "results"):
        assert report[field] == expected[field]
    assert sorted(report["warnings"]) == sorted(expected["warnings"])
    return report
