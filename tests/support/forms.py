"""This module describes tests/data/forms, which holds one data set as many different writers save it."""

import json

import numpy as np

from tests.support.files import DATA, save, vectors

FORMS = DATA / "forms"
BASE = json.loads((FORMS / "base.json").read_text())
MANIFEST = json.loads((FORMS / "manifest.json").read_text())
TABLE = np.float32(BASE["table"])
NAMES = [f"item_{number}" for number in range(len(TABLE))]


def stated(entry, *names):
    return [
        word
        for name in names
        for value in np.atleast_1d(entry.get(name, []))
        for word in ("--" + name.replace("_", "-"), value)
    ]


def plain_table(entry):
    if entry.get("string_ids"):
        return save("table.parquet", {"name": NAMES, "x": vectors(TABLE)}), "--key", "name"
    return (save("table.parquet", {"x": vectors(TABLE)}),)
