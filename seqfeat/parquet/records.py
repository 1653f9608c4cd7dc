"""What the decoder's kernels and their caller tell each other."""

from typing import NamedTuple

import numpy as np

SLACK = 64  # a kernel may read this many bytes past the end of a page, and uses none of them

NO_CHECKSUM = -(2**40)


class Page(NamedTuple):
    kind: int
    levels: int  # or the values of a dictionary
    encoding: int
    checksum: int  # of the bytes from `body` to `end`
    body: int  # the address after its header. In version 2, the levels lie here, never packed.
    end: int
    repetition_bytes: int  # in version 2
    definition_bytes: int
    data: int  # the address of all the rest
    stored_bytes: int
    data_bytes: int  # once it is unpacked
    is_packed: int


PAGE = np.dtype([(name, np.int64) for name in Page._fields])

COLUMN = np.dtype(
    [
        (name, np.int64)
        for name in (
            "is_list",
            "empty_level",  # the definition level of an empty list. A null one has less.
            "value_level",  # and that of a value which is not null
            "offset_bytes",  # 0 if the lists have a fixed size
            "list_size",
            "dictionary",
            "dictionary_count",
            "scratch",  # room for the largest page
            "values",  # what is decoded
            "value_count",
            "starts",  # int64: each row's first value
            "is_null",  # a byte for each row
            "row_count",
            "row_room",
            "first_value",  # of those, the next to be taken
            "first_row",
            "levels_left",  # in pages that are still to come
            "taken_values",  # or -1 where too few rows were decoded to take any
            "taken_nulls",
            "has_failed",
        )
    ]
)
