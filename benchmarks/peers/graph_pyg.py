"""The `graph` job in PyG, tuned: it reads while it imports, uses sparse CSR, and writes on all cores."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

HOPS, CHUNK_ROWS = 3, 1 << 16


def read_edges(folder: Path) -> Any:
    edges = pq.read_table(folder)
    return np.stack([edges[name].to_numpy() for name in ("dst", "src")])


def main(data: Path, output: Path) -> None:
    threads = ThreadPoolExecutor(pa.cpu_count())
    pairs, nodes = threads.submit(read_edges, data / "edges"), threads.submit(np.load, data / "nodes.npy")
    import torch
    from torch_geometric import EdgeIndex

    warnings.filterwarnings("ignore", "Sparse")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.from_numpy(nodes.result()).to(device)
    edges = EdgeIndex(torch.from_numpy(pairs.result()).to(device), sparse_size=(len(x), len(x)))
    adjacency = edges.sort_by("row")[0].to_sparse_csr()
    degrees = adjacency.crow_indices().diff().clamp(min=1)[:, None]
    for _ in range(HOPS):
        x = adjacency @ x / degrees

    def write(start: int) -> None:
        vectors = pa.FixedSizeListArray.from_arrays(
            x[start : start + CHUNK_ROWS].cpu().numpy().ravel(), x.shape[1]
        )
        tuned = {"use_dictionary": False, "compression": "none", "write_statistics": False}
        pq.write_table(pa.table({f"x_mean_hop{HOPS}": vectors}), output / f"{start:010}.parquet", **tuned)

    list(threads.map(write, range(0, len(x), CHUNK_ROWS)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
