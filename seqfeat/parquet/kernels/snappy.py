"""These functions decompress Snappy, and are tuned for data whose elements are only a few bytes long.

A page of ids is a short literal and a short copy for each id. The library spends most of its time there on
branches that it mispredicts, so the fast loop takes a literal, if there is one, and a copy, with no branch.
"""

from typing import Any

from seqfeat.jit.memory import choose, load_8, load_32, load_64, memmove
from seqfeat.jit.translate import inlined
from seqfeat.parquet.kernels.runs import varint

_LITERAL, _NEAR_COPY, _COPY, _FAR_COPY = range(4)
_SHORT = 16
_MARGIN = 48  # the most that one round of the fast loop touches


@inlined
def _short_elements(at: int, end: int, first: int, out: int, out_end: int) -> Any:
    """Decode elements while they are short. Each writes 16 bytes, of which the next overwrites some."""
    while at + _MARGIN <= end and out + _MARGIN <= out_end:
        tag = load_8(at)
        is_literal = tag & 3 == _LITERAL
        literal = choose(is_literal, (tag >> 2) + 1, 0)
        if literal > _SHORT:
            break
        memmove(out, at + 1, _SHORT)
        at, out = choose(is_literal, at + (tag >> 2) + 2, at), out + literal

        word = load_32(at)
        kind, is_near = word & 3, word & 1 == 1
        length = choose(is_near, (word >> 2 & 7) + 4, (word >> 2 & 63) + 1)
        offset = choose(is_near, (word & 0xE0) << 3 | word >> 8 & 0xFF, word >> 8 & 0xFFFF)
        if (kind + 1 & 2 == 0) | (length > min(offset, _SHORT)) | (offset > out - first):
            break
        memmove(out, out - offset, _SHORT)
        at, out = at + kind + 1, out + length
    return at, out


@inlined
def _any_element(at: int, end: int, first: int, out: int, out_end: int) -> Any:
    """Decode one element. If it is damaged, the input position that is returned lies past the end."""
    word = load_64(at)
    kind, length, rest = word & 3, (word >> 2 & 63) + 1, word >> 8
    if kind == _LITERAL:
        extra = max(0, length - 60)
        length = (rest & (1 << 8 * extra) - 1) + 1 if extra else length
        at += 1 + extra
        if at + length > end or out + length > out_end:
            return end + 1, out
        memmove(out, at, length)
        return at + length, out + length
    if kind == _NEAR_COPY:
        at, length, offset = at + 2, (word >> 2 & 7) + 4, (word & 0xE0) << 3 | rest & 0xFF
    else:
        at, offset = (at + 3, rest & 0xFFFF) if kind == _COPY else (at + 5, rest & 0xFFFFFFFF)
    if offset == 0 or offset > out - first or out + length > out_end:
        return end + 1, out
    source, stop = out - offset, out + length
    while out < stop:  # a copy that overlaps itself repeats, and each round doubles what there is to repeat
        step = min(out - source, stop - out)
        memmove(out, source, step)
        out += step
    return at, out


@inlined
def decompress(at: int, end: int, first: int, size: int, wanted: int) -> bool:
    """Decompress the first `wanted` of `size` bytes to `first`, and return whether the input was valid."""
    declared, at = varint(at, end)
    out, out_end = first, first + size
    if declared != size:
        return False
    while at < end and (wanted >= size or out < first + wanted):
        at, out = _short_elements(at, end, first, out, min(out_end, first + wanted + _MARGIN))
        at, out = _any_element(at, end, first, out, out_end)
    return at == end and out == out_end if wanted >= size else at <= end and out >= first + wanted
