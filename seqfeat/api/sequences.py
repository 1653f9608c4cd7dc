"""These are the Python functions `pool`, `embed`, `embed_grad` and `arith`, which work on arrays."""

import numbers
from collections.abc import Sequence
from typing import Any, Literal

from seqfeat.api.arguments import Columns, Duration, converted, options_from, public
from seqfeat.api.call import call
from seqfeat.api.histories import history_options, rows_and_events, versioned
from seqfeat.api.table import Table, for_lookup
from seqfeat.ops.arith import Arith
from seqfeat.ops.cvm import with_cvm_edits
from seqfeat.ops.embed import Embed
from seqfeat.ops.embed_grad import EmbedGrad
from seqfeat.ops.feature import Feature
from seqfeat.ops.history.pooling import HistoryPool
from seqfeat.ops.lookup import SharedTable
from seqfeat.ops.pool import Pool
from seqfeat.options.arith import ArithOptions
from seqfeat.options.embed import EmbedGradOptions, EmbedOptions
from seqfeat.options.pool import PoolOptions

ArithOp = Literal["add", "sub", "mul", "div", "dot", "cosine"]
FloatType = Literal["float16", "float32", "float64"]
Unknown = Literal["skip", "zero", "error"]


@public
def pool(
    sequences: Any,
    table: Table | Any = None,
    *,
    offsets: Any = None,
    reduce: str | Sequence[str] = "sum",
    weights: Any = None,
    unknown: Unknown = "skip",
    dim: int | None = None,
    last: int | None = None,
    count: bool = False,
    empty: float = 0.0,
    pad_value: float | None = None,
    cvm: Literal["keep", "drop", "show", "conv", "pcoc"] | None = None,
    cvm_offset: int | None = None,
    cvm_filter: Sequence[float] = (),
    cvm_quantize: float | None = None,
    target: Any = None,
    bins: int | None = None,
    time: Any = None,
    times: Any = None,
    by: Any = None,
    event_by: Any = None,
    event_time: Any = None,
    window: Duration | Sequence[Duration] = (),
    window_from: Literal["row", "cutoff"] = "row",
    gap: Duration | None = None,
    align: Duration | None = None,
    half_life: Duration | None = None,
    time_unit: Literal["s", "ms", "us", "ns"] | None = None,
    time_format: str | None = None,
    table_time: Any = None,
    dtype: FloatType | None = None,
    device: str = "auto",
) -> Any:
    """Reduce each row's sequence: of ids if there is a `table`, and else of numbers or vectors.

    With `offsets`, `sequences` and `weights` are flat, and row r is from `offsets[r]` to `offsets[r + 1]`.
    With `event_by` and `event_time`, they hold a value for each event, and `by` and `time` one for each row.
    One result is an array. Several are a dict of arrays by name, such as `mean` or `mean_7d`.
    """
    arguments = dict(locals())
    options = history_options(PoolOptions, arguments, ["sequences"])
    vectors = versioned(table, table_time, options)
    vectors = vectors and with_cvm_edits(vectors, options)
    if options.is_plain:
        columns = Columns(offsets, sequences=sequences, weights=weights)
        results = _call(Pool(options, columns.scope, vectors), columns, vectors, device)
    else:
        columns, events = rows_and_events(arguments, {"sequences": sequences}, options)
        arrays = [converted("sequences", sequences), *([vectors.info.loaded.values] if vectors else [])]
        results = call(HistoryPool(options, columns.scope, vectors, events), columns.batch, arrays, device)
    if isinstance(reduce, str) and len(results) == 1:
        return results[0]
    return {suffix: result for (suffix, _), result in zip(options.suffixes, results, strict=True)}


@public
def embed(
    ids: Any,
    table: Table | Any,
    *,
    unknown: Unknown = "zero",
    last: int | None = None,
    pad: bool = False,
    dtype: FloatType | None = None,
    device: str = "auto",
) -> Any:
    """Return each id's vector. Padding, null and unknown ids become zeros."""
    options = options_from(EmbedOptions, locals(), column="ids")
    columns, vectors = Columns(ids=ids), for_lookup(table)
    return _call(Embed(options, columns.scope, vectors), columns, vectors, device)[0]


@public
def embed_grad(
    ids: Any,
    grad: Any,
    table: Table | Any,
    *,
    unknown: Unknown = "zero",
    last: int | None = None,
    pad: bool = False,
    dtype: FloatType | None = None,
    device: str = "auto",
) -> Any:
    """Sum `grad`, which is shaped like `embed`'s result, over the occurrences of each table row."""
    options = options_from(EmbedGradOptions, locals(), column="ids", grad="grad")
    columns, vectors = Columns(ids=ids, grad=grad), for_lookup(table)
    return _call(EmbedGrad(options, columns.scope, vectors), columns, vectors, device)[0]


@public
def arith(
    x: Any,
    y: Any = None,
    op: ArithOp | None = None,
    *,
    scalar: float | None = None,
    broadcast: bool = False,
    dim: int | None = None,
    dtype: FloatType | None = None,
    device: str = "auto",
) -> Any:
    """Compute `x op y` in each row, position by position and in x's shape. `op` is required.

    A number may stand for `y`, as `scalar` does.
    """
    if isinstance(y, numbers.Real) and scalar is None:
        y, scalar = None, float(y)
    options = options_from(ArithOptions, locals(), x="x", y=None if y is None else "y", operation=op)
    columns = Columns(x=x, y=y)
    return _call(Arith(options, columns.scope), columns, None, device)[0]


def _call(feature: Feature, columns: Columns, table: SharedTable | None, device: str) -> list[Any]:
    arrays = [*columns.arrays.values(), *([table.info.loaded.values] if table else [])]
    return call(feature, columns.batch, arrays, device)
