"""Cuts the input's row groups among shards or workers. Every process comes to the same cuts on its own."""

import heapq
import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby

from seqfeat.data.span import Span

MAX_PIECE_BYTES = 1 << 30  # of decoded input: what a failure can waste
PIECES_PER_SHARE = 2  # at least, so that shares come out about even
_BYTES_PER_UNCOUNTED_ROW = 256


def weight(spans: Iterable[Span]) -> int:
    """Rows and not bytes, so that a part which is repaired and saved again is cut as before."""
    return sum(span.size // _BYTES_PER_UNCOUNTED_ROW if span.rows is None else span.rows for span in spans)


def cut(parts: Sequence[Sequence[Span]], ways: int) -> list[tuple[int, range]]:
    """Each piece's part and row groups, in order. A part stays whole unless it is large."""
    total = max(1, sum(map(weight, parts)))
    pieces = []
    for part, spans in enumerate(parts):
        own, size = weight(spans), sum(span.size for span in spans)
        count = math.ceil(max(own * ways * PIECES_PER_SHARE / total, size / MAX_PIECE_BYTES) - 0.25)
        if ways == 1 or count <= 1 or not own:
            pieces.append((part, range(len(spans))))
            continue
        before = list(accumulate((weight([span]) for span in spans), initial=0))
        piece_of = [(before[group] + before[group + 1]) * count // (2 * own) for group in range(len(spans))]
        runs = (list(groups) for _, groups in groupby(range(len(spans)), piece_of.__getitem__))
        pieces += [(part, range(groups[0], groups[-1] + 1)) for groups in runs]
    return pieces


def deal(weights: Iterable[int], ways: int) -> list[int]:
    """Each piece goes to the share that has least so far, so the newest parts are spread evenly too."""
    loads, shares = [(0, share) for share in range(ways)], []
    for own in weights:
        load, share = loads[0]
        heapq.heapreplace(loads, (load + own + 1, share))
        shares.append(share)
    return shares
