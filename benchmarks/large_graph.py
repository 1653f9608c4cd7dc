"""Times three hops over a graph that exceeds the host's and the GPU's budgets. It needs 55 GB of disk."""

import json
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

from benchmarks import workloads
from benchmarks.timing import machine, timed

_CHECKED_ROWS = 1 << 20


@click.command(help=__doc__)
@click.option("--nodes", default=20_000_000, show_default=True)
@click.option("--edges", default=500_000_000, show_default=True)
@click.option("--memory", default="16GB", show_default=True)
@click.option("--gpu-memory", default="12GB", show_default=True)
@click.option("--device", "devices", default=["cuda"], multiple=True, show_default=True)
def main(nodes: int, edges: int, memory: str, gpu_memory: str, devices: tuple[str, ...]) -> None:
    click.echo(f"\nlarge graph; {machine('cuda' in devices)}; {nodes:,} nodes, {edges:,} edges; one run\n")
    click.echo("| device | budgets | seconds | peak memory, GB | spilled, GB |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory(prefix="seqfeat-benchmark-") as scratch:
        folder = Path(scratch)
        small, large = (
            workloads.make_graph(folder, 100_000, 1_600_000),
            workloads.make_graph(folder, nodes, edges),
        )

        def run(data: Path, device: str, name: str, *budgets: str) -> str:
            words = [
                "graph",
                data / "nodes.npy",
                "--edges",
                data / "edges",
                "--hops",
                workloads.HOPS,
                "--last-hop",
            ]
            words += [
                "--reduce",
                "mean",
                "-o",
                folder / name / "hops.npy",
                "--report",
                folder / "report.json",
            ]
            command = [
                sys.executable,
                "-m",
                "seqfeat",
                *map(str, words),
                "--device",
                device,
                "--quiet",
                *budgets,
            ]
            seconds, peak = timed(command, folder / name, folder / "kernels")
            spilled = sum(
                each["bytes"] for each in json.loads((folder / "report.json").read_text()).get("spilled", ())
            )
            figures = f"{seconds:.1f} | {peak / 2**30:.1f} | {spilled / 2**30:.0f}"
            return f"| {device} | {' '.join(budgets) or 'none'} | {figures} |"

        for device in devices:
            run(small, device, "free")  # these two compile the kernels
            run(small, device, "limited", "--memory", "32MB")
            click.echo(run(large, device, "limited", "--memory", memory, "--gpu-memory", gpu_memory))
            click.echo(run(large, device, "free"))
            limited, free = (
                np.load(folder / name / "hops.npy", mmap_mode="r") for name in ("limited", "free")
            )
            for rows in (slice(first, first + _CHECKED_ROWS) for first in range(0, nodes, _CHECKED_ROWS)):
                if limited.shape != free.shape or not np.array_equal(limited[rows], free[rows]):
                    raise click.ClickException("the results differ from those with no budgets")
            del limited, free


if __name__ == "__main__":
    main()
