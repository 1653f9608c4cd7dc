"""What the decoder's kernels and their caller tell each other."""

import numpy as np

SLACK = 64  # a kernel may read this many bytes past the end of a page, and uses none of them

# Numbers from parquet.thrift.
DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3
PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY = 0, 2, 3, 8

NO_CHECKSUM = -(2**40)

PAGE = np.dtype(
    [
        (name, np.int64)
        for name in (
            "kind",
            "count",  # of levels, or of a dictionary's values
            "encoding",
            "checksum",  # of the bytes from `body` to `end`
            "body",  # the address after its header. In version 2, the levels lie here, never packed.
            "end",
            "repetition_bytes",  # in version 2
            "definition_bytes",
            "data",  # the address of all the rest
            "stored_bytes",
            "data_bytes",  # once it is unpacked
            "is_packed",
        )
    ]
)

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
