"""What the tuned script and the I/O floor share: every row group decoded on a thread of its own."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def for_each_row_group(rows: str, work: Callable[[pa.Table, str], None]) -> None:
    """`work` is given the rows, and a name for their output that sorts in input order."""

    def run(path: Path, group: int) -> None:
        work(pq.ParquetFile(path).read_row_group(group, use_threads=False), f"{path.stem}-{group:03}")

    paths = sorted(Path(rows).iterdir())
    groups = [(path, group) for path in paths for group in range(pq.read_metadata(path).num_row_groups)]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        list(threads.map(run, *zip(*groups, strict=True)))
