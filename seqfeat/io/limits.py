"""The most that a file may declare. Each is checked before anything of that size is allocated."""

import os

from seqfeat.errors import DataError

MOST_WIDTH = 1 << 24
MOST_LINE_BYTES = 64 << 20
MOST_HEADER_BYTES = 100 << 20
MOST_NPY_HEADER_BYTES = 1 << 20
MOST_COLUMNS = 100_000
MOST_JSON_KEYS = 20_000
MOST_NESTING = 64


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_width(place: str, width: int) -> None:
    if width > MOST_WIDTH:
        raise DataError(f"{place}: vectors of {width:,} values are over the limit of {MOST_WIDTH:,}.")


def check_fits(place: str, size: int) -> None:
    if size > physical_memory():
        raise DataError(
            f"{place} needs {size >> 30:,} GB of memory, more than this machine has. "
            "If it cannot be that large, it is damaged."
        )
