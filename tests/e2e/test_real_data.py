"""MovieLens and PaddleRec data agree with the reference, and citation graphs with published results."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqfeat
from tests.support import reference
from tests.support.files import save, vectors
from tests.support.graphs import adjacency, hops, rows_of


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


def planetoid(cli, folder, *flags):
    """Returns the last hop, the labels, and which nodes are for training and for testing."""
    edges = ("--edges", folder / "edges_unique.parquet", "--norm", "sym", "--teleport", 0.1, "--last-hop")
    out = cli.output("graph", folder / "nodes.parquet", "--key", "node_id", *edges, *flags)
    splits = (np.array(out["split"].to_pylist()) == split for split in ("train", "test"))
    return reference.dense(out.columns[-1]), out["label"].to_numpy(), *splits


@pytest.mark.parametrize(("name", "with_scipy"), [("cora", 81.8), ("citeseer", 72.6), ("pubmed", 78.3)])
def test_appnp_accuracy(real_data, on_device, name, with_scipy):
    from sklearn.linear_model import LogisticRegression

    flags = ("--normalize", "l1", "--self-loops", "--hops", 10)
    features, labels, train, test = planetoid(on_device, real_data / f"planetoid-{name}", *flags)
    model = LogisticRegression(C=100, max_iter=5000).fit(features[train], labels[train])
    accuracy = 100 * model.score(features[test], labels[test])
    print(f"{name}: {accuracy:.1f}")
    assert abs(accuracy - with_scipy) <= 0.3


@pytest.mark.parametrize(("name", "with_scipy"), [("cora", 71.3), ("citeseer", 49.7), ("pubmed", 71.2)])
def test_label_spreading_accuracy(real_data, on_device, name, with_scipy):
    flags = ("--one-hot", "label", "--seed-where", "split = train", "--hops", 50)
    scores, labels, _, test = planetoid(on_device, real_data / f"planetoid-{name}", *flags)
    predicted = np.array(on_device.report["results"][0]["categories"])[scores.argmax(axis=1)]
    accuracy = 100 * np.mean(predicted[test] == labels[test])
    print(f"{name}: {accuracy:.1f}")
    assert abs(accuracy - with_scipy) <= 0.3


@pytest.fixture
def movielens(real_data, on_device):
    """Saves random vectors for the users and movies. Gives the folder, the vectors, and the ratings' ends."""
    folder, rng = real_data / "movielens-small", np.random.default_rng(0)
    ratings, found = pq.read_table(folder / "ratings.parquet"), []
    for kind, file in (("user", "user_histories"), ("movie", "movies")):
        keys = pq.read_table(folder / f"{file}.parquet")[f"{kind}_id"]
        x = rng.standard_normal((len(keys), 32), np.float32)
        save(f"{kind}s.parquet", {f"{kind}_id": keys, "vector": vectors(x)})
        found += [x, rows_of(ratings[f"{kind}_id"], keys)]
    return folder, *found


@pytest.mark.parametrize(
    ("edges", "dst"), [("original/ratings.csv", "movieId"), ("user_histories.parquet", "movie_ids")]
)
def test_lightgcn_on_movielens(on_device, movielens, edges, dst):
    folder, users, raters, movies, rated = movielens
    flags = [
        "--key",
        "user_id",
        "--receivers",
        "movies.parquet",
        "--receiver-key",
        "movie_id",
        "--receiver-vector",
        "vector",
    ]
    flags += [
        "--edges",
        folder / edges,
        "--src",
        "user*",
        "--dst",
        dst,
        "--sender-output",
        "of_users.parquet",
    ]
    out = on_device.output(
        "graph", "users.parquet", *flags, "--undirected", "--norm", "sym", "--hops", 3, "--combine", "mean"
    )

    matrix = adjacency(
        raters, rated + len(users), [len(users) + len(movies)] * 2, undirected=True, norm="sym"
    )
    found = [
        reference.dense(each["vector_sum_combined"]) for each in (pq.read_table("of_users.parquet"), out)
    ]
    wanted = np.mean(hops(matrix, np.vstack([users, movies]), 3), axis=0)
    np.testing.assert_allclose(np.vstack(found), wanted, atol=1e-6)


def test_from_user_to_movie_to_genre(on_device, movielens):
    folder, users, raters, movies, rated = movielens
    of_movies = pq.read_table(folder / "movies.parquet")["genres"].combine_chunks()
    save("genres.parquet", {"genre": (genres := of_movies.flatten().unique())})
    steps = [
        {
            "edges": folder / "ratings.parquet",
            "src": "user_id",
            "dst": "movie_id",
            "receivers": "movies.parquet",
            "receiver_key": "movie_id",
        },
        {
            "edges": folder / "movies.parquet",
            "src": "movie_id",
            "dst": "genres",
            "receivers": "genres.parquet",
            "receiver_key": "genre",
        },
    ]
    table = {
        "path": "users.parquet",
        "key": "user_id",
        "graph": [{**step, "reduce": "mean"} for step in steps],
    }
    features = [{"op": "embed", "column": "genre", "table": "audience"}]
    seqfeat.Job(
        {
            "input": "genres.parquet",
            "output": "out.npy",
            "device": on_device.device,
            "tables": {"audience": table},
            "features": features,
        }
    ).run()

    to_movies = adjacency(raters, rated, (len(movies), len(users)), norm="row")
    ends = of_movies.value_parent_indices(), rows_of(of_movies.flatten(), genres)
    wanted = adjacency(*ends, (len(genres), len(movies)), norm="row") @ to_movies @ users
    np.testing.assert_allclose(np.load("out.npy"), wanted, atol=1e-6)


def test_genres_as_categories_from_parquet_and_from_csv(real_data, on_device):
    folder = real_data / "movielens-small"
    histories = (folder / "user_histories.parquet", "-c", "movie_ids", "--one-hot", "genres", "--table")
    found = on_device.pool(*histories, folder / "movies.parquet", "--key", "movie_id")
    text = on_device.pool(
        *histories, folder / "original/movies.csv", "--key", "movieId", "--table-list-separator", "|"
    )
    categories = [json.loads(each.field("movie_ids_sum").metadata[b"categories"]) for each in (found, text)]
    assert (len(categories[0]), categories[1]) == (19, ["(no genres listed)", *categories[0]])
    np.testing.assert_array_equal(
        reference.dense(text["movie_ids_sum"])[:, 1:], reference.dense(found["movie_ids_sum"])
    )
    assert reference.dense(found["movie_ids_sum"]).sum() > 100_836


def test_paddlerec_text_to_a_label_and_one_vector(real_data, on_device):
    folder, values = real_data / "paddlerec-slots", np.random.default_rng(0).random((1009, 11), np.float32)
    np.save("table.npy", values)
    flags = ("--format", "value:slot", "--label-slot", 1, "--slots", "2-301", "-c", "*", "--concat", "x")
    out = on_device.pool(
        folder / "original/demo_10.txt", *flags, "--table", "table.npy", "--hash", "mod", "--cvm", "keep"
    )

    slots = pq.read_table(folder / "samples.parquet").to_pydict()
    assert (out.column_names, out["label"].to_pylist()) == (["label", "x"], slots.pop("label"))
    sums = (reference.pool(rows, lambda sign: values[sign % 1009], 11)["sum"] for rows in slots.values())
    np.testing.assert_allclose(
        reference.dense(out["x"]), np.hstack(list(map(reference.cvm_keep, sums))), 1e-5, 1e-5
    )
