"""This module writes kept columns of integers and times as Parquet pages, where they need no hashing.

pyarrow finds a column's dictionary by hashing every value. But integers from a narrow range can take that
whole range as their dictionary, and those that rarely repeat need none.
"""

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, buffer_view, numpy_type
from seqfeat.parquet.page_format import (
    CODECS,
    PHYSICAL_TYPES,
    PageFormat,
    packed_run,
    repeated_run,
    with_length,
)
from seqfeat.parquet.thrift import (
    BINARY,
    DICTIONARY_PAGE,
    I32,
    I64,
    LIST,
    PLAIN,
    RLE,
    RLE_DICTIONARY,
    STRUCT,
    Struct,
)
from seqfeat.storage.appender import Buffer

MANY_ROWS = 1 << 13  # for fewer, pyarrow takes less time than the Python here
PAGE_ROWS = 1 << 17
_MAX_DICTIONARY = 1 << 16
_SAMPLED_ROWS = 512


def is_varied(values: Array) -> bool:
    """Return whether a sample of many values mostly differs, so that a dictionary would gain little."""
    return len(set(values[:: 1 + len(values) // _SAMPLED_ROWS].tolist())) > _SAMPLED_ROWS // 2


def encode_integers(
    field: pa.Field, column: pa.ChunkedArray, stored: PageFormat
) -> tuple[list[Buffer], Struct] | None:
    """Return a column chunk's buffers and its ColumnMetaData, or None if it is better left to pyarrow."""
    if len(column) < MANY_ROWS or column.null_count or (dtype := _integer_type(field.type)) is None:
        return None
    pieces = [buffer_view(piece, 1, dtype) for piece in column.chunks]
    values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
    values = values if dtype.itemsize >= 4 else values.astype(np.int32)
    lowest, highest = values.min(), values.max()
    count = int(highest) - int(lowest) + 1
    is_narrow = count <= min(_MAX_DICTIONARY, len(values) // 4)
    if not (is_narrow or is_varied(values)):
        return None

    pages = []
    if is_narrow:
        dictionary = np.arange(count, dtype=values.dtype) + lowest
        pages.append(stored.page([dictionary.tobytes()], count, PLAIN, DICTIONARY_PAGE))
    for start in range(0, len(values), PAGE_ROWS):
        some = values[start : start + PAGE_ROWS]
        levels = with_length(repeated_run(len(some), 1)) if field.nullable else b""
        body = _indices(some, lowest, count) if is_narrow else some.data.cast("B")
        pages.append(stored.page([levels, body], len(some), RLE_DICTIONARY if is_narrow else PLAIN))

    buffers = [buffer for page, _ in pages for buffer in page]
    # The count of nulls, the maximum and the minimum. Old readers compare the last two as signed numbers.
    statistics: Struct = {3: (I64, 0), 5: (BINARY, highest.tobytes()), 6: (BINARY, lowest.tobytes())}
    if dtype.kind == "i":
        statistics |= {1: statistics[5], 2: statistics[6]}
    metadata: Struct = {
        1: (I32, PHYSICAL_TYPES[values.dtype.name]),
        2: (LIST, (I32, [PLAIN, RLE, *[RLE_DICTIONARY] * is_narrow])),
        3: (LIST, (BINARY, [field.name.encode()])),
        4: (I32, CODECS[stored.compression]),
        5: (I64, len(values)),
        6: (I64, sum(size for _, size in pages)),
        7: (I64, sum(map(len, buffers))),
        9: (I64, sum(map(len, pages[0][0])) if is_narrow else 0),  # data_page_offset
        12: (STRUCT, statistics),
    }
    return buffers, metadata | ({11: (I64, 0)} if is_narrow else {})  # dictionary_page_offset


def _integer_type(type_: pa.DataType) -> np.dtype[np.integer] | None:
    """Return the integers that a type consists of, if Parquet stores those unchanged."""
    if pa.types.is_integer(type_):
        return numpy_type(type_)
    is_time = pa.types.is_date32(type_) or (pa.types.is_timestamp(type_) and type_.unit != "s")
    return np.dtype(f"i{type_.byte_width}") if is_time else None


def _indices(values: Array, lowest: np.integer, count: int) -> bytes:
    """Encode each value's distance from the lowest, after a byte that says how many bits those take."""
    if count <= 2:
        return b"\x01" + packed_run(values != lowest)
    indices = np.empty(len(values), np.uint8 if count <= 256 else np.uint16)
    np.subtract(values, lowest, out=indices, casting="unsafe")
    return bytes([8 * indices.itemsize]) + packed_run(indices)
