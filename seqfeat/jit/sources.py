"""These functions hash the source files of a kernel, so that an edit to any of them changes its cache key.

The files are scanned and not imported, because importing a CPU kernel would import Numba.
"""

import functools
import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path

_IMPORT = re.compile(r"^ *(?:from (seqfeat[\w.]*) import (\([^)]*\)|.*)|import (seqfeat[\w.]*))", re.M)
_INCLUDE = re.compile(r'^ *#include "(.+)"', re.M)


def hash_python_sources(root: Path, module: str) -> str:
    """Hash `module` and every seqfeat module that it imports, directly or not. `root` holds the package."""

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
