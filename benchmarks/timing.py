"""Times programs as whole processes, in turns, once their outputs are seen to agree."""

import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import click
import pyarrow as pa

from seqfeat.backends import devices

# A process starts with its parent's peak memory as its own, so each is run from a small one.
_WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass
class Times:
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    first_run: float | None = None  # with no compiled kernels

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def timed(command: list[str], output: Path, cache: Path) -> tuple[float, int]:
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    environment = os.environ | {"SEQFEAT_CACHE_DIR": str(cache)}
    watched = [sys.executable, "-c", _WATCHER, *command]
    *_, seconds, peak = subprocess.run(
        watched, env=environment, check=True, stdout=subprocess.PIPE
    ).stdout.split()
    return float(seconds), int(peak) << 10


def race(
    contenders: dict[str, list[str]], output: Path, runs: int, check: Callable[[str, Path, Path], None]
) -> dict[str, Times]:
    """Each writes to the folder `output`. `check` is given a contender's name, its output and seqfeat's."""
    expected, cache = output.with_name("expected"), output.with_name("kernels")
    times = {name: Times() for name in contenders}
    for name in (name for name in contenders if "seqfeat" in name):
        times[name].first_run = timed(contenders[name], output, cache)[0]
    output.rename(expected)
    os.sync()
    for run in range(runs):  # in turns, so that a slow minute falls on all alike
        for name, command in contenders.items():
            seconds, peak = timed(command, output, cache)
            times[name].seconds.append(seconds)
            times[name].peak_bytes = max(times[name].peak_bytes, peak)
            if run == 0:
                check(name, output, expected)
            click.echo(f"run {run + 1}: {name} took {seconds:.2f} s", err=True)
    return times


def machine(gpu: bool) -> str:
    card = f"{devices.start_cuda('cuda').model}, " if gpu else ""
    return (
        f"{card}{len(os.sched_getaffinity(0))} cores ({devices.start_cpu(1).model}); pyarrow {pa.__version__}"
    )


def print_table(title: str, times: dict[str, Times], gpu: bool, peers: tuple[str, ...]) -> None:
    """Speed is against the fastest contender whose name holds one of `peers`."""
    runs = len(next(iter(times.values())).seconds)
    click.echo(f"\n{title}; {machine(gpu)}; median of {runs}\n")
    medians = (own.median for name, own in times.items() if any(peer in name for peer in peers))
    fastest = min(medians, default=None)
    click.echo("| | seconds | range | speed | peak memory, GB | first run |\n" + "| --- " * 6 + "|")
    for name, own in times.items():
        cells = [
            name,
            f"{own.median:.2f}",
            f"{min(own.seconds):.2f} to {max(own.seconds):.2f}",
            "" if fastest is None else f"{fastest / own.median:.2f}x",
            f"{own.peak_bytes / 2**30:.1f}",
            "" if own.first_run is None else f"{own.first_run:.2f}",
        ]
        click.echo(f"| {' | '.join(cells)} |")
