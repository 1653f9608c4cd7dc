"""Times `embed-grad` on the CPU with more and more threads, and checks that its bits stay the same."""

import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import workloads
from benchmarks.timing import check_same_bits, machine, timed

TABLE_ROWS = 1_000_000


def make(folder: Path, rows: int) -> None:
    """Write a table, and parts whose rows each have one skewed id and its gradient."""

    def make_part(number: int) -> None:
        rng, count = np.random.default_rng(number), rows // workloads.PARTS
        gradients = pa.FixedSizeListArray.from_arrays(
            rng.random(count * workloads.WIDTH, np.float32), workloads.WIDTH
        )
        part = pa.table({"id": workloads.skewed_ids(rng, count, TABLE_ROWS), "grad": gradients})
        pq.write_table(part, folder / "rows" / f"{number:02}.parquet", 1 << 17, use_dictionary=False)

    (folder / "rows").mkdir()
    np.save(folder / "table.npy", np.zeros((TABLE_ROWS, workloads.WIDTH), np.float32))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(make_part, range(workloads.PARTS)))
    os.sync()


@click.command(help=__doc__)
@click.option("--rows", default=32_000_000, show_default=True)
@click.option("--runs", default=3, show_default=True)
def main(rows: int, runs: int) -> None:
    click.echo(f"\nembed-grad, {rows:,} ids; {machine(False)}; median of {runs}\n")
    click.echo("| threads | seconds | speed |\n" + "| --- " * 3 + "|")
    with tempfile.TemporaryDirectory(prefix="seqfeat-embed-grad-") as scratch:
        make(folder := Path(scratch), rows)
        words = ["embed-grad", folder / "rows", "-c", "id", "--grad", "grad", "--table", folder / "table.npy"]
        medians: list[float] = []
        for threads in (2**power for power in range(len(os.sched_getaffinity(0)).bit_length())):
            output = folder / f"output-{threads}"
            flags = ["-o", output, "--threads", threads, "--device", "cpu", "--quiet"]
            command = [sys.executable, "-m", "seqfeat", *map(str, words + flags)]
            seconds = [timed(command, output, folder / "kernels")[0] for _ in range(runs + (threads == 1))]
            medians.append(statistics.median(seconds[-runs:]))
            check_same_bits(output, folder / "output-1")
            click.echo(f"| {threads} | {medians[-1]:.2f} | {medians[0] / medians[-1]:.2f}x |")


if __name__ == "__main__":
    main()
