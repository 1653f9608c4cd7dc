"""This module launches the CPU's pooling and comparing kernels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from seqfeat.backends.cpu import kernels
from seqfeat.backends.cpu.key_index import CpuKeyIndex
from seqfeat.backends.ids import IdRule
from seqfeat.backends.launch import Comparison, PoolLaunch
from seqfeat.backends.reduction import Compared, Found, Pooled, Reduction, Segments
from seqfeat.context import parallel_map
from seqfeat.data.arrays import Array, Positions, allocate
from seqfeat.data.packed import PACKINGS
from seqfeat.data.table import EmbeddingTable
from seqfeat.jit import loader
from seqfeat.jit.loader import address

TILE_BYTES = 256  # half of AVX2's registers
VALUES_PER_THREAD = 1 << 20  # with fewer, waking a thread costs more than it saves
_PLACES_TO_CUT = 4096


class CpuPooler:
    """This pooler reads its table in place. It turns keys into rows before the kernel runs."""

    def __init__(self, table: EmbeddingTable | None, threads: int) -> None:
        self._index = CpuKeyIndex(table) if table and table.keys is not None else None
        self._table = self._index.by_position if self._index else table
        self._threads = threads

    def pool(self, reduction: Reduction, slots: Sequence[Segments]) -> Pooled:
        """Run the pooling kernel, on as many threads as the work repays."""
        if self._index:
            slots = [replace(slot, entries=self._index.positions(slot.entries)) for slot in slots]
        call = PoolLaunch(reduction, slots, self._table)
        starts, ends = _stack_bounds(call)
        config, has_halves = call.config, loader.has_half_instructions()
        if config.result_type == "float16" and not (has_halves and config.sum_type == "float32"):
            # NumPy rounds where the processor cannot.
            config = replace(config, result_type=config.sum_type)
        results, counts = (
            allocate(call.result_shape, config.result_type),
            allocate(call.counts_shape, np.int64),
        )
        slot_records = call.slot_records(address, address(self._table.values) if self._table else 0)
        launch = call.record(address, slot_records, starts, ends, results, counts)
        lanes = tile_lanes(call.width, config.sum_type, config.value_type in PACKINGS)
        kernel = kernels.kernel("pool_segments", "build", config, lanes, has_halves)
        if starts.size:
            runs = list(pairwise(thread_cuts(ends - starts, call.width, self._threads)))
            parallel_map(lambda run: kernel(address(launch), *run), runs, self._threads)
        with np.errstate(over="ignore"):
            return call.pooled(results.astype(reduction.result_type, copy=False), counts)

    def rows(self, ids: Array) -> Positions:
        assert self._table
        return self._index.positions(ids) if self._index else IdRule.of(self._table, ids).positions(ids)

    rows_on_device = rows

    def by_row(self) -> "CpuPooler":
        return CpuPooler(self._table and self._table.by_row, self._threads)

    def compare(self, slot: Segments, targets: Positions, bins: int = 0) -> Compared:
        call = Comparison(slot, targets, self._table, bins)
        results = allocate(call.result_shape, np.float64)
        kernel = kernels.kernel("compare", "build", call.config, call.width, loader.has_half_instructions())
        self._run(kernel, call, results)
        return Compared.of(results)

    def top(self, slot: Segments, targets: Positions, offsets: Positions) -> Found:
        call = Comparison(slot, targets, self._table, offsets=offsets)
        found = Found(allocate((int(offsets[-1]),), np.int64), allocate((int(offsets[-1]),), np.float64))
        variant = call.config.value_type, call.width, loader.has_half_instructions()
        self._run(kernels.kernel("top", "build", *variant), call, found.cosines, found.places)
        return found

    def _run(self, kernel: loader.Kernel, call: Comparison, *results: Array) -> None:
        """Run a comparing kernel, on as many threads as the work repays."""
        record = call.record(address, address(self._table.values) if self._table else 0, *results)
        runs = list(pairwise(thread_cuts(call.ends - call.starts, max(1, call.width), self._threads)))
        parallel_map(lambda run: kernel(address(record), *run), runs, self._threads)


def _stack_bounds(call: PoolLaunch) -> tuple[Positions, Positions]:
    """Return all slots' starts and ends as int64 matrices, and raise unless they lie within the entries."""
    rows = [slot.starts for slot in call.slots] + [slot.ends for slot in call.slots]
    if all(row.flags.c_contiguous and row.dtype == rows[0].dtype for row in rows):
        # `np.stack` gives up the interpreter lock for each row, and among many threads is slow to regain it.
        joined = np.frombuffer(b"".join(row.data for row in rows), rows[0].dtype)
        bounds = joined.reshape(len(rows), call.rows).astype(np.int64, copy=False)
    else:
        bounds = np.stack(rows, dtype=np.int64)
    starts, ends = bounds[: len(call.slots)], bounds[len(call.slots) :]
    highest = bounds.view(np.uint64).max(axis=1, initial=0)  # as unsigned, a negative number is huge
    sizes = np.array([len(slot.entries) for slot in call.slots] * 2, np.uint64)
    longest = (ends - starts).max(initial=0) if call.config.carried else 0
    call.check_bounds(bool((highest > sizes).any() or (ends < starts).any()), longest > call.config.piece)
    return starts, ends


def tile_lanes(width: int, sum_type: str, is_packed: bool = False) -> int:
    """Return the columns in a tile: a whole narrow row, or an equal share of whole registers."""
    # Packed rows wait less on memory, so they gain from the registers of AVX-512.
    tile_bytes = TILE_BYTES * (2 if is_packed and "+avx512f" in loader.processor()[1] else 1)
    tiles = math.ceil(width * np.dtype(sum_type).itemsize / tile_bytes)
    return width if tiles == 1 else math.ceil(width / tiles / 8) * 8


def thread_cuts(lengths: Positions, width: int, threads: int) -> list[int]:
    """Cut the segments into runs with about equally many entries, one for each thread."""
    if threads == 1 or not lengths.size:
        return [0, lengths.size]
    firsts = np.arange(0, lengths.size, step := 1 + lengths.size // _PLACES_TO_CUT)
    work = np.cumsum(np.add.reduceat(lengths.ravel(), firsts) + step)
    runs = max(1, min(threads, int(work[-1]) * width // VALUES_PER_THREAD))
    return [0, *firsts[np.searchsorted(work, np.arange(1, runs) * work[-1] // runs)].tolist(), lengths.size]
