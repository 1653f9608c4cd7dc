"""The `history` job in DuckDB: an as-of join finds each row's last event, and a join its history."""

import sys
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

LAST = 50


def main(data: Path, output: Path) -> None:
    matrix = np.load(data / "table.npy")
    width = matrix.shape[1]
    units = pa.FixedSizeListArray.from_arrays(
        (matrix / np.linalg.norm(matrix, axis=1, keepdims=True)).ravel(), width
    )
    dimensions = {f"d{place}": column for place, column in enumerate(matrix.T.copy())}
    database = duckdb.connect()
    database.register("items", pa.table({"item_id": np.arange(len(matrix)), "unit": units, **dimensions}))
    means = ", ".join(f"coalesce(avg({name}), 0)::float" for name in dimensions)
    database.execute(f"""
        create temp table events as
        select *, row_number() over (partition by user_id order by time) as number,
            row_number() over (order by user_id, time) as place
        from '{data}/events/*.parquet';
        create temp table labels as select * from '{data}/rows/*.parquet';
        copy (
            with pairs as (
                select labels.rowid as row, labels.item_id as target,
                    unnest(range(place - least(number, {LAST}) + 1, place + 1)) as place
                from labels asof join events on labels.user_id = events.user_id and labels.time > events.time
            ), pooled as (
                select row, [{means}] as mean, max(array_inner_product(items.unit, targets.unit)) as largest
                from pairs join events using (place) join items using (item_id)
                join (select item_id, unit from items) targets on targets.item_id = target
                group by row
            )
            select labels.*, coalesce(mean, list_resize([]::float[], {width}, 0)) as item_id_mean,
                coalesce(largest, 0) as item_id_sim_max
            from labels left join pooled on row = labels.rowid order by labels.rowid
        ) to '{output}/0.parquet' (compression uncompressed)
    """)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
