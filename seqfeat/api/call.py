"""This module runs one feature on arrays, and returns its results as the caller's kind of array."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from seqfeat.api.arguments import is_cupy, map_errors_to_arguments
from seqfeat.backends import devices
from seqfeat.backends.base import Backend
from seqfeat.data.arrays import bare_rows
from seqfeat.data.batch import Batch
from seqfeat.data.layout import ArrowColumn, ResultColumn
from seqfeat.data.ragged import Ragged, Values, numbers_of
from seqfeat.data.span import Encoded
from seqfeat.errors import UsageError
from seqfeat.machine import available_threads
from seqfeat.ops.feature import Feature
from seqfeat.options.run import RunOptions
from seqfeat.plan.features import PlannedFeature
from seqfeat.plan.passes import Pass
from seqfeat.run.chain import FeatureChain
from seqfeat.run.report import describe_features


def call(
    feature: Feature, batch: Batch, arrays: Sequence[Any], device: str, has_any_lengths: bool = False
) -> list[Any]:
    """Compute a feature for one batch. `arrays` are all that it reads; the first sets the results' kind.

    With `has_any_lengths`, results that are lists stay Arrow, because no matrix can hold them.
    """
    gpus = dict.fromkeys(array.device.id for array in arrays if is_cupy(array))
    backend = _backend(RunOptions(device=device).device, list(gpus))
    with backend.active(), map_errors_to_arguments():
        feature.load(is_on_gpu=False)
        features = FeatureChain([PlannedFeature(feature, None, is_written=True)], backend)
        stored = [each for each in feature.inputs if each.column.reader]
        given = zip(batch.columns, map(backend.to_device, batch.columns.values()), strict=True)
        batch = backend.decode([Encoded.of(batch.arrow)], stored, 0, 1).with_columns(given)
        if feature.aggregates and feature.own_dataset:
            aggregator = features.aggregator(0)
            if rest := aggregator.merge(aggregator.prepare(batch)[0]):
                rest()
            aggregator.finish()
            batch = replace(batch, arrow=bare_rows(feature.own_dataset.count()))
        features.finish(batch := features.compute(batch, Pass([0])))

        columns = [result.column for result in feature.results]
        results = [batch.columns[column.name] for column in columns]
        if side := feature.side_output:
            features.finish(others := features.compute_side(Batch(bare_rows(side.own_dataset.count())), 0))
            columns += [result.column for result in side.results]
            results += [others.columns[name] for name in side.result_names]
        shaped = []
        for column, values in zip(columns, results, strict=True):
            is_arrow = isinstance(arrays[0], pa.Array) or isinstance(column, ArrowColumn)
            if is_arrow or (has_any_lengths and column.is_list):
                shaped.append(column.to_arrow(backend.to_host(values)))
            else:
                shaped.append(
                    _as_array(column, (backend.to_device if is_cupy(arrays[0]) else backend.to_host)(values))
                )
    describe_features([feature.counts], len(batch))
    features.watch.warn()
    return shaped


def _backend(device: str, gpus: list[int]) -> Backend:
    """Start the back end for a call. `auto` is wherever the arrays are."""
    if len(gpus) > 1 or (gpus and device not in ("auto", "cuda", f"cuda:{gpus[0]}")):
        places = " and ".join(f"cuda:{gpu}" for gpu in gpus)
        raise UsageError(f"the arrays are on {places}, and cannot all be used on device {device!r}.")
    if gpus or device.startswith("cuda"):
        return devices.require_cuda(f"cuda:{gpus[0]}" if gpus else device)
    return devices.start_cpu(available_threads())


def _as_array(column: ResultColumn, values: Values) -> Any:
    """Return a result as an array with a row for each row."""
    # Lists that were made from a NumPy or CuPy array all have one length.
    length = (len(values.entries) // max(1, len(values)),) if isinstance(values, Ragged) else ()
    return numbers_of(values).reshape(len(values), *length, *filter(None, [column.width]))
