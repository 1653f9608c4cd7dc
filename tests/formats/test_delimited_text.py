"""Rows are read from CSV and similar text, with its dialects, headers, types and lists in cells."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.files import save, write

pytestmark = pytest.mark.usefixtures("any_blocks")

CLEAN = {"id": [1, 2, 3], "x_sum": [3.5, 0, 4]}
WORDS = ["007", "7", "null", "1.10", "1.1", "New York", "it's", 'a "b", c', "é😀", "[CLS]", "..."]


def sums(cli, text, *flags):
    return cli.pool(text.encode(), "-c", "x", *flags)["x_sum"].to_pylist()


def quoted(*cells):
    return "id,x\n" + "".join(
        '{},"{}"\n'.format(row, cell.replace('"', '""')) for row, cell in enumerate(cells)
    )


@pytest.fixture
def numbers(on_cpu):
    """A table in which each id's vector is the id."""
    np.save("table.npy", np.arange(20.0)[:, None])
    return "--table", "table.npy"


@pytest.fixture
def words(on_cpu):
    save("table.parquet", {"word": WORDS, "v": [[float(place)] for place in range(len(WORDS))]})
    return "--table", "table.parquet", "--key", "word"


def looked_up(cli, rows, *flags):
    out = cli.output("embed", rows, "-c", "x", "--unknown", "error", *flags)
    return [np.ravel(row).tolist() for row in out["x_emb"].to_pylist()]


@pytest.mark.parametrize(
    "text",
    [
        'id,x\n1,"[1, 2.5]"\n2,\n3,[4]',
        "id\tx\n1\t[1, 2.5]\n2\t[]\n3\t[4]\n",
        "id|x\n1|[1, 2.5]\n2|NULL\n3|[4]\n",
        'id  x\n 1 "[1  2.5]"\n2\t[] \n3 [4]\n',
        ' id , x \n 1 , "[1, 2.5]" \n   \n2, \n\n3,\t[4]\n\n',
        '"id","x"\r\r\n"1","[1.\n 2.5]"\r\r\n"2",""\r\r\n"3","[4]"\r\r\n',
        "sep=;\nid;x\n1;[1, 2.5]\n2;\n3;[4]\n",
        'Clicks of "May\n\nexported, by, hand\nid;x\n1;[1, 2.5]\n2;\n3;[4]\n',
        "Clicks,,,\n,,,\nid,x,,\n1,[1 2.5],,\n2,,,\n3,[4],,\n",
        "Clicks\nid,x\n1,[1 2.5]\n2,\n3,[4]\n",
        "# made today, by a script\n# id,x\n1,[1 2.5]\n2,\n3,[4]\n",
        "id,x\n1,[1 2.5],\n2,,\n3,[4],\n",
        "id,x,\n1,[1 2.5]\n2,\n3,[4]\n",
        'id,x\n1,"{1, 2.5}"\n2,set()\n3,{4}\n',
        "# one, two\nid,x\n1,[1 2.5]\n2,\n3,[4]\n",
    ],
)
def test_dialects(on_cpu, text):
    assert on_cpu.pool(text.encode(), "-c", "x").to_pydict() == CLEAN
    assert on_cpu.report["warnings"] == []


def zipped(data):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("folder/rows.csv", data)
    return sink.getvalue()


PACKERS = {
    "gzip": gzip.compress,
    "two gzips": lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]),
    "deflate": zlib.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


@pytest.mark.parametrize("packing", PACKERS)
@pytest.mark.parametrize(
    "text",
    [b"id,x\n1,[1 2.5]\n2,\n3,[4]", b'{"id":1,"x":[1,2.5]}\n{"id":2}\n{"id":3,"x":[4]}'],
    ids=["CSV", "JSON"],
)
def test_compressed_text(on_cpu, packing, text):
    packed = PACKERS[packing](text)
    assert on_cpu.pool(packed, "-c", "x").to_pydict() == CLEAN
    assert "rows.txt, which may be damaged or cut short" in on_cpu.refuses(1, packed[:-3], "-c", "x")


@pytest.mark.parametrize(
    ("cells", "type_", "values"),
    [
        (["1", "", "-9007199254740993"], "int64", [1, None, -(2**53) - 1]),
        (["1", "2", str(2**64 - 1)], "uint64", [1, 2, 2**64 - 1]),
        (["1", "2", "2.5e1"], "double", [1, 2, 25]),
        (["TRUE", "false", ""], "bool", [True, False, None]),
        (["", "", ""], "null", [None] * 3),
        *(
            (cells, "string", cells)
            for cells in (
                ["1", "2", "007"],
                ["1.50", "2", "null"],
                ["1", "2", "0x1F"],
                ["1", "-0", "+47"],
                ["-1", "2", str(2**63)],
                ["0.5", "2", str(2**53 + 1)],
                ["1", "2", "1" * 25],
                ["1", "2", "1.23457E+11"],
                ["1", "0", "true"],
                ["2020-01-01", "2020-01-02", "2020-01-03 10:00:00"],
                ["[1]", "[2]", "[REC]"],
            )
        ),
    ],
)
def test_kept_columns_lose_nothing(on_cpu, cells, type_, values):
    kept = on_cpu.pool(("k,x\n" + "".join(f"{cell},1\n" for cell in cells)).encode(), "-c", "x")["k"]
    assert (str(kept.type), kept.to_pylist()) == (type_, values)


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ('t,x\n" a ",1\n5" disk,2\n"b\nc ""d""",3\n', [" a ", '5" disk', 'b\nc "d"']),
        ('t\tx\n"Weird" Al\t1\n"\t2\nb\t3\n', ['"Weird" Al', '"', "b"]),
        ('t\tx\n"\t1\n5"\t2\nb\t3\n', ['"', '5"', "b"]),
        ('t,x\n"say \\"a, b\\"",1\nb,2\nc,3\n', ['say "a, b"', "b", "c"]),
    ],
)
def test_quotes(on_cpu, text, titles):
    assert on_cpu.pool(text.encode(), "-c", "x").to_pydict() == {
        "t": titles,
        "x": [1, 2, 3],
        "x_sum": [1, 2, 3],
    }


def test_decimal_commas(on_cpu):
    assert sums(on_cpu, "id;x\n1;2\n2;1,500\n3;-2,5E-1\n") == [2, 1.5, -0.25]
    tabs = "id\tx\n1\t1,500\n2\t2,5\n"
    assert "--list-separator ','. If its comma is a decimal" in on_cpu.refuses(1, tabs.encode(), "-c", "x")
    assert sums(on_cpu, tabs, "--list-separator", "none") == [1.5, 2.5]
    assert sums(on_cpu, tabs, "--list-separator", ",") == [501, 7]
    assert "'1,500' is not a number" in on_cpu.refuses(
        1, b"id\tx\n1\t1,500\n", "-c", "x", "--list-separator", "none"
    )
    assert sums(on_cpu, "id;x\n1;0,5|1,5\n2;NA\n", "--list-separator", "|") == [2, 0]
    assert "may mark thousands" in on_cpu.refuses(1, b"id;x\n1;1.200\n2;2,5\n", "-c", "x", "--threads", 1)
    sums(on_cpu, "n;x\n1.000;2,5\n")
    assert "decimal commas in 'x', but points in 'n'" in on_cpu.stderr


@pytest.mark.parametrize(
    "cell",
    [
        "[1, 2, 13]",
        "[1,2,13,]",
        "[ 1  2\n 13]",
        "[ 1.  2. 13.]",
        "[1.0, 2.0, 1.3e1]",
        "(1, 2, 13)",
        "{1,2,13}",
        "['1', '02', '13']",
        "[np.int64(1), np.int64(2), np.int64(13)]",
        "array([ 1,  2, 13], dtype=int32)",
        "tensor([ 1,  2, 13])",
    ],
)
def test_ids_in_brackets(on_cpu, numbers, cell):
    assert looked_up(on_cpu, quoted("", "[]", cell, "[5]").encode(), *numbers) == [[], [], [1, 2, 13], [5]]


@pytest.mark.parametrize(
    "cell", ["[1, None, 2]", "[1,null,2]", "{1,NULL,2}", "[ 1. nan  2.]", "[1, <NA>, 2]"]
)
def test_null_ids_in_brackets(on_cpu, numbers, cell):
    assert looked_up(on_cpu, quoted(cell).encode(), *numbers) == [[1, 0, 2]]
    assert on_cpu.counts() == (2, 0, 0)


@pytest.mark.parametrize(
    ("cell", "places"),
    [
        (str(WORDS), range(len(WORDS))),
        (str(np.array(WORDS)), range(len(WORDS))),
        (json.dumps(WORDS), range(len(WORDS))),
        ("['007' 'null'\n '7']", [0, 2, 1]),
        ("['7', None, 'null']", [1, 0, 2]),
        ("[007, New York, 1.10]", [0, 5, 3]),
        ("[b'7', u'null']", [1, 2]),
        ("[New York]", [5]),
        ("[7, it's]", [1, 6]),
        ("[007 7]", [0, 1]),
        ('{7,"New York"}', [1, 5]),
    ],
)
def test_strings_in_brackets(on_cpu, words, cell, places):
    assert looked_up(on_cpu, quoted("[7]", cell).encode(), *words) == [[1], list(places)]


@pytest.mark.parametrize(
    "cell", ["[[1, 2], [3, 4]]", "[[1. 2.]\n [3. 4.]]", "[array([1., 2.], dtype=float32)\n array([3., 4.])]"]
)
def test_vectors_in_brackets(on_cpu, cell):
    assert sums(on_cpu, quoted("[]", cell, "[[5, 6]]")) == [[0, 0], [4, 6], [5, 6]]


@pytest.mark.parametrize(
    ("separator", "cell"), [("|", "1 | 2|"), (" ", "1   2"), ("::", "1::2"), (";", "[1;2]")]
)
def test_a_separator(on_cpu, numbers, separator, cell):
    first = "[3]" if "[" in cell else "3"
    flags = (*numbers, "--list-separator", separator)
    assert looked_up(on_cpu, quoted(first, "", cell).encode(), *flags) == [[3], [], [1, 2]]


def test_a_separator_splits_only_what_is_read_and_holds_it(on_cpu, words):
    rows = b"title,one,x\nToy Story,007,[CLS] 7 [CLS]\nUp,7,... null\n"
    out = on_cpu.output("embed", rows, "-c", "one", "-c", "x", *words, "--list-separator", " ")
    assert out.to_pydict() == {
        "title": ["Toy Story", "Up"],
        "one": ["007", "7"],
        "one_emb": [[0], [1]],
        "x_emb": [[[9], [1], [9]], [[10], [2]]],
    }


def test_lists_in_the_text_of_typed_formats(on_cpu, numbers, words):
    assert looked_up(on_cpu, {"x": ["1|2", None]}, *numbers, "--list-separator", "|") == [[1, 2], []]
    assert looked_up(on_cpu, {"x": ["[1, 2]", None]}, *numbers) == [[1, 2], []]
    assert looked_up(on_cpu, {"x": ['["7", "null"]']}, *words) == [[1, 2]]
    assert looked_up(on_cpu, {"x": ["[CLS]"]}, *words) == [[9]]


def test_weights_in_cells(on_cpu, numbers):
    text = "x,w\n1|2,0.5|2\n,\n3,1\n"
    assert sums(on_cpu, text, *numbers, "--weights", "w", "--list-separator", "|") == [[4.5], [0], [3]]


def test_an_id_takes_the_type_of_the_keys(on_cpu, numbers, words):
    assert looked_up(on_cpu, quoted("7").encode(), *words) == [[1]]
    assert looked_up(on_cpu, quoted("007", "7.0", "NA").encode(), *numbers) == [[7], [7], [0]]
    assert looked_up(on_cpu, b"id;x\n1;7,0\n", *numbers) == [[7]]
    out = on_cpu.pool(quoted("1.10", "1.1").encode(), "-c", "x", *words)
    assert (out["x"].to_pylist(), out["x_sum"].to_pylist()) == (["1.10", "1.1"], [[3], [4]])


def test_ids_up_to_the_largest_are_exact(on_cpu):
    keys = [2**64 - 1, 2**64 - 2, 2**53 + 1, 10**6]
    save("table.parquet", {"k": pa.array(keys, pa.uint64()), "v": [[0.0], [1], [2], [3]]})
    rows = quoted(f"[{keys[1]}, None, {keys[2]}, 1e+06]").encode()
    assert looked_up(on_cpu, rows, "--table", "table.parquet", "--key", "k") == [[1, 0, 2, 3]]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("[1 2 ... 8 9]", "the cell was cut short with '...'"),
        ("[1, 2, ...]", "the cell was cut short with '...'"),
        ("[1, 2, 3...", "the cell was cut short with '...'"),
        ("['1' ... '9']", "the cell was cut short with '...'"),
        ("['1', ..., '9']", "the cell was cut short with '...'"),
        ("[1, 2", "the list '[1, 2' is cut short"),
        ("3", "'3' is not a list in brackets"),
        ("[1, [2]]", "the cell holds lists or objects"),
        ("['1, 2]", '"[\'1, 2]" is not a list'),
        ("[1, 2.5]", "'2.5' is not a whole number"),
        ("[0x1]", "'0x1' is not a whole number"),
        ("[1.23457E+11]", "id '1.23457E+11' may have been rounded"),
        ("[1.23457e+06]", "id '1.23457e+06' may have been rounded"),
        ("[9007199254740992.0]", "id '9007199254740992.0' may have been rounded"),
        (f"[{2**64}]", f"id {2**64} does not fit in 64 bits"),
        (f"[-1, {2**63}]", "some ids are negative and some over"),
    ],
)
@pytest.mark.parametrize("command", ["pool", "embed"])
def test_a_bad_cell(on_cpu, numbers, command, cell, cause):
    message = on_cpu.refuses(1, quoted("[1]", "[2]", cell).encode(), "-c", "x", *numbers, command=command)
    assert f"rows.txt, column 'x', row 2: {cause}" in message


def test_a_cell_that_a_spreadsheet_cut(on_cpu, numbers, any_blocks, monkeypatch):
    monkeypatch.setattr("seqfeat.formats.text.file.BLOCK_BYTES", 1 << 12)
    rows = quoted(("12|" * 20_000)[:32_767]).encode()
    assert "cut it short" in on_cpu.refuses(1, rows, "-c", "x", *numbers, "--list-separator", "|")


def test_a_separator_that_is_not_given_is_asked_for(on_cpu, numbers, words):
    assert "row 1: '1|2' is not a whole number. If it is a list, pass --list-separator '|'" in on_cpu.refuses(
        1, quoted("1", "1|2").encode(), "-c", "x", *numbers
    )
    rows = quoted("7|null", "7").encode()
    assert "pass --list-separator '|'" in on_cpu.refuses(1, rows, "-c", "x", *words)
    for cell in ("7|null", "['7', 'null']", 'c("7", "null")'):
        late = quoted(*["7"] * 200, "New York", cell).encode()
        assert f"row 201: {cell!r} is not a key of the table" in on_cpu.refuses(1, late, "-c", "x", *words)
    assert "may have been rounded" in on_cpu.refuses(
        1, quoted("7", "1.23457E+11").encode(), "-c", "x", *words
    )
    assert sums(on_cpu, rows.decode(), *words, "--list-separator", "none") == [[0], [1]]
    assert sums(on_cpu, quoted("New York", "7"), *words) == [[5], [1]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"id,x\n1,1\n2,2\n3\n", "row 2: the line '3' has 1 cells, where others have 2"),
        (b"id,x\n1,1\n2,2\n3,[1, 2]\n", "row 2: the line '3,[1,2]' has 3 cells"),
        (b'id,x\n1,1\n2,"2\n3,3\n', "a quote in the line '2,\"2' is not closed"),
        (b'id,x\n1,1\n"2"2,2\n', "a quote in the line"),
        (b"id,x\n1,1\n\0\0\0\0", "is damaged, or is neither text nor"),
        ("id,x\né,1\n".encode() + b"\xe9,2\n", "is not UTF-8"),
        (b"id,x\n1,[1, 2]\n2,[3, 7]\n", "the line 'id,x' does not have the 3 cells"),
        (b"x,x\n1,2\n", "2 columns named 'x'"),
        (b" \r\n", "rows.txt is empty"),
    ],
)
def test_bad_text(on_cpu, text, cause):
    assert cause in on_cpu.refuses(1, text, "-c", "x")


def test_no_header(on_cpu):
    rows = b"7,1.5\n8,2\n"
    assert "if it is the header, pass --header yes" in on_cpu.refuses(2, rows, "-c", "x")
    assert on_cpu.pool(rows, "-c", "column1")["column1_sum"].to_pylist() == [1.5, 2]
    assert on_cpu.pool(rows, "-c", "7", "--header", "yes")["7_sum"].to_pylist() == [8]
    assert on_cpu.pool(b"a,x\nb,1\n", "-c", "column1", "--header", "no", "--table", write("t", "x 5\n1 6\n"))[
        "column1_sum"
    ].to_pylist() == [[5], [6]]


def test_only_a_header(on_cpu, numbers):
    assert on_cpu.pool(b"id,x", "-c", "x", *numbers).num_rows == 0


@pytest.mark.parametrize("separator", ["|", " ", ",", ";"])
def test_a_single_column_keeps_its_blank_lines(on_cpu, separator):
    assert sums(on_cpu, "x\n1|2\n\n3|4\n".replace("|", separator), "--list-separator", separator) == [3, 0, 7]
    assert "no value, 1 in all. Each became a row of nulls" in on_cpu.stderr


def test_what_is_passed_over_on_a_guess_draws_a_warning(on_cpu, words):
    assert sums(on_cpu, "id,x\n1,1\n,\n2,2\n" + ",\n" * 9) == [1, 0, 2]
    assert "1 in all. Each became a row of nulls" in on_cpu.stderr
    assert "9 in all. They were skipped" in on_cpu.stderr
    assert sums(on_cpu, "My words\nid,x\na,null\n", *words) == [[2]]
    assert "'My words' was skipped as a title" in on_cpu.stderr


def test_parts_share_their_types(on_cpu):
    write("in/day=01/part-0.csv", "")
    write("in/day=01/part-2.csv.gz", gzip.compress(b"k,x\n1.50,1\n"))
    write("in/day=01/part-10.csv", "x;k\n2,5;007\n")
    write("in/README.md", "# Clicks")
    assert on_cpu.pool("in", "-c", "x").select(["k", "day", "x_sum"]).to_pydict() == {
        "k": ["1.50", "007"],
        "day": ["01", "01"],
        "x_sum": [1, 2.5],
    }
    on_cpu.ok("in", "-c", "x", "-o", "out")
    assert [pq.read_metadata(f"out/day=01/part-{n}.parquet").num_rows for n in (0, 2, 10)] == [0, 1, 1]


def test_quotes_that_come_late(on_cpu):
    plain = "t,x\n" + "a,1\n" * 100
    assert on_cpu.pool((plain + '"say \\"a, b\\"",2\n').encode(), "-c", "x")["t"][-1].as_py() == 'say "a, b"'
    sums(on_cpu, (plain + '"a,1\n5",2\n').replace(",", "\t"))
    assert "several rows were read as one" in on_cpu.stderr


def test_a_first_row_is_no_title(on_cpu):
    out = on_cpu.pool(b"ann,\nbob,[1]\ncy,[2]\n", "-c", "column1", "--header", "no")
    assert out["column1_sum"].to_pylist() == [0, 1, 2]
    assert "pass --header no" in on_cpu.refuses(2, b"ann,a\nbob,b\n", "-c", "column1")


def test_text_that_is_passed_over_for_its_name_draws_a_warning(on_cpu):
    for name in ("a.csv", "a.csv~", "a.csv.bak", "metadata.txt"):
        write(f"in/{name}", "id,x\n1,2\n")
    assert on_cpu.pool("in", "-c", "x").num_rows == 1
    assert len(on_cpu.report["warnings"]) == 3
