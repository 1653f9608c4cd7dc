"""Times the CPU's pooling kernel alone, beside `torch.embedding_bag` on as many threads."""

import statistics
import time
from typing import Any

import click
import torch

from benchmarks.kernel_cases import ROWS, cases, check_close, print_ratios
from benchmarks.timing import machine
from seqfeat.backends import devices
from seqfeat.backends.reduction import Reduction, Segments
from seqfeat.data.table import EmbeddingTable
from seqfeat.machine import available_threads

REPEATS = 9


def milliseconds(table: EmbeddingTable, slot: Segments, threads: int) -> tuple[float, float]:
    """Ours and PyTorch's, in turns. Both allocate their results."""
    pooler, reduction = devices.start_cpu(threads).pooler(table), Reduction(("sum",), table.values.dtype.name)
    ids, values, starts = map(torch.from_numpy, (slot.entries, table.values, slot.starts))

    def ours() -> Any:
        return pooler.pool(reduction, [slot]).results["sum"][0]

    def theirs() -> Any:
        return torch.nn.functional.embedding_bag(ids, values, starts, mode="sum").numpy()

    check_close(table.name, ours(), theirs())
    times: dict[Any, list[float]] = {ours: [], theirs: []}
    for work in [ours, theirs] * REPEATS:
        start = time.perf_counter()
        work()
        times[work].append(1000 * (time.perf_counter() - start))
    return statistics.median(times[ours]), statistics.median(times[theirs])


@click.command(help=__doc__)
def main() -> None:
    torch.set_num_threads(threads := available_threads())
    click.echo(f"\n{ROWS:,} sums; {machine(gpu=False)}; PyTorch {torch.__version__}; median of {REPEATS}\n")
    print_ratios(
        {
            table.name: {ids: milliseconds(table, slot, threads) for ids, slot in slots.items()}
            for table, slots in cases()
        }
    )


if __name__ == "__main__":
    main()
