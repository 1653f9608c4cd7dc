"""This module caches compiled kernels on disk, so that only the first run needs a compiler."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Generic, TypeVar

Kernel = TypeVar("Kernel")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """Return the folder in which compiled kernels are kept."""
    if chosen := os.environ.get("SEQFEAT_CACHE_DIR"):
        return Path(chosen)
    # Path.home raises for a user who has no home, as in many containers.
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(caches) / "seqfeat"


def cached_binary(key: object, compile_: Callable[[], bytes]) -> bytes:
    """Return the binary cached for `key`, or compile it if the entry is missing or damaged.

    The repr of `key` must cover all that the binary depends on.
    """
    path = cache_folder() / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        checksum, binary = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(binary).digest() == checksum:
            return binary
    binary = compile_()
    if path.parts[0] != "~":  # "~" is left unexpanded for a user who has no home
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(hashlib.sha256(binary).digest() + binary)
    return binary


class LoadedKernels(Generic[Kernel]):
    """This class keeps loaded kernels. Unlike `functools.cache`, it loads once if threads miss together."""

    def __init__(self) -> None:
        self._kernels: dict[Hashable, Kernel] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], Kernel]) -> Kernel:
        """Return the kernel for `key`, and call `load` to make it the first time."""
        if key not in self._kernels:
            with self._lock:
                if key not in self._kernels:
                    self._kernels[key] = load()
        return self._kernels[key]
