"""Lists in structs and structs in lists can be read, including those in Apache Parquet's test files."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.files import data_kept_outside, save, vectors

# For each column: what its entries are, or why it is refused.
APACHE = {
    "list_columns": {"int64_list": "ids", "utf8_list": "ids"},
    "null_list": {"emptylist": "ids"},
    "nested_lists.snappy": {"a": "cannot be pooled"},
    "old_list_structure": {"a": "vectors"},
    "repeated_primitive_no_list": dict.fromkeys(
        [
            "Int32_list",
            "String_list",
            "group_of_lists.Int32_list_in_group",
            "group_of_lists.String_list_in_group",
        ],
        "ids",
    ),
    "repeated_no_annotation": {
        "phoneNumbers.phone": "Name one of its fields",
        "phoneNumbers.phone.number": "ids",
        "phoneNumbers.phone.kind": "ids",
    },
    "nullable.impala": {
        "int_array": "ids",
        "int_array_Array": "row 1: a vector has 4 values",
        "int_Map_Array": "cannot be pooled",
        "nested_struct.b": "ids",
        "nested_struct.C.d": "Name one of its fields",
        "nested_struct.C.d.E": "row 0: a vector has 1 values",
    },
    "nonnullable.impala": {
        "Int_Array": "ids",
        "int_array_array": "row 0: a vector has 0 values",
        "int_map_array": "cannot be pooled",
        "nested_Struct.B": "ids",
        "nested_Struct.c.D": "Name one of its fields",
        "nested_Struct.c.D.e": "vectors",
    },
    "datapage_v2.snappy": {"e": "ids"},
    "map_no_value": {"my_map_no_v": "ids", "my_list": "ids"},
    "float16_nonzeros_and_nans": {"x": "numbers"},
    "float16_zeros_and_nans": {"x": "numbers"},
}


def picked(value, path):
    if isinstance(value, list):
        return [picked(entry, path) for entry in value]
    return picked(value[path[0]], path[1:]) if path and value is not None else value


@pytest.mark.parametrize(("file", "column"), [(file, column) for file in APACHE for column in APACHE[file]])
def test_apache_parquets_files(cli, file, column):
    path, kind = data_kept_outside("parquet-testing") / f"{file}.parquet", APACHE[file][column]
    if kind not in ("ids", "vectors", "numbers"):
        message = cli.refuses(1, path, "-c", column)
        assert repr(column) in message
        assert kind in message
        return
    source = pq.ParquetFile(path).read()
    rows = picked(source.to_pylist(), column.split("."))
    rows = [
        [entry for entry in (row if isinstance(row, list) else [row]) if entry is not None] for row in rows
    ]
    keys = sorted({entry for row in rows for entry in row} or [0]) if kind == "ids" else [0]
    if not isinstance(keys[0], str):
        out = cli.pool(path, "-c", column, "--dtype", "float64")
        np.testing.assert_array_equal(out[f"{column}_sum"].to_pylist(), [np.sum(row, axis=0) for row in rows])
        assert all(
            str(out[name].to_pylist()) == str(source[name].to_pylist()) for name in out.column_names[:-1]
        )
    if kind == "ids":
        table = save("table.parquet", {"key": keys, "v": vectors(np.eye(len(keys)))})
        out = cli.pool(path, "-c", column, "--table", table, "--key", "key")
        assert out[f"{column}_sum"].to_pylist() == [[row.count(key) for key in keys] for row in rows]


EVENTS = [
    [{"id": 1, "w": 2.0}, None, {"id": 0, "w": 0.5}],
    None,
    [],
    [{"id": None, "w": 1.0}, {"id": 1, "w": 1.0}],
]
EVENT = pa.struct({"id": pa.int32(), "w": pa.float32()})


@pytest.mark.parametrize("layout", [pa.list_, pa.large_list, pa.list_view, pa.large_list_view])
def test_fields_of_a_list_of_structs(cli, layout):
    np.save("table.npy", np.eye(2))
    rows = save("rows.arrow", {"n": [1, 2, 3, 4], "h": pa.array(EVENTS, layout(EVENT))}, max_chunksize=3)
    out = cli.pool(rows, "-c", "h.id", "--weights", "h.w", "--table", "table.npy")
    assert out.to_pydict() == {"n": [1, 2, 3, 4], "h.id_sum": [[0.5, 2], [0, 0], [0, 0], [0, 1]]}
    out = cli.output("embed", rows, "-c", "h.id", "--table", "table.npy")
    assert out["h.id_emb"].to_pylist() == [[[0, 1], [0, 0], [1, 0]], [], [], [[0, 0], [0, 1]]]
    assert "as in 'h.FIELD': 'id', 'w'" in cli.refuses(1, rows, "-c", "h", "--table", "table.npy")


def test_a_map_of_ids_to_weights(on_cpu):
    np.save("table.npy", np.eye(2))
    rows = {"m": pa.array([[(1, 2.0), (0, 0.5)], None], pa.map_(pa.int64(), pa.float32()))}
    out = on_cpu.pool(rows, "-c", "m.key", "--weights", "m.value", "--table", "table.npy")
    assert out.to_pydict() == {"m.key_sum": [[0.5, 2], [0, 0]]}
