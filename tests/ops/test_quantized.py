"""Tables that PyTorch has packed give what its own unpacking of them does."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import seqfeat
from tests.support.files import DATA, save, vectors

FILE = DATA / "quantized.npz"
TABLES = dict(np.load(FILE))
NAMES = [name for name in TABLES if "unpacked" not in name]
RNG = np.random.default_rng(0)
IDS = pa.array([RNG.integers(-1, 14, length).tolist() for length in (0, 1, 2, 9, 40, 300, 700)])


def both(name, **options):
    return seqfeat.Table(TABLES[name], quantized=name[:4], **options), seqfeat.Table(
        TABLES[f"{name}_unpacked"], **options
    )


def assert_same(found, wanted):
    assert found.to_pylist() == wanted.to_pylist()


@pytest.mark.parametrize("name", NAMES)
def test_sums(device, name):
    packed, plain = both(name, padding_idx=3, start_index=1)
    assert packed.width == plain.width
    for unknown in ("skip", "zero"):
        assert_same(*(seqfeat.pool(IDS, each, unknown=unknown, device=device) for each in (packed, plain)))


@pytest.mark.parametrize("name", ["int8_11", "int4_6"])
def test_other_reducers_and_lookups(device, name):
    weights = pa.array([np.linspace(-1, 1, len(row), dtype=np.float32) for row in IDS])
    options = {
        "reduce": ["mean", "max", "sim_max"],
        "weights": weights,
        "target": np.arange(len(IDS)) + 2,
        "device": device,
    }
    found, wanted = (seqfeat.pool(IDS, each, **options) for each in both(name))
    for reducer in found:
        assert_same(found[reducer], wanted[reducer])
    assert_same(*(seqfeat.embed(pa.array(range(13)), each, device=device) for each in both(name)))
    found, wanted = (
        seqfeat.history(IDS, each, top=2, target=options["target"], device=device) for each in both(name)
    )
    assert found["history"] == wanted["history"]


@pytest.mark.parametrize("name", ["int8_11", "int2_4"])
def test_long_histories_and_cvm(device, name):
    items, log = (
        IDS.flatten(),
        {"event_by": np.zeros(len(IDS.flatten()), int), "event_time": np.arange(len(IDS.flatten()))},
    )
    found, wanted = (
        seqfeat.pool(items, each, **log, by=[0, 0], time=[9, 999], unknown="zero", device=device)
        for each in both(name)
    )
    assert_same(found, wanted)
    found, wanted = (
        seqfeat.pool(IDS, each, cvm="drop", cvm_filter=(0.2, 1, 0.001), device=device) for each in both(name)
    )
    assert_same(found, wanted)


def test_files_keys_and_pickles(cli):
    name, keys = "int4_6", np.arange(12) * 7
    rows, wanted = {"id": keys}, TABLES[f"{name}_unpacked"].tolist()
    table = save(
        "t.parquet", {"key": keys, "norm": vectors(np.ones((12, 2))), "packed": vectors(TABLES[name])}
    )
    assert (
        cli.output("embed", rows, "-c", "id", "--table", table, "--key", "key", "--quantized", "int4")[
            "id_emb"
        ].to_pylist()
        == wanted
    )
    opened = pickle.loads(pickle.dumps(seqfeat.Table.open(FILE, tensor=name, quantized="int4", hash="mod")))
    assert seqfeat.embed(np.arange(12) + 24, opened, device=cli.device).tolist() == wanted


@pytest.mark.parametrize(
    ("values", "flags", "status", "cause"),
    [
        (
            np.ones((3, 8), np.uint8),
            "--quantized int8",
            1,
            "a row has 8 bytes. Vectors of 8 would take 16 bytes",
        ),
        (
            np.ones((3, 64), np.float32),
            "--quantized int4",
            1,
            "a row has 64 of float32. Vectors of 64 would take 36 bytes",
        ),
        (TABLES["int8_128"], "--quantized int4", 1, "But as --quantized int8 they are vectors of 128."),
        (TABLES["int4_64"], "--quantized int8", 1, "But as --quantized int4 they are vectors of 64"),
        (np.full((3, 16), 255, np.uint8), "--quantized int8", 1, "vectors of 16 would take 24 bytes"),
        (TABLES["int8_11"], "", 1, "for packed bytes --quantized"),
        (TABLES["int8_11"], "--quantized int8 --normalize l2", 2, "stays packed"),
        (TABLES["int8_11"], "--quantized int8 --cvm keep --cvm-quantize 8", 2, "stays packed"),
    ],
)
def test_tables_that_do_not_fit(on_cpu, values, flags, status, cause):
    np.save("t.npy", values)
    assert cause in on_cpu.refuses(status, {"id": [1]}, "-c", "id", "--table", "t.npy", *flags.split())


def test_python_needs_to_be_told():
    with pytest.raises(seqfeat.DataError, match="make a Table with quantized"):
        seqfeat.pool(IDS, seqfeat.Table(TABLES["int8_11"]))
    with pytest.raises(seqfeat.UsageError, match="a graph needs plain vectors"):
        seqfeat.graph(both("int8_11")[0], [0], [1])


@pytest.mark.gpu
def test_scales_are_checked_in_a_table_on_the_gpu():
    import cupy

    rows = np.hstack([np.ones((3000, 4), np.uint8), np.tile(np.float32([2, 1]), (3000, 1)).view(np.uint8)])
    table = seqfeat.Table(cupy.asarray(rows), quantized="int8")
    assert seqfeat.pool(cupy.array([[0, 2999]]), table).tolist() == [[6, 6, 6, 6]]
    rows[8, 4:] = np.float32([-2, 1]).view(np.uint8)
    with pytest.raises(seqfeat.DataError, match="row 8: its scale is negative"):
        seqfeat.Table(cupy.asarray(rows), quantized="int8")
