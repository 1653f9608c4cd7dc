"""Shards give the rows, bits and order of one run."""

import itertools
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqfeat.data.span import Span
from seqfeat.plan import shards
from tests.support import partitioned_job
from tests.support.decoders import each_decoder
from tests.support.files import write
from tests.support.partitioned_job import (
    FLAGS,
    ended,
    is_finished,
    left_overs,
    rows_of,
    run,
    save_part,
    seen,
    start,
)


@pytest.fixture(autouse=True)
def inputs(on_cpu):
    partitioned_job.save_inputs()
    save_part("in/day=2/part-3.parquet", seed=9, rows=3000)  # large enough to be cut


def test_three_at_once(on_device):
    whole = run(on_device, "single")
    flags = [("--shard", f"{n}/3", "--device", on_device.device, "--report", f"{n}.json") for n in range(3)]
    assert list(map(ended, [start("out", *own) for own in flags])) == [(0, "")] * 3
    assert (rows_of("out").equals(rows_of("single")), is_finished("out"), left_overs("out")) == (
        True,
        True,
        [],
    )
    assert any(".piece-" in name for name in seen("out"))
    assert pq.read_table("out").equals(pq.read_table("single"))
    reports = [json.loads(Path(f"{n}.json").read_text()) for n in range(3)]
    assert sum(report["ids"] for report in reports) == whole["ids"]
    assert max(report["rows"] for report in reports) <= 1.5 * whole["rows"] / 3


@each_decoder
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_success_appears_with_the_last(on_cpu, order):
    for done, share in enumerate(order, start=1):
        report = run(on_cpu, "out", "--shard", f"{share}/3")
        assert report["awaited_shards"] == sorted(order[done:])
        assert report["complete"] == is_finished("out") == (done == 3)
    assert "already exists" in on_cpu.refuses(2, "in", *FLAGS, "--shard", "0/3", output="out")
    assert run(on_cpu, "out", "--shard", "0/3", "--resume")["parts"] == 0


@each_decoder
def test_other_readers_pass_over_the_record_and_unfinished_files(on_cpu):
    polars, duckdb = pytest.importorskip("polars"), pytest.importorskip("duckdb")
    run(on_cpu, "single")
    for share in range(3):
        run(on_cpu, "out", "--shard", f"{share}/3")
    rows = rows_of("single")["row"].to_pylist()
    assert polars.read_parquet("out")["row"].to_list() == rows
    run(on_cpu, "out", "--shard", "0/3", "--overwrite", "--last", 1)
    assert any(".staged." in name for name in left_overs("out"))
    assert pq.read_table("out")["row"].to_pylist() == rows
    through_glob = polars.read_parquet("out/**/*.parquet", hive_partitioning=True)
    assert (through_glob["row"].to_list(), set(through_glob["day"])) == (rows, {1, 2})
    assert duckdb.sql("select row from 'out/**/*.parquet'").fetchall() == [(row,) for row in rows]


@each_decoder
def test_more_shards_than_row_groups(on_cpu):
    rows = save_part("small.parquet", seed=1, rows=150)
    run(on_cpu, "single", rows=rows)
    assert sum(run(on_cpu, "out", "--shard", f"{n}/5", rows=rows)["rows"] for n in (4, 0, 1, 3, 2)) == 150
    assert (rows_of("out").equals(rows_of("single")), is_finished("out"), left_overs("out")) == (
        True,
        True,
        [],
    )


@each_decoder
def test_an_old_output_stays_whole_until_the_last_shard_replaces_it(on_cpu):
    run(on_cpu, "out")
    old = seen("out")
    partitioned_job.save_table(seed=1)
    for share in range(3):
        assert (seen("out") == old, is_finished("out")) == (True, True)
        run(on_cpu, "out", "--shard", f"{share}/3", "--overwrite")
    run(on_cpu, "single")
    assert (rows_of("out").equals(rows_of("single")), left_overs("out")) == (True, [])


@each_decoder
@pytest.mark.parametrize("ways", [1, 2, 4])
def test_another_number_of_shards_goes_on_without_doubling_a_row(on_cpu, ways):
    run(on_cpu, "single")
    for share in (0, 2):
        run(on_cpu, "out", "--shard", f"{share}/3")
    for share in range(ways):
        run(on_cpu, "out", "--shard", f"{share}/{ways}", "--resume")
    assert (rows_of("out").equals(rows_of("single")), is_finished("out"), left_overs("out")) == (
        True,
        True,
        [],
    )


@each_decoder
def test_the_next_night(on_cpu):
    for share in range(3):
        run(on_cpu, "out", "--shard", f"{share}/3", "--resume")
    save_part("in/day=3/part-0.parquet", seed=12, rows=6000)
    assert sum(run(on_cpu, "out", "--shard", f"{n}/3", "--resume")["rows"] for n in range(3)) == 6000
    run(on_cpu, "single")
    assert (rows_of("out").equals(rows_of("single")), is_finished("out")) == (True, True)


@each_decoder
def test_a_shard_of_another_job_is_refused(on_cpu):
    run(on_cpu, "out", "--shard", "0/2")
    assert "'--last' changed" in on_cpu.refuses(2, "in", *FLAGS, "--shard", "1/2", "--last", 3, output="out")


@each_decoder
@pytest.mark.parametrize(
    "change", [lambda: save_part("in/day=3/a.parquet", 7, 9000), lambda: partitioned_job.save_table(1)]
)
def test_a_shard_says_when_an_earlier_one_saw_another_job(on_cpu, change):
    assert run(on_cpu, "out", "--shard", "0/2", "--resume")["warnings"] == []
    assert "not complete until shard 1 has run" in on_cpu.stderr
    change()
    assert "must run again" in run(on_cpu, "out", "--shard", "1/2", "--resume", "--overwrite")["warnings"][0]
    assert run(on_cpu, "out", "--shard", "0/2", "--resume", "--overwrite")["warnings"] == []
    run(on_cpu, "single")
    assert (rows_of("out").equals(rows_of("single")), is_finished("out")) == (True, True)


def test_text_parts(on_cpu):
    shutil.rmtree("in")
    for number in range(4):
        write(f"in/{number}.csv", "row,ids\n" + f"{number},[1 2 {number}]\n" * 5)
    run(on_cpu, "single")
    assert [run(on_cpu, "out", "--shard", f"{share}/2")["rows"] for share in range(2)] == [10, 10]
    assert seen("out") == seen("single")


@pytest.mark.parametrize(
    "flags", ["--shard 3/3", "--shard 1", "--shard -1/2", "--shard 0/2 --cluster local", "--workers 2"]
)
def test_wrong_calls(on_cpu, flags):
    assert flags.split()[0] in on_cpu.refuses(2, "in", *FLAGS, *flags.split(), output="out")


def test_what_needs_all_rows_cannot_be_shared_out(on_cpu):
    flags = ("--edges", write("edges.csv", "src,dst\n0,0\n"), "--shard", "0/2")
    assert "all rows at once" in on_cpu.refuses(2, {"x": [[1.0]]}, *flags, output="out", command="graph")


@given(st.lists(st.lists(st.integers(0, 1000), max_size=8), max_size=6), st.integers(1, 9))
def test_pieces_hold_each_row_group_once_and_in_order(counts, ways):
    parts = [[Span("", 0, rows, rows * 8, 0, None) for rows in part] for part in counts]
    pieces = shards.split_parts(parts, ways)
    assert [part for part, _ in itertools.groupby(part for part, _ in pieces)] == list(range(len(parts)))
    groups = [(part, group) for part, own in pieces for group in own]
    assert groups == [(part, group) for part, own in enumerate(counts) for group in range(len(own))]
