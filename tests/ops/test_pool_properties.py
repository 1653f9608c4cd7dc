"""`pool` agrees with the reference on seeded random inputs."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import reference
from tests.support.decoders import DECODERS, using_decoder
from tests.support.files import save

TABLE_ROWS = 12
# Quarters, so that weighted sums are exact and a cancelled one cannot fail on rounding.
numbers = st.integers(-40, 40).map(lambda number: number / 4)


@st.composite
def weighted_rows(draw, entries):
    """Rows of entries and their weights: some null, some empty, some repeated to span several pieces."""
    row = st.lists(st.tuples(st.none() | entries | entries, numbers), max_size=6)
    rows = draw(st.lists(st.none() | st.tuples(row, st.sampled_from([1, 1, 1, 150])), max_size=10))
    rows = [row and row[0] * row[1] for row in rows]
    return [[row and [pair[side] for pair in row] for row in rows] for side in (0, 1)]


def check(cli, data, rows, weights, type_, vector_of, width, flags, **options):
    options |= {
        "last": data.draw(st.none() | st.integers(1, 5) | st.just(300)),
        "empty": data.draw(st.sampled_from([0.0, -1.5, float("nan")])),
        "weights": data.draw(st.sampled_from([None, weights])),
    }
    flags = [*flags, "--empty", options["empty"], "--memory", data.draw(st.sampled_from(["4KB", "1GB"]))]
    flags += ["--last", options["last"]] if options["last"] else []
    flags += ["--weights", "w"] if options["weights"] else []
    lists = data.draw(st.sampled_from([pa.list_, pa.large_list, pa.list_view]))
    columns = {"x": pa.array(rows, lists(type_)), "w": pa.array(weights, pa.list_(pa.float32()))}
    # A small budget slices the Arrow file's batch.
    path = save(
        "rows.arrow" if lists is pa.list_view or data.draw(st.booleans()) else "rows.parquet", columns
    )

    with using_decoder(data.draw(st.sampled_from(DECODERS))):
        out = cli.pool(path, "-c", "x", *reference.EVERY_REDUCER, "--count", "--drop", "w", *flags)

    expected = reference.pool(rows, vector_of, width, **options)
    reference.assert_matches(out, "x", expected)
    (feature,) = cli.report["features"]
    assert feature["unknown_ids"] == expected["unknown"].sum()
    assert feature["empty_rows"] == (expected["count"] == 0).sum()


def table_values(data):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    return rng.integers(-9, 10, (TABLE_ROWS, data.draw(st.sampled_from([1, 2, 11, 32])))).astype(np.float32)


@settings(max_examples=120)
@given(st.data())
def test_positional_tables(on_device, data):
    values = table_values(data)
    np.save("table.npy", values)
    start, type_ = data.draw(
        st.sampled_from([(0, pa.int64()), (-5, pa.int8()), (70_000, pa.int32()), (2**63 - 6, pa.uint64())])
    )
    rows, weights = data.draw(weighted_rows(st.integers(start - 2, start + TABLE_ROWS + 1)))
    padding, unknown = data.draw(st.none() | st.integers(-1, 3)), data.draw(st.sampled_from(["skip", "zero"]))
    flags = ["--table", "table.npy", "--start-index", start, "--unknown", unknown]
    flags += [] if padding is None else ["--padding-idx", padding]
    vector_of = dict(enumerate(values, start)).get
    options = {"unknown": unknown, "padding": None if padding is None else start + padding}
    check(on_device, data, rows, weights, type_, vector_of, values.shape[1], flags, **options)


KEYS = {
    pa.int64(): st.integers(-(2**63), 2**63 - 1) | st.integers(-3, 3),
    pa.uint64(): st.integers(0, 2**64 - 1) | st.integers(2**64 - 3, 2**64 - 1),
    pa.string(): st.text(max_size=20),
}


@settings(max_examples=120)
@given(st.data())
def test_keyed_tables(on_device, data):
    values, type_ = table_values(data), data.draw(st.sampled_from(list(KEYS)))
    keys = data.draw(st.lists(KEYS[type_], min_size=TABLE_ROWS, max_size=TABLE_ROWS, unique=True))
    vectors = pa.array(values.tolist(), pa.list_(pa.float32()))
    save("table.parquet", {"key": pa.array(keys, type_), "vector": vectors}, row_group_size=5)
    rows, weights = data.draw(weighted_rows(st.sampled_from(keys) | KEYS[type_]))
    padding = None if type_ == pa.string() else data.draw(st.none() | st.sampled_from(keys))
    unknown = data.draw(st.sampled_from(["skip", "zero"]))
    flags = ["--table", "table.parquet", "--key", "key", "--unknown", unknown]
    flags += [] if padding is None else ["--padding-idx", padding]
    vector_of = dict(zip(keys, values, strict=True)).get
    check(
        on_device,
        data,
        rows,
        weights,
        type_,
        vector_of,
        values.shape[1],
        flags,
        unknown=unknown,
        padding=padding,
    )


@settings(max_examples=80)
@given(st.data())
def test_values(on_device, data):
    width = data.draw(st.sampled_from([1, 2, 11]))
    rows, weights = data.draw(weighted_rows(st.lists(numbers, min_size=width, max_size=width)))
    check(on_device, data, rows, weights, pa.list_(pa.float32()), np.array, width, ["--dim", width])


@pytest.mark.parametrize("table_rows", [20, 5000], ids=["tiny table", "larger table"])
def test_bits_do_not_depend_on_chunks_threads_or_parts(cli, table_rows):
    rng = np.random.default_rng(1)
    np.save("table.npy", rng.standard_normal((table_rows, 32), np.float32))
    lengths = np.minimum(rng.lognormal(2.5, 1.5, 3000).astype(int), 5000)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    rows = pa.table(
        {
            "x": pa.ListArray.from_arrays(offsets, rng.integers(0, table_rows + 1, offsets[-1])),
            "w": pa.ListArray.from_arrays(offsets, rng.standard_normal(offsets[-1], np.float32)),
        }
    )
    pq.write_table(rows, "whole.parquet")
    for number in range(12):
        save(f"parts/part-{number}.parquet", rows.slice(250 * number, 250), row_group_size=70)

    outputs = set()
    flags = ("-c", "x", "--table", "table.npy", "--weights", "w", *reference.EVERY_REDUCER)
    for source in ("whole.parquet", "parts"):
        for memory, threads in [("1GB", 1), ("1GB", 7), ("1MB", 1), ("2MB", 3), ("1MB", 16)]:
            cli.ok(source, "-o", "out.npy", "--overwrite", *flags, "--memory", memory, "--threads", threads)
            outputs.add(Path("out.npy").read_bytes())
    assert len(outputs) == 1
    assert np.load("out.npy").shape == (3000, 8 * 32)
