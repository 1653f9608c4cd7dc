"""A `FeatureChain` is a job's features, started on one device and computed in turn for each batch."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from seqfeat.backends.base import Backend, move
from seqfeat.context import note_decoders
from seqfeat.data.batch import Batch
from seqfeat.errors import RowError
from seqfeat.ops.feature import Aggregator
from seqfeat.plan.features import PlannedFeature
from seqfeat.plan.passes import Pass
from seqfeat.run.result_watch import ResultWatch


class FeatureChain:
    """A chain holds started features. Any thread may use it, inside `backend.active()`."""

    def __init__(self, planned: Sequence[PlannedFeature], backend: Backend) -> None:
        self.backend = backend
        self._features = [(each, each.feature.start(backend)) for each in planned]
        outputs = [each for step in planned for each in (step.feature, step.feature.side_output) if each]
        self.watch = ResultWatch([result for each in outputs for result in each.results])
        self._lock = threading.Lock()

    def aggregator(self, number: int) -> Aggregator:
        """Return the aggregator of the feature at that place in the job."""
        aggregator = self._features[number][1].aggregator
        assert aggregator
        return aggregator

    def compute(self, batch: Batch, pass_: Pass) -> Batch:
        """Compute a pass's features in order, and return the batch with each result added under its name."""
        for number in pass_.computed:
            planned, started = self._features[number]
            own = replace(batch, counted=[]) if number in pass_.repeated else batch
            with self._naming_results(planned):
                results = started.compute(self._with_decoded_results(planned, own))
            if planned.is_read_later:
                results = move(results, self.backend.upload)
            batch = batch.with_columns(zip(planned.feature.result_names, results, strict=True))
        return batch

    def compute_side(self, batch: Batch, number: int) -> Batch:
        """Return rows of a feature's second output, with its results added."""
        planned, started = self._features[number]
        assert planned.feature.side_output and started.compute_side
        names = planned.feature.side_output.result_names
        return batch.with_columns(zip(names, started.compute_side(batch), strict=True))

    def _with_decoded_results(self, planned: PlannedFeature, batch: Batch) -> Batch:
        """Decode the earlier results that a feature reads and that are Arrow, as stored columns are."""
        for each in planned.feature.inputs:
            if each.column.is_computed and isinstance(array := batch.columns.get(each.name), pa.Array):
                decoded = each.from_arrow(array)
                batch = batch.with_columns(
                    [(each, decoded if each.on_host else move([decoded], self.backend.upload)[0])]
                )
        return batch

    @contextmanager
    def _naming_results(self, planned: PlannedFeature) -> Iterator[None]:
        """Reword an error about an earlier result, which would seem to be about a column of the input."""
        try:
            yield
        except RowError as error:
            if not any(each.is_computed and each.name == error.column for each in planned.feature.reads):
                raise
            reader = planned.feature.counts.feature or planned.feature.counts.op
            cause = f"{reader} cannot use the earlier result {error.column!r}: {error.cause}"
            raise RowError(error.row, cause) from error

    def download(self, batch: Batch, names: Sequence[str]) -> Batch:
        """Bring some results to the host."""
        if batch.device == "cpu":
            return batch
        results = move([batch.columns[name] for name in names], self.backend.download)
        return replace(batch.with_columns(zip(names, results, strict=True)), device="cpu")

    def finish(self, batch: Batch) -> None:
        """Add a batch that is done to the report's counts, and note any of its results that went wrong."""
        self.watch.check(batch)
        note_decoders({(None, name, decoder): len(batch) for name, decoder in batch.decoders})
        with self._lock:
            for totals, counted in batch.counted:
                totals += counted
