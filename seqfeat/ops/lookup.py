"""Tables on a device: what looks ids up in them."""

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from seqfeat.backends.devices import Workload
from seqfeat.backends.ids import BUCKET_BYTES, IdRule, bucket_count
from seqfeat.backends.interface import Backend, Reduction, Segments
from seqfeat.data.arrays import Array, Positions, Texts
from seqfeat.data.table import EmbeddingTable, shown_key
from seqfeat.errors import RowError
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.feature import Counts, Device, MemoryEstimate

if TYPE_CHECKING:
    from seqfeat.backends.cpu.key_index import CpuKeyIndex

RowFinder = Callable[[Array | Texts], Array]  # ids to rows, UNKNOWN or PADDING, on the device


def row_finder(table: EmbeddingTable, backend: Backend) -> RowFinder:
    find_texts = _text_index(table).positions if isinstance(table.keys, Texts) else None
    find_keys = backend.key_finder(table) if isinstance(table.keys, np.ndarray) else None
    as_integers = _Numerals(table)

    def find(ids: Array | Texts) -> Array:
        if isinstance(ids, Texts) and find_texts:
            return backend.to_device(find_texts(ids))
        ids = backend.to_device(as_integers(ids) if isinstance(ids, Texts) else ids)
        return find_keys(ids) if find_keys else IdRule.of(table, ids).positions(ids)

    return find


def needs_of(table: TableInfo) -> MemoryEstimate:
    index = 0 if table.key_type is None else BUCKET_BYTES * bucket_count(table.length)
    on_host = index if table.has_text_keys else 0
    return MemoryEstimate(table.name, table.held_bytes + on_host, index - on_host)


def shown_id(ids: Array | Texts, position: int) -> str:
    return shown_key(ids[position]) if isinstance(ids, Texts) else str(int(ids[position]))


def unknown_id_error(row: int, id_: str, table: str) -> RowError:
    return RowError(row, f"id {id_} is not in {table}. --unknown skip or zero would let it pass.")


class DeviceTable:
    def __init__(self, table: EmbeddingTable, backend: Backend) -> None:
        self._name, self._width = table.name, table.width
        self._index = _text_index(table) if isinstance(table.keys, Texts) else None
        self.dtype = table.values.dtype
        self._as_integers = _Numerals(table)
        self.pooler = backend.pooler(self._index.by_position if self._index else table)

    def entries(self, ids: Array | Texts) -> Array:
        """Ids as the pooler takes them."""
        if not isinstance(ids, Texts):
            return ids
        return self._index.positions(ids) if self._index else self._as_integers(ids)

    def rows(self, ids: Array | Texts) -> Positions:
        """Of the table, or UNKNOWN or PADDING, on the host."""
        return self.pooler.rows(self.entries(ids))

    def unknown_id_error(self, slot: Segments, ids: Array | Texts, segment: int) -> RowError:
        """Finds which of the segment's ids it was, by pooling each on its own."""
        positions = np.arange(slot.starts[segment], slot.ends[segment])
        last_column_only = Reduction(("sum",), first_column=self._width - 1)
        unknown = self.pooler.pool(
            last_column_only, [Segments(positions, positions + 1, slot.entries)]
        ).unknown
        return unknown_id_error(segment, shown_id(ids, int(positions[unknown[0].argmax()])), self._name)


class SharedTable:
    """A table that features look ids up in. However many do, it is read and sent to a device once."""

    counts: Counts | None = None

    def __init__(self, header: TableInfo) -> None:
        self.header = header
        self._lookups: dict[tuple[str, int], DeviceTable] = {}
        self._lock = threading.Lock()

    def load(self) -> None:
        _ = self.header.loaded

    def needs(self) -> list[MemoryEstimate]:
        return [needs_of(self.header)]

    def workload(self) -> Workload:
        """Before it is ready."""
        return Workload()

    def on(self, device: Device) -> DeviceTable:
        backend = device.for_chunks
        with self._lock:
            if (key := (backend.device, backend.threads)) not in self._lookups:
                self._lookups[key] = DeviceTable(self._table(device.for_tables), backend)
            return self._lookups[key]

    def leave_device(self) -> None:
        self._lookups.clear()

    def _table(self, backend: Backend) -> EmbeddingTable:
        return self.header.loaded


class _Numerals:
    """Strings as integer keys, which a table in text may have had as strings itself."""

    def __init__(self, table: EmbeddingTable) -> None:
        self._table = table

    def __call__(self, ids: Texts) -> Array:
        from seqfeat.formats.text.numerals import spelt_integers

        return spelt_integers(ids.to_arrow(), self._no_key)

    @functools.cached_property
    def _no_key(self) -> np.integer[Any]:
        keys = self._table.keys
        assert isinstance(keys, np.ndarray)
        unused = np.setdiff1d(np.arange(len(keys) + 2, dtype=keys.dtype), keys)
        return next(key for key in unused if int(key) != self._table.padding_id)  # type: ignore[no-any-return]


def _text_index(table: EmbeddingTable) -> "CpuKeyIndex":
    """Strings are looked up on the host, so that only row numbers travel to a GPU."""
    from seqfeat.backends.cpu.key_index import CpuKeyIndex

    return CpuKeyIndex(table)
