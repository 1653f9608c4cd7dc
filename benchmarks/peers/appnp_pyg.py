"""The `appnp` job in PyG, tuned as `graph_pyg` is. Each hop is one fused product of cuSPARSE or MKL."""

import sys
from pathlib import Path

from benchmarks.peers.graph_pyg import start, write

HOPS, TELEPORT = 10, 0.1


def main(data: Path, output: Path) -> None:
    x, pairs = start(data)
    import torch
    from torch_geometric import EdgeIndex
    from torch_geometric.utils import add_remaining_self_loops, degree

    pairs = add_remaining_self_loops(pairs, num_nodes=len(x))[0]
    edges = EdgeIndex(pairs, sparse_size=(len(x), len(x))).sort_by("row")[0]
    receivers, senders = edges.as_tensor()
    weights = (degree(receivers, len(x))[receivers] * degree(senders, len(x))[senders]).rsqrt()
    adjacency, z = edges.to_sparse_csr(weights), x
    for _ in range(HOPS):
        z = torch.addmm(x, adjacency, z, beta=TELEPORT, alpha=1 - TELEPORT)
    write(z, f"x_sum_hop{HOPS}", output)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
