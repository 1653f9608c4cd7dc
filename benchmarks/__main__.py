"""Runs every benchmark that this machine can, or those named, each in a process of its own."""

import subprocess
import sys

import click

from benchmarks.timing import has_gpu

ANYWHERE = (
    "ctr",
    "start_up",
    "history",
    "counters",
    "sequences",
    "hot_key",
    "search",
    "cpu_kernels",
    "quantized",
    "hashed",
    "memory",
    "spill",
    "embed_grad",
)
WITH_GPU = (
    "ctr_large",
    "one_file",
    "decode_kernels",
    "ctr",
    "start_up",
    "history",
    "search",
    "graph",
    "appnp",
    "crossover",
    "gpu_kernels",
    "quantized",
    "hashed",
    "graph_kernel",
    "embed_grad",
    "large_graph",
)


@click.command(help=__doc__)
@click.argument("names", type=click.Choice(sorted({*ANYWHERE, *WITH_GPU})), nargs=-1, metavar="[NAME]...")
def main(names: tuple[str, ...]) -> None:
    chosen = names or (WITH_GPU if has_gpu() else ANYWHERE)
    failed = [
        name for name in chosen if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode
    ]
    if failed:
        raise click.ClickException(f"{', '.join(failed)} failed")


if __name__ == "__main__":
    main()
