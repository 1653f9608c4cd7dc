"""These classes keep a table on a device, and look ids up in it."""

import copy
import functools
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
import pyarrow as pa

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.hashing import hashed
from seqfeat.backends.devices import Workload
from seqfeat.backends.ids import BUCKET_BYTES, PADDING, UNKNOWN, Hashing, IdRule, bucket_count
from seqfeat.data.arrays import Array, Positions, Texts, leaf_type, numpy_type
from seqfeat.data.coded import CodedTexts
from seqfeat.data.ragged import Ragged
from seqfeat.data.table import EmbeddingTable, shown_key
from seqfeat.errors import RowError
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.feature import Counts, MemoryEstimate

if TYPE_CHECKING:
    from seqfeat.backends.cpu.key_index import CpuKeyIndex

Ids = Array | Texts | CodedTexts
RowFinder = Callable[[Ids], Array]  # ids to rows, UNKNOWN or PADDING, on the device


def row_finder(table: EmbeddingTable, backend: Backend, id_type: pa.DataType = None) -> RowFinder:
    """Return a function that finds ids in a table, for a caller that does not need the table's vectors.

    A table that hashes needs `id_type`, the type that the ids are stored in.
    """
    find_texts: Callable[[Texts], Array] | None = (
        _text_index(table).positions if isinstance(table.keys, Texts) else None
    )
    find_keys = backend.key_finder(table) if isinstance(table.keys, np.ndarray) else None
    if table.hash:
        hashing = _hashing(table, id_type)
        find_texts, find_keys = (
            functools.partial(each, hashing=hashing) for each in (hashed, backend.hashed)
        )
    as_integers = _Numerals(table)

    def find(ids: Ids) -> Array:
        if isinstance(ids, CodedTexts):
            return find(ids.dictionary)[ids.codes]
        if isinstance(ids, Texts) and find_texts:
            return backend.to_device(find_texts(ids))
        ids = backend.to_device(as_integers(ids) if isinstance(ids, Texts) else ids)
        return find_keys(ids) if find_keys else IdRule.of(table, ids).positions(ids)

    return find


def _hashing(table: EmbeddingTable, id_type: pa.DataType) -> Hashing:
    """Return how a table hashes ids of a type. Spark reads those that fit in an int32 as one."""
    entry = leaf_type(id_type)
    return Hashing(table, pa.types.is_integer(entry) and np.can_cast(numpy_type(entry), np.int32))


def memory_of(table: TableInfo) -> MemoryEstimate:
    """Estimate the memory of a table and its key index."""
    index = 0 if table.key_type is None else BUCKET_BYTES * bucket_count(table.length)
    on_host = index if table.has_text_keys else 0
    as_opened = table.dataset.held_bytes if table.dataset else 0
    return MemoryEstimate(table.name, table.held_bytes + on_host, index - on_host, as_opened)


def shown_id(ids: Ids, position: int) -> str:
    return shown_key(ids[position]) if isinstance(ids, Texts | CodedTexts) else str(int(ids[position]))


def unknown_id_error(row: int, id_: str, table: str, column: str) -> RowError:
    return RowError(row, f"id {id_} is not in {table}. --unknown skip or zero would let it pass.", column)


class TableEdit(Protocol):
    """An edit changes a table for the features that ask for it. It depends on nothing but each row."""

    @property
    def copies_values(self) -> bool: ...

    def apply(self, table: EmbeddingTable) -> tuple[EmbeddingTable, Array | None]:
        """Return the edited table and any mask of the rows to leave out. All are on the host."""


class DeviceTable:
    """This is a table whose vectors are on one device, ready to be pooled."""

    def __init__(self, table: EmbeddingTable, backend: Backend, is_left_out: Array | None = None) -> None:
        """Put the table on the device. The ids of rows that are left out count as padding."""
        self._table, self._backend = table, backend
        self._index = _text_index(table) if isinstance(table.keys, Texts) else None
        self.quantized = table.quantized
        self.dtype = np.dtype(np.float32) if table.quantized else table.values.dtype
        self._as_integers = _Numerals(table)
        self._finder = backend.pooler(
            self._index.by_position if self._index else table.by_row if table.hash else table
        )
        self.pooler = self._finder if is_left_out is None else self._finder.by_row()
        # PADDING and UNKNOWN are negative, so as indices they reach the two places added at the end.
        self._left_out = None if is_left_out is None else np.append(is_left_out, [False, False])
        self._left_out_on_device = None if self._left_out is None else backend.to_device(self._left_out)

    @functools.cached_property
    def on_host(self) -> EmbeddingTable:
        """Return the table on the host. Vectors that were computed or given on a GPU are downloaded."""
        return replace(self._table, values=self._backend.to_host(self._table.values))

    def entries(self, ids: Ids, id_type: pa.DataType) -> Array:
        """Return a batch's ids, which are stored as `id_type`, as the pooler takes them on the device."""
        if isinstance(ids, CodedTexts):
            return self.entries(ids.dictionary, id_type)[ids.codes]
        if isinstance(ids, Texts):
            ids = self._backend.upload([self._integers(ids, id_type)])[0]
        elif self._table.hash:
            ids = self._backend.hashed(ids, _hashing(self._table, id_type))
        if self._left_out_on_device is None:
            return ids
        return _as_padding(self._finder.rows_on_device(ids), self._left_out_on_device)

    def rows(self, ids: Ids, id_type: pa.DataType) -> Positions:
        """Return the table's row for each id, or UNKNOWN or PADDING. Both are on the host."""
        if isinstance(ids, CodedTexts):
            return self.rows(ids.dictionary, id_type)[ids.codes]
        return self.without_left_out(self._finder.rows(self._integers(ids, id_type)))

    def without_left_out(self, rows: Positions) -> Positions:
        return rows if self._left_out is None else _as_padding(rows, self._left_out)

    def first_unknown_error(self, ids: Ragged[Any], start: int, column: str) -> RowError:
        """Return the error for the first unknown id from position `start` on. The ids are on the host."""
        is_unknown = (self.rows(ids.entries, pa.int64()) == UNKNOWN) & (
            True if ids.valid is None else ids.valid
        )
        position = int(start + is_unknown[start:].argmax())
        return unknown_id_error(
            ids.row_of(position), shown_id(ids.entries, position), self._table.name, column
        )

    def _integers(self, ids: Array | Texts, id_type: pa.DataType) -> Array:
        """Turn ids on the host into those of `_finder`."""
        if self._table.hash:
            return hashed(ids, _hashing(self._table, id_type))
        if not isinstance(ids, Texts):
            return ids
        return self._index.positions(ids) if self._index else self._as_integers(ids)


def _as_padding(rows: Array, is_left_out: Array) -> Array:
    np.copyto(rows, PADDING, where=is_left_out.take(rows))
    return rows


class SharedTable:
    """A shared table is read once and sent to a device once, however many features look ids up in it."""

    counts: Counts | None = None
    can_be_partitioned = False

    def __init__(self, info: TableInfo) -> None:
        self.info = info
        self._on_devices: dict[tuple[str, int], DeviceTable] = {}
        self._edit: TableEdit | None = None
        self._edited: dict[TableEdit, Self] = {}
        self._lock = threading.Lock()

    def edited(self, edit: TableEdit) -> Self:
        """Return a twin that has the edit. It shares what was read, but not the copy on a device."""
        if edit not in self._edited:
            self._edited[edit] = twin = copy.copy(self)
            twin._edit, twin._on_devices, twin._edited = edit, {}, {}
        return self._edited[edit]

    def load(self, is_on_gpu: bool) -> None:
        _ = self.info.loaded

    def memory(self) -> list[MemoryEstimate]:
        size = self.info.length * self.info.width * (8 if self.info.dtype == "float64" else 4)
        is_copied = bool(self._edit and self._edit.copies_values)
        return [
            memory_of(self.info),
            *[MemoryEstimate(f"the edited copy of {self.info.name}", size)] * is_copied,
        ]

    def workload(self) -> Workload:
        """Estimate the work of making the table, which is none unless it is propagated over a graph."""
        return Workload()

    def on(self, backend: Backend) -> DeviceTable:
        """Return the table on a back end's device, and put it there if this is the first call."""
        with self._lock:
            if (key := (backend.device, backend.threads)) not in self._on_devices:
                table, is_left_out = self._table(backend.alone), None
                if self._edit:
                    table, is_left_out = self._edit.apply(
                        replace(table, values=backend.to_host(table.values))
                    )
                self._on_devices[key] = DeviceTable(table, backend, is_left_out)
            return self._on_devices[key]

    def leave_device(self) -> None:
        self._on_devices.clear()

    def _table(self, backend: Backend) -> EmbeddingTable:
        return self.info.loaded


class _Numerals:
    """This reads string ids as integers, for a table in a text file whose keys all look like integers."""

    def __init__(self, table: EmbeddingTable) -> None:
        self._table = table

    def __call__(self, ids: Texts) -> Array:
        from seqfeat.formats.text.numerals import spelt_integers

        return spelt_integers(ids.to_arrow(), self._no_key)

    @functools.cached_property
    def _no_key(self) -> np.integer[Any]:
        """Return an integer that is no key, to stand for the strings that are no integers."""
        keys = self._table.keys
        assert isinstance(keys, np.ndarray)
        unused = np.setdiff1d(np.arange(len(keys) + 2, dtype=keys.dtype), keys)
        return next(key for key in unused if int(key) != self._table.padding_id)  # type: ignore[no-any-return]


def _text_index(table: EmbeddingTable) -> "CpuKeyIndex":
    """Build the index of string keys. It is on the host, so that only row numbers travel to a GPU."""
    from seqfeat.backends.cpu.key_index import CpuKeyIndex

    return CpuKeyIndex(table)
