"""One data set, as many writers save it: each form must give the result of the plain one."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.conftest import ROOT, save, vectors

FORMS = ROOT / "tests" / "data" / "forms"
BASE = json.loads((FORMS / "base.json").read_text())
MANIFEST = json.loads((FORMS / "manifest.json").read_text())
TABLE = np.float32(BASE["table"])
NAMES = [f"item_{number}" for number in range(len(TABLE))]
KNOWN = [[id_ for id_ in row["hist"] or [] if id_ < len(TABLE)] for row in BASE["rows"]]
SUMS = [TABLE[ids].sum(axis=0).tolist() for ids in KNOWN]
USERS = [row["user_id"] for row in BASE["rows"]]


def entries(kind):
    return pytest.mark.parametrize(
        "entry", [entry for entry in MANIFEST if entry["kind"] == kind], ids=lambda entry: entry["path"]
    )


def stated(entry, *names):
    return [
        word
        for name in names
        for value in np.atleast_1d(entry.get(name, []))
        for word in ("--" + name.replace("_", "-"), value)
    ]


def plain_table(entry):
    if entry.get("string_ids"):
        return save("table.parquet", {"name": NAMES, "x": vectors(TABLE)}), "--key", "name"
    return (save("table.parquet", {"x": vectors(TABLE)}),)


@entries("rows")
def test_rows(seqfeat, entry):
    flags = (*stated(entry, "column", "list_separator"), "--table", *plain_table(entry))
    out = seqfeat.pool(FORMS / entry["path"], *flags)
    got = list(zip(out["user_id"].to_pylist(), out[entry["column"] + "_sum"].to_pylist(), strict=True))
    order = sorted if "ROW ORDER CHANGES" in entry["note"] else list
    assert order(got) == order(zip(USERS, SUMS, strict=True))
    assert out["user_id"].type == pa.int64()
    assert seqfeat.counts() == (sum(map(len, KNOWN)) + 1, 1, 3)
    assert "hist" not in out.column_names
    assert seqfeat.report["warnings"] == []


@entries("table")
def test_tables(seqfeat, entry):
    rows = FORMS / "rows" / ("strings.parquet" if entry.get("string_ids") else "arrow_list.parquet")
    flags = stated(entry, "key", "vector", "tensor")
    out = seqfeat.pool(rows, "-c", "hist", "--table", FORMS / entry["path"], *flags)
    assert out.to_pydict() == {"user_id": USERS, "hist_sum": SUMS}
    assert seqfeat.report["warnings"] == []


@entries("edges")
def test_edges(seqfeat, entry):
    nodes, *key = plain_table(entry)
    flags = (*key, "--edges", FORMS / entry["path"], *stated(entry, "src", "dst"))
    is_weighted = "weight" in entry["path"] + entry["note"]
    for weights in [None, BASE["edge_weights"]][: 1 + is_weighted]:
        expected, (src, dst) = np.zeros_like(TABLE), np.transpose(BASE["edges"])
        np.add.at(expected, dst, TABLE[src] * np.reshape(weights or 1, (-1, 1)))
        out = seqfeat.output("graph", nodes, *flags, *(["--edge-value", "weight"] if weights else []))
        assert out["x_sum_hop1"].to_pylist() == expected.tolist()
        assert seqfeat.counts()[:2] == (len(src), 0)
        assert seqfeat.report["warnings"] == []


def test_no_form_is_missing():
    assert len(MANIFEST) == 127
    assert {Path(entry["path"]) for entry in MANIFEST} == {
        path.relative_to(FORMS) for path in FORMS.glob("*/*")
    }
