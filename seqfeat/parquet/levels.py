"""Parquet's repetition and definition levels for result columns, in its hybrid of runs and packed bits."""

import functools
from typing import NamedTuple

import numpy as np

from seqfeat.data.arrays import Array, Positions
from seqfeat.parquet import thrift


@functools.lru_cache(maxsize=64)
def dense_levels(rows: int, width: int | None) -> bytes:
    """Repetition levels, 0 for a row's first value and 1 for the rest; then definition levels, all 1."""
    if width is None:
        return b""
    if width > 32:
        repetition = (_run(1, 0) + _run(width - 1, 1)) * rows
    else:  # a bit for each value is shorter than two runs for each row
        bits = np.packbits(np.tile(np.arange(width) > 0, rows), bitorder="little").tobytes()
        repetition = thrift.varint(len(bits) << 1 | 1) + bits
    return _sized(repetition) + _sized(_run(rows * width, 1))


class _ByRow(NamedTuple):
    """Runs that never cross a row's end, so that any page's are a slice."""

    data: Array
    offsets: Positions

    def of(self, first: int, stop: int) -> bytes:
        return _sized(self.data[self.offsets[first] : self.offsets[stop]].tobytes())


class ListLevels:
    """An empty row takes one place, with both levels 0. Every value has the deepest definition level.

    A value's repetition level is 0 where it starts a row, 1 where it starts an entry, and else 2.
    """

    def __init__(self, offsets: Positions, width: int | None) -> None:
        lengths = np.diff(offsets)
        places = np.maximum(lengths * (width or 1), 1)
        self.place_offsets = _offsets(places)
        self._definition = _runs(places[:, None], np.where(lengths, 2 if width else 1, 0)[:, None])
        if (width or 1) == 1:
            self._repetition = _runs(np.column_stack([np.ones_like(places), places - 1]), np.array([0, 1]))
        else:
            self._repetition = _vector_repetition(offsets, lengths == 0, width or 1)

    def of(self, first: int, stop: int) -> bytes:
        return self._repetition.of(first, stop) + self._definition.of(first, stop)


def _vector_repetition(offsets: Positions, is_empty: Array, width: int) -> _ByRow:
    """Two runs for each vector, which but for a row's first level are always the same bytes."""
    vector, empty = _run(1, 1) + _run(width - 1, 2), _run(1, 0)
    data = np.frombuffer(bytearray(vector) * int(offsets[-1]), np.uint8)
    starts = offsets * len(vector)
    data[starts[:-1][~is_empty] + 1] = 0
    if is_empty.any():
        places = starts[:-1][is_empty]
        data = np.insert(data, np.repeat(places, len(empty)), np.frombuffer(empty * len(places), np.uint8))
    return _ByRow(data, starts + _offsets(is_empty) * len(empty))


def _runs(lengths: Positions, levels: Array) -> _ByRow:
    """`_run` for a matrix with a row's runs in each line. Those of length 0 are left out."""
    headers = lengths[..., None] << 1
    rests = headers >> np.arange(0, max(1, int(headers.max(initial=0)).bit_length()), 7)
    data = np.empty((*lengths.shape, rests.shape[-1] + 1), np.uint8)
    data[..., :-1], data[..., -1] = rests & 0x7F | (rests > 0x7F) << 7, levels
    is_used = np.concatenate([rests, headers], axis=-1) > 0
    return _ByRow(data[is_used], _offsets(is_used.sum(axis=(1, 2))))


def _offsets(sizes: Array) -> Positions:
    return np.concatenate([[0], np.cumsum(sizes)])


def _run(length: int, level: int) -> bytes:
    return thrift.varint(length << 1) + bytes([level])


def _sized(levels: bytes) -> bytes:
    return len(levels).to_bytes(4, "little") + levels
