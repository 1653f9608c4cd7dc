"""This kernel compares each segment's entries with its target, by cosine and by equality."""

import math
from typing import Any

import numpy as np

from seqfeat.backends.cpu.kernels import simd
from seqfeat.backends.cpu.kernels.pool_segments import decay
from seqfeat.backends.cpu.kernels.simd import Vector, total
from seqfeat.backends.launch import COMPARISON, ComparisonConfig
from seqfeat.backends.reduction import TOTALS
from seqfeat.data.packed import bits_of, row_bytes_of
from seqfeat.jit.memory import SEGMENTS_AHEAD, pointer, prefetch_ids, prefetcher
from seqfeat.jit.translate import inlined

_LANES = 8
PREFETCH_DISTANCE = 12  # in entries
PREFETCHED_BYTES = 256  # of a row; the processor follows on by itself


def build(config: ComparisonConfig, width: int, half_instructions: bool) -> Any:
    """Build the comparing kernel for one config and width."""
    has_cosines, weighted, decayed = bool(config.value_type), bool(config.weight_type), config.decayed
    weight_type = getattr(np, config.weight_type or "float32")
    products = multiplier(config.value_type or "float32", width, half_instructions)
    row_bytes = row_bytes_of(config.value_type or "float32", width)
    prefetch = prefetcher(min(max(1, row_bytes), PREFETCHED_BYTES))

    def compare(address: int, first: int, stop: int) -> None:
        call = pointer(address, COMPARISON)[0]
        entries, results = pointer(call.entries, np.int64), pointer(call.results, np.float64)
        starts, targets = pointer(call.starts, np.int64), pointer(call.targets, np.int64)
        for segment in range(first, stop):
            target, following = targets[segment], min(segment + 1, stop - 1)
            end = pointer(call.ends, np.int64)[segment] if target >= 0 else 0
            theirs = call.values + target * row_bytes
            prefetch(call.values + targets[following] * row_bytes)
            prefetch_ids(call.entries + 8 * starts[min(segment + SEGMENTS_AHEAD, stop - 1)])
            target_square = products(theirs, theirs)[1] if has_cosines and target >= 0 else 0.0
            largest, cosines, weights, matches = -1.0, 0.0, 0.0, 0.0
            bins = pointer(call.results + 8 * (TOTALS * call.segments + segment), np.float64)
            for index in range(call.bins):
                bins[index * call.segments] = 0
            for position in range(starts[segment], end):
                row, cosine = entries[position], 0.0
                if has_cosines:
                    ahead = position + PREFETCH_DISTANCE
                    ahead += starts[following] - end if ahead >= end else 0
                    ahead = min(ahead, call.entry_count - 1)
                    prefetch(call.values + entries[ahead] * row_bytes)
                    if row >= 0:
                        product, square = products(call.values + row * row_bytes, theirs)
                        squares = square * target_square
                        cosine = 0.0 if squares == 0 else product / math.sqrt(squares)
                weight = float(pointer(call.weights, weight_type)[position]) if weighted else 1.0
                if decayed:
                    weight *= decay(call, position, segment)
                largest = cosine if (cosine > largest) | (cosine != cosine) else largest
                cosines += weight * cosine
                weights += abs(weight)
                matches += weight if row == target else 0.0
                if call.bins and cosine == cosine:
                    place = min(max((cosine + 1) / 2 * call.bins, 0.0), call.bins - 1.0)
                    bins[int(place) * call.segments] += weight
            results[segment] = largest
            results[call.segments + segment] = cosines
            results[2 * call.segments + segment] = weights
            results[3 * call.segments + segment] = matches

    return compare


def multiplier(value_type: str, width: int, half_instructions: bool) -> Any:
    """Build the dot products of a row with another and with itself, in float64 so that none overflows."""
    step, end = _LANES * bits_of(value_type) // 8, row_bytes_of(value_type, width)
    whole_bytes, rest_lanes = width // _LANES * step, width % _LANES
    zeros = simd.maker(Vector("float64", _LANES))
    load = simd.row_loader(value_type, Vector("float64", _LANES), half_instructions)
    load_rest = simd.row_loader(value_type, Vector("float64", rest_lanes or _LANES), half_instructions)

    def products(own: int, theirs: int) -> tuple[float, float]:
        crossed = squared = zeros(0.0)
        for offset in range(0, whole_bytes, step):
            values = load(own + offset, own + end)
            crossed = crossed + values * load(theirs + offset, theirs + end)
            squared = squared + values * values
        product, square = total(crossed), total(squared)
        if rest_lanes:
            rest = load_rest(own + whole_bytes, own + end)
            product += total(rest * load_rest(theirs + whole_bytes, theirs + end))
            square += total(rest * rest)
        return product, square

    return inlined(products)
