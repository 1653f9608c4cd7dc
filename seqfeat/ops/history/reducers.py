"""A `WindowReducer` computes `pool`'s results for one column and one window of some rows' histories."""

import functools
from dataclasses import replace
from itertools import pairwise

import numpy as np

from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.cpu.block_tree import BlockTree, TreeConfig
from seqfeat.backends.cpu.distinct import DistinctCounter
from seqfeat.backends.reduction import Decay, Pooler, Reduction, Segments
from seqfeat.context import thread_count
from seqfeat.data.arrays import Array, Positions
from seqfeat.data.table import EmbeddingTable
from seqfeat.ops import cvm
from seqfeat.ops.history.long_ranges import Matches, RunningSums, finished, scaled_sums
from seqfeat.ops.history.selection import Chosen, Ranges, Started
from seqfeat.ops.history.times import Clock
from seqfeat.ops.pool import reduction_of
from seqfeat.options.pool import COSINE_REDUCERS, PoolOptions

# A GPU holds partial sums for every piece of a long history, and many rows may share that history.
MAX_VALUES_PER_CALL = 1 << 31
_SHORT_LAST = 32  # with no more entries than this, an index would cost more than it saves
_ENDS = ("first", "last")


def tree_reducers(options: PoolOptions, width: int) -> tuple[str, ...]:
    """Return the reducers of vectors that may go through a tree. That depends on no entry, so no bit does."""
    is_indexed = is_indexed_by(options) and (options.last or np.inf) >= TreeConfig((), width).shortest
    return tuple(name for name in options.vector_reducers if is_indexed and name not in _ENDS)


def is_indexed_by(options: PoolOptions) -> bool:
    """Return whether rows may share long histories, which repays an index of them."""
    return bool(options.events) and (options.last or np.inf) > _SHORT_LAST


class WindowReducer:
    """Short ranges go to the back end's kernels. Long ranges of events go to indexes on the host."""

    def __init__(
        self,
        options: PoolOptions,
        on: Started,
        pooler: Pooler,
        clock: Clock | None,
        chosen: Chosen,
        ranges: Ranges,
        width: int,
    ) -> None:
        self._options, self._on, self._pooler, self._clock, self._width = options, on, pooler, clock, width
        self._entries, self._now, self._targets = chosen.entries, chosen.now, chosen.targets
        self._starts, self._ends = chosen.entries.pooled(*ranges)
        self._bases = chosen.entries.pooled(chosen.firsts, chosen.firsts)[0]
        self._counts = self._ends - self._starts
        self._is_indexed = is_indexed_by(options) and chosen.entries.offsets is not None
        self._rate = clock.half_lives_per_tick if clock and options.half_life else None

    def results(self, dtype: str) -> dict[str, Array]:
        """Return each reducer's result, and the count."""
        options, has_entries = self._options, self._counts > 0
        others: dict[str, tuple[Array, Array]] = {}  # each one's values, and the rows where it has any
        if self._clock and "recency" in options.reduce:
            others["recency"] = (
                self._clock.ages(self._now, self._entries.newest_times(self._ends)),
                has_entries,
            )
        if "weight_sum" in options.reduce:
            others["weight_sum"] = self._weight_sums(), has_entries
        if self._targets is not None:
            others |= self._compared(self._targets, has_entries & (self._targets >= 0))
        results = {"count": self._counts, **self.vectors(dtype)}
        for name, (values, is_defined) in others.items():
            matrix = values if values.ndim == 2 else values[:, None]
            results[name] = np.where(is_defined[:, None], matrix, options.empty).astype(dtype, order="C")
        if "distinct" in options.reduce:
            results["distinct"] = self._entries.once("distinct", self._counter).count(
                self._bases, self._starts, self._ends
            )
        return results

    def vectors(self, dtype: str) -> dict[str, Array]:
        """Return the results of the reducers of vectors, each on the device or on the host."""
        options, backend, table = self._options, self._on.backend, self._on.table
        results = self._reduced(reduction_of(options, dtype, table))
        if cvm.comes_after_pooling(options, table):
            sums, counts = backend.upload([results["sum"], self._counts])
            results["sum"] = cvm.transformed(backend, sums, counts, options, dtype)
        return results

    def _reduced(self, reduction: Reduction) -> dict[str, Array]:
        starts, ends = self._starts, self._ends
        if not self._is_indexed:
            return self._scanned(reduction, starts, ends)
        in_tree = tree_reducers(self._options, self._width)
        results: dict[str, Array] = {}
        for name in (name for name in reduction.reducers if name in _ENDS):
            own = (
                (starts, np.minimum(starts + 1, ends))
                if name == "first"
                else (np.maximum(ends - 1, starts), ends)
            )
            alone = replace(reduction, reducers=("first",))  # of one entry, whose weight does not matter
            results[name] = self._scanned(alone, own[0], own[1], is_weighted=False)["first"]
        reduction = replace(
            reduction, reducers=tuple(name for name in reduction.reducers if name not in _ENDS)
        )
        is_long = self._counts >= TreeConfig((), self._width).shortest
        if not (in_tree and is_long.any()):
            return results | self._scanned(reduction, starts, ends)
        if is_long.all():
            return results | self._from_tree(reduction, slice(None))
        scanned, long_rows = (
            self._scanned(reduction, starts, np.where(is_long, starts, ends)),
            np.flatnonzero(is_long),
        )
        for name, values in self._from_tree(reduction, long_rows).items():
            places, values = self._on.backend.upload([long_rows, values])
            scanned[name][places] = values
        return results | scanned

    def _from_tree(self, reduction: Reduction, rows: Positions | slice) -> dict[str, Array]:
        entries, table = self._entries, self._on.table

        planes = TreeConfig.planes_for(reduction.reducers)

        def build() -> BlockTree | RunningSums:
            assert entries.offsets is not None
            is_plain = (
                planes == ("sum",) and self._width == 1 and entries.weights is None and self._rate is None
            )
            if is_plain and entries.vectors is not None and (sums := RunningSums.of(entries.vectors)):
                return sums
            own = None if entries.vectors is None else EmbeddingTable("the events", entries.vectors)
            vectors, gathered = (table.on_host, entries.rows) if table else (own, None)
            return BlockTree(
                reduction.reducers, entries.offsets, vectors, gathered, entries.weights, self._tree_decay
            )

        tree = entries.once((planes, self._rate), build)
        partials = tree.reduce(self._bases[rows], self._starts[rows], self._ends[rows])
        results = finished(
            partials, self._counts[rows], reduction, functools.partial(self._scales, rows=rows)
        )
        return {name: values.astype(reduction.result_type, order="C") for name, values in results.items()}

    def _scanned(
        self, reduction: Reduction, starts: Positions, ends: Positions, is_weighted: bool = True
    ) -> dict[str, Array]:
        """Pool entry by entry, in several calls if the ranges cover too many values for one."""
        if not reduction.reducers:
            return {}
        entries = self._entries.on_device
        pooled = entries.rows if self._on.table else entries.vectors
        assert pooled is not None
        weights, decay = (entries.weights, self._decay) if is_weighted else (None, None)
        segments, totals = Segments(starts, ends, pooled, weights, decay=decay), np.cumsum(ends - starts)
        cuts = [0, *(np.flatnonzero(np.diff(totals * self._width // MAX_VALUES_PER_CALL)) + 1), len(totals)]
        calls = [self._pooler.pool(reduction, [segments.rows(slice(*own))]).results for own in pairwise(cuts)]
        if len(calls) == 1:
            return {name: values[0] for name, values in calls[0].items()}
        return {name: np.concatenate([call[name][0] for call in calls]) for name in reduction.reducers}

    def _weight_sums(self) -> Array:
        entries = self._entries
        if entries.weights is None and self._rate is None:
            return self._counts.astype(np.float64)
        if self._is_indexed and (offsets := entries.offsets) is not None:
            build = functools.partial(
                BlockTree, ("sum",), offsets, weights=entries.weights, decay=self._tree_decay
            )
            tree = entries.once(("weights", self._rate), build)
            return scaled_sums(tree.reduce(self._bases, self._starts, self._ends), self._scales)
        # Every entry matches if all are taken to have the target's id.
        count, decay = (
            next(len(each) for each in (entries.weights, entries.times) if each is not None),
            self._decay,
        )
        alike = entries.once("alike", lambda: self._on.backend.to_device(np.zeros(count, np.int64)))
        segments = Segments(self._starts, self._ends, alike, entries.on_device.weights, decay=decay)
        compared = self._on.backend.pooler(None).compare(segments, np.zeros(len(self._starts), np.int64))
        return compared.matches * (decay.scales if decay else 1)

    def _compared(self, targets: Positions, is_compared: Array) -> dict[str, tuple[Array, Array]]:
        """Return the results of the reducers that need a target, with the rows where each is defined."""
        options, entries, results = self._options, self._entries, {}
        has_cosines = any(name in COSINE_REDUCERS for name in options.reduce)
        if has_cosines or not self._is_indexed:
            assert entries.on_device.rows is not None
            decay, bins = self._decay, options.histogram_bins * ("sim_hist" in options.reduce)
            segments = Segments(
                self._starts, self._ends, entries.on_device.rows, entries.on_device.weights, decay=decay
            )
            compared = (self._pooler if has_cosines else self._on.backend.pooler(None)).compare(
                segments, targets, bins
            )
            scales = decay.scales if decay else 1.0
            histogram = compared.histogram * np.where(np.isnan(compared.largest_cosine), np.nan, scales)
            results = {
                "sim_max": (compared.largest_cosine, is_compared),
                "sim_mean": (compared.cosines / compared.weights, is_compared & (compared.weights != 0)),
                "sim_hist": (histogram.T, is_compared),
                "matches": (compared.matches * scales, is_compared),
            }
        if self._is_indexed and "matches" in options.reduce:
            index = entries.once(("matches", self._rate), lambda: Matches.of(entries, self._rate))
            bounds = self._bases, self._starts, self._ends
            results["matches"] = index.weights(targets, bounds, self._scales), is_compared
        return {name: each for name, each in results.items() if name in options.reduce}

    def _counter(self) -> DistinctCounter:
        entries = self._entries
        assert entries.identities is not None
        return DistinctCounter(
            entries.identities, entries.offsets, CpuBackend(1 if entries.offsets is None else thread_count())
        )

    @functools.cached_property
    def _decay(self) -> Decay | None:
        """Return the decay as the back end's kernels take it."""
        if self._rate is None or (times := self._entries.on_device.times) is None:
            return None
        anchors = self._entries.newest_times(self._ends, with_weight=True)
        return Decay(times, anchors, np.where(self._counts > 0, self._scales(anchors), 0), self._rate)

    @property
    def _tree_decay(self) -> tuple[Array, float] | None:
        return (
            None if self._rate is None or self._entries.times is None else (self._entries.times, self._rate)
        )

    def _scales(self, anchors: Positions, rows: Positions | slice = slice(None)) -> Array:
        assert self._clock
        return np.minimum(self._clock.decayed(self._now[rows], anchors), 1)
