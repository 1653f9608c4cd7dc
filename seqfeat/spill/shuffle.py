"""These classes deal the rows of a dataset into partitions by a key, and offer a partition as a dataset.

Each chunk of rows becomes a block, which has a piece for each partition. Within a partition the rows keep
their order. So the block's list of each row's partition is enough to put results back in the input's order.
"""

import bisect
import functools
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from seqfeat.backends.cpu.key_index import text_hashes
from seqfeat.data.arrays import Array, Positions, Texts, map_leaves, offsets_of, plain_array, take
from seqfeat.data.batch import Batch
from seqfeat.data.span import Place, Reader, Span, as_encoded
from seqfeat.inputs.dataset import Dataset
from seqfeat.spill.store import Store, Stored, StoreFile

# Each block has a piece for each partition. With more, the time would grow with the square of the data.
MAX_PARTITIONS = 1024
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def partitions_of(keys: Array | Texts, count: int) -> Array:
    """Return each key's partition. Equal keys have the same one, whatever their integer type."""
    mixed = (text_hashes(keys) if isinstance(keys, Texts) else keys).view(np.uint64) * _MIXER
    mixed >>= 32
    mixed *= count
    mixed >>= 32
    return mixed.astype(np.uint16)


def grouped(partitions: Array, count: int) -> tuple[Positions, Positions]:
    """Return the order that groups rows by partition, and each group's offset. `count` stands for none."""
    offsets = offsets_of(np.bincount(partitions, minlength=count)[:count])
    return np.argsort(partitions, kind="stable")[: offsets[-1]], offsets  # a radix sort, for 16 bits


class Block(NamedTuple):
    """A block is consecutive rows, as pieces in a file."""

    position: int  # of its first row, among all
    partitions: Stored  # of each row
    pieces: Stored  # the bytes of all
    byte_offsets: list[int]  # of each partition's piece
    row_offsets: list[int]

    @classmethod
    def parse(cls, fields: Sequence[Any]) -> Self:
        return cls(fields[0], Stored(*fields[1]), Stored(*fields[2]), *fields[3:])

    def piece(self, partition: int) -> "Piece":
        first, stop = self.row_offsets[partition : partition + 2]
        data = self.pieces.rows(*self.byte_offsets[partition : partition + 2])
        return Piece(data, stop - first, partition, self.position, self.partitions)


class Dealt(NamedTuple):
    """These are a batch's rows in order of partition, on their way to a file."""

    position: int
    partitions: Array
    rows: pa.RecordBatch
    offsets: list[int]

    @classmethod
    def of(cls, batch: Batch, names: Sequence[str], partitions: Array, count: int) -> Self:
        order, offsets = grouped(partitions, count)
        columns = [take(_plain(batch.arrow.column(name)), order) for name in names]
        return cls(batch.position, partitions, pa.record_batch(columns, names=names), offsets.tolist())

    def write(self, file: StoreFile) -> Block:
        pieces = (self.rows[first:stop] for first, stop in pairwise(self.offsets))
        return Block(self.position, file.add(self.partitions), *file.add_rows(pieces), self.offsets)


class Piece(NamedTuple):
    """A piece is one partition's rows of one block."""

    data: Stored
    rows: int
    partition: int
    position: int  # of the block
    partitions: Stored  # of the block's rows


class _PieceSpan(Span):
    """This span's rows are known by their places in the dataset that they came from."""

    locate: Callable[[int], Place] | None = None

    def place(self, row: int, after: int = 0) -> Place:
        assert self.locate
        return self.locate(after + row)


class PartitionReader(Reader):
    """This reader has a span for each piece of one partition of `source`."""

    def __init__(
        self,
        store: Store,
        source: Dataset,
        names: Sequence[str],
        pieces: Sequence[Piece],
        is_mapped: bool = False,
    ) -> None:
        self.name, self._store, self._source, self._pieces = source.name, store, source, pieces
        self.schema = pa.schema((name, _plain(pa.nulls(0, source.field(name).type)).type) for name in names)
        self._is_mapped = is_mapped

    def spans(self, columns: Sequence[str]) -> list[Span]:
        """Return a span for each piece."""

        def read(piece: Piece, *_: object) -> list[pa.RecordBatch]:
            return [rows.select(columns) for rows in self._store.read_rows(piece.data, self._is_mapped)]

        return [
            _PieceSpan(
                self.name,
                0,
                piece.rows,
                piece.data.nbytes,
                piece.rows * len(columns),
                as_encoded(functools.partial(read, piece)),
                locate=functools.partial(self._locate, piece),
            )
            for piece in self._pieces
        ]

    def _locate(self, piece: Piece, row: int) -> Place:
        in_block = np.flatnonzero(self._store.read(piece.partitions) == piece.partition)
        return self._source.locate(piece.position + int(in_block[row]))


class Merger:
    """A merger tells which rows of each partition stand for some consecutive rows of the input."""

    def __init__(self, store: Store, blocks: Sequence[Block], count: int) -> None:
        self._store, self._count = store, count
        self._positions = [each.position for each in blocks]
        self._partitions = [each.partitions for each in blocks]
        self._before = np.cumsum(
            [np.zeros(count, np.int64), *(np.diff(each.row_offsets) for each in blocks)], 0
        )

    def find(self, position: int, rows: int) -> tuple[Array, Positions, Positions]:
        """Return each row's partition, and where those rows start and stop in each partition."""
        first, stop = bisect.bisect_right(self._positions, position) - 1, position + rows
        wanted = [
            self._partitions[block].rows(
                0, min(self._partitions[block].shape[0], stop - self._positions[block])
            )
            for block in range(first, bisect.bisect_left(self._positions, stop))
        ]
        earlier, own = np.split(self._store.joined(wanted), [position - self._positions[first]])
        assert len(own) == rows
        starts = self._before[first] + np.bincount(earlier, minlength=self._count)
        return own, starts, starts + np.bincount(own, minlength=self._count)


def _plain(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column without dictionaries, which each piece would repeat, or views, which `take` refuses."""

    def plain_leaf(type_: pa.DataType) -> pa.DataType:
        type_ = type_.value_type if pa.types.is_dictionary(type_) else type_
        return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(type_, type_)

    array = plain_array(column)
    type_ = map_leaves(pa.field("", array.type), plain_leaf).type
    return array if type_ == array.type else array.cast(type_)
