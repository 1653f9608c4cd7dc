"""Times the CUDA pooling kernels alone, beside PyTorch, with all data already on the GPU."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import click
import cupy
import numpy as np
import torch

from benchmarks import workloads
from benchmarks.kernel_cases import ROWS, cases, check_close, print_ratios
from seqfeat.backends.cuda.backend import start
from seqfeat.backends.reduction import Reduction, Segments
from seqfeat.data.table import EmbeddingTable

REPEATS = 15
STREAMED = "4M x 128, float32"  # with uniform ids, no cache helps it
SLOTS, SLOT_ROWS, SLOT_WIDTH, MAX_SLOT_IDS = 300, 4096, 11, 5  # about one chunk


def milliseconds(launch: Callable[[], object], stream: Any = cupy.cuda.Stream.null) -> float:
    times = []
    for _ in range(REPEATS):
        before = stream.record()
        launch()
        end = stream.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(before, end))
    return float(statistics.median(times))


def time_seqfeat(table: EmbeddingTable, slots: Sequence[Segments], cvm: bool = False) -> tuple[float, Any]:
    gpu, reduction = (
        start(0, None),
        Reduction(("sum",), "float32" if table.quantized else table.value_type, operator="mul", cvm=cvm),
    )
    with gpu.active() as stream:
        pooled, run_kernels = gpu.pooler(table).prepare(reduction, slots)
        return milliseconds(run_kernels, stream.cuda), gpu.to_host(pooled.results["sum"])


def race(table: EmbeddingTable, slots: Sequence[Segments], cvm: bool = False) -> tuple[float, float]:
    values = torch.from_numpy(table.values).cuda()
    bags = [[torch.from_numpy(array).cuda() for array in (slot.entries, slot.starts)] for slot in slots]

    def pool(ids: Any, starts: Any) -> Any:
        sums = torch.nn.functional.embedding_bag(ids, values, starts, mode="sum")
        if cvm:
            sums[:, :2].log1p_()
            sums[:, 1].sub_(sums[:, 0])
        return sums

    def loop() -> list[Any]:
        return [pool(*bag) for bag in bags]

    ours, found = time_seqfeat(table, slots, cvm)
    check_close(table.name, found, torch.stack(loop()).cpu())
    return ours, milliseconds(loop)


def copied_bytes_per_millisecond() -> float:
    """Read and written."""
    source = torch.zeros(1 << 30, device="cuda")
    target = torch.empty_like(source)
    return float(2 * source.nbytes / milliseconds(lambda: target.copy_(source)))


def many_slots() -> tuple[EmbeddingTable, list[Segments]]:
    rng, slots = np.random.default_rng(0), []
    for _ in range(SLOTS):
        ends = np.cumsum(lengths := rng.integers(MAX_SLOT_IDS + 1, size=SLOT_ROWS))
        slots.append(Segments(ends - lengths, ends, workloads.skewed_ids(rng, ends[-1])))
    return EmbeddingTable("slots", rng.random((workloads.VOCABULARY, SLOT_WIDTH), np.float32)), slots


@click.command(help=__doc__)
def main() -> None:
    click.echo(f"\n{ROWS:,} sums; {start(0, None).model}; PyTorch {torch.__version__}; median of {REPEATS}\n")
    times, moved = {}, {}
    for table, slots in cases():
        times[table.name] = {ids: race(table, [slot]) for ids, slot in slots.items()}
        ids = slots["uniform"].entries
        moved[table.name] = ids.nbytes + (len(ids) + ROWS) * table.values[0].nbytes
    print_ratios(times)
    rate, copy = moved[STREAMED] / times[STREAMED]["uniform"][0], copied_bytes_per_millisecond()
    click.echo(
        f"{STREAMED}, uniform ids: {rate / 1e6:,.0f} GB/s, {rate / copy:.0%} of a copy's {copy / 1e6:,.0f}."
    )
    ours, theirs = race(*many_slots(), cvm=True)
    click.echo(
        f"{SLOTS} slots with CVM: {ours:.3f} ms, and a PyTorch loop {theirs:.2f} ms: {theirs / ours:.0f}x."
    )


if __name__ == "__main__":
    main()
