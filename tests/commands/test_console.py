"""A command prints a summary or a short error, and writes a report if it is asked to."""

import numpy as np
import pyarrow as pa

ROWS = pa.table({"id": [7, 8], "x": [[[1.0, 2.0], [3.0, 4.0]], []]})


def test_the_summary_and_the_report(on_cpu):
    np.save("table.npy", np.ones((5, 2), np.float32))
    on_cpu.pool({"x\x1b[31m": [[1, 2, 9], []]}, "-c", "x*", "--table", "table.npy")
    assert on_cpu.stdout == ""
    assert "\x1b" not in on_cpu.stderr
    assert "Wrote 2 rows to out.parquet" in on_cpu.stderr
    assert on_cpu.stderr.splitlines()[-1].split() == ["x\\x1b[31m", "3", "1", "1"]
    report = on_cpu.report
    assert (report["rows"], report["ids"], report["warnings"]) == (2, 3, [])
    assert report["ids_per_second"] > 0
    assert list(report["stages"]) == ["plan", "device", "read", "compute", "encode", "write"]
    on_cpu.pool(ROWS, "-c", "x", "--quiet")
    assert on_cpu.stderr == ""


def test_a_long_summary_keeps_the_columns_with_unknown_ids(on_cpu):
    np.save("table.npy", np.ones((5, 2), np.float32))
    on_cpu.pool({f"s{n}": [[0, 0, 9 * (n == 29)]] for n in range(30)}, "-c", "*", "--table", "table.npy")
    lines = [line.split() for line in on_cpu.stderr.splitlines()]
    assert ["s29", "3", "1", "0"] in lines
    assert lines[-1] == ["19", "more", "57", "0", "0"]
    assert len(on_cpu.report["features"]) == 30


def test_a_traceback_only_with_debug(on_cpu):
    assert on_cpu.run("pool", "gone", "-o", "out", "-c", "x") == 2
    assert on_cpu.stderr == "Error: gone does not exist.\n"
    assert on_cpu.run("pool", "gone", "-o", "out", "-c", "x", "--debug") == 2
    assert "Traceback" in on_cpu.stderr
