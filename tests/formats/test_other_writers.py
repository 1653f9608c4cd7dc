"""One data set gives the same results, whichever program saved it and in whichever format."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.support.forms import BASE, FORMS, MANIFEST, TABLE, plain_table, stated

KNOWN = [[id_ for id_ in row["hist"] or [] if id_ < len(TABLE)] for row in BASE["rows"]]
SUMS = [TABLE[ids].sum(axis=0).tolist() for ids in KNOWN]
USERS = [row["user_id"] for row in BASE["rows"]]


def entries(kind):
    return pytest.mark.parametrize(
        "entry", [entry for entry in MANIFEST if entry["kind"] == kind], ids=lambda entry: entry["path"]
    )


@entries("rows")
def test_rows(cli, entry):
    flags = (*stated(entry, "column", "list_separator"), "--table", *plain_table(entry))
    out = cli.pool(FORMS / entry["path"], *flags)
    got = list(zip(out["user_id"].to_pylist(), out[entry["column"] + "_sum"].to_pylist(), strict=True))
    order = sorted if "ROW ORDER CHANGES" in entry["note"] else list
    assert order(got) == order(zip(USERS, SUMS, strict=True))
    assert out["user_id"].type == pa.int64()
    assert cli.counts() == (sum(map(len, KNOWN)) + 1, 1, 3)
    assert "hist" not in out.column_names
    assert cli.report["warnings"] == []


@entries("table")
def test_tables(cli, entry):
    rows = FORMS / "rows" / ("strings.parquet" if entry.get("string_ids") else "arrow_list.parquet")
    flags = stated(entry, "key", "vector", "tensor")
    out = cli.pool(rows, "-c", "hist", "--table", FORMS / entry["path"], *flags)
    assert out.to_pydict() == {"user_id": USERS, "hist_sum": SUMS}
    assert cli.report["warnings"] == []


@entries("edges")
def test_edges(cli, entry):
    nodes, *key = plain_table(entry)
    flags = (*key, "--edges", FORMS / entry["path"], *stated(entry, "src", "dst"))
    is_weighted = "weight" in entry["path"] + entry["note"]
    for weights in [None, BASE["edge_weights"]][: 1 + is_weighted]:
        expected, (src, dst) = np.zeros_like(TABLE), np.transpose(BASE["edges"])
        np.add.at(expected, dst, TABLE[src] * np.reshape(weights or 1, (-1, 1)))
        out = cli.output("graph", nodes, *flags, *(["--edge-value", "weight"] if weights else []))
        assert out["x_sum_hop1"].to_pylist() == expected.tolist()
        assert cli.counts()[:2] == (len(src), 0)
        assert cli.report["warnings"] == []


def test_no_form_is_missing():
    assert len(MANIFEST) == 127
    assert {Path(entry["path"]) for entry in MANIFEST} == {
        path.relative_to(FORMS) for path in FORMS.glob("*/*")
    }
