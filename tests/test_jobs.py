"""`seqfeat run`, and job files."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from seqfeat.bundled import bundled
from seqfeat.io.rows.parquet import ParquetReader
from tests.support.files import DATA, save, snapshot, vectors

SAMPLES = bundled("samples")
A, B, C = [1, -2], [3, -6], [5, 8]
HEAD = """
input = "rows.parquet"
output = "out.parquet"
[tables.items]
path = "items.parquet"
key = "id"
"""
POOL = '[[features]]\nop = "pool"\nname = "taste"\ncolumn = "ids"\ntable = "items"\n'


@pytest.fixture(autouse=True)
def files(on_cpu):
    save("job/items.parquet", {"id": [10, 20, 30], "v": vectors(np.float32([A, B, C]))})
    save("job/rows.parquet", {"user": [1, 2], "ids": [[10, 20], [30]], "w": [[1.0, 2.0], [3.0]]})
    save("job/edges.parquet", {"src": [10, 20, 20], "dst": [20, 30, 10]})


def job(*features, head=HEAD):
    """Each feature is TOML text, or keys."""
    sections = [
        each
        if isinstance(each, str)
        else "[[features]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in each.items())
        for each in features
    ]
    Path("job/job.toml").write_text(head + "\n".join(sections))
    return "job/job.toml"


def run(cli, file, *flags):
    cli.ok(file, "--overwrite", *flags, command="run")
    return pq.ParquetFile("job/out.parquet").read().to_pydict()


def refused(cli, status, file, *flags):
    return cli.refuses(status, file, *flags, command="run")


def test_the_sample_job_equals_its_single_commands(cli):
    items = ("--table", SAMPLES / "items.parquet", "--key", "item_id")
    edges = ("--edges", SAMPLES / "item_edges.csv", "--undirected", "--self-loops", "--reduce", "mean")
    cli.ok(
        SAMPLES / "items.parquet", "-o", "t.parquet", *items[2:], *edges, "--drop", "*[ey]", command="graph"
    )
    smoothed = ("--table", "t.parquet", *items[2:], "--reduce", "mean", "--name", "taste")
    taste = cli.pool(SAMPLES / "visits.parquet", "-c", "viewed", *smoothed)
    out = cli.output("embed", SAMPLES / "visits.parquet", "-c", "viewed", *items)
    out = cli.output("arith", out, "--x", "viewed_emb", "--y", "expected", "--op", "sub", "--name", "gap")
    out = cli.pool(out, "-c", "gap", "--reduce", "mean,max").add_column(1, taste.field(-1), taste["taste"])

    assert cli.output("run", SAMPLES / "job.toml") == out
    assert [feature["op"] for feature in cli.report["features"]] == [
        "graph",
        "pool",
        "embed",
        "arith",
        "pool",
    ]
    assert cli.output("run", SAMPLES / "job.toml", "--memory", "4KB", "--threads", 3) == out


def test_the_input_is_read_once(on_cpu, monkeypatch):
    reads, read = [], ParquetReader._read
    monkeypatch.setattr(
        ParquetReader, "_read", lambda self, *rest: reads.append(self.name) or read(self, *rest)
    )
    out = run(
        on_cpu, job(POOL, {"op": "embed", "column": "ids", "table": "items"}, {"op": "pool", "column": "w"})
    )
    assert out == {"user": [1, 2], "taste": [[4, -8], C], "ids_emb": [[A, B], [C]], "w_sum": [3, 3]}
    assert [Path(name).name for name in reads] == ["items.parquet", "rows.parquet"]


def test_results_of_every_shape_feed_later_features(cli):
    hidden = {"write": False}
    file = job(
        {"op": "arith", "name": "squares", "x": "w", "y": "w", "operation": "mul", **hidden},
        {"op": "pool", "name": "p", "column": "ids", "table": "items", "weights": "squares", "count": True},
        {
            "op": "embed",
            "name": "padded",
            "column": "ids",
            "table": "items",
            "last": 2,
            "pad": True,
            **hidden,
        },
        {"op": "pool", "name": "top", "column": "padded", "dim": 2, "reduce": "max"},
        {"op": "arith", "name": "dense", "x": "p_sum", "y": "top", "operation": "add"},
        {"op": "arith", "name": "twice", "x": "p_count", "y": "p_count", "operation": "add"},
        {"op": "pool", "name": "newest", "column": "squares", "last": 1},
    )
    assert run(cli, file) == {
        "user": [1, 2],
        "p_sum": [[13, -26], [45, 72]],
        "p_count": [2, 1],
        "top": [[3, -2], C],
        "dense": [[16, -28], [50, 80]],
        "twice": [4, 2],
        "newest": [4, 9],
    }


def test_a_glob_takes_results_only_where_it_matches_no_input(on_cpu):
    file = job(
        *({"op": "pool", "column": glob, "reduce": "max"} for glob in ("w*", "*_max")),
        {"op": "pool", "column": "w*"},
    )
    assert list(run(on_cpu, file)) == ["user", "ids", "w_max", "w_max_max", "w_sum"]


def test_a_gradient_of_an_earlier_result(cli):
    embed = {"op": "embed", "name": "e", "column": "ids", "table": "items", "write": False}
    file = job(embed, {"op": "embed-grad", "column": "ids", "grad": "e", "table": "items"})
    assert run(cli, file) == {"id": [10, 20, 30], "grad": [A, B, C]}


def test_a_graph_feature_feeds_later_ones(cli):
    graph = {"op": "graph", "key": "id", "edges": "edges.parquet", "write": False}
    file = job(graph, {"op": "arith", "name": "d", "x": "v_sum_hop1", "y": "v", "operation": "sub"})
    assert run(cli, file, "job/items.parquet") == {"id": [10, 20, 30], "d": [[2, -4], [-2, 4], [-2, -14]]}


def test_a_propagated_table_gives_its_last_hop(cli):
    head = HEAD + 'graph = { edges = "edges.parquet", hops = 2 }\n'
    assert run(cli, job({"op": "embed", "column": "ids", "table": "items"}, head=head))["ids_emb"] == [
        [A, B],
        [A],
    ]


def test_a_bipartite_table_has_the_receivers_keys(cli):
    save("job/users.parquet", {"user": [2, 1]})
    save("job/views.parquet", {"src": [10, 20, 30], "dst": [1, 1, 2]})
    head = HEAD + 'graph = { edges = "views.parquet", receivers = "users.parquet", receiver_key = "user" }\n'
    assert run(cli, job({"op": "embed", "column": "user", "table": "items"}, head=head))["user_emb"] == [
        [4, -8],
        C,
    ]


def test_a_feature_may_name_a_file_or_change_its_tables_keys(on_cpu):
    file = job(
        {"op": "pool", "name": "a", "column": "ids", "table": "items.parquet", "key": "id"},
        {"op": "pool", "name": "b", "column": "ids", "table": "items", "padding_idx": 10},
        head='dtype = "float64"\n' + HEAD,
    )
    assert run(on_cpu, file, "--keep", "user") == {"user": [1, 2], "a": [[4, -8], C], "b": [B, C]}
    assert pq.read_schema("job/out.parquet").field("b").type.value_type == "double"


def test_the_jobs_dtype_does_not_round_what_is_not_written(cli):
    np.save("job/close.npy", np.float32([[1000, 0], [1000.125, 0]]))
    save("job/rows.parquet", {"a": [1], "b": [0]})
    embed = {"op": "embed", "column": ["a", "b"], "table": "close.npy", "write": False}
    arith = {"op": "arith", "name": "d", "x": "a_emb", "y": "b_emb", "operation": "sub"}
    assert run(cli, job(embed, arith, head='dtype = "float16"\nkeep = []' + HEAD)) == {"d": [[0.125, 0]]}


def test_a_bipartite_table_pads_the_ids_that_are_looked_up(cli):
    np.save("job/counts.npy", np.int32([[1, 2], [2, 5]]))
    save("job/views.parquet", {"src": [0, 0, 1], "dst": [0, 1, 1]})
    save("job/rows.parquet", {"ids": [[0, 1]]})
    table = '[tables.t]\npath = "counts.npy"\n'
    table += 'graph = { edges = "views.parquet", out_size = 2, reduce = "mean" }\n'
    file = job({"op": "pool", "column": "ids", "table": "t", "padding_idx": 0}, head=HEAD + table)
    assert run(cli, file) == {"ids_sum": [[1.5, 3.5]]}


def test_set_takes_sections_and_bare_lists_and_removes_keys(on_cpu):
    settings = [
        'tables.items.graph={edges="job/edges.parquet"}',
        "features.0.reduce=[min, max]",
        "features.0.name=",
    ]
    out = run(on_cpu, job(POOL), *(f"--set={setting}" for setting in settings), "--keep", "user")
    assert out == {"user": [1, 2], "ids_min": [[1, -6], B], "ids_max": [[3, -2], B]}


def test_set(on_cpu):
    save("other.parquet", {"id": [20, 30], "v": vectors(np.float32([C, A]))})
    settings = [
        "tables.items.path=other.parquet",
        "features.taste.last=1",
        'features.0.reduce=["min", "max"]',
    ]
    settings += ["features.0.name=2024", "keep=user", "features.0.count=true", "features.0.empty=nan"]
    out = run(on_cpu, job(POOL), *(f"--set={setting}" for setting in settings))
    assert out == {"user": [1, 2], "2024_min": [C, A], "2024_max": [C, A], "2024_count": [1, 1]}


def test_a_folder_with_glob_characters_and_a_file_saved_on_windows(on_cpu):
    text = (
        Path(job(POOL)).read_text().replace("rows.parquet", "row*.parquet").replace("out.parquet", "out.v2/")
    )
    Path("job/job.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    Path("job").rename("[a]")
    on_cpu.ok("[a]/job.toml", command="run")
    assert pq.read_table("[a]/out.v2")["taste"].to_pylist() == [[4, -8], C]


@pytest.fixture
def no_reading(monkeypatch):
    monkeypatch.setattr(ParquetReader, "_read", lambda *_: pytest.fail("rows were read"))


def test_dry_run(on_cpu, no_reading):
    file = job(POOL, {"op": "embed", "column": "ids", "table": "items"})
    before = snapshot()
    on_cpu.ok(file, "--dry-run", "--keep", "user", "--report", "new/report.json", command="run")
    assert snapshot() == before
    assert [line.split() for line in on_cpu.stdout.splitlines()[1:4]] == [
        ["user", "int64"],
        ["taste", "fixed_size_list<float>[2]"],
        ["ids_emb", "list<fixed_size_list<float>[2]>"],
    ]
    assert "2 rows, about " in on_cpu.stdout


def test_the_estimate_is_near_the_real_size(on_cpu):
    np.save("job/wide.npy", np.ones((40, 100), np.float32))
    save("job/rows.parquet", {"ids": [[1, 2, 3, 4]] * 1000})
    file = job({"op": "embed", "column": "ids", "table": "wide.npy", "last": 3})
    on_cpu.ok(file, "--dry-run", command="run")
    assert "1,000 rows, about 1.1 MB" in on_cpu.stdout
    run(on_cpu, file)
    assert Path("job/out.parquet").stat().st_size == pytest.approx(1.1 * 2**20, rel=0.1)


def test_version_1_keeps_opening(on_cpu):
    """This file is as version 1 was released. It must never be edited."""
    file = DATA / "job_version_1.toml"
    Path("job/job.toml").write_text(file.read_text())
    assert run(on_cpu, "job/job.toml") == {
        "user": [1, 2],
        "gap_mean": [[0, 0], [-4, -10]],
        "gap_count": [2, 1],
    }


GRAPH = {"op": "graph", "key": "id", "edges": "edges.parquet"}
BROKEN = [
    (POOL.replace("column", "colum"), "job.toml, features.0: unknown key 'colum'. Did you mean 'column'?"),
    (POOL + "pad-value = 1\n", "Did you mean 'pad_value'?"),
    (POOL + 'keep = "user"\n', "It belongs at the top"),
    (POOL.replace('"items"', '"itmes"'), "no table 'itmes'. Did you mean 'items'?"),
    (POOL.replace('"pool"', '"poll"'), "Did you mean 'pool'?"),
    (POOL.replace('"pool"', '"sub"'), "that key is 'operation'"),
    (POOL.replace('column = "ids"', ""), "the key 'column' is missing"),
    (POOL.replace('"ids"', '"idz"'), "features.0: --column 'idz' matches no column"),
    (POOL + 'last = "5"\n', "--last must be a whole number, not '5'"),
    (POOL + "last = true\n", "must be a whole number"),
    (POOL + "last = 0\n", "at least 1"),
    (POOL + 'count = "false"\n', "must be true or false"),
    (POOL + "reduce = []\n", "--reduce is empty"),
    (POOL + "write = false\n", "writes nothing"),
    (POOL + POOL, "features.1: there would be 2 columns named 'taste'"),
    (POOL.replace("taste", "w") + POOL.replace('"ids"', '"w"'), "an input column and an earlier result"),
    (
        POOL + '[[features]]\nop = "embed-grad"\ncolumn = "ids"\ngrad = "w"\ntable = "items"\n',
        "must come last",
    ),
    (
        '[[features]]\nop = "arith"\nx = "w"\ny = "w"\noperation = "add"\ntable = "items"\n',
        "unknown key 'table'",
    ),
    ('kye = "id"\n' + POOL, "tables.items: unknown key 'kye'. Did you mean 'key'?"),
    ('graph = { edges = "edges.parquet", hop = 2 }\n' + POOL, "Did you mean 'hops'?"),
    ('graph = { edges = "edges.parquet", reduce = ["sum", "max"] }\n' + POOL, "one reducer"),
    ("graph = 3\n" + POOL, "must be a section"),
    ("", "at least one [[features]]"),
    (POOL + "last = \n", "is not valid TOML"),
]


@pytest.mark.parametrize(("text", "cause"), BROKEN, ids=[cause for _, cause in BROKEN])
@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_a_broken_job_is_refused_before_any_work(on_cpu, no_reading, text, cause, flags):
    assert cause in refused(on_cpu, 2, job(text), *flags)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("version=2", "reads job files of version 1, not"),
        ("ouput=x", "Did you mean 'output'?"),
        ("last", "Write KEY=VALUE"),
        ("features.tase.last=1", "Did you mean 'taste'?"),
        ("features.last=1", "features.NAME.KEY"),
        ("tables.item.key=id", "Did you mean 'items'?"),
        ("features.0.last=many", "must be a whole number, not 'many'"),
    ],
)
def test_a_wrong_set(on_cpu, setting, cause):
    assert cause in refused(on_cpu, 2, job(POOL), "--set", setting)


def test_what_is_missing_is_named(on_cpu):
    assert "cannot read the job file" in refused(on_cpu, 2, "absent.toml")
    assert "is not a job file" in refused(on_cpu, 2, "job/rows.parquet")
    assert "has no input" in refused(on_cpu, 2, job({"op": "pool", "column": "w"}, head=""))
    assert on_cpu.run("run", "job/job.toml", "job/rows.parquet") == 2
    assert "has no output" in on_cpu.stderr


def test_a_graph_cannot_read_a_result(on_cpu):
    file = job({"op": "pool", "name": "p", "column": "v"}, {**GRAPH, "vector": "p"})
    assert "Write it first" in refused(on_cpu, 2, file, "job/items.parquet")
