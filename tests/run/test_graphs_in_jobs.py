"""A job's graph may read an earlier result, and a table may travel over several graphs in turn."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import seqfeat
from tests.support.files import save
from tests.support.graphs import adjacency, hops
from tests.support.jobs import job, refused, run

RNG = np.random.default_rng(0)
TABLE, IDS = RNG.standard_normal((9, 2), np.float32), RNG.integers(9, size=(300, 3))
SRC, DST = RNG.integers(300, size=(2, 900))
SUMS = np.float64(TABLE)[IDS].sum(axis=1)
HEAD = 'input = "rows.parquet"\noutput = "out.parquet"\n'
POOL = {"op": "pool", "name": "own", "column": "ids", "table": "table.npy"}
GRAPH = {"op": "graph", "name": "near", "key": "id", "vector": "own", "edges": "edges.parquet", "norm": "row"}


@pytest.fixture(autouse=True)
def inputs(on_cpu):
    save(
        "job/rows.parquet",
        {"id": np.arange(300) + 5, "ids": IDS.tolist(), "even": np.arange(300) % 2 == 0},
        row_group_size=70,
    )
    save("job/edges.parquet", {"src": SRC + 5, "dst": DST + 5})
    np.save("job/table.npy", TABLE)


def test_graphs_between_other_features(cli):
    gap = {"op": "arith", "name": "gap", "x": "own", "y": "near", "operation": "sub", "write": False}
    second = {**GRAPH, "name": "far", "vector": "gap", "normalize": "l2", "seed_where": "even = true"}
    file, matrix = job(POOL, GRAPH, gap, second, head=HEAD), adjacency(SRC, DST, (300, 300), norm="row")
    out = run(cli, file, "--report", "report.json")
    assert list(out) == ["id", "even", "own", "near", "far"]
    gaps = SUMS - matrix @ SUMS
    seeds = (
        gaps
        / np.maximum(np.linalg.norm(gaps, axis=1, keepdims=True), 1e-9)
        * (np.arange(300) % 2 == 0)[:, None]
    )
    for name, wanted in {"own": SUMS, "near": matrix @ SUMS, "far": matrix @ seeds}.items():
        np.testing.assert_allclose(out[name], wanted, atol=1e-5)
    assert run(cli, file, "--memory", "2KB", "--threads", 3) == out

    whole = seqfeat.Job.from_file(file, {"device": cli.device, "overwrite": True})
    assert [each.ids for each in whole.run().features] == [900, 900, 300, 900]  # each is counted once
    assert whole.transform(pq.read_table("job/rows.parquet")).to_pydict() == out


def test_a_graph_over_a_graph_of_integers_that_goes_to_other_receivers(cli):
    np.save("job/ones.npy", np.ones(3, np.int32))
    save("job/edges.parquet", {"src": [0, 1, 2], "dst": [1, 1, 0]})
    first = {"op": "graph", "name": "own", "edges": "edges.parquet", "write": False}
    file = job(first, {"op": "graph", "vector": "own", "edges": "edges.parquet", "out_size": 2}, head=HEAD)
    assert run(cli, file, "job/ones.npy") == {"own_sum_hop1": [0, 3]}
    assert pq.read_schema("job/out.parquet").types == ["int32"]


def test_a_graph_needs_a_dense_result(on_cpu):
    assert "holds sequences. Pool it first" in refused(
        on_cpu, 2, job({**POOL, "op": "embed"}, GRAPH, head=HEAD)
    )


METAPATH = """
[tables.far]
path = "table.npy"
padding_idx = 0
[[tables.far.graph]]
edges = "first.parquet"
out_size = 300
[[tables.far.graph]]
edges = "second.parquet"
norm = "row"
hops = 2
teleport = 0.5
combine = [1, 2, 0.5]
"""


def test_a_list_of_graphs(cli):
    save("job/first.parquet", {"src": IDS.tolist(), "dst": np.arange(300)})
    save("job/second.parquet", {"src": SRC, "dst": DST})
    file = job({"op": "embed", "column": "id", "table": "far"}, head=HEAD + METAPATH)
    save("job/rows.parquet", {"id": np.arange(300)})
    matrix = adjacency(SRC, DST, (300, 300), norm="row")
    for teleport in (0.5, 0.25):
        found = run(cli, file, "--set", f"tables.far.graph.1.teleport={teleport}")["id_emb"]
        wanted = np.tensordot([1, 2, 0.5], hops(matrix, SUMS, 2, teleport), 1) * (np.arange(300) > 0)[:, None]
        np.testing.assert_allclose(found, wanted, atol=1e-5)

    assert "graph.1: with hops 3, combine needs 4" in refused(
        cli, 2, file, "--set", "tables.far.graph.1.hops=3"
    )
    assert "has no graph '2'" in refused(cli, 2, file, "--set", "tables.far.graph.2.hops=3")
    assert "write graph.NUMBER.KEY" in refused(cli, 2, file, "--set", "tables.far.graph.hops=3")
    cli.ok(file, "-o", "parts/", "--resume", command="run")
    save("job/second.parquet", {"src": SRC[1:], "dst": DST[1:]})
    assert "graph.1.edges" in cli.refuses(2, file, "--resume", output="parts/", command="run")
