"""`--concat` writes the dense results as one column, and slots in text become one vector and a label."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.files import save, vectors, write
from tests.support.reference import dense

ROWS = {"user": [1, 2], "a": [[[1.0, 2.0], [3.0, 4.0]], []], "b": [[5.0], [6.0, 7.0]]}
POOL = ("-c", "a", "-c", "b", "--reduce", "sum,max", "--count", "--dtype", "float32")


def test_it_is_the_matrix_of_a_npy_output(cli):
    out = cli.pool(ROWS, *POOL, "--concat", "x")
    assert out.column_names == ["user", "x"]
    cli.ok("rows.parquet", "-o", "out.npy", *POOL)
    np.testing.assert_array_equal(dense(out["x"]), np.load("out.npy"), strict=True)
    assert out["x"][0].as_py() == [4, 6, 3, 4, 2, 5, 5, 1]
    assert [(each["name"], each["offset"]) for each in cli.report["results"]][1:4] == [
        ("a_max", 2),
        ("a_count", 4),
        ("b_sum", 5),
    ]


def test_lists_stay_beside_it(on_cpu):
    rows = {"ids": [[1, 2]], "words": [["a", "b"]]}
    out = on_cpu.output("history", rows, "-c", "ids", "--count", "--concat", "x")
    assert out.to_pydict() == {"words": [["a", "b"]], "x": [[2]], "ids_history": [[1, 2]]}
    out = on_cpu.output("history", rows, "-c", "ids", "-c", "words", "--last", 3, "--pad", "--concat", "x")
    assert out.to_pydict() == {"x": [[1, 2, 0]], "words_history": [["a", "b", ""]]}


def test_both_outputs_of_a_graph_and_no_rows(on_cpu):
    flags = (
        "--edges",
        save("e.parquet", {"src": [0], "dst": [0]}),
        "--out-size",
        1,
        "--undirected",
        "--hops",
        2,
    )
    out = on_cpu.output(
        "graph", {"v": vectors(np.float32([[1, 2]]))}, *flags, "--concat", "x", "--sender-output", "s.parquet"
    )
    assert (out.to_pydict(), pq.read_table("s.parquet").to_pydict()) == (
        {"x": [[1, 2, 0, 0]]},
        {"x": [[0, 0, 1, 2]]},
    )
    assert (
        on_cpu.pool(pa.table(ROWS)[:0], "-c", "b", "--count", "--concat", "x")
        .schema.field("x")
        .type.list_size
        == 2
    )


def test_it_counts_for_resume(on_cpu):
    on_cpu.ok(save("rows/0.parquet", ROWS).parent, "-o", "out/", *POOL, "--concat", "x", "--resume")
    assert "--concat" in on_cpu.refuses(2, "rows", *POOL, "--resume", output="out/")


@pytest.mark.parametrize(
    ("command", "flags", "status", "cause"),
    [
        ("pool", "-c b --concat user", 2, "2 columns named 'user'"),
        ("history", "-c b --concat x", 2, "there is none"),
        (
            "history",
            "-c big -c c --last 1 --pad --concat x",
            1,
            "row 1: 'big_history' is 16777217, which float32 may round",
        ),
    ],
)
def test_mistakes(on_cpu, command, flags, status, cause):
    rows = {**ROWS, "big": [[1], [2**24 + 1]], "c": pa.array([[1], [2]], pa.list_(pa.float32()))}
    assert cause in on_cpu.refuses(status, rows, *flags.split(), command=command)


class TestSlots:
    FLAGS = (
        "--format",
        "value:slot",
        "--label-slot",
        1,
        "-c",
        "[0-9]*",
        "--table",
        "t.npy",
        "--hash",
        "mod",
        "--concat",
        "x",
    )

    @pytest.fixture(autouse=True)
    def table(self, on_cpu):
        np.save("t.npy", np.float32([[1], [10], [100]]))

    def test_named_slots_have_their_places_whatever_the_file_holds(self, on_cpu, any_blocks):
        text = write("rows.txt", "0:1 4:2 5:2 7:9\n18446744073709551615:4 1:1\n")
        out = on_cpu.pool(text, *self.FLAGS, "--slots", "1-4")
        assert out.to_pydict() == {"label": [0, 1], "x": [[110, 0, 0], [0, 0, 1]]}
        assert on_cpu.pool(text, *self.FLAGS, "--slots", "9,2")["x"].to_pylist() == [[10, 110], [0, 0]]
        assert on_cpu.pool(text, *self.FLAGS)["x"].to_pylist() == [[110, 0, 10], [0, 1, 0]]

    @pytest.mark.parametrize(
        ("text", "flags", "status", "cause"),
        [
            ("0:1 4:2\n5:2\n", (), 1, "row 1: --label-slot '1' needs one value in each line, and has 0"),
            ("0:1 1:1 4:2\n", (), 1, "and has 2"),
            ("0:1 4:label\n", (), 1, "a slot is called 'label'"),
            ("0:1 4:2\n", ("--slots", "2-999999999999"), 2, "may number 100,000"),
            ("0:1 4:2\n", ("--slots", "5-2"), 2, "must rise"),
        ],
    )
    def test_mistakes(self, on_cpu, text, flags, status, cause):
        assert cause in on_cpu.refuses(status, text.encode(), *self.FLAGS, *flags)

    def test_they_need_their_format(self, on_cpu):
        assert "--label-slot needs --format" in on_cpu.refuses(2, ROWS, *self.FLAGS[2:])
