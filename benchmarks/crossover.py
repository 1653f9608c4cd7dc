"""Times one job at several sizes on each device, to find the size at which `--device auto` should switch."""

import sys
import tempfile
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.timing import Times, check_equal, machine, timed
from benchmarks.workloads import skewed_ids
from seqfeat.machine import available_threads

TABLE_ROWS, WIDTH, IDS, PART_ROWS = 1_000_000, 128, 200, 39_063  # a part has a billion values to add up
DEVICES = ("cuda", "cpu")


@click.command(help=__doc__)
@click.option("--runs", default=3, show_default=True)
def main(runs: int) -> None:
    click.echo(f"\ncrossover; {machine(gpu=True)}; median of {runs}\n")
    click.echo(
        "| billions of values for each thread | `cuda`, seconds | `cpu`, seconds |\n" + "| --- " * 3 + "|"
    )
    with tempfile.TemporaryDirectory(prefix="seqfeat-crossover-") as scratch:
        folder, rng = Path(scratch), np.random.default_rng(0)
        np.save(folder / "table.npy", rng.standard_normal((TABLE_ROWS, WIDTH), np.float32))
        offsets, ids = (
            np.arange(PART_ROWS + 1, dtype=np.int32) * IDS,
            skewed_ids(rng, PART_ROWS * IDS, TABLE_ROWS),
        )
        pq.write_table(pa.table({"ids": pa.ListArray.from_arrays(offsets, ids)}), folder / "part.parquet")

        def run(rows: Path, device: str) -> tuple[float, int]:
            words = ["pool", rows, "-o", folder / device, "-c", "ids", "--table", folder / "table.npy"]
            command = [sys.executable, "-m", "seqfeat", *map(str, words), "--device", device, "--quiet"]
            return timed(command, folder / device, folder / "kernels")

        for device in DEVICES:
            run(folder / "part.parquet", device)
        for billions in (1, 2, 4, 8):
            (rows := folder / str(billions)).mkdir()
            for number in range(billions * available_threads()):
                (rows / f"{number}.parquet").hardlink_to(folder / "part.parquet")
            times = {device: Times() for device in DEVICES}
            for device in DEVICES * runs:
                times[device].add(*run(rows, device))
            check_equal("cuda", folder / "cuda", folder / "cpu", tolerance=2e-3)
            click.echo(f"| {billions} | {times['cuda'].median:.2f} | {times['cpu'].median:.2f} |")


if __name__ == "__main__":
    main()
