"""As a process, seqfeat works with pipes, signals and terminals, and avoids slow imports."""

import contextlib
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.cli import SEQFEAT
from tests.support.files import save, write

ROWS = pa.table({"id": [7, 8], "x": [[[1.0, 2.0], [3.0, 4.0]], []]})
END_OF_STREAM_BYTES = 8

pytestmark = pytest.mark.usefixtures("on_cpu")


def pool(*arguments, **options):
    return subprocess.run([*SEQFEAT, "pool", *arguments], capture_output=True, timeout=120, **options)


def stream(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=1)
    return sink.getvalue().to_pybytes()


def test_commands_pipe_into_each_other(device):
    rows = pa.concat_tables([ROWS.slice(1)] * 3 + [ROWS])  # the width shows only in the fourth batch
    first = pool("-", "-o", "-", "-c", "x", "--device", device, input=stream(rows))
    second = pool("-", "-o", "out", "-c", "x_sum", "--dim", "1", "--name", "total", input=first.stdout)
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    out = pq.read_table("out/part-0.parquet").to_pydict()
    assert out == {"id": [8, 8, 8, 7, 8], "total": [[0], [0], [0], [10], [0]]}


@pytest.mark.parametrize("data", [b"", b"PAR1....", stream(ROWS)[:-END_OF_STREAM_BYTES], stream(ROWS)[:-30]])
def test_a_broken_stream_leaves_no_output(data):
    run = pool("-", "-o", "out.parquet", "-c", "x", input=data)
    assert run.returncode == 1
    assert b"standard input" in run.stderr
    assert not list(Path().iterdir())


def test_a_failed_run_breaks_the_stream_that_it_wrote():
    save("rows.parquet", {"x": [[[1.0]]] * 500 + [[[1.0, 2.0]]]})
    run = pool("rows.parquet", "-o", "-", "-c", "x", "--memory", "1KB", "--threads", "1")
    assert run.returncode == 1
    reader = pa.ipc.open_stream(run.stdout)
    assert reader.read_next_batch().num_rows > 0
    with pytest.raises((pa.ArrowInvalid, OSError)):
        reader.read_all()


def test_a_closed_pipe_ends_quietly():
    save("rows.parquet", {"x": np.arange(100_000.0)})
    command = [*SEQFEAT, "pool", "rows.parquet", "-o", "-", "-c", "x"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("output", ["out.parquet", "out"])
def test_output_is_hidden_until_complete_and_removed_on_a_signal(signal_number, output):
    command = [*SEQFEAT, "pool", "-", "-o", output, "-c", "x", "--memory", "1KB"]

    def heed_interrupts():  # a shell's background jobs ignore them
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def is_written(path):
        return path.suffix == ".tmp" or ".draft." in path.name

    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=heed_interrupts
    ) as process:
        process.stdin.write(stream(pa.concat_tables([ROWS] * 20))[:-END_OF_STREAM_BYTES])
        process.stdin.flush()
        while (
            not (files := [path for path in Path().rglob("*") if is_written(path)]) and process.poll() is None
        ):
            time.sleep(0.01)
        process.send_signal(signal_number)
        assert (process.wait(60), process.stderr.read()) == (128 + signal_number, b"")
    assert [(file.parent.name[0] in "._", file.name[0]) for file in files] == [(True, "_")]
    assert not list(Path().iterdir())


def test_a_terminal_gets_a_progress_bar_and_no_binary():
    def on_terminal(output):
        controller, terminal = pty.openpty()
        command = [*SEQFEAT, "pool", save("rows.parquet", ROWS), "-o", output, "-c", "x"]
        environment = os.environ | {"TERM": "xterm"}
        with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=environment) as process:
            os.close(terminal)
            shown = b""
            with contextlib.suppress(OSError):  # how Linux ends a terminal's output
                while data := os.read(controller, 4096):
                    shown += data
        os.close(controller)
        return process.returncode, shown

    status, shown = on_terminal("out.parquet")
    assert (status, b"100%" in shown, b"Wrote 2 rows" in shown) == (0, True, True)
    status, shown = on_terminal("-")
    assert (status, b"is a terminal" in shown) == (2, True)


def test_slow_imports_are_avoided():
    def imported(*arguments):
        run = subprocess.run(
            [sys.executable, "-X", "importtime", *SEQFEAT[1:], *arguments], capture_output=True
        )
        assert run.returncode == 0, run.stderr
        return {line.rpartition("|")[2].strip() for line in run.stderr.decode().splitlines()}

    assert imported("pool", "--help") & {"click", "numpy", "pyarrow", "rich"} == {"click"}
    save("table.parquet", {"key": [1], "vector": [[1.0]]})
    job = ["pool", save("rows.parquet", {"id": ["a"], "x": [[1, 2]]}), "-o", "out.parquet", "--overwrite"]
    job += ["-c", "x", "--table", "table.parquet", "--key", "key"]
    imported(*job)  # fills the kernel cache
    assert imported(*job) & {"pyarrow", "seqfeat.jit.translate", "cupy", "pandas", "rich"} == {"pyarrow"}
    assert not imported(*job) & {"pyarrow.csv", "pyarrow.json", "pyarrow.compute"}
    write("rows.parquet", "id,x\na,[1 2]\n")
    assert imported(*job) & {"pyarrow.csv", "seqfeat.jit.translate", "pandas"} == {"pyarrow.csv"}


@pytest.mark.parametrize("redirect", ["2>&-", "2>/dev/full", ">&- <&-"])
def test_the_status_is_the_runs_whatever_becomes_of_its_messages(redirect):
    save("rows.parquet", ROWS)

    def status(*flags):
        command = [*SEQFEAT, "pool", "rows.parquet", "-o", "out.parquet", *flags]
        return subprocess.run(["sh", "-c", f'exec "$@" {redirect}', "sh", *command], timeout=120).returncode

    assert (status("-c", "y"), status("--nonsense"), status("-c", "x")) == (2, 2, 0)
    assert pq.read_table("out.parquet")["x_sum"].to_pylist() == [[4, 6], [0, 0]]


def test_a_closed_input_or_output():
    ended = pool("-", "-o", "out", "-c", "x", preexec_fn=lambda: os.close(0))
    assert (ended.returncode, b"standard input is empty" in ended.stderr) == (1, True)
    ended = pool(save("rows.parquet", ROWS), "-o", "-", "-c", "x", preexec_fn=lambda: os.close(1))
    assert (ended.returncode, b"cannot write standard output" in ended.stderr) == (1, True)


def test_an_interrupt_during_the_first_imports():
    write("click.py", "import os, signal\nos.kill(os.getpid(), signal.SIGINT)\n")  # found before the real one
    ended = pool("--help")
    assert (ended.returncode, ended.stderr) == (-signal.SIGINT, b"")
