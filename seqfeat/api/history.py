"""The arrays of a call of `pool` that has times or a target, as the rows and the events that it reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from seqfeat.api.arguments import Columns, as_arrow
from seqfeat.errors import UsageError
from seqfeat.ops.history.events import Events


def key_parts(name: str, keys: Any) -> dict[str, Any]:
    """A tuple of arrays is a compound key."""
    if isinstance(keys, tuple) and keys and np.ndim(keys[0]):
        return {f"{name}[{place}]": part for place, part in enumerate(keys)}
    return {} if keys is None else {name: keys}


def rows_and_events(
    of_rows: Mapping[str, Any], of_entries: Mapping[str, Any], offsets: Any, has_events: bool
) -> tuple[Columns, Events | None]:
    """Times and keys are sorted and searched on the host, so all become Arrow arrays."""
    if has_events and offsets is not None:
        raise UsageError(
            "offsets cut sequences into rows, which with events is done by their keys and times."
        )

    def arrow(arguments: Mapping[str, Any], offsets: Any = None) -> dict[str, pa.Array]:
        return {name: as_arrow(name, data, offsets) for name, data in arguments.items() if data is not None}

    if not has_events:
        lists = arrow(of_entries, offsets)
        if "times" in lists and pa.types.is_fixed_size_list(own := lists["sequences"].type):
            lists["sequences"] = lists["sequences"].cast(pa.large_list(own.value_type))  # and not one vector
        return Columns(**lists, **arrow(of_rows)), None
    return Columns(**arrow(of_rows)), Events(Columns(**arrow(of_entries)).scope.dataset)
