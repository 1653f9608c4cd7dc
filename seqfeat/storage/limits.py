"""These limits bound what a file may declare. Each is checked before that much is allocated."""

from seqfeat.context import smallest_on_disk
from seqfeat.errors import DataError, shown_size
from seqfeat.machine import available_memory

MAX_WIDTH = 1 << 24
MAX_LINE_BYTES = 64 << 20
MAX_HEADER_BYTES = 100 << 20
MAX_NPY_HEADER_BYTES = 1 << 20
MAX_COLUMNS = 100_000
MAX_JSON_KEYS = 20_000
MAX_NESTING = 64
_ALWAYS_FITS = 64 << 20  # so that small batches do not each read the container's limits


def check_width(place: str, width: int) -> None:
    if width > MAX_WIDTH:
        raise DataError(f"{place}: vectors of {width:,} values are over the limit of {MAX_WIDTH:,}.")


def check_fits(place: str, size: int) -> None:
    """Raise if `size` bytes are more than the available memory, and cannot spill. `place` needs them."""
    if size > _ALWAYS_FITS and not smallest_on_disk.get() and size > available_memory():
        raise DataError(
            f"{place} needs {shown_size(size)} of memory, more than this machine or container has. "
            "If it should not be that large, the file is damaged."
        )
