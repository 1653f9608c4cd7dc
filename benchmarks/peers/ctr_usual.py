"""The script that most people write: a loop over row groups, and pyarrow's writer with its defaults."""

import sys
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.peers.embedding_bag import load_table, pool


def main(rows: str, table_path: str, output: str, device: str) -> None:
    table = load_table(table_path, device)
    for path in sorted(Path(rows).iterdir()):
        part, writer = pq.ParquetFile(path), None
        for group in range(part.num_row_groups):
            pooled = pool(part.read_row_group(group), table)
            writer = writer or pq.ParquetWriter(Path(output, path.name), pooled.schema)
            writer.write_table(pooled)
        if writer:
            writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
