"""Seeded data: a click log with skewed lengths and a few very common ids, an event log, and a graph."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

VOCABULARY, WIDTH = 4_000_000, 32
SLOTS, PARTS, GROUP_ROWS = 8, 16, 32_768
NODES, NODE_WIDTH, EDGES = 2_000_000, 128, 50_000_000
LAST, DAYS = 50, 90
_SCATTER = 2_654_435_761


def offsets(rng: np.random.Generator, rows: int) -> Any:
    lengths = np.minimum(rng.lognormal(2.5, 1, rows).astype(np.int64), 2000)
    return np.concatenate([[0], np.cumsum(lengths)])


def skewed_ids(rng: np.random.Generator, count: int, size: int = VOCABULARY) -> Any:
    """Log-uniform ranks, scattered over the table so that common ids are not neighbours."""
    return ((size ** rng.random(count)).astype(np.int64) - 1) * _SCATTER % size


def graph_edges(rng: np.random.Generator, has_hubs: bool) -> tuple[Any, Any]:
    """Senders and receivers. With hubs, the busiest receiver has 1.3 million edges."""
    ranks = (NODES * rng.random(EDGES) ** (4 if has_hubs else 1)).astype(np.int64)
    return rng.integers(NODES, size=EDGES), ranks * _SCATTER % NODES


def make_ctr(folder: Path, rows: int) -> tuple[Path, Path]:
    """The folder of parts, and the table. Made only if `folder` does not have them yet."""
    parts, table = folder / f"ctr-{rows}", folder / f"ctr-{rows}.npy"

    def make_part(number: int) -> None:
        rng = np.random.default_rng(number)
        columns = {}
        for slot in range(SLOTS):
            bounds = offsets(rng, rows // PARTS)
            columns[f"slot_{slot}"] = pa.ListArray.from_arrays(
                bounds.astype(np.int32), skewed_ids(rng, bounds[-1])
            )
        pq.write_table(pa.table(columns), parts / f"part-{number:02}.parquet", row_group_size=GROUP_ROWS)

    if not table.exists():
        parts.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(make_part, range(PARTS)))
        np.save(table, np.random.default_rng(PARTS).standard_normal((VOCABULARY, WIDTH), np.float32))
        os.sync()  # or the disk would be busy with these during the first runs
    else:
        for path in (table, *parts.iterdir()):
            path.read_bytes()  # into the file cache, where new files already are
    return parts, table


def make_history(folder: Path, events: int) -> Path:
    """A log in order of time, a quarter as many rows in no order, and a twentieth as many users and items."""
    folder, size = folder / f"history-{events}", events // 20
    first, span = 1_735_689_600 * 10**6, DAYS * 86_400 * 10**6 // PARTS

    def make_part(number: int) -> None:
        rng = np.random.default_rng(number)
        for name, count in (("events", events // PARTS), ("rows", events // PARTS // 4)):
            in_order = np.sort(rng.integers(number * span, (number + 1) * span, count))
            times = first + (in_order if name == "events" else rng.integers(PARTS * span, size=count))
            columns = {
                "user_id": (size * rng.random(count) ** 4).astype(np.int64) * _SCATTER % size,
                "item_id": skewed_ids(rng, count, size),
                "time": pa.array(times, pa.timestamp("us", "UTC")),
            }
            (folder / name).mkdir(parents=True, exist_ok=True)
            pq.write_table(pa.table(columns), folder / name / f"part-{number:02}.parquet")

    if not (folder / "table.npy").exists():
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(make_part, range(PARTS)))
        np.save(folder / "table.npy", np.random.default_rng(PARTS).standard_normal((size, WIDTH), np.float32))
        os.sync()
    return folder
