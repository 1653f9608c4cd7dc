"""`seqfeat inspect` describes the columns, lists and vectors of a file."""

import json
import math

import numpy as np
import pyarrow as pa
import pytest

from tests.support.decoders import each_decoder
from tests.support.files import save, vectors, write
from tests.support.forms import BASE, FORMS, MANIFEST, TABLE, plain_table, stated


def inspected(cli, *arguments):
    assert cli.run("inspect", *arguments, "--json", "--debug") == 0, cli.stderr
    summary = json.loads(cli.stdout, parse_constant=pytest.fail)
    return summary, {column["name"]: column for column in summary["columns"]}


@each_decoder
@pytest.mark.parametrize("entry", MANIFEST, ids=lambda entry: entry["path"])
def test_every_form(on_cpu, entry):
    table = ("--table", *plain_table(entry)) if entry["kind"] == "rows" else ()
    header = ["--header", "no"] * (entry["path"] == "edges/strings_headerless.tsv")  # only nodes could tell
    flags = (*stated(entry, "list_separator"), *table, *header)
    summary, columns = inspected(on_cpu, FORMS / entry["path"], *flags)
    if entry["kind"] == "rows":
        history = columns[entry["column"]]
        assert (summary["rows"], columns["user_id"]["max"]) == (12, 2**53 + 1)
        assert (history["ids"], history["unknown_ids"], history["lengths"]["max"]) == (30, 1, 10)
    elif entry["kind"] == "table":
        assert summary["rows"] == len(TABLE)
        assert max(column["max"] or 0 for column in columns.values()) == TABLE.max()
    else:
        assert summary["rows"] == (2 if "2xE" in entry["path"] else len(BASE["edges"]))


@each_decoder
def test_lists(on_cpu):
    lengths = np.random.default_rng(0).lognormal(2, 1, 1000).astype(int)
    rows = [list(range(-1, length - 1)) for length in lengths]
    save("in/0.parquet", {"x": rows[:400]}, row_group_size=150)
    save("in/1.parquet", {"x": [*rows[400:], None, [None]]})
    np.save("table.npy", np.ones((5, 2)))
    summary, columns = inspected(on_cpu, "in", "--table", "table.npy", "--padding-idx", -1)
    assert [summary[name] for name in ("format", "files", "rows", "row_groups")] == ["Parquet", 2, 1002, 4]
    column, ids, lengths = columns["x"], np.concatenate(rows), np.append(lengths, [0, 1])
    assert (column["min"], column["max"], column["nulls"]) == (-1, ids.max(), 1)
    assert (column["ids"], column["unknown_ids"]) == ((ids >= 0).sum(), (ids >= 5).sum())
    assert column["unknown_share"] == column["unknown_ids"] / column["ids"]
    marks = [column["lengths"][name] for name in ("min", "p50", "p90", "p99", "max")]
    assert marks == np.percentile(lengths, [0, 50, 90, 99, 100], method="inverted_cdf").tolist()
    bins = column["lengths"]["histogram"]
    assert [each["rows"] for each in bins] == [
        ((lengths >= b["least"]) & (lengths <= b["most"])).sum() for b in bins
    ]
    assert sum(each["rows"] for each in bins) == 1002


@each_decoder
@pytest.mark.parametrize("name", ["fixed.parquet", "lists.parquet", "array.npy", "cells.csv"])
def test_vectors(on_cpu, name):
    matrix = np.float32([[3, 4], [0, 1], [math.nan, math.nan], [math.inf, 0]])
    save("fixed.parquet", {"v": vectors(matrix)}, row_group_size=1)
    save("lists.parquet", {"v": list(matrix)})
    np.save("array.npy", matrix.astype(">f2"))
    write("cells.csv", "v\n" + "\n".join(map(str, matrix)))
    (column,) = inspected(on_cpu, name)[1].values()
    assert (column["width"], column["nan_count"]) == (2, 2)
    assert column["norms"] == {"min": 1, "mean": 3, "max": 5}


@each_decoder
def test_what_it_prints(on_cpu):
    name = "[bold]\x1b[2Jx\ny"
    save("rows.parquet", {name: [[1, 2, 9], [], [2]], "w": [[0.5, 1, 2], [], [1]], "n": pa.nulls(3)})
    np.save("table.npy", np.ones((5, 2)))
    assert on_cpu.run("inspect", "rows.parquet", "--table", "table.npy") == 0
    lines = [" ".join(line.split()) for line in on_cpu.stdout.splitlines()]
    assert lines[0].startswith("rows.parquet: Parquet, 3 rows, 1 row group")
    assert lines[1:] == [
        r"[bold]\x1b[2Jx\ny list<int64> 1 to 9",
        "w list<float64> 0.5 to 2",
        "n null 3 null",
        "",
        r"[bold]\x1b[2Jx\ny",
        "unknown ids: 1 of 4 (25.0%)",
        "lengths: min 0, p50 1, p90 3, p99 3, max 3, mean 1.3",
        *(f"{label} 1 {'#' * 30}" for label in ("0", "1", "2-3")),
        "",
        "w",
        r"lengths: as in [bold]\x1b[2Jx\ny",
    ]


def test_a_bad_column_does_not_hide_the_others(on_cpu):
    _, columns = inspected(on_cpu, write("rows.csv", "id,x,y\n1,[1],a|b\n2,[1 ... 9],c\n3,[2],\n"))
    assert "row 1: the cell was cut short" in columns["x"]["note"]
    assert "--list-separator '|'" in columns["y"]["note"]
    assert columns["id"]["max"] == 3


@pytest.mark.parametrize("edges", ["0,1\n0,2\n1,2\n", "0 1 {'weight': 0.5}\n1 2 {}\n2 0 {'weight': 2}\n"])
def test_a_first_edge_is_no_header(on_cpu, edges):
    assert inspected(on_cpu, write("edges", edges))[0]["rows"] == 3


@each_decoder
def test_chosen_columns(on_cpu):
    np.save("table.npy", np.ones((5, 2)))
    save("rows.parquet", {"item": [4, 5], "other": [1, 2]})
    _, columns = inspected(on_cpu, "rows.parquet", "-c", "item", "--table", "table.npy")
    assert [(name, column["unknown_share"]) for name, column in columns.items()] == [("item", 0.5)]
    assert on_cpu.run("inspect", "rows.parquet", "-c", "itm") == 2
    assert "Did you mean 'item'?" in on_cpu.stderr
    assert on_cpu.run("inspect", "rows.parquet", "--key", "item") == 2


@each_decoder
def test_a_column_whose_parts_disagree_gets_a_note(on_cpu):
    save("in/0.parquet", {"id": [1], "n": [1]})
    save("in/1.parquet", {"id": ["a"], "n": [5]})
    _, columns = inspected(on_cpu, "in")
    assert (list(columns), columns["id"]["type"], columns["n"]["max"]) == (["id", "n"], "int64 or string", 5)
    assert columns["id"]["note"] == "column 'id' is int64 in in/0.parquet but string in in/1.parquet."
    assert list(inspected(on_cpu, "in", "-c", "n")[1]) == ["n"]
    assert inspected(on_cpu, "in", "-c", "id")[0]["rows"] == 2
    assert on_cpu.run("inspect", "in") == 0
    assert "int64 or string" in on_cpu.stdout
