"""Edges are read as SNAP, OGB, NetworkX, NumPy and SciPy save them."""

import gzip
from pathlib import Path

import numpy as np
import pytest

from tests.support.files import vectors, write
from tests.support.graphs import SUMS, X, graph, refused

NODES = {"x": vectors(X)}
NAMED = ({"id": ["a", "b", "#c"], "x": vectors(X)}, "--key", "id")
PAIRS = np.array([[0, 1], [2, 1], [1, 2]])
MARKET = "%%MatrixMarket matrix coordinate "


def received(cli, edges, *flags):
    return graph(cli, NODES, edges, *flags)["x_sum_hop1"].to_pylist()


@pytest.mark.parametrize(
    "edges",
    [
        "2,1\n0,1\n1,2",
        "0 1 2\n2 1 5\n1 2 7\n",
        "0,1,2\n0,1,0.5\n2,1,2.0\n1,2,1.5\n",
        '"from" "to"\n"1" 0 1\n"2" 2 1\n"3" 1 2\n',
        "0 1\t5\n2 1\t6\n1 2\t7\n",
        "%MatrixMarket matrix coordinate pattern general\n3 3 3\n1 2\n3 2\n2 3\n",
        "src dst\n0 1\n2 1\n1 2\n",
        '% KONECT\n% 3 3 3\n0  1\n 2\t1 \n# a remark, "quoted\n1 2\r\n',
        "# Nodes: 3, Edges: 3\n2,1\n# 9,9\n0,1\n,\n1,2\n",
        "# To\tFrom\n1\t0\n1\t2\n2\t1\n",
        "#edges\n0 1\n2 1\n1 2\n",
        ",0,1\n0,0,1\n1,2,1\n2,1,2\n",
        "0 1 {'weight': 2, 'color': 'red, dark'}\n2 1 {}\n1 2 {'weight': 1, 'a': \"it's\"}\n",
        "000,001\n002,001\n001,002\n",
        '{"src": 0, "dst": 1}\n{"src": 2, "dst": 1}\n{"src": 1, "dst": 2}\n',
    ],
)
def test_text(on_cpu, any_blocks, edges):
    assert received(on_cpu, edges) == SUMS
    assert on_cpu.report["warnings"] == []


@pytest.mark.parametrize(
    "edges",
    [
        "a b\n#c b\nb #c\n",
        "#c\tb\na\tb\nb\t#c\n",
        "# a remark\nwho,whom\na,b\n#c,b\n# another\nb,#c\n",
        "0,1\na,b\n#c,b\nb,#c\n",
        "a,b,0\n#c,b,0.5\nb,#c,0.25\n",
        "user,item,rating\na,b,1\n#c,b,2\nb,#c,3\n",
    ],
)
def test_text_with_named_nodes(on_cpu, any_blocks, edges):
    assert graph(on_cpu, NAMED[0], edges, *NAMED[1:])["x_sum_hop1"].to_pylist() == SUMS
    assert on_cpu.report["warnings"] == []


def test_a_first_line_that_may_be_a_header_or_an_edge(on_cpu):
    nodes, edges = {"id": ["source", "target", "c"], "x": vectors(X)}, "source,target\nc,target\n"
    assert "Pass --edge-header yes or --edge-header no" in refused(on_cpu, 2, nodes, edges, "--key", "id")
    for header, second in {"yes": [100, 200], "no": [101, 202]}.items():
        assert graph(on_cpu, nodes, edges, "--key", "id", "--edge-header", header)[1][1].as_py() == second
    for edges in ("a,z\na,b\n", "z,a\na,b\n"):
        assert "--edge-header" in refused(on_cpu, 2, NAMED[0], edges, *NAMED[1:])


def test_naming_numbers_makes_them_the_header(on_cpu):
    assert received(on_cpu, "0,1\n0,1\n2,1\n1,2\n", "--src", 0, "--dst", 1) == SUMS
    assert "'0,1' was taken for the header" in on_cpu.stderr


@pytest.mark.parametrize(
    "edges",
    [
        "0 1 2\n1 2 -0.5\n",
        "0 1 {'weight': 2}\n1 2 {'cost': 1, 'weight': np.float64(-0.5)}\n",
        "0\t1\t2\n1\t2\t-0,5\n",
    ],
)
def test_weights_with_no_header(on_cpu, edges):
    assert received(on_cpu, edges, "--edge-value", "weight") == [[0, 0], [2, 4], [-5, -10]]


@pytest.mark.parametrize(
    ("edges", "doubt", "flags"),
    [
        ("0,1\n2,1\n1,2\n", "'0,1' was taken for data", ["--edge-header", "no"]),
        ("0 1 1 9\n2 1 1 9\n1 2 1 9\n", "the first two of its 4 columns", ["--src", "src", "--dst", "dst"]),
        ("0,1,1\n1,2,0\n2,1,0\n", "the first two of its 3 columns", ["--src", "src", "--dst", "dst"]),
    ],
)
def test_a_guess_draws_a_warning(on_cpu, edges, doubt, flags):
    assert received(on_cpu, edges) == SUMS
    assert doubt in on_cpu.stderr
    assert received(on_cpu, edges, *flags) == SUMS
    assert on_cpu.report["warnings"] == []


def test_a_folder_of_text(on_cpu):
    write("edges/part-0.csv", "src,dst\n0,1\n")
    write("edges/part-1.csv.gz", gzip.compress(b"2,1\n1,2\n"))
    assert received(on_cpu, Path("edges")) == SUMS


@pytest.mark.parametrize(
    "array",
    [
        PAIRS.astype(">u2"),
        PAIRS.T.astype(np.float32),
        np.asfortranarray(PAIRS),
        np.array([(d, s) for s, d in PAIRS], [("to", "i4"), ("from", "i8")]),
    ],
    ids=["big-endian", "floats", "Fortran", "structured"],
)
def test_arrays(on_cpu, array):
    np.save("edges.npy", array)
    np.savez("edges.npz", edge_index=array, weights=[1, 2, 3])
    assert received(on_cpu, Path("edges.npy")) == received(on_cpu, Path("edges.npz")) == SUMS


def test_an_array_of_strings(on_cpu):
    np.save("edges.npy", np.array(NAMED[0]["id"])[PAIRS])
    assert graph(on_cpu, NAMED[0], Path("edges.npy"), *NAMED[1:])["x_sum_hop1"].to_pylist() == SUMS


def test_a_square_array_is_ambiguous(on_cpu):
    np.save(edges := Path("edges.npy"), [[0, 1], [2, 1]])
    assert "'row0', 'row1', 'column0', 'column1'. Say which" in refused(on_cpu, 2, NODES, edges)
    assert received(on_cpu, edges, "--src", "row0", "--dst", "row1") == [[0, 0], [10, 20], [1, 2]]
    assert received(on_cpu, edges, "--src", "column0", "--dst", "column1") == [[0, 0], [101, 202], [0, 0]]
    np.save(edges, np.zeros((3, 3), int))
    assert "the shape (3, 3)" in refused(on_cpu, 1, NODES, edges)


@pytest.mark.parametrize(
    ("symmetry", "expected"),
    [
        ("general", [[20, 40], [0, 0], [300, 600]]),
        ("symmetric", [[20, 40], [2, 4], [300, 600]]),
        ("skew-symmetric", [[20, 40], [-2, -4], [300, 600]]),
    ],
)
def test_matrix_market(on_cpu, any_blocks, symmetry, expected):
    edges = f"{MARKET}integer {symmetry}\r\n% a remark\r\n\r\n3 3 2\r\n2 1 2\r\n  3  3  3\r\n"
    assert received(on_cpu, edges, "--edge-value", "weight") == expected


@pytest.mark.parametrize(
    ("edges", "cause"),
    [
        (f"{MARKET}pattern general\n3 3 2\n1 2\n", "it declares 2 entries, and holds 1"),
        (f"{MARKET}pattern general\n3 3 2\n1 2\n0 1\n", "row 1: index 0 is not among the matrix's 1 to 3"),
        (f"{MARKET}real general\n3 3 1\n1 2\n", "row 0: the line '1 2' has 2 cells"),
        (f"{MARKET}complex general\n3 3 0\n", "edges need a matrix of coordinates"),
        (f"{MARKET}real general\n", "no line gives its rows"),
        ("3 2 7\n0 1\n1 2\n", "the line '3 2 7'"),
        ("0\n0 1\n1 2\n", "the line '0'"),
        ("0\t1\n#N/A\t2\n1\t2\n", "row 1: the node is null"),
    ],
)
def test_bad_text(on_cpu, edges, cause):
    assert cause in refused(on_cpu, 1, NODES, edges)
