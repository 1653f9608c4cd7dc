"""The script after tuning: a thread and a file per row group; no dictionary, codec or statistics."""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from benchmarks.peers.embedding_bag import load_table, pool
from benchmarks.peers.row_groups import for_each_row_group


def main(rows: str, table_path: str, output: str, device: str) -> None:
    torch.set_num_threads(1)  # the row groups already fill the cores
    table = load_table(table_path, device)

    def work(group: pa.Table, name: str) -> None:
        path = Path(output, f"{name}.parquet")
        pq.write_table(
            pool(group, table), path, use_dictionary=False, compression="none", write_statistics=False
        )

    for_each_row_group(rows, work)


if __name__ == "__main__":
    main(*sys.argv[1:])
