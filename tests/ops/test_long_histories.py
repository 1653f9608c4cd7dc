"""Long histories go through indexes. Those agree with the reference, and with any later log to the bit."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqfeat
from seqfeat.backends.cpu.block_tree import BlockTree
from seqfeat.data.table import EmbeddingTable
from tests.support import reference
from tests.support.files import save
from tests.support.history import DAY, EVENTS, HOUR, summed
from tests.support.reference import REDUCERS, dense

pytestmark = pytest.mark.filterwarnings("ignore::seqfeat.SeqfeatWarning")
INDEXED = (*REDUCERS, "recency", "weight_sum", "distinct", "matches")
TABLES = {
    width: np.random.default_rng(width).standard_normal((40, width)).astype(np.float32) for width in (1, 3)
}


def random_log(seed, count):
    rng = np.random.default_rng(seed)
    columns = rng.integers(0, 5000, count), rng.integers(0, 43, count), rng.choice([0, 0.5, 2, -1], count)
    return [*columns, (3 * rng.random(count) ** 2).astype(int)]


def pooled(device, log, table, rows, **options):
    (times, ids, weights, users), (by, now, targets) = log, rows
    results = seqfeat.pool(
        pa.array(ids),
        table,
        weights=weights,
        event_by=users,
        event_time=times,
        by=by,
        time=now,
        target=targets,
        reduce=INDEXED,
        count=True,
        time_unit="s",
        device=device,
        **options,
    )
    return {
        name.removesuffix(f"_{options.get('window')}"): dense(pa.chunked_array([each]))
        for name, each in results.items()
    }


@settings(max_examples=25)
@given(
    seed=st.integers(0, 99),
    count=st.sampled_from([40, 900, 5000]),
    width=st.sampled_from(list(TABLES)),
    window=st.none() | st.integers(1, 4000),
    last=st.none() | st.integers(30, 2000),
    half_life=st.sampled_from([None, 3, 500]),
    unknown=st.sampled_from(["skip", "zero"]),
    window_from=st.sampled_from(["row", "cutoff"]),
)
def test_every_indexed_reducer(device, seed, count, width, window, last, half_life, unknown, window_from):
    log, table, rng = random_log(seed, count), TABLES[width], np.random.default_rng(seed)
    rows = rng.integers(0, 4, 5), rng.integers(0, 5500, 5), rng.integers(0, 42, 5)
    rules = {"last": last, "unknown": unknown, "window_from": window_from, "empty": -7.0}
    durations = {"window": f"{window}s" if window else "all", "half_life": half_life and f"{half_life}s"}
    found = pooled(device, log, table, rows, align="50s", **durations, **rules)
    events, cut = list(zip(*(each.tolist() for each in log), strict=True)), {}
    for row, (user, now, target) in enumerate(zip(*(each.tolist() for each in rows), strict=True)):
        own = [event[:3] for event in events if event[3] == user]
        expected = reference.history(
            own,
            now,
            lambda id_: table[id_] if id_ < 40 else None,
            width,
            target,
            align=50,
            window=window,
            half_life=half_life,
            **rules,
        )
        for name in (*INDEXED, "count"):
            np.testing.assert_allclose(found[name][row], expected[name], rtol=2e-5, atol=2e-5, err_msg=name)
    cut = pooled(
        device,
        [each[log[0] < rows[1][0] // 50 * 50] for each in log],
        table,
        rows,
        align="50s",
        **durations,
        **rules,
    )
    assert {name: each[0].tobytes() for name, each in cut.items()} == {
        name: each[0].tobytes() for name, each in found.items()
    }


@given(st.lists(st.integers(0, 700), min_size=1, max_size=4), st.sampled_from([1, 2]), st.integers(0, 99))
def test_a_tree_takes_each_entry_of_a_range_once(lengths, width, seed):
    rng, offsets = np.random.default_rng(seed), np.cumsum([0, *lengths]) * (1 if width == 1 else 70)
    values = rng.integers(-(2**30), 2**30, (offsets[-1], width))
    tree = BlockTree(("sum",), offsets, EmbeddingTable("values", values.astype(np.float64)))
    groups = rng.integers(len(lengths), size=300)
    starts, ends = np.sort(rng.integers(offsets[groups], offsets[groups + 1] + 1, (2, 300)), axis=0)
    starts = np.where(np.arange(300) < 30, offsets[groups], starts)
    is_long, totals = ends - starts >= tree.config.shortest, np.cumsum([[0] * width, *values], axis=0)
    found = tree.reduce(offsets[groups][is_long], starts[is_long], ends[is_long]).planes["sum"]
    assert np.array_equal(found, (totals[ends] - totals[starts])[is_long])


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("half_life", [None, "300s"])
@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e15])
def test_an_odd_value_outside_a_window_does_not_touch_it(device, width, half_life, odd):
    def bits(values):
        results = seqfeat.pool(
            values,
            event_by=np.zeros(3000, int),
            event_time=np.arange(3000),
            by=np.zeros(3000, int),
            time=np.arange(3000),
            reduce=REDUCERS,
            window="999s",
            half_life=half_life,
            time_unit="s",
            device=device,
        )
        return np.hstack(list(results.values())).view(np.int64)

    values = np.random.default_rng(0).random((3000, width))
    spoiled = np.where(np.arange(3000)[:, None] == 1234, odd, values)
    assert np.flatnonzero((bits(values) != bits(spoiled)).any(axis=1)).tolist() == list(
        range(1235, 1235 + 999)
    )


@pytest.mark.parametrize(
    ("dtype", "flags"),
    [
        ("float16", ("--cvm", "keep")),
        ("float32", ("--cvm", "drop", "--cvm-offset", 1)),
        ("float32", ("--pad-value", 2, "--dtype", "float16")),
    ],
)
def test_events_give_what_stored_lists_give(cli, flags, dtype):
    rng, flags = np.random.default_rng(0), ("-c", "item", "--table", "table.npy", *flags)
    np.save("table.npy", rng.integers(0, 4, (9, 3)).astype(dtype))
    items, ends = rng.integers(0, 9, 1000).tolist(), [0, 5, 300, 1000]
    save("events.parquet", {"user": [1] * 1000, "t": range(1000), "item": items})
    logged = cli.pool({"user": [1] * 4, "t": ends}, *EVENTS, *flags)["item_sum"]
    stored = cli.pool({"item": [items[:end] for end in ends]}, *flags)["item_sum"]
    assert logged.type == stored.type
    np.testing.assert_allclose(dense(logged), dense(stored), rtol=1e-5)


@pytest.mark.parametrize(
    ("values", "distinct"),
    [
        (["a", "b", "a", None], 2),
        ([2**60, 2**60 + 1, 2**60, None], 2),
        ([0.0, -0.0, np.nan, -np.nan], 2),
        ([0.1, 0.2, 0.30000000000000004, 0.3], 4),
        ([True, True, False, None], 2),
    ],
)
def test_distinct_needs_no_table_and_no_times(cli, values, distinct):
    assert cli.pool({"x": [values, []]}, "-c", "x", "--reduce", "distinct")["x_distinct"].to_pylist() == [
        distinct,
        0,
    ]
    out = summed(cli, {"t": [9]}, {"t": [1, 2, 3, 4], "x": values}, "--reduce", "distinct")
    assert (out["x_distinct"].type, out["x_distinct"].to_pylist()) == (pa.int64(), [distinct])


def test_weight_sum_and_sim_hist_of_plain_lists(cli):
    np.save("table.npy", np.array([[1, 0], [0, 1], [-1, 0], [np.nan, 0]], np.float32))
    rows = {"x": [[0, 1, 2, 0, 9], [], [3]], "w": [[1, 2, -4, 8, 16], [], [1]], "target": [0, 0, 0]}
    flags = ("--table", "table.npy", "--weights", "w", "--target", "target", "--bins", 4)
    out = cli.pool(rows, "-c", "x", *flags, "--reduce", "weight_sum,sim_hist")
    assert out["x_weight_sum"].to_pylist() == [7, 0, 1]
    np.testing.assert_array_equal(dense(out["x_sim_hist"]), [[-4, 0, 2, 9], [0] * 4, [np.nan] * 4])
    assert "holds vectors" in cli.refuses(2, {"v": [[[1.0, 2.0]]]}, "-c", "v", "--reduce", "distinct")


def test_windows_from_the_cutoff_are_those_of_a_nightly_refresh(cli):
    events, rows = {"t": [0, 12 * HOUR, DAY - 1, -1]}, {"t": [DAY, DAY + 9 * HOUR, DAY + 23 * HOUR]}
    flags = ("--time-unit", "s", "--window", "1d,all", "--align", "1d")
    assert summed(cli, rows, events, *flags)["x_sum_1d"].to_pylist() == [7, 6, 4]
    out = summed(cli, rows, events, *flags, "--window-from", "cutoff")
    assert (out["x_sum_1d"].to_pylist(), out["x_sum_all"].to_pylist()) == ([7] * 3, [15] * 3)


@pytest.mark.parametrize("later", [0.5, np.nan, 2.0**53])
def test_whole_numbers_give_the_same_bits_once_a_later_one_is_not(later):
    def bits(values):
        log = {"event_by": np.zeros(len(values), int), "event_time": np.arange(len(values))}
        rows = {"by": np.zeros(2001, int), "time": np.arange(2001)}
        results = seqfeat.pool(
            values, **log, **rows, reduce=["sum", "mean", "sqrt"], window="70s", time_unit="s"
        )
        return np.hstack(list(results.values())).tobytes()

    values = np.random.default_rng(0).integers(-(2**40), 2**40, 2000) * np.resize([1.0, -0.0], 2000)
    assert bits(values) == bits(np.append(values, later))
