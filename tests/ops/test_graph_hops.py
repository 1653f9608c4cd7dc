"""Teleports, combined hops, seeds and bipartite graphs that go both ways agree with SciPy."""

import weakref
from math import nan

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import seqfeat
from seqfeat.ops.graph.hops import Csr
from tests.support import reference
from tests.support.files import save, vectors
from tests.support.graphs import X, adjacency, graph, hops, refused
from tests.support.reference import dense

CHAIN = {"src": [0, 1], "dst": [1, 2]}


def random_graph(width, dtype=np.float32, senders=30, receivers=30):
    """With repeats, a receiver of several pieces, and receivers that get nothing."""
    rng = np.random.default_rng(width)
    src, dst = rng.integers(senders, size=900), ((receivers - 3) * rng.random(900) ** 8).astype(int)
    return rng.standard_normal((senders, width)).astype(dtype), src, dst, rng.random(900).astype(dtype) + 0.5


@pytest.mark.parametrize(("width", "dtype", "tolerance"), [(2, np.float64, 1e-12), (70, np.float32, 1e-5)])
@pytest.mark.parametrize("norm", ["sym", "row"])
@pytest.mark.parametrize("teleport", [None, 0, 0.15, 1])
def test_teleport_and_combine(device, width, dtype, tolerance, norm, teleport):
    x, src, dst, weights = random_graph(width, dtype)
    wanted = hops(adjacency(src, dst, (30, 30), weights, norm=norm), x, 3, teleport or 0)

    def check(expected, **options):
        found = seqfeat.graph(
            x, src, dst, edge_value=weights, norm=norm, hops=3, teleport=teleport, device=device, **options
        )
        np.testing.assert_allclose(found, expected, tolerance, tolerance)

    check(wanted[-1])
    check(wanted[1:], all_hops=True)
    check(wanted, all_hops=True, include_input=True)
    check([wanted[0], wanted[-1]], include_input=True)
    check(np.mean(wanted, axis=0), combine="mean")
    check(np.sum(wanted, axis=0), combine="sum")
    check(np.tensordot([0.5, 0, -2, 3], wanted, 1), combine=np.array([0.5, 0, -2, 3]))


def test_names_and_order(cli):
    flags = ("--reduce", "sum,mean", "--hops", 2, "--count")
    out = graph(cli, {"v": vectors(X)}, CHAIN, *flags, "--include-input", "--last-hop", "--teleport", 0.5)
    assert out.column_names == ["v_hop0", "v_sum_hop2", "v_mean_hop2", "in_degree"]
    assert out["v_hop0"].to_pylist() == X.tolist()
    assert out["v_mean_hop2"].to_pylist() == [[0.5, 1], [5.25, 10.5], [52.75, 105.5]]
    out = graph(cli, {"v": vectors(X)}, CHAIN, *flags, "--combine", "1, 2, -1")
    assert out.column_names == ["v_sum_combined", "v_mean_combined", "in_degree"]
    assert out["v_sum_combined"].to_pylist() == [[1, 2], [12, 24], [119, 238]]


@pytest.mark.parametrize("reducer", ["max", "std"])
def test_hops_that_are_not_linear_combine_too(device, reducer):
    x, src, dst, _ = random_graph(2, np.float64)
    edges, wanted = [(*ends, 1) for ends in zip(src, dst, strict=True)], [x]
    for _ in range(2):
        wanted.append(
            np.where(np.isin(np.arange(30), dst)[:, None], reference.hop(wanted[-1], edges, reducer), -7)
        )
    found = seqfeat.graph(x, src, dst, reduce=reducer, hops=2, combine=[1, 2, 3], empty=-7, device=device)
    np.testing.assert_allclose(found, np.tensordot([1, 2, 3], wanted, 1), atol=1e-12)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"empty": -1}, np.int32([-1, 1, 2])),
        ({"empty": nan}, np.float32([nan, 1, 2])),
        ({"teleport": 0.5}, np.float32([0.5, 1.5, 3])),
        ({"combine": "mean"}, np.float32([0.5, 1.5, 3])),
        ({"reduce": "std", "empty": 9}, np.float32([9, 0, 0])),
    ],
)
def test_integers_become_floats_where_they_must(device, options, wanted):
    found = seqfeat.graph(np.int32([1, 2, 4]), *CHAIN.values(), **options, device=device)
    np.testing.assert_array_equal(found, wanted, strict=True)


def test_rows_whose_weights_add_up_to_zero_or_less(device):
    found = seqfeat.graph(
        X, [0, 1, 0, 1], [0, 0, 1, 1], edge_value=[1, -1, -1, -3], norm="row", device=device
    )
    assert found.tolist() == [[0, 0], [7.75, 15.5], [0, 0]]


@pytest.mark.parametrize("options", [{"teleport": 0.1}, {"combine": "mean"}, {}], ids=str)
def test_hops_that_are_not_written_are_not_held(monkeypatch, options):
    def reduce(self, *arguments, original=Csr.reduce):
        held.append(sum(each() is not None for each in hops))
        results = original(self, *arguments)
        hops.append(weakref.ref(results["sum"].base))
        return results

    hops, held = [], []
    monkeypatch.setattr(Csr, "reduce", reduce)
    seqfeat.graph(X, *CHAIN.values(), hops=9, **options)
    assert held == [0, *[1] * 8]


class TestConditions:
    def test_only_seeds_send_their_own_vectors(self, cli):
        x = np.float32([[1, 2], [nan, 20], [100, 200]])
        nodes = {"id": [0, 1, 2], "v": vectors(x), "split": ["train", "test", None], "year": [1, 1, 1]}
        flags = (
            "--key",
            "id",
            "--seed-where",
            "split = train",
            "--seed-where",
            "year < 2",
            "--hops",
            2,
            "--include-input",
        )
        out = graph(cli, nodes, CHAIN, *flags)
        assert out["v_hop0"].to_pylist() == [[1, 2], [0, 0], [0, 0]]
        assert out["v_sum_hop2"].to_pylist() == [[0, 0], [0, 0], [1, 2]]
        found = seqfeat.graph(x, *CHAIN.values(), hops=2, seed_where=[True, False, None], device=cli.device)
        assert found.tolist() == out["v_sum_hop2"].to_pylist()

    def test_seeds_by_partition_among_filtered_nodes(self, on_cpu):
        for number, split in enumerate(["a", "b", "c"]):
            save(
                f"nodes/split={split}/0.parquet",
                {"id": [number, 9 + number], "v": [float(X[number, 0]), 5.0]},
            )
        flags = (
            "--key",
            "id",
            "--where",
            "split != a",
            "--where",
            "id < 9",
            "--seed-where",
            "split = c",
            "--undirected",
        )
        assert graph(on_cpu, "nodes", {"src": [1], "dst": [2]}, *flags)["v_sum_hop1"].to_pylist() == [100, 0]

    def test_no_seed_is_a_warning(self, on_cpu):
        graph(on_cpu, {"v": vectors(X), "w": [0.5] * 3}, CHAIN, "--seed-where", "w > 1")
        assert "meets --seed-where" in on_cpu.stderr

    @pytest.mark.parametrize("form", ["parquet", "csv"])
    def test_edges_are_chosen_before_any_other_edit(self, cli, form):
        edges = {"src": [0, 0, 1, 7], "dst": [1, 1, 2, 0], "w": [5.0, 2.0, 3.0, 1.0], "day": [9, 1, 2, 9]}
        if form == "csv":
            edges = "src,dst,w,day\n" + "".join(
                ",".join(map(str, row)) + "\n" for row in zip(*edges.values(), strict=True)
            )
        flags = (
            "--edge-where",
            "day < 9",
            "--edge-where",
            "w != 3",
            "--edge-value",
            "w",
            "--dedupe",
            "--undirected",
        )
        assert graph(cli, {"v": vectors(X)}, edges, *flags)["v_sum_hop1"].to_pylist() == [
            [20, 40],
            [2, 4],
            [0, 0],
        ]
        assert cli.counts() == (2, 0, 1)
        assert "row 3: node 7" in refused(cli, 1, {"v": vectors(X)}, edges, "--edge-where", "day = 9")


class TestBothWays:
    USERS_AND_ITEMS = (
        "--key",
        "user",
        "--receivers",
        "items.parquet",
        "--receiver-key",
        "item",
        "--undirected",
    )

    @pytest.mark.parametrize("has_vectors", [True, False])
    @pytest.mark.parametrize("edits", [{}, {"dedupe": True, "self_loops": True}], ids=str)
    def test_both_outputs(self, cli, has_vectors, edits):
        users, src, dst, _ = random_graph(2, receivers=20)
        items = np.float32(np.arange(40).reshape(20, 2) + 1)
        save("items.parquet", {"item": np.arange(20)[::-1], "w": vectors(items), "price": np.ones(20)})
        flags = [*self.USERS_AND_ITEMS, "--normalize", "l2", "--count", "--norm", "sym", "--hops", 3]
        flags += ["--teleport", 0.25, "--combine", "mean", "--sender-output", "users/"]
        flags += ["--receiver-vector", "w"] * has_vectors + ["--" + name.replace("_", "-") for name in edits]
        nodes = {"user": np.arange(30), "v": vectors(users), "age": np.ones(30)}
        out = graph(cli, nodes, {"src": src, "dst": 19 - dst}, *flags, "--memory", "1KB")

        of_users, results = pq.read_table("users"), ["v_sum_combined", "in_degree"]
        assert of_users.column_names == ["user", "age", *results]
        assert out.column_names == ["item", *["w"] * (not has_vectors), "price", *results]
        x = np.vstack([users, items])
        x = x / np.linalg.norm(x, axis=1, keepdims=True) * (has_vectors | (np.arange(50) < 30))[:, None]
        wanted = np.mean(
            hops(adjacency(src, dst + 30, (50, 50), undirected=True, norm="sym", **edits), x, 3, 0.25), axis=0
        )
        both = pa.concat_tables([of_users.select(results), out.select(results)])
        np.testing.assert_allclose(dense(both["v_sum_combined"]), wanted, atol=1e-6)
        assert (
            both["in_degree"].to_pylist()
            == adjacency(src, dst + 30, (50, 50), undirected=True, **edits).sum(1).tolist()
        )

    def test_keep_and_drop_name_columns_of_either_output(self, on_cpu):
        save("items.parquet", {"item": ["a"], "price": [1.5], "both": [1.5]})
        nodes = {"user": ["a"], "v": vectors(X[:1]), "age": [1.5], "both": [1.5]}
        flags = (*self.USERS_AND_ITEMS, "--sender-output", "s.parquet")
        edges = {"src": ["a"], "dst": ["a"]}
        for chosen, items, users in (
            ("--keep=age", [], ["age"]),
            ("--keep=both", ["both"], ["both"]),
            ("--drop=price", ["both"], ["age", "both"]),
        ):
            assert graph(on_cpu, nodes, edges, *flags, chosen).column_names == ["item", *items, "v_sum_hop1"]
            assert pq.read_schema("s.parquet").names == ["user", *users, "v_sum_hop1"]
        assert "'nothing' matches no column" in refused(on_cpu, 2, nodes, edges, *flags, "--keep=nothing")

    def test_matrices_by_position(self, cli):
        np.save("users.npy", X), np.save("items.npy", X[:2] * 3)
        flags = (
            "--receivers",
            "items.npy",
            "--receiver-vector",
            "*",
            "--undirected",
            "--sender-output",
            "s.npy",
        )
        assert graph(cli, "users.npy", {"src": [0, 2], "dst": [1, 1]}, *flags)["x_sum_hop1"].to_pylist() == [
            [0, 0],
            [101, 202],
        ]
        assert np.load("s.npy").tolist() == [[30, 60], [0, 0], [30, 60]]

    def test_errors_name_the_receivers_file(self, on_cpu):
        save("items.parquet", {"w": vectors(np.ones((2, 3), np.float32))})
        flags, edges = (
            ("--receivers", "items.parquet", "--undirected"),
            {"src": [0, 0], "dst": [0, 1], "w": [5.0, -1.0]},
        )
        assert "have 3 values, but the senders' have 2" in refused(
            on_cpu, 1, {"v": vectors(X)}, edges, *flags, "--receiver-vector", "w"
        )
        assert "items.parquet, row 1: this node's" in refused(
            on_cpu, 1, {"v": vectors(X)}, edges, *flags, "--edge-value", "w", "--norm", "sym"
        )

    def test_in_python(self, device):
        users, items = seqfeat.Table(X, ["a", "b", "c"]), seqfeat.Table(X[:2] * 3, ["b", "a"])
        options = {"undirected": True, "sender_output": True, "device": device}
        for receivers in ({"receivers": items}, {"receivers": ["b", "a"], "receiver_vector": X[:2] * 3}):
            found = seqfeat.graph(users, ["a", "c"], ["a", "a"], **receivers, **options)
            assert [each.tolist() for each in found] == [[[0, 0], [101, 202]], [[30, 60], [0, 0], [30, 60]]]
        assert seqfeat.graph(X, [1], [70], receivers=[70, 80], device=device).tolist() == [[10, 20], [0, 0]]
        grad = seqfeat.graph_grad(X, [1], [80], X[:2], receivers=[70, 80], device=device)
        assert grad.tolist() == [[0, 0], [10, 20], [0, 0]]


class TestSparseMatrices:
    @pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
    @pytest.mark.parametrize("receivers", [30, 20])
    def test_an_entry_is_an_edge_from_its_row_to_its_column(self, device, form, receivers):
        x, src, dst, weights = random_graph(2, np.float64, receivers=receivers)
        matrix = form((weights, (src, dst)), (30, receivers))
        np.testing.assert_allclose(seqfeat.graph(x, matrix, device=device), matrix.T @ x, atol=1e-12)
        np.testing.assert_allclose(
            seqfeat.graph(x, matrix > 1, device=device), (matrix > 1).T @ x, atol=1e-12
        )
        found = seqfeat.graph_grad(x, matrix, grad=x[:receivers], device=device)
        np.testing.assert_allclose(found, matrix @ x[:receivers], atol=1e-12)

    @pytest.mark.parametrize(
        ("arguments", "cause"),
        [
            ({"src": sparse.eye_array(2, 3)}, "pass its transpose"),
            ({"out_size": 2}, "3 columns, but there are 2 receivers"),
            ({"x": sparse.eye_array(3)}, "Pass its .toarray"),
            ({"dst": [0]}, "Leave out dst"),
            ({"x": seqfeat.Table(X, [2, 1, 0])}, "by their rows"),
            ({"src": [0]}, "dst is missing"),
            ({"receivers": X}, "as receiver_vector"),
            ({"seed_where": [1, 0, 1]}, "a boolean for each of the 3 nodes"),
            ({"edge_where": "w > 1"}, "Conditions on columns need a Job"),
            ({"combine": "sum", "all_hops": True}, "Leave out all_hops"),
            ({"sender_output": True}, "sender_output needs receivers"),
        ],
    )
    def test_wrong_calls(self, arguments, cause):
        with pytest.raises(seqfeat.SeqfeatError, match=cause):
            seqfeat.graph(**{"x": X, "src": sparse.eye_array(3), **arguments})


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ("--teleport 1.5", "from 0 to 1"),
        ("--norm l2", "pass --normalize"),
        ("--normalize sym", "pass --norm."),
        ("--teleport nan", "from 0 to 1"),
        ("--teleport 0.1 --reduce mean,max", "Compute max separately"),
        ("--combine 1,1 --hops 2", "needs 3 weights, and has 2. The first is for the input"),
        ("--combine max", "is not mean, sum, or numbers"),
        ("--combine 1,inf", "is not mean, sum, or numbers"),
        ("--combine sum --last-hop", "Leave out --last-hop"),
        ("--combine sum --include-input", "Leave out --include-input"),
        ("--receiver-vector v", "--receivers, which is not given"),
        ("--receivers rows.parquet --receiver-vector v", "Add --undirected"),
        ("--sender-output s.parquet", "-o has a row for every node"),
        ("--out-size 3 --undirected --sender-output refused.parquet", "overlaps"),
        ("--one-hot v --vector v", "Give only one"),
        ("--seed-where split=train", "--seed-where 'split' matches no column"),
        ("--edge-where day<3", "--edge-where 'day' matches no column"),
    ],
)
def test_wrong_flags_say_what_to_do(on_cpu, flags, remedy):
    assert remedy in refused(on_cpu, 2, {"v": vectors(X)}, CHAIN, *flags.split())


def test_likely_mistakes_are_warned_of(cli):
    loops = {"src": [0] * 9, "dst": [0] * 9}
    graph(cli, {"v": vectors(X)}, loops, "--hops", 50, "--last-hop")
    assert "Sums grow with each hop" in cli.stderr
    graph(cli, {"v": vectors(X)}, loops, "--hops", 5, "--last-hop")
    assert "Warning" not in cli.stderr
    graph(
        cli, {"v": vectors(X)}, CHAIN, "--receivers", save("items.parquet", {"v": vectors(X)}), "--undirected"
    )
    assert "pass --receiver-vector v" in cli.stderr
