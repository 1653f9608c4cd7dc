"""How the pooling kernels are specialised and laid over the card. Pure functions, so tests need no GPU."""

import math
from dataclasses import dataclass

import numpy as np

from seqfeat.arrays import Positions
from seqfeat.backends.interface import PIECE, REDUCERS
from seqfeat.backends.launch import LAUNCH, SLOT, Call

BLOCK_THREADS = 128
IN_FLIGHT = 4
LEAST_COLUMNS = 2
STAGED_BLOCK_THREADS = 256
STAGED_BLOCKS_PER_PROCESSOR = 8
STAGED_BYTES = 16 << 10
STAGED_READS_PER_ROW = 4  # how often a block must use each row, on average, to repay copying the table

Grid = tuple[int, int, int]


@dataclass(frozen=True)
class Shape:
    pack: int  # values per load
    columns: int  # per thread
    lanes: int  # threads per segment
    partial_bytes: int  # at least one thread's accumulator


def shape_of(call: Call) -> Shape:
    """The widest load, up to 16 bytes, that is aligned in every row."""
    pack = math.gcd(16 // call.value_bytes, call.width, call.stride)
    columns = max(pack, LEAST_COLUMNS)
    arrays = len(call.variant.reducers) + ("std" in call.variant.reducers)
    return Shape(pack, columns, math.ceil(call.width / columns), 8 * (arrays * columns + 11))


def definitions(call: Call) -> dict[str, str | int]:
    variant, shape = call.variant, shape_of(call)
    return {
        "Value": variant.value_type,
        "Sum": variant.sum_type,
        "Result": variant.result_type,
        "LOOKUP": "DIRECT" if call.table is None else "POSITIONAL" if call.table.keys is None else "KEYED",
        "WEIGHTED": int(variant.weighted),
        "CVM": int(variant.cvm),
        **{f"PLANE_{name.upper()}": variant.plane(name) for name in REDUCERS},
        "PACK": shape.pack,
        "COLUMNS": shape.columns,
        "IN_FLIGHT": IN_FLIGHT,
        "PIECE": PIECE,
        "PARTIAL_BYTES": shape.partial_bytes,
        "SLOT_BYTES": SLOT.itemsize,
        "LAUNCH_BYTES": LAUNCH.itemsize,
    }


def grid_and_block(items: int, lanes: int, slots: int, threads: int) -> tuple[Grid, Grid]:
    """`lanes` threads for each of `items` segments or pieces, in each slot."""
    tiles = math.ceil(lanes / threads)
    across = math.ceil(lanes / tiles)
    down = threads // across
    return (math.ceil(items / down), tiles, slots), (across, down, 1)


def staged_grid_and_block(call: Call, processors: int) -> tuple[Grid, Grid] | None:
    """None unless the table is worth copying to shared memory."""
    if call.table is None or not 0 < call.table.values.nbytes <= STAGED_BYTES:
        return None
    slots, rows = call.starts.shape
    (blocks, tiles, _), block = grid_and_block(rows, shape_of(call).lanes, slots, STAGED_BLOCK_THREADS)
    blocks = min(blocks, math.ceil(processors * STAGED_BLOCKS_PER_PROCESSOR / (tiles * slots)))
    reads_per_block = sum(map(len, call.entries)) / (blocks * tiles * slots)
    is_repaid = reads_per_block >= STAGED_READS_PER_ROW * len(call.table.values)
    return ((blocks, tiles, slots), block) if is_repaid else None


def split_long_segments(call: Call) -> tuple[Positions, Positions]:
    """The `LongSegment` and `Piece` records of kernels/pool.cu."""
    starts, ends = call.starts.ravel(), call.ends.ravel()
    segments = np.flatnonzero(ends - starts > PIECE)
    counts = (ends[segments] - starts[segments] + PIECE - 1) // PIECE
    firsts = np.cumsum(counts) - counts
    owners = np.repeat(segments, counts)
    piece_starts = starts[owners] + (np.arange(len(owners)) - np.repeat(firsts, counts)) * PIECE
    pieces = [owners // call.starts.shape[1], piece_starts, np.minimum(ends[owners] - piece_starts, PIECE)]
    return np.column_stack([segments, firsts, counts]), np.column_stack(pieces)
