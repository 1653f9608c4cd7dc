"""Each recipe in the manual runs as it is written, and gives what SciPy does."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support.files import ROOT, write
from tests.support.graphs import adjacency, hops, rows_of
from tests.support.reference import dense

RECIPES = dict(
    section.split("\n", 1) for section in (ROOT / "docs/recipes.md").read_text().split("\n## ")[1:]
)
ITEMS, USERS, EDGES, EVENTS, VISITS, CATEGORIES = (
    pq.read_table(ROOT / "samples" / f"{name}.parquet")
    for name in ("items", "user_vectors", "item_edges", "events", "visits", "categories")
)
X, USER_X = (np.float64(dense(table["vector"])) for table in (ITEMS, USERS))
SRC, DST = (rows_of(EDGES[end], ITEMS["item_id"]) for end in ("src", "dst"))
VIEWS = np.array([rows_of(EVENTS["user_id"], USERS["user_id"]), rows_of(EVENTS["item_id"], ITEMS["item_id"])])
VIEWERS, VIEWED = VIEWS[:, VIEWS[1] >= 0]


def between_items(**edits):
    return adjacency(SRC, DST, (len(X), len(X)), undirected=True, norm="sym", **edits)


def result(file, column):
    return dense(pq.read_table(f"{file}.parquet")[column])


def sgc():
    return result("sgc", "vector_sum_hop2"), hops(
        between_items(self_loops=True), X / X.sum(1, keepdims=True), 2
    )[-1]


def sign():
    return np.load("sign.npy"), np.hstack(hops(between_items(), X, 3))


def appnp():
    wanted = hops(between_items(self_loops=True), X / X.sum(1, keepdims=True), 10, 0.1)
    return result("appnp", "vector_sum_hop10"), wanted[-1]


def label_spreading():
    categories = json.loads(
        pq.read_schema("spread.parquet").field("category_sum_hop50").metadata[b"categories"]
    )
    labels = np.array(ITEMS["category"].to_pylist())[:, None] == categories
    seeds = labels * (ITEMS["item_id"].to_numpy() % 100 == 1)[:, None]
    return result("spread", "category_sum_hop50"), hops(between_items(), seeds, 50, 0.1)[-1]


def lightgcn():
    nodes = len(USER_X) + len(X)
    matrix = adjacency(
        VIEWERS, VIEWED + len(USER_X), (nodes, nodes), undirected=True, dedupe=True, norm="sym"
    )
    found = np.vstack([result(f"{kind}_embeddings", "vector_sum_combined") for kind in ("user", "item")])
    return found, np.mean(hops(matrix, np.vstack([USER_X, X]), 3), axis=0)


def a_metapath():
    to_items = adjacency(VIEWERS, VIEWED, (len(X), len(USER_X)), norm="row")
    to_categories = adjacency(
        range(len(X)), rows_of(ITEMS["category"], CATEGORIES["category"]), (4, len(X)), norm="row"
    )
    return result("audiences", "audience"), to_categories @ to_items @ USER_X


def scores_for_pairs():
    return result("scores", "score")[:, 0], (X[SRC] * X[DST]).sum(1)


def one_sgd_step():
    rows = rows_of(VISITS["viewed"].combine_chunks().flatten(), ITEMS["item_id"])
    grads, wanted = np.array(VISITS["expected"].combine_chunks().flatten().to_pylist()), X.copy()
    np.subtract.at(wanted, rows[rows >= 0], 0.01 * grads[rows >= 0])
    assert pq.read_schema("new_items.parquet").names == ["item_id", "vector"]
    return result("new_items", "vector"), wanted


@pytest.mark.parametrize("title", RECIPES)
def test_recipe(on_device, title):
    Path("samples").symlink_to(ROOT / "samples")
    for name, text in re.findall(r"`(\w+\.toml)`:\s+```toml\n(.*?)```", RECIPES[title], re.DOTALL):
        write(name, text)
    (commands,) = re.findall(r"```sh\n(.*?)```", RECIPES[title], re.DOTALL)
    script = (
        f'set -eo pipefail; seqfeat() {{ "$0" -m seqfeat "$@" --device {on_device.device}; }}\n{commands}'
    )
    run = subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "Warning" not in run.stderr
    found, wanted = globals()[title.lower().replace(" ", "_")]()
    np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-7)
