"""Times the CUDA pooling kernels alone, beside `torch.embedding_bag`, with all data already on the card."""

import itertools
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import click
import cupy
import numpy as np
import torch

from benchmarks import workloads
from seqfeat.backends.cuda.card import card
from seqfeat.backends.cuda.pool import CudaPooler
from seqfeat.backends.interface import Reduction, Slot
from seqfeat.backends.launch import Call
from seqfeat.table import Table

ROWS = 1 << 20
REPEATS = 15


def milliseconds(launch: Callable[[], object], stream: Any) -> float:
    times = []
    for _ in range(REPEATS):
        start = stream.record()
        launch()
        end = stream.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end))
    return float(statistics.median(times))


def time_seqfeat(pooler: CudaPooler, table: Table, slot: Slot) -> tuple[float, Any]:
    call = Call(Reduction(("sum",), table.values.dtype.name, operator="mul"), [slot], table)
    outputs: list[Any] = [
        np.empty(call.result_shape, table.values.dtype),
        np.empty(call.tally_shape, np.int64),
    ]
    with card(0, None).channels.borrow() as channel:
        launch, awaited = pooler.send(channel, call, outputs)
        time = milliseconds(launch, channel.stream)
        channel.receive(awaited)
    return time, outputs[0][0, 0]


def time_torch(table: Table, slot: Slot) -> tuple[float, Any]:
    ids, values, starts = (
        torch.from_numpy(array).cuda() for array in (slot.entries, table.values, slot.starts)
    )

    def launch() -> Any:
        return torch.nn.functional.embedding_bag(ids, values, starts, mode="sum")

    return milliseconds(launch, cupy.cuda.Stream.null), launch().cpu().numpy()


def cases() -> Iterator[tuple[Table, dict[str, Slot]]]:
    rng = np.random.default_rng(0)
    offsets = workloads.offsets(rng, ROWS)

    def slot(ids: Any) -> Slot:
        return Slot(offsets[:-1], offsets[1:], ids)

    skewed = slot(workloads.skewed_ids(rng, offsets[-1]))
    uniform = slot(rng.integers(workloads.VOCABULARY, size=offsets[-1]))
    for width, dtype in itertools.product((8, 11, 32, 128), ("float32", "float16")):
        values = (
            torch.randn(workloads.VOCABULARY, width, device="cuda").to(getattr(torch, dtype)).cpu().numpy()
        )
        yield Table(f"4M x {width} {dtype}", values), {"skewed": skewed, "uniform": uniform}
    yield (
        Table("64 x 16 float32", rng.standard_normal((64, 16), np.float32)),
        {"uniform": slot(uniform.entries % 64)},
    )


@click.command(help=__doc__)
def main() -> None:
    click.echo(f"{card(0, None).model}; {ROWS:,} sequences; sum; median of {REPEATS}\n")
    click.echo("| table | ids | seqfeat, ms | PyTorch, ms | ratio |\n" + "| --- " * 5 + "|")
    for table, slots in cases():
        pooler = CudaPooler(card(0, None), table)
        for ids, slot in slots.items():
            (ours, got), (theirs, expected) = time_seqfeat(pooler, table, slot), time_torch(table, slot)
            if not np.allclose(got, expected, rtol=2e-3, atol=2e-3):
                raise click.ClickException(f"the results differ for {table.name}, {ids} ids")
            click.echo(f"| {table.name} | {ids} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.2f}x |")


if __name__ == "__main__":
    main()
