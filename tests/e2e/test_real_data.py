"""MovieLens and PaddleRec data agree with the reference, and citation graphs with published results."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import reference
from tests.support.files import save


def keyed_table(keys, values):
    vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    save("table.parquet", {"key": keys, "vector": vectors})
    return dict(zip(keys.to_pylist(), values, strict=True)).get, ["--table", "table.parquet", "--key", "key"]


@pytest.mark.parametrize(
    ("column", "weights", "last"),
    [("movie_ids", None, None), ("movie_ids", "ratings", 50), ("tagged_movie_ids", None, None)],
)
def test_movielens_histories(real_data, cli, column, weights, last):
    path = real_data / "movielens-small" / "user_histories.parquet"
    rng = np.random.default_rng(0)
    movies = pq.read_table(path.with_name("movies.parquet"))["movie_id"].to_numpy()
    known = rng.permutation(movies)[:9500]
    vector_of, flags = keyed_table(pa.array(known), rng.standard_normal((len(known), 32), np.float32))
    flags += ["--weights", weights, "--last", last] if weights else []

    out = cli.pool(path, "-c", column, *reference.EVERY_REDUCER, "--count", *flags)

    users = pq.read_table(path).to_pydict()
    expected = reference.pool(users[column], vector_of, 32, weights=users.get(weights), last=last)
    reference.assert_matches(out, column, expected, tolerance=1e-4)
    assert out["user_id"].to_pylist() == users["user_id"]
    assert cli.report["features"][0]["unknown_ids"] == expected["unknown"].sum() > 0


def test_paddlerec_slots_with_cvm(real_data, cli):
    path = real_data / "paddlerec-slots" / "samples.parquet"
    slots = pq.read_table(path).drop_columns("label").to_pydict()
    signs = sorted({sign for slot in slots.values() for row in slot for sign in row})
    assert len(slots) == 300
    assert sum(sign >= 2**63 for sign in signs) > 1000
    rng = np.random.default_rng(0)
    values = rng.standard_normal((len(signs), 11), np.float32)
    values[:, :2] = rng.integers(0, 1000, (len(signs), 2))
    vector_of, flags = keyed_table(pa.array(signs, pa.uint64()), values)

    out = cli.pool(path, "-c", "slot_*", "--cvm", "keep", "--unknown", "error", *flags)

    assert out.column_names == ["label", *(f"{name}_sum" for name in slots)]
    for name, rows in slots.items():
        expected = reference.cvm_keep(reference.pool(rows, vector_of, 11)["sum"])
        np.testing.assert_allclose(reference.dense(out[f"{name}_sum"]), expected, rtol=1e-5, atol=1e-5)


SGC = ("--normalize", "l1", "--dedupe", "--self-loops", "--norm", "sym", "--hops", 2)


@pytest.mark.parametrize(
    ("name", "strength", "published"),
    [("cora", 548.3, 81.0), ("citeseer", 353.9, 71.9), ("pubmed", 225.1, 78.9)],
)
def test_sgc_accuracy(real_data, cli, name, strength, published):
    """As reported by Wu et al., "Simplifying Graph Convolutional Networks", ICML 2019."""
    from sklearn.linear_model import LogisticRegression

    folder = real_data / f"planetoid-{name}"
    out = cli.output(
        "graph", folder / "nodes.parquet", "--key", "node_id", "--edges", folder / "edges.parquet", *SGC
    )
    features, labels = reference.dense(out["features_sum_hop2"]), out["label"].to_numpy()
    train, test = (np.array(out["split"].to_pylist()) == split for split in ("train", "test"))
    model = LogisticRegression(C=strength, max_iter=5000).fit(features[train], labels[train])
    accuracy = 100 * model.score(features[test], labels[test])
    print(f"{name}: {accuracy:.1f}")
    assert abs(accuracy - published) <= 1


def test_cora_with_its_paper_ids(real_data, cli):
    folder = real_data / "cora-raw"
    edges = ("--edges", folder / "edges.parquet", "--src", "citing", "--dst", "cited")
    out = cli.output("graph", folder / "nodes.parquet", "--key", "paper_id", *edges, "--reduce", "mean,max")

    nodes, citations = (pq.read_table(folder / f"{name}.parquet").to_pydict() for name in ("nodes", "edges"))
    row_of = {paper: row for row, paper in enumerate(nodes["paper_id"])}
    pairs = [(row_of[s], row_of[d], 1) for s, d in zip(citations["citing"], citations["cited"], strict=True)]
    for reducer in ("mean", "max"):
        expected = reference.hop(np.array(nodes["features"]), pairs, reducer)
        np.testing.assert_allclose(reference.dense(out[f"features_{reducer}_hop1"]), expected, rtol=1e-6)
    assert out["paper_id"].to_pylist() == nodes["paper_id"]
    assert cli.counts() == (5429, 0, 1143)
