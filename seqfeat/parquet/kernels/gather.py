"""This kernel copies pages from many buffers into one, in a single call."""

from typing import Any

import numpy as np

from seqfeat.jit.memory import memmove, pointer
from seqfeat.parquet.pages import PAGE


def build_gatherer() -> Any:
    """Build the kernel that copies the chosen pages one after another to `out`, and notes their addresses."""

    def gather(pages_address: int, count: int, is_chosen: int, out: int) -> None:
        pages = pointer(pages_address, PAGE)
        for index in range(count):
            if pointer(is_chosen, np.uint8)[index]:
                page = pages[index]
                memmove(out, page.address, page.level_bytes + page.stored_bytes)
                page.address, out = out, out + page.level_bytes + page.stored_bytes

    return gather
