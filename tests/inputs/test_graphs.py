"""These tests cover the nodes, edges and receivers that `graph` reads, and the rows that it writes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.decoders import each_decoder
from tests.support.files import save, vectors
from tests.support.graphs import SUMS, X, edge_file, graph, refused

EDGES = {"src": [0, 2, 1], "dst": [1, 1, 2]}
NAMES = ["007", "7", "null"]


@pytest.mark.parametrize(
    "keys",
    [pa.array([35, -4, 2**53 + 1]), pa.array([2**64 - 1, 3, 2**63], pa.uint64()), pa.array(NAMES)],
    ids=str,
)
@pytest.mark.parametrize("as_csv", [False, True])
def test_keyed_nodes(cli, keys, as_csv):
    edges = {end: keys.take(rows) for end, rows in EDGES.items()}
    if as_csv:
        edges = "a,b\n" + "".join(f"{s.as_py()},{d.as_py()}\n" for s, d in zip(*edges.values(), strict=True))
    out = graph(cli, {"label": [4, 5, 6], "v": vectors(X), "id": keys}, edges, "--key", "id")
    assert out.to_pydict() == {"label": [4, 5, 6], "id": keys.to_pylist(), "v_sum_hop1": SUMS}


def test_an_id_of_another_sign_is_not_the_same_node(cli):
    nodes = {"id": pa.array([2**64 - 1, 3], pa.uint64()), "v": vectors(X[:2])}
    assert "node -1 is not in" in refused(cli, 1, nodes, {"src": [3], "dst": [-1]}, "--key", "id")


@each_decoder
def test_the_key_is_carried_over_unless_dropped(on_cpu):
    nodes = {"a": [4, 5, 6], "id": [0, 1, 2], "v": vectors(X)}
    assert graph(on_cpu, nodes, EDGES, "--key", "id", "--keep", "a").column_names == ["id", "a", "v_sum_hop1"]
    assert graph(on_cpu, nodes, EDGES, "--key", "id", "--drop", "id", "--name", "n").column_names == [
        "a",
        "n",
    ]


def test_start_index_and_padding(cli):
    edges = {"src": pa.array([50, 52, 51, 49], pa.int32()), "dst": pa.array([51, 51, 52, 50], pa.uint8())}
    out = graph(cli, {"x": vectors(X)}, edges, "--start-index", 50, "--padding-idx", -1)
    assert out["x_sum_hop1"].to_pylist() == SUMS
    assert cli.counts() == (3, 0, 1)


@pytest.mark.parametrize("dtype", ["float16", "float32", ">i4"])
def test_a_matrix_of_any_rank(cli, dtype):
    np.save("x.npy", X.astype(dtype).reshape(3, 1, 2))
    assert graph(cli, "x.npy", EDGES).to_pydict() == {"x_sum_hop1": SUMS}
    cli.ok("x.npy", "-o", "out.npy", "--edges", "edges.parquet", command="graph")
    assert np.load("out.npy").tolist() == SUMS


@each_decoder
@pytest.mark.parametrize(
    ("nodes", "flags", "expected"),
    [
        ({"t": X.reshape(3, 2, 1).tolist()}, [], {"t_sum_hop1": SUMS}),
        ({"f0": X[:, 0], "f1": X[:, 1]}, ["--vector", "f*"], {"x_sum_hop1": SUMS}),
        (
            {"id": [0, 1, 2], "a": X[:, 0], "b": X[:, 1]},
            ["--vector", "*", "--key", "id"],
            {"id": [0, 1, 2], "x_sum_hop1": SUMS},
        ),
        ({"hot": [[True], [False], [False]]}, ["--reduce", "mean"], {"hot_mean_hop1": [[0], [0.5], [0]]}),
        (
            {"hot": vectors(np.uint8([[1], [0], [0]]))},
            ["--reduce", "mean"],
            {"hot_mean_hop1": [[0], [0.5], [0]]},
        ),
        (
            {"a": [True, False, True], "b": X[:, 1]},
            ["--vector", "?"],
            {"x_sum_hop1": [[0, 0], [2, 202], [0, 20]]},
        ),
        ({"n": [1, 10, 100]}, ["--vector", "n"], {"n_sum_hop1": [0, 101, 10]}),
    ],
)
def test_other_shapes_of_feature(on_cpu, nodes, flags, expected):
    assert graph(on_cpu, nodes, EDGES, *flags).to_pydict() == expected


def test_nodes_in_parts_give_parts(cli):
    for part, rows in (("day=1/a.arrow", [0]), ("day=2/b.parquet", [1, 2])):
        save(f"nodes/{part}", {"id": rows, "v": vectors(X[rows])})
    save("edges/part-0.parquet", {end: rows[:1] for end, rows in EDGES.items()})
    save("edges/part-1.parquet", {end: rows[1:] for end, rows in EDGES.items()})
    cli.ok("nodes", "-o", "out", "--key", "id", "--edges", "edges", command="graph")
    assert pq.ParquetFile("out/day=1/a.parquet").read().to_pydict() == {"id": [0], "v_sum_hop1": SUMS[:1]}
    assert pq.ParquetFile("out/day=2/b.parquet").read().to_pydict() == {"id": [1, 2], "v_sum_hop1": SUMS[1:]}


def test_nodes_from_a_pipe(on_cpu):
    table, sink = pa.table({"id": [0, 1, 2], "v": X.tolist()}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    command = [
        sys.executable,
        "-m",
        "seqfeat",
        "graph",
        "-",
        "-o",
        "-",
        "--key",
        "id",
        "--edges",
        edge_file(EDGES),
    ]
    run = subprocess.run(command, input=sink.getvalue().to_pybytes(), capture_output=True, check=True)
    assert pa.ipc.open_stream(run.stdout).read_all().to_pydict() == {"id": [0, 1, 2], "v_sum_hop1": SUMS}


@each_decoder
@pytest.mark.parametrize(
    "edges",
    [
        {"dst": [1, 1, 2], "n": [5, 5, 5], "src": [0, 2, 1]},
        {"a": [0, 2, 1], "weight": [0.5, 0.5, 0.5], "note": ["x", "y", "z"], "b": [1, 1, 2]},
        {"targetId": [1, 1, 2], "source_id": [0, 2, 1]},
        {"dst": [1, 1, 2], "other": [0, 2, 1]},
        {"a": [0, 2, 1], "b": [1, 1, 2], "weight": [1.0, 1.0, 1.0]},
        "a,b,weight\n0,1.0,1.0\n2,1.0,1.0\n1,2.0,1.0\n",
        "a,weight,b\n0,0.5,1\n2,0.5,1\n1,0.5,2",
        "\ufeffdst;src\r\n1;0\r\n\r\n1;2\r\n2;1\r\n",
        "src\t dst\n0\t 1\n2 \t1\n1\t2\n",
    ],
)
def test_the_ends_are_found(on_cpu, edges):
    assert graph(on_cpu, {"x": vectors(X)}, edges)["x_sum_hop1"].to_pylist() == SUMS


@each_decoder
@pytest.mark.parametrize("edges", ["src,dst", "src,dst\n", {"src": [], "dst": []}])
def test_a_list_of_no_edges(on_cpu, edges):
    out = graph(on_cpu, {"id": NAMES, "x": vectors(X)}, edges, "--key", "id")
    assert out["x_sum_hop1"].to_pylist() == [[0, 0]] * 3


@each_decoder
def test_edge_values_from_csv(on_cpu):
    out = graph(on_cpu, {"x": vectors(X)}, "w,a,b\n2,0,1\n-5e-1,1,2\n", "--edge-value", "w")
    assert out["x_sum_hop1"].to_pylist() == [[0, 0], [2, 4], [-5, -10]]


class TestBipartite:
    def test_out_size(self, cli):
        nodes = {"id": NAMES, "x": vectors(X)}
        out = graph(cli, nodes, "src,dst\n007,4\nnull,4\n7,0\n", "--key", "id", "--out-size", 5, "--count")
        assert out.to_pydict() == {
            "x_sum_hop1": [[10, 20], [0, 0], [0, 0], [0, 0], [101, 202]],
            "in_degree": [1, 0, 0, 0, 2],
        }

    def test_receivers(self, cli):
        users = save("users.parquet", {"age": [30, 40], "user": ["b", "a"]})
        edges = {"item": [0, 2, 0], "user": ["a", "a", "b"]}
        flags = ("--receivers", users, "--receiver-key", "user", "--norm", "sym")
        out = graph(cli, {"x": vectors(X)}, edges, *flags)
        assert out.select([0, 1]) == pq.read_table(users)
        np.testing.assert_allclose(out[2].to_pylist(), [X[0] / 2**0.5, X[0] / 2 + X[2] / 2**0.5], rtol=1e-6)

    def test_receivers_with_possible_keys_need_one_named(self, on_cpu):
        users = save("users.parquet", {"user": [2, 1, 0]})
        assert "--receiver-key user" in refused(on_cpu, 2, {"x": vectors(X)}, EDGES, "--receivers", users)

    @pytest.mark.parametrize(
        "flag",
        [
            "--self-loops",
            "--hops=2",
            "--teleport=0.1",
            "--combine=sum",
            "--include-input",
            "--sender-output=s.parquet",
        ],
    )
    def test_what_needs_one_kind_of_node(self, on_cpu, flag):
        assert "one way, which --out-size asks for. Add --undirected" in refused(
            on_cpu, 2, {"x": vectors(X)}, EDGES, "--out-size", 3, flag
        )


@pytest.mark.parametrize(
    ("bad", "place"),
    [
        ({"src": [0, 3], "dst": [1, 1]}, "column 'src', row 1: node 3 is not in rows.parquet"),
        ({"src": [0, 0], "dst": [1, -1]}, "column 'dst', row 1: node -1 is not in rows.parquet"),
        (
            {"src": [0, 0], "dst": [1, 9]},
            "column 'dst', row 1: node 9 is not in rows.parquet. --unknown skip would leave out this edge. "
            "If the receivers are another kind of node than the senders, pass --receivers.",
        ),
        ({"src": [0, 0], "dst": [1, None]}, "column 'dst', row 1: the node is null"),
    ],
)
def test_an_edge_that_names_no_node(cli, bad, place):
    save("edges/part-0.parquet", {"src": [2, 1], "dst": [1, 2]})
    save("edges/part-1.parquet", bad)
    nodes, edges = {"x": vectors(X)}, Path("edges")
    assert f"edges/part-1.parquet, {place}" in refused(cli, 1, nodes, edges)
    assert graph(cli, nodes, edges, "--unknown", "skip")["x_sum_hop1"].to_pylist() == SUMS
    assert cli.counts() == (4, 1, 1)


@each_decoder
def test_skipping_most_edges_warns(on_cpu):
    graph(on_cpu, {"x": vectors(X)}, {"src": [7, 8, 0], "dst": [1, 1, 1]}, "--unknown", "skip", "--quiet")
    assert "most edges name no node" in on_cpu.stderr


@pytest.mark.parametrize("keys", [[5, 6, 5], ["a", "b", "a"]])
def test_a_repeated_key(cli, keys):
    save("nodes/0.parquet", {"id": keys[:1], "x": vectors(X[:1])})
    save("nodes/1.parquet", {"id": keys[1:], "x": vectors(X[1:])})
    message = refused(cli, 1, "nodes", {"src": keys, "dst": keys}, "--key", "id")
    assert (
        f"nodes/1.parquet, column 'id', row 1: key {keys[0]!r} is also in row 0 of nodes/0.parquet" in message
    )


@each_decoder
@pytest.mark.parametrize(
    ("status", "edges", "flags", "cause"),
    [
        (1, "src,dst\n0,1\n1,2.5\n", [], "edges.csv, column 'dst', row 1: '2.5' is not a whole number"),
        (1, "src,dst\n0,1\n1,\n", [], "edges.csv, column 'dst', row 1: the node is null"),
        (1, "src,dst\n0,1\n1\n", [], "edges.csv, row 1: the line '1' has 1 cells"),
        (1, "", [], "edges.csv"),
        (1, "src,src,dst\n0,1,1\n", [], "2 columns named 'src'"),
        (1, "src,dst,w\n0,1,1\n0,1,x\n", ["--edge-value", "w"], "column 'w', row 1: 'x' is not a number"),
        (
            1,
            {**EDGES, "w": [1, None, 1]},
            ["--edge-value", "w"],
            "column 'w', row 1: an edge's value is null",
        ),
        (
            1,
            {**EDGES, "w": [[1, 2, 3]] * 3},
            ["--edge-value", "w"],
            "column 'w', row 0: an edge's vector has 3",
        ),
        (
            1,
            {**EDGES, "w": [[1, 2], [1, 2], [3]]},
            ["--edge-value", "w"],
            "column 'w', row 2: a vector has 1",
        ),
        (
            1,
            {**EDGES, "w": [1, 1, -3]},
            ["--edge-value", "w", "--norm", "sym"],
            "row 1: this node's 'w' values",
        ),
        (1, {"src": ["a"], "dst": ["b"]}, [], "read by row number"),
        (1, {"src": [0.5], "dst": [1.0]}, [], "column 'src', row 0: id 0.5 is not a whole number"),
        (2, {**EDGES, "w": [[1, 2]] * 3}, ["--edge-value", "w", "--norm", "sym"], "one weight for each edge"),
        (2, {"source": [0, 1], "target": [1.0, None], "weight": [2, 1]}, [], "Say which to use"),
        (2, "source,target,weight\n0,1.0,2\n1,2.0,1\n", [], "Say which to use"),
        (2, "source,target,weight\n0,1,2\n1,x,1\n1,1,1\n", [], "Say which to use"),
        (1, f"src,dst\n0,{2**53}.0\n", [], "may have been rounded"),
        (2, EDGES, ["--out-size", 10**15], "more than this machine has"),
        (2, {"a": [0], "b": [1], "c": [2]}, [], "Say which to use with --src and --dst"),
        (2, EDGES, ["--src", "scr"], "Did you mean 'src'?"),
        (2, EDGES, ["--src", "src", "--dst", "src"], "both name 'src'"),
        (2, EDGES, ["--edge-op", "add"], "needs --edge-value"),
        (2, EDGES, ["--reduce", "sqrt"], "is not a reducer"),
        (2, Path("absent.csv"), [], "does not exist"),
    ],
)
def test_bad_edges(on_cpu, status, edges, flags, cause):
    assert cause in refused(on_cpu, status, {"x": vectors(X)}, edges, *flags)


@each_decoder
def test_features_of_unequal_width(on_cpu):
    message = refused(on_cpu, 1, {"x": [[1.0, 2], [3, 4], [5]]}, EDGES)
    assert "rows.parquet, column 'x', row 2: a vector has 1 values" in message


def test_the_edges_are_never_overwritten(on_cpu):
    flags = ("--edges", edge_file(EDGES), "--overwrite")
    message = on_cpu.refuses(2, {"x": vectors(X)}, *flags, command="graph", output="edges.parquet")
    assert "is also an input" in message
