"""This kernel finds, in each segment, the entries whose vectors are most like its target's."""

import math
from typing import Any

import numpy as np

from seqfeat.backends.cpu.kernels.compare import PREFETCH_DISTANCE, PREFETCHED_BYTES, multiplier
from seqfeat.backends.launch import COMPARISON
from seqfeat.data.packed import row_bytes_of
from seqfeat.jit.memory import pointer, prefetcher
from seqfeat.jit.translate import inlined


@inlined
def _rank(cosine: float) -> float:
    return cosine if cosine == cosine else -2.0


@inlined
def _is_above(cosines: Any, places: Any, one: int, other: int, by_place: bool) -> bool:
    """Return whether `one` belongs nearer a heap's root: the later entry, or else the less like and older."""
    if by_place:
        return bool(places[one] > places[other])
    first, second = _rank(cosines[one]), _rank(cosines[other])
    return bool(first < second or (first == second and places[one] < places[other]))


@inlined
def _swap(cosines: Any, places: Any, one: int, other: int) -> None:
    cosines[one], cosines[other] = cosines[other], cosines[one]
    places[one], places[other] = places[other], places[one]


@inlined
def _sift(cosines: Any, places: Any, node: int, count: int, by_place: bool) -> None:
    """Move a node of a heap down to where it belongs."""
    while 2 * node + 1 < count:
        child = 2 * node + 1
        child += child + 1 < count and _is_above(cosines, places, child + 1, child, by_place)
        if not _is_above(cosines, places, child, node, by_place):
            return
        _swap(cosines, places, node, child)
        node = child


def build(value_type: str, width: int, half_instructions: bool) -> Any:
    """Build the kernel for one type and width."""
    products, row_bytes = multiplier(value_type, width, half_instructions), row_bytes_of(value_type, width)
    prefetch = prefetcher(min(row_bytes, 2 * PREFETCHED_BYTES))

    def top(address: int, first: int, stop: int) -> None:
        call = pointer(address, COMPARISON)[0]
        entries, offsets = pointer(call.entries, np.int64), pointer(call.offsets, np.int64)
        for segment in range(first, stop):
            wanted = offsets[segment + 1] - offsets[segment]
            if wanted == 0:
                continue
            cosines = pointer(call.results + 8 * offsets[segment], np.float64)
            places = pointer(call.found + 8 * offsets[segment], np.int64)
            start, end = pointer(call.starts, np.int64)[segment], pointer(call.ends, np.int64)[segment]
            theirs = call.values + pointer(call.targets, np.int64)[segment] * row_bytes
            target_square = products(theirs, theirs)[1]
            # The newest come first, so an entry must be more like the target than one that it replaces.
            for seen in range(end - start):
                position = end - 1 - seen
                prefetch(call.values + entries[max(start, position - PREFETCH_DISTANCE)] * row_bytes)
                product, square = products(call.values + entries[position] * row_bytes, theirs)
                squares = square * target_square
                cosine = 0.0 if squares == 0 else product / math.sqrt(squares)
                if seen < wanted:
                    cosines[wanted - 1 - seen], places[wanted - 1 - seen] = cosine, position - start
                    if end - start > wanted:
                        _sift(cosines, places, wanted - 1 - seen, wanted, False)
                elif _rank(cosine) > _rank(cosines[0]):
                    cosines[0], places[0] = cosine, position - start
                    _sift(cosines, places, 0, wanted, False)
            if end - start > wanted:  # a heap sort puts them back in order
                for node in range(wanted // 2 - 1, -1, -1):
                    _sift(cosines, places, node, wanted, True)
                for last in range(wanted - 1, 0, -1):
                    _swap(cosines, places, 0, last)
                    _sift(cosines, places, 0, last, True)

    return top
