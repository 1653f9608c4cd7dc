"""These tests cover each kind of output, and which existing files it may replace."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.decoders import each_decoder
from tests.support.files import save
from tests.support.partitioned_job import left_overs

ROWS = {"id": [7, 8], "x": pa.array([[[1, 2], [3, 4]], []], pa.list_(pa.list_(pa.float32())))}
OVERWRITE = ("-c", "x", "--overwrite")


def files(folder):
    """But for its record."""
    found = (path for path in Path(folder).rglob("*") if path.is_file() and path.parent.name != "_seqfeat")
    return sorted(str(path.relative_to(folder)) for path in found)


def test_parquet_and_arrow_files_hold_the_same(cli):
    parquet = cli.pool(ROWS, "-c", "x", "--count")
    cli.ok("rows.parquet", "-o", "new/folder/out.arrow", "-c", "x", "--count", "--compression", "zstd")
    assert pa.ipc.open_file("new/folder/out.arrow").read_all().equals(parquet)
    assert parquet.to_pydict() == {"id": [7, 8], "x_sum": [[4, 6], [0, 0]], "x_count": [2, 0]}
    element = pa.field("element", pa.float32(), nullable=False)
    assert parquet.schema.field("x_sum") == pa.field("x_sum", pa.list_(element, 2), nullable=False)


def test_npy(cli):
    flags = ("-c", "x", "-c", "id", "--count", "--report", "report.json")
    cli.ok(save("rows.parquet", ROWS), "-o", "out.npy", *flags)
    assert np.load("out.npy").tolist() == [[4, 6, 2, 7, 1], [0, 0, 0, 8, 1]]
    assert np.load("out.npy").dtype == np.float32
    places = [
        (r["name"], r["offset"], r["width"]) for r in json.loads(Path("report.json").read_text())["results"]
    ]
    assert places == [("x_sum", 0, 2), ("x_count", 2, 1), ("id_sum", 3, 1), ("id_count", 4, 1)]


@each_decoder
def test_npy_does_not_round_a_count(on_cpu):
    message = on_cpu.refuses(
        1, {"x": [[0.0] * 2049]}, "-c", "x", "--count", "--dtype", "float16", output="o.npy"
    )
    assert "'x_count' is 2049" in message


@pytest.mark.parametrize(
    ("output", "flags"),
    [("o.npy", "--keep id"), ("o.npy", "--compression zstd"), ("o.arrow", "--compression snappy")],
)
def test_flags_that_a_format_cannot_honour(on_cpu, output, flags):
    assert flags.split()[0] in on_cpu.refuses(2, ROWS, "-c", "x", *flags.split(), output=output)


def test_zero_rows(cli):
    save("rows.parquet", pa.table(ROWS).slice(0, 0))
    for name in ("out.parquet", "out.arrow", "out.npy", "out"):
        cli.ok("rows.parquet", "-o", name, "-c", "x", "--dim", 2)
    for table in (
        pq.read_table("out.parquet"),
        pa.ipc.open_file("out.arrow").read_all(),
        pq.read_table("out"),
    ):
        assert (table.num_rows, table.column_names, table["x_sum"].type.list_size) == (0, ["id", "x_sum"], 2)
    assert np.load("out.npy").shape == (0, 2)
    assert cli.pool("rows.parquet", "-c", "x").num_rows == 0


def test_a_folder_mirrors_parts_and_partitions(cli):
    names = [f"day=0{day}/part-{number}.snappy.parquet" for day in (1, 2) for number in range(3)]
    for index, name in enumerate(names):
        save(f"in/{name}", {"x": np.arange(100.0 * index)}, row_group_size=60)
    cli.ok("in", "-o", "out", "-c", "x", "--threads", 4, "--memory", "16KB")
    assert files("out") == ["_SUCCESS", *names]
    for index, name in enumerate(names):
        numbers = list(range(100 * index))
        assert pq.ParquetFile(f"out/{name}").read().to_pydict() == {"x": numbers, "x_sum": numbers}


def test_a_trailing_slash_makes_a_folder_and_an_empty_one_may_exist(on_cpu):
    Path("out.parquet").mkdir()
    assert "is a folder" in on_cpu.refuses(2, ROWS, *OVERWRITE, output="out.parquet")
    on_cpu.ok(save("_rows.arrow", ROWS), "-o", "out.parquet/", "-c", "x")
    assert files("out.parquet") == ["_SUCCESS", "part_rows.parquet"]


def test_two_parts_with_one_output_name(on_cpu):
    save("in/a.parquet", ROWS)
    save("in/a.arrow", ROWS)
    assert "both be written to a.parquet" in on_cpu.refuses(2, "in", "-c", "x", output="out")


@each_decoder
@pytest.mark.parametrize("output", ["out.parquet", "out.arrow", "out.npy", "out"])
def test_an_existing_output_needs_overwrite_and_survives_a_failed_one(on_cpu, output):
    on_cpu.ok(save("in/0.parquet", ROWS).parent, "-o", output, "-c", "x")
    assert "--overwrite" in on_cpu.refuses(2, "in", "-c", "x", output=output)
    save("in/1.parquet", {"id": [9], "x": pa.array([[[1]]], ROWS["x"].type)})
    flags = ("--reduce", "max", "--threads", 1, "--memory", "1KB")
    assert "in/1.parquet" in on_cpu.refuses(1, "in", *OVERWRITE, *flags, output=output)


@each_decoder
def test_overwrite_replaces_only_this_runs_partitions(on_cpu):
    for name in ("day=1/a", "day=1/b", "day=2/a"):
        save(f"old/{name}.parquet", {"x": [1.0]})
    save("new/day=1/a.parquet", {"x": [2.0]})
    on_cpu.ok("old", "-o", "out", "-c", "x")
    Path("out/_notes").write_text("mine")
    on_cpu.ok("new", "-o", "out", *OVERWRITE)
    assert files("out") == ["_SUCCESS", "_notes", "day=1/a.parquet", "day=2/a.parquet"]
    assert pq.read_table("out")["x_sum"].to_pylist() == [2, 1]
    assert left_overs("out") == []


@each_decoder
def test_overwrite_refuses_what_seqfeat_did_not_write(on_cpu):
    on_cpu.ok(save("rows.parquet", ROWS), "-o", "out", "-c", "x")
    pq.write_table(pq.read_table("out/rows.parquet"), "out/edited.parquet")
    assert "out/edited.parquet was not written by" in on_cpu.refuses(
        2, "rows.parquet", *OVERWRITE, output="out"
    )


@each_decoder
def test_a_stray_file_above_the_partitions_is_named_as_foreign(on_cpu):
    save("in/day=1/a.parquet", ROWS)
    on_cpu.ok("in", "-o", "out", "-c", "x")
    Path("out/notes.txt").write_text("mine")
    assert "out/notes.txt was not written by seqfeat" in on_cpu.refuses(2, "in", *OVERWRITE, output="out")


@each_decoder
@pytest.mark.parametrize("order", [1, -1])
def test_overwrite_refuses_to_mix_layouts(on_cpu, order):
    save("flat/a.parquet", ROWS)
    save("hive/day=1/a.parquet", ROWS)
    first, second = ["flat", "hive"][::order]
    on_cpu.ok(first, "-o", "out", "-c", "x")
    assert "partitioned differently" in on_cpu.refuses(2, second, *OVERWRITE, output="out")


@pytest.mark.parametrize(
    "output",
    [
        "data/in/rows.parquet",
        "data/table.npy",
        "soft.parquet",
        "hard.parquet",
        "data/in",
        "data",
        "link",
        ".",
    ],
)
def test_an_input_is_never_overwritten(on_cpu, output):
    rows = save("data/in/rows.parquet", {"x": [[0]]})
    np.save("data/table.npy", np.ones((1, 1)))
    Path("soft.parquet").symlink_to(rows)
    Path("hard.parquet").hardlink_to(rows)
    Path("link").symlink_to("data")
    assert "input" in on_cpu.refuses(2, "data/in", *OVERWRITE, "--table", "data/table.npy", output=output)


@pytest.mark.parametrize(
    ("report", "status", "cause"),
    [
        ("rows.parquet", 2, "input"),
        ("out", 2, "same file"),
        (".", 2, "name a file"),
        ("out/r.json", 2, "_r.json"),
        ("rows.parquet/r.json", 1, "cannot write"),
    ],
)
def test_a_bad_report_path_stops_the_run_before_it_starts(on_cpu, report, status, cause):
    message = on_cpu.refuses(status, ROWS, "-c", "x", "--report", report, output="out")
    assert "Error:" in message
    assert cause in message


@each_decoder
@pytest.mark.parametrize("output", ["out.parquet", "out"])
def test_a_full_disk(on_cpu, monkeypatch, output):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "writev", full)
    assert f"cannot write {output}: No space left" in on_cpu.refuses(1, ROWS, "-c", "x", output=output)


@each_decoder
def test_one_partition_a_night_however_it_is_spelt(on_cpu):
    calls = [("in/day=1", "out"), ("in/day=2/*.parquet", "out"), ("in/day=3/a.parquet", "out/day=3")]
    for day, (rows, output) in enumerate(calls, start=1):
        save(f"in/day={day}/a.parquet", {"x": [float(day)]})
        on_cpu.ok(rows, "-o", output, *OVERWRITE)
    assert pq.read_table("out").to_pydict() == {"x": [1, 2, 3], "x_sum": [1, 2, 3], "day": [1, 2, 3]}
    assert "day=3/a.parquet" in files("out")


@each_decoder
@pytest.mark.parametrize(
    ("output", "warning"),
    [("out.csv", "is a folder"), ("in/out.parquet", "inside the input"), ("in/_out", "")],
)
def test_outputs_that_look_like_a_mistake(on_cpu, output, warning):
    on_cpu.ok(save("in/a.parquet", ROWS).parent, "-o", output, "-c", "x", "--quiet")
    assert warning in on_cpu.stderr if warning else not on_cpu.stderr


def test_a_report_replaces_no_other_file(on_cpu):
    save("precious.parquet", ROWS)
    assert "not an earlier report" in on_cpu.refuses(2, ROWS, "-c", "x", "--report", "precious.parquet")
