"""These functions encode the parts of a Parquet page: its header, and runs of levels or indices."""

import functools
import zlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array
from seqfeat.parquet import thrift
from seqfeat.parquet.thrift import DATA_PAGE, DICTIONARY_PAGE, I32, PLAIN, RLE, STRUCT
from seqfeat.storage.appender import Buffer

# Numbers from parquet.thrift.
CODECS = {"none": 0, "snappy": 1, "zstd": 6}
PHYSICAL_TYPES = {"int32": 1, "uint32": 1, "int64": 2, "uint64": 2, "float32": 4, "float64": 5, "float16": 7}


class PageFormat(NamedTuple):
    """A page format says how the pages of one column are stored."""

    compression: str
    checksums: bool

    def page(
        self, body: list[Buffer], values: int, encoding: int = PLAIN, kind: int = DATA_PAGE
    ) -> tuple[list[Buffer], int]:
        """Return a page's header and its stored body, and the size that both have before compression."""
        size = sum(map(len, body))
        if self.compression != "none":
            body = [pa.compress(b"".join(body), self.compression, asbytes=True)]
        checksum = _checksum(body) if self.checksums else None
        header = page_header(values, size, sum(map(len, body)), checksum, encoding, kind)
        return [header, *body], len(header) + size


@functools.lru_cache(maxsize=64)
def page_header(
    values: int,
    size: int,
    stored_size: int,
    checksum: int | None = None,
    encoding: int = PLAIN,
    kind: int = DATA_PAGE,
) -> bytes:
    """Encode the header of a data page of version 1, or of a dictionary page."""
    header: thrift.Struct = {1: (I32, kind), 2: (I32, size), 3: (I32, stored_size)}
    page = {1: (I32, values), 2: (I32, encoding)}
    if kind == DICTIONARY_PAGE:
        header[7] = STRUCT, page
    else:
        header[5] = STRUCT, page | {3: (I32, RLE), 4: (I32, RLE)}
    return thrift.encode(header if checksum is None else header | {4: (I32, checksum)})


def _checksum(body: list[Buffer]) -> int:
    """Return the CRC-32 of a page as it is stored, as the signed number that Thrift takes."""
    checksum = 0
    for piece in body:
        checksum = zlib.crc32(piece, checksum)
    return checksum - (checksum >> 31 << 32)


def packed_run(values: Array) -> bytes:
    """Encode booleans with a bit for each, or unsigned integers with all their bits."""
    groups = -(-len(values) // 8)
    if values.dtype == np.bool_:
        return thrift.varint(groups << 1 | 1) + np.packbits(values, bitorder="little").tobytes()
    return thrift.varint(groups << 1 | 1) + values.tobytes() + bytes(-len(values) % 8 * values.itemsize)


def repeated_run(length: int, level: int) -> bytes:
    """Encode a level that occurs `length` times in a row."""
    return thrift.varint(length << 1) + bytes([level])


def with_length(levels: bytes) -> bytes:
    """Put the number of bytes before encoded levels, as a page of version 1 has it."""
    return len(levels).to_bytes(4, "little") + levels
