"""This is the CPU's pooling kernel, which does the lookup, every reducer and CVM in one pass.

A segment is reduced a tile of `lanes` columns at a time, so that its accumulators stay in registers:

    row:  [ tile 0 ][ tile 1 ]
                        [ tile 2 ]     the last tile moves back to end where the row ends
"""

import math
import operator
from typing import Any

import numpy as np

from seqfeat.backends.cpu.kernels import simd
from seqfeat.backends.cpu.kernels.simd import Vector, lane, root
from seqfeat.backends.launch import LAUNCH, SLOT, KernelConfig
from seqfeat.data.packed import PACKINGS, bits_of
from seqfeat.jit.memory import PREFETCH_DISTANCE, SEGMENTS_AHEAD, pointer, prefetch_ids, prefetcher
from seqfeat.jit.translate import inlined

_OPERATORS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv}


def build(config: KernelConfig, lanes: int, half_instructions: bool) -> Any:
    """Build the pooling kernel for one config and tile width."""
    reduce_tile = _tile_reducer(config, lanes, half_instructions)

    def pool_segments(launch_address: int, first: int, stop: int) -> None:
        launch = pointer(launch_address, LAUNCH)[0]
        slots = pointer(launch.slots, SLOT)
        rows, width = launch.rows, launch.width
        for index in range(first // rows, (stop + rows - 1) // rows):
            for segment in range(max(first, index * rows), min(stop, (index + 1) * rows)):
                column = 0
                while column < width:
                    reduce_tile(launch, slots[index], segment, min(column, width - lanes))
                    column += lanes

    return pool_segments


def _combiner(config: KernelConfig, lanes: int) -> Any:
    """Build the function that applies the config's operator to an entry's vector and weight."""
    if config.operator is None:
        return inlined(lambda vector, weights, position, width, column: vector)
    apply, size = _OPERATORS[config.operator], bits_of(config.sum_type) // 8
    weight_type = getattr(np, config.sum_type)
    load = simd.loader(config.sum_type, Vector(config.sum_type, lanes), half_instructions=False)

    def with_vector(vector: Any, weights: int, position: int, width: int, column: int) -> Any:
        return apply(vector, load(weights + (position * width + column) * size))

    def with_number(vector: Any, weights: int, position: int, width: int, column: int) -> Any:
        return apply(vector, pointer(weights, weight_type)[position])

    return inlined(with_vector if config.vector_weights else with_number)


def _blender(config: KernelConfig, lanes: int) -> Any:
    """Build the function that applies the launch's blend to a tile that has just been stored."""
    if not config.blended:
        return inlined(lambda launch, out, plane: None)
    load = simd.loader(config.sum_type, Vector(config.sum_type, lanes), half_instructions=False)
    store = simd.storer(config.sum_type, lanes)

    def blend(launch: Any, out: int, plane: int) -> None:
        result, place = load(out), out - launch.results
        if launch.into_result:
            result = result * launch.result_own + load(launch.into_result + place) * launch.result_theirs
            store(out, result)
        if launch.into_total:
            theirs = load(launch.into_total + place) * launch.total_theirs
            store(out + plane, result * launch.total_own + theirs)

    return inlined(blend)


def _tile_reducer(config: KernelConfig, lanes: int, half_instructions: bool) -> Any:
    """Build the loop over one tile of a segment. LLVM removes the reducers that are not wanted."""
    has_weights, decayed, weighted = config.weighted, config.decayed, config.weighted or config.decayed
    cvm, carried, PIECE = config.cvm, config.carried, config.piece
    LOWEST, HIGHEST = (-(2**63), 2**63 - 1) if config.sum_type == "int64" else (-np.inf, np.inf)
    SUM, MEAN, SQRT, STD = map(config.plane, ("sum", "mean", "sqrt", "std"))
    MAX, MIN, FIRST, LAST = map(config.plane, ("max", "min", "first", "last"))
    bits, is_packed = bits_of(config.value_type), config.value_type in PACKINGS
    result_bytes = bits_of(config.result_type) // 8
    weight_type = getattr(np, config.sum_type)
    narrow = simd.maker(Vector(config.sum_type, lanes))
    wide = simd.maker(Vector(config.wide_type, lanes))
    real = simd.maker(Vector("float64", lanes))
    load = simd.row_loader(config.value_type, Vector(config.sum_type, lanes), half_instructions)
    load_sums = simd.loader(config.sum_type, Vector(config.sum_type, lanes), half_instructions)
    sum_bytes = bits_of(config.sum_type) // 8
    combine, blend = _combiner(config, lanes), _blender(config, lanes)
    store, store_one = simd.storer(config.result_type, lanes), simd.storer(config.result_type, 1)
    square = (
        _float32_square if config.sum_type == "float32" else inlined(lambda weight: float(weight) * weight)
    )
    prefetch, prefetch_end = prefetcher(lanes * bits // 8), prefetcher(1)

    def reduce_tile(launch: Any, slot: Any, segment: int, column: int) -> None:
        starts = pointer(launch.starts, np.int64)
        start, end = starts[segment], pointer(launch.ends, np.int64)[segment]
        ids, weights = pointer(slot.ids, np.int64), pointer(slot.weights, weight_type)
        row_bytes = launch.stride * max(1, bits // 8)
        lowest = slot.values + slot.lowest_row * row_bytes + column * bits // 8
        to_end = row_bytes - column * bits // 8
        # Prefetching runs on into the next segment, wherever that lies.
        gap = starts[min(segment + 1, launch.segments - 1)] - end
        if abs(gap) > PREFETCH_DISTANCE:  # as among events, where the ids themselves are far from the cache
            prefetch_ids(slot.ids + 8 * starts[min(segment + SEGMENTS_AHEAD, launch.segments - 1)])
        reach = PREFETCH_DISTANCE if gap else 2 * PREFETCH_DISTANCE

        count = unknown = 0
        weight_sum = square_sum = 0.0
        total = wide(0.0)
        centre = spread = real(0.0)
        largest, smallest = narrow(LOWEST), narrow(HIGHEST)
        first = last = narrow(0.0)
        subtotal = narrow(0.0)
        if carried:
            subtotal = load_sums(launch.carried + (segment * launch.width + column) * sum_bytes)
        piece = start
        while piece < end:
            for position in range(piece, min(piece + PIECE, end)):
                if slot.ids == 0:
                    vector = load(lowest + position * row_bytes, 0)
                else:
                    ahead = position + reach
                    ahead = min(ahead + (gap if ahead >= end else 0), slot.entry_count - 1)
                    soon = lowest + (ids[ahead] - slot.lowest_id) * row_bytes
                    prefetch(soon)
                    if is_packed:
                        prefetch_end(soon + to_end - 1)
                    if slot.has_padding and ids[position] == slot.padding_id:
                        continue
                    row = np.uint64(ids[position]) - np.uint64(slot.lowest_id)
                    if row < np.uint64(slot.id_count):
                        address = lowest + np.int64(row) * row_bytes
                        vector = load(address, address + to_end)
                    else:
                        unknown += 1
                        if not launch.unknown_as_zero:
                            continue
                        vector = narrow(0.0)

                vector = combine(vector, slot.weights, position, launch.width, column)
                factor = weights[position] if has_weights else weight_type(1)
                if decayed:
                    factor *= weight_type(decay(launch, position, segment))
                subtotal = subtotal + (vector * factor if weighted else vector)
                largest, smallest = max(largest, vector), min(smallest, vector)
                first, last = vector if count == 0 else first, vector
                count += 1

                # Welford's update, with weights.
                weight = abs(float(factor))
                share = weight / (weight_sum + weight) if weight != 0 else 0.0
                distance = real(vector) - centre
                centre = centre + distance * share
                spread = spread + distance * (weight_sum * share) * distance
                weight_sum = weight_sum + weight if weighted else float(count)
                square_sum = square_sum + square(factor) if weighted else float(count)
            total, subtotal = total + subtotal, narrow(0.0)
            piece += PIECE

        pointer(launch.counts, np.int64)[segment] = count
        pointer(launch.unknown, np.int64)[segment] = unknown
        out = launch.results + (segment * launch.width + column) * result_bytes
        plane = launch.segments * launch.width * result_bytes
        empty = wide(launch.empty)
        if SUM >= 0:
            has_sum = count > 0 or launch.has_pad_value != 0
            scaled = total * pointer(launch.scales, np.float64)[segment] if decayed else total
            padded = scaled + launch.pad_value
            store(out + SUM * plane, padded if has_sum else empty)
            if cvm and has_sum and column == 0:
                log_shows = math.log1p(lane(padded, 0))
                store_one(out, log_shows)
                store_one(out + result_bytes, math.log1p(lane(padded, 1)) - log_shows)
        if MEAN >= 0:
            store(out + MEAN * plane, total / weight_sum if weight_sum != 0 else empty)
        if SQRT >= 0:
            store(out + SQRT * plane, total / math.sqrt(square_sum) if square_sum != 0 else empty)
        if MAX >= 0:
            store(out + MAX * plane, wide(largest) if count else empty)
        if MIN >= 0:
            store(out + MIN * plane, wide(smallest) if count else empty)
        if FIRST >= 0:
            store(out + FIRST * plane, wide(first) if count else empty)
        if LAST >= 0:
            store(out + LAST * plane, wide(last) if count else empty)
        if STD >= 0:
            store(out + STD * plane, wide(root(spread / weight_sum)) if weight_sum != 0 else empty)
        blend(launch, out, plane)

    return inlined(reduce_tile)


@inlined
def _float32_square(weight: Any) -> Any:
    """Square a weight in float32, as released results were, unless that would overflow or vanish."""
    return float(weight * weight) if 2.0**-63 <= abs(weight) < 2.0**64 else float(weight) * weight


@inlined
def decay(call: Any, position: int, segment: int) -> Any:
    """Return what an entry's weight is multiplied by for its age, as kernels/common/decay.cuh does."""
    time, anchor = pointer(call.times, np.int64)[position], pointer(call.anchors, np.int64)[segment]
    age = np.uint64(anchor) - np.uint64(time) if time < anchor else np.uint64(0)
    return np.exp2(-np.float64(age) * call.half_lives_per_tick)
