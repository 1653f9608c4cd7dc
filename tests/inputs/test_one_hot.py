"""`--one-hot` makes a table's vectors from a column of categories."""

import json
import pickle
from math import nan

import numpy as np
import pyarrow as pa
import pytest

import seqfeat
from tests.support.files import save, write

IDS = {"id": [10, 20, 30, 40]}
SINGLE = [[0, 1], [1, 0], [0, 0], [0, 1]]


def looked_up(cli, table, *flags):
    """Returns the vector of each key, and the categories."""
    out = cli.output("embed", IDS, "-c", "id", "--table", table, "--key", "id", "--one-hot", "c", *flags)
    categories = json.loads(out.field("id_emb").metadata[b"categories"])
    assert cli.report["results"][0]["categories"] == categories
    return out["id_emb"].to_pylist(), categories


@pytest.mark.parametrize(
    ("column", "wanted", "categories"),
    [
        ([10, 9, None, 10], SINGLE, [9, 10]),
        ([10.0, -9.0, nan, 10.0], SINGLE, [-9, 10]),
        (pa.array([2**64 - 1, 0, None, 2**64 - 1], pa.uint64()), SINGLE, [0, 2**64 - 1]),
        ([True, False, None, True], SINGLE, [False, True]),
        (["é", "z", None, "é"], SINGLE, ["z", "é"]),
        (pa.DictionaryArray.from_arrays([0, 2, None, 0], ["b", "unused", "a"]), SINGLE, ["a", "b"]),
        ([["b", "a", "b"], [], None, [None, "a"]], [[1, 1], [0, 0], [0, 0], [1, 0]], ["a", "b"]),
    ],
)
def test_types(cli, column, wanted, categories):
    assert looked_up(cli, save("t.parquet", {**IDS, "c": column}, row_group_size=3)) == (wanted, categories)


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        ("10,9,,10", [9, 10]),
        ("10,9,NA,10", [9, 10]),
        ("10.0,9.0,,10.0", [9, 10]),
        ("b,a,,b", ["a", "b"]),
        ("True,False,,True", [False, True]),
    ],
)
def test_csv(on_cpu, cells, categories):
    lines = (f"{key},{cell}\n" for key, cell in zip(IDS["id"], cells.split(","), strict=True))
    assert looked_up(on_cpu, write("t.csv", "id,c\n" + "".join(lines))) == (SINGLE, categories)


def test_lists_in_csv_and_normalizing(on_cpu):
    table = write("t.csv", "id,c\n10,b|a\n20,a\n30,\n40,b\n")
    found = looked_up(on_cpu, table, "--table-list-separator", "|", "--normalize", "l1")
    assert found == ([[0.5, 0.5], [1, 0], [0, 0], [0, 1]], ["a", "b"])


def test_arrays_and_python(on_cpu):
    np.savez("t.npz", id=IDS["id"], c=["b", "a", "a", "b"])
    assert looked_up(on_cpu, "t.npz") == ([[0, 1], [1, 0], [1, 0], [0, 1]], ["a", "b"])
    table = pickle.loads(pickle.dumps(seqfeat.Table.open("t.npz", key="id", one_hot="c")))
    assert (table.categories, seqfeat.pool([[10, 20, 40]], table).to_pylist()) == (("a", "b"), [[1, 2]])


def test_only_results_with_a_place_for_each_category_list_them(on_cpu):
    table = ("--table", save("t.parquet", {**IDS, "c": [1, 2, 1, 2]}), "--key", "id", "--one-hot", "c")
    on_cpu.pool(
        {"ids": [[10]], "target": [20]},
        "-c",
        "ids",
        *table,
        "--reduce",
        "mean,sim_hist",
        "--bins",
        2,
        "--target",
        "target",
        "--count",
    )
    assert [each.get("categories") for each in on_cpu.report["results"]] == [[1, 2], None, None]


def test_a_graph_keeps_its_labels_and_names_results_after_them(cli):
    edges = save("edges.parquet", {"src": [10, 20], "dst": [30, 30]})
    out = cli.output(
        "graph", {**IDS, "label": [7, 5, None, 7]}, "--key", "id", "--one-hot", "label", "--edges", edges
    )
    assert out.column_names == ["id", "label", "label_sum_hop1"]
    assert out["label_sum_hop1"].to_pylist() == [[0, 0], [0, 0], [1, 1], [0, 0]]
    assert out.field("label_sum_hop1").metadata == {b"categories": b"[5, 7]"}


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ([1.0, 2.5, 1.0, 1.0], "For numbers, use --vector"),
        ([None] * 4, "it holds no category"),
        ([[[1]]] * 4, "categories must be whole numbers, strings or booleans"),
        (pa.array([1] * 4, pa.timestamp("s")), "categories must be whole numbers, strings or booleans"),
    ],
)
def test_columns_that_hold_no_categories(on_cpu, column, cause):
    table = ("--table", save("t.parquet", {**IDS, "c": column}), "--key", "id", "--one-hot", "c")
    assert cause in on_cpu.refuses(1, IDS, "-c", "id", *table)


def test_too_many_categories_are_refused_before_any_memory_is_taken(on_cpu):
    table = ("--table", save("t.parquet", {"id": np.arange(10**6)}), "--key", "id", "--one-hot", "id")
    assert "with 1,000,000 categories, needs" in on_cpu.refuses(1, IDS, "-c", "id", *table)


def test_cells_that_could_be_lists_need_the_flag(on_cpu):
    flags = ("--table", write("t.csv", "id,c\n10,b|a\n20,a\n30,b\n40,c|d\n"), "--key", "id", "--one-hot", "c")
    assert (
        "'b|a' could be a list of other categories. If it is, pass --table-list-separator '|'"
        in on_cpu.refuses(1, IDS, "-c", "id", *flags)
    )
    assert looked_up(on_cpu, "t.csv", "--table-list-separator", "none")[1] == ["a", "b", "b|a", "c|d"]
    assert "id_emb: 4 categories" in on_cpu.stderr
    names = write("t.csv", 'id,c\n10,New York\n20,York\n30,"Rome, NY"\n40,Rome\n')
    assert len(looked_up(on_cpu, names)[1]) == 4
    assert "pass --one-hot" in on_cpu.refuses(1, IDS, "-c", "id", *flags[:4])
