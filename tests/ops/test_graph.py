"""`graph` sends vectors along edges, and reduces them at the receivers."""

from math import inf, nan

import numpy as np
import pyarrow as pa
import pytest

from tests.support import reference
from tests.support.files import save, vectors
from tests.support.reference import dense

REDUCERS = ("sum", "mean", "max", "min")
EVERY = ("--reduce", ",".join(REDUCERS))
EDITS = ("undirected", "dedupe", "self_loops")


def graph(cli, x, edges, *flags, values=None):
    ends = np.array(edges, np.int64).reshape(-1, 2)
    columns = {"src": ends[:, 0], "dst": ends[:, 1]} | ({} if values is None else {"y": values})
    flags += ("--edges", save("edges.parquet", columns), *("--edge-value", "y") * (values is not None))
    return cli.output("graph", {"x": vectors(x)}, *flags)


def random_graph(seed, width, nodes=30, edges=900):
    """With repeats, self-loops, a receiver of several pieces, and nodes that receive nothing."""
    rng = np.random.default_rng(seed)
    ends = np.column_stack(
        [rng.integers(nodes - 2, size=edges), (nodes - 4) * rng.random(edges) ** 8]
    ).astype(int)
    return rng, rng.standard_normal((nodes, width), np.float32), ends


def test_by_hand(cli):
    x = np.float32([[1, -2], [3, -6], [5, -7]])
    out = graph(cli, x, [(0, 1), (2, 1), (2, 1), (0, 0)], *EVERY, "--count")
    assert out.to_pydict() == {
        "x_sum_hop1": [[1, -2], [11, -16], [0, 0]],
        "x_mean_hop1": [[1, -2], [np.float32(11 / 3), np.float32(-16 / 3)], [0, 0]],
        "x_max_hop1": [[1, -2], [5, -2], [0, 0]],
        "x_min_hop1": [[1, -2], [1, -7], [0, 0]],
        "in_degree": [1, 3, 0],
    }
    assert cli.counts() == (4, 0, 1)
    assert "receive nothing" in cli.stderr


@pytest.mark.parametrize("edits", [(), *((edit,) for edit in EDITS), EDITS, ("norm",), (*EDITS, "norm")])
@pytest.mark.parametrize("weighted", [False, True])
def test_edits(cli, edits, weighted):
    rng, x, ends = random_graph(1, 2)
    weights = rng.random(len(ends), np.float32) + 0.5 if weighted else np.ones(len(ends))
    flags = ["--norm=sym" if edit == "norm" else "--" + edit.replace("_", "-") for edit in edits]
    out = graph(cli, x, ends, *flags, *EVERY, "--count", values=weights if weighted else None)
    edges = reference.edited(list(zip(*ends.T, weights, strict=True)), len(x), **dict.fromkeys(edits, True))
    for reducer in REDUCERS:
        wanted = reference.hop(x, edges, reducer)
        np.testing.assert_allclose(dense(out[f"x_{reducer}_hop1"]), wanted, rtol=1e-5, atol=1e-4)
    assert out["in_degree"].to_pylist() == np.bincount([d for _, d, _ in edges], minlength=len(x)).tolist()


@pytest.mark.parametrize("op", ["mul", "add", "sub", "div"])
@pytest.mark.parametrize("each", [(), (70,)], ids=["number", "vector"])
def test_edge_values(cli, op, each):
    rng, x, ends = random_graph(2, 70)
    y = (rng.random((len(ends), *each), np.float32) + 0.5) * rng.choice([-1, 1], (len(ends), *each))
    out = graph(cli, x, ends, *EVERY, "--edge-op", op, "--self-loops", values=vectors(y) if each else y)
    edges = reference.edited(list(zip(*ends.T, y, strict=True)), len(x), op=op, self_loops=True)
    for reducer in REDUCERS:
        wanted = reference.hop(x, edges, reducer, op)
        np.testing.assert_allclose(dense(out[f"x_{reducer}_hop1"]), wanted, rtol=1e-5, atol=1e-4)


def test_each_reducer_goes_on_from_its_own_result(cli):
    _, x, ends = random_graph(3, 2, edges=60)
    flags = ("--reduce", "max,mean", "--hops", 3)
    out = graph(cli, x, ends, *flags)
    assert out.column_names == [f"x_{reducer}_hop{hop}" for reducer in ("max", "mean") for hop in (1, 2, 3)]
    for reducer in ("max", "mean"):
        wanted = x
        for hop in (1, 2, 3):
            wanted = reference.hop(wanted, [(s, d, 1) for s, d in ends], reducer)
            np.testing.assert_allclose(dense(out[f"x_{reducer}_hop{hop}"]), wanted, atol=1e-6)
    assert graph(cli, x, ends, *flags, "--last-hop") == out.select(["x_max_hop3", "x_mean_hop3"])


def test_only_the_written_result_is_rounded_to_float16(cli):
    flags = ("--hops", 2, "--last-hop", "--dtype", "float16")
    out = graph(cli, np.float32([[1000, 1], [0, 0], [0, 0]]), [(0, 1), (1, 2)], *flags, values=[1024, 2**-10])
    assert dense(out["x_sum_hop2"]).tobytes() == np.float16([[0, 0], [0, 0], [1000, 1]]).tobytes()


@pytest.mark.parametrize("flags", [(), ("--undirected", "--dedupe", "--norm", "sym")])
def test_no_edges(cli, flags):
    out = graph(cli, np.float32([[-1, nan]] * 3), [], *EVERY, *flags)
    assert [column.to_pylist() for column in out.columns] == [[[0, 0]] * 3] * 4


def test_no_nodes(cli):
    assert graph(cli, np.empty((0, 2), np.float32), [], *EVERY, "--self-loops", "--hops", 2).shape == (
        0,
        8,
    )


def test_nan_and_infinity(cli):
    x = np.float32([[nan, inf], [1, -inf], [2, 3]])
    out = graph(cli, x, [(1, 0), (0, 0), (2, 0), (1, 1), (2, 1)], *EVERY)
    np.testing.assert_array_equal(dense(out["x_sum_hop1"]), [[nan, nan], [3, -inf], [0, 0]])
    np.testing.assert_array_equal(dense(out["x_max_hop1"]), [[nan, inf], [2, 3], [0, 0]])
    np.testing.assert_array_equal(dense(out["x_min_hop1"]), [[nan, -inf], [1, -inf], [0, 0]])


def test_weights_that_add_up_to_nothing(cli):
    x = np.float32([[1, 2], [3, 4]])
    out = graph(cli, x, [(0, 1), (1, 0)], "--norm", "sym", values=[0.0, 4.0])
    assert out["x_sum_hop1"].to_pylist() == [[3, 4], [0, 0]]


def test_the_same_bits_whatever_the_budget(cli):
    _, x, ends = random_graph(4, 70, nodes=2000, edges=40_000)
    flags = (*EVERY, "--hops", 2, "--norm", "sym", "--undirected")
    first = graph(cli, x, ends, *flags)
    assert graph(cli, x, ends, *flags, "--memory", "1MB", "--threads", 3) == first
    assert pa.parquet.read_metadata("out.parquet").num_row_groups > 10
    assert graph(cli, x, ends, *flags, "--threads", 1) == first


class TestIntegers:
    def test_they_stay_exact_and_the_mean_truncates(self, cli):
        big = 2**61 + 1
        out = graph(
            cli, np.int64([[big, -7], [big + 2, 2], [-big, -2]]), [(0, 0), (1, 0), (2, 0), (2, 1)], *EVERY
        )
        assert [column[0].as_py() for column in out.columns] == [
            [big + 2, -7],
            [(big + 2) // 3, -2],
            [big + 2, 2],
            [-big, -7],
        ]

    def test_a_hub_and_integer_edge_values(self, cli):
        rng, _, ends = random_graph(5, 2, edges=20_000)
        x, y = rng.integers(-99, 99, (30, 2), np.int32), rng.integers(-9, 9, len(ends))
        out = graph(cli, x, ends, *EVERY, values=y)
        for reducer in REDUCERS:
            wanted = reference.hop(x, list(zip(*ends.T, y, strict=True)), reducer).astype(np.int32)
            np.testing.assert_array_equal(dense(out[f"x_{reducer}_hop1"]), wanted, strict=True)

    @pytest.mark.parametrize(
        ("flags", "values", "mean"),
        [(["--dtype", "float32"], None, 1.5), ([], [0.5, 0.5], 0.75), (["--edge-op", "div"], [2, 2], 0.75)],
    )
    def test_fractions_make_floats(self, cli, flags, values, mean):
        out = graph(cli, np.int32([[1], [2]]), [(0, 0), (1, 0)], "--reduce", "mean", *flags, values=values)
        np.testing.assert_array_equal(dense(out["x_mean_hop1"]), np.float32([[mean], [0]]), strict=True)

    @pytest.mark.parametrize(
        ("x", "flags", "cause"),
        [
            (np.int32([[0, 0], [1, 2**30]]), [], "rows.parquet, row 1: 'x_sum_hop1' comes to 2147483648"),
            (np.int64([[0, 0], [1, 2**62]]), [], "beyond int64"),
            (np.int64([[0, 0], [1, 2**62]]), ["--edge-value", "y", "--reduce", "max"], "beyond int64"),
        ],
    )
    def test_overflow_is_refused(self, cli, x, flags, cause):
        edges = save("edges.parquet", {"src": [1, 1], "dst": [1, 1], "y": [4, 4]})
        assert cause in cli.refuses(1, {"x": vectors(x)}, "--edges", edges, *flags, command="graph")
