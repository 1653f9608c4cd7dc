"""A job gives the same bits on a GPU that is too small for it."""

import contextlib
import gc
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from seqfeat.backends import devices
from seqfeat.backends.base import Backend, Gpu
from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.cpu.reduce import CpuPooler
from seqfeat.backends.offload import OffloadPooler
from seqfeat.errors import GpuMemoryError
from tests.support.files import save, vectors, write
from tests.support.separate_memory import SeparateMemory

BUDGET = 4 << 20
WIDTH = 64
NODES = 4 * BUDGET // (WIDTH * 4)


class SmallGpu(CpuBackend, Gpu):
    """Stands in for a GPU: it counts the tables that it holds, and what one call takes."""

    device = "cuda:0"
    alone = property(lambda self: self)

    def __init__(self, name, budget):
        super().__init__()
        self.budget, self.tables = budget or 1 << 40, weakref.WeakSet()
        self.xp = SimpleNamespace(**vars(np) | {"zeros": self.zeros})

    def empty(self, shape, dtype):
        self.claim((array := super().empty(shape, dtype)).nbytes)
        return array

    def zeros(self, *arguments):
        self.claim((array := np.zeros(*arguments)).nbytes)
        return array

    def wait(self):
        """Has nothing to wait for."""

    def free_bytes(self):
        return self.budget - sum(pooler.table_bytes for pooler in list(self.tables))

    def free_memory(self):
        gc.collect()

    def claim(self, size):
        if size > self.free_bytes():
            self.free_memory()  # as CuPy does before it gives up
        if size > self.free_bytes():
            raise GpuMemoryError("out of memory. Raise --gpu-memory.")

    def pooler(self, table):
        return SmallPooler(self, table)

    def combine(self, operator, left, right, result_type):
        self.claim(left.values.nbytes + right.values.nbytes)
        return super().combine(operator, left, right, result_type)


class SmallPooler(CpuPooler):
    def __init__(self, gpu, table):
        self.gpu, self.table_bytes = gpu, table.values.nbytes if table else 0
        gpu.claim(self.table_bytes)
        super().__init__(table, 1)
        gpu.tables.add(self)

    def pool(self, reduction, slots):
        pooled = super().pool(reduction, slots)
        self.gpu.claim(
            sum(each.nbytes for each in (*pooled.results.values(), *(own.entries for own in slots)))
        )
        return pooled


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def on_gpu(request, on_cpu, monkeypatch):
    if request.param == "stand-in":
        monkeypatch.setattr(devices, "require_cuda", SmallGpu)
    on_cpu.device = "cuda"
    return on_cpu


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The tables are four times the budget. Some rows are longer than a piece, and some ids unknown."""
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    table = rng.standard_normal((NODES, WIDTH), np.float32)
    table[:, :2] = np.abs(table[:, :2])
    np.save(folder / "table.npy", table)
    trailers = rng.random((4 * NODES, 2), np.float32).view(np.uint8)
    np.save(
        folder / "packed.npy",
        np.hstack([rng.integers(256, size=(4 * NODES, WIDTH), dtype=np.uint8), trailers]),
    )
    np.save(folder / "upstream.npy", rng.standard_normal((NODES, WIDTH), np.float32))
    save(folder / "keyed.parquet", {"key": rng.permutation(NODES), "vector": vectors(table)})
    offsets = np.concatenate([[0], np.cumsum(rng.choice([0, 1, 9, 700], 3000, p=[0.1, 0.2, 0.69, 0.01]))])

    def lists(values):
        return pa.LargeListArray.from_arrays(offsets, values)

    rows = {
        "ids": lists(rng.integers(NODES + 99, size=offsets[-1])),
        "weights": lists(rng.random(offsets[-1], np.float32)),
        "upstream": vectors(rng.standard_normal((3000, WIDTH), np.float32)),
        "per_id": lists(vectors(rng.standard_normal((offsets[-1], WIDTH), np.float32))),
        "user": rng.integers(50, size=3000),
        "item": rng.integers(NODES + 99, size=3000),
        "time": pa.array(rng.integers(10**6, size=3000), pa.timestamp("s")),
    }
    save(folder / "rows.parquet", rows)
    senders, receivers = rng.integers(NODES, size=300_000), (NODES * rng.random(300_000) ** 4).astype(int)
    save(folder / "edges.parquet", {"src": senders, "dst": receivers, "w": rng.random(300_000, np.float32)})
    return folder


POOL = "pool rows.parquet -c ids --table table.npy"
EVENTS = "pool rows.parquet -c item --table table.npy --events rows.parquet --by user --time time"
JOBS = [
    f"{POOL} --reduce sum,mean,max,min,first,last --count --padding-idx 7",
    f"{POOL} --weights weights --last 300 --reduce mean --dtype float16",
    f"{POOL} --cvm keep",
    f"{POOL} --cvm drop",
    f"{POOL} --cvm show --hash spark --cvm-filter 0.2,1,0.5 --cvm-quantize 16 --empty 3 --dtype float64",
    "pool rows.parquet -c ids --table packed.npy --quantized int8 --target item --reduce sum,sim_max",
    "pool rows.parquet -c ids --table packed.npy --quantized int8 --cvm drop",
    f"{POOL} --target item --reduce mean,sim_max,sim_mean",
    "pool rows.parquet -c ids --table keyed.parquet --key key",
    f"{EVENTS} --half-life 1d --target item --reduce sum,mean,sim_max",
    "embed rows.parquet -c ids --table table.npy --last 20",
    "embed-grad rows.parquet -c ids --table table.npy --grad per_id",
    "graph table.npy --edges edges.parquet --reduce mean --hops 2",
    "graph table.npy --edges edges.parquet --edge-value w --reduce sum,max",
    "graph-grad table.npy --edges edges.parquet --edge-value w --grad-file upstream.npy",
    "graph table.npy --edges edges.parquet --norm row --hops 2 --teleport 0.1 --combine 1,2,3",
    "graph-grad table.npy --edges edges.parquet --norm sym --hops 2 --teleport 0.1 --grad-file upstream.npy",
    "graph keyed.parquet --key key --seed-where key<999 --edges edges.parquet --edge-where w<0.5 "
    "--undirected --receivers upstream.npy --receiver-vector * --norm sym --hops 2 --combine mean",
    "run over_result.toml",
    "run job.toml",
]
OVER_RESULT = """input = "keyed.parquet"
[[features]]
op = "arith"
x = "vector"
scalar = 3
operation = "div"
[[features]]
op = "graph"
key = "key"
vector = "vector_div"
normalize = "l2"
edges = "edges.parquet"
name = "near"
[[features]]
op = "arith"
x = "near"
y = "vector"
operation = "cosine"
broadcast = true
"""
CHAINED = """version = 1
input = "rows.parquet"
[tables.near]
path = "table.npy"
graph = { edges = "edges.parquet", reduce = "mean" }
[[features]]
op = "pool"
column = "ids"
table = "near"
[[features]]
op = "arith"
x = "ids_sum"
y = "upstream"
operation = "mul"
name = "product"
"""


def output(cli, data, job, *flags):
    for file in data.iterdir():
        with contextlib.suppress(FileExistsError):
            Path(file.name).symlink_to(file)
    write("job.toml", CHAINED)
    write("over_result.toml", OVER_RESULT)
    command, rows, *words = job.split()
    return cli.output(command, rows, *words, *flags), cli.report


@pytest.mark.parametrize("job", JOBS)
def test_a_table_of_four_times_the_budget(on_gpu, data, job):
    expected, unlimited = output(on_gpu, data, job)
    found, limited = output(on_gpu, data, job, "--gpu-memory", BUDGET)
    assert found.equals(expected)
    assert limited["features"] == unlimited["features"]
    assert (limited["served_from_host"], "served_from_host" in unlimited) == (True, False)


@pytest.mark.parametrize("job", JOBS)
def test_no_array_is_used_where_it_is_not(on_cpu, data, job, monkeypatch):
    expected, report = output(on_cpu, data, job)
    monkeypatch.setattr(devices, "require_cuda", SeparateMemory)
    on_cpu.device = "cuda"
    found, own_report = output(on_cpu, data, job)
    assert (found.equals(expected), own_report["features"]) == (True, report["features"])


def test_ids_offsets_and_counts_never_come_back(on_cpu, data, monkeypatch):
    gpu = SeparateMemory()
    monkeypatch.setattr(devices, "require_cuda", lambda *_: gpu)
    on_cpu.device = "cuda"
    output(on_cpu, data, "run job.toml")
    assert [array.shape for array in gpu.downloads] == [(3000, WIDTH)] * 2  # the sums and the product
    assert sum(array.shape == (3001,) for array in gpu.uploads) == 2  # the offsets of the two stored columns


def test_running_out_of_memory_while_decoding_is_retried(on_cpu, data, decoder, monkeypatch):
    def decode(self, fetched, *rest):
        sizes.append(sum(each.rows for each in fetched))
        if sizes[-1] > 1000:
            raise GpuMemoryError("out of memory.")
        return Backend.decode(self, fetched, *rest)

    sizes, (expected, report) = [], output(on_cpu, data, JOBS[0])
    monkeypatch.setattr(devices, "require_cuda", SeparateMemory)
    monkeypatch.setattr(SeparateMemory, "decode", decode)
    on_cpu.device = "cuda"
    found, own_report = output(on_cpu, data, JOBS[0])
    assert (found.equals(expected), own_report["features"], sizes[:3]) == (
        True,
        report["features"],
        [3000, 1500, 750],
    )


def test_a_graph_goes_through_in_slices_of_columns(on_gpu, data, monkeypatch):
    def recording(self, values, original=OffloadPooler._on_gpu):
        shapes.append(values.shape)
        return original(self, values)

    shapes = []
    monkeypatch.setattr(OffloadPooler, "_on_gpu", recording)
    output(on_gpu, data, "graph table.npy --edges edges.parquet", "--gpu-memory", BUDGET)
    assert ({rows for rows, _ in shapes}, sum(width for _, width in shapes)) == ({NODES}, WIDTH)


@pytest.fixture
def no_chance_collection():
    gc.disable()
    yield
    gc.enable()


def test_tables_that_only_garbage_holds_make_room(on_cpu, data, monkeypatch, no_chance_collection):
    """Compiling a kernel leaves its callers' frames, and so their tables, in a cycle."""

    def in_a_cycle(self, table):
        pooler = SmallPooler(self, table)
        pooler.itself = pooler
        shapes.append(table.values.shape)
        return pooler

    shapes = []
    monkeypatch.setattr(devices, "require_cuda", SmallGpu)
    monkeypatch.setattr(SmallGpu, "pooler", in_a_cycle)
    job = "graph table.npy --edges edges.parquet"
    expected, _ = output(on_cpu, data, job)
    on_cpu.device = "cuda"
    assert output(on_cpu, data, job, "--gpu-memory", BUDGET)[0].equals(expected)
    assert ({rows for rows, _ in shapes}, sum(width for _, width in shapes)) == ({NODES}, WIDTH)


def test_one_list_that_reads_more_than_the_budget(on_gpu, data):
    save("long.parquet", {"ids": [[1], list(range(0, NODES, 2)), []]})
    job = "pool long.parquet -c ids --table table.npy --reduce mean,std"
    assert output(on_gpu, data, job, "--gpu-memory", BUDGET)[0].equals(output(on_gpu, data, job)[0])


def test_chunks_shrink_to_what_the_table_leaves(on_gpu, data):
    job = f"{POOL} --reduce sum,mean,max,min,first,last"
    expected, unlimited = output(on_gpu, data, job)
    found, limited = output(on_gpu, data, job, "--gpu-memory", 5 * BUDGET)
    assert found.nbytes > BUDGET
    assert (found.equals(expected), limited["features"]) == (True, unlimited["features"])
    assert "served_from_host" not in limited


@pytest.fixture
def sparse_table(tmp_path_factory):
    """Makes one of that many rows, which takes no room on the disk, with numbers in the rows given."""
    path = tmp_path_factory.mktemp("sparse") / "table.npy"

    def make(count, rows):
        matrix = np.lib.format.open_memmap(path, "w+", np.float16, (count, WIDTH))
        matrix[rows] = np.arange(len(rows) * WIDTH).reshape(-1, WIDTH)
        return path, matrix[rows].astype(np.float32)

    yield make
    path.unlink()


def test_a_table_of_over_two_billion_values(cli, sparse_table):
    rows = [0, 2**25 - 1, 2**25, 2**25 + 999]
    table, values = sparse_table(2**25 + 1000, rows)
    ids = {"x": [rows, rows[2:] * 300, [5]]}
    out = cli.pool(ids, "-c", "x", "--table", table, "--reduce", "sum,last", "--dtype", "float32")
    assert out["x_sum"].to_pylist() == [
        values.sum(0).tolist(),
        (300 * values[2:].sum(0)).tolist(),
        [0] * WIDTH,
    ]
    assert out["x_last"].to_pylist()[0] == values[-1].tolist()
    assert "served_from_host" not in cli.report


@pytest.mark.gpu
def test_a_table_too_large_for_the_gpu(on_cpu, sparse_table):
    table, values = sparse_table(2**33, [0, 2**33 - 1])
    on_cpu.device = "cuda"
    out = on_cpu.pool({"x": [[0, 2**33 - 1, 5]]}, "-c", "x", "--table", table)
    assert (out["x_sum"].to_pylist(), on_cpu.report["served_from_host"]) == ([values.sum(0).tolist()], True)


def test_a_row_that_no_step_can_hold(on_gpu):
    rows = {"x": [[1.0], np.ones(BUDGET // 4).tolist()]}
    message = on_gpu.refuses(1, rows, "-c", "x", "--gpu-memory", BUDGET)
    assert ("row 1" in message, "--gpu-memory" in message) == (True, True)
