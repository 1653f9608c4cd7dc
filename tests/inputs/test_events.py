"""These tests cover the times, keys and event logs that `pool` accepts, refuses or warns about."""

import math
from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest

import seqfeat
from tests.support.decoders import each_decoder
from tests.support.files import save, write
from tests.support.history import DAY, EVENTS, HOUR, summed


@each_decoder
def test_windows_come_after_reducers(on_cpu):
    flags = ("--window", "1h,3h", "--window", "90m", "--time-unit", "s", "--reduce", "sum,recency", "--count")
    out = summed(on_cpu, {"t": [3 * HOUR]}, {"t": [-1, 0, 1.5 * HOUR, 2 * HOUR, 3 * HOUR]}, *flags)
    expected = {"sum": [8, 14, 12], "recency": [HOUR] * 3, "count": [1, 3, 2]}
    assert list(out.to_pylist()[0].items())[2:] == [
        (f"x_{name}_{window}", value)
        for name, values in expected.items()
        for window, value in zip(["1h", "3h", "90m"], values, strict=True)
    ]
    assert on_cpu.counts() == (3, 0, 0)


def stamps(values, unit, zone=None):
    return pa.array(values, pa.timestamp(unit, zone))


@each_decoder
@pytest.mark.parametrize(
    ("now", "times", "flags", "total", "age"),
    [
        ([2**53 + 1], [2**53, 2**53 + 1], [], 1, 1),
        ([2**63 - 1], [1 - 2**63, 2**63 - 2, 2**63 - 1], [], 3, 1),
        (stamps([10**18 + 1], "ns"), stamps([10**9, 10**9 + 1], "s"), [], 1, 1e-9),
        (stamps([10**9], "s"), stamps([10**18 - 1, 10**18], "ns"), [], 1, 1e-9),
        (stamps([253402214400], "s"), stamps([0, 10**18], "ns"), ["--gap", "1ns"], 3, 253402214400 - 10**9),
        (stamps([-(10**11)], "s"), stamps([-(10**18)], "ns"), [], 0, 0),
        (stamps([0], "ms", "Asia/Tokyo"), stamps([-1, 0], "us", "America/Lima"), [], 1, 1e-6),
        (stamps([DAY + 5], "s", "Asia/Kolkata"), stamps([DAY - 1, DAY], "s", "UTC"), ["--align", "1d"], 1, 6),
        ([date(2025, 1, 2)], [datetime(2025, 1, 1, 23), datetime(2025, 1, 2)], [], 1, HOUR),
        ([datetime(2025, 1, 2, 1)], pa.array([date(2025, 1, 2), date(2025, 1, 3)], pa.date64()), [], 1, HOUR),
        ([2000], stamps([1, 2], "s", "UTC"), ["--time-unit", "ms"], 1, 1),
        ([10], [8, 9], ["--time-unit", "s", "--gap", "1500ms"], 1, 2),
        (["2025-01-01 03:00:00+02:00"], ["2025-01-01T00:59:59.5Z", "2025-01-01 01:00:00 UTC"], [], 1, 0.5),
        (["2025-01-02"], [date(2025, 1, 1), None], [], 1, DAY),
        (pa.nulls(1), stamps([1], "s", "UTC"), ["--gap", "1s"], 0, 0),
    ],
)
def test_times_compare_exactly(on_cpu, now, times, flags, total, age):
    out = summed(on_cpu, {"t": now}, {"t": times}, *flags, "--reduce", "sum,recency")
    assert (out["x_sum"].to_pylist(), out["x_recency"].to_pylist()) == ([total], [age])


@each_decoder
@pytest.mark.parametrize(
    ("own", "theirs"),
    [
        (["b", "c", None], ["a", "b", "b", None]),
        (pa.array([2**64 - 1, 5, None], pa.uint64()), pa.array([0, 2**64 - 1, 2**64 - 1, None], pa.uint64())),
        ([2**62, -1, None], pa.array([2**64 - 1, 2**62, 2**62, None], pa.uint64())),
        ([7.0, 9.0, math.nan], pa.array([6, 7, 7, None], pa.int8()).dictionary_encode()),
    ],
)
def test_keys_of_any_kind(on_cpu, own, theirs):
    out = summed(on_cpu, {"user": own, "t": [9] * 3}, {"user": theirs, "t": [1] * 4})
    assert out["x_sum"].to_pylist() == [6, 0, 0]


@each_decoder
def test_a_compound_key_under_other_names(on_cpu):
    rows = {"user": [1, 1, 11, 1], "shop": ["1a", "b", "a", None], "t": [9] * 4}
    events = {"u": [1, 11, 1, 1], "s": ["1a", "a", "1a", None], "when": [1] * 4, "t": [99] * 4}
    flags = ("--by", "shop", "--event-by", "u", "--event-by", "s", "--event-time", "when")
    assert summed(on_cpu, rows, events, *flags)["x_sum"].to_pylist() == [5, 0, 2, 0]


def test_events_in_text_and_in_partitions(on_cpu):
    write("log/day=2025-01-01/a.csv", "user,x,kind\n007,1,view\n7,2,view\n007,NA,view\n")
    write("log/day=2025-01-02/a.csv", "user,x,kind\n007,4,view\n007,8,buy\n")
    rows = write("rows.csv", "user,t\n007,2025-01-02\n007,2025-01-02 00:00:01\n7,2025-01-03\n")
    flags = (
        "--events",
        "log",
        "--by",
        "user",
        "--time",
        "t",
        "--event-time",
        "day",
        "--event-where",
        "kind = view",
    )
    out = on_cpu.pool(rows, *flags, "-c", "x", "--count")
    assert (out["x_sum"].to_pylist(), out["x_count"].to_pylist()) == ([1, 5, 2], [1, 2, 1])


@each_decoder
def test_no_events_and_no_rows(on_cpu):
    nothing = pa.array([], pa.int64())
    out = summed(
        on_cpu, {"t": [1]}, {"t": nothing}, "--reduce", "sum,recency", "--half-life", "1s", "--time-unit", "s"
    )
    assert out.to_pylist() == [{"user": 1, "t": 1, "x_sum": 0, "x_recency": 0}]
    assert "every history of 'x' is empty" in on_cpu.stderr
    assert summed(on_cpu, {"t": nothing}, {"t": [1]}).num_rows == 0
    assert on_cpu.report["warnings"] == []


@each_decoder
@pytest.mark.parametrize(
    ("status", "rows", "events", "flags", "cause"),
    [
        (1, {"t": stamps([1], "s", "UTC")}, {"t": stamps([1], "s")}, "", "a time zone cannot be compared"),
        (1, {"t": [date(2025, 1, 1)]}, {"t": stamps([1], "s", "UTC")}, "", "a time zone cannot be compared"),
        (
            1,
            {"t": ["2025-01-01 10:00", "2025-01-01 10:00Z"]},
            {"t": stamps([1], "s")},
            "",
            "row 1: '2025-01-01 10:00Z'",
        ),
        (2, {"t": stamps([1], "s")}, {}, "", "with --time-unit"),
        (2, {"t": stamps([1], "s")}, {"t": stamps([1], "s")}, "--time-unit s", "is for integer times"),
        (2, {}, {}, "--window 1d", "--window needs --time-unit"),
        (2, {}, {}, "--window 7", "not a duration"),
        (2, {}, {}, "--half-life 0s", "must be longer"),
        (1, {"t": [1.5]}, {}, "", "Times must be integers, dates"),
        (1, {}, {"t": ["noon"]}, "", "Times must be integers, dates"),
        (1, {"user": ["1"]}, {}, "", "--by needs integers on both sides, or strings on both"),
        (1, {"user": [[1]]}, {}, "", "must hold one value in each row"),
        (2, {"shop": [1]}, {}, "--by shop", "If they name it differently, pass --event-by"),
        (2, {}, {}, "-c y", "matches no column of the events"),
        (1, {}, {"x": ["a"]}, "", "Ids need --table"),
        (
            1,
            {},
            {"w": pa.nulls(1, pa.float32())},
            "--weights w",
            "events.parquet, column 'w', row 0: a weight is null",
        ),
        (2, {}, {}, "--reduce matches", "needs --target"),
        (2, {}, {}, "--target user", "--target is for"),
        (2, {}, {}, "--target user --reduce sim_max", "needs --table"),
        (2, {}, {}, "--times t", "Give only one"),
    ],
)
def test_what_is_refused(on_cpu, status, rows, events, flags, cause):
    save("events.parquet", {"user": [1], "t": [1], "x": [1.0], **events})
    rows = {"user": [1] * len(rows.get("t", [1])), "t": [2], **rows}
    assert cause in on_cpu.refuses(status, rows, *EVENTS, "-c", "x", *flags.split())


@each_decoder
@pytest.mark.parametrize(
    ("status", "flags", "cause"),
    [
        (1, "--times ts --time t", "column 'ts', row 0: 1 time for the 2 entries of 'x'"),
        (2, "--times ts", "needs --time"),
        (2, "--time t", "needs each entry's time"),
        (2, "--window 1d", "needs each entry's time"),
        (2, "--reduce recency", "needs each entry's time"),
        (2, "--by t", "--by needs --events"),
        (2, "--events rows.parquet --time t", "needs --by"),
    ],
)
def test_what_is_refused_of_lists(on_cpu, status, flags, cause):
    assert cause in on_cpu.refuses(
        status, {"x": [[1.0, 2.0]], "ts": [[1]], "t": [2]}, "-c", "x", *flags.split()
    )


def test_the_events_are_never_overwritten(on_cpu):
    save("events.parquet", rows := {"user": [1], "t": [1], "x": [1.0]})
    assert "is also an input" in on_cpu.refuses(
        2, rows, *EVENTS, "-c", "x", "--overwrite", output="events.parquet"
    )


NOON = datetime(2025, 3, 2, 12)
SECONDS = int(NOON.replace(tzinfo=UTC).timestamp())


@each_decoder
@pytest.mark.parametrize(
    ("now", "times", "flags", "doubt", "remedy"),
    [
        (1000 * SECONDS, [SECONDS - 9, SECONDS + 9], "", "different units", None),
        (1000 * SECONDS, [1000 * SECONDS - 9] * 9 + [SECONDS + 9], "", "different units", None),
        (NOON, [SECONDS - 9, SECONDS + 9], "--time-unit ms", "different units", "--time-unit s"),
        (NOON, [20250301, 20250303], "--time-unit s", "different units", None),
        (NOON, [date(2025, 3, 1), date(2025, 3, 2)], "", "sees all of its own day", "--align 1d"),
        (NOON, ["2025-03-01", "2025-03-02"], "--gap 1h", "sees all of its own day", "--gap 1d"),
    ],
)
def test_what_would_let_the_future_in_draws_a_warning(on_cpu, now, times, flags, doubt, remedy):
    summed(on_cpu, {"t": [now]}, {"t": times}, *flags.split())
    assert doubt in on_cpu.stderr
    if remedy:
        assert summed(on_cpu, {"t": [now]}, {"t": times}, *remedy.split())["x_sum"].to_pylist() == [1]
        assert on_cpu.report["warnings"] == []


@each_decoder
def test_keys_and_times_in_the_names_of_folders(on_cpu):
    save("log/user=01/t=5/a.parquet", {"x": [1.0]})
    save("log/user=01/t=10/a.parquet", {"x": [2.0]})
    out = on_cpu.pool({"user": [1], "t": [9]}, "--events", "log", *EVENTS[2:], "-c", "x")
    assert out["x_sum"].to_pylist() == [1]


@each_decoder
def test_text_times_of_which_no_row_is_left(on_cpu):
    out = summed(on_cpu, {"t": [NOON]}, {"t": ["2025-03-01 10:00"]}, "--event-where", "x > 9")
    assert out["x_sum"].to_pylist() == [0]
    assert "no row of events.parquet meets --event-where" in on_cpu.stderr


def test_times_from_python_lose_nothing():
    pandas = pytest.importorskip("pandas")

    def total(times, now, **options):
        return seqfeat.pool([[1.0, 10.0]], times=[times], time=now, **options).to_pylist()

    times = [pandas.Timestamp(NOON) + pandas.Timedelta(nanoseconds, "ns") for nanoseconds in (100, 900)]
    assert total(times, [times[0] + pandas.Timedelta(1, "ns")]) == [1]
    hours = np.array([["2025-03-02T11", "2025-03-02T12"]], "M8[h]")
    assert seqfeat.pool(np.array([[1.0, 10.0]]), times=hours, time=[NOON]).tolist() == [1]
    for mixed in ([date(2025, 3, 1), NOON], [NOON, NOON.replace(tzinfo=UTC)]):
        with pytest.raises(seqfeat.DataError, match="Use one kind"):
            total(mixed, [NOON])
    with pytest.raises(seqfeat.UsageError, match="holds periods"):
        total(times, pandas.Series([pandas.Period("2025-03")]))
    later, span = [times[1] + pandas.Timedelta(1, "ns")], pandas.Timedelta(500, "ns")
    assert (total(times, later, window=span), total(times, later, gap=span)) == ([10], [1])
