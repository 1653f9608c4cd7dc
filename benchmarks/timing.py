"""Times programs as whole processes, in turns, once their outputs are seen to agree."""

import importlib.util
import itertools
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqfeat import driver
from seqfeat.backends import devices
from seqfeat.data.arrays import is_list

_CHECKED_ROWS = 1 << 14
# A process starts with its parent's peak memory as its own, so each is run from a small one.
_WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


_IMPORTS = """
import contextlib, importlib
ours = ["seqfeat.jit.translate", "seqfeat.run.job"]
for name in [*ours, *"cupy pyarrow.parquet pandas polars duckdb torch torch_geometric".split()]:
    with contextlib.suppress(ImportError):
        importlib.import_module(name)
"""


@dataclass
class Times:
    seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    first_run: float | None = None  # with no compiled kernels

    def add(self, seconds: float, peak_bytes: int) -> None:
        self.seconds.append(seconds)
        self.peak_bytes = max(self.peak_bytes, peak_bytes)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def has_gpu() -> bool:
    return driver.cuda_version() is not None


def timed(command: list[str], output: Path, cache: Path) -> tuple[float, int]:
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir()
    caches = {"SEQFEAT_CACHE_DIR": cache, "CUPY_CACHE_DIR": cache / "cupy", "CUDA_CACHE_PATH": cache / "cuda"}
    environment = os.environ | {name: str(folder) for name, folder in caches.items()}
    # Installed packages come with bytecode, though some images strip it or forbid writing it.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    environment.setdefault("PYTHONPYCACHEPREFIX", str(Path(tempfile.gettempdir(), "seqfeat-bytecode")))
    watched = [sys.executable, "-c", _WATCHER, *command]
    *_, seconds, peak = subprocess.run(
        watched, env=environment, check=True, stdout=subprocess.PIPE
    ).stdout.split()
    return float(seconds), int(peak) << 10


def fill_bytecode_cache(output: Path, cache: Path) -> None:
    """Import the contenders' libraries once, so that no timed run has to compile them."""
    timed([sys.executable, "-c", _IMPORTS], output, cache)


def peer_commands(peers: dict[str, str], data: Path, output: Path) -> dict[str, list[str]]:
    """Return the command of each peer whose library is installed. `peers` has their modules by library."""
    installed = (name for name in peers if importlib.util.find_spec(name.lower().removeprefix("py")))
    return {
        name: [sys.executable, "-m", f"benchmarks.peers.{peers[name]}", str(data), str(output)]
        for name in installed
    }


def race(
    contenders: dict[str, list[str]], output: Path, runs: int, check: Callable[[str, Path, Path], None]
) -> dict[str, Times]:
    """Each writes to the folder `output`. `check` is given a contender's name, its output and seqfeat's."""
    expected, cache = output.with_name("expected"), output.with_name("kernels")
    times = {name: Times() for name in contenders}
    fill_bytecode_cache(output, cache)
    for name in (name for name in contenders if "seqfeat" in name):
        times[name].first_run = timed(contenders[name], output, cache / name)[0]
    output.rename(expected)
    os.sync()
    # In turns, so that a slow minute falls on all alike. The order changes, as a run can slow the next.
    for run in range(runs):
        for name in random.Random(run).sample(list(contenders), len(contenders)):
            seconds, peak = timed(contenders[name], output, cache / name)
            times[name].add(seconds, peak)
            if run == 0:
                check(name, output, expected)
            click.echo(f"run {run + 1}: {name} took {seconds:.2f} s", err=True)
    return times


def check_equal(name: str, output: Path, expected: Path, tolerance: float = 1e-4) -> None:
    """Every value: floats to the rounding of float32 sums that are taken in another order."""
    got, wanted = map(_all_rows, (output, expected))
    if got.column_names != wanted.column_names or not 0 < got.num_rows == wanted.num_rows:
        raise click.ClickException(f"{name}: the columns or the number of rows differ")

    def check(column: str, start: int) -> None:
        left, right = (each[column].slice(start, _CHECKED_ROWS).combine_chunks() for each in (got, wanted))
        if is_list(right.type):
            if not np.array_equal(left.value_lengths(), right.value_lengths()):
                raise click.ClickException(f"{name}: the lengths of {column} differ")
            left, right = left.flatten(), right.flatten()
        is_result = pa.types.is_floating(right.type)
        if not (np.allclose(left, right, rtol=1e-4, atol=tolerance) if is_result else left == right):
            raise click.ClickException(f"{name}: the values of {column} differ")

    blocks = itertools.product(wanted.column_names, range(0, wanted.num_rows, _CHECKED_ROWS))
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        list(threads.map(check, *zip(*blocks, strict=True)))


def check_same_bits(output: Path, expected: Path) -> None:
    """Compare two folders of seqfeat's, a file at a time. They hold no NaN, which would equal nothing."""
    names = [sorted(each.name for each in folder.glob("*.parquet")) for folder in (output, expected)]
    if not names[0] or names[0] != names[1]:
        raise click.ClickException(f"{output} and {expected} have different files")
    for name in names[0]:
        if not pq.read_table(output / name).equals(pq.read_table(expected / name)):
            raise click.ClickException(f"{name} differs between {output} and {expected}")


def _all_rows(folder: Path) -> pa.Table:
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        return pa.concat_tables(threads.map(pq.read_table, sorted(folder.glob("*.parquet"))))


def machine(gpu: bool) -> str:
    model = f"{devices.start_cuda('cuda').model}, " if gpu else ""
    cores = f"{len(os.sched_getaffinity(0))} cores ({devices.start_cpu(1).model})"
    return f"{model}{cores}; pyarrow {pa.__version__}"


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
