"""Four other implementations read back the Parquet files that seqfeat writes."""

import os
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqfeat.data.layout import Layout, ResultColumn
from seqfeat.data.ragged import Ragged
from seqfeat.errors import SeqfeatError
from seqfeat.parquet import kept_pages, thrift
from seqfeat.parquet import result_pages as pages
from seqfeat.parquet import writer as parquet
from seqfeat.storage.appender import MAX_BUFFERS
from tests.support.files import save


def with_pyarrow(path):
    table = pq.read_table(path)
    table.validate(full=True)
    return table


def with_pandas(path):
    return pa.Table.from_pandas(pytest.importorskip("pandas").read_parquet(path, dtype_backend="pyarrow"))


def with_polars(path):
    return pytest.importorskip("polars").read_parquet(path).to_arrow()


def with_duckdb(path):
    return pa.table(pytest.importorskip("duckdb").connect().read_parquet(str(path)))


@pytest.fixture(params=[with_pyarrow, with_pandas, with_polars, with_duckdb])
def read(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.parquet"


def write(path, results, chunks, kept=(), compression="none"):
    """`chunks` holds a table of kept columns and a list of arrays for each row group."""
    encoder = parquet.ParquetEncoder(Layout(tuple(kept), tuple(results)), compression)
    with path.open("wb") as file:
        writer = encoder.writer(file)
        for chunk in chunks:
            writer.append(encoder.encode(*chunk))
        writer.finish()


def write_dense(path, values, cuts=(), **options):
    column = ResultColumn("v", values.dtype.name, values.shape[1] if values.ndim == 2 else None)
    write(path, [column], [(pa.table({}), [piece]) for piece in np.split(values, cuts)], **options)


def assert_dense(column, values):
    column = column.combine_chunks()
    if values.ndim == 2:
        assert set(column.value_lengths().to_pylist()) == {values.shape[1]}
        column = column.flatten()
    assert column.null_count == 0
    np.testing.assert_array_equal(column.to_numpy(), values.ravel())


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_full_pages_and_a_short_last_one(path, read, dtype, compression, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 4000)
    for shape in [(), (1,), (2,), (7,), (8,), (32,), (33,), (129,), (1433,)]:
        values = (
            np.random.default_rng(0).standard_normal((2203 if shape < (33,) else 41, *shape)).astype(dtype)
        )
        write_dense(path, values, cuts=[1, 30], compression=compression)
        assert_dense(read(path)["v"], values)
    codec = pq.read_metadata(path).row_group(0).column(0).compression
    assert codec == compression.upper().replace("NONE", "UNCOMPRESSED")


@pytest.mark.parametrize("compression", ["none", "zstd"])
@pytest.mark.parametrize("width", [None, 1, 2, 64, 65, 9000])
def test_lists_across_pages(path, read, width, compression, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 300)
    groups = [[0, 0], [0, 3, 1, 0, 0, 2, 0], [1] * 20, [63, 64, 65, 0, 9000] if (width or 1) < 3 else [4]]
    chunks, expected = [], []
    for lengths in groups:
        offsets = np.cumsum([0, *lengths])
        values = np.random.default_rng(0).standard_normal((offsets[-1], width or 1), np.float32)
        chunks.append((pa.table({}), [Ragged(offsets, values)]))
        expected += [row.tolist() for row in np.split(values if width else values[:, 0], offsets[1:-1])]
    write(path, [ResultColumn("v", "float32", width, is_list=True)], chunks, compression=compression)
    assert read(path)["v"].to_pylist() == expected


def test_a_list_too_large_for_a_page(on_cpu, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 40)
    monkeypatch.setattr(pages, "MAX_PAGE_BYTES", 200)
    rows, flags = {"x": [[1.0], [1.0] * 60, [1.0]]}, ("--x", "x", "--y", "x", "--op", "add")
    assert "rows.parquet, row 1: 'x_add_x' takes 2 GB" in on_cpu.refuses(1, rows, *flags, command="arith")


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_vectors(path, read, dtype):
    values = np.iinfo(dtype).max - np.arange(30, dtype=dtype).reshape(-1, 3)
    write_dense(path, values)
    assert_dense(read(path)["v"], values)


def test_pages_of_the_real_size(path, read):
    values = np.random.default_rng(0).standard_normal((2 * 8192 + 5, 32), np.float32)
    write_dense(path, values)
    assert_dense(read(path)["v"], values)


def test_more_buffers_than_writev_takes(path, read, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 8)
    values = np.arange(2 * 3 * MAX_BUFFERS, dtype=np.float32).reshape(-1, 2)
    write_dense(path, values)
    assert_dense(read(path)["v"], values)


@pytest.mark.parametrize("most", [1, 4, 1000])
def test_writev_that_writes_less_than_asked(path, read, monkeypatch, most):
    monkeypatch.setattr(os, "writev", lambda file, buffers: os.write(file, b"".join(buffers)[:most]))
    values = np.arange(900, dtype=np.float32).reshape(-1, 3)
    write_dense(path, values, cuts=[100])
    assert_dense(read(path)["v"], values)


def test_more_rows_than_pyarrow_puts_in_a_row_group(path, read):
    ids = np.arange(2**20 + 10)
    kept = pa.table({"id": ids})
    write(path, [ResultColumn("v", "int64")], [(kept, [-ids])], kept.schema)
    assert pq.read_metadata(path).num_row_groups == 1
    assert_dense(read(path)["id"], ids)
    assert_dense(read(path)["v"], -ids)


KEPT = pa.table(
    {
        "big": pa.array([2**53 + 1, None, -(2**63), 4] * 10),
        "sign": pa.array([2**64 - 1, 0, None, 2**63] * 10, pa.uint64()),
        "text": ["007", None, "", "naïve"] * 10,
        "coded": pa.array(["a", "b", None, "a"] * 10).dictionary_encode(),
        "flag": [True, None, False, True] * 10,
        "day": [date(2024, 2, 29), None, date(1969, 12, 31), date(2000, 1, 1)] * 10,
        "time": pa.array([datetime(2024, 5, 6, 7, 8, 9, 123000), None] * 20, pa.timestamp("ms")),
        "price": pa.array([Decimal("1.25"), None, Decimal("-99999.99"), Decimal(0)] * 10),
        "tags": [["a", None], [], None, ["b"]] * 10,
        "user": [{"age": 1, "seen": [2]}, None, {"age": None, "seen": []}, {"age": 3, "seen": None}] * 10,
        "a.b c": list(range(40)),
    }
)


def write_kept(path):
    values = np.arange(80, dtype=np.float32).reshape(-1, 2)
    chunks = [(KEPT.slice(start, 2), [values[start : start + 2]]) for start in range(0, 40, 2)]
    write(path, [ResultColumn("résultat", "float32", 2)], chunks, KEPT.schema)
    return values


def test_kept_columns_survive_the_splice(path, read):
    values = write_kept(path)
    out = read(path)
    assert out.column_names == [*KEPT.column_names, "résultat"]
    assert out.select(KEPT.column_names).to_pydict() == KEPT.to_pydict()
    assert_dense(out["résultat"], values)


def integers_of_every_kind(rows):
    """Narrow ranges at both ends of each type, values that never repeat, and columns for pyarrow between."""
    rng, columns = np.random.default_rng(0), {}
    for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"):
        lowest, highest = np.iinfo(name).min, np.iinfo(name).max
        for count in (1, 2, 3, 256, 257):
            low = rng.integers(min(count, highest), size=rows).astype(name)
            columns |= {f"{name} low {count}": lowest + low, f"{name} high {count}": highest - low}
        columns[f"{name} any"] = rng.integers(lowest, highest, rows, name, endpoint=True)
        columns[f"{name} nested"] = [{"a": [row % 3], "b": "x"} for row in range(rows)]
    ticks = np.arange(rows) - 5
    columns |= {unit: pa.array(ticks, pa.timestamp(unit)) for unit in ("ms", "us")}
    columns |= {"day": pa.array((ticks % 9 - 4).astype(np.int32), pa.date32()), "few": ticks % 3 << 40}
    return pa.table(columns)


@pytest.mark.parametrize("is_nullable", [True, False])
def test_kept_integers(path, read, is_nullable, monkeypatch):
    monkeypatch.setattr(kept_pages, "MANY_ROWS", 1)
    monkeypatch.setattr(kept_pages, "PAGE_ROWS", 999)
    kept = integers_of_every_kind(2503).slice(3)
    kept = kept.cast(pa.schema([field.with_nullable(is_nullable) for field in kept.schema]))
    in_pieces = pa.concat_tables([kept[:7], kept[7:]])
    write(
        path,
        [ResultColumn("v", "int64")],
        [(each, [np.arange(2500)]) for each in (kept, in_pieces)],
        kept.schema,
    )
    assert read(path).select(kept.column_names).to_pydict() == pa.concat_tables([kept, kept]).to_pydict()

    pq.write_table(kept, theirs := path.with_name("theirs.parquet"))
    ours, theirs = pq.read_metadata(path).row_group(1), pq.read_metadata(theirs).row_group(0)
    for own, other in ((ours.column(place), theirs.column(place)) for place in range(theirs.num_columns)):
        assert own.statistics.to_dict() == other.statistics.to_dict(), own.path_in_schema
        assert (own.physical_type, own.num_values) == (other.physical_type, other.num_values)


def test_the_footer(path):
    write_kept(path)
    file = pq.ParquetFile(path)
    assert file.read().select(KEPT.column_names).equals(KEPT)
    result = file.schema.column(len(file.schema) - 1)
    assert (result.max_definition_level, result.max_repetition_level) == (1, 1)  # both `required`
    position = 4
    for group in map(file.metadata.row_group, range(20)):
        for chunk in map(group.column, range(group.num_columns)):
            assert not chunk.has_offset_index
            assert not chunk.has_column_index
            assert not chunk.bloom_filter_offset
            assert (chunk.dictionary_page_offset or chunk.data_page_offset) == position
            position += chunk.total_compressed_size
    assert position + file.metadata.serialized_size + 8 == path.stat().st_size
    statistics = file.metadata.row_group(3).column(file.schema.names.index("a.b c")).statistics
    assert (statistics.min, statistics.max) == (6, 7)
    assert pq.read_table(path, filters=[("big", "=", 4)]).num_rows == 10


def test_no_rows(path, read):
    write(path, [ResultColumn("v", "float32", 3)], [], [pa.field("id", pa.int64())])
    assert (read(path).column_names, read(path).num_rows) == (["id", "v"], 0)


MOMENT = datetime(2024, 5, 6, 7, 8, 9)
MILLISECONDS = pa.table({"time": pa.array([MOMENT], pa.timestamp("ms"))})
MICROSECONDS = pa.table({"time": pa.array([MOMENT], pa.timestamp("us"))})


def test_a_chunk_in_milliseconds_under_a_footer_in_microseconds(path, read):
    chunks = [(kept, [np.zeros(1, np.int64)]) for kept in (MICROSECONDS, MILLISECONDS)]
    write(path, [ResultColumn("v", "int64")], chunks, MICROSECONDS.schema)
    assert read(path)["time"].to_pylist() == [MOMENT, MOMENT]


def test_pages_that_the_footer_does_not_describe_are_refused():
    encoder = parquet.ParquetEncoder(
        Layout(tuple(MICROSECONDS.schema), (ResultColumn("v", "int64"),)), "none"
    )
    encoder._kept_schema = MILLISECONDS.schema
    with pytest.raises(SeqfeatError, match="differently from the output's schema"):
        encoder.encode(MILLISECONDS, [np.zeros(1, np.int64)])


@pytest.mark.parametrize("values", [np.zeros((2, 3)), np.zeros((2, 4), np.float32)])
def test_values_that_the_footer_does_not_describe_are_refused(path, values):
    with pytest.raises(TypeError):
        write(path, [ResultColumn("v", "float32", 3)], [(pa.table({}), [values])])


def test_through_the_command_line_with_parts_in_different_units(on_cpu, read):
    for number, times in enumerate([MILLISECONDS, MICROSECONDS, MILLISECONDS]):
        save(f"in/{number}.parquet", times.append_column("x", pa.array([[[number, 0.5]]])))
    on_cpu.pool("in", "-c", "x", "--count")
    expected = [{"time": MOMENT, "x_sum": [number, 0.5], "x_count": 1} for number in range(3)]
    assert read("out.parquet").to_pylist() == expected


def test_pandas_metadata_is_not_inherited(on_cpu):
    pandas = pytest.importorskip("pandas")
    lists = pandas.Series([[1.0, 2.0]], dtype=pandas.ArrowDtype(pa.list_(pa.float64())))
    pandas.DataFrame({"id": [7], "x": lists}).set_index("id").to_parquet("rows.parquet")
    on_cpu.pool("rows.parquet", "-c", "x")
    assert pandas.read_parquet("out.parquet").to_dict("list") == {"id": [7], "x_sum": [3.0]}


def test_int96_times_become_microseconds_in_utc(on_cpu):
    far = datetime(9999, 12, 31)  # beyond nanoseconds
    rows = {"time": [far], "visits": [[{"at": MOMENT}]], "x": [1.0]}
    save("spark.parquet", rows, use_deprecated_int96_timestamps=True, store_schema=False)
    out = on_cpu.pool("spark.parquet", "-c", "x")
    assert out["time"].type == pa.timestamp("us", "UTC")
    assert out["time"].to_pylist() == [far.replace(tzinfo=UTC)]
    assert out["visits"].to_pylist() == [[{"at": MOMENT.replace(tzinfo=UTC)}]]


def test_thrift_round_trips_pyarrows_footer(path):
    pq.write_table(
        KEPT, path, row_group_size=2, write_page_index=True, sorting_columns=[pq.SortingColumn(10)]
    )
    footer = path.read_bytes()[-8 - pq.read_metadata(path).serialized_size : -8]
    assert thrift.encode(thrift.decode(footer)) == footer


def test_thrift_long_field_ids_and_negative_numbers():
    struct = {1: (thrift.I32, -1), 40: (thrift.I64, -(2**63))}
    assert thrift.encode(struct) == bytes.fromhex("1501" + "0650" + "ff" * 9 + "01" + "00")
    assert thrift.decode(thrift.encode(struct)) == struct


def test_kept_columns_that_vary_get_no_dictionary(on_cpu):
    rows = np.arange(40_000)
    kept = {
        "t": pa.array(rows, pa.timestamp("us")),
        "few": rows % 7,
        "word": pa.array(rows % 7).cast(pa.string()),
    }
    assert on_cpu.pool({**kept, "x": [[1.0]] * len(rows)}, "-c", "x").select(list(kept)) == pa.table(kept)
    group = pq.read_metadata("out.parquet").row_group(0)
    assert [group.column(place).has_dictionary_page for place in range(3)] == [False, True, True]


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd"])
@pytest.mark.parametrize("damaged", ["kept", "x_add_x.list.element"])
def test_checksums_show_damage(on_cpu, compression, damaged):
    rows = {"kept": np.arange(300), "x": [[float(row), 1] for row in range(300)]}
    flags = ("--x", "x", "--y", "x", "--op", "add", "--compression", compression)
    plain = on_cpu.output("arith", rows, *flags)
    on_cpu.output("arith", rows, *flags, "--checksums")
    assert pq.read_table("out.parquet", page_checksum_verification=True) == plain
    (chunk,) = (
        each
        for each in pq.read_metadata("out.parquet").to_dict()["row_groups"][0]["columns"]
        if each["path_in_schema"] == damaged
    )
    data = bytearray(Path("out.parquet").read_bytes())
    data[
        (chunk["dictionary_page_offset"] or chunk["data_page_offset"]) + chunk["total_compressed_size"] - 1
    ] ^= 1
    with pytest.raises(OSError, match="CRC"):
        pq.read_table(pa.BufferReader(bytes(data)), page_checksum_verification=True)


def test_checksums_of_dense_results_and_other_formats(on_cpu):
    out = on_cpu.pool({"x": [[1.0, 2.0]] * 300_000}, "-c", "x", "--count", "--checksums")
    assert pq.read_table("out.parquet", page_checksum_verification=True) == out
    assert "needs a Parquet output" in on_cpu.refuses(
        2, "rows.parquet", "-c", "x", "--checksums", output="x.npy"
    )
