"""A row group's batches, with some columns from our decoder and the rest from pyarrow."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa

from seqfeat.parquet.decode import Column
from seqfeat.parquet.pages import UnsupportedPageError

Batches = Iterator[pa.RecordBatch]


def read_row_group(
    path: Path,
    schema: pa.Schema,
    chunks: Mapping[str, Any],
    rows: int,
    batch_rows: int,
    threaded: bool,
    by_pyarrow: Callable[[Sequence[str]], Batches],
    unusual: set[str],
) -> Batches:
    """`chunks` has the metadata of our columns. One that we give up on is added to `unusual`."""
    done = 0
    with (
        contextlib.suppress(UnsupportedPageError),
        path.open("rb", buffering=0) as file,
        contextlib.ExitStack() as stack,
    ):
        columns = {
            name: Column(schema.field(name), file.fileno(), chunk, rows, batch_rows)
            for name, chunk in chunks.items()
        }
        each = (
            stack.enter_context(ThreadPoolExecutor(pa.cpu_count())).map
            if threaded and len(chunks) > 1
            else map
        )
        others = [name for name in schema.names if name not in chunks]
        theirs = by_pyarrow(others) if others else None

        def take(name: str, count: int) -> tuple[str, pa.Array]:
            try:
                return name, columns[name].take(count)
            except UnsupportedPageError:
                unusual.add(name)
                raise

        while done < rows:
            count, arrays = min(batch_rows, rows - done), {}
            if theirs:
                if (batch := next(theirs, None)) is None:
                    raise UnsupportedPageError
                count, arrays = batch.num_rows, dict(zip(batch.schema.names, batch.columns, strict=True))
            arrays.update(each(take, columns, [count] * len(columns)))
            ordered = [arrays[name] for name in schema.names]
            fields = (field.with_type(array.type) for field, array in zip(schema, ordered, strict=True))
            yield pa.RecordBatch.from_arrays(ordered, schema=pa.schema(fields) if theirs else schema)
            done += count
        return
    for batch in by_pyarrow(schema.names):
        if done < batch.num_rows:
            yield batch.slice(done)
        done = max(0, done - batch.num_rows)
