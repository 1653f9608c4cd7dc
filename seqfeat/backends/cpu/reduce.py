"""Launches the CPU's pooling kernel."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from seqfeat.backends.comparison import Comparison
from seqfeat.backends.cpu import kernels
from seqfeat.backends.cpu.key_index import CpuKeyIndex
from seqfeat.backends.ids import IdRule
from seqfeat.backends.interface import Compared, Pooled, Reduction, Segments
from seqfeat.backends.launch import PoolLaunch
from seqfeat.context import parallel_map
from seqfeat.data.arrays import Array, Positions, allocate
from seqfeat.data.table import EmbeddingTable
from seqfeat.jit import loader
from seqfeat.jit.loader import address

TILE_BYTES = 256  # half of AVX2's registers
VALUES_PER_THREAD = 1 << 20  # with fewer, waking a thread costs more than it saves
_PLACES_TO_CUT = 4096


class CpuPooler:
    def __init__(self, table: EmbeddingTable | None, threads: int) -> None:
        self._index = CpuKeyIndex(table) if table and table.keys is not None else None
        self._table = self._index.by_position if self._index else table
        self._threads = threads

    def pool(self, reduction: Reduction, slots: Sequence[Segments], resident: bool = False) -> Pooled:
        if self._index:
            slots = [replace(slot, entries=self._index.positions(slot.entries)) for slot in slots]
        call = PoolLaunch(reduction, slots, self._table)
        variant, has_halves = call.variant, loader.has_half_instructions()
        if variant.result_type == "float16" and not (has_halves and variant.sum_type == "float32"):
            # NumPy rounds where the processor cannot.
            variant = replace(variant, result_type=variant.sum_type)
        results, tallies = (
            allocate(call.result_shape, variant.result_type),
            allocate(call.tally_shape, np.int64),
        )
        launch = call.describe(address, address(self._table.values) if self._table else 0)
        call.direct_output(launch, address(results), address(tallies))

        lanes = tile_lanes(call.width, variant.sum_type)
        kernel = kernels.kernel("pool_segments", "build", variant, lanes, has_halves)
        if call.starts.size:
            runs = list(pairwise(thread_cuts(call.lengths, call.width, self._threads)))
            parallel_map(lambda run: kernel(address(launch), *run), runs, self._threads)
        with np.errstate(over="ignore"):
            return call.pooled(results.astype(reduction.result_type, copy=False), tallies)

    def rows(self, ids: Array) -> Positions:
        assert self._table
        return self._index.positions(ids) if self._index else IdRule.of(self._table, ids).positions(ids)

    def by_row(self) -> "CpuPooler":
        return CpuPooler(self._table and self._table.by_row, self._threads)

    def compare(self, slot: Segments, targets: Positions) -> Compared:
        call = Comparison(slot, targets, self._table)
        record = call.describe(address, address(self._table.values) if self._table else 0)
        results = allocate(call.result_shape, np.float64)
        record["results"] = address(results)
        kernel = kernels.kernel("compare", "build", call.variant, call.width, loader.has_half_instructions())
        runs = list(pairwise(thread_cuts(call.ends - call.starts, max(1, call.width), self._threads)))
        parallel_map(lambda run: kernel(address(record), *run), runs, self._threads)
        return Compared(*results)


def tile_lanes(width: int, sum_type: str) -> int:
    """A narrow row is one tile. A wider one is cut into equal tiles of whole registers."""
    tiles = math.ceil(width * np.dtype(sum_type).itemsize / TILE_BYTES)
    return width if tiles == 1 else math.ceil(width / tiles / 8) * 8


def thread_cuts(lengths: Positions, width: int, threads: int) -> list[int]:
    """Bounds of runs of segments with about equal work: counted in entries, as rows are skewed."""
    if threads == 1 or not lengths.size:
        return [0, lengths.size]
    firsts = np.arange(0, lengths.size, step := 1 + lengths.size // _PLACES_TO_CUT)
    work = np.cumsum(np.add.reduceat(lengths.ravel(), firsts) + step)
    runs = max(1, min(threads, int(work[-1]) * width // VALUES_PER_THREAD))
    return [0, *firsts[np.searchsorted(work, np.arange(1, runs) * work[-1] // runs)].tolist(), lengths.size]
