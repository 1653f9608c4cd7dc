"""`PartitionedEmbedGrad` deals the occurrences into ranges of the table's rows, and sums each range alone."""

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from seqfeat.backends.cpu.adding import StripedAdder
from seqfeat.data.batch import Batch
from seqfeat.data.span import Span
from seqfeat.ops.embed_grad import EmbedGrad, Occurrences
from seqfeat.ops.feature import StartedFeature
from seqfeat.spill.matrix import SpilledMatrix, Tile
from seqfeat.spill.results import SpilledResults
from seqfeat.spill.shuffle import MAX_PARTITIONS, grouped
from seqfeat.spill.steps import Partitioned, Steps, Workplace
from seqfeat.spill.store import Stored

_SUMS_SHARE = 0.25  # of the memory; the rest is for the pieces that are added to them


class PartitionedEmbedGrad(Partitioned):
    """This computes `embed-grad`. A row's gradients are added in the input's order, as they are in memory."""

    state: SpilledMatrix

    def __init__(self, feature: EmbedGrad, input_spans: Callable[[], Sequence[Span]]) -> None:
        self._feature, self._input_spans = feature, input_spans
        self._column, self.name = feature.results[0].column, f"the gradient of {feature.table.name}"

    def stand_in(self) -> SpilledResults:
        started = StartedFeature(lambda batch: [self.state[batch.position : batch.position + len(batch)]])
        self._stand_in = SpilledResults(self._feature, lambda _: started)
        return self._stand_in

    def disk_bytes(self) -> int:
        return (
            sum(span.size for span in self._input_spans())
            + self._feature.table.length * self._column.row_bytes
        )

    def compute(self, steps: Steps) -> None:
        sizes, table = steps.sizes, self._feature.table
        most = min(_SUMS_SHARE * sizes.memory / (8 * table.width), table.length / sizes.min_partitions)
        step = max(1, math.ceil(most / sizes.items_at_once), math.ceil(table.length / MAX_PARTITIONS))
        firsts = range(0, table.length, step)
        self.partitions = len(firsts)
        dealt = steps.run(self._deal, [(share, step) for share in sizes.shares(self._input_spans())])
        blocks = [(Stored(*rows), Stored(*gradients), offsets) for rows, gradients, offsets in chain(*dealt)]
        items = [
            (
                range(first, min(first + step, table.length)),
                [
                    (rows.rows(*bounds), gradients.rows(*bounds))
                    for rows, gradients, offsets in blocks
                    if (bounds := offsets[number : number + 2])[0] < bounds[1]
                ],
            )
            for number, first in enumerate(firsts)
        ]
        tiles = steps.run_parallel(self._sum, items)
        steps.discard(rows.file for rows, _, _ in blocks)
        self.state = SpilledMatrix(
            steps, self.store, table.length, [0, table.width], self._column.dtype, tiles
        )

    def _deal(self, place: Workplace, item: tuple[range, int]) -> list[tuple[Stored, Stored, list[int]]]:
        """Write a block for each chunk: its occurrences' rows and gradients, and each partition's offset."""
        (spans, step), blocks = item, []
        occurrences = place.once("occurrences", lambda: Occurrences(self._feature, place.backend))
        count = math.ceil(self._feature.table.length / step)

        def deal(batch: Batch) -> tuple[Any, int]:
            rows, gradients = occurrences.of(batch)
            order, offsets = grouped(np.where(rows < 0, count, rows // step).astype(np.uint16), count)
            block = rows.take(order), gradients.take(order, 0), offsets.tolist()
            return block, gradients.nbytes + rows.nbytes

        with self.store.writing() as file:
            place.stream_pass(
                self._stand_in,
                spans,
                deal,
                lambda own: blocks.append((file.add(own[0]), file.add(own[1]), own[2])),
            )
        return blocks

    def _sum(self, place: Workplace, item: tuple[range, list[tuple[Stored, Stored]]]) -> Tile:
        (rows, pieces), backend = item, place.backend
        sums = np.zeros((len(rows), self._feature.table.width), np.float64)
        adder = StripedAdder(sums, threads=1)  # whose float64 additions round as a GPU's do
        for own_rows, gradients in pieces:
            adder.add(adder.prepare(self.store.read(own_rows) - rows.start, self.store.read(gradients)))()
        with self.store.writing() as file:
            return Tile.write(file, rows.start, 0, backend.cast(sums, self._column.dtype))
