"""Times a graph hop's CUDA kernels alone, beside cuSPARSE and gather + `index_add_`, all on the GPU."""

import itertools
import warnings
from dataclasses import replace
from typing import Any

import click
import cupy
import numpy as np
import torch

from benchmarks.gpu_kernels import REPEATS, milliseconds, time_seqfeat
from benchmarks.workloads import EDGES, NODE_WIDTH, NODES, graph_edges
from seqfeat.backends import devices
from seqfeat.backends.reduction import Blend, Segments, Term
from seqfeat.data.table import EmbeddingTable

GATHER_STEPS = 5  # all messages at once would take 26 GB


def time_cusparse(x: Any, slot: Segments, weights: Any) -> tuple[float, Any]:
    """PyTorch's CSR product is cuSPARSE's SpMM. This is the faster of its two index types."""
    offsets, senders = torch.as_tensor(np.append(slot.starts, EDGES)).cuda(), torch.as_tensor(slot.entries)
    out, times = torch.empty_like(x), []
    for index in (torch.int32, torch.int64):
        matrix = torch.sparse_csr_tensor(offsets.to(index), senders.to(index), weights, (NODES, NODES))

        def launch(matrix: Any = matrix) -> None:
            torch.addmm(out, matrix, x, beta=0, out=out)

        times.append(milliseconds(launch))
    return min(times), out.cpu().numpy()


def time_index_add(x: Any, senders: Any, receivers: Any, weights: Any) -> tuple[float, Any]:
    out = torch.empty_like(x)

    def launch() -> None:
        out.zero_()
        for step in range(GATHER_STEPS):
            edges = slice(step * EDGES // GATHER_STEPS, (step + 1) * EDGES // GATHER_STEPS)
            messages = x[senders[edges]]
            out.index_add_(
                0, receivers[edges], messages if weights is None else messages.mul_(weights[edges, None])
            )

    return milliseconds(launch), out.cpu().numpy()


@click.command(help=__doc__)
def main() -> None:
    warnings.filterwarnings("ignore", "Sparse")  # PyTorch's notes about its CSR tensors
    backend, rng = devices.start_cuda("cuda"), np.random.default_rng(0)
    # Small integers add up exactly in any order, so the results can be compared to the bit.
    table = EmbeddingTable(
        "nodes", cupy.asarray(rng.integers(-8, 9, (NODES, NODE_WIDTH), np.int8), np.float32)
    )
    x = torch.as_tensor(table.values)
    click.echo(f"\n{backend.model}; {NODES:,} x {NODE_WIDTH} float32; {EDGES:,} edges; median of {REPEATS}\n")
    click.echo(
        "| receivers | weights | seqfeat, ms | with a teleport | cuSPARSE | ratio | index_add_ | ratio |\n"
        + "| --- " * 8
        + "|"
    )
    for has_hubs, is_weighted in itertools.product((False, True), repeat=2):
        senders, receivers = map(cupy.asarray, graph_edges(rng, has_hubs))
        weights = cupy.asarray(rng.integers(1, 1 + 2**is_weighted, EDGES, np.int8), np.float32)
        order, offsets, _ = backend.group_by(receivers, NODES)
        offsets = backend.to_host(offsets)
        slot = Segments(offsets[:-1], offsets[1:], senders[order], weights[order] if is_weighted else None)
        ours, (got,) = time_seqfeat(table, [slot])
        blend = Blend(into_result=Term(0.5, 0.5, table.values))
        teleporting, (blended,) = time_seqfeat(table, [replace(slot, blend=blend)])
        ends = map(torch.as_tensor, (senders, receivers))
        peers = [
            time_cusparse(x, slot, torch.as_tensor(weights[order])),
            time_index_add(x, next(ends), next(ends), torch.as_tensor(weights) if is_weighted else None),
        ]
        if not all(np.array_equal(got, expected) for _, expected in peers):
            raise click.ClickException("the results differ")
        if not np.array_equal(blended, (got + backend.to_host(table.values)) / 2):
            raise click.ClickException("the results differ")
        cells = [
            "hubs" if has_hubs else "uniform",
            "yes" if is_weighted else "no",
            f"{ours:.2f}",
            f"{teleporting:.2f}",
        ]
        cells += [cell for theirs, _ in peers for cell in (f"{theirs:.2f}", f"{theirs / ours:.2f}x")]
        click.echo("| " + " | ".join(cells) + " |")


if __name__ == "__main__":
    main()
