"""Times the `counters` job as whole processes, against Polars' rolling sums and DuckDB's window functions."""

import sys
import tempfile
from pathlib import Path

import click

from benchmarks.timing import check_equal, has_gpu, peer_commands, print_table, race
from benchmarks.workloads import make_counters

PEERS = {"Polars": "counters_polars", "DuckDB": "counters_duckdb"}


@click.command(help=__doc__)
@click.option("--events", type=int, help="[default: 20 million with a GPU, else 2]")
@click.option("--runs", default=3, show_default=True)
@click.option("--peer", "peers", type=click.Choice(list(PEERS)), multiple=True, help="[default: all]")
def main(events: int | None, runs: int, peers: tuple[str, ...]) -> None:
    gpu = has_gpu()
    events = events or (20_000_000 if gpu else 2_000_000)
    with tempfile.TemporaryDirectory(prefix="seqfeat-counters-") as scratch:
        data, output = make_counters(Path(scratch), events), Path(scratch, "output")
        pool = ["pool", data, "-o", output, "--events", data, "--by", "key", "--time", "time", "--quiet"]
        pool += ["-c", "click", "--count", "--window", "1h,1d,all"]
        contenders = {"seqfeat": [sys.executable, "-m", "seqfeat", *map(str, pool)]}
        chosen = {name: PEERS[name] for name in peers or PEERS}
        times = race(contenders | peer_commands(chosen, data, output), output, runs, check_equal)
    print_table(f"counters, {events:,} events", times, gpu, tuple(PEERS))


if __name__ == "__main__":
    main()
