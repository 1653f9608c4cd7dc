"""The one way out: a format and a destination, chosen by the output's name."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal, Self

import pyarrow as pa

from seqfeat.errors import SeqfeatError, UsageError
from seqfeat.io.formats.arrow import ArrowFormat
from seqfeat.io.formats.layout import Format, Layout, Writer
from seqfeat.io.formats.npy import NpyFormat
from seqfeat.io.formats.parquet import ParquetFormat
from seqfeat.io.rows.parts import Part, refuse_uri
from seqfeat.io.targets.folder import FolderTarget
from seqfeat.io.targets.single import FileTarget, PipeTarget
from seqfeat.io.targets.target import Target
from seqfeat.ragged import Values

OutputKind = Literal["parquet", "arrow", "npy", "pipe", "folder"]
_BY_SUFFIX: dict[str, OutputKind] = {".parquet": "parquet", ".arrow": "arrow", ".npy": "npy"}


def output_kind(name: str) -> OutputKind:
    refuse_uri(name)
    if not name:
        raise UsageError("the output's name is empty.")
    if name == "-":
        return "pipe"
    return "folder" if name.endswith("/") else _BY_SUFFIX.get(Path(name).suffix.lower(), "folder")


@contextlib.contextmanager
def writing(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SeqfeatError(f"cannot write {name}: {error.strerror or error}.") from error


class Output:
    """Leaves nothing behind unless committed. Different parts may be written at once, each in row order."""

    def __init__(
        self,
        name: str,
        layout: Layout,
        compression: str,
        parts: Sequence[Part],
        inputs: Iterable[Path],
        overwrite: bool,
    ) -> None:
        kind = output_kind(name)
        self._name = "standard output" if kind == "pipe" else name
        self._open: dict[int, tuple[BinaryIO, Writer]] = {}
        self._format: Format
        self._target: Target
        if kind in ("parquet", "folder"):
            self._format = ParquetFormat(layout, compression)
        elif kind == "npy":
            self._format = NpyFormat(layout, compression)
        else:
            self._format = ArrowFormat(layout, compression, is_stream=kind == "pipe")
        with writing(self._name):
            if kind == "folder":
                self._target = FolderTarget(Path(name), parts, inputs, overwrite)
            else:
                self._target = PipeTarget() if kind == "pipe" else FileTarget(Path(name), inputs, overwrite)

    def encode(self, kept: pa.Table, results: Sequence[Values]) -> Any:
        try:
            return self._format.encode(kept, results)
        except pa.ArrowNotImplementedError as error:
            raise SeqfeatError(f"a kept column cannot be written ({error}). --drop it.") from error

    def append(self, part: int, encoded: Any) -> None:
        with writing(self._name):
            self._writer(part).append(encoded)

    def finish(self, part: int) -> None:
        with writing(self._name):
            self._writer(part).finish()
            self._open.pop(part)[0].close()

    def commit(self) -> None:
        with writing(self._name):
            self._target.commit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file, _writer in list(self._open.values()):
            with contextlib.suppress(OSError):
                file.close()
        self._target.discard()

    def _writer(self, part: int) -> Writer:
        if part not in self._open:
            file = self._target.open(part)
            self._open[part] = file, self._format.writer(file)
        return self._open[part][1]
