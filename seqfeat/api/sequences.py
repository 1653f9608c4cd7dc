"""`pool`, `embed`, `embed_grad` and `arith` on arrays."""

from collections.abc import Sequence
from typing import Any, Literal

from seqfeat.api.arguments import Columns, converted
from seqfeat.api.call import call
from seqfeat.api.history import key_parts, rows_and_events
from seqfeat.api.table import Table, for_lookup
from seqfeat.errors import UsageError
from seqfeat.ops.arith import Arith
from seqfeat.ops.embed import Embed
from seqfeat.ops.embed_grad import EmbedGrad
from seqfeat.ops.feature import Feature
from seqfeat.ops.history.feature import HistoryPool
from seqfeat.ops.lookup import SharedTable
from seqfeat.ops.pool import Pool
from seqfeat.options.arith import ArithOptions
from seqfeat.options.embed import EmbedGradOptions, EmbedOptions
from seqfeat.options.pool import PoolOptions

FloatType = Literal["float16", "float32", "float64"]
Unknown = Literal["skip", "zero", "error"]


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
    cvm: Literal["keep", "drop"] | None = None,
    cvm_offset: int | None = None,
    target: Any = None,
    time: Any = None,
    times: Any = None,
    by: Any = None,
    event_by: Any = None,
    event_time: Any = None,
    window: str | Sequence[str] = (),
    gap: str | None = None,
    align: str | None = None,
    half_life: str | None = None,
    time_unit: Literal["s", "ms", "us", "ns"] | None = None,
    dtype: FloatType | None = None,
    device: str = "auto",
) -> Any:
    """Reduces each row's sequence: of ids with a `table`, else of numbers or vectors.

    With `offsets`, `sequences` and `weights` are flat, and row r is from `offsets[r]` to `offsets[r + 1]`.
    With `event_by` and `event_time`, they hold a value for each event, and `by` and `time` one for each row.
    One result is an array. Several are a dict of arrays by name, such as `mean` or `mean_7d`.
    """
    if (event_by is None) != (event_time is None):
        raise UsageError("events need both event_by and event_time.")
    of_rows = {**key_parts("by", by), "time": time, "target": target}
    of_entries = {"sequences": sequences, "weights": weights, "times": times, "event_time": event_time}
    of_entries |= key_parts("event_by", event_by)
    given = {name: name for name, data in (of_rows | of_entries).items() if data is not None}
    options = PoolOptions(
        column=("sequences",),
        reduce=(reduce,) if isinstance(reduce, str) else tuple(reduce),
        weights=given.get("weights"),
        target=given.get("target"),
        time=given.get("time"),
        times=given.get("times"),
        events=() if event_time is None else ("the events",),
        by=tuple(key_parts("by", by)),
        event_by=tuple(key_parts("event_by", event_by)),
        event_time=given.get("event_time"),
        window=tuple(window) if isinstance(window, list | tuple) else (str(window),),
        gap=gap,
        align=align,
        half_life=half_life,
        time_unit=time_unit,
        unknown=unknown,
        dim=dim,
        last=last,
        count=count,
        empty=empty,
        pad_value=pad_value,
        cvm=cvm,
        cvm_offset=cvm_offset,
        dtype=dtype,
    )
    vectors = None if table is None else for_lookup(table)
    if options.is_plain:
        columns = Columns(offsets, sequences=sequences, weights=weights)
        results = _call(Pool(options, columns.scope, vectors), columns, vectors, device)
    else:
        columns, events = rows_and_events(of_rows, of_entries, offsets, has_events=bool(options.events))
        arrays = [converted("sequences", sequences), *([vectors.info.loaded.values] if vectors else [])]
        results = call(HistoryPool(options, columns.scope, vectors, events), columns.batch, arrays, device)
    if isinstance(reduce, str) and len(results) == 1:
        return results[0]
    return {suffix: result for (suffix, _), result in zip(options.suffixes, results, strict=True)}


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
    """Each id's vector. Padding, null and unknown ids give zeros."""
    options = EmbedOptions(column=("ids",), unknown=unknown, last=last, pad=pad, dtype=dtype)
    columns, vectors = Columns(ids=ids), for_lookup(table)
    return _call(Embed(options, columns.scope, vectors), columns, vectors, device)[0]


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
    """For each of the table's rows, the sum of `grad`, shaped as `embed`'s result, over its occurrences."""
    options = EmbedGradOptions(column="ids", grad="grad", unknown=unknown, last=last, pad=pad, dtype=dtype)
    columns, vectors = Columns(ids=ids, grad=grad), for_lookup(table)
    return _call(EmbedGrad(options, columns.scope, vectors.info), columns, vectors, device)[0]


def arith(
    x: Any,
    y: Any,
    op: Literal["add", "sub", "mul"],
    *,
    dim: int | None = None,
    dtype: FloatType | None = None,
    device: str = "auto",
) -> Any:
    """`x op y` in each row, position by position and in x's shape. Past y's end, x is copied."""
    options, columns = ArithOptions(x="x", y="y", operation=op, dim=dim, dtype=dtype), Columns(x=x, y=y)
    return _call(Arith(options, columns.scope), columns, None, device)[0]


def _call(feature: Feature, columns: Columns, table: SharedTable | None, device: str) -> list[Any]:
    arrays = [*columns.arrays.values(), *([table.info.loaded.values] if table else [])]
    return call(feature, columns.batch, arrays, device)
