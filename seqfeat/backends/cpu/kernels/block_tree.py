"""These kernels build a `BlockTree`'s partial results, and join those that make up a range."""

from typing import Any

import numpy as np

from seqfeat.backends.cpu.block_tree import FAN, FAN_BITS, NO_ANCHOR, TREE, TreeConfig
from seqfeat.backends.cpu.kernels import simd
from seqfeat.data.packed import PACKINGS, bits_of, row_bytes_of
from seqfeat.jit.memory import memmove, pointer, prefetcher
from seqfeat.jit.translate import inlined

_OWN, _PREFIX, _SUFFIX = range(3)
_WEIGHT, _SQUARES, _ANCHOR = range(3)
_PREFETCH_DISTANCE = 8  # in entries


def _loader(value_type: str, row_bytes: int, half_instructions: bool) -> Any:
    """Build the function that reads one value of a vector as a float64."""
    if value_type in PACKINGS:
        each = 8 // PACKINGS[value_type].bits
        unpack = simd.row_loader(value_type, simd.Vector("float64", each), half_instructions)
        return inlined(
            lambda address, column: simd.lane(
                unpack(address + column // each, address + row_bytes), column % each
            )
        )
    if bits_of(value_type) > 16:
        number = getattr(np, value_type)
        return inlined(lambda address, column: np.float64(pointer(address, number)[column]))
    load = simd.loader(value_type, simd.Vector("float64", 1), half_instructions)
    return inlined(lambda address, column: simd.total(load(address + 2 * column)))


def _partials(config: TreeConfig, half_instructions: bool) -> Any:
    """Build the functions that clear a partial result, join another to it, and join some entries to it."""
    width, has_header, decayed, is_gathered = (
        config.width,
        config.has_header,
        config.decayed,
        config.is_gathered,
    )
    sums, centres, spreads, largest, smallest = map(
        config.start_of, ("sum", "centre", "spread", "max", "min")
    )
    weighted, has_values, size = bool(config.weight_type), bool(config.value_type), config.size
    weight_type = getattr(np, config.weight_type or "float32")
    row_bytes = row_bytes_of(config.value_type or "float32", width)
    load = _loader(config.value_type or "float32", row_bytes, half_instructions)
    prefetch = prefetcher(min(row_bytes, 256))

    @inlined
    def clear(address: int) -> None:
        own = pointer(address, np.float64)
        for place in range(size):
            own[place] = 0.0
        if has_header:
            pointer(address, np.int64)[_ANCHOR] = NO_ANCHOR
        for column in range(width):
            if largest >= 0:
                own[largest + column] = -np.inf
            if smallest >= 0:
                own[smallest + column] = np.inf

    @inlined
    def join(address: int, other_address: int, rate: float) -> None:
        own, other = pointer(address, np.float64), pointer(other_address, np.float64)
        own_scale = other_scale = 1.0
        if decayed:  # both count ages from the newer of their anchors
            mine, theirs = pointer(address, np.int64)[_ANCHOR], pointer(other_address, np.int64)[_ANCHOR]
            scale = np.exp2(-np.float64(np.uint64(max(mine, theirs) - min(mine, theirs))) * rate)
            own_scale, other_scale = (1.0, scale) if mine >= theirs else (scale, 1.0)
            pointer(address, np.int64)[_ANCHOR] = max(mine, theirs)
        held = share = 0.0
        if has_header:
            held, added = own[_WEIGHT] * own_scale, other[_WEIGHT] * other_scale
            own[_WEIGHT], share = held + added, added / (held + added) if added != 0 else 0.0
            own[_SQUARES] = own[_SQUARES] * (own_scale * own_scale) + other[_SQUARES] * (
                other_scale * other_scale
            )
        for column in range(width if sums >= 0 else 0):
            own[sums + column] = own[sums + column] * own_scale + other[sums + column] * other_scale
        for column in range(width if centres >= 0 else 0):  # Chan's update of a mean and its deviations
            distance = other[centres + column] - own[centres + column]
            own[centres + column] += distance * share
            both = own[spreads + column] * own_scale + other[spreads + column] * other_scale
            own[spreads + column] = both + distance * (held * share) * distance
        for column in range(width if largest >= 0 else 0):  # NaN wins
            value, best = other[largest + column], own[largest + column]
            own[largest + column] = value if (value > best) | (value != value) else best
        for column in range(width if smallest >= 0 else 0):
            value, best = other[smallest + column], own[smallest + column]
            own[smallest + column] = value if (value < best) | (value != value) else best

    @inlined
    def join_entries(tree: Any, address: int, start: int, end: int, scratch: int) -> None:
        entry, rows = pointer(scratch, np.float64), pointer(tree.rows, np.int64)
        for position in range(start, end):
            row = rows[position] if is_gathered else position
            if is_gathered:
                prefetch(tree.values + rows[min(position + _PREFETCH_DISTANCE, end - 1)] * row_bytes)
            weight = np.float64(pointer(tree.weights, weight_type)[position]) if weighted else 1.0
            if has_header:
                entry[_WEIGHT], entry[_SQUARES] = abs(weight), weight * weight
            if decayed:
                time = pointer(tree.times, np.int64)[position]
                pointer(scratch, np.int64)[_ANCHOR] = time if weight != 0 else NO_ANCHOR
            vector = tree.values + row * row_bytes if row >= 0 else tree.zeros
            for column in range(width):
                value = load(vector, column) if has_values else 1.0
                if sums >= 0:
                    entry[sums + column] = weight * value
                if centres >= 0:
                    entry[centres + column], entry[spreads + column] = value, 0.0
                if largest >= 0:
                    entry[largest + column] = value
                if smallest >= 0:
                    entry[smallest + column] = value
            join(address, scratch, tree.half_lives_per_tick)

    return clear, join, join_entries


def build_builder(config: TreeConfig, half_instructions: bool) -> Any:
    """Build the kernel that fills the nodes of some groups."""
    (clear, join, join_entries), size, leaf_bits = (
        _partials(config, half_instructions),
        8 * config.size,
        config.leaf_bits,
    )
    node, shortest = 3 * size, config.shortest

    def build(address: int, offsets_address: int, first: int, stop: int, scratch: int) -> None:
        tree, offsets = pointer(address, TREE)[0], pointer(offsets_address, np.int64)
        levels, rate = pointer(tree.levels, np.int64), tree.half_lives_per_tick
        for group in range(first, stop):
            base, length = offsets[group], offsets[group + 1] - offsets[group]
            level, bits, below = 0, leaf_bits, 0
            while length >= shortest and length >> bits:
                nodes = levels[level] + (base >> bits) * node
                for index in range(length >> bits):
                    own = nodes + index * node
                    if level:
                        memmove(own, below + ((index + 1) * FAN - 1) * node + _PREFIX * size, size)
                    else:
                        clear(own)
                        join_entries(tree, own, base + (index << bits), base + (index + 1 << bits), scratch)
                    memmove(own + _PREFIX * size, own - node + _PREFIX * size if index % FAN else own, size)
                    if index % FAN:
                        join(own + _PREFIX * size, own, rate)
                    for back in range(FAN if index % FAN == FAN - 1 else 0):
                        suffix = own - back * node + _SUFFIX * size
                        memmove(suffix, own - back * node, size)
                        if back:
                            join(suffix, suffix + node, rate)
                level, bits, below = level + 1, bits + FAN_BITS, nodes

    return build


def build_reducer(config: TreeConfig, half_instructions: bool) -> Any:
    """Build the kernel that writes the partial result of each range."""
    (clear, join, join_entries), size, leaf_bits = (
        _partials(config, half_instructions),
        8 * config.size,
        config.leaf_bits,
    )
    node = 3 * size

    def reduce(address: int, bases: int, starts: int, ends: int, count: int, out: int, scratch: int) -> None:
        tree = pointer(address, TREE)[0]
        levels, rate = pointer(tree.levels, np.int64), tree.half_lives_per_tick
        for row in range(count):
            base, start = pointer(bases, np.int64)[row], pointer(starts, np.int64)[row]
            end, own = pointer(ends, np.int64)[row], out + row * size
            clear(own)
            # This level's nodes from `low` to `high` lie inside the range, and are yet to be joined.
            level, bits = 0, leaf_bits
            low, high = start - base + (1 << bits) - 1 >> bits, end - base >> bits
            for side in range(2 if leaf_bits else 0):
                first, stop = (base + (high << bits), end) if side else (start, base + (low << bits))
                join_entries(
                    tree, own, max(first, start), min(stop, end) if low <= high or side else 0, scratch
                )
            while low < high:
                nodes = levels[level] + (base >> bits) * node
                if low % FAN and low >> FAN_BITS == high >> FAN_BITS:
                    for index in range(low, high):
                        join(own, nodes + index * node + _OWN * size, rate)
                    break
                if low % FAN:
                    join(own, nodes + low * node + _SUFFIX * size, rate)
                if high % FAN:
                    join(own, nodes + (high - 1) * node + _PREFIX * size, rate)
                low, high = low + FAN - 1 >> FAN_BITS, high >> FAN_BITS
                level, bits = level + 1, bits + FAN_BITS

    return reduce
