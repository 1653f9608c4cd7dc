"""Times the `ctr` job as whole processes: seqfeat, the usual script, the tuned script and the I/O floor."""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.timing import print_table, race
from benchmarks.workloads import PARTS, make_ctr
from seqfeat.backends import devices

PEERS = ("usual", "tuned", "floor")


def commands(rows: Path, table: Path, output: Path, gpu: bool, skip: tuple[str, ...]) -> dict[str, list[str]]:
    """With a GPU, seqfeat and the tuned script each run on both devices."""
    both = ["cuda", "cpu"] if gpu else ["cpu"]
    pool = ["seqfeat", "pool", rows, "-o", output, "-c", "slot_*", "--table", table, "--quiet"]
    found = {f"seqfeat, {device}": [*pool, "--device", device] for device in both}
    for peer in (peer for peer in PEERS if peer not in skip):
        for device in both if peer == "tuned" else both[:1]:
            name = "I/O floor" if peer == "floor" else f"{peer} script, {device}"
            found[name] = [f"benchmarks.peers.{peer}", rows, table, output, device]
    return {name: [sys.executable, "-m", *map(str, words)] for name, words in found.items()}


def check_equal(contender: str, output: Path, expected: Path) -> None:
    """Every value, to the rounding of float32 sums taken in another order."""
    if contender == "I/O floor":
        return

    def check_part(part: Path) -> None:
        wanted = pq.read_table(part)
        got = pa.concat_tables(map(pq.read_table, sorted(output.glob(f"{part.stem}*.parquet"))))
        if got.column_names != wanted.column_names or got.num_rows != wanted.num_rows:
            raise click.ClickException(f"{part.name}: the columns or the number of rows differ")
        for name in wanted.column_names:
            left, right = (table[name].combine_chunks().flatten().to_numpy() for table in (got, wanted))
            if not np.allclose(left, right, rtol=1e-4, atol=2e-3):
                raise click.ClickException(f"{part.name}: the values of {name} differ")

    parts = sorted(expected.glob("*.parquet"))
    if len(parts) != PARTS:
        raise click.ClickException(f"{len(parts)} parts were written, not {PARTS}")
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(check_part, parts))


@click.command(help=__doc__)
@click.option("--rows", type=int, help="[default: 4,194,304 with a GPU, else 524,288]")
@click.option("--runs", default=3, show_default=True)
@click.option("--skip", type=click.Choice(PEERS), multiple=True, help="Leave a peer out.")
@click.option("--data", type=Path, help="Keep the workload in this folder, for the next time.")
def main(rows: int | None, runs: int, skip: tuple[str, ...], data: Path | None) -> None:
    gpu = devices.driver_cuda_version() is not None
    rows = rows or (4_194_304 if gpu else 524_288)
    with tempfile.TemporaryDirectory(prefix="seqfeat-ctr-") as scratch:
        output = Path(scratch, "output")
        times = race(
            commands(*make_ctr(data or Path(scratch), rows), output, gpu, skip), output, runs, check_equal
        )
    print_table(f"ctr, {rows:,} rows", times, gpu, peers=("tuned",))


if __name__ == "__main__":
    main()
