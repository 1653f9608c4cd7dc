"""Times the `history` job as whole processes, against DuckDB and Polars or, with a GPU, against PyTorch."""

import sys
import tempfile
from pathlib import Path

import click

from benchmarks.timing import check_equal, has_gpu, print_table, race
from benchmarks.workloads import LAST, make_history

PEERS = {"DuckDB": "history_duckdb", "Polars": "history_polars", "PyTorch": "history_torch"}


def commands(data: Path, output: Path, gpu: bool, peers: list[str], last: int) -> dict[str, list[str]]:
    pool = ["seqfeat", "pool", data / "rows", "-o", output, "--events", data / "events", "--quiet"]
    pool += ["--by", "user_id", "--time", "time", "-c", "item_id", "--target", "item_id", "--last", str(last)]
    pool += ["--table", data / "table.npy", "--reduce", "mean,sim_max"]
    found = {f"seqfeat, {device}": [*pool, "--device", device] for device in ["cuda"] * gpu + ["cpu"]}
    found |= {peer: [f"benchmarks.peers.{PEERS[peer]}", data, output] for peer in peers}
    return {name: [sys.executable, "-m", *map(str, words)] for name, words in found.items()}


@click.command(help=__doc__)
@click.option("--events", type=int, help="A quarter as many rows.  [default: 20 million with a GPU, else 2]")
@click.option("--runs", default=3, show_default=True)
@click.option("--last", default=LAST, help="With another length, only seqfeat runs.", show_default=True)
@click.option("--data", type=Path, help="Keep the workload in this folder, for the next time.")
def main(events: int | None, runs: int, last: int, data: Path | None) -> None:
    gpu = has_gpu()
    events = events or (20_000_000 if gpu else 2_000_000)
    peers = [] if last != LAST else ["PyTorch"] if gpu else ["DuckDB", "Polars"]
    with tempfile.TemporaryDirectory(prefix="seqfeat-history-") as scratch:
        output = Path(scratch, "output")
        contenders = commands(make_history(data or Path(scratch), events), output, gpu, peers, last)
        times = race(contenders, output, runs, check_equal)
    print_table(f"history, {events:,} events, the last {last:,}", times, gpu, tuple(PEERS))


if __name__ == "__main__":
    main()
