"""The one way out: a format, chosen by the output's name, and a destination."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import pyarrow as pa

from seqfeat.data.layout import Encoder, Layout, Writer
from seqfeat.data.ragged import Values
from seqfeat.errors import SeqfeatError, UsageError
from seqfeat.formats.arrow_writer import ArrowEncoder
from seqfeat.formats.numpy_writer import NpyEncoder
from seqfeat.output.sink import Sink
from seqfeat.parquet.writer import ParquetEncoder
from seqfeat.storage.files import file_at, shown_name

OutputKind = Literal["parquet", "arrow", "npy", "pipe", "folder"]
_BY_SUFFIX: dict[str, OutputKind] = {".parquet": "parquet", ".arrow": "arrow", ".npy": "npy"}


def output_kind(name: str) -> OutputKind:
    if not name:
        raise UsageError("the output's name is empty.")
    if name == "-":
        return "pipe"
    suffix = file_at(name).suffix.lower()
    return "folder" if shown_name(name).endswith("/") else _BY_SUFFIX.get(suffix, "folder")


@contextlib.contextmanager
def writing(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        shown = "standard output" if name == "-" else shown_name(name)
        raise SeqfeatError(f"cannot write {shown}: {error.strerror or error}.") from error


class Output:
    """Hidden until it is committed. Different parts may be written at once, each in row order."""

    def __init__(self, name: str, layout: Layout, compression: str, target: Sink) -> None:
        kind = output_kind(name)
        self._name, self.target = name, target
        self._writers: dict[int, Writer] = {}
        self._format: Encoder
        if kind in ("parquet", "folder"):
            self._format = ParquetEncoder(layout, compression)
        elif kind == "npy":
            self._format = NpyEncoder(layout, compression)
        else:
            self._format = ArrowEncoder(layout, compression, is_stream=kind == "pipe")

    def check(self) -> None:
        with writing(self._name):
            self.target.check()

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
            del self._writers[part]
            self.target.finish(part)

    def commit(self) -> None:
        with writing(self._name):
            self.target.commit()

    def __enter__(self) -> Self:
        try:
            with writing(self._name):
                self.target.claim()
        except BaseException:
            self.target.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.target.release()

    def _writer(self, part: int) -> Writer:
        if part not in self._writers:
            self._writers[part] = self._format.writer(self.target.open(part))
        return self._writers[part]
