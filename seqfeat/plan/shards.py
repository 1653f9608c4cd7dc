"""These functions divide the input among shards or workers. Every process computes the same splits."""

import heapq
import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby

from seqfeat.data.span import Span

MAX_SPLIT_BYTES = 1 << 30  # of decoded input, which limits the work that a failure can waste
MIN_SPLITS_PER_SHARD = 2  # so that shards come out about even
_BYTES_PER_UNCOUNTED_ROW = 256


def weight(spans: Iterable[Span]) -> int:
    """Return the work in some spans as rows. Bytes would split a repaired and rewritten part differently."""
    return sum(span.size // _BYTES_PER_UNCOUNTED_ROW if span.rows is None else span.rows for span in spans)


def split_parts(parts: Sequence[Sequence[Span]], ways: int) -> list[tuple[int, range]]:
    """Return the part and the row groups of each split, in order. A part stays whole unless it is large."""
    total = max(1, sum(map(weight, parts)))
    splits = []
    for part, spans in enumerate(parts):
        own, size = weight(spans), sum(span.size for span in spans)
        count = math.ceil(max(own * ways * MIN_SPLITS_PER_SHARD / total, size / MAX_SPLIT_BYTES) - 0.25)
        if ways == 1 or count <= 1 or not own:
            splits.append((part, range(len(spans))))
            continue
        before = list(accumulate((weight([span]) for span in spans), initial=0))
        split_of = [(before[group] + before[group + 1]) * count // (2 * own) for group in range(len(spans))]
        runs = (list(groups) for _, groups in groupby(range(len(spans)), split_of.__getitem__))
        splits += [(part, range(groups[0], groups[-1] + 1)) for groups in runs]
    return splits


def assign(weights: Iterable[int], ways: int) -> list[int]:
    """Return each split's shard: the one with the least work so far, which also spreads new parts evenly."""
    loads, shards = [(0, shard) for shard in range(ways)], []
    for own in weights:
        load, shard = loads[0]
        heapq.heapreplace(loads, (load + own + 1, shard))
        shards.append(shard)
    return shards
