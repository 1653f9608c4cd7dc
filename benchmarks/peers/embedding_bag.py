"""What the usual and the tuned script share: sum pooling of every column with PyTorch."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
import torch

warnings.filterwarnings("ignore", "The given NumPy array is not writable")


def load_table(path: str, device: str) -> Any:
    return torch.from_numpy(np.load(path, mmap_mode="r")).to(device)


def pool(rows: pa.Table, table: Any) -> pa.Table:
    results = {}
    for name in rows.column_names:
        lists = rows[name].chunk(0)
        ids = torch.from_dlpack(lists.values).to(table.device)
        offsets = torch.from_dlpack(lists.offsets).to(table.device, torch.int64)
        sums = torch.nn.functional.embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True)
        flat = pa.Array.from_buffers(pa.float32(), sums.numel(), [None, pa.py_buffer(sums.cpu().numpy())])
        results[f"{name}_sum"] = pa.FixedSizeListArray.from_arrays(flat, table.shape[1])
    return pa.Table.from_arrays(list(results.values()), list(results))
