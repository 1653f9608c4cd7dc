"""A file in an object store, through pyarrow's filesystems, with the methods of `Path` that we use."""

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
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import IO, Any, BinaryIO, Literal, NamedTuple

import pyarrow as pa
import pyarrow.fs as pafs

from seqfeat.errors import UsageError

TEMPORARY_PREFIX = ".seqfeat-"
_SCHEMES = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gs",
    "gcs": "gs",
    "abfs": "abfs",
    "abfss": "abfss",
    "hdfs": "hdfs",
}
_COPY_STEP = 8 << 20
MAX_COPIED_BYTES = 5 * 10**9  # S3 copies no larger object by itself


class Status(NamedTuple):
    st_size: int
    st_mtime_ns: int


def split_settings(uri: str) -> tuple[str, str]:
    """`?region=...` holds settings, and any other `?` is a glob."""
    found = re.search(r"\?[a-z_]+=", uri)
    return (uri[: found.start()], uri[found.start() :]) if found else (uri, "")


@functools.cache
def filesystem(uri: str) -> tuple[pafs.FileSystem, str]:
    """And the path of the bucket in it."""
    try:
        found, root = pafs.FileSystem.from_uri(uri)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise UsageError(f"{split_settings(uri)[0]} cannot be opened: {error}") from error
    return found, root.rstrip("/")


@dataclass(frozen=True)
class Remote:
    scheme: str
    bucket: str
    key: PurePosixPath
    settings: str = field(default="", compare=False, repr=False)
    listed: Any = field(default=None, compare=False, repr=False)  # its FileInfo, where a listing gave it

    @classmethod
    def parse(cls, uri: str) -> "Remote":
        """A key is taken as it is written, as the stores' own tools take it: `%20` is no space."""
        address, settings = split_settings(uri)
        scheme, _, rest = address.partition("://")
        bucket, _, key = rest.partition("/")
        if re.match(r"[^/@]*:[^@]*@", rest):
            raise UsageError(
                f"a {scheme}:// URI holds a password, which would show in logs. Put it in the environment."
            )
        if scheme.lower() not in _SCHEMES or not bucket:
            known = ", ".join(f"{name}://" for name in _SCHEMES)
            raise UsageError(f"{address} is not a bucket in an object store ({known}). Copy or mount it.")
        return cls(_SCHEMES[scheme.lower()], bucket, PurePosixPath(key.lstrip("/")), settings)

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
        """In whole seconds, as a listing may give a finer time than the object itself does."""
        if (info := self._info()).type != pafs.FileType.File:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return Status(info.size, info.mtime_ns // 10**9 * 10**9)

    def iterdir(self) -> list["Remote"]:
        return self._listing(recursive=False)

    def files_below(self) -> list["Remote"]:
        # Hadoop's old S3 clients mark a folder with such a file.
        return [each for each in self._listing(True) if each.is_file() and not each.name.endswith("$folder$")]

    def arrow_file(self) -> pa.NativeFile:
        with self._request() as (store, path):
            return store.open_input_file(path)

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        return io.BufferedReader(self.arrow_file())

    @contextmanager
    def downloaded(self) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as copy, self.arrow_file() as source:
            try:
                shutil.copyfileobj(source, copy, _COPY_STEP)
                copy.flush()
            except OSError as error:
                raise _named(error, f"a copy of {self} in {tempfile.gettempdir()}") from error
            yield copy

    def upload(self, source: IO[bytes]) -> None:
        """The object appears whole, or not at all."""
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

    def replace(self, target: "Remote") -> None:
        if self.scheme == "s3" and self.stat().st_size > MAX_COPIED_BYTES:
            with self.arrow_file() as source:
                target.upload(source)
            self.unlink()
            return
        with self._request() as (store, path), target._request() as (_, target_path):
            store.move(path, target_path)

    def unlink(self, missing_ok: bool = False) -> None:
        with suppress(*[FileNotFoundError] * missing_ok), self._request() as (store, path):
            store.delete_file(path)

    def mkdir(self, parents: bool = True, exist_ok: bool = True) -> None:
        if self.scheme not in ("s3", "gs"):  # where a folder is only the start of some keys
            with self._request() as (store, path):
                store.create_dir(path)

    def rmdir(self) -> None:
        if self.iterdir():
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), str(self))
        with self._request() as (store, path):
            store.delete_dir(path)

    def _write(self, source: IO[bytes]) -> None:
        with self._request() as (store, path):
            stream = store.open_output_stream(path, compression=None)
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
        with self._request() as (store, path):
            return store.get_file_info(path)

    def _listing(self, recursive: bool) -> list["Remote"]:
        with self._request() as (store, path):
            found = store.get_file_info(pafs.FileSelector(path, allow_not_found=True, recursive=recursive))
        return [self._at(self.key / info.path[len(path) :].lstrip("/"), info) for info in found]

    @contextmanager
    def _request(self) -> Iterator[tuple[pafs.FileSystem, str]]:
        try:
            store, root = filesystem(f"{self.scheme}://{self.bucket}{self.settings}")
            yield store, "/".join([root, *self.key.parts])
        except (OSError, pa.ArrowException) as error:
            raise _named(error, str(self)) from error


def _named(error: Exception, file: str) -> OSError:
    """pyarrow's errors have neither a number nor a file."""
    number = errno.ENOENT if isinstance(error, FileNotFoundError) else getattr(error, "errno", None)
    cause = os.strerror(number) if number else " ".join(str(error).split()).rstrip(".")
    if "NO_SUCH_BUCKET" in cause:
        cause = "the bucket does not exist"
    return OSError(number or errno.EIO, cause, file)
