"""Times the `ctr` job as whole processes, with its ids as rows and with each choice of --hash."""

import sys
import tempfile
from pathlib import Path

import click

from benchmarks.timing import check_equal, has_gpu, print_table, race
from benchmarks.workloads import make_ctr

PLAIN = "seqfeat, no hash"


def check(name: str, output: Path, expected: Path) -> None:
    """`mod` leaves these ids as they are. The other hashes read other rows, and tests cover them."""
    if name == PLAIN or name.endswith("mod"):
        check_equal(name, output, expected)


@click.command(help=__doc__)
@click.option("--rows", type=int, help="[default: 4,194,304 with a GPU, else 524,288]")
@click.option("--runs", default=5, show_default=True)
def main(rows: int | None, runs: int) -> None:
    gpu = has_gpu()
    rows = rows or (4_194_304 if gpu else 524_288)
    with tempfile.TemporaryDirectory(prefix="seqfeat-hashed-") as scratch:
        (parts, table), output = make_ctr(Path(scratch), rows), Path(scratch, "output")
        words = ["pool", parts, "-o", output, "-c", "slot_*", "--table", table, "--quiet"]
        pool = [sys.executable, "-m", "seqfeat", *map(str, words), "--device", "cuda" if gpu else "cpu"]
        hashed = {f"seqfeat, {each}": [*pool, "--hash", each] for each in ("spark", "sklearn", "tf", "mod")}
        times = race(hashed | {PLAIN: pool}, output, runs, check)
    print_table(f"ctr with hashed ids, {rows:,} rows", times, gpu, (PLAIN,))


if __name__ == "__main__":
    main()
