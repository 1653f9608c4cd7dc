"""A list column in an edge list gives an edge for each of its entries."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.files import save, vectors, write
from tests.support.graphs import X, graph, refused

NODES = {"v": vectors(X)}
LISTS = {"src": [0, 1, 2, 1, 2], "dst": [[1, 2], [], None, [0], [1, 1]]}
WEIGHTS = [[1.0, 2.0], [], None, [3.0], [4.0, 5.0]]
FLAT = {"src": [0, 0, 1, 2, 2], "dst": [1, 2, 0, 1, 1]}


@pytest.mark.parametrize("ends", [("src", "dst"), ("dst", "src")])
@pytest.mark.parametrize(
    ("values", "flat"),
    [
        (WEIGHTS, [1.0, 2.0, 3.0, 4.0, 5.0]),
        ([2.0, None, 9.0, 3.0, 4.0], [2.0, 2.0, 3.0, 4.0, 4.0]),
        ([row and [[w, -w] for w in row] for row in WEIGHTS], [[w, -w] for w in (1.0, 2.0, 3.0, 4.0, 5.0)]),
    ],
    ids=["parallel", "by row", "vectors"],
)
def test_they_are_the_same_edges(cli, ends, values, flat):
    flags = ("--src", ends[0], "--dst", ends[1], "--edge-value", "w", "--count")
    lists = save("lists.parquet", {**LISTS, "w": values}, row_group_size=1 + (ends[0] == "src"))
    assert graph(cli, NODES, lists, *flags) == graph(cli, NODES, {**FLAT, "w": flat}, *flags)


def test_other_forms(on_cpu):
    nodes = {"id": ["a", "b", "c"], **NODES, "near": [["b", "c"], [], ["a"]]}
    lines = write("edges.jsonl", '{"id": "a", "near": ["b", "c"]}\n{"id": "b"}\n{"id": "c", "near": ["a"]}\n')
    views = {
        "id": pa.array(nodes["id"], pa.string_view()),
        "near": pa.array(nodes["near"], pa.large_list(pa.string_view())),
    }
    for edges in (save("nodes.parquet", nodes), save("views.arrow", views), lines):
        out = graph(on_cpu, "nodes.parquet", edges, "--key", "id", "--src", "id", "--dst", "near")
        assert out["v_sum_hop1"].to_pylist() == [[100, 200], [1, 2], [1, 2]]


def test_conditions_choose_rows_and_gradients_name_both_ends(cli):
    edges = save("lists.parquet", {**LISTS, "w": WEIGHTS})
    flags = (
        "--edges",
        edges,
        "--edge-where",
        "src != 1",
        "--edge-value",
        "w",
        "--edge-grad",
        "g.parquet",
        "--memory",
        "1KB",
    )
    cli.output("graph-grad", {**NODES, "g": vectors(X * 0 + 1)}, "--grad", "g", *flags)
    assert pq.read_table("g.parquet").to_pydict() == {
        "src": [0, 0, 2, 2],
        "dst": [1, 2, 1, 1],
        "grad": [3, 3, 300, 300],
    }


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"dst": [[1, 2], [], None, [0], [1, 7]]}, "column 'dst', row 4: node 7 is not in"),
        ({"dst": [[1, 2], [], None, [None], [1, 1]]}, "column 'dst', row 3: the node is null"),
        ({"w": [*WEIGHTS[:4], [4.0]]}, "column 'w', row 4: 1 value for the 2 nodes of 'dst'"),
        ({"w": [*WEIGHTS[:4], [4.0, None]]}, "column 'w', row 4: an edge's value is null"),
        ({"src": LISTS["dst"]}, "both hold lists"),
    ],
)
def test_errors_name_the_row_of_the_file(on_cpu, changes, cause):
    edges = save("lists.parquet", {**LISTS, "w": WEIGHTS, **changes}, row_group_size=3)
    assert cause in refused(on_cpu, 1, NODES, edges, "--edge-value", "w", "--edge-where", "src is not null")


def test_lists_in_text_need_their_separator(on_cpu):
    text, flags = "src,dst,w\n0,1|2,1|2\n1,,\n1,0,3\n2,1|1,4|5\n", ("--edge-value", "w")
    wanted = graph(on_cpu, NODES, {**FLAT, "w": [1.0, 2.0, 3.0, 4.0, 5.0]}, *flags)
    assert graph(on_cpu, NODES, text, *flags, "--edge-list-separator", "|") == wanted
    nodes, text = {"id": ["a", "b", "c"], **NODES}, "src,dst\na,b|c\n"
    assert "pass --edge-list-separator '|'" in refused(on_cpu, 1, nodes, text, "--key", "id")
    assert graph(on_cpu, nodes, text, "--key", "id", "--edge-list-separator", "|", "--count")[
        "in_degree"
    ].to_pylist() == [0, 1, 1]
