"""What every format of rows provides."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from seqfeat.errors import DataError

BATCH_ROWS = 4096  # for reads that no budget sizes


@dataclass(frozen=True)
class Span:
    """Consecutive rows of one file that can be decoded without the rest."""

    file: str
    first_row: int
    rows: int | None  # None where only reading tells
    size: int  # about how many bytes they decode to
    values: int  # and about how many numbers and strings, in lists or not
    read: Callable[[int, bool], Iterator[pa.RecordBatch]]  # (rows wanted per batch, whether to use threads)


class Reader(Protocol):
    name: str
    schema: pa.Schema

    def spans(self, columns: Sequence[str]) -> list[Span]:
        """Their batches hold at least `columns`, which are all in the schema."""

    def peek(self, column: str) -> Iterator[pa.RecordBatch]:
        """Batches from the start, leaving them all to be read again."""
        for span in self.spans([column]):
            yield from span.read(BATCH_ROWS, False)


@contextmanager
def reading(file: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
        if isinstance(error, OSError) and error.errno:
            raise DataError(f"cannot read {file}: {error.strerror}.") from error
        raise DataError(
            f"cannot read {file}, which may be damaged or cut short: {str(error).strip()}"
        ) from error
