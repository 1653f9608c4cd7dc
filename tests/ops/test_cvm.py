"""PaddleBox's variants of CVM, its filter and its quantiser follow their formulas."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqfeat
from tests.support.reference import dense

RNG = np.random.default_rng(0)
TABLE = RNG.standard_normal((20, 11), np.float32)
TABLE[:, :7] = RNG.integers(0, 4, (20, 7))
TABLE[0, :2] = 0  # which every filter leaves out
ROWS = [[], [0], [0, 0], *(RNG.integers(20, size=length).tolist() for length in (1, 2, 30, 600))]


def expected(row, cvm, cvm_offset=None, cvm_filter=None, cvm_quantize=None, empty=0, pad_value=None):
    """Returns one row's result and its count, as the manual has them."""
    x, c = np.float64(TABLE[row]), cvm_offset or {"conv": 3, "pcoc": 7}.get(cvm, 2)
    if cvm_filter:
        x = x[cvm_filter[0] * (x[:, 0] - x[:, 1]) + cvm_filter[1] * x[:, 1] >= cvm_filter[2]]
    if cvm_quantize:
        x[:, c:] = np.trunc(x[:, c:] * cvm_quantize + 0.5) / cvm_quantize
    s = x.sum(0) + (pad_value or 0)
    log = np.log(np.abs(s) + 1)
    head = {
        "drop": [],
        "keep": [log[0], log[1] - log[0]],
        "show": [log[0]],
        "conv": [log[0], log[1], log[2] - log[1]],
        "pcoc": [log[0], log[1] - log[0], *(log[4:c] - log[2]), *(log[4:c] - log[3])],
    }[cvm]
    result = np.concatenate([head, s[c:]])
    return result if len(x) or pad_value is not None else np.full_like(result, empty), len(x)


def pooled(form, **options):
    ids = pa.array(ROWS, pa.list_(pa.int64()))
    if form == "strings":
        return seqfeat.pool(
            ids.cast(pa.list_(pa.string())), seqfeat.Table(TABLE, list(map(str, range(20)))), **options
        )
    if form == "keys":
        return seqfeat.pool(ids, seqfeat.Table(TABLE[::-1], np.arange(20)[::-1]), **options)
    if form == "vectors":
        return seqfeat.pool(seqfeat.embed(ids, TABLE), **options)
    if form == "rows":
        return seqfeat.pool(ids, TABLE, **options)
    flat, users = ids.flatten(), ids.value_parent_indices()
    log = {
        "event_by": users,
        "event_time": np.arange(len(flat)),
        "by": range(len(ROWS)),
        "time": [9999] * len(ROWS),
    }
    return seqfeat.pool(
        *((flat, TABLE) if form == "events" else (seqfeat.embed(flat, TABLE),)), **log, **options
    )


@pytest.mark.parametrize("form", ["rows", "keys", "strings", "vectors", "events", "events of vectors"])
@pytest.mark.parametrize(
    "options",
    [
        {"cvm": "show"},
        {"cvm": "conv", "cvm_quantize": 4, "pad_value": 0.5},
        {"cvm": "pcoc", "empty": -1, "cvm_filter": (0.2, 1, 0.96)},
        {"cvm": "pcoc", "cvm_offset": 5},
        {"cvm": "keep", "cvm_filter": (0.2, 1, 0.96), "cvm_quantize": 128, "empty": 7},
        {"cvm": "drop", "cvm_offset": 3, "cvm_filter": (1, 0, 1), "cvm_quantize": 2},
    ],
    ids=lambda options: "-".join([options["cvm"], *list(options)[1:]]),
)
def test_formulas(device, form, options):
    found, (sums, counts) = (
        pooled(form, **options, count=True, device=device),
        zip(*(expected(row, **options) for row in ROWS), strict=True),
    )
    np.testing.assert_allclose(found["sum"].to_pylist(), sums, rtol=1e-5, atol=1e-5)
    assert found["count"].to_pylist() == list(counts)


def test_by_hand_with_counters_that_float16_cannot_hold(cli):
    np.save("t.npy", np.float32([[99_999, 9, -0.3, 0.3], [1, 0, 5, 5]]))
    flags = (
        "--table",
        "t.npy",
        "--cvm",
        "show",
        "--cvm-filter",
        "0.2,1,0.96",
        "--cvm-quantize",
        4,
        "--dtype",
        "float16",
    )
    out = cli.pool({"a": [[0, 1, 9]], "b": [[1]]}, "-c", "a", "-c", "b", *flags)
    assert dense(out["a_sum"]).tolist() == [[np.float16(np.log(100_000)), 0, 0.25]]
    assert out["b_sum"].to_pylist() == [[0, 0, 0]]
    assert (cli.counts(0), cli.counts(1)) == ((2, 1, 0), (0, 0, 1))


def test_an_edit_does_not_reach_other_features(device):
    pool = {"op": "pool", "column": "ids", "table": seqfeat.Table(TABLE), "cvm": "drop"}
    features = [
        {**pool, "name": "edited", "cvm_filter": [1, 1, 99], "cvm_quantize": 1},
        {**pool, "name": "plain"},
    ]
    out = seqfeat.Job({"device": device, "features": features}).transform(pa.table({"ids": [[5]]}))
    assert out.to_pydict() == {"edited": [[0] * 9], "plain": [TABLE[5, 2:].tolist()]}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--cvm-filter 1,1,1", "--cvm-filter needs --cvm"),
        ("--cvm keep --cvm-filter 1,1", "three numbers"),
        ("--cvm keep --cvm-filter a,1,1", "must be a number, not 'a'"),
        ("--cvm keep --cvm-quantize 0", "above 0"),
        ("--cvm conv --cvm-offset 2", "has 3 counters"),
        ("--cvm pcoc --cvm-offset 3", "at least 4"),
        ("--cvm pcoc", "at least 7 values, and those of 'x' have 3"),
    ],
)
def test_wrong_flags(on_cpu, flags, cause):
    assert cause in on_cpu.refuses(2, {"x": [[[1.0, 2.0, 3.0]]]}, "-c", "x", *flags.split())


@pytest.mark.parametrize(
    ("first", "flags", "warning"),
    [
        (-3.0, "--cvm keep", "logarithms of --cvm for 'x' are NaN or infinite"),
        (-1.0, "--cvm show --concat all", "logarithms of --cvm for 'x' are NaN or infinite"),
        (3.0, "--cvm keep --cvm-filter 0.2,1,96", "nothing was pooled from 'x'"),
        (3.0, "--cvm keep --empty nan", None),
        (-3.0, "--cvm drop", None),
    ],
)
def test_results_that_look_like_a_mistake(on_device, first, flags, warning):
    on_device.pool({"x": [[[first, 2.0, 3.0]], []]}, "-c", "x", *flags.split())
    assert warning in on_device.stderr if warning else "Warning" not in on_device.stderr


def test_a_glob_leaves_the_label_out_of_the_features(on_cpu):
    Path("rows.txt").write_text("1:click 5:a 6:b\n0:click 7:b\n")
    flags = ("--label-slot", "click", "-c", "*")
    on_cpu.ok("rows.txt", "-o", "found.parquet", "--format", "value:slot", *flags)
    assert pq.read_table("found.parquet").to_pydict() == {"label": [1, 0], "a_sum": [5, 0], "b_sum": [6, 7]}
    assert on_cpu.run("pool", "rows.txt", "-o", "swapped.parquet", "--format", "slot:value", *flags) == 1
    assert "in the same order as the file" in on_cpu.stderr
