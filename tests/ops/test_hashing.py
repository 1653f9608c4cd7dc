"""`--hash` puts each id in the row that Keras, Spark and scikit-learn do."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqfeat
from tests.support.files import DATA, save, vectors, write
from tests.support.reference import dense

RECORDED = json.loads((DATA / "hashes.json").read_text())
ROWS = RECORDED["rows"]
ROW_NUMBERS = np.arange(ROWS, dtype=np.float32)[:, None]
CASES = [(case["type"], case["ids"], *pair) for case in RECORDED["cases"] for pair in case["buckets"].items()]
INTEGERS = st.lists(
    st.integers(-(2**63), 2**63 - 1) | st.integers(0, 19).map(lambda power: 10**power // 3), min_size=1
)
IDS = st.one_of(
    INTEGERS.map(lambda ids: pa.array(ids, pa.int64())),
    st.lists(st.integers(0, 2**64 - 1), min_size=1).map(lambda ids: pa.array(ids, pa.uint64())),
    st.lists(st.text(), min_size=1).map(pa.array),
    st.just(pa.array([("0123456789é" * 30)[:length] for length in range(300)])),
)


@pytest.fixture
def table(on_cpu):
    np.save("table.npy", ROW_NUMBERS)
    return "--table", "table.npy", "--hash"


def buckets(ids, preset, device, rows=ROWS):
    table = seqfeat.Table(ROW_NUMBERS[:rows], hash=preset)
    return seqfeat.embed(ids, table, device=device).flatten().to_pylist()


@pytest.mark.parametrize(
    ("type_", "ids", "preset", "wanted"), CASES, ids=[f"{each[0]}-{each[2]}" for each in CASES]
)
def test_recorded_buckets(cli, table, type_, ids, preset, wanted):
    rows = {
        "id": pa.array(ids, type_),
        "ids": pa.array([[each, None, each] for each in ids], pa.list_(pa.type_for_alias(type_))),
    }
    assert dense(cli.output("embed", rows, "-c", "id", *table, preset)["id_emb"])[:, 0].tolist() == wanted
    assert (
        dense(cli.pool(rows, "-c", "ids", *table, preset, "--reduce", "mean")["ids_mean"])[:, 0].tolist()
        == wanted
    )
    assert cli.counts() == (2 * len(ids), 0, 0)


@settings(max_examples=40)
@given(IDS, st.integers(1, ROWS))
def test_as_farmhash(device, ids, rows):
    farmhash = pytest.importorskip("farmhash")
    assert buckets(ids, "tf", device, rows) == [
        farmhash.fingerprint64(str(each)) % rows for each in ids.to_pylist()
    ]


@settings(max_examples=40)
@given(IDS, st.integers(1, ROWS))
def test_as_scikit_learn(device, ids, rows):
    hasher = pytest.importorskip("sklearn.feature_extraction").FeatureHasher(rows, input_type="string")
    wanted = hasher.transform([str(each)] for each in ids.to_pylist()).indices
    assert buckets(ids, "sklearn", device, rows) == wanted.tolist()


@settings(max_examples=40)
@given(INTEGERS, st.integers(1, ROWS))
def test_integers_as_spark_and_mod(device, ids, rows):
    """Spark's hash of an integer is MurmurHash3 of its bytes, with the seed 42."""
    murmur = pytest.importorskip("sklearn.utils").murmurhash3_32
    for dtype, hashed_as in (
        ("i8", "i8"),
        ("u8", "u8"),
        ("u4", "i8"),
        ("i4", "i4"),
        ("u2", "i4"),
        ("i1", "i4"),
    ):
        own = np.int64(ids).astype(dtype)
        wanted = [murmur(each.astype(hashed_as).tobytes(), 42) % rows for each in own]
        assert buckets(pa.array(own), "spark", device, rows) == wanted
        assert buckets(pa.array(own), "mod", device, rows) == [each % rows for each in own.tolist()]


def test_padding_is_tested_before_hashing(cli, table):
    out = cli.pool(
        {"ids": [[5, 5 + ROWS, -1], [5]]}, "-c", "ids", *table, "mod", "--padding-idx", 5, "--count"
    )
    assert out.to_pydict() == {"ids_sum": [[5 + ROWS - 1], [0]], "ids_count": [2, 0]}


def test_histories_hash_entries_and_targets_each_by_its_own_type(on_device):
    (_, ids, _, narrow), (_, _, _, wide) = (
        each for each in CASES if each[2] == "spark" and each[0] != "string"
    )
    assert ids[:2] == [0, -1]  # in both
    np.save("table.npy", np.random.default_rng(0).standard_normal((ROWS, 2), np.float32))
    rows = {"user": [1], "time": [9], "item": [0]}
    log = save("log.parquet", {"user": [1, 1], "time": [1, 2], "item": pa.array(ids[:2], pa.int32())})
    flags = ("--events", log, "--by", "user", "--time", "time", "--target", "item", "--reduce", "sum,sim_max")
    out = on_device.pool(rows, "-c", "item", "--table", "table.npy", "--hash", "spark", *flags)
    x, target = np.load("table.npy")[narrow[:2]], np.load("table.npy")[wide[0]]
    np.testing.assert_allclose(dense(out["item_sum"])[0], x.sum(0), 1e-6)
    assert out["item_sim_max"][0].as_py() == pytest.approx(
        max(x @ target / np.linalg.norm(x, axis=1) / np.linalg.norm(target)), abs=1e-6
    )


def test_gradients_and_propagated_tables(on_device):
    np.save("table.npy", np.float32([[1], [2], [3]]))
    rows = {"id": [4, 7, -3], "g": vectors(np.float32([[1], [2], [5]]))}
    out = on_device.output(
        "embed-grad", rows, "-c", "id", "--grad", "g", "--table", "table.npy", "--hash", "mod"
    )
    assert out["grad"].to_pylist() == [[5], [3], [0]]
    table = {
        "path": "table.npy",
        "hash": "mod",
        "padding_idx": 7,
        "graph": {"edges": pa.table({"src": [0, 2], "dst": [1, 1]})},
    }
    job = seqfeat.Job(
        {
            "device": on_device.device,
            "tables": {"t": table},
            "features": [{"op": "embed", "column": "id", "table": "t"}],
        }
    )
    assert job.transform(pa.table(rows))["id_emb"].to_pylist() == [[4], [0], [0]]


@pytest.mark.parametrize(
    ("cell", "flags", "ids"),
    [
        ("007", (), ["007"]),
        ("12.0", (), [12]),
        ('"[3, 4]"', (), [3, 4]),
        ("a|b", ("--list-separator", "|"), ["a", "b"]),
        ("a|b", ("--list-separator", "none"), ["a|b"]),
    ],
)
def test_ids_in_text(on_cpu, table, cell, flags, ids):
    out = on_cpu.pool(write("rows.csv", f"x,id\n1,{cell}\n"), "-c", "id", *table, "spark", *flags)
    assert out["id_sum"].to_pylist() == [[sum(buckets(ids, "spark", "cpu"))]]
    assert ("was hashed as Spark's long" in on_cpu.stderr) == isinstance(ids[0], int)


@pytest.mark.parametrize(
    ("rows", "flags", "status", "cause"),
    [
        ({"id": ["a"]}, "mod", 1, "--hash mod needs integers"),
        ({"id": ["a"]}, "tf --padding-idx 0", 2, "holds strings"),
        ({"id": [1.5]}, "tf", 1, "not a whole number"),
        ({"id": [1]}, "tf --key id", 2, "both say which row"),
        ({"id": [1]}, "tf --start-index 1", 2, "both say which row"),
        (
            b"x,id\n1,a|b\n",
            "tf",
            1,
            "'a|b' would be hashed as one id. If it is a list, pass --list-separator '|'",
        ),
    ],
)
def test_mistakes(on_cpu, table, rows, flags, status, cause):
    assert cause in on_cpu.refuses(status, rows, "-c", "id", *table, *flags.split())


def test_a_table_with_no_rows():
    with pytest.raises(seqfeat.DataError, match="has no rows, so hash has none"):
        seqfeat.Table(ROW_NUMBERS[:0], hash="mod")


def test_a_table_that_was_saved_as_one_row():
    with pytest.warns(seqfeat.SeqfeatWarning, match="transpose it"):
        seqfeat.Table(np.ones((1, 8)), hash="sklearn")
