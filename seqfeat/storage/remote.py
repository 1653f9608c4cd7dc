"""This module reaches object stores through pyarrow's filesystems."""

import ctypes
import errno
import functools
import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import field
from pathlib import PurePosixPath
from typing import IO, Any, BinaryIO, Literal, NamedTuple

import pyarrow as pa
import pyarrow.fs as pafs

from seqfeat.errors import UsageError
from seqfeat.frozen import Frozen

TEMPORARY_PREFIX = ".seqfeat-"
_SCHEMES = ("s3", "s3a", "gs", "gcs", "abfs", "abfss", "hdfs")
_ALIASES = {"s3a": "s3", "gcs": "gs"}
_COPY_STEP = 8 << 20
MAX_COPIED_BYTES = 5 * 10**9  # the largest object that S3 copies in one request
MAX_S3_BYTES = 10_000 * (10 << 20)  # S3 takes 10,000 parts of an upload, and pyarrow makes each 10 MB


class Status(NamedTuple):
    """A status holds the fields of `os.stat_result` that an object store can tell."""

    st_size: int
    st_mtime_ns: int


def split_settings(uri: str) -> tuple[str, str]:
    """Split a URI from its settings, such as `?region=...`. Any other `?` is part of a glob."""
    found = re.search(r"\?[a-z_]+=", uri)
    return (uri[: found.start()], uri[found.start() :]) if found else (uri, "")


@functools.cache
def filesystem(uri: str) -> tuple[pafs.FileSystem, str]:
    """Return the filesystem for a bucket's URI, and the bucket's path in that filesystem."""
    try:
        found, root = pafs.FileSystem.from_uri(uri)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise UsageError(f"{split_settings(uri)[0]} cannot be opened: {error}") from error
    return found, root.rstrip("/")


class Remote(Frozen):
    """A `Remote` is a file or folder in an object store, with the methods of `Path` that seqfeat uses."""

    scheme: str
    bucket: str
    key: PurePosixPath
    settings: str = field(default="", compare=False, repr=False)
    listed: Any = field(default=None, compare=False, repr=False)  # its FileInfo, if it came from a listing

    @classmethod
    def parse(cls, uri: str) -> "Remote":
        """Parse a URI. The key is taken literally, as object stores' own tools do: `%20` is not a space."""
        address, settings = split_settings(uri)
        scheme, _, rest = address.partition("://")
        bucket, _, key = rest.partition("/")
        if re.match(r"[^/@]*:[^@]*@", rest):
            cause = f"a {scheme}:// URI holds a password, which would show in logs"
            raise UsageError(f"{cause}. Put it in the environment.")
        if (scheme := scheme.lower()) not in _SCHEMES or not bucket:
            known = ", ".join(f"{name}://" for name in _SCHEMES)
            raise UsageError(f"{address} is not a bucket in an object store ({known}). Copy or mount it.")
        return cls(_ALIASES.get(scheme, scheme), bucket, PurePosixPath(key.lstrip("/")), settings)

    def __str__(self) -> str:
        return "/".join(self.parts)

    def __truediv__(self, name: str | os.PathLike[str]) -> "Remote":
        return self._at(self.key / name)

    @property
    def parts(self) -> tuple[str, ...]:
        return (f"{self.scheme}://{self.bucket}", *self.key.parts)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parent(self) -> "Remote":
        return self._at(self.key.parent)

    @property
    def parents(self) -> list["Remote"]:
        return list(map(self._at, self.key.parents))

    def with_name(self, name: str) -> "Remote":
        return self.parent / name

    def resolve(self) -> "Remote":
        return self

    def exists(self) -> bool:
        return bool(self._info().type != pafs.FileType.NotFound)

    def is_file(self) -> bool:
        return bool(self._info().type == pafs.FileType.File)

    def is_dir(self) -> bool:
        return bool(self._info().type == pafs.FileType.Directory)

    def stat(self) -> Status:
        """Return the size and time. The time is in whole seconds, as a listing may have a finer one."""
        if (info := self._info()).type != pafs.FileType.File:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return Status(info.size, info.mtime_ns // 10**9 * 10**9)

    def iterdir(self, recursive: bool = False) -> list["Remote"]:
        with self._request() as (fs, path):
            found = fs.get_file_info(pafs.FileSelector(path, allow_not_found=True, recursive=recursive))
        return [self._at(self.key / info.path[len(path) :].lstrip("/"), info) for info in found]

    def arrow_file(self) -> pa.NativeFile:
        with self._request() as (fs, path):
            return fs.open_input_file(path)

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        return io.BufferedReader(self.arrow_file())

    @contextmanager
    def downloaded(self) -> Iterator[IO[bytes]]:
        """Download the object to a temporary file, which lasts until the block ends."""
        with tempfile.TemporaryFile() as copy, self.arrow_file() as source:
            try:
                shutil.copyfileobj(source, copy, _COPY_STEP)
                copy.flush()
            except OSError as error:
                raise _as_os_error(error, f"a copy of {self} in {tempfile.gettempdir()}") from error
            yield copy

    def upload(self, source: IO[bytes]) -> None:
        """Write the object from `source`, in such a way that it appears whole or not at all."""
        if self.scheme == "s3":
            self._write(source)
            return
        hidden = self.with_name(f"{TEMPORARY_PREFIX}{os.urandom(6).hex()}.tmp")
        try:
            hidden._write(source)
            hidden.replace(self)
        finally:
            hidden.unlink(missing_ok=True)

    def touch(self) -> None:
        self._write(io.BytesIO())

    def replace(self, destination: "Remote") -> None:
        """Move the object to `destination`. One that is too large for S3 to copy is uploaded again."""
        if self.scheme == "s3" and self.stat().st_size > MAX_COPIED_BYTES:
            with self.arrow_file() as source:
                destination.upload(source)
            self.unlink()
            return
        with self._request() as (fs, path), destination._request() as (_, new_path):
            fs.move(path, new_path)

    def unlink(self, missing_ok: bool = False) -> None:
        with suppress(*[FileNotFoundError] * missing_ok), self._request() as (fs, path):
            fs.delete_file(path)

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        if self.scheme not in ("s3", "gs"):  # where a folder is only the start of some keys
            with self._request() as (fs, path):
                fs.create_dir(path)

    def rmdir(self) -> None:
        if self.iterdir():
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), str(self))
        with self._request() as (fs, path):
            fs.delete_dir(path)

    def _write(self, source: IO[bytes]) -> None:
        """Write the object directly. After an error, the upload is never completed."""
        with self._request() as (fs, path):
            stream = fs.open_output_stream(path, compression=None)
            try:
                shutil.copyfileobj(source, stream, _COPY_STEP)
            except BaseException:
                # pyarrow cannot abort an upload, and freeing the stream would publish what it has so far.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
                raise
            stream.close()

    def _at(self, key: PurePosixPath, listed: Any = None) -> "Remote":
        return Remote(self.scheme, self.bucket, key, self.settings, listed)

    def _info(self) -> Any:
        if self.listed is not None:
            return self.listed
        with self._request() as (fs, path):
            return fs.get_file_info(path)

    @contextmanager
    def _request(self) -> Iterator[tuple[pafs.FileSystem, str]]:
        """Yield the filesystem and the object's path in it, and name the object in any error."""
        try:
            fs, root = filesystem(f"{self.scheme}://{self.bucket}{self.settings}")
            yield fs, "/".join([root, *self.key.parts])
        except (OSError, pa.ArrowException) as error:
            raise _as_os_error(error, str(self)) from error


def _as_os_error(error: Exception, file: str) -> OSError:
    """Return `error` as an `OSError` with a number and a file name, which pyarrow's errors lack."""
    number = errno.ENOENT if isinstance(error, FileNotFoundError) else getattr(error, "errno", None)
    cause = os.strerror(number) if number else " ".join(str(error).split()).rstrip(".")
    if "NO_SUCH_BUCKET" in cause:
        cause = "the bucket does not exist"
    return OSError(number or errno.EIO, cause, file)
