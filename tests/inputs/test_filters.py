"""`--where` and related flags choose rows, and a key may span several columns."""

import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqfeat
from seqfeat.parquet.reader import ParquetReader
from tests.support.decoders import each_decoder
from tests.support.files import save, snapshot, vectors, write
from tests.support.reference import dense

COLUMNS = {
    "x": [0.0, 1.0, 2.0, 3.0],
    "n": [2**53, 2**53 + 1, -1, None],
    "u": pa.array([0, 2**64 - 1, 2**63, None], pa.uint64()),
    "f": pa.array([0.1, 0.2, np.nan, None], pa.float32()),
    "s": ["null", "a b", "é", None],
    "c": pa.array(["10", "9", "007", None]).dictionary_encode(),
    "b": [True, False, True, None],
    "p": [Decimal("0.10"), Decimal("0.11"), Decimal("-5.00"), None],
    "d": [date(2025, 1, 1), date(2025, 1, 2), date(2025, 1, 3), None],
    "t": pa.array(
        [datetime(2025, 1, 1, hour, tzinfo=UTC) for hour in (14, 15, 16)] + [None],
        pa.timestamp("s", "Asia/Tokyo"),
    ),
    "iso": ["2025-01-01 09:00", "2025-01-01T08:00", "2025-01-02", None],
    "user age": [{"years": 1}, {"years": 2}, {"years": None}, None],
}


def kept(cli, rows, *conditions):
    flags = [word for condition in conditions for word in ("--where", condition)]
    return cli.pool(rows, "-c", "x", *flags)["x_sum"].to_pylist()


@each_decoder
@pytest.mark.parametrize("name", ["rows.parquet", "rows.arrow"])
@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("n = 9007199254740993", [1]),
        ("n>9007199254740992.5", [1]),
        ("n <= -0.5", [2]),
        ("n == 0.5", []),
        ("n <> -1", [0, 1]),
        ("n < 1e30", [0, 1, 2]),
        ("n in (-1, 9007199254740992)", [0, 2]),
        ("n is null", [3]),
        ("u > 9223372036854775807", [1, 2]),
        ("u >= -1", [0, 1, 2]),
        ("f = 0.1", [0]),
        ("f != 0.1", [1, 2]),
        ("s = null", [0]),
        ("s > b", [0, 2]),
        ("s not in 'a b', é", [0]),
        ("s IS NOT NULL", [0, 1, 2]),
        ("c < 9", [0, 2]),
        ("b = True", [0, 2]),
        ("p > 0.1", [1]),
        ("d >= 2025-01-02", [1, 2]),
        ("d < 2025-01-02 00:00:01", [0, 1]),
        ("t >= 2025-01-02", [1, 2]),
        ("t < 2025-01-01T15:00:00.5Z", [0, 1]),
        ("iso > 2025-01-01T08:30", [0, 2]),
        ("user age.years >= 2", [1]),
    ],
)
def test_conditions(on_cpu, name, condition, rows):
    save(name, COLUMNS, **{"row_group_size" if name == "rows.parquet" else "max_chunksize": 2})
    assert kept(on_cpu, name, condition) == rows


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("n", "is not COL OP VALUE"),
        ("n => 1", "is not COL OP VALUE"),
        ("n > 1 and n < 3", "Repeat --where"),
        ("nn = 1", "Did you mean 'n'?"),
        ("n = abc", "'abc' is not of that type"),
        ("n != null", "write 'n is null'"),
        ("iso < 03/02/2025", "needs ISO 8601"),
        ("d = 2025-02-30", "is not of that type"),
        ("d > 2025-01-01T00:00Z", "the column has none"),
        ("user age = 1", "cannot be compared"),
    ],
)
def test_bad_conditions(on_cpu, condition, cause):
    assert cause in on_cpu.refuses(2, COLUMNS, "-c", "x", "--where", condition)


def test_conditions_on_text(on_cpu):
    rows = write("rows.csv", "x,k,v,r\n0,007,1.10,10\n1,7,1.1,NA\n2,8,2,9\n")
    assert kept(on_cpu, rows, "k = 7") == [1]
    assert kept(on_cpu, rows, "v = '1.10'") == [0]
    assert kept(on_cpu, rows, "r > 9") == [0]
    assert kept(on_cpu, rows, "v < 2", "x > 0") == [1]


@each_decoder
def test_partitions_and_row_groups_that_cannot_match_are_not_read(on_cpu, monkeypatch):
    write("in/day=9/broken.parquet", b"PAR1")
    save(
        "in/day=10/a.parquet",
        {"x": np.arange(8.0), "t": pa.array(range(8), pa.timestamp("s"))},
        row_group_size=2,
    )
    read, groups = ParquetReader._fetch, set()
    monkeypatch.setattr(
        ParquetReader, "_fetch", lambda self, group, *rest: groups.add(group) or read(self, group, *rest)
    )
    assert kept(on_cpu, "in", "day > 9", "x >= 3", "t < 1970-01-01 00:00:05") == [3, 4]
    assert groups == {1, 2}


@each_decoder
def test_a_column_in_both_the_folders_and_the_files(on_cpu):
    save("in/v=1/a.parquet", {"x": [1.0], "v": [5]})
    save("in/v=5/a.parquet", {"x": [2.0], "v": [1]})
    assert kept(on_cpu, "in", "v = 5") == [1]


@each_decoder
def test_only_the_chosen_partitions_are_replaced(on_cpu):
    for day in ("01", "02", "__HIVE_DEFAULT_PARTITION__"):
        save(f"in/day={day}/a.parquet", {"x": [1.0]})
    on_cpu.ok("in", "-c", "x", "-o", "out", "--where", "day is not null")
    on_cpu.ok("in", "-c", "x", "-o", "out", "--where", "day = 2", "--overwrite", "--name", "new")
    assert [pq.read_schema(path).names for path in sorted(Path("out").glob("day=*/*"))] == [
        ["x", "x_sum"],
        ["x", "new"],
    ]
    before = snapshot()
    on_cpu.ok("in", "-c", "x", "-o", "out", "--where", "day = 3", "--overwrite")
    assert snapshot() == before
    on_cpu.ok("in", "-c", "x", "-o", "new", "--where", "day = 3")
    assert [path.name for path in Path("new").iterdir()] == ["_SUCCESS"]
    assert kept(on_cpu, "in", "day = 3") == []
    assert "no row of in meets --where" in on_cpu.stderr


@each_decoder
@pytest.mark.parametrize("name", ["rows.parquet", "rows.arrow"])
def test_an_error_names_the_row_in_the_file(on_cpu, name):
    np.save("table.npy", np.ones((1, 2)))
    save(name, {"n": range(3000), "x": [7 if n in (5, 2501) else 0 for n in range(3000)]})
    flags = ("-c", "x", "--table", "table.npy", "--unknown", "error", "--where", "n > 99", "--memory", "32KB")
    assert "row 2501: id 7" in on_cpu.refuses(1, name, *flags)


def test_a_pipe_and_a_batch(on_cpu):
    table, sink = (
        pa.table({"s": pa.array(list("abab"), pa.string_view()), "x": [0.0, 1, 2, 3]}),
        pa.BufferOutputStream(),
    )
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    command = [sys.executable, "-m", "seqfeat", "pool", "-", "-o", "-", "-c", "x", "--where", "s = b"]
    run = subprocess.run(command, input=sink.getvalue().to_pybytes(), capture_output=True, check=True)
    job = seqfeat.Job({"where": "s = b", "features": [{"op": "pool", "column": "x"}]})
    for out in (pa.ipc.open_stream(run.stdout).read_all(), job.transform(table)):
        assert out.to_pydict() == {"s": ["b", "b"], "x": [1, 3], "x_sum": [1, 3]}


ITEMS = {"shop": ["a", "a", "b", "a1"], "item": [1, 11, 1, 1], "v": vectors(np.float32([[1], [2], [4], [8]]))}


@each_decoder
def test_some_rows_of_a_table(on_cpu):
    table = ("--table", save("items.parquet", ITEMS), "--table-where", "shop = a")
    assert on_cpu.pool({"x": [[1, 11]]}, "-c", "x", *table, "--key", "item")["x_sum"].to_pylist() == [[3]]
    assert "change the others' row numbers" in on_cpu.refuses(
        2, {"x": [1]}, "-c", "x", *table, "--key", "none"
    )
    flags = ("-c", "x", "--table", "items.parquet", "--key", "item", "--table-where", "item = 1")
    assert "row 2: key 1 is also in row 0" in on_cpu.refuses(1, {"x": [1]}, *flags)
    np.save("table.npy", np.ones((1, 2)))
    assert "only arrays" in on_cpu.refuses(
        2, {"x": [0]}, "-c", "x", "--table", "table.npy", "--table-where", "a = 1"
    )


@each_decoder
def test_some_nodes_of_a_graph(on_cpu):
    flags = (
        "--key",
        "item",
        "--edges",
        save("edges.parquet", {"src": [11], "dst": [1]}),
        "--where",
        "shop = a",
    )
    assert on_cpu.output("graph", ITEMS, *flags).to_pydict() == {
        "shop": ["a", "a"],
        "item": [1, 11],
        "v_sum_hop1": [[2], [0]],
    }


@pytest.mark.parametrize("order", [1, -1])
def test_a_compound_key(cli, order):
    keys = [word for key in ["shop", "item"][::order] for word in ("--key", key)]
    table = ("-c", "x", "--table", save("items.parquet", ITEMS), *keys)
    rows = {"shop": ["a", "b", None, "a1"], "x": [[1, 11, 0], [1, 11], [1], [1]]}
    assert cli.pool(rows, *table, "--padding-idx", 0)["x_sum"].to_pylist() == [[3], [4], [0], [8]]
    assert cli.counts() == (5, 1, 1)
    assert "row 0: id (a, 0) is not in" in cli.refuses(1, rows, *table, "--unknown", "error")
    grads = cli.output("embed-grad", {"shop": ["b"], "x": [1], "g": [[5.0]]}, *table, "--grad", "g")
    assert grads.to_pydict() == {"shop": ITEMS["shop"], "item": ITEMS["item"], "grad": [[0], [0], [5], [0]]}


def test_a_compound_key_with_events(cli):
    save("events.parquet", {"user": [1, 1], "t": [1, 2], "shop": ["a", "b"], "item": [1, 1]})
    flags = ("--events", "events.parquet", "--by", "user", "--time", "t", "-c", "item", "--target", "item")
    table = (
        "--table",
        save("items.parquet", ITEMS),
        "--key",
        "item",
        "--key",
        "shop",
        "--reduce",
        "sum,matches",
    )
    out = cli.pool({"user": [1, 1], "t": [3, 3], "shop": ["b", "a1"], "item": [1, 1]}, *flags, *table)
    assert (out["item_sum"].to_pylist(), out["item_matches"].to_pylist()) == ([[5], [5]], [1, 0])


@each_decoder
def test_bad_compound_keys(on_cpu):
    keys = ("--key", "shop", "--key", "item")
    table = ("-c", "x", "--table", save("items.parquet", pa.table(ITEMS).take([0, 1, 0])), *keys)
    assert "row 2: key (a, 1) is also in row 0" in on_cpu.refuses(1, {"shop": ["a"], "x": [1]}, *table)
    assert "--key 'shop' matches no column" in on_cpu.refuses(2, {"x": [1]}, *table)
    assert "column 'shop' holds integers" in on_cpu.refuses(1, {"shop": [1], "x": [1]}, *table)
    assert "one --key" in on_cpu.refuses(2, ITEMS, *keys, "--edges", "items.parquet", command="graph")


def test_open_bandit(cli, real_data):
    rows, items = (real_data / "open-bandit" / f"{name}.parquet" for name in ("impressions", "items"))
    feature = {
        (item["policy"], item["item_id"]): item["item_feature_0"] for item in pq.read_table(items).to_pylist()
    }
    table = ("--table", items, "--vector", "item_feature_0", "--key", "item_id")
    columns = ("-c", "affinity_item_ids", "--weights", "affinity_scores")
    expected = {
        policy: [
            sum(
                w * feature[policy, id_]
                for id_, w in zip(row["affinity_item_ids"], row["affinity_scores"], strict=True)
            )
            for row in pq.read_table(rows, filters=[("policy", "=", policy)]).to_pylist()
        ]
        for policy in ("random", "bts")
    }
    both = cli.pool(rows, *columns, *table[:4], "--key", "policy", *table[4:])
    for policy, wanted in expected.items():
        one = cli.pool(
            rows, *columns, *table, "--where", f"policy = {policy}", "--table-where", f"policy = {policy}"
        )
        np.testing.assert_allclose(dense(one["affinity_item_ids_sum"])[:, 0], wanted)
        assert both.filter(pa.compute.field("policy") == policy) == one
