"""The `history` job in Polars, tuned: an as-of join, running sums for means, and gathers for cosines."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

LAST, CHUNK_ROWS = 50, 4096


def main(data: Path, output: Path) -> None:
    matrix = np.load(data / "table.npy")
    table = pl.DataFrame(matrix)
    units = pl.Series(matrix / np.linalg.norm(matrix, axis=1, keepdims=True))
    events = (
        pl.read_parquet(data / "events")
        .sort("user_id", "time", maintain_order=True)
        .with_row_index("end", 1)
        .with_columns(
            count=(pl.col("end") - pl.col("end").first().over("user_id") + 1).clip(upper_bound=LAST)
        )
    )
    rows = pl.read_parquet(data / "rows")
    ranges = (
        rows.with_row_index("row")
        .sort("time")
        .join_asof(
            events.drop("item_id"), on="time", by="user_id", allow_exact_matches=False, check_sortedness=False
        )
        .sort("row")
        .select("item_id", pl.col("end", "count").fill_null(0))
        .with_columns(start=pl.col("end") - pl.col("count"))
    )

    def mean(name: str) -> pl.Expr:
        sums = pl.concat(
            [pl.lit(0.0, pl.Float64), pl.col(name).gather(events["item_id"]).cast(pl.Float64).cum_sum()]
        )
        return (
            ((sums.gather(ranges["end"]) - sums.gather(ranges["start"])) / ranges["count"].clip(1))
            .cast(pl.Float32)
            .alias(name)
        )

    means = table.select(map(mean, table.columns)).select(item_id_mean=pl.concat_arr(pl.all()))

    def similarities(chunk: pl.DataFrame) -> pl.LazyFrame:
        pairs = (
            chunk.lazy()
            .with_row_index()
            .select("index", "item_id", at=pl.int_ranges("start", "end"))
            .explode("at", empty_as_null=True)
        )
        entry = pl.lit(units).gather(pl.lit(events["item_id"]).gather(pl.col("at")))
        cosine = entry.arr.dot(pl.lit(units).gather(pl.col("item_id")))
        return (
            pairs.select("index", item_id_sim_max=cosine)
            .group_by("index", maintain_order=True)
            .max()
            .drop("index")
        )

    events = events.rechunk()
    largest = pl.concat(pl.collect_all(map(similarities, ranges.iter_slices(CHUNK_ROWS)))).fill_null(0)
    rows.hstack(means).hstack(largest).write_parquet(
        output / "0.parquet", compression="uncompressed", statistics=False
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
