"""The tables and ids that the pooling kernels are timed on, on either device."""

import statistics
from collections.abc import Iterator, Mapping
from typing import Any

import click
import numpy as np
import torch

from benchmarks import workloads
from seqfeat.backends.reduction import Segments
from seqfeat.data.table import EmbeddingTable

ROWS = 1 << 20


def cases() -> Iterator[tuple[EmbeddingTable, dict[str, Segments]]]:
    rng = np.random.default_rng(0)
    offsets = workloads.offsets(rng, ROWS)

    def slot(ids: Any) -> Segments:
        return Segments(offsets[:-1], offsets[1:], ids)

    skewed = slot(workloads.skewed_ids(rng, offsets[-1]))
    uniform = slot(rng.integers(workloads.VOCABULARY, size=offsets[-1]))
    for width in (8, 11, 32, 128):
        drawn = torch.randn(
            workloads.VOCABULARY, width, device="cuda" if torch.cuda.is_available() else "cpu"
        )
        for dtype in ("float32", "float16"):
            values = drawn.to(getattr(torch, dtype)).cpu().numpy().copy()
            yield EmbeddingTable(f"4M x {width}, {dtype}", values), {"skewed": skewed, "uniform": uniform}
    small = EmbeddingTable("64 x 16, float32", rng.standard_normal((64, 16), np.float32))
    yield small, {"uniform": slot(uniform.entries % 64)}


def check_close(name: str, found: Any, expected: Any) -> None:
    if not torch.allclose(torch.as_tensor(found), torch.as_tensor(expected), rtol=2e-3, atol=2e-3):
        raise click.ClickException(f"the results differ for {name}")


def print_ratios(times: Mapping[str, Mapping[str, tuple[float, float]]]) -> None:
    """By table and then by ids: our milliseconds, and PyTorch's."""
    header = "".join(f" {ids} ids: seqfeat | `embedding_bag` | speed |" for ids in ("skewed", "uniform"))
    click.echo(f"| table |{header}\n" + "| --- " * 7 + "|")
    for table, by_ids in times.items():
        pairs = map(by_ids.get, ("skewed", "uniform"))
        cells = (
            f"{_shown(pair[0])} | {_shown(pair[1])} | {pair[1] / pair[0]:.2f}x" if pair else "| |"
            for pair in pairs
        )
        click.echo(f"| {table} | {' | '.join(cells)} |")
    ratios = [theirs / ours for by_ids in times.values() for ours, theirs in by_ids.values()]
    click.echo(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x.")


def _shown(milliseconds: float) -> str:
    return f"{milliseconds:.2f}" if milliseconds < 10 else f"{milliseconds:.0f}"
