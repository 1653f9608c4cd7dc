"""Makes the sample shop: `python samples/generate.py [FOLDER]`. Everything in it is invented."""

import csv
import json
import random
import sys
from datetime import UTC, datetime, timedelta
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CATEGORIES = {
    "outdoor": ["tent", "backpack", "head torch", "sleeping bag", "compass", "camp stove"],
    "kitchen": ["frying pan", "kettle", "chef's knife", "teapot", "whisk", "flask"],
    "books": ["novel", "atlas", "biography", "poems", "cookbook", "picture book"],
    "toys": ["puzzle", "train set", "teddy bear", "building blocks", "yo-yo", "kite"],
}
SECOND_CATEGORY = {
    "compass": "toys",
    "camp stove": "kitchen",
    "flask": "outdoor",
    "atlas": "outdoor",
    "cookbook": "kitchen",
    "picture book": "toys",
    "kite": "outdoor",
}
USERS, NEWCOMER = 200, 3  # the newcomer has viewed nothing
RETIRED_ITEM = 999  # in some histories, but no longer in the item table
IMPRESSIONS, OFFERS = 1000, 4000
OPENING_DAY, DAYS = datetime(2025, 3, 1, tzinfo=UTC), 60

Record = dict[str, Any]


def make_items(rng: random.Random) -> list[Record]:
    """A vector says how much the item belongs to each category, in the order of CATEGORIES."""
    items = []
    for number, (category, names) in enumerate(CATEGORIES.items(), start=1):
        for place, name in enumerate(names, start=1):
            shares = {category: 0.9, SECOND_CATEGORY.get(name): 0.4}
            vector = [round(shares.get(axis, 0) + rng.random() / 10, 2) for axis in CATEGORIES]
            items.append(
                {"item_id": 100 * number + place, "name": name, "category": category, "vector": vector}
            )
    return items


def make_views(rng: random.Random, user: Record, items: list[Record]) -> list[Record]:
    """Users view their favourite category more often, and for longer."""
    count = 0 if user["user_id"] == NEWCOMER else 2 + int(40 * rng.random() ** 2)
    odds = [8 if item["category"] == user["favourite"] else 1 for item in items]
    times = sorted(OPENING_DAY + timedelta(seconds=int(rng.random() * DAYS * 86_400)) for _ in range(count))
    return [
        {
            "user_id": user["user_id"],
            "item_id": RETIRED_ITEM if rng.random() < 0.01 else item["item_id"],
            "time": time,
            "seconds": 1 + int(rng.random() * (90 if item["category"] == user["favourite"] else 20)),
        }
        for item, time in zip(rng.choices(items, odds, k=count), times, strict=True)
    ]


def make_edges(users: list[Record]) -> list[Record]:
    """Links two items where at least 30 users viewed both."""
    pairs = [
        pair for user in users for pair in combinations(sorted(set(user["history"]) - {RETIRED_ITEM}), 2)
    ]
    counts = {pair: pairs.count(pair) for pair in sorted(set(pairs))}
    return [{"src": src, "dst": dst, "users": count} for (src, dst), count in counts.items() if count >= 30]


def make_impressions(rng: random.Random, users: list[Record], items: list[Record]) -> list[Record]:
    """Each slot holds rows of the slot table, which has one for each item."""
    row_of = {item["item_id"]: row for row, item in enumerate(items)}
    impressions = []
    for user, item in zip(rng.choices(users, k=IMPRESSIONS), rng.choices(items, k=IMPRESSIONS), strict=True):
        impressions.append(
            {
                "user_id": user["user_id"],
                "clicked": rng.random() < (0.45 if item["category"] == user["favourite"] else 0.08),
                "slot_shown": [row_of[item["item_id"]]],
                "slot_recent": [row_of[viewed] for viewed in user["history"][-3:] if viewed in row_of],
            }
        )
    return impressions


def make_slot_table(impressions: list[Record], items: list[Record]) -> Any:
    """Shows, clicks, then the first two values of the item's vector."""
    table = np.array([[0, 0, *item["vector"][:2]] for item in items], np.float32)
    for impression in impressions:
        table[impression["slot_shown"], :2] += (1, impression["clicked"])
    return table


def make_visits(users: list[Record]) -> list[Record]:
    """Each user's last two views, and the vector that their favourite category would lead one to expect."""
    return [
        {
            "user_id": user["user_id"],
            "viewed": user["history"][-2:],
            "expected": [
                [float(axis == user["favourite"]) for axis in CATEGORIES] for _ in user["history"][-2:]
            ],
        }
        for user in users
    ]


def make_item_grads(rng: random.Random, items: list[Record]) -> list[Record]:
    return [
        {"item_id": item["item_id"], "grad": [round(rng.random() - 0.5, 1) for _ in CATEGORIES]}
        for item in items
    ]


def make_offers(rng: random.Random, users: list[Record], items: list[Record]) -> list[Record]:
    """Items put before users at some time, and whether they clicked."""
    seconds = sorted(int(rng.random() * DAYS * 86_400) for _ in range(OFFERS))
    return [
        {
            "user_id": user["user_id"],
            "item_id": item["item_id"],
            "time": OPENING_DAY + timedelta(seconds=second),
            "clicked": rng.random() < (0.45 if item["category"] == user["favourite"] else 0.08),
        }
        for user, item, second in zip(
            rng.choices(users, k=OFFERS), rng.choices(items, k=OFFERS), seconds, strict=True
        )
    ]


def make_user_vectors(rng: random.Random, users: list[Record]) -> list[Record]:
    """Small random vectors, as a model has before it is trained."""
    return [
        {"user_id": user["user_id"], "vector": [round(rng.gauss(0, 0.1), 2) for _ in CATEGORIES]}
        for user in users
    ]


def generate(folder: Path) -> None:
    rng = random.Random(7)
    items = make_items(rng)
    users: list[Record] = [
        {"user_id": number, "favourite": favourite}
        for number, favourite in enumerate(rng.choices(list(CATEGORIES), k=USERS), start=1)
    ]
    events = []
    for user in users:
        views = make_views(rng, user, items)
        user["history"] = [view["item_id"] for view in views]
        user["seconds"] = [view["seconds"] for view in views]
        user["times"] = [view["time"] for view in views]
        events += views
    impressions = make_impressions(rng, users, items)

    def write(name: str, records: list[Record], **types: pa.DataType) -> None:
        columns = {key: pa.array([record[key] for record in records], types.get(key)) for key in records[0]}
        pq.write_table(pa.table(columns), folder / f"{name}.parquet", compression="zstd")

    vector, edges = pa.list_(pa.float32(), len(CATEGORIES)), make_edges(users)
    write("items", items, vector=vector)
    write("users", users, seconds=pa.list_(pa.float32()))
    write("events", sorted(events, key=lambda event: event["time"]), seconds=pa.float32())
    write("item_edges", edges)
    write("visits", make_visits(users), expected=pa.list_(vector))
    write("item_grads", make_item_grads(rng, items), grad=vector)
    write("impressions", impressions)
    write("offers", make_offers(rng, users, items))
    write("user_vectors", make_user_vectors(rng, users), vector=vector)
    write("categories", [{"category": name} for name in CATEGORIES])
    histories = [
        {name: user[name] for name in ("user_id", "favourite", "history", "seconds")} for user in users
    ]
    (folder / "users.jsonl").write_text("".join(json.dumps(user) + "\n" for user in histories))
    for name, records in {"users": histories, "items": items, "item_edges": edges}.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(records[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(records)
    np.save(folder / "slot_table.npy", make_slot_table(impressions, items))


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
