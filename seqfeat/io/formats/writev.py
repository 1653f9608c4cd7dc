"""Writes many buffers without joining them first."""

import os
from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import BinaryIO

MOST_BUFFERS = 1024  # IOV_MAX


def write_all(file: BinaryIO, buffers: Iterable[bytes | memoryview]) -> None:
    """`file` must hold no buffered bytes of its own."""
    pending = deque(memoryview(buffer) for buffer in buffers if len(buffer))
    while pending:
        written = os.writev(file.fileno(), list(islice(pending, MOST_BUFFERS)))
        while pending and written >= len(pending[0]):
            written -= len(pending.popleft())
        if written:
            pending[0] = pending[0][written:]
