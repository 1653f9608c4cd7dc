"""`history` lists the entries that the reference chooses, in their own types, and never the future."""

import warnings
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqfeat
from tests.support import reference
from tests.support.files import save, vectors, write
from tests.support.history import EVENTS

pytestmark = pytest.mark.filterwarnings("ignore::seqfeat.SeqfeatWarning")
TABLE = np.random.default_rng(0).standard_normal((12, 8)).astype(np.float32)
TABLE[0] = 0
IDS = st.none() | st.integers(0, 13)
LOG = st.lists(
    st.tuples(st.integers(0, 40), IDS, st.none() | st.text(max_size=2), st.integers(0, 2)), max_size=30
)
RULES = st.fixed_dictionaries(
    {
        "gap": st.integers(0, 5),
        "align": st.integers(1, 7),
        "window": st.none() | st.integers(1, 30),
        "last": st.none() | st.integers(1, 100),
        "window_from": st.sampled_from(["row", "cutoff"]),
    }
)


def vector_of(id_):
    return TABLE[id_] if id_ < len(TABLE) else None


def listed(log, rows, rules, is_stored=False, table=None, **options):
    """Calls `history` with events, or with them as stored lists. Rows are (user, time, target)."""
    types = (pa.int64(), pa.int64(), pa.string(), pa.int64())
    users, now, targets = (pa.array([row[place] for row in rows], pa.int64()) for place in range(3))
    if is_stored:
        own = [[event for event in log if event[3] == user] for user, _, _ in rows]
        times, ids, texts, _ = (
            pa.array([[event[place] for event in each] for each in own], pa.list_(type_))
            for place, type_ in enumerate(types)
        )
        options["times"] = times
    else:
        times, ids, texts, by = (
            pa.array([event[place] for event in log], type_) for place, type_ in enumerate(types)
        )
        options |= {"event_time": times, "event_by": by, "by": users}
    window = "all" if rules["window"] is None else f"{rules['window']}s"
    durations = {"gap": f"{rules['gap']}s", "align": f"{rules['align']}s", "window": window}
    options |= rules | durations | ({} if table is None else {"target": targets})
    results = seqfeat.history(
        {"id": ids, "text": texts}, table, time=now, time_unit="s", ages=True, count=True, **options
    )
    return {name.removesuffix(f"_{window}"): values.to_pylist() for name, values in results.items()}


@settings(max_examples=150)
@given(
    LOG,
    st.lists(st.tuples(st.integers(0, 3), st.none() | st.integers(0, 45), IDS), max_size=5),
    RULES,
    st.data(),
)
def test_every_choice_and_form(device, log, rows, rules, data):
    log = log * data.draw(st.sampled_from([1, 12]))
    options = {"top": data.draw(st.none() | st.sampled_from([1, 3, 40]))}
    places = options["top"] or rules["last"]
    if places and data.draw(st.booleans()):
        options |= {
            "pad": True,
            "fill": data.draw(st.sampled_from([None, -1])),
            "pad_side": data.draw(st.sampled_from(["left", "right"])),
        }
    found = listed(
        log,
        rows,
        rules,
        data.draw(st.booleans()),
        TABLE if options["top"] else None,
        device=device,
        **options,
    )

    def padded(values, fill):
        if "pad" not in options:
            return values
        values, empty = (
            [fill if value is None else value for value in values],
            [fill] * (places - len(values)),
        )
        return empty + values if options["pad_side"] == "left" else values + empty

    for row, (user, now, target) in enumerate(rows):
        seen = reference.chosen([event for event in log if event[3] == user], now, **rules)
        if options["top"]:
            seen, cosines = reference.top(seen, options["top"], vector_of, target)
            assert found["similarity"][row] == pytest.approx(padded(cosines, 0), abs=1e-6)
        assert found["id"][row] == padded([event[1] for event in seen], options.get("fill") or 0)
        assert found["text"][row] == padded([event[2] for event in seen], str(options.get("fill") or ""))
        assert found["age"][row] == padded([now - event[0] for event in seen], 0)
        assert found["count"][row] == len(seen)


@settings(max_examples=50)
@given(LOG, LOG, st.integers(0, 45), RULES, st.none() | st.integers(1, 4))
def test_nothing_at_or_after_the_cutoff_changes_a_bit(device, log, others, now, rules, top):
    cutoff = (now - rules["gap"]) // rules["align"] * rules["align"]
    later = [(cutoff + time % 3 * 2**60, *rest) for time, *rest in others]
    changed = [*later[::2], *(event for event in log if event[0] < cutoff), *later[1::2]]
    rows, options = (
        [(user, now, user + 1) for user in range(3)],
        {"top": top, "table": TABLE if top else None},
    )
    assert listed(log, rows, rules, device=device, **options) == listed(
        changed, rows, rules, device=device, **options
    )


@pytest.mark.parametrize(
    ("width", "dtype"), [(2, "float64"), (5, "float32"), (128, "float32"), (24, "float16")]
)
@pytest.mark.parametrize("count", [1, 32, 50, 700])
def test_the_search_in_long_lists(device, width, dtype, count):
    rng = np.random.default_rng(0)
    table, lengths = (
        rng.standard_normal((300, width)).astype(dtype),
        [0, 1, 31, 32, 33, 50, 51, 64, 700, 2000],
    )
    lists, targets = [rng.integers(0, 310, length).tolist() for length in lengths], list(range(len(lengths)))
    places = [list(range(length)) for length in lengths]
    found = seqfeat.history(
        {"id": lists, "place": places}, table, top=count, target=targets, dtype="float64", device=device
    )
    for row, ids in enumerate(lists):
        seen, cosines = reference.top(
            list(enumerate(ids)), count, lambda id_: table[id_] if id_ < 300 else None, row
        )
        assert found["place"][row].as_py() == [place for place, _ in seen]
        assert found["similarity"][row].as_py() == pytest.approx(cosines, abs=1e-12)


def test_a_vector_with_nan_is_chosen_last(device):
    table = np.array([[1, 0], [np.nan, 0], [-1, 0]], np.float32)
    found = [
        seqfeat.history([[2, 1, 0, 1]], table, top=top, target=[0], device=device)["history"]
        for top in (2, 3)
    ]
    assert [each.to_pylist() for each in found] == [[[2, 0]], [[2, 0, 1]]]


NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
OWN_TYPES = {
    "small": (pa.array([1, None, 3], pa.int8()), 0),
    "hashed": (pa.array([2**64 - 1, None, 3], pa.uint64()), 0),
    "whole": (pa.array([1, 2, 3], pa.uint32()), 0),
    "half": (pa.array(np.array([0.5, 1, 2], np.float16)), 0),
    "flag": (pa.array([True, None, False]), False),
    "word": (pa.array(["a", None, "é"]), ""),
    "coded": (pa.array(["a", "b", "a"]).dictionary_encode(), ""),
    "bytes": (pa.array([b"\xff", None, b""]), b""),
    "price": (pa.array([Decimal("1.50"), None, Decimal("2.25")]), 0),
    "day": (pa.array([date(2025, 3, 1), None, date(2025, 3, 2)]), date(1970, 1, 1)),
    "when": (pa.array([NOON] * 3, pa.timestamp("us", "UTC")), datetime(1970, 1, 1, tzinfo=UTC)),
    "vector": (pa.array([[1.0, 2.0], None, [3.0, 4.0]]), [0, 0]),
    "fixed": (vectors(np.eye(3, dtype=np.float32)), [0, 0, 0]),
}


@pytest.mark.parametrize("output", ["out.parquet", "out.arrow"])
@pytest.mark.parametrize("flags", [(), ("--last", 4, "--pad"), ("--compression", "zstd", "--memory", "1KB")])
def test_values_keep_their_types(cli, output, flags):
    columns = {name: array for name, (array, _) in OWN_TYPES.items()}
    save("events.parquet", {"user": [1] * 3, "t": [1, 2, 3], **columns})
    rows = save("rows.parquet", {"user": [1, 1, 2], "t": [9, 2, 9]})
    cli.ok(rows, "-o", output, *EVENTS, *(f"-c{name}" for name in columns), *flags, command="history")
    out = pq.read_table(output) if output == "out.parquet" else pa.ipc.open_file(output).read_all()
    for name, (array, fill) in OWN_TYPES.items():
        values, found = array.to_pylist(), out[f"{name}_history"]
        expected = [values, values[:1], []]
        if "--pad" in flags:
            expected = [
                ([fill if each is None else each for each in own] + [fill] * 4)[:4] for own in expected
            ]
            assert found.type.list_size == 4
        assert found.to_pylist() == expected, name
        if name not in ("coded", "vector", "fixed"):
            assert found.type.value_type == array.type


def test_names_and_a_matrix(on_cpu):
    save("events.parquet", {"user": [1, 1], "t": [1, 100], "item": [7, 8], "stars": [0.5, 4.0]})
    rows, flags = {"user": [1], "t": [101]}, (*EVENTS, "--time-unit", "s", "-c", "item", "--ages")

    def names(*more):
        return on_cpu.output("history", rows, *flags, *more).column_names[2:]

    assert names("--count") == ["item_history", "history_age", "history_count"]
    assert names("--window", "1m,all") == [
        "item_history_1m",
        "item_history_all",
        "history_age_1m",
        "history_age_all",
    ]
    assert names("--name", "seen") == ["seen_history", "seen_age"]
    assert names("--name", "seen", "-c", "stars") == ["seen_item", "seen_stars", "seen_age"]
    on_cpu.ok(
        "rows.parquet", "-o", "out.npy", *flags, "--last", 3, "--pad", "--pad-side", "left", command="history"
    )
    assert np.load("out.npy").tolist() == [[0, 7, 8, 0, 100, 1]]


@pytest.mark.parametrize(
    ("status", "flags", "cause"),
    [
        (2, "-c ids --pad", "--pad needs --last N or --top K"),
        (2, "-c ids --fill 1", "--fill needs --pad"),
        (2, "-c ids --last 2 --pad --fill none", "cannot fill 'ids', which holds int64, with 'none'"),
        (2, "-c ids --ages", "--ages needs each entry's time"),
        (2, "-c ids --top 2 --target id", "needs --table"),
        (2, "-c ids --top 2 --table table.npy", "--top needs --target"),
        (2, "-c ids --table table.npy", "run embed on the result"),
        (1, "-c ids -c short", "column 'short', row 0: 1 value for the 2 entries of 'ids'"),
    ],
)
def test_mistakes(on_cpu, status, flags, cause):
    np.save("table.npy", TABLE)
    rows = {"ids": [[1, 2]], "short": [[1]], "id": [1]}
    assert cause in on_cpu.refuses(status, rows, *flags.split(), command="history")


CHAINED = """
[events.clicks]
path = "events.parquet"
by = "user"
time = "t"

[[features]]
op = "history"
events = "clicks"
time = "asked"
column = ["item", "word", "stars"]

[[features]]
op = "embed"
column = "item_history"
table = "table.npy"

[[features]]
op = "pool"
column = "word_history"
table = "words.txt"

[[features]]
op = "pool"
column = "stars_history"
reduce = ["mean", "distinct"]
"""


def test_later_features_read_the_lists(cli):
    np.save("table.npy", np.arange(4.0)[:, None])
    write("words.txt", "a 1\nb 10\n")
    events = {"item": [3, None, 1], "word": ["b", "a", None], "stars": [4, 2, None]}
    save("events.parquet", {"user": [1] * 3, "t": [1, 2, 3], **events})
    out = cli.output(
        "run", write("job.toml", CHAINED), save("rows.parquet", {"user": [1, 2], "asked": [9, 9]})
    )
    assert out["item_history_emb"].to_pylist() == [[[3], [0], [1]], []]
    assert out["word_history_sum"].to_pylist() == [[11], [0]]
    assert out["stars_history_mean"].to_pylist() == [3, 0]
    assert out["stars_history_distinct"].to_pylist() == [2, 0]
    message = cli.refuses(2, write("job.toml", CHAINED.replace('s = "clicks"', 's = "click"')), command="run")
    assert "there are no events 'click'. Did you mean 'clicks'?" in message


def test_unlimited_histories_of_a_hot_key_come_in_small_chunks(on_cpu):
    log = save(
        "events.parquet", {"user": np.zeros(2000, np.int64), "t": np.arange(2000), "x": np.arange(2000)}
    )
    out = on_cpu.output("history", log, *EVENTS, "-c", "x", "--memory", "4MB", "--threads", 1)
    assert out["x_history"][1999].as_py() == list(range(1999))
    groups = pq.read_metadata("out.parquet").to_dict()["row_groups"]
    assert max(group["total_byte_size"] for group in groups) <= 3 << 20


def test_padded_numbers_are_of_the_callers_kind(device):
    xp = np if device == "cpu" else pytest.importorskip("cupy")
    ids = xp.array([1, 2, 3])
    with warnings.catch_warnings(action="error"):
        padded = seqfeat.history(ids, offsets=[0, 3, 3], last=2, pad=True, fill=-1)
    assert isinstance(padded, xp.ndarray)
    assert padded.tolist() == [[2, 3], [-1, -1]]
    assert seqfeat.history(ids, offsets=[0, 3, 3], last=2).to_pylist() == [[2, 3], []]


def test_ages_that_int64_cannot_hold():
    times, now = pa.array([[-(2**62), 5]], pa.list_(pa.int64())), [2**62 + 2**61]
    assert seqfeat.history([[1, 2]], times=times, time=now, ages=True)["age"].to_pylist() == [
        [2.5 * 2**62, 1.5 * 2**62]
    ]
    days = pa.array([[date(1500, 1, 1)]])
    ages = seqfeat.history([[1]], times=days, time=pa.array([0], pa.timestamp("ns")), ages=True)["age"]
    assert ages.to_pylist() == [[(date(1970, 1, 1) - date(1500, 1, 1)).days * 86_400]]


@pytest.mark.parametrize("word", ["NA", "\\N", "null"])
def test_words_for_null_in_a_csv_log(on_cpu, word):
    write("log/0.csv", "user,t,item,stars,code\n1,1,7,4.5,007\n")
    write("log/1.csv", f"user,t,item,stars,code\n1,2,{word},{word},008\n")
    write("log/2.csv", f"user,t,item,stars,code\n1,3,9,{word},009\n1,4,{word},0.5,010\n")
    flags = ("--events", "log", "--by", "user", "--time", "t", "-c", "item", "-c", "stars", "-c", "code")
    (row,) = on_cpu.output("history", {"user": [1], "t": [9]}, *flags).to_pylist()
    assert list(row.values())[2:] == [
        [7, None, 9, None],
        [4.5, None, None, 0.5],
        ["007", "008", "009", "010"],
    ]


def test_a_log_with_no_events_is_padded_and_named(on_cpu):
    flags = ("--events", write("log.csv", "user,t,item\n"), "--by", "user", "--time", "t", "-c", "item")
    out = on_cpu.output("history", {"user": [1], "t": [9]}, *flags, "--last", 2, "--pad", "--fill", -1)
    assert out["item_history"].to_pylist() == [[-1, -1]]
    assert "log.csv has no events." in on_cpu.report["warnings"]


def test_a_feature_may_take_a_named_log_by_another_key(on_cpu):
    save("events.parquet", {"user": [1, 2], "t": [1, 2], "item": [2, 1]})
    log = {"path": "events.parquet", "by": "user", "time": "t"}
    features = [{"op": "history", "events": "log", "by": "item", "column": "user"}]
    job = seqfeat.Job({"events": {"log": log}, "features": features})
    assert job.transform(pa.table({"item": [1], "t": [9]}))["user_history"].to_pylist() == [[2]]


def test_likely_mistakes_are_warned_of(on_cpu):
    rows = {"user": [1], "item": [5], "time": pa.array([0], pa.timestamp("s"))}
    on_cpu.output("history", rows, "-c", "item")
    assert "each row's history is its own value" in on_cpu.stderr
    flags = (
        "-c",
        "item",
        "--events",
        "rows.parquet",
        "--by",
        "user",
        "--time",
        "time",
        "--align",
        "1d",
        "--window",
    )
    for more, is_warned in (
        (["1h,7d"], True),
        (["1d,all"], False),
        (["1h", "--window-from", "cutoff"], False),
    ):
        on_cpu.output("history", rows, *flags, *more)
        assert ("--align leaves it empty" in on_cpu.stderr) == is_warned
