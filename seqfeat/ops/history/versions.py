"""This module finds, for a table that holds versions of each key, the one that a row may know of."""

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.cpu.ranges import first_above
from seqfeat.backends.grouping import stable_order
from seqfeat.backends.ids import UNKNOWN
from seqfeat.context import thread_count
from seqfeat.data.arrays import Positions, Texts, as_texts, first_true, take
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import RowError, UsageError
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.load import IdColumn, load_columns
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.feature import MemoryEstimate
from seqfeat.ops.history.codes import KeyCodes
from seqfeat.ops.history.times import Times
from seqfeat.ops.lookup import SharedTable, row_finder, shown_id
from seqfeat.ops.scope import Scope
from seqfeat.options.time import TimeOptions

_BYTES_PER_VERSION = 40  # its key's code, its time and its place, and room to sort them


class Versions:
    """These are a table's rows by key, and then by time."""

    def __init__(self, table: EmbeddingTable, dataset: Dataset, times: Times) -> None:
        assert table.keys is not None and times.column.reader
        host = CpuBackend(thread_count())
        column = IdColumn(dataset, times.column.reader, if_null="a version's time is null.")
        load_columns(dataset, [column])
        ticks, codes = column.ids(), KeyCodes(table.keys, host)
        assert isinstance(ticks, np.ndarray)
        groups = host.group_by(codes.of_keys, codes.count, stable_order(host, ticks), skip_empty=True)
        self._rows, self._offsets, self._times = groups.order, groups.offsets, ticks[groups.order]
        is_repeated = self._times[1:] == self._times[:-1]
        is_repeated[self._offsets[1:-1] - 1] = False
        if (place := first_true(is_repeated)) is not None:
            row = int(self._rows[place + 1])
            cause = f"key {shown_id(table.keys, row)} has another version with the same time."
            raise RowError(0, cause, times.column.name).located(*table.place_of(row))
        firsts = self._rows[self._offsets[:-1]]
        keys = (
            as_texts(take(table.keys.to_arrow(), firsts))
            if isinstance(table.keys, Texts)
            else table.keys[firsts]
        )
        distinct = EmbeddingTable(table.name, np.empty((len(firsts), 0)), keys, padding_id=table.padding_id)
        self.find = row_finder(distinct, host)  # which turns ids into the `keys` that `rows` takes

    def rows(self, keys: Positions, last_visible: Positions) -> Positions:
        """Return the row of each key's newest version up to a time, or UNKNOWN. Negative keys stay."""
        if not len(self._rows):
            return keys
        known = np.maximum(keys, 0)
        starts = self._offsets[known]
        ends = first_above(self._times, (starts, self._offsets[known + 1]), last_visible)
        return np.where(keys < 0, keys, np.where(ends > starts, self._rows[ends - 1], UNKNOWN))


class VersionedTable(SharedTable):
    """This table may have several rows for a key. A column of `dataset` has the time of each."""

    def __init__(self, info: TableInfo, dataset: Dataset | None, column: str) -> None:
        if info.key_type is None or dataset is None:
            raise UsageError(
                f"--table-time needs a table with columns and a --key, which {info.name} is not."
            )
        super().__init__(info)
        self._dataset, self._column = dataset, column
        self._versions: dict[object, Versions] = {}

    def times(self, options: TimeOptions) -> Times:
        scope = Scope(self._dataset, called=self.info.name)
        return Times(scope.find_one(self._column, "--table-time"), scope, options)

    def versions(self, times: Times) -> Versions:
        """Return the versions, and sort them unless a feature that reads the same `times` has."""
        if (key := times.column.reader) not in self._versions:
            self._versions[key] = Versions(self.info.loaded, self._dataset, times)
        return self._versions[key]

    def memory(self) -> list[MemoryEstimate]:
        table, *others = super().memory()
        return [table._replace(on_host=table.on_host + self.info.length * _BYTES_PER_VERSION), *others]

    def _table(self, backend: Backend) -> EmbeddingTable:
        return self.info.loaded.by_row
