"""This module opens files that may be compressed, and names the file in any error from reading it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from seqfeat.errors import DataError, UsageError, listed
from seqfeat.storage.files import File, arrow_file

_MAGIC = {
    "gzip": rb"\x1f\x8b|\x78[\x01\x9c\xda]",  # Arrow's codec also reads zlib, which is Hadoop's .deflate
    "bz2": rb"BZh[1-9](?:1AY&SY|\x17rE8P)",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ\x00",
    "zip": rb"PK(?:\x03\x04|\x05\x06)",
}


def is_access_error(error: Exception) -> bool:
    """Return True if the disk or the object store failed, so that the file itself may be sound."""
    return bool(getattr(error, "errno", None) or re.search("AWS Error|google::cloud", str(error)))


@contextmanager
def reading(file: str) -> Iterator[None]:
    """Turn what a library raises about a bad file into a `DataError` that names the file."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and is_access_error(error):
            cause = f"{error.strerror}." if error.errno else error
            raise DataError(f"cannot read {file}: {cause}") from error
        is_from_decompressor = type(error).__module__ in ("zipfile", "zlib", "_lzma")
        if is_from_decompressor or isinstance(error, OSError | EOFError | UnicodeError | pa.ArrowException):
            raise damaged(file, str(error).strip()[:300]) from error
        raise


def damaged(file: object, cause: object) -> DataError:
    return DataError(f"cannot read {file}, which may be damaged or cut short: {cause}")


def leading_bytes(path: File) -> bytes:
    """Return enough of a file's first bytes to tell its format."""
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file. To read from a pipe, send an Arrow stream to '-'.")
    with reading(str(path)), path.open("rb") as file:
        return file.read(64)


def compression_of(magic: bytes) -> str | None:
    return next((name for name, pattern in _MAGIC.items() if re.match(pattern, magic)), None)


@contextmanager
def open_decompressed(path: File) -> Iterator[IO[bytes]]:
    """Open a file for reading, and decompress it on the way if its first bytes call for that."""
    kind = compression_of(leading_bytes(path))
    with reading(str(path)):
        if kind == "zip":
            with open_zip(path) as archive:
                if len(names := members(archive)) != 1:
                    raise DataError(f"{path} is a zip archive of {listed(names)}. Extract the one to read.")
                with archive.open(names[0]) as file:
                    yield file
        elif kind == "xz":
            import lzma

            with path.open("rb") as stored, lzma.open(stored) as file:
                yield file
        else:
            with pa.CompressedInputStream(arrow_file(path), kind) if kind else path.open("rb") as stream:
                yield stream


@contextmanager
def open_zip(path: File) -> Iterator[Any]:
    """Open a zip archive as a `zipfile.ZipFile`."""
    import zipfile

    with reading(str(path)):
        try:
            with path.open("rb") as stored, zipfile.ZipFile(stored) as archive:
                yield archive
        except (RuntimeError, ValueError, OverflowError) as error:  # a password, or an unknown method
            raise damaged(path, error) from error


def members(archive: Any) -> list[str]:
    """Return the names of the files in a zip archive, without the metadata that macOS adds."""
    return [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX/" not in name]
