"""The `history` job in PyTorch, tuned: one sort, `searchsorted`, and a writer per core."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

LAST, CHUNK_ROWS = 50, 1 << 17


def main(data: Path, output: Path) -> None:
    threads = ThreadPoolExecutor(pa.cpu_count())
    # Read while PyTorch is imported and CUDA starts.
    reads = [threads.submit(pq.read_table, data / name) for name in ("events", "rows")]
    stored = threads.submit(np.load, data / "table.npy")
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    table = torch.from_numpy(stored.result()).to(device)
    units = torch.nn.functional.normalize(table)
    events, rows = (read.result() for read in reads)

    def columns(source: pa.Table) -> list[Any]:
        names = ("user_id", "time", "item_id")
        return [
            torch.from_numpy(np.concatenate([c.view(pa.int64()) for c in source[n].chunks])).to(device)
            for n in names
        ]

    (event_users, event_times, items), (users, times, targets) = columns(events), columns(rows)
    first = torch.minimum(event_times.min(), times.min())
    span = torch.maximum(event_times.max(), times.max()) - first + 1
    keys, order = torch.sort(event_users * span + (event_times - first), stable=True)
    items = items[order]
    ends = torch.searchsorted(keys, users * span + (times - first))
    counts = (ends - torch.searchsorted(keys, users * span)).clamp(max=LAST)

    def write(start: int, means: Any, similarities: Any) -> None:
        part = rows.slice(start, CHUNK_ROWS)
        vectors = pa.FixedSizeListArray.from_arrays(means.cpu().numpy().ravel(), means.shape[1])
        part = part.append_column("item_id_mean", vectors)
        part = part.append_column("item_id_sim_max", pa.array(similarities.cpu().numpy()))
        tuned = {"use_dictionary": False, "compression": "none", "write_statistics": False}
        pq.write_table(part, output / f"{start:010}.parquet", **tuned)

    back, writes = torch.arange(1, LAST + 1, device=device), []
    for start in range(0, len(ends), CHUNK_ROWS):
        own = slice(start, start + CHUNK_ROWS)
        count = counts[own, None]
        ids, is_entry = items[(ends[own, None] - back).clamp(min=0)], back <= count
        shares = is_entry / count.clamp(min=1)
        means = torch.nn.functional.embedding_bag(ids, table, mode="sum", per_sample_weights=shares)
        cosines = torch.bmm(units[ids], units[targets[own], :, None])[..., 0].masked_fill(~is_entry, -2)
        writes.append(threads.submit(write, start, means, cosines.amax(1) * (count[:, 0] > 0)))
    for each in writes:
        each.result()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
