"""Both gradients agree with finite differences, and `graph-grad` reads and writes the right files."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import seqfeat
from seqfeat.ops.graph import gradient
from seqfeat.output.output import Output
from tests.support import reference
from tests.support.decoders import each_decoder
from tests.support.files import save, vectors
from tests.support.reference import dense

STEP = 1e-6


def finite_differences(loss, point):
    slopes = np.empty_like(point)
    for place in np.ndindex(point.shape):
        step = np.zeros_like(point)
        step[place] = STEP
        slopes[place] = (loss(point + step) - loss(point - step)) / (2 * STEP)
    return slopes


@pytest.mark.parametrize("options", [{}, {"last": 2}, {"last": 5, "pad": True}], ids=str)
def test_embed(device, options):
    rng = np.random.default_rng(0)
    values, ids = rng.standard_normal((5, 2)), rng.integers(9, 17, (30, 4))

    def table(values):
        return seqfeat.Table(values, start_index=10, padding_idx=3)

    def embedded(values):
        return seqfeat.embed(ids, table(values), device=device, **options)

    grad = rng.standard_normal(embedded(values).shape)
    got = seqfeat.embed_grad(ids, grad, table(values), device=device, **options)
    np.testing.assert_allclose(
        got, finite_differences(lambda at: (embedded(at) * grad).sum(), values), atol=1e-7
    )
    assert got[[0, 1, 2, 4]].all()


EDITS = {"undirected": True, "dedupe": True, "self_loops": True}


@pytest.mark.parametrize("reducer", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize(
    ("each", "options"),
    [
        ((), {}),
        ((), {"norm": "sym", **EDITS}),
        ((), {"norm": "sym", "out_size": 8}),
        ((), {"edge_op": "sub", "undirected": True}),
        ((), {"edge_op": "div"}),
        ((2,), {"edge_op": "add", **EDITS}),
        ((2,), {"unknown": "skip"}),
    ],
    ids=str,
)
def test_graph(device, reducer, each, options, monkeypatch):
    monkeypatch.setattr(gradient, "STEP_VALUES", 10)
    rng = np.random.default_rng(1)
    x, y = rng.standard_normal((6, 2)), rng.random((16, *each)) + 0.5
    src, dst = rng.integers(0, 7 if "unknown" in options else 6, 16), rng.integers(0, 5, 16)
    grad = rng.standard_normal((options.get("out_size", 6), 2))
    op, edits = options.get("edge_op", "mul"), {name: True for name in (*EDITS, "norm") if name in options}

    def result(x, y):
        edges = reference.edited(
            [edge for edge in zip(src, dst, y, strict=True) if edge[0] < 6], 6, op=op, **edits
        )
        return reference.hop(x, edges, reducer, op, len(grad))

    def loss(x, y):
        return (result(x, y) * grad).sum()

    options = {**options, "reduce": reducer, "edge_value": y, "device": device}
    np.testing.assert_allclose(seqfeat.graph(x, src, dst, **options), result(x, y), atol=1e-12)
    of_x, of_y = seqfeat.graph_grad(x, src, dst, grad, edge_grad=True, **options)
    np.testing.assert_allclose(of_x, finite_differences(lambda at: loss(at, y), x), atol=1e-7)
    np.testing.assert_allclose(of_y, finite_differences(lambda at: loss(x, at), y), atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"reduce": "sum", "hops": 3},
        {"reduce": "sum", "hops": 3, "teleport": 0.2, "norm": "sym", **EDITS},
        {"reduce": "sum", "hops": 2, "combine": "mean", "norm": "row"},
        {"reduce": "sum", "hops": 1, "combine": [2, -3], "teleport": 0.5},
        {"reduce": "mean", "hops": 3, "teleport": 0.3, "combine": [0.5, 0, -1, 2]},
        {"reduce": "mean", "hops": 2, "edge_where": np.arange(16) % 3 > 0},
        {"reduce": "max", "hops": 3, "combine": "sum"},
        {"reduce": "min", "hops": 2, "edge_op": "div"},
    ],
    ids=lambda options: "-".join(options),
)
def test_many_hops(device, options):
    rng = np.random.default_rng(3)
    x, grad, y = *rng.standard_normal((2, 6, 2)), rng.random(16) + 0.5
    ends, options = rng.integers(0, 6, (2, 16)), {**options, "device": device}

    def loss(x, y):
        return (seqfeat.graph(x, *ends, edge_value=y, **options) * grad).sum()

    of_x, of_y = seqfeat.graph_grad(x, *ends, grad, edge_value=y, edge_grad=True, **options)
    np.testing.assert_allclose(of_x, finite_differences(lambda at: loss(at, y), x), atol=1e-6)
    np.testing.assert_allclose(of_y, finite_differences(lambda at: loss(x, at), y), atol=1e-6)
    assert seqfeat.graph_grad(x, *ends, grad, edge_value=y, **options).tobytes() == of_x.tobytes()


@pytest.mark.parametrize("reducer", ["mean", "max"])
def test_blocks_change_no_bit(device, reducer, monkeypatch):
    rng = np.random.default_rng(2)
    x, grad = rng.integers(0, 3, (2, 50, 2)).astype(np.float32) * rng.random((2, 1, 2), np.float32)
    src, dst = (50 * rng.random(3000) ** 4).astype(int), rng.integers(0, 50, 3000)
    options = {
        "edge_value": np.ones(3000, np.float32),
        "edge_grad": True,
        "reduce": reducer,
        "device": device,
    }
    whole = seqfeat.graph_grad(x, src, dst, grad, **options)
    monkeypatch.setattr(gradient, "STEP_VALUES", 200)
    in_blocks = seqfeat.graph_grad(x, src, dst, grad, **options)
    assert [array.tobytes() for array in in_blocks] == [array.tobytes() for array in whole]


def test_an_edge_that_loses_gets_nothing_even_of_infinity(device):
    x, grad = np.float32([[1, 1e-45], [2, 0]]), np.float32([[np.inf, 3], [np.nan, np.nan]])
    got = seqfeat.graph_grad(x, [0, 1], [0, 0], grad, reduce="max", device=device)
    assert got.tolist() == [[0, 3], [np.inf, 0]]


X, G = vectors(np.float32([[1, 2], [3, 4], [5, 6]])), np.float32([[1, 1], [10, 20], [100, 200]])
EXPECTED = [[10, 20], [100, 200], [10, 20]]


@pytest.fixture
def edges(on_cpu):
    return "--edges", save("edges.parquet", {"src": [7, 9, 8], "dst": [8, 8, 9], "w": [1.0, 1.0, 1.0]})


def test_the_gradient_is_not_mistaken_for_the_features(cli, edges):
    out = cli.output(
        "graph-grad", {"g": vectors(G), "id": [7, 8, 9], "v": X}, *edges, "--key", "id", "--grad", "g"
    )
    assert out.to_pydict() == {"id": [7, 8, 9], "v_grad": EXPECTED}


def test_a_file_of_gradients_is_matched_by_key_or_else_by_row(cli, edges):
    np.save("g.npy", G)
    for file in ("g.npy", save("g.parquet", {"id": [9, 7, 8], "g": vectors(G[[2, 0, 1]])})):
        out = cli.output("graph-grad", {"id": [7, 8, 9], "v": X}, *edges, "--key", "id", "--grad-file", file)
        assert out["v_grad"].to_pylist() == EXPECTED


def test_a_file_of_gradients_whose_ids_have_another_name(cli, edges):
    file = save("g.parquet", {"item": [9, 7, 8], "g": vectors(G[[2, 0, 1]])})
    for nodes, flags in (({"id": [7, 8, 9], "v": X}, ["--key", "id"]), ({"v": X}, ["--start-index", 7])):
        cli.output("graph-grad", nodes, *edges, *flags, "--grad-file", file, "--quiet")
        assert "If its ids are in 'item', pass --grad-key" in cli.stderr
        out = cli.output("graph-grad", nodes, *edges, *flags, "--grad-file", file, "--grad-key", "item")
        assert (out["v_grad"].to_pylist(), cli.report["warnings"]) == (EXPECTED, [])


def test_the_gradient_may_be_a_column_of_the_receivers(cli, edges):
    users = save("users.parquet", {"user": [9, 8], "g": vectors(G[[2, 1]])})
    flags = ("--key", "id", "--receivers", users, "--receiver-key", "user", "--grad", "g")
    assert (
        cli.output("graph-grad", {"id": [7, 8, 9], "v": X}, *edges, *flags)["v_grad"].to_pylist() == EXPECTED
    )


def test_the_edges_gradient_is_a_second_output(cli, edges):
    nodes, flags = (
        {"id": [7, 8, 9], "v": X, "g": vectors(G)},
        (*edges, "--key", "id", "--grad", "g", "--edge-value", "w"),
    )
    cli.output("graph-grad", nodes, *flags, "--edge-grad", "w.parquet", "--memory", "1KB", "--threads", 64)
    assert pq.read_table("w.parquet").drop_columns("grad") == pq.read_table(edges[1], columns=["src", "dst"])
    assert dense(pq.read_table("w.parquet")["grad"]).tolist() == [[50], [170], [1100]]

    for name, cause in (
        ("w.parquet", "already exists"),
        ("refused.parquet", "overlaps"),
        (edges[1], "an input"),
    ):
        assert cause in cli.refuses(2, nodes, *flags, "--edge-grad", name, command="graph-grad")
    assert not Path("refused.parquet").exists()


@each_decoder
@pytest.mark.parametrize(("step", "stage"), [("encode", "encode"), ("append", "write"), ("finish", "write")])
def test_the_stages_count_both_outputs(on_cpu, edges, monkeypatch, step, stage):
    """On a clock that ticks once for each such step."""
    outputs, original = [], getattr(Output, step)
    monkeypatch.setattr(Output, step, lambda self, *rest: (outputs.append(self), original(self, *rest))[1])
    monkeypatch.setattr("seqfeat.run.report.time", SimpleNamespace(perf_counter=lambda: len(outputs)))
    flags = (*edges, "--key", "id", "--grad", "g", "--edge-value", "w", "--edge-grad", "w.parquet")
    on_cpu.output("graph-grad", {"id": [7, 8, 9], "v": X, "g": vectors(G)}, *flags, "--threads", 1)
    assert on_cpu.report["stages"][stage] == len(set(map(id, outputs))) == 2


@each_decoder
@pytest.mark.parametrize(
    ("grad", "cause"),
    [
        (
            {"g": vectors(G[:2])},
            "g.parquet, column 'g': the gradient has 2 rows, but the graph's result has 3",
        ),
        ({"g": vectors(G[:, :1])}, "g.parquet, column 'g', row 0: the gradient has 1 values"),
        ({"g": [[1.0, 2], [1, 2], [3]]}, "g.parquet, column 'g', row 2: a vector has 1 values"),
        ({"id": [7, 8, 5], "g": vectors(G)}, "node 9 has no gradient"),
        ({"id": [7, 8, 8], "g": vectors(G)}, "g.parquet, column 'id', row 2: key 8 is also in row 1"),
    ],
)
def test_a_gradient_of_the_wrong_shape(on_cpu, edges, grad, cause):
    flags = (
        "--key",
        "id",
        "--grad-file",
        save("g.parquet", grad),
        "--edge-value",
        "w",
        "--edge-grad",
        "w.parquet",
    )
    assert cause in on_cpu.refuses(1, {"id": [7, 8, 9], "v": X}, *edges, *flags, command="graph-grad")


def test_columns_of_the_table_are_kept_only_if_they_are_named(cli):
    for part, keys in enumerate([[7.0, 3.0], [5.0]]):
        columns = {"id": keys, "v": [[key, 0.5] for key in keys], "name": [f"item {key:.0f}" for key in keys]}
        save(f"table/{part}.parquet", columns, row_group_size=1)
    rows = {"ids": [[5, 3, 5]], "g": [[[1.0, 2.0]] * 3]}
    flags = ("-c", "ids", "--grad", "g", "--table", "table", "--key", "id", "--vector", "v")
    plain = {"id": [7, 3, 5], "grad": [[0, 0], [1, 2], [2, 4]]}
    assert cli.output("embed-grad", rows, *flags).to_pydict() == plain
    others = {"v": [[7, 0.5], [3, 0.5], [5, 0.5]], "name": ["item 7", "item 3", "item 5"]}
    out = cli.output("embed-grad", rows, *flags, "--keep", "v", "--keep", "name")
    assert (out.to_pydict(), out.column_names) == (plain | others, ["id", "v", "name", "grad"])
