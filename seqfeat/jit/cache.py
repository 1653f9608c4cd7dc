"""The kernel cache keeps compiled kernels on the disk, under a key that covers all their sources."""

import contextlib
import functools
import hashlib
import os
import re
import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

Kernel = TypeVar("Kernel")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_IMPORT = re.compile(r"^ *(?:from (seqfeat[\w.]*) import (\([^)]*\)|.*)|import (seqfeat[\w.]*))", re.M)
_INCLUDE = re.compile(r'^ *#include "(.+)"', re.M)
used_entries: dict[Path, bool] = {}  # those that this process has asked for, and whether it compiled each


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
            used_entries.setdefault(path, False)
            return binary
    binary, used_entries[path] = compile_(), True
    if path.parts[0] != "~":  # "~" is left unexpanded for a user who has no home
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(hashlib.sha256(binary).digest() + binary)
    return binary


class LoadedKernels(Generic[Kernel]):
    """This class keeps loaded kernels. Unlike `functools.cache`, it loads once if threads miss together."""

    def __init__(self) -> None:
        self._kernels: dict[Hashable, Kernel] = {}
        self._locks: dict[Hashable, threading.Lock] = {}  # one for each, so that several can compile at once

    def get(self, key: Hashable, load: Callable[[], Kernel]) -> Kernel:
        """Return the kernel for `key`, and call `load` to make it the first time."""
        if key not in self._kernels:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._kernels:
                    self._kernels[key] = load()
        return self._kernels[key]


def hash_python_sources(root: Path, module: str) -> str:
    """Hash `module` and every seqfeat module that it imports, directly or not. `root` holds the package."""
    # The files are scanned and not imported, because a run that finds its kernels needs none of them.

    @functools.cache
    def files_of(name: str) -> list[Path]:
        stem = name.replace(".", "/")
        return [file for file in (root / f"{stem}.py", root / f"{stem}/__init__.py") if file.is_file()]

    def imported(_: Path, text: str) -> Iterator[Path]:
        for package, names, plain in _IMPORT.findall(text):
            yield from (files := files_of(package or plain))
            if files and files[0].name == "__init__.py":  # what is imported from a package may be a module
                for name in re.findall(r"\w+", names):
                    yield from files_of(f"{package}.{name}")

    return _hash_reachable([*files_of(module)], imported)


def hash_cuda_sources(root: Path, source: str) -> str:
    """Hash a CUDA source and every header that it includes, directly or not. `root` is the include path."""

    def included(file: Path, text: str) -> Iterator[Path]:
        for name in _INCLUDE.findall(text):
            yield file.parent / name if (file.parent / name).is_file() else root / name

    return _hash_reachable([root / source], included)


def _hash_reachable(files: list[Path], named_in: Callable[[Path, str], Iterator[Path]]) -> str:
    """Hash the text of `files`, of the files that are `named_in` those, and so on."""
    texts: dict[Path, str] = {}
    while files:
        if (file := files.pop()) not in texts:
            texts[file] = file.read_text("utf-8")
            files += named_in(file, texts[file])
    return hashlib.sha256("\0".join(texts.values()).encode()).hexdigest()
