"""These pure functions decide how the kernels are specialised and laid over the GPU, so tests need none."""

import math

from seqfeat.backends.ids import PADDING
from seqfeat.backends.launch import COMPARISON, LAUNCH, SLOT, Comparison, PoolLaunch
from seqfeat.backends.reduction import LOG_RATIO, PRODUCTS, work_type
from seqfeat.data.packed import PACKINGS, bits_of, row_bytes_of
from seqfeat.frozen import Frozen
from seqfeat.options.pool import REDUCERS

BLOCK_THREADS = 128
WARP = 32
MIN_COLUMNS = 4
ROWS_PER_BLOCK = 64  # enough to sort into warps of even length, and few enough that blocks end together
MAX_ROUNDS = 8  # rows that each thread takes in turn
STAGED_BYTES = 12 << 10  # a larger table is read faster through the L1 cache
STAGED_READS_PER_ROW = 4  # how often a block must use each row, on average, to repay copying the table
QUANTIZED_BLOCKS = 6  # on one multiprocessor
SLOW_JOIN_PIECES = 32  # from which long segments run beside the short ones

Grid = tuple[int, int, int]
GridAndBlock = tuple[Grid, Grid]


class Shape(Frozen):
    """A shape says how a segment's columns are shared among threads."""

    pack: int  # values per load
    columns: int  # per thread
    lanes: int  # threads per segment
    partial_bytes: int  # at least one thread's accumulator


def _pack(value_type: str, width: int, stride: int) -> int:
    """Return how many values one load takes. It is aligned in all rows, with up to 16 bytes or 8 codes."""
    if packing := PACKINGS.get(value_type):
        return math.gcd(packing.bits, packing.trailer_bytes, stride) * 8 // packing.bits
    return math.gcd(128 // bits_of(value_type), width, stride)


def _row_definitions(value_type: str, width: int) -> dict[str, str | int]:
    """Return the macros of kernels/common/rows.cuh, but for PACK."""
    if not (packing := PACKINGS.get(value_type)):
        return {"Value": value_type, "BITS": 0}
    alignment = math.gcd(packing.trailer_bytes, packing.row_bytes(width))
    return {"Value": "uint8", "BITS": packing.bits, "Scale": packing.scale_type, "ALIGNMENT": alignment}


def shape_of(call: PoolLaunch) -> Shape:
    """Choose the widest load, and the shape that follows from it."""
    pack = _pack(call.config.value_type, call.width, call.stride)
    columns = max(pack, MIN_COLUMNS if call.width > 2 else 2)
    arrays = len(call.config.reducers) + ("std" in call.config.reducers)
    return Shape(pack, columns, math.ceil(call.width / columns), 8 * (arrays * columns + 11))


def _min_blocks(call: PoolLaunch) -> int:
    """Return how many blocks must fit on one multiprocessor, which limits each thread's registers."""
    config, table = call.config, call.table
    if table is None or not table.quantized or table.keys is not None:
        return 1
    # Quantised rows are so short that only more warps hide their latency. Other reductions would spill.
    is_plain = not (config.weighted or config.decayed) and config.sum_type == "float32"
    return QUANTIZED_BLOCKS if is_plain and config.reducers in (("sum",), ("mean",), ("sqrt",)) else 1


def definitions(call: PoolLaunch) -> dict[str, str | int]:
    """Return the macros that specialise kernels/pool/pool.cu for a launch."""
    config, shape = call.config, shape_of(call)
    has_weights = config.weighted or config.operator is not None
    # Accumulators take registers, and so do weights in flight. Wide rows gain more from further warps.
    is_short_of_registers = len(config.reducers) > 1 or (has_weights and shape.lanes >= WARP)
    return {
        **_row_definitions(config.value_type, call.width),
        "Sum": config.sum_type,
        "Wide": config.wide_type,
        "Result": config.result_type,
        "LOOKUP": "DIRECT" if call.table is None else "POSITIONAL" if call.table.keys is None else "KEYED",
        "HAS_WEIGHTS": int(has_weights),
        "WEIGHTED": int(config.weighted or config.decayed),
        "DECAYED": int(config.decayed),
        "OPERATOR": (config.operator or "none").upper(),
        "VECTOR_WEIGHTS": int(config.vector_weights),
        "CARRIED": int(config.carried),
        "BLENDED": int(config.blended),
        "CVM": int(config.cvm),
        **{f"PLANE_{name.upper()}": config.plane(name) for name in REDUCERS},
        "PACK": shape.pack,
        "COLUMNS": shape.columns,
        "IN_FLIGHT": 4 if is_short_of_registers else 8,
        "JOINS_IN_FLIGHT": max(1, 16 // len(config.reducers) ** 2),
        "MAX_ROWS_PER_BLOCK": BLOCK_THREADS * MAX_ROUNDS,
        "BLOCK_THREADS": BLOCK_THREADS,
        "MIN_BLOCKS": _min_blocks(call),
        "PIECE": config.piece,
        "PARTIAL_BYTES": shape.partial_bytes,
        "SLOT_BYTES": SLOT.itemsize,
        "LAUNCH_BYTES": LAUNCH.itemsize,
    }


def comparison_definitions(comparison: Comparison) -> dict[str, str | int]:
    """Return the macros that specialise the kernels of kernels/compare/."""
    value_type, weight_type, decayed = comparison.config
    stored, width = value_type or "float32", comparison.width
    pack = _pack(stored, width, row_bytes_of(stored, width) if stored in PACKINGS else width)
    return {
        **_row_definitions(stored, width),
        "Weight": weight_type or "float32",
        "PACK": pack,
        # The lanes that share an entry read a whole cache line at a time, unless the vectors are shorter.
        "TEAM": min(8, 1 << max(1, comparison.width // pack).bit_length() - 1),
        "COSINES": int(value_type is not None),
        "WEIGHTED": int(weight_type is not None),
        "DECAYED": int(decayed),
        "COMPARISON_BYTES": COMPARISON.itemsize,
    }


def combine_definitions(operator: str, left: str, right: str, result: str) -> dict[str, str]:
    work = "float64" if operator in (*PRODUCTS, LOG_RATIO) else work_type(left, right, result)
    return {"OPERATOR": operator.upper(), "Left": left, "Right": right, "Work": work, "Result": result}


def hash_definitions(function: str) -> dict[str, str | int]:
    """Return the macros of kernels/keys/hash.cu, for what `Hashing.function` names."""
    name = function.removesuffix("_int64").removesuffix("_uint64").upper()
    return {"FUNCTION": name, "IS_SIGNED": int(not function.endswith("uint64")), "PADDING": PADDING}


def team_of(width: int) -> int:
    """Return how many lanes of a warp share the products of one pair of vectors. It is a power of two."""
    return min(WARP, 1 << max(1, width // MIN_COLUMNS).bit_length() - 1)


def block_of(lanes: int) -> Grid:
    """Return a block with `lanes` threads across, or an equal share of them, and segments down."""
    across = math.ceil(lanes / math.ceil(lanes / BLOCK_THREADS))
    return across, BLOCK_THREADS // across, 1


def grid_and_block(items: int, lanes: int, slots: int = 1, per_block: int | None = None) -> GridAndBlock:
    """Lay out `items` segments or pieces in each slot."""
    across, down, _ = block = block_of(lanes)
    return (math.ceil(items / (per_block or down)), math.ceil(lanes / across), slots), block


def thread_each(items: int, slots: int = 1) -> GridAndBlock:
    """Lay out one thread for each item of each slot."""
    return (math.ceil(items / BLOCK_THREADS), slots, 1), (BLOCK_THREADS, 1, 1)


def rows_per_block(call: PoolLaunch, is_staged: bool) -> int:
    """Return how many rows a block pools. One that copies the table takes as many as it may."""
    down = block_of(shape_of(call).lanes)[1]
    return down * (MAX_ROUNDS if is_staged else min(MAX_ROUNDS, math.ceil(ROWS_PER_BLOCK / down)))


def is_worth_staging(call: PoolLaunch, entries: int) -> bool:
    """Return whether each block should copy the table to shared memory."""
    if call.table is None or call.table.quantized or not 0 < call.table.values.nbytes <= STAGED_BYTES:
        return False
    rows = min(rows_per_block(call, is_staged=True), call.rows)
    reads_per_block = rows * entries / max(1, call.rows * len(call.slots))
    return reads_per_block >= STAGED_READS_PER_ROW * len(call.table.values)
