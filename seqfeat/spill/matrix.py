"""A `SpilledMatrix` has a vector for each node in the spill folder, in slices of columns and blocks of rows.

A hop reads its senders' vectors at random, which a disk cannot serve. But a column of the result depends
only on the same column of the input. So a hop takes one slice at a time, which is narrow enough for memory.
"""

import bisect
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from seqfeat.context import parallel_map, thread_count
from seqfeat.data.arrays import Array, allocate
from seqfeat.frozen import Frozen
from seqfeat.ops.graph.hops import is_finite
from seqfeat.spill.steps import Partitioned, Steps, Workplace
from seqfeat.spill.store import Store, Stored, StoreFile

_CACHE_LINE_VALUES = 16  # a narrower slice takes as long to gather, so there are none unless memory is short


def column_bounds(width: int, column_bytes: int, room: float, workers: int) -> list[int]:
    """Cut the columns into about equal slices that fit in `room`, and if possible one for each worker."""
    most = max(1, min(int(room // max(1, column_bytes)), max(_CACHE_LINE_VALUES, math.ceil(width / workers))))
    if most >= width:
        return [0, width]
    unit = min(_CACHE_LINE_VALUES, 1 << most.bit_length() - 1)
    count = math.ceil(width / (most - most % unit))
    return [*range(0, width, math.ceil(width / count / unit) * unit), width]


class Tile(NamedTuple):
    """A tile is some consecutive rows of one slice."""

    first_row: int
    slice: int
    stored: Stored
    is_finite: bool

    @classmethod
    def write(cls, file: StoreFile, first_row: int, slice_: int, values: Array) -> Self:
        return cls(first_row, slice_, file.add(values), is_finite(values))


def write_rows(file: StoreFile, first_row: int, slices: Iterable[Array]) -> list[Tile]:
    """Write some rows of a matrix, which are given as their slices."""
    return [Tile.write(file, first_row, number, values) for number, values in enumerate(slices)]


class Slice(NamedTuple):
    """A slice is some columns of every row. Rows that no tile covers are zeros."""

    store: Store
    rows: int
    width: int
    dtype: str
    firsts: list[int]  # of each tile's rows
    tiles: list[Stored]

    def read(self, first: int, stop: int, threads: int = 1) -> Array:
        """Return some consecutive rows."""
        values, pieces = allocate((stop - first, self.width), self.dtype), list(self._pieces(first, stop))
        if sum(piece.shape[0] for _, piece in pieces) < len(values):
            values[:] = 0
        parallel_map(
            lambda each: self.store.read(each[1], values[each[0] :][: each[1].shape[0]]), pieces, threads
        )
        return values

    def whole(self, place: Workplace) -> Array:
        """Return all rows, which the items of a group share."""
        key = self.rows, self.width, *(tile[:2] for tile in self.tiles[:1])
        return place.once(key, lambda: self.read(0, self.rows, thread_count()))

    def _pieces(self, first: int, stop: int) -> Iterator[tuple[int, Stored]]:
        """Yield what the tiles hold of some rows, each after its place among those."""
        for number in range(
            max(0, bisect.bisect_right(self.firsts, first) - 1), bisect.bisect_left(self.firsts, stop)
        ):
            start, tile = self.firsts[number], self.tiles[number]
            low, high = max(first, start), min(stop, start + tile.shape[0])
            if low < high:
                yield low - first, tile.rows(low - start, high - start)


class SpilledMatrix:
    """This is the handle of a matrix. Its files are removed once the run has dropped it."""

    def __init__(
        self, steps: Steps, store: Store, rows: int, bounds: Sequence[int], dtype: str, written: Iterable[Any]
    ) -> None:
        """`bounds` cut the columns into slices, and `written` has the fields of each tile."""
        tiles = sorted(
            Tile(first, slice_, Stored(*stored), finite) for first, slice_, stored, finite in written
        )
        self.bounds, self.dtype, self.is_finite = bounds, dtype, all(tile.is_finite for tile in tiles)
        self.slices = [Slice(store, rows, stop - first, dtype, [], []) for first, stop in pairwise(bounds)]
        for tile in (tile for tile in tiles if tile.stored.shape[0]):
            assert tile.stored.dtype == dtype
            self.slices[tile.slice].firsts.append(tile.first_row)
            self.slices[tile.slice].tiles.append(tile.stored)
        steps.discard_with(self, (tile.stored.file for tile in tiles))

    def __getitem__(self, rows: slice) -> Array:
        """Read all the columns of some consecutive rows."""
        if len(self.slices) == 1:
            return self.slices[0].read(rows.start, rows.stop)
        values = allocate((rows.stop - rows.start, self.bounds[-1]), self.dtype)
        for first, own in zip(self.bounds, self.slices, strict=False):
            values[:, first : first + own.width] = own.read(rows.start, rows.stop)
        return values


class Later(Frozen):
    """This is one of the matrices in the state of some work, which a feature needs before it is there."""

    owner: Partitioned
    number: int

    def __getitem__(self, rows: slice) -> Array:
        values: Array = self.owner.state[self.number][rows]
        return values


def cut(values: Array, bounds: Sequence[int]) -> list[Array]:
    """Return the slices of some rows."""
    return [np.ascontiguousarray(values[:, first:stop]) for first, stop in pairwise(bounds)]
