"""This module hashes ids to table rows on the host."""

import numpy as np

from seqfeat.backends.cpu.kernels import kernel
from seqfeat.backends.ids import Hashing
from seqfeat.data.arrays import Array, Positions, Texts, allocate, contiguous
from seqfeat.jit.loader import address

_DECIMAL_BYTES = 24  # a sign and up to 20 digits


def hashed(ids: Array | Texts, hashing: Hashing) -> Positions:
    """Return the table's row for each integer or string, or PADDING."""
    rows, table = allocate((len(ids),), np.int64), hashing.table
    if isinstance(ids, Texts):
        hash_texts = kernel("hashing", "build_for_texts", table.hash)
        hash_texts(address(ids.offsets), address(ids.data), len(ids), len(table.values), address(rows))
        return rows
    ids, digits = contiguous(ids), np.empty(_DECIMAL_BYTES, np.uint8)
    hash_ids = kernel("hashing", "build_for_integers", hashing.function(ids))
    hash_ids(address(ids), len(ids), *hashing.arguments(ids), address(rows), address(digits) + len(digits))
    return rows
