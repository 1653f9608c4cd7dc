"""A `Job` takes data frames and `Table`s in place of files, and its messages name what the caller wrote."""

import pickle
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqfeat
from tests.support.files import save, write

pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
DAYS = [datetime(2025, 3, day) for day in (1, 2, 9, 10)]
ITEMS = {"item": ["a", "b"], "vector": [[1.0, 2.0], [3.0, 4.0]]}
EVENTS = {"user": [1, 1, 1], "item": ["a", "b", "b"], "time": DAYS[:3]}
ROWS = {"user": [1, 2], "time": DAYS[3:] * 2}
POOL = {"op": "pool", "column": "item", "by": "user", "time": "time"}
KINDS = pytest.mark.parametrize(
    "frame", [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch], ids=lambda each: each.__module__
)


@KINDS
def test_from_frames_to_a_frame_with_no_file(on_device, frame):
    items = seqfeat.Table.from_frame(frame(ITEMS), key="item")
    feature = {**POOL, "events": frame(EVENTS), "table": items, "window": [timedelta(hours=36), "all"]}
    job = seqfeat.Job({"device": on_device.device, "features": [feature]})
    for each in (job, job, pickle.loads(pickle.dumps(job))):
        out = each.transform(frame(ROWS), same_type=True)
        assert type(out) is type(frame(ROWS))
        assert pa.table(out).to_pydict() == {
            **ROWS,
            "item_sum_36h": [[3, 4], [0, 0]],
            "item_sum_all": [[7, 10], [0, 0]],
        }
    assert not list(Path().iterdir())


def test_every_path_that_is_read_may_be_a_frame(on_device):
    items, edges = pl.DataFrame(ITEMS), pd.DataFrame({"src": ["a", "b"], "dst": ["b", "a"], "w": [1, 9]})
    graph = {"edges": edges, "edge_where": "w < 5", "receivers": items, "receiver_key": "item"}
    tables = {
        "plain": seqfeat.Table.from_frame(items, key="item"),
        "near": {"path": seqfeat.Table.from_frame(items, key="item"), "graph": {"edges": edges}},
        "read": {"path": items, "key": "item", "graph": graph},
    }
    log = {"path": pd.DataFrame(EVENTS), "by": "user", "time": "time", "gap": pd.Timedelta("2D")}
    features = [
        {"op": "pool", "column": "item", "events": "log", "table": name, "name": name} for name in tables
    ]
    keys = {
        "input": pd.DataFrame(ROWS),
        "device": on_device.device,
        "tables": tables,
        "events": {"log": log},
        "features": features,
    }
    for output in ("out.parquet", "out/"):
        seqfeat.Job({**keys, "output": output}).run()
        assert [pq.read_table(output)[name][0].as_py() for name in tables] == [[4, 6], [4, 6], [1, 2]]
    with pytest.raises(seqfeat.UsageError, match=r"^resume needs files, but the .* is in memory"):
        seqfeat.Job({**keys, "output": "out/", "resume": True}).run()


def test_frames_with_different_rows_are_not_mistaken_for_each_other():
    logs = [pa.table(EVENTS), pa.table(EVENTS)[:1]]
    features = [
        {**POOL, "events": log, "reduce": "distinct", "name": f"n{number}"} for number, log in enumerate(logs)
    ]
    assert seqfeat.Job({"features": features}).transform(pa.table(ROWS)).to_pylist()[0] == {
        "user": 1,
        "time": DAYS[3],
        "n0": 2,
        "n1": 1,
    }


def test_a_job_file_takes_frames_as_changes(on_cpu):
    write(
        "job.toml",
        '[tables.t]\npath = "absent.parquet"\n[[features]]\nop = "embed"\ncolumn = "id"\ntable = "t"\n',
    )
    job = seqfeat.Job.from_file("job.toml", {"tables.t.path": seqfeat.Table(np.float32([[1], [2]]))})
    assert job.transform(pa.table({"id": [1]}))["id_emb"].to_pylist() == [[2]]


@pytest.mark.parametrize("name", [None, "row"])
def test_pandas_keeps_its_index_and_its_integers(name):
    rows = pd.DataFrame(
        {"x": [[1.0], [2.0, 3.0]], "id": pd.array([2**60 + 1, None], "Int64")}, pd.Index([7, 5], name=name)
    )
    keys = {"features": [{"op": "pool", "column": "x"}]}
    out = seqfeat.Job(keys).transform(rows, same_type=True)
    pd.testing.assert_frame_equal(out, rows.drop(columns="x").assign(x_sum=[1.0, 5.0]))
    out = seqfeat.Job({**keys, "where": "id is null"}).transform(rows, same_type=True)
    assert (out.index.tolist(), out["x_sum"].tolist()) == ([5 if name else 0], [5])


def test_a_pandas_index_as_keys():
    frame = pd.DataFrame({"a": [1, 2], "b": [True, False]}, pd.Index([30, 10], name="item"))
    assert seqfeat.embed(
        [10], seqfeat.Table.from_frame(frame, key="item", vector=["a", "b"])
    ).to_pylist() == [[2, 0]]
    with pytest.raises(seqfeat.UsageError, match="index that could be its keys"):
        seqfeat.Table.from_frame(frame.rename_axis(None), vector=["a", "b"])


@pytest.mark.parametrize(
    ("window", "name"),
    [
        (timedelta(weeks=1), "7d"),
        (timedelta(minutes=90), "90m"),
        (pd.Timedelta(1001, "ns"), "1001ns"),
        (np.timedelta64(2, "D"), "2d"),
    ],
)
def test_a_timedelta_is_a_duration(window, name):
    now = pd.Timestamp(DAYS[-1])
    history = {"times": [[now - pd.Timedelta(window) * 2, now - pd.Timedelta(window)]], "time": [now]}
    found = seqfeat.pool([[8.0, 1.0]], **history, window=window, half_life=window, reduce=["sum"])
    assert {key: each.to_pylist() for key, each in found.items()} == {f"sum_{name}": [0.5]}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"events": pl.DataFrame(EVENTS).lazy()}, "Call its .collect"),
        ({"events": seqfeat.Table([[1.0]])}, "the Table given as events cannot be used here"),
        ({"events": [pa.table(EVENTS), "more.parquet"]}, "Pass one data frame"),
        ({"weights": pa.table(EVENTS)}, "weights cannot be a data frame"),
        ({"table": seqfeat.Table([[1.0]], ["a"]), "normalize": "l2"}, "Give it normalize when you make it"),
        ({"gap": timedelta(days=-1)}, "gap '-1d' is not a duration"),
        (
            {"table": pa.table({**ITEMS, "item": ["a", "a"]}), "key": "item"},
            "the frame given as table, column 'item', row 1",
        ),
    ],
)
def test_mistakes(changes, cause):
    with pytest.raises(seqfeat.SeqfeatError, match=cause):
        seqfeat.Job({"features": [{**POOL, "events": pa.table(EVENTS), **changes}]}).transform(pa.table(ROWS))


def test_messages_spell_options_as_the_caller_did(on_cpu):
    rows = save("rows.parquet", {"x": [[1.0]]})
    assert "--pad-value needs --reduce sum" in on_cpu.refuses(
        2, rows, "-c", "x", "--reduce", "max", "--pad-value", 1
    )
    file = write("job.toml", '[[features]]\nop = "pool"\ncolumn = "x"\nreduce = "max"\npad_value = 1\n')
    assert "pad_value needs reduce sum" in on_cpu.refuses(2, file, rows, command="run")
    assert "--threads must be at least 1" in on_cpu.refuses(2, file, "--threads", 0, command="run")
    with pytest.raises(seqfeat.UsageError, match=r"^threads must be at least 1"):
        seqfeat.Job({"threads": 0, "features": [{"op": "pool", "column": "x"}]})
    with pytest.raises(seqfeat.DataError, match=r"give dim 2\."):
        seqfeat.arith([[1.0, 2.0]], np.ones((1, 2)), "add")
    with pytest.warns(seqfeat.SeqfeatWarning, match="Check table, key, start_index") as caught:
        seqfeat.pool([[9]], np.ones((1, 2)))
    assert caught[0].filename == __file__


def test_the_callers_own_text_is_not_respelt():
    with pytest.raises(seqfeat.UsageError, match=r"^column 'a --last b' matches no column"):
        seqfeat.Job({"features": [{"op": "pool", "column": "a --last b"}]}).transform(pa.table({"x": [1]}))


def test_a_frames_categories_are_split_or_refused():
    items = pd.DataFrame({"id": [1, 2, 3], "genres": ["war", "comedy", "comedy|war"]})
    with pytest.raises(seqfeat.DataError, match=r"pass table_list_separator '\|'"):
        seqfeat.Table.from_frame(items, key="id", one_hot="genres")
    for separator, categories in [("|", ("comedy", "war")), ("none", ("comedy", "comedy|war", "war"))]:
        table = seqfeat.Table.from_frame(items, key="id", one_hot="genres", table_list_separator=separator)
        assert table.categories == categories


def test_a_job_takes_a_slice_of_a_frames_columns():
    items = pd.DataFrame({"id": [7], "year": [1999], "votes": [4]})
    feature = {"op": "pool", "column": "id", "table": items, "key": "id", "vector": items.columns[1:]}
    assert seqfeat.Job({"features": [feature]}).transform(items)["id_sum"].to_pylist() == [[1999, 4]]
