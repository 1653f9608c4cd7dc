"""This is the Python function `history`, and what it shares with `pool` for times and events."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
import pyarrow as pa

from seqfeat.api.arguments import Columns, Duration, as_arrow, converted, options_from, public
from seqfeat.api.call import call
from seqfeat.api.table import Table, for_lookup
from seqfeat.errors import DataError, UsageError, listed
from seqfeat.ops.history.events import Events
from seqfeat.ops.history.listing import History
from seqfeat.ops.history.versions import VersionedTable
from seqfeat.ops.lookup import SharedTable
from seqfeat.options.history import SHARED, HistoryOptions
from seqfeat.options.time import TimeOptions

Some = TypeVar("Some", bound=TimeOptions)
_COLUMN_ARGUMENTS = ("weights", "target", "time", "times", "event_time")


@public
def history(
    sequences: Any,
    table: Table | Any = None,
    *,
    offsets: Any = None,
    last: int | None = None,
    ages: bool = False,
    count: bool = False,
    pad: bool = False,
    fill: Any = None,
    pad_side: Literal["left", "right"] = "right",
    top: int | None = None,
    target: Any = None,
    time: Any = None,
    times: Any = None,
    by: Any = None,
    event_by: Any = None,
    event_time: Any = None,
    window: Duration | Sequence[Duration] = (),
    window_from: Literal["row", "cutoff"] = "row",
    gap: Duration | None = None,
    align: Duration | None = None,
    time_unit: Literal["s", "ms", "us", "ns"] | None = None,
    time_format: str | None = None,
    table_time: Any = None,
    dtype: Literal["float16", "float32", "float64"] | None = None,
    device: str = "auto",
) -> Any:
    """List each row's past entries, oldest first. The arguments that `pool` has too mean the same.

    `sequences` may be a dict of several columns. One result is an array. Several are a dict by name:
    `history` or the dict's keys, then `age`, `similarity` and `count`, each with any window, as in `age_7d`.
    Lists of any length are Arrow arrays. Padded numbers are of the same kind as `sequences`.
    """
    arguments = dict(locals())
    named = dict(sequences) if isinstance(sequences, Mapping) else {SHARED: sequences}
    columns = {
        f"sequences[{name!r}]" if len(named) > 1 else "sequences": data for name, data in named.items()
    }
    options = history_options(HistoryOptions, arguments, list(columns))
    vectors = versioned(table, table_time, options)
    rows, events = rows_and_events(arguments, columns, options)
    arrays = [converted(*next(iter(columns.items()))), *([vectors.info.loaded.values] if vectors else [])]
    results = call(
        History(options, rows.scope, vectors, events), rows.batch, arrays, device, has_any_lengths=True
    )
    names = [f"{name}{ending}" for name in (*named, *options.extras) for ending in options.endings]
    if len(set(names)) < len(names):
        raise UsageError(f"no key of sequences may be {listed(options.extras)}, which name other results.")
    return (
        results[0]
        if len(results) == 1 and not isinstance(sequences, Mapping)
        else dict(zip(names, results, strict=True))
    )


def history_options(kind: type[Some], arguments: Mapping[str, Any], columns: Sequence[str]) -> Some:
    """Make the options of a call. One that names a column names the argument that holds it."""
    if (arguments["event_by"] is None) != (arguments["event_time"] is None):
        raise UsageError("events need both event_by and event_time.")
    given = {
        name: None if arguments[name] is None else name for name in _COLUMN_ARGUMENTS if name in arguments
    }
    return options_from(
        kind,
        {**arguments, **given},
        column=columns,
        events=() if arguments["event_time"] is None else "the events",
        by=list(_key_parts("by", arguments["by"])),
        event_by=list(_key_parts("event_by", arguments["event_by"])),
    )


def versioned(table: Any, table_time: Any, options: TimeOptions) -> SharedTable | None:
    """Return a call's table. `table_time` has a time for each of its rows, or names a column of its file."""
    vectors = None if table is None else for_lookup(table)
    if table_time is None:
        return vectors
    if not (vectors and vectors.info.key_type is not None and options.has_times):
        raise UsageError("table_time needs a Table with keys, and each row's time.")
    if isinstance(table_time, str):
        return VersionedTable(vectors.info, vectors.info.dataset, table_time)
    times = as_arrow("table_time", table_time)
    if len(times) != vectors.info.length:
        raise DataError(f"the table has {vectors.info.length} vectors, and table_time {len(times)} times.")
    return VersionedTable(vectors.info, Columns(table_time=times).scope.dataset, "table_time")


def rows_and_events(
    arguments: Mapping[str, Any], columns: Mapping[str, Any], options: TimeOptions
) -> tuple[Columns, Events | None]:
    """Return the rows and any events of a history, as Arrow, since the host sorts and searches them."""
    if options.events and arguments["offsets"] is not None:
        raise UsageError(
            "offsets cannot be used with events, whose keys and times decide each row's history."
        )

    def arrow(given: Mapping[str, Any], offsets: Any = None) -> dict[str, pa.Array]:
        return {name: as_arrow(name, data, offsets) for name, data in given.items() if data is not None}

    of_rows = arrow(
        _key_parts("by", arguments["by"]) | {name: arguments[name] for name in ("time", "target")}
    )
    of_entries = {**columns, **{name: arguments.get(name) for name in ("weights", "times", "event_time")}}
    entries = arrow(of_entries | _key_parts("event_by", arguments["event_by"]), arguments["offsets"])
    if options.events:
        return Columns(**of_rows), Events(Columns(**entries).scope.dataset)
    for name in columns if "times" in entries else ():
        if pa.types.is_fixed_size_list(own := entries[name].type):
            entries[name] = entries[name].cast(pa.large_list(own.value_type))  # and not one vector
    return Columns(**entries, **of_rows), None


def _key_parts(name: str, keys: Any) -> dict[str, Any]:
    """Name the parts of a key, which has several if it is a tuple of arrays."""
    if isinstance(keys, tuple) and keys and np.ndim(keys[0]):
        return {f"{name}[{place}]": part for place, part in enumerate(keys)}
    return {} if keys is None else {name: keys}
