"""These tests cover the functions and classes that `import seqfeat` offers."""

import inspect
import multiprocessing
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import seqfeat
from seqfeat.bundled import bundled
from seqfeat.options.declare import declared
from seqfeat.options.operations import OPERATIONS
from seqfeat.options.table import TableOptions

SAMPLES = bundled("samples")
A, B, C, ZERO = [1, -2], [3, -6], [5, 8], [0, 0]
VALUES = np.float32([A, B, C])


def test_the_public_names():
    functions = [op.replace("-", "_") for op in OPERATIONS]
    errors = ["DataError", "SeqfeatError", "SeqfeatWarning", "UsageError"]
    assert sorted(seqfeat.__all__) == sorted([*functions, *errors, "Job", "Table", "__version__"])
    assert all(getattr(seqfeat, name).__doc__ for name in seqfeat.__all__)


# These are no flags, or are booleans where the flag names an output.
ONLY_FOR_CALLS = ("device", "offsets", "all_hops", "edge_grad", "sender_output")


@pytest.mark.parametrize(
    ("function", "options"),
    [
        *((getattr(seqfeat, op.replace("-", "_")), each.options_class) for op, each in OPERATIONS.items()),
        (seqfeat.Table.open, TableOptions),
    ],
)
def test_arguments_have_the_flags_names_and_defaults(function, options):
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and name not in ONLY_FOR_CALLS:
            option = (declared(TableOptions) | declared(options))[name]
            assert option.checked(parameter.default) == option.default


# These name files, columns or outputs, where a Python call has arrays and returns its results.
ONLY_FOR_FILES = {
    *("name", "column", "operation", "events", "event_where", "event_header", "last_hop"),
    *("edges", "edge_header", "receiver_key", "grad_file", "grad_key"),
    *("event_delimiter", "event_encoding", "edge_delimiter", "edge_list_separator", "edge_encoding"),
}


@pytest.mark.parametrize("op", OPERATIONS)
def test_every_option_is_an_argument(op):
    arguments = inspect.signature(getattr(seqfeat, op.replace("-", "_"))).parameters
    released_without = {"count"} if op == "graph" else set()
    assert set(declared(OPERATIONS[op].options_class)) - set(arguments) - ONLY_FOR_FILES == released_without


@pytest.fixture(
    params=[
        "numpy",
        pytest.param("numpy on cuda", marks=pytest.mark.gpu),
        pytest.param("cupy", marks=pytest.mark.gpu),
    ]
)
def arrays(request):
    """What makes an argument, what checks a result, and where to run."""
    module = __import__(request.param.split()[0])

    def same(got, expected, dtype="float32"):
        assert (type(got), got.dtype, got.tolist()) == (module.ndarray, dtype, expected)

    return module.asarray, same, {"device": "cuda" if "cuda" in request.param else "auto"}


def test_pool(arrays):
    array, same, on = arrays
    table = array(VALUES)
    same(seqfeat.pool(array([[0, 1], [2, 9]]), table, **on), [[4, -8], C])
    same(seqfeat.pool(array([[A, B]]), reduce="max", **on), [[3, -2]])
    same(seqfeat.pool(array([1.0, 2, 4]), offsets=[0, 2, 2, 3], empty=-1, **on), [3, -1, 4], "float64")
    flat = {"offsets": array([0, 2, 3]), "weights": array([1, 3, 2])}
    results = seqfeat.pool(
        array([0, 1, 2], "int32"), table, reduce=["mean", "last"], count=True, **flat, **on
    )
    assert list(results) == ["mean", "last", "count"]
    same(results["mean"], [[2.5, -5], C])
    same(results["count"], [2, 1], "int64")


def test_embed_and_its_gradient(arrays):
    array, same, on = arrays
    table, ids = (
        seqfeat.Table(array(VALUES), keys=array([70, 50, 60]), padding_idx=60),
        array([[50, 60], [70, 50]]),
    )
    same(seqfeat.embed(ids[0], table, **on), [B, ZERO])
    same(seqfeat.embed(ids, table, **on), [[B, ZERO], [A, B]])
    same(seqfeat.embed(ids, table, last=3, pad=True, **on), [B + ZERO + ZERO, A + B + ZERO])
    same(seqfeat.embed_grad(ids, array([[A, B], [C, A]], "float32"), table, **on), [C, [2, -4], ZERO])
    same(
        seqfeat.embed(ids[0], seqfeat.Table(array([[3.0, 4]]), start_index=50, normalize="l2"), **on),
        [[0.6, 0.8], ZERO],
        "float64",
    )


def test_arith(arrays):
    array, same, on = arrays
    same(seqfeat.arith(array([[A, B]], "float32"), array([[C]], "float16"), "mul", **on), [[[5, -16], B]])
    same(seqfeat.arith(array(VALUES), array(VALUES)[::-1], "add", **on), [[6, 6], [6, -12], [6, 6]])


def test_graph_and_its_gradient(arrays):
    array, same, on = arrays
    x, src, dst = array(VALUES).reshape(3, 2, 1), array([0, 1, 2], "int32"), array([1, 1, 0])
    same(seqfeat.graph(x, src, dst, **on), [[[5], [8]], [[4], [-8]], [[0], [0]]])
    results = seqfeat.graph(array([1, 4, 9]), src, dst, reduce=["mean", "min"], hops=2, **on)
    same(results["mean"], [0, 5, 0], "int64")
    of_x, of_edges = seqfeat.graph_grad(x, src, dst, x, edge_value=array([1, 2, 3]), edge_grad=True, **on)
    same(of_x, [[[3], [-6]], [[6], [-12]], [[3], [-6]]])
    same(of_edges, [15, 45, -11])


@pytest.mark.gpu
def test_cupy_arrays_on_another_stream_and_off_alignment():
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        values = cupy.arange(1 + 4 * 3_000_000, dtype="float32")[1:].reshape(-1, 4)
        assert (seqfeat.pool(values) == values).all()
        assert (seqfeat.embed(cupy.arange(len(values)), values) == values).all()
    with pytest.raises(seqfeat.UsageError, match="are on cuda:0"):
        seqfeat.pool(values, device="cpu")


def test_arrow_in_gives_arrow_out(device):
    table = seqfeat.Table(pa.array([A, B, C], pa.list_(pa.float32())), keys=["a", "b", "c"])
    ids = pa.chunked_array([[["a", None, "b"]], [None, ["c"]]])
    assert seqfeat.pool(ids, table, device=device).to_pylist() == [[4, -8], ZERO, C]
    embedded = seqfeat.embed(ids, table, device=device)
    assert embedded.to_pylist() == [[A, ZERO, B], [], [C]]
    assert seqfeat.arith(embedded, [[A], [], []], "sub", device=device).to_pylist() == [
        [ZERO, ZERO, B],
        [],
        [C],
    ]
    assert seqfeat.embed_grad(ids, embedded, table, device=device).to_pylist() == [A, B, C]
    assert seqfeat.graph(pa.array([A, B]), [0], [1], device=device).to_pylist() == [ZERO, A]
    assert seqfeat.graph(table, ["c"], ["a"], device=device).tolist() == [C, ZERO, ZERO]


def test_ids_that_other_conversions_would_change():
    table = seqfeat.Table(VALUES, keys=[2**64 - 1, 2**53 + 1, 0])
    assert seqfeat.pool([[2**64 - 1, None], [2**53 + 1]], table).to_pylist() == [A, B]
    assert seqfeat.embed(np.ma.array([0, 0], mask=[False, True]), table).to_pylist() == [C, ZERO]


def test_a_table_from_a_file():
    table = seqfeat.Table.open(SAMPLES / "items.parquet", key="item_id")
    assert (len(table), table.width) == (24, 4)
    first = pq.read_table(SAMPLES / "items.parquet").slice(0, 1)
    for each in (table, pickle.loads(pickle.dumps(table))):
        assert seqfeat.embed(first["item_id"], each).to_pylist() == first["vector"].to_pylist()


@pytest.mark.parametrize("dtype", ["float16", np.float16, np.dtype("float16")])
def test_dtype_as_numpy_spells_it(dtype):
    assert seqfeat.arith(VALUES, VALUES, "add", dtype=dtype).dtype == np.float16


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (
            lambda: seqfeat.pool([[0], [7]], VALUES, unknown="error"),
            seqfeat.DataError,
            "'sequences', row 1: id 7",
        ),
        (lambda: seqfeat.Table(pa.table({"a": [1.0]})), seqfeat.DataError, "For a data frame, pass"),
        (
            lambda: seqfeat.pool(np.eye(2, dtype=int), target=[1, 3], reduce=["sum", "matches"]),
            seqfeat.UsageError,
            "is read as vectors",
        ),
        (
            lambda: seqfeat.pool(
                pa.array([[]], pa.list_(pa.float32(), 0)), by=[1], time=[2], event_by=[1], event_time=[1]
            ),
            seqfeat.DataError,
            "holds empty lists",
        ),
        (lambda: seqfeat.pool([[1.0]], cvm_offset=1), seqfeat.UsageError, "^cvm_offset needs cvm"),
        (lambda: seqfeat.pool([[1.0]], reduce="--last"), seqfeat.UsageError, "^reduce '--last' is not"),
        (lambda: seqfeat.embed([0], VALUES, pad=True), seqfeat.UsageError, "^pad needs last"),
        (lambda: seqfeat.pool([[0]], VALUES, reduce="avg"), seqfeat.UsageError, "not a reducer"),
        (lambda: seqfeat.pool(np.ones(3), offsets=[0, 2]), seqfeat.DataError, "rise from 0 to 3"),
        (lambda: seqfeat.pool(np.ones(3), offsets=[0, 2, 1, 3]), seqfeat.DataError, "rise from 0 to 3"),
        (lambda: seqfeat.pool([[0]], "table.npy"), seqfeat.UsageError, "Table.open"),
        (lambda: seqfeat.Table(VALUES, {"a": 2, "b": 0, "c": 1}), seqfeat.UsageError, "not a dict"),
        (lambda: seqfeat.embed("tent", VALUES), seqfeat.UsageError, "not a str"),
        (lambda: seqfeat.Job("job.toml"), seqfeat.UsageError, "from_file"),
        (lambda: seqfeat.pool(7), seqfeat.UsageError, "is not an Arrow, NumPy or CuPy array"),
        (lambda: seqfeat.embed(np.ones(2), VALUES), seqfeat.DataError, "must hold ids"),
        (lambda: seqfeat.embed([0], np.ones((1, 2), int)), seqfeat.DataError, "looked up in floats"),
        (lambda: seqfeat.embed([1], seqfeat.Table(VALUES, [1, 2, 1])), seqfeat.DataError, "row 2: key 1"),
        (lambda: seqfeat.Table(VALUES, [1, 2]), seqfeat.DataError, "3 vectors and 2 keys"),
        (lambda: seqfeat.arith(VALUES, VALUES[:2], "add"), seqfeat.DataError, "x has 3, y has 2"),
        (lambda: seqfeat.arith(VALUES, VALUES[:, :1], "add"), seqfeat.DataError, "a vector has 1 values"),
        (
            lambda: seqfeat.embed_grad(np.arange(2), np.ones((2, 4)), VALUES),
            seqfeat.DataError,
            "has 4 values",
        ),
        (
            lambda: seqfeat.graph(VALUES, [0, 1], [1, 3]),
            seqfeat.DataError,
            "'dst', row 1: node 3 is not in x",
        ),
        (lambda: seqfeat.graph(VALUES, [0, 1], [1]), seqfeat.DataError, "equally long"),
        (lambda: seqfeat.graph_grad(VALUES, [0], [1], VALUES[:2]), seqfeat.DataError, "has 2 rows"),
    ],
)
def test_errors(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_a_warning_points_at_the_caller():
    with pytest.warns(seqfeat.SeqfeatWarning, match="most ids") as caught:
        seqfeat.pool([[7, 8, 0]], VALUES)
    assert caught[0].filename == __file__


class TestJob:
    @pytest.fixture
    def job(self, on_cpu, device):
        return seqfeat.Job.from_file(SAMPLES / "job.toml", {"output": Path("out.parquet"), "device": device})

    @pytest.fixture
    def written(self, job):
        assert job.run().rows == 200
        return pq.read_table("out.parquet")

    def test_transform_gives_what_run_writes(self, job, written):
        rows = pq.read_table(SAMPLES / "visits.parquet")
        assert job.transform(rows) == written
        for size in (0, 1, 150):
            batch = job.transform(rows.to_batches()[0].slice(3, size))
            assert isinstance(batch, pa.RecordBatch)
            assert pa.table(batch) == written.slice(3, size)

    @pytest.mark.parametrize("library", ["pandas", "polars"])
    def test_frames(self, job, written, library):
        assert job.transform(pytest.importorskip(library).read_parquet(SAMPLES / "visits.parquet")) == written

    def test_lists(self, job, written):
        out = job.transform(pq.read_table(SAMPLES / "visits.parquet"), lists=True)
        assert out.schema.types == [pa.int64(), *[pa.list_(pa.float32())] * 3]
        assert out.to_pydict() == written.to_pydict()

    def test_it_pickles_without_its_tables(self, job, written, monkeypatch):
        rows, size = pq.read_table(SAMPLES / "visits.parquet"), len(pickle.dumps(job))
        job.transform(rows)
        assert len(pickle.dumps(job)) == size
        monkeypatch.chdir("/")
        with multiprocessing.get_context("spawn").Pool(1) as other_process:
            assert other_process.apply(job.transform, [rows]).to_pydict() == written.to_pydict()

    def test_tables_are_read_once(self, on_cpu, device):
        np.save("table.npy", VALUES)
        job = seqfeat.Job(
            {"device": device, "features": [{"op": "pool", "column": "ids", "table": "table.npy"}]}
        )
        assert job.transform(pa.table({"ids": [[0, 1]]})).to_pydict() == {"ids_sum": [[4, -8]]}
        Path("table.npy").unlink()
        assert job.transform(pa.table({"ids": [[2]]})).to_pydict() == {"ids_sum": [C]}

    def test_a_pandas_index_is_kept_if_it_has_a_name(self):
        pandas = pytest.importorskip("pandas")
        job = seqfeat.Job({"features": [{"op": "pool", "column": "x"}]})
        for index in (range(101, 104), [5, 3, 9]):
            frame = pandas.DataFrame({"x": [[1.0]] * 3}, index=index)
            assert job.transform(frame).column_names == ["x_sum"]
            assert job.transform(frame.rename_axis("user")).to_pydict() == {
                "user": list(index),
                "x_sum": [1] * 3,
            }
        with pytest.raises(seqfeat.DataError, match="column meta"):
            job.transform(frame.assign(meta=[1, "a", 2]))

    def test_a_bad_row_is_named(self):
        job = seqfeat.Job({"features": [{"op": "pool", "column": "x", "dim": 2}]})
        with pytest.raises(seqfeat.DataError, match="the batch, column 'x', row 1"):
            job.transform(pa.table({"x": [[1.0, 2], [3]]}))
