"""Times the `sequences` job, which lists each row's last 50 ids and their ages, against Polars and DuckDB."""

import sys
import tempfile
from pathlib import Path

import click

from benchmarks.timing import check_equal, has_gpu, peer_commands, print_table, race
from benchmarks.workloads import LAST, make_history

PEERS = {"Polars": "sequences_polars", "DuckDB": "sequences_duckdb"}


@click.command(help=__doc__)
@click.option("--events", type=int, help="A quarter as many rows.  [default: 20 million with a GPU, else 2]")
@click.option("--runs", default=3, show_default=True)
@click.option("--peer", "peers", type=click.Choice(list(PEERS)), multiple=True, help="[default: all]")
def main(events: int | None, runs: int, peers: tuple[str, ...]) -> None:
    gpu = has_gpu()
    events = events or (20_000_000 if gpu else 2_000_000)
    with tempfile.TemporaryDirectory(prefix="seqfeat-sequences-") as scratch:
        data, output = make_history(Path(scratch), events), Path(scratch, "output")
        words = ["history", data / "rows", "-o", output, "--events", data / "events", "--quiet"]
        words += ["--by", "user_id", "--time", "time", "-c", "item_id", "--last", str(LAST), "--ages"]
        contenders = {"seqfeat": [sys.executable, "-m", "seqfeat", *map(str, words)]}
        chosen = {name: PEERS[name] for name in peers or PEERS}
        times = race(contenders | peer_commands(chosen, data, output), output, runs, check_equal)
    print_table(f"sequences, {events:,} events", times, gpu, tuple(PEERS))


if __name__ == "__main__":
    main()
