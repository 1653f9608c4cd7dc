"""Runs one feature on arrays, and gives its results in the caller's kind of array."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from seqfeat.api.arguments import is_cupy, map_errors_to_arguments
from seqfeat.backends import devices
from seqfeat.backends.interface import Backend
from seqfeat.data.arrays import bare_rows
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Lists, Values, numbers_of
from seqfeat.errors import UsageError
from seqfeat.machine import available_threads
from seqfeat.ops.columns import Batch
from seqfeat.ops.feature import Device, Feature
from seqfeat.options.run import RunOptions
from seqfeat.plan.features import PlannedFeature
from seqfeat.run.engine import Engine
from seqfeat.run.report import describe_features


def call(feature: Feature, frame: Batch, arrays: Sequence[Any], device: str) -> list[Any]:
    """`arrays` are all that the feature reads. The first sets the results' kind."""
    cards = {array.device.id: array.device for array in arrays if is_cupy(array)}
    on = _device(RunOptions(device=device).device, list(cards))
    for card in cards.values():
        card.synchronize()  # the caller may have filled the arrays on any stream
    with on.for_chunks.active(), map_errors_to_arguments():
        feature.load()
        engine = Engine([PlannedFeature(feature, None, is_written=True)], on, resident=is_cupy(arrays[0]))
        if engine.gatherer and feature.own_rows:
            engine.gatherer.absorb(engine.prepare(frame)[0])
            frame = Batch(bare_rows(feature.own_rows.count()))
        columns = [result.column for result in feature.results]
        columns += [feature.side_output[1]] if feature.side_output else []
        results = [*engine.written(frame), *map(engine.fetch, engine.side_values)]
        if is_cupy(arrays[0]):
            results = [_on_card(on, values) for values in results]
        shaped = [_like(arrays[0], *pair) for pair in zip(columns, results, strict=True)]
    for card in cards.values():
        card.synchronize()
    describe_features([feature.counts], len(frame))
    engine.warn_of_overflow()
    return shaped


def _device(device: str, cards: list[int]) -> Device:
    """`auto` is where the arrays are."""
    if len(cards) > 1 or (cards and device not in ("auto", "cuda", f"cuda:{cards[0]}")):
        places = " and ".join(f"cuda:{card}" for card in cards)
        raise UsageError(f"the arrays are on {places}, and cannot all be used on device {device!r}.")
    backend: Backend
    if cards or device.startswith("cuda"):
        backend = devices.require_cuda(f"cuda:{cards[0]}" if cards else device)
    else:
        backend = devices.start_cpu(available_threads())
    return Device(backend, backend)


def _on_card(device: Device, values: Values) -> Values:
    return values if isinstance(values, Lists) else device.for_chunks.to_device(values)


def _like(model: Any, column: ResultColumn, values: Values) -> Any:
    if isinstance(model, pa.Array):
        return column.to_arrow(values)
    # Lists made from a NumPy or CuPy array are all of one length.
    length = (len(values.values) // max(1, len(values)),) if isinstance(values, Lists) else ()
    return numbers_of(values).reshape(len(values), *length, *filter(None, [column.width]))
