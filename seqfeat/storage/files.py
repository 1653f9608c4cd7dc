"""These functions treat files on a disk and files in an object store alike."""

import mmap
import os
import re
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from seqfeat.context import Item, Result, parallel_map
from seqfeat.data.arrays import Array
from seqfeat.storage.remote import Remote, split_settings

File = Path | Remote
_REQUESTS_AT_ONCE = 32
_SAMPLED_BYTES = 16 << 10
_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def is_uri(name: str) -> bool:
    return bool(re.match(r"[A-Za-z][\w+.-]+://", name))


def file_at(name: str) -> File:
    if local := re.match(r"file://(?:localhost)?(/.*)", name):
        return Path(unquote(local[1]))
    return Remote.parse(name) if is_uri(name) else Path(name)


def absolute(file: File) -> File:
    return file.absolute() if isinstance(file, Path) else file


def unlisted(file: File) -> File:
    """Return a file that asks the store about itself, and does not answer from an earlier listing."""
    return replace(file, listed=None) if isinstance(file, Remote) else file


def shown_name(name: str) -> str:
    """Return a file's name for messages: without a URI's settings, which may hold a token."""
    return split_settings(name)[0] if is_uri(name) else name


def is_hidden(name: str) -> bool:
    """Return whether readers skip a file or folder. Like Spark, they take `_day=1` for a partition."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def data_files(folder: File) -> Iterator[File]:
    """Yield the files at any depth below `folder`, but skip hidden files and folders."""
    if isinstance(folder, Remote):
        # Hadoop's old S3 clients mark a folder with an empty file whose name ends in $folder$.
        listing = folder.iterdir(recursive=True)
        found = (each for each in listing if each.is_file() and not each.name.endswith("$folder$"))
        yield from (file for file in found if not any(map(is_hidden, below(file, folder).parts)))
        return

    def fail(error: OSError) -> NoReturn:
        raise error  # os.walk would silently skip an unreadable folder, and so its rows

    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        yield from (Path(parent, name) for name in files if not is_hidden(name))


def below(file: File, folder: File) -> Path:
    return Path(*file.parts[len(folder.parts) :])


def is_within(file: File, folder: File) -> bool:
    """Return True if `file` is `folder` or lies below it."""
    return folder.resolve() in (file.resolve(), *file.resolve().parents)


def for_each(work: Callable[[Item], Result], items: Iterable[Item], near: Iterable[File]) -> list[Result]:
    """Return `work` of each item. If any file of `near` is remote, many run at once to hide the latency."""
    is_remote = any(isinstance(file, Remote) for file in near)
    return parallel_map(work, list(items), _REQUESTS_AT_ONCE if is_remote else 1)


def arrow_file(file: File) -> pa.NativeFile:
    return file.arrow_file() if isinstance(file, Remote) else pa.OSFile(os.fsencode(file))


def mapped(file: File) -> Array:
    """Memory-map a file's bytes. A remote file is first downloaded to a temporary file."""
    with file.open("rb") if isinstance(file, Path) else file.downloaded() as local:
        _maps.add(pages := mmap.mmap(local.fileno(), 0, access=mmap.ACCESS_READ))
    return np.frombuffer(pages, np.uint8)


def release_mapped_pages() -> None:
    """Take what has been read of the mapped files out of the resident memory. It can be read again."""
    for pages in list(_maps):
        pages.madvise(mmap.MADV_DONTNEED)


def size_and_time(file: File) -> str:
    status = file.stat()
    return f"{status.st_size:x}-{status.st_mtime_ns:x}"


def stamp(file: File) -> str:
    """Return a string that changes when the file does. It covers both ends, as some tools reset the time."""
    with arrow_file(file) as source:
        size = min(source.size(), _SAMPLED_BYTES)
        ends = source.read_at(size, 0) + source.read_at(size, source.size() - size)
    return f"{size_and_time(file)}-{zlib.crc32(ends):x}"
