"""These functions join the columns of a compound key into one string, and split it again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Texts, as_numpy, is_list, text_bytes, to_arrow, valid_mask, with_nulls
from seqfeat.data.ragged import Ragged
from seqfeat.data.table import KEY_SEPARATOR
from seqfeat.errors import RowError


def join_keys(columns: Sequence[pa.Array]) -> pa.Array:
    """Join columns into keys, which are null where any column is. Only the last column may hold lists."""
    import pyarrow.compute as pc

    *leading, last = columns
    if is_list(last.type):
        ragged = Ragged.of_lists(last)
        owners = to_arrow(np.repeat(np.arange(len(last)), ragged.lengths))
        with ragged.map_errors_to_rows():
            entries = join_keys([*(each.take(owners) for each in leading), ragged.entries])
        return replace(ragged, entries=entries).to_arrow(valid_mask(last))
    texts = [column.cast(pa.large_string()) for column in columns]
    for offsets, data in map(text_bytes, texts):
        if len(found := np.flatnonzero(data == ord(KEY_SEPARATOR))):
            row = int(np.searchsorted(offsets, found[0], side="right")) - 1
            raise RowError(row, "a column of a compound key holds the control character U+001F.")
    return pc.binary_join_element_wise(*texts, Texts.of([KEY_SEPARATOR]).to_arrow()[0])


def split(keys: pa.Array, types: Sequence[pa.DataType]) -> list[pa.Array]:
    """Split joined keys into columns of the given types."""
    import pyarrow.compute as pc

    flat = pc.split_pattern(keys, KEY_SEPARATOR).flatten()
    places = np.arange(len(keys)) * len(types)
    return [flat.take(to_arrow(places + place)).cast(type_) for place, type_ in enumerate(types)]


def padding_to_null(ids: pa.Array, padding_id: int) -> pa.Array:
    return ids if pa.types.is_null(ids.type) else with_nulls(ids, as_numpy(ids) != padding_id)
