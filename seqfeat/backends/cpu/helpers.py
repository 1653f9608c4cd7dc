"""The threads that help inside one call."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def share_out(threads: int, work: Callable[[Item], object], items: Sequence[Item]) -> None:
    if threads == 1 or len(items) <= 1:
        for item in items:
            work(item)
        return
    with ThreadPoolExecutor(threads) as helpers:  # not kept, as a kept one hangs in a forked process
        list(helpers.map(work, items))
