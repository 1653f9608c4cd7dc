"""`SpilledResults` takes the place of a feature whose results are computed ahead, in partitions."""

from collections.abc import Callable

from seqfeat.backends.base import Backend
from seqfeat.backends.devices import Workload
from seqfeat.inputs.bound import BoundColumn
from seqfeat.ops.feature import Feature, MemoryEstimate, StartedFeature


class SpilledResults(Feature):
    """This feature describes itself as the original does, holds nothing, and only reads its results."""

    is_partitioned = True

    def __init__(
        self,
        original: Feature,
        start: Callable[[Backend], StartedFeature],
        load: Callable[[], None] | None = None,
    ) -> None:
        self.original, self._start, self._load = original, start, load
        self.results, self.counts, self.files = original.results, original.counts, original.files
        self.own_dataset, self.side_output = original.own_dataset, original.side_output
        self.reach, self.aggregates = original.reach, original.aggregates
        self.inputs = original.inputs if original.aggregates else ()

    def load(self, is_on_gpu: bool) -> None:
        if self._load:
            self._load()

    def memory(self) -> list[MemoryEstimate]:
        return [need._replace(on_host=need.as_opened, on_device=0) for need in self.original.memory()]

    def workload(self, count: Callable[[BoundColumn], float]) -> Workload:
        return self.original.workload(count)

    def start(self, backend: Backend) -> StartedFeature:
        return self._start(backend)
