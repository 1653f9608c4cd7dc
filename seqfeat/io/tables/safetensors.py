"""Tables in safetensors. Its own package copies each tensor, and gives NumPy no bfloat16."""

import json
import math
from pathlib import Path

import numpy as np

from seqfeat.arrays import BFLOAT16
from seqfeat.io.limits import MOST_HEADER_BYTES
from seqfeat.io.packed import damaged
from seqfeat.io.tables.arrays import ArrayTable
from seqfeat.io.tables.source import Kind, Stored

_TYPES = {
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"{sign}{bits}": np.dtype(f"<{sign.lower()}{bits // 8}") for sign in "IU" for bits in (8, 16, 32, 64)},
    "BF16": BFLOAT16,
}


def open_safetensors(path: Path) -> ArrayTable:
    file = np.asarray(np.memmap(path, np.uint8, "r"))
    data_start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    arrays, unusable = {}, {}
    try:
        if data_start > MOST_HEADER_BYTES:
            raise ValueError(f"its header of {data_start:,} bytes is over the limit of {MOST_HEADER_BYTES:,}")
        if data_start > len(file):
            raise ValueError("the header runs past the end of the file")
        header = json.loads(file[8:data_start].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            dtype, shape, (start, end) = _TYPES.get(entry["dtype"]), entry["shape"], entry["data_offsets"]
            if dtype is None:
                unusable[name] = Stored(Kind.OTHER, f"{entry['dtype']}{shape}")
            elif not all(type(size) is int and size >= 0 for size in shape):
                raise ValueError(f"tensor {name!r} has no proper shape")
            elif 0 <= start <= start + math.prod(shape) * dtype.itemsize == end <= len(file) - data_start:
                arrays[name] = file[data_start + start : data_start + end].view(dtype).reshape(shape)
            else:
                raise ValueError(f"tensor {name!r} does not lie where the header says")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, error) from error
    return ArrayTable(path, arrays, unusable)
