"""A job is checked against its inputs before any work, and `--dry-run` stops after that check."""

from pathlib import Path

import numpy as np
import pytest

from seqfeat.parquet.reader import ParquetReader
from tests.support.decoders import each_decoder
from tests.support.files import save, snapshot
from tests.support.jobs import POOL, job, refused, run, save_job_inputs


@pytest.fixture(autouse=True)
def inputs(on_cpu):
    save_job_inputs()


@pytest.fixture
def no_reading(monkeypatch):
    monkeypatch.setattr(ParquetReader, "_fetch", lambda *_: pytest.fail("rows were read"))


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


@each_decoder
def test_the_estimate_is_near_the_real_size(on_cpu):
    np.save("job/wide.npy", np.ones((40, 100), np.float32))
    save("job/rows.parquet", {"ids": [[1, 2, 3, 4]] * 1000})
    file = job({"op": "embed", "column": "ids", "table": "wide.npy", "last": 3})
    on_cpu.ok(file, "--dry-run", command="run")
    assert "1,000 rows, about 1.1 MB" in on_cpu.stdout
    run(on_cpu, file)
    assert Path("job/out.parquet").stat().st_size == pytest.approx(1.1 * 2**20, rel=0.1)


GRAPH = {"op": "graph", "key": "id", "edges": "edges.parquet"}
BROKEN = [
    (POOL.replace("column", "colum"), "job.toml, features.0: unknown key 'colum'. Did you mean 'column'?"),
    (POOL + "pad-value = 1\n", "Did you mean 'pad_value'?"),
    (POOL + 'keep = "user"\n', "It belongs at the top"),
    (POOL.replace('"items"', '"itmes"'), "no table 'itmes'. Did you mean 'items'?"),
    (POOL.replace('"pool"', '"poll"'), "Did you mean 'pool'?"),
    (POOL.replace('"pool"', '"sub"'), "Write op = 'arith' and operation = 'sub'"),
    (POOL.replace('column = "ids"', ""), "the key 'column' is missing"),
    (POOL.replace('"ids"', '"idz"'), "features.0: column 'idz' matches no column"),
    (POOL + 'last = "5"\n', "features.0: last must be a whole number, not '5'"),
    (POOL + "last = true\n", "must be a whole number"),
    (POOL + "last = 0\n", "at least 1"),
    (POOL + 'count = "false"\n', "must be true or false"),
    (POOL + "reduce = []\n", "features.0: reduce is empty"),
    (POOL + "write = false\n", "writes nothing"),
    (POOL + POOL, "features.1: there would be 2 columns named 'taste'"),
    (POOL.replace("taste", "w") + POOL.replace('"ids"', '"w"'), "an input column and an earlier result"),
    (
        POOL + '[[features]]\nop = "embed-grad"\ncolumn = "ids"\ngrad = "w"\ntable = "items"\n',
        "Put it last and set write = false on the other features",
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


def test_what_is_missing_is_named(on_cpu):
    assert "cannot read the job file" in refused(on_cpu, 2, "absent.toml")
    assert "is not a job file" in refused(on_cpu, 2, "job/rows.parquet")
    assert "has no input" in refused(on_cpu, 2, job({"op": "pool", "column": "w"}, head=""))
    assert on_cpu.run("run", "job/job.toml", "job/rows.parquet") == 2
    assert "has no output" in on_cpu.stderr


@pytest.mark.parametrize(
    ("earlier", "graph", "cause"),
    [
        ({}, {"op": "graph-grad", "grad": "v"}, "Write it in one job, and run graph-grad in another"),
        (
            {},
            {"op": "graph-grad", "vector": "v", "grad": "p"},
            "graph-grad cannot read the earlier result 'p'",
        ),
        ({}, {"list_separator": "|"}, "Here, write edge_list_separator or table_list_separator"),
        ({}, {"vector": ["p", "v"]}, "a graph reads one earlier result"),
        ({"name": "v"}, {"vector": "v"}, "is an input column and an earlier result"),
    ],
)
def test_results_that_a_graph_cannot_read(on_cpu, earlier, graph, cause):
    file = job({"op": "pool", "name": "p", "column": "v", **earlier}, {**GRAPH, "vector": "p", **graph})
    assert cause in refused(on_cpu, 2, file, "job/items.parquet")
