"""The `ctr` job in Polars, a part at a time: explode, gather, group by."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl


def pool(lists: Any, table: Any) -> Any:
    ids = lists.to_frame("id").with_row_index("row").filter(pl.col("id").list.len() > 0).explode("id")
    sums = table[ids["id"]].with_columns(ids["row"].set_sorted()).group_by("row", maintain_order=True).sum()
    every_row = pl.select(row=pl.int_range(len(lists), dtype=pl.UInt32))
    sums = every_row.join(sums, "row", how="left", maintain_order="left").drop("row").fill_null(0)
    return sums.select(pl.concat_arr(pl.all()).alias(f"{lists.name}_sum")).to_series()


def main(rows: str, table_path: str, output: str, device: str) -> None:
    table = pl.from_numpy(np.load(table_path, mmap_mode="r"))
    for path in sorted(Path(rows).iterdir()):
        pooled = pl.DataFrame([pool(lists, table) for lists in pl.read_parquet(path)])
        pooled.write_parquet(Path(output, path.name), compression="uncompressed", statistics=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
