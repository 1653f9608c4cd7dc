"""These classes compute `graph-grad` in partitions."""

import functools
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

from seqfeat.backends.base import Backend
from seqfeat.backends.reduction import Blend
from seqfeat.data.arrays import Array
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.feature import StartedFeature
from seqfeat.ops.graph.features import GraphGrad
from seqfeat.ops.graph.gradient import HopGradient, added, differentiate, needs_values, shared_out
from seqfeat.options.graph import GraphGradOptions
from seqfeat.spill.edges import Grouped, Partition
from seqfeat.spill.graph import PartitionedHops
from seqfeat.spill.matrix import Later, Slice, SpilledMatrix, Tile
from seqfeat.spill.results import SpilledResults
from seqfeat.spill.steps import Steps, Workplace

_GRADIENTS = 2  # their place among the tables
_BYTES_PER_TERM = 256  # of the memory, for each value of a message that max or min tests at a time


class _Rows(NamedTuple):
    """This item computes some rows of one slice, from the same rows of some others."""

    function: Callable[..., Array]  # of a back end and those rows
    first: int
    stop: int
    number: int  # of the slice
    operands: list[Slice]


class _Winners(NamedTuple):
    """This item computes one slice of the gradient of max or min, for one partition of senders."""

    partition: Partition
    number: int
    columns: slice
    vectors: Slice
    grad: Slice
    result: Slice
    step_values: int


class PartitionedGraphGrad(PartitionedHops):
    """This computes the nodes' gradients."""

    state: list[SpilledMatrix]

    def __init__(self, feature: GraphGrad) -> None:
        super().__init__(feature.sources, feature.work_type)
        self._feature, self._options = feature, feature.options

    def stand_in(self) -> SpilledResults:
        feature = self._feature
        return SpilledResults(
            feature,
            lambda backend: StartedFeature(feature.slicer(backend, [Later(self, 0)], feature.results)),
        )

    def disk_bytes(self) -> int:
        while_grouped, afterwards = self.edge_bytes([True, False])
        return max(while_grouped, afterwards + (2 + self._feature.matrices) * self._matrix_bytes)

    def compute(self, steps: Steps) -> None:
        sources, options = self._sources, self._options
        bounds, node_bytes = self._cut_columns(steps, slices_at_once=1 + options.has_gates)
        (by_receiver, by_sender), skipped = self.group(steps, [True, False], node_bytes)
        self._feature.counts.totals[0] = by_receiver.edges + skipped, skipped, by_receiver.bare_nodes
        self.partitions = len(by_sender.partitions)
        tiles = self._tiles_of_table(steps, 0, bounds) if options.has_gates else []  # or they do not matter
        start = self.matrix(steps, sources.rows_in, bounds, tiles)
        grad = self.matrix(steps, sources.rows_out, bounds, self._tiles_of_table(steps, _GRADIENTS, bounds))
        if self._feature.grad.key_type is not None:
            groups = [[(each, *own) for each in by_receiver.partitions] for own in enumerate(grad.slices)]
            grad = self.matrix(steps, sources.rows_out, bounds, steps.run_parallel(self._reorder, *groups))
        self.state = [
            differentiate(_SpilledSteps(self, steps, by_receiver, by_sender, options), start, grad, options)
        ]
        self.discard(steps, by_receiver)
        self.discard(steps, by_sender)

    def _tables(self) -> Sequence[TableInfo]:
        return *super()._tables(), self._feature.grad

    def _reorder(self, place: Workplace, item: tuple[Partition, int, Slice]) -> Tile:
        """Put gradients that have keys in the order of the receivers."""
        partition, number, grad = item
        rows = place.once("rows", lambda: self._feature.grad_rows(place.backend))
        return self._tile(
            partition.first, number, grad.whole(place).take(rows[partition.first : partition.stop], 0)
        )

    def compute_rows(self, place: Workplace, item: _Rows) -> Tile:
        values = item.function(place.backend, *(each.read(item.first, item.stop) for each in item.operands))
        return self._tile(item.first, item.number, values)

    def find_winners(self, place: Workplace, item: _Winners) -> Tile:
        partition, backend, operator = item.partition, place.backend, self._options.edge_op
        own = item.vectors.read(partition.first, partition.stop)
        hop = HopGradient(
            backend, operator, own, item.grad.whole(place), item.result.whole(place), item.step_values
        )
        return self._tile(
            partition.first,
            item.number,
            hop.of_winners(partition.read(self.store, backend, operator, item.columns)),
        )


class _SpilledSteps(NamedTuple):
    """These are the steps of a gradient, on matrices in the spill folder."""

    owner: PartitionedGraphGrad
    steps: Steps
    by_receiver: Grouped
    by_sender: Grouped
    options: GraphGradOptions

    def forward(self, vectors: SpilledMatrix, blend: Blend | None) -> SpilledMatrix:
        reducer = self.options.reduce
        return self.owner.hop(self.steps, self.by_receiver, vectors, [reducer], blend)[reducer]

    def backward(self, vectors: SpilledMatrix, grad: SpilledMatrix) -> SpilledMatrix:
        owner, steps, options = self.owner, self.steps, self.options
        if options.reduce == "mean":
            grad = self._by_rows(_shared_out, grad, self.by_receiver.sizes)
        if not options.has_gates:
            return owner.hop(steps, self.by_sender, grad, ["sum"], uses_values=needs_values(options))["sum"]
        result = self.forward(vectors, None)
        step_values = steps.sizes.memory // steps.sizes.items_at_once // _BYTES_PER_TERM
        groups = [
            [
                _Winners(
                    partition,
                    number,
                    slice(*columns),
                    vectors.slices[number],
                    grad.slices[number],
                    result.slices[number],
                    step_values,
                )
                for partition in self.by_sender.partitions
            ]
            for number, columns in enumerate(pairwise(grad.bounds))
        ]
        return owner.matrix(
            steps, vectors.slices[0].rows, grad.bounds, steps.run_parallel(owner.find_winners, *groups)
        )

    def added(self, total: SpilledMatrix | None, values: SpilledMatrix, factor: float) -> SpilledMatrix:
        if total is None and factor == 1:
            return values
        return self._by_rows(functools.partial(_added, factor), values, *filter(None, [total]))

    def _by_rows(self, function: Callable[..., Array], *operands: SpilledMatrix) -> SpilledMatrix:
        """Apply a function to the same rows of some matrices. One that has a single slice serves all."""
        first, items = operands[0], list[_Rows]()
        for number in range(len(first.slices)):
            slices = [each.slices[number % len(each.slices)] for each in operands]
            items += (
                _Rows(function, each.first, each.stop, number, slices) for each in self.by_receiver.partitions
            )
        return self.owner.matrix(
            self.steps,
            first.slices[0].rows,
            first.bounds,
            self.steps.run_parallel(self.owner.compute_rows, items),
        )


def _added(factor: float, backend: Backend, values: Array, total: Array | None = None) -> Array:
    return added(backend, total, values, factor)


def _shared_out(backend: Backend, grad: Array, sizes: Array) -> Array:
    return shared_out(backend, grad, sizes[:, 0])
