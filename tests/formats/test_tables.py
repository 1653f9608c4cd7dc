"""Tables are read as NumPy, gensim, Spark ML and spreadsheets save them."""

import gzip
import io
import pickle
import shlex
import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import seqfeat
from tests.support.decoders import each_decoder
from tests.support.files import save, write
from tests.support.tables import SUMS, VALUES, refusal, sums, vectors

WORDS = {"x": [["a", "c"], ["b"]]}


def word2vec(words, values=VALUES, end=b""):
    records = (
        word + b" " + row.astype("<f4").tobytes() + end for word, row in zip(words, values, strict=True)
    )
    return b"%d %d\n" % values.shape + b"".join(records)


@each_decoder
@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("3,-4\n0,0\n0.5,1.5\n", []),
        ("3;-4\n0;0\n0,5;1,5\n;\n", []),
        ("3\t-4\n0\t0\n0,5\t1,5\n", []),
        ("# by numpy\n# 1 2\n 3.  -4.\n 0.   0.\n 0.5  1.5\n", []),
        ("# a,b\n3,-4\n0,0\n0.5,1.5\n", ["--vector", "?"]),
        ("0,1\n3.0,-4.0\n0.0,0.0\n0.5,1.5\n", ["--vector", "*"]),
        ("0,1\n3,-4\n0,0\n0.5,1.5\n", ["--vector", "*", "--table-header", "yes"]),
        ("0,1\n3,-4\n0,0\n0.5,1.5\n", ["--vector", "0", "--vector", "1"]),
        (",0,1\n0,3,-4\n1,0,0\n2,0.5,1.5\n", ["--vector", "*"]),
        (",0,1\n2,0.5,1.5\n1,0,0\n0,3,-4\n", ["--vector", "*", "--key", "__index_level_0__"]),
        ("# a b\n3 -4\n0 0\n0.5 1.5\n", ["--vector", "a", "--vector", "b"]),
        ('"V1" "V2"\n"2" 0.5 1.5\n"1" 0 0\n"0" 3 -4\n', ["--vector", "*", "--key", "__index_level_0__"]),
        ("2 0.5 1.5\n1 0 0\n0 3 -4\n", ["--key", "column0"]),
        ("2.0,0.5,1.5,x\n1.0,0,0,y\n0.0,3,-4,z\n", ["--key", "column0"]),
        ("id,score,v\n2,0.1,0.5 1.5\n1,0.2,0 0\n0,0.3,3 -4\n", ["--key", "id"]),
        ('v\n"3.0,-4"\n"0,0"\n"0.5,1.5"\n', []),
        ('{"id": 2, "v": [0.5, 1.5]}\n{"id": 1, "v": [0, 0]}\n{"id": 0, "v": [3, -4]}', ["--key", "id"]),
        ("4 2\n</s> 9 9 \n2 0.5 1.5 \n1 0 0 \n0 3 -4 \n", []),
    ],
)
def test_text_with_integer_ids(on_cpu, any_blocks, text, flags):
    assert sums(on_cpu, write("table", text), *flags).tolist() == SUMS
    assert on_cpu.report["warnings"] == []


@pytest.mark.parametrize(
    "data",
    [
        "c,0.5,1.5\nb,0,0\na,3,-4\n",
        "c\t0.5 1.5\nb\t0 0\na\t3 -4\n",
        '" 9 9\n# 9 9\n, 9 9\n. . . 9 9\nc 0.5 1.5\nb 0 0\na 3 -4\n',
        "New York 9 9\nc 0.5 1.5\nb 0 0\na 3 -4\n",
        "\ufeff3 2\r\nc\t0.5 1.5\r\nb\t0 0\r\na\t3 -4\r\n",
        word2vec([b"a", b"b", b"c"], end=b"\n"),
        word2vec([b"a", b"b", b"c", b"cut\xc3"], np.vstack([VALUES, np.frombuffer(b"\n \n     ", "f4")])),
    ],
)
def test_words_are_keys_without_being_named(on_cpu, any_blocks, data):
    assert sums(on_cpu, write("table", data), rows=WORDS).tolist() == SUMS
    assert "has keys" in refusal(on_cpu, 2, "table", "--start-index", 1, rows=WORDS)


@pytest.mark.parametrize(
    "keys", [["007", "7", "null"], ["1.10", "1.1", "1e3"], ["NA", "nan", "None"], ["True", "true", "FALSE"]]
)
@pytest.mark.parametrize("form", ["csv", "word2vec"])
def test_keys_stay_text(on_cpu, keys, form):
    head, mark = ("word,a,b\n", ",") if form == "csv" else ("3 2\n", " ")
    write(
        "table",
        head
        + "".join(mark.join([key, *map(str, row)]) + "\n" for key, row in zip(keys, VALUES, strict=True)),
    )
    flags = ("--key", "word", "--vector", "?" if form == "csv" else "vector", "--unknown", "error")
    assert sums(on_cpu, "table", *flags, rows={"x": [keys[::2], keys[1:2]]}).tolist() == SUMS
    write("edges.csv", f"src,dst\n{keys[0]},{keys[1]}\n")
    out = on_cpu.output("graph", "table", *flags, "--edges", "edges.csv")
    assert out.columns[0].to_pylist() == keys
    assert out.columns[1].to_pylist() == [[0, 0], [3, -4], [0, 0]]


def test_words_that_are_numbers_match_strings_too(cli):
    write("table", "3 2\n0 3 -4\n1 0 0\n2 0.5 1.5\n")
    rows = {"x": [["0", "2", "02", "3", "a", "9" * 20, "-1"], ["1"]]}
    assert sums(cli, "table", "--padding-idx", 3, rows=rows).tolist() == SUMS
    assert cli.counts() == (7, 4, 0)
    assert "id '02' is not in table" in refusal(cli, 1, "table", "--unknown", "error", rows=rows)
    out = cli.output("graph", "table", "--edges", save("e.parquet", {"a": ["0"], "b": ["2"]}))
    assert out.to_pydict() == {"word": [0, 1, 2], "vector_sum_hop1": [[0, 0], [0, 0], [3, -4]]}


@each_decoder
@pytest.mark.parametrize(("form", "flags"), [("%.18e", []), ("%g", ["--key", "none"])])
def test_ids_that_were_taken_for_a_dimension_draw_a_warning(on_cpu, form, flags):
    np.savetxt("table", np.column_stack([[2, 0, 1], VALUES]), form)
    sums(on_cpu, "table", *flags)
    assert "pass --key column0" in on_cpu.stderr


def test_the_first_words_of_glove_are_no_comments(on_cpu):
    write("table", "# 3 -4\n% 0 0\nc 0.5 1.5\n")
    assert sums(on_cpu, "table", rows={"x": [["#", "c"], ["%"]]}).tolist() == SUMS


def test_numbers_in_text_are_floats_even_if_whole(on_cpu):
    write("edges", "0 1\n2 1\n")
    out = on_cpu.output("graph", write("nodes", "1,0\n1,0\n0,1\n"), "--edges", "edges", "--reduce", "mean")
    assert out.to_pydict() == {"x_mean_hop1": [[0, 0], [0.5, 0.5], [0, 0]]}


@each_decoder
@pytest.mark.parametrize(
    ("status", "data", "flags", "cause"),
    [
        (2, "2,0.5\n1,0.5\n0,0.5\n", [], "Pass --key column0 to look ids up in one, or --key none"),
        (2, "0,1,2\n3,4,5\n", [], "may be a header or data. Pass --table-header yes or --table-header no"),
        (2, "id,a,b\n0,1,0.5\n", ["--key", "id"], "could take its vectors from 'a', 'b'"),
        (2, "id,a,b\n1,0.5,1\n0,0.5,1\n", ["--vector", "*"], "Pass --key id"),
        (2, '"","a","b"\n"1",0.5,1\n"2",0.5,1\n', ["--vector", "*"], "Pass --key __index_level_0__"),
        (2, "1,2\n0.5,1.25\n", [], "may be a header or data"),
        (1, ",\n0.5,1\n0.5,3\n", [], "row 0: a table's keys and vectors may not be null"),
        (1, "a 1.5 2\nb 1.5 2c 1.5 2\n", [], "row 1: the vector of 'b' has 4 values"),
        (2, ",0,1\n1,3,4\n0,5,6\n", ["--vector", "?"], "--key __index_level_0__"),
        (1, "0.5,1\n0.5,x\n0.5,3\n", [], "column 'column1', row 1: 'x' is not a number"),
        (1, "0.5,1\n,\n0.5,3\n", [], "row 1: a table's keys and vectors may not be null"),
        (1, "0.5,1\n0.5\n0.5,3\n", [], "row 1: the line '0.5' has 1 cells"),
        (1, "v\n[1 2]\n[1 2 3]\n", [], "column 'v', row 1: a vector has 3 values"),
        (1, "v\n[1 ... 2]\n", [], "cut short with '...'"),
        (
            1,
            "id,v\n1,0.5\n1.23457E+11,0.5\n",
            ["--key", "id"],
            "row 1: id '1.23457E+11' may have been rounded",
        ),
        (1, "3 2\na 1 2\nb 1 2\n", [], "declares 3 vectors, and it holds 2"),
        (1, "2 3\n0 1 2\n1 1 2\n", [], "row 0: the vector of '0' has 2 values, but the width is 3"),
        (1, "a 1 2\nb 1 2 3\n", [], "row 1: the vector of 'b' has 3 values, but the width is 2"),
        (1, "a 1 2\nb 1\n", [], "row 1: the vector of 'b' has 1 values"),
        (1, "a 1 2\nb 1 x\n", [], "row 1: 'x' is not a number"),
        (1, "a 1 2\na 1 2\n", [], "key 'a' is also in row 0"),
        (1, word2vec([b"a", b"b", b"c"])[:-1], [], "does not hold the 3 vectors of 2"),
        (1, word2vec([b"a", b"b", b"c"]) + b"d", [], "does not hold the 3 vectors of 2"),
        (1, b"\xba\x16\x4f\x2f\x0c\0\0\0", [], "is a fastText model. Give the .vec file"),
        (1, "version https://git-lfs.github.com/spec/v1\n", [], "is a Git LFS pointer"),
        (1, gzip.compress(b"\x93NUMPY\x01\0", mtime=0), [], "is .npy inside gzip. Decompress it"),
    ],
)
def test_bad_and_ambiguous_tables(on_cpu, status, data, flags, cause):
    assert cause in refusal(on_cpu, status, write("table", data), *flags)


@pytest.mark.parametrize(
    "type_", [pa.float32(), pa.float64(), pa.decimal128(38, 0), pa.decimal256(40, 2)], ids=str
)
def test_keys_and_ids_that_are_whole_floats_or_decimals(cli, type_):
    keys = [2**64 - 1, 2**53 + 1, 2**53] if pa.types.is_decimal(type_) else [2**24 - 1, -5, 0]
    make = Decimal if pa.types.is_decimal(type_) else float
    save("table.parquet", {"id": pa.array(map(make, keys), type_), "v": vectors()})
    rows = {"x": pa.array([[make(keys[0]), None, make(keys[2])], [make(keys[1])]], pa.list_(type_))}
    assert sums(cli, "table.parquet", "--key", "id", "--unknown", "error", rows=rows).tolist() == SUMS
    rows = {"x": rows["x"].take([1]), "g": [[[1.0, 2.0]]]}
    grads = cli.output(
        "embed-grad", rows, "-c", "x", "--grad", "g", "--table", "table.parquet", "--key", "id"
    )
    assert grads.to_pydict() == {"id": keys, "grad": [[0, 0], [1, 2], [0, 0]]}


@each_decoder
@pytest.mark.parametrize(
    ("id_", "type_", "cause"),
    [
        (2.0**53, pa.float64(), "id 9007199254740992 (float64) may have been rounded"),
        (2.0**24, pa.float32(), "id 16777216 (float32) may have been rounded"),
        (np.inf, pa.float64(), "id inf is not a whole number"),
        (Decimal("1.5"), pa.decimal128(9, 1), "id 1.5 is not a whole number"),
        (Decimal(2**64), pa.decimal128(38, 0), f"id {2**64} does not fit in 64 bits"),
        (Decimal(10**39), pa.decimal256(40, 0), f"id {10**39} does not fit in 64 bits"),
    ],
)
def test_ids_that_are_not_exact(on_cpu, id_, type_, cause):
    np.save("table.npy", VALUES)
    rows = {"x": pa.array([[], [None], [None, id_]], pa.list_(type_))}
    assert f"rows.parquet, column 'x', row 2: {cause}" in refusal(on_cpu, 1, "table.npy", rows=rows)


@each_decoder
def test_nan_is_a_missing_id(on_cpu):
    np.save("table.npy", VALUES)
    assert sums(on_cpu, "table.npy", rows={"x": [[0, np.nan, 2], [1]]}).tolist() == SUMS
    assert on_cpu.counts() == (3, 0, 0)


@each_decoder
def test_npz(on_cpu):
    np.savez("t.npz", v=np.asfortranarray(VALUES), ids=[2.0, 1.0, 0.0], names=np.array(list("abc"), object))
    assert sums(on_cpu, "t.npz", "--key", "ids", rows={"x": [[2, 0], [1]]}).tolist() == SUMS
    assert "'names'" in refusal(on_cpu, 2, "t.npz")
    assert "never unpickled. Save them with .astype(str)" in refusal(on_cpu, 1, "t.npz", "--key", "names")
    write("t.npz", Path("t.npz").read_bytes().replace(np.float32(1.5).tobytes(), np.float32(2.5).tobytes()))
    assert "CRC" in refusal(on_cpu, 1, "t.npz", "--key", "ids")
    np.savez("t.npz", data=[1.0], indices=[0], indptr=[0, 1], shape=[1, 1], format=b"csr")
    assert "sparse matrix" in refusal(on_cpu, 1, "t.npz")


SPARK_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


@each_decoder
def test_spark_vectors_dense_and_sparse_together(on_cpu):
    column = pa.array([(1, None, None, [3, -4]), (0, 2, [], []), (0, 2, [0, 1], [0.5, 1.5])], SPARK_VECTOR)
    assert sums(on_cpu, save("table.parquet", {"features": column})).tolist() == SUMS
    lists = pa.ListArray.from_arrays([0, 2, 3], column.take([0, 2, 1]))
    assert on_cpu.pool({"x": lists}, "-c", "x").to_pydict() == {"x_sum": SUMS}


@pytest.mark.parametrize(
    "vector",
    [
        (0, 2, [2], [1]),
        (0, 2, [-1], [1]),
        (0, 2, [1, 1], [1, 1]),
        (0, 2, [0], []),
        (0, None, [], []),
        (0, 2**31 - 1, [], []),
    ],
)
def test_a_damaged_sparse_vector(on_cpu, vector):
    save("table.parquet", {"v": pa.array([(1, None, None, [1, 2]), vector], SPARK_VECTOR)})
    assert "column 'v', row 1: the sparse vector is damaged" in refusal(on_cpu, 1, "table.parquet")


class LeavesAMark:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def as_torch_saves(data):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", data)
        archive.writestr("model/version", "3")
    return sink.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        *(pickle.dumps(LeavesAMark(), protocol) for protocol in (0, 2, 5)),
        gzip.compress(pickle.dumps(LeavesAMark())),
        as_torch_saves(pickle.dumps(LeavesAMark())),
    ],
    ids=["protocol 0", "protocol 2", "protocol 5", "gzip", "torch"],
)
def test_a_pickle_is_never_loaded(on_cpu, data):
    write("t.pkl", data)
    assert "pickle" in refusal(on_cpu, 1, "t.pkl")
    assert "pickle" in on_cpu.refuses(1, "t.pkl", "-c", "x")
    assert "pickle" in on_cpu.refuses(1, {"v": vectors()}, "--edges", "t.pkl", command="graph")
    assert on_cpu.run("inspect", "t.pkl") == 1
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("writer", ["pickle", "numpy", "pandas", "torch"])
def test_the_line_that_converts_a_pickle_works(on_cpu, writer):
    module, name = pytest.importorskip(writer), "my table.npy"
    if writer == "pickle":
        write(name, pickle.dumps(VALUES))
    elif writer == "numpy":
        np.save(name, np.fromiter(VALUES, object))
    elif writer == "pandas":
        module.DataFrame({"v": list(VALUES)}).to_pickle(name)
    else:
        module.save({"items.weight": module.tensor(VALUES).bfloat16(), "step": 3}, name)
    line = refusal(on_cpu, 1, name).splitlines()[-1]
    subprocess.run([sys.executable, *shlex.split(line)[1:]], check=True)
    assert sums(on_cpu, *Path().glob("converted.*")).tolist() == SUMS


def test_a_table_from_text_in_python(on_cpu):
    table = seqfeat.Table.open(write("table", "0,1\n3,-4\n"), table_header="no", key="none")
    assert seqfeat.pool([[0, 1]], table).to_pylist() == [[3, -3]]
