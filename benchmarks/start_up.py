"""Times `--help` and a job of 1,000 rows, beside the imports that they cannot do without."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.timing import Times, has_gpu, machine, timed

ROWS, IDS, WIDTH = 1000, 20, 32


@click.command(help=__doc__)
@click.option("--runs", default=11, show_default=True)
def main(runs: int) -> None:
    with tempfile.TemporaryDirectory(prefix="seqfeat-start-") as scratch:
        rows, table, output, cache = (
            Path(scratch, name) for name in ("rows", "table.npy", "output", "cache")
        )
        rng = np.random.default_rng(0)
        ids, vectors = rng.integers(ROWS, size=(ROWS, IDS)), rng.standard_normal((ROWS, WIDTH), np.float32)
        pq.write_table(pa.table({"ids": ids.tolist()}), rows)
        np.save(table, vectors)
        pool = [
            "-m",
            "seqfeat",
            "pool",
            rows,
            "-o",
            output / "out.parquet",
            "-c",
            "ids",
            "--table",
            table,
            "--quiet",
        ]
        commands: dict[str, Sequence[object]] = {
            "import click": ["-c", "import click"],
            "seqfeat --help": ["-m", "seqfeat", "--help"],
            "import pyarrow.parquet": ["-c", "import pyarrow.parquet"],
            "seqfeat pool": pool,
        }
        times = {name: Times() for name in commands}
        for _ in range(1 + runs):
            for name, words in commands.items():
                times[name].add(*timed([sys.executable, *map(str, words)], output, cache))
        sums = pq.read_table(output / "out.parquet")["ids_sum"].to_pylist()
    if not np.allclose(sums, vectors[ids].sum(axis=1), atol=1e-4):
        raise click.ClickException("the sums are wrong")
    for own in times.values():
        own.first_run = own.seconds.pop(0)
    click.echo(f"\nstart-up; {machine(has_gpu())}; median of {runs}\n")
    click.echo("| | seconds | beside | seconds | ratio | first run |\n" + "| --- " * 6 + "|")
    for ours, theirs in (("seqfeat --help", "import click"), ("seqfeat pool", "import pyarrow.parquet")):
        own, least = times[ours], times[theirs].median
        cells = f"`{ours}` | {own.median:.3f} | `{theirs}` | {least:.3f}"
        click.echo(f"| {cells} | {own.median / least:.2f} | {own.first_run:.2f} |")


if __name__ == "__main__":
    main()
