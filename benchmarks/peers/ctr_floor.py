"""The I/O floor: decode the input on all cores, write as many raw bytes as the results, compute nothing."""

import functools
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.peers.row_groups import for_each_row_group


def main(rows: str, table_path: str, output: str, device: str) -> None:
    vector_bytes = np.load(table_path, mmap_mode="r")[0].nbytes
    filler = functools.cache(lambda size: np.ones(size, np.uint8))

    def work(group: pa.Table, name: str) -> None:
        with Path(output, name).open("wb") as file:
            for _ in group.columns:
                file.write(filler(group.num_rows * vector_bytes).data)

    for_each_row_group(rows, work)


if __name__ == "__main__":
    main(*sys.argv[1:])
