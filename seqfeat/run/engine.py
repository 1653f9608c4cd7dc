"""A plan's features, started on a device and computed in turn for each chunk."""

import threading
from typing import Any

import numpy as np

from seqfeat.context import warn
from seqfeat.data.arrays import Array
from seqfeat.data.ragged import Lists, Values, numbers_of
from seqfeat.errors import listed
from seqfeat.ops.columns import Batch
from seqfeat.ops.feature import Device
from seqfeat.plan.features import PlannedFeature


class Engine:
    """Any number of threads may use it, each inside `backend.active()`."""

    def __init__(self, steps: list[PlannedFeature], device: Device, resident: bool = False) -> None:
        """With `resident`, even what is written stays on the device."""
        self.backend, self._resident = device.for_chunks, resident
        self._steps = [(step, step.feature.start(device, resident or step.is_read_later)) for step in steps]
        self.gatherer = self._steps[-1][1].gatherer
        self.side_values = [
            running.side_values for _, running in self._steps if running.side_values is not None
        ]
        self._overflowed: set[str] = set()
        self._lock = threading.Lock()

    def prepare(self, frame: Batch) -> tuple[Any, int]:
        """For the gatherer to absorb."""
        assert self.gatherer
        self._compute(frame, slice(-1))
        prepared = self.gatherer.prepare(frame)
        self._count(frame)
        return prepared

    def written(self, frame: Batch) -> list[Values]:
        results = self._compute(frame, slice(-1 if self.gatherer else 0, None))
        self._count(frame)
        return results

    def warn_of_overflow(self) -> None:
        if sources := sorted(self._overflowed):
            warn(
                f"some results for {listed(sources)} are infinite. float16 ends at 65504; try --dtype float32."
            )

    def fetch(self, values: Values) -> Values:
        if self._resident:
            return values
        if isinstance(values, Lists):
            return Lists(values.offsets, self.backend.to_host(values.values))
        return self.backend.to_host(values)

    def _count(self, frame: Batch) -> None:
        with self._lock:
            for totals, counted in frame.counted:
                totals += counted

    def _compute(self, frame: Batch, steps: slice) -> list[Values]:
        written = []
        for step, running in self._steps[steps]:
            for result, values in zip(step.feature.results, running.compute(frame), strict=True):
                if result.column.dtype == "float16" and _has_infinity(numbers_of(values)):
                    self._overflowed.add(result.source)
                if step.is_read_later:
                    frame.computed[result.column.name] = values
                if step.is_written:
                    written.append(self.fetch(values))
        return written


def _has_infinity(halves: Array) -> bool:
    return bool((halves.view(np.uint16) & 0x7FFF == 0x7C00).any())
