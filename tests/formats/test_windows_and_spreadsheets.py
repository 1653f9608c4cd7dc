"""The samples, saved again as Windows and spreadsheets save them, give the same results."""

import codecs
import csv
import io
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from seqfeat.bundled import bundled
from tests.support.files import write
from tests.support.reference import dense

SAMPLES = bundled("samples")
ENCODINGS = {
    "plain": str.encode,
    "Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "ANSI": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "Macintosh": lambda text: text.replace("\n", "\r").encode(),
    "doubled CR": lambda text: text.replace("\n", "\r\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n").rstrip()).encode(),
}


def sheet(rows, delimiter=",", change=str, **options):
    csv.writer(sink := io.StringIO(), delimiter=delimiter, lineterminator="\n", **options).writerows(
        [change(cell) for cell in row] for row in rows
    )
    return sink.getvalue()


def as_excel(mark):
    return lambda cell: (
        cell.removesuffix(".0").replace(".", mark) if re.fullmatch(r"-?[\d.]+", cell) else cell
    )


LAYOUTS = {
    "Excel": lambda rows: sheet(rows, change=as_excel(".")),
    "German Excel": lambda rows: sheet(rows, ";", as_excel(",")),
    "German text": lambda rows: sheet(rows, "\t", as_excel(",")),
    "all quoted": lambda rows: sheet(rows, quoting=csv.QUOTE_ALL),
    "stated separator": lambda rows: "sep=;\n" + sheet(rows, ";"),
    "PowerShell's type": lambda rows: "#TYPE System.Object\n" + sheet(rows, quoting=csv.QUOTE_ALL),
    "title": lambda rows: "Shop export, May 2026\n\n" + sheet(rows, ";"),
    "title in a sheet": lambda rows: sheet(
        [[*row, *[""] * (len(rows[0]) + 2 - len(row))] for row in [["Shop"], [], *rows, []]]
    ),
    "stray spaces": lambda rows: sheet(rows, ";", lambda cell: f" {cell}  "),
}


def cells(name):
    return list(csv.reader((SAMPLES / name).read_text().replace("outdoor", "Wälder").splitlines()))


def wide_items():
    header, *rows = cells("items.csv")
    return [
        [*header[:3], "d0", "d1", "d2", "d3"],
        *([*row[:3], *row[3].strip("[]").split(", ")] for row in rows),
    ]


def features(cli, users, items, edges, *vector):
    table = (items, "--key", "item_id", *vector, "--dtype", "float32")
    pooled = cli.pool(users, "-c", "history", "--weights", "seconds", "--table", *table)
    spread = cli.output("graph", *table, "--edges", edges, "--edge-value", "users")
    words = [pooled["favourite"], spread["category"], spread["name"]]
    labels = [word.replace("Wälder", "outdoor") for column in words for word in column.to_pylist()]
    ids = pooled["user_id"].to_pylist() + spread["item_id"].to_pylist()
    return (ids, labels), np.vstack([dense(pooled["history_sum"]), dense(spread.columns[-1])])


def assert_same(cli, *files):
    clean = (SAMPLES / f"{name}.parquet" for name in ("users", "items", "item_edges"))
    (labels, values), (clean_labels, clean_values) = features(cli, *files), features(cli, *clean)
    assert labels == clean_labels
    np.testing.assert_allclose(values, clean_values, rtol=1e-5)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_csv(on_cpu, layout, encoding):
    def saved(name, rows):
        return write(name, ENCODINGS[encoding](LAYOUTS[layout](rows)))

    users, items, edges = (saved(name, cells(name)) for name in ("users.csv", "items.csv", "item_edges.csv"))
    assert_same(on_cpu, users, items, edges)
    assert_same(on_cpu, users, saved("wide.csv", wide_items()), edges, "--vector", "d?")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_json_lines(on_cpu, encoding):
    text = (SAMPLES / "users.jsonl").read_text().replace("outdoor", "Wälder")
    users = write("users.jsonl", ENCODINGS[encoding](text))
    assert_same(on_cpu, users, SAMPLES / "items.csv", SAMPLES / "item_edges.csv")


def test_a_guessed_encoding_draws_a_warning(on_cpu):
    on_cpu.pool("é,x\n€,1\n".encode("cp1252"), "-c", "x", "--quiet")
    assert pq.read_table("out.parquet")["é"].to_pylist() == ["€"]
    assert "was read as Windows-1252" in on_cpu.stderr


@pytest.fixture
def job(on_cpu):
    for path in SAMPLES.iterdir():
        Path(path.name).symlink_to(path)
    return "# Größe\n" + (SAMPLES / "job.toml").read_text()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_job_file(on_cpu, job, encoding):
    resaved = on_cpu.output("run", write("resaved.toml", ENCODINGS[encoding](job)))
    assert resaved == on_cpu.output("run", "job.toml")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"pool"', "\u201cpool\u201d", "curly quotes"),
        ('"items.parquet"', r'"data\items.parquet"', "Write paths with /"),
        ('"items.parquet"', r'"data\table.parquet"', "Write paths with /"),
    ],
)
def test_a_job_file_with_the_habits_of_windows(on_cpu, job, old, new, cause):
    assert cause in on_cpu.refuses(2, write("resaved.toml", job.replace(old, new)), command="run")
