"""These kernels work out how many bytes the rows of a page decode to, without decoding them.

They only size batches. So they read damaged data as zeros, and leave it to the decoder to report.
"""

from typing import Any

import numpy as np

from seqfeat.jit.memory import load_8, pointer
from seqfeat.jit.translate import inlined
from seqfeat.parquet.kernels.runs import varint

_ENDLESS = 1 << 62


@inlined
def _unpack(at: int, end: int, bits: int, word: int, held: int) -> Any:
    """Take `bits` bits from `word`, which has `held` left and is refilled from `at`. Return all four anew."""
    while held < bits:
        word |= (load_8(at) if at < end else 0) << held
        at, held = at + 1, held + 8
    return word & (1 << bits) - 1, at, word >> bits, held - bits


@inlined
def _next(cursor: Any, end: int, bits: int) -> Any:
    """Return the next value of some repeated or bit-packed runs, and the cursor after it."""
    at, left, is_packed, word, held = cursor
    if left == 0:
        header, at = varint(at, end)
        is_packed, word, held = header & 1, 0, 0
        left = (header >> 1) * (8 if is_packed else 1)
        if left <= 0:
            left, is_packed = _ENDLESS, 0
        elif not is_packed:
            word, at, _, _ = _unpack(at, end, bits + 7 & ~7, word, held)
    value = word
    if is_packed:
        value, at, word, held = _unpack(at, end, bits, word, held)
    return value, (at, left - 1, is_packed, word, held)


def build_row_measurer() -> Any:
    """Build the kernel that writes the bytes before each row that starts in a page."""

    def measure(
        streams_address: int,
        levels: int,
        value_level: int,
        level_bytes: int,
        sizes_address: int,
        size_count: int,
        out_address: int,
        room: int,
    ) -> None:
        """Write the number of rows, then the bytes before each, then the page's total.

        The streams are the repetition levels, the definition levels and the indices, each as a start, an end
        and a bit width. Every level takes `level_bytes`. A value also takes one of the sizes, if there are
        any: the one at its index or, if that stream's width is negative, the next.
        """
        streams, sizes = pointer(streams_address, np.int64), pointer(sizes_address, np.int64)
        out, rows, total, values = pointer(out_address, np.int64), 0, 0, 0
        repetitions = streams[0], 0, 0, 0, 0
        definitions = streams[3], 0, 0, 0, 0
        indices = streams[6], 0, 0, 0, 0
        for _ in range(levels):
            level, repetitions = _next(repetitions, streams[1], streams[2])
            if level == 0 and rows < room:
                out[1 + rows], rows = total, rows + 1
            total += level_bytes
            if size_count:
                level, definitions = _next(definitions, streams[4], streams[5])
                if level == value_level:
                    index, values = values, values + 1
                    if streams[8] >= 0:
                        index, indices = _next(indices, streams[7], streams[8])
                    total += sizes[min(index, size_count - 1)]
        out[0], out[1 + rows] = rows, total

    return measure


def build_delta_reader() -> Any:
    """Build the kernel that reads DELTA_BINARY_PACKED, in which DELTA_BYTE_ARRAY has its shared lengths."""

    def read(at: int, end: int, out_address: int, room: int) -> None:
        """Write up to `room` lengths."""
        block, at = varint(at, end)
        miniblocks, at = varint(at, end)
        count, at = varint(at, end)
        value, at = varint(at, end)
        out, done, count = pointer(out_address, np.int64), 1, min(count, room)
        if not (count > 0 and 0 < miniblocks <= block):
            return
        out[0] = value = value >> 1
        while done < count and at + miniblocks < end:
            least, widths = varint(at, end)
            least, at = least >> 1 ^ -(least & 1), widths + miniblocks
            for width in range(widths, min(at, end)):
                bits, word, held = min(load_8(width), 32), 0, 0
                for _ in range(min(block // miniblocks, count - done)):
                    delta, at, word, held = _unpack(at, end, bits, word, held)
                    value = value + least + delta & 0x7FFFFFFF
                    out[done], done = value, done + 1

    return read
