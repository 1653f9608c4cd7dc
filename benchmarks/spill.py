"""Times logs and graphs in 512 MB and with memory to spare, with their peaks. It needs 30 GB of disk."""

import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np

from benchmarks import workloads
from benchmarks.timing import check_same_bits, machine, timed

BUDGET, MAX_PEAK_MB = "512MB", 900
TABLE_ROWS = 500_000
NODES_PER_EDGE = 0.04  # so that 100 million edges go with 2 GB of vectors


def history(folder: Path, events: int) -> list[object]:
    data = workloads.make_history(folder, events)
    log = ["--events", data / "events", "--by", "user_id", "--time", "time", "--last", workloads.LAST]
    # The table has one size. Its mapped pages count in the peak, and would hide the log's own memory.
    np.save(table := folder / "table.npy", np.load(data / "table.npy", mmap_mode="r")[:TABLE_ROWS])
    return [
        "pool",
        data / "rows",
        *log,
        "-c",
        "item_id",
        "--table",
        table,
        "--hash",
        "mod",
        "--reduce",
        "mean",
    ]


def counters(folder: Path, events: int) -> list[object]:
    data = workloads.make_counters(folder, events)
    log = ["--events", data, "--by", "key", "--time", "time", "--window", "1h,1d,all"]
    return ["pool", data, *log, "-c", "click", "--count"]


def graph(folder: Path, edges: int) -> list[object]:
    data = workloads.make_graph(folder, int(edges * NODES_PER_EDGE), edges)
    hops = ["--hops", workloads.HOPS, "--last-hop", "--reduce", "mean"]
    return ["graph", data / "nodes.npy", "--edges", data / "edges", *hops]


CASES: dict[str, Callable[[Path, int], list[object]]] = {
    "history": history,
    "counters": counters,
    "graph": graph,
}


def measure(words: list[object], scratch: Path, runs: int) -> tuple[float, int, float, int]:
    """Return the seconds and the peak MB with memory to spare, and then within the budget."""
    command = [sys.executable, "-m", "seqfeat", *map(str, words), "--device", "cpu", "--quiet"]
    free, limited, cache = scratch / "free", scratch / "limited", scratch.parent / "kernels"
    measured: dict[Path, list[tuple[float, int]]] = {free: [], limited: []}
    for _ in range(runs + 1):  # the first compiles the kernels
        for output, flags in ((free, []), (limited, ["--memory", BUDGET])):
            shutil.rmtree(output, ignore_errors=True)
            os.sync()
            measured[output].append(timed([*command, "-o", str(output), *flags], output, cache))
    check_same_bits(limited, free)
    seconds = [statistics.median(each for each, _ in own[1:]) for own in measured.values()]
    peaks = [max(each for _, each in own[1:]) >> 20 for own in measured.values()]
    return seconds[0], peaks[0], seconds[1], peaks[1]


@click.command(help=__doc__)
@click.argument("cases", type=click.Choice(list(CASES)), nargs=-1)
@click.option("--size", default=100_000_000, show_default=True, help="Events or edges. A tenth is run too.")
@click.option("--runs", default=3, show_default=True)
def main(cases: tuple[str, ...], size: int, runs: int) -> None:
    click.echo(f"\nspill; {machine(False)}; median of {runs}\n")
    click.echo(
        f"| job | size | seconds | peak, MB | seconds in {BUDGET} | peak, MB | slower |\n"
        + "| --- " * 7
        + "|"
    )
    peaks = []
    with tempfile.TemporaryDirectory(prefix="seqfeat-benchmark-") as root:
        for name in cases or CASES:
            for count in (size // 10, size):
                with tempfile.TemporaryDirectory(dir=root) as scratch:
                    free, free_peak, limited, peak = measure(
                        CASES[name](Path(scratch), count), Path(scratch), runs
                    )
                figures = f"{free:.2f} | {free_peak:,} | {limited:.2f} | {peak:,} | {limited / free:.2f}x"
                click.echo(f"| `{name}` | {count:,} | {figures} |")
                peaks.append(peak)
    if max(peaks) >= MAX_PEAK_MB:
        raise click.ClickException(f"a peak is not under {MAX_PEAK_MB} MB")


if __name__ == "__main__":
    main()
