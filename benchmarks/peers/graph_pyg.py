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
THREADS = ThreadPoolExecutor(pa.cpu_count())


def read_edges(folder: Path) -> Any:
    edges = pq.read_table(folder)
    return np.stack([edges[name].to_numpy() for name in ("dst", "src")])


def start(data: Path) -> tuple[Any, Any]:
    """Read the files while PyTorch is imported. Return the nodes' vectors and the edges, on the device."""
    pairs, nodes = THREADS.submit(read_edges, data / "edges"), THREADS.submit(np.load, data / "nodes.npy")
    import torch
    import torch_geometric  # noqa: F401

    warnings.filterwarnings("ignore", "Sparse")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.from_numpy(nodes.result()).to(device), torch.from_numpy(pairs.result()).to(device)


def write(x: Any, name: str, output: Path) -> None:
    def write_chunk(start: int) -> None:
        vectors = pa.FixedSizeListArray.from_arrays(
            x[start : start + CHUNK_ROWS].cpu().numpy().ravel(), x.shape[1]
        )
        tuned = {"use_dictionary": False, "compression": "none", "write_statistics": False}
        pq.write_table(pa.table({name: vectors}), output / f"{start:010}.parquet", **tuned)

    list(THREADS.map(write_chunk, range(0, len(x), CHUNK_ROWS)))


def main(data: Path, output: Path) -> None:
    x, pairs = start(data)
    from torch_geometric import EdgeIndex

    adjacency = EdgeIndex(pairs, sparse_size=(len(x), len(x))).sort_by("row")[0].to_sparse_csr()
    degrees = adjacency.crow_indices().diff().clamp(min=1)[:, None]
    for _ in range(HOPS):
        x = adjacency @ x / degrees
    write(x, f"x_mean_hop{HOPS}", output)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
