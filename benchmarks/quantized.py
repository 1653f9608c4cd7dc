"""Times the pooling kernel on quantised tables, beside the same sums in float32 and beside PyTorch's."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np
import torch

from benchmarks import workloads
from benchmarks.kernel_cases import ROWS, check_close
from benchmarks.timing import has_gpu, machine
from seqfeat.backends import devices
from seqfeat.backends.reduction import Reduction, Segments
from seqfeat.data.table import EmbeddingTable
from seqfeat.machine import available_threads

WIDTH, REPEATS = 128, 9
IN_PYTORCH = {"int8": "byte", "int4": "4bit", "int2": "2bit"}


def operator(layout: str, verb: str) -> Any:
    return getattr(torch.ops.quantized, f"embedding_bag_{IN_PYTORCH[layout]}_{verb}")


def on_cpu(table: EmbeddingTable, slot: Segments) -> list[float]:
    """Return our milliseconds and PyTorch's, taken in turns. Both allocate their results."""
    pooler = devices.start_cpu(available_threads()).pooler(table)
    values, ids, starts = map(torch.from_numpy, (table.values, slot.entries, slot.starts))
    theirs = functools.partial(torch.nn.functional.embedding_bag, ids, values, starts, mode="sum")
    if table.quantized:
        theirs = functools.partial(operator(table.quantized, "rowwise_offsets"), values, ids, starts)

    def ours() -> Any:
        return pooler.pool(Reduction(("sum",)), [slot]).results["sum"][0]

    check_close(table.name, ours(), theirs())
    times: dict[Callable[[], Any], list[float]] = {ours: [], theirs: []}
    for work in list(times) * REPEATS:
        start = time.perf_counter()
        work()
        times[work].append(1000 * (time.perf_counter() - start))
    return list(map(statistics.median, times.values()))


def on_gpu(table: EmbeddingTable, slot: Segments) -> list[float]:
    """Return our milliseconds. The results are checked against the CPU's."""
    from benchmarks.gpu_kernels import time_seqfeat

    milliseconds, (found,) = time_seqfeat(table, [slot])
    expected = devices.start_cpu(available_threads()).pooler(table).pool(Reduction(("sum",)), [slot])
    check_close(table.name, found, expected.results["sum"][0])
    return [milliseconds]


@click.command(help=__doc__)
def main() -> None:
    gpu, rng = has_gpu(), np.random.default_rng(0)
    torch.set_num_threads(available_threads())
    offsets = workloads.offsets(rng, ROWS)
    slot = Segments(offsets[:-1], offsets[1:], rng.integers(workloads.VOCABULARY, size=offsets[-1]))
    floats = torch.randn(workloads.VOCABULARY, WIDTH, device="cuda" if gpu else "cpu").cpu()
    click.echo(
        f"\n{ROWS:,} sums of uniform ids at width {WIDTH}; {machine(gpu)}; PyTorch {torch.__version__}\n"
    )
    click.echo("| table | seqfeat, ms |" + " PyTorch |" * (not gpu) + "\n" + "| --- " * (3 - gpu) + "|")
    for layout in (None, *IN_PYTORCH):
        values = operator(layout, "prepack")(floats) if layout else floats
        table = EmbeddingTable(layout or "float32", values.numpy().copy(), quantized=layout)
        times = (on_gpu if gpu else on_cpu)(table, slot)
        click.echo(f"| {table.name} | {' | '.join(f'{each:.2f}' for each in times)} |")


if __name__ == "__main__":
    main()
