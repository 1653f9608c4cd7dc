"""Files that are cut short or altered end in a result or a clear error, and whole ones read back exactly."""

import csv
import gzip
import io
import json
import os
import random
import signal
import warnings
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from seqfeat.bundled import bundled
from seqfeat.data.span import BatchLimit
from seqfeat.formats.text import file as text_file
from seqfeat.formats.text.lists import parse_bracketed
from seqfeat.formats.text.numerals import to_integers
from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.dataset import Dataset
from tests.support.decoders import DECODERS, using_decoder
from tests.support.files import write
from tests.support.forms import FORMS, MANIFEST, plain_table, stated

ROUNDS = int(os.environ.get("SEQFEAT_DAMAGE_ROUNDS", "25"))
SPLINTERS = [
    *(bytes([mark]) for mark in b"\0\xff\x80\r\n\t \"',;|[]{}()#%\\-.e09"),
    *(
        word.encode()
        for word in ("null", "nan", "...", "1e999", "9" * 30, "\r\n\r\n", "é", "\ufeff", "\x1b[2J")
    ),
    b"\xff\xff\xff\x7f",
]
LIBRARIES_OWN = (".parquet", ".arrow", ".arrows", ".feather")
ENTRIES = [
    entry
    for entry in MANIFEST
    if (FORMS / entry["path"]).is_file() and not entry["path"].endswith(LIBRARIES_OWN)
]


def damaged(data, rng):
    if data.startswith(b"\x1f\x8b") and rng.random() < 0.5:
        return gzip.compress(damaged(gzip.decompress(data), rng))
    if rng.random() < 0.2:
        return data[: rng.randrange(len(data))]
    for _ in range(rng.choice([1, 1, 2, 5])):
        place = int(len(data) * rng.random() ** 2)  # headers matter most
        new = rng.choice(
            [rng.choice(SPLINTERS), rng.randbytes(1), b"", data[rng.randrange(len(data)) :][:20]]
        )
        data = data[:place] + new + data[place + rng.choice([0, len(new), len(new), 1, 9]) :] or b" "
    return data


@pytest.fixture
def survives(on_cpu):
    def hung(*_):
        pytest.fail("it hangs")

    def check(data, *call):
        write("damaged", data)
        Path("out.parquet").unlink(missing_ok=True)
        signal.alarm(120)
        with warnings.catch_warnings(action="error"):
            status = on_cpu.run(*call)
        assert "unexpected" not in on_cpu.stderr, data
        assert "\x1b" not in on_cpu.stdout + on_cpu.stderr, data
        assert status == 0 or (status in (1, 2) and on_cpu.stderr.startswith("Error: ")), data
        assert Path("out.parquet").exists() == (status == 0 and "-o" in call), data
        return status

    earlier = signal.signal(signal.SIGALRM, hung)
    yield check
    signal.alarm(0)
    signal.signal(signal.SIGALRM, earlier)


def call_for(entry):
    out, (table, *key) = ("-o", "out.parquet", "--device", "cpu"), plain_table(entry)
    if entry["kind"] == "rows":
        return "pool", "damaged", *out, *stated(entry, "column", "list_separator"), "--table", table, *key
    if entry["kind"] == "edges":
        value = ["--edge-value", "weight"] * ("weighted" in entry["path"])
        return "graph", table, *out, *key, "--edges", "damaged", *stated(entry, "src", "dst"), *value
    rows = FORMS / "rows" / ("strings.parquet" if entry.get("string_ids") else "arrow_list.parquet")
    return "pool", rows, *out, "-c", "hist", "--table", "damaged", *stated(entry, "key", "vector", "tensor")


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry["path"])
def test_altered_bytes(survives, monkeypatch, entry):
    rng, whole, call = random.Random(entry["path"]), (FORMS / entry["path"]).read_bytes(), call_for(entry)
    assert survives(whole, *call) == 0
    for decoder in islice(cycle(DECODERS), ROUNDS):  # for the Parquet files beside the damaged one
        monkeypatch.setattr(text_file, "BLOCK_BYTES", rng.choice([40, 1 << 20]))
        with using_decoder(decoder):
            survives(data := damaged(whole, rng), *call)
        survives(data, "inspect", "damaged")


@pytest.mark.parametrize(
    "entry",
    [entry for entry in ENTRIES if entry["path"].endswith((".npy", ".npz", ".safetensors", ".bin", ".gz"))],
    ids=lambda entry: entry["path"],
)
def test_a_file_that_states_its_size_is_refused_when_cut(survives, entry):
    whole, call = (FORMS / entry["path"]).read_bytes(), call_for(entry)
    for size in [*range(8, len(whole), 1 + len(whole) // ROUNDS), len(whole) - 1]:
        assert survives(whole[:size], *call) == 1, size


def test_an_altered_job_file(survives):
    for path in bundled("samples").iterdir():
        Path(path.name).symlink_to(path)
    rng, whole = random.Random(0), Path("job.toml").read_bytes()
    statuses = {survives(damaged(whole, rng), "run", "damaged", "--dry-run") for _ in range(8 * ROUNDS)}
    assert statuses >= {0, 2}


WORDS = st.text(st.sampled_from([*"ab7 ,;\t|\"'\n\\#[]é", "\U0001f600"]), max_size=6)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), WORDS, st.floats(allow_nan=False)), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([5, 1 << 20]),
)
@example([(0, '\\"\n', 0.0)], ",", "\n", 5)
@example([(-100, '\\"\n', 0.0)], ",", "\n", 5)
def test_what_csv_writes_reads_back(tmp_path_factory, rows, delimiter, line_end, block_bytes):
    rows = [(number, f"k{word}", real) for number, word, real in rows]
    writer = csv.writer(
        sink := io.StringIO(), delimiter=delimiter, lineterminator=line_end, quoting=csv.QUOTE_NONNUMERIC
    )
    writer.writerows([("n", "word", "real"), *rows])
    path = write(tmp_path_factory.getbasetemp() / "rows.csv", sink.getvalue())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text_file, "BLOCK_BYTES", block_bytes)
        (spans,) = Dataset.open([str(path)], TextOptions()).spans(["n", "word", "real"])
        read = [row for span in spans for batch in span.read(BatchLimit(1, 1)) for row in batch.to_pylist()]
    assert [(row["n"], row["word"], float(row["real"])) for row in read] == rows


@settings(max_examples=300)
@given(
    st.lists(st.lists(st.none() | WORDS, max_size=4), min_size=1),
    st.sampled_from([str, json.dumps, lambda words: str(np.array(words, object))]),
)
def test_printed_lists_of_strings_read_back(lists, printed):
    assert parse_bracketed(pa.array(map(printed, lists)), 1, None).to_pylist() == lists


@settings(max_examples=300)
@given(
    st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 10**7)), st.sampled_from(["{}", "{:030}", " +{} "])
)
def test_integers_read_back(integers, form):
    assert to_integers(pa.array(map(form.format, integers), pa.string())).to_pylist() == integers
