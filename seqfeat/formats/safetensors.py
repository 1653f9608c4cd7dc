"""This module reads safetensors itself, as the format's package copies tensors and cannot load bfloat16."""

import functools
import json
import math
from typing import Any

import numpy as np

from seqfeat.data.arrays import BFLOAT16, Array
from seqfeat.formats.registry import NamedArrays
from seqfeat.storage.compression import damaged, reading
from seqfeat.storage.files import File, arrow_file, mapped
from seqfeat.storage.limits import MAX_HEADER_BYTES

_TYPES = {
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"{sign}{bits}": np.dtype(f"<{sign.lower()}{bits // 8}") for sign in "IU" for bits in (8, 16, 32, 64)},
    "BF16": BFLOAT16,
}


def open_safetensors(path: File, options: object = None) -> NamedArrays:
    """Open a safetensors file as a table. It is memory-mapped when the first tensor is loaded."""
    stand_ins, unsupported, places = {}, {}, {}
    try:
        header, data_start, data_size = _read_header(path)
        header.pop("__metadata__", None)
        for name, entry in header.items():
            dtype, shape, (start, end) = _TYPES.get(entry["dtype"]), entry["shape"], entry["data_offsets"]
            if dtype is None:
                unsupported[name] = f"{entry['dtype']}{shape}"
            elif not all(type(size) is int and size >= 0 for size in (*shape, start, end)):
                raise ValueError(f"tensor {name!r} has an invalid shape or offset")
            elif start + math.prod(shape) * dtype.itemsize == end <= data_size:
                stand_ins[name] = np.broadcast_to(np.empty((), dtype), shape)
                places[name] = slice(data_start + start, data_start + end)
            else:
                raise ValueError(f"tensor {name!r} does not lie where the header says")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise damaged(path, error) from error
    whole = functools.cache(lambda: mapped(path))

    def load(name: str) -> Array:
        return whole()[places[name]].view(stand_ins[name].dtype).reshape(stand_ins[name].shape)

    return NamedArrays(stand_ins, load, is_mapped=True, unsupported=unsupported)


def _read_header(path: File) -> tuple[Any, int, int]:
    """Return the parsed header, the offset of the first tensor, and how many bytes follow that offset."""
    with reading(str(path)), arrow_file(path) as file:
        data_start = 8 + int.from_bytes(file.read(8), "little")
        if data_start > MAX_HEADER_BYTES:
            raise ValueError(f"its header of {data_start:,} bytes is over the limit of {MAX_HEADER_BYTES:,}")
        if data_start > file.size():
            raise ValueError("the header runs past the end of the file")
        return json.loads(file.read(data_start - 8)), data_start, file.size() - data_start
