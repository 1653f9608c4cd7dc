"""These tests cover what is particular to the CUDA back end. Only those marked `gpu` need a GPU."""

import importlib.util
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import seqfeat
from seqfeat.backends import devices
from seqfeat.backends.cuda import page_table, tuning
from seqfeat.backends.launch import Comparison, PoolLaunch
from seqfeat.backends.reduction import MAX_SLOTS, PIECE, Blend, Decay, Reduction, Segments, Term
from seqfeat.bundled import bundled
from seqfeat.data.arrays import BFLOAT16, is_on_host
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import SeqfeatError
from seqfeat.options.pool import REDUCERS
from tests.support.files import save

KERNELS = {"pool_segments", "pool_segments_staged", "pool_pieces", "join_pieces"}
DECAY = Decay(np.array([0]), np.array([0]), np.array([1.0]), 1.0)


@pytest.fixture
def compile_source():
    if not importlib.util.find_spec("cupy") and not os.environ.get("CI"):
        pytest.skip("compiling the kernels needs the cuda12 or cuda13 extra, though no GPU")
    from seqfeat.backends.cuda.compiler import compile_source

    return compile_source


def kernels_in(binary):
    """Returns the whole name of each kernel in a compiled binary, in which each has a section of code."""
    return {name.decode() for name in re.findall(rb"\.text\.(\w+)\0", binary)}


def call(
    reduction, width, dtype=np.float32, lookup="positional", weighted=False, rows=1, length=1, table_rows=64
):
    values, ends = np.zeros((table_rows, width), dtype), np.arange(1, rows + 1) * length
    entries = values if lookup == "direct" else np.zeros(ends[-1], np.int64)
    table = (
        None
        if lookup == "direct"
        else EmbeddingTable("t", values, np.arange(table_rows) if lookup == "keyed" else None)
    )
    weights = np.ones(len(entries), np.float32) if weighted else None
    return PoolLaunch(reduction, [Segments(ends - length, ends, entries, weights)], table)


def with_slot(reduction, dtype, **fields):
    slot = Segments(np.array([0]), np.array([1]), np.array([0]), **fields)
    return PoolLaunch(reduction, [slot], EmbeddingTable("t", np.zeros((1, 6), dtype)))


@pytest.mark.parametrize(
    ("described", "architecture"),
    [
        (call(Reduction(("sum",)), 32), 90),
        (call(Reduction(("sum",), "float16", cvm=True), 11, np.float16, "keyed"), 75),
        (call(Reduction(REDUCERS), 32, BFLOAT16, weighted=True), 80),
        (call(Reduction(REDUCERS, "float16"), 1, np.float64, "direct", weighted=True), 86),
        *((call(Reduction((reducer,), "float64"), 6, lookup="direct"), 90) for reducer in REDUCERS),
        (
            with_slot(
                Reduction(("mean", "max"), "int64", operator="sub"), np.int64, weights=np.ones((1, 6), int)
            ),
            90,
        ),
        (with_slot(Reduction(("sum",), operator="div"), np.float32, weights=np.ones(1, np.float32)), 80),
        (with_slot(Reduction(("sum",), "float64"), np.float16, carried=np.ones((1, 6))), 90),
        (with_slot(Reduction(REDUCERS), np.float32, decay=DECAY), 90),
        *(
            (
                with_slot(
                    Reduction(("mean",), dtype), dtype, blend=Blend(Term(1, 1, np.ones((1, 6), dtype)))
                ),
                90,
            )
            for dtype in ("float32", "float64")
        ),
    ],
)
def test_the_pooling_kernels_compile(compile_source, described, architecture):
    binary = compile_source("pool/pool.cu", tuning.definitions(described), architecture)
    assert binary.startswith(b"\x7fELF")
    assert kernels_in(binary) >= KERNELS


def test_the_other_kernels_compile(compile_source):
    assert {str(path.relative_to(bundled("kernels"))) for path in bundled("kernels").rglob("*.cu")} == {
        "pool/segments.cu",
        "pool/pool.cu",
        "keys/hash.cu",
        "keys/key_index.cu",
        "decode/decompress.cu",
        "decode/expand.cu",
        "decode/write.cu",
        "combine.cu",
        "compare/compare.cu",
        "compare/top.cu",
    }
    assert kernels_in(compile_source("keys/key_index.cu", {}, 90)) >= {"insert_keys", "find_keys"}
    for function in ("mod_uint64", "spark_int", "sklearn_int64", "tf_int64"):
        assert "hash_ids" in kernels_in(compile_source("keys/hash.cu", tuning.hash_definitions(function), 90))
    for architecture in (75, 90):
        for stage in ("decompress", "expand", "write"):
            binary = compile_source(f"decode/{stage}.cu", page_table.definitions(1024), architecture)
            assert f"{stage}_pages" in kernels_in(binary)
        assert kernels_in(compile_source("pool/segments.cu", {}, architecture)) >= {
            "stack_bounds",
            "cut_long_segments",
            "tally",
        }
    for case in [
        "sub float16 float32 float16",
        "div int64 int64 int64",
        "gate float64 float64 float32",
        "log_ratio float32 float32 float16",
        "cosine float16 float64 float16",
    ]:
        assert {"combine", "products"} <= kernels_in(
            compile_source("combine.cu", tuning.combine_definitions(*case.split()), 90)
        )


@pytest.mark.parametrize("values", [None, np.zeros((1, 8), BFLOAT16), np.zeros((1, 3))])
def test_the_comparing_kernel_compiles(compile_source, values):
    slot = Segments(np.array([0]), np.array([1]), np.array([0]), np.ones(1), decay=DECAY)
    comparison = Comparison(slot, np.array([0]), None if values is None else EmbeddingTable("t", values))
    for name in ("compare", "top"):
        assert name in kernels_in(
            compile_source(f"compare/{name}.cu", tuning.comparison_definitions(comparison), 90)
        )


@pytest.mark.parametrize(("layout", "row_bytes"), [("int8", 136), ("int8", 19), ("int4", 36), ("int2", 6)])
def test_the_kernels_compile_for_packed_rows(compile_source, layout, row_bytes):
    table = EmbeddingTable("t", np.zeros((1, row_bytes), np.uint8), quantized=layout)
    slot = Segments(np.array([0]), np.array([1]), np.array([0]))
    pooling = tuning.definitions(PoolLaunch(Reduction(("sum",)), [slot], table))
    assert kernels_in(compile_source("pool/pool.cu", pooling, 90)) >= KERNELS
    comparing = tuning.comparison_definitions(Comparison(slot, np.array([0]), table))
    assert "top" in kernels_in(compile_source("compare/top.cu", comparing, 90))


def test_a_gpu_newer_than_nvrtc_gets_ptx(compile_source):
    assert b".entry insert_keys" in compile_source("keys/key_index.cu", {}, 990)


def test_records_that_differ_from_the_launchers_do_not_compile(compile_source):
    definitions = tuning.definitions(call(Reduction(("sum",)), 32)) | {"SLOT_BYTES": 8}
    with pytest.raises(SeqfeatError, match="records differ"):
        compile_source("pool/pool.cu", definitions, 90)


@pytest.mark.parametrize(
    ("width", "dtype", "first_column", "pack"),
    [
        (32, "f4", 0, 4),
        (32, "f2", 0, 8),
        (32, "f8", 0, 2),
        (10, "f4", 0, 2),
        (11, "f4", 0, 1),
        (34, "f4", 2, 2),
    ],
)
def test_loads_are_as_wide_as_alignment_allows(width, dtype, first_column, pack):
    assert tuning.shape_of(call(Reduction(("sum",), first_column=first_column), width, dtype)).pack == pack


def test_only_a_tiny_table_that_is_read_often_is_staged():
    def is_staged(**shape):
        return tuning.is_worth_staging(
            call(Reduction(("sum",)), 16, **shape), shape["rows"] * shape["length"]
        )

    assert is_staged(rows=100_000, length=20)
    assert not is_staged(rows=2, length=20)
    assert not is_staged(rows=100_000, length=20, table_rows=10_000)


@pytest.mark.gpu
def test_long_segments_are_cut_from_their_own_start():
    from seqfeat.backends.cuda.segments import DeviceSegments

    slot = Segments(np.array([0, 7]), np.array([PIECE, 2 * PIECE + 10]), np.zeros((1000, 1), np.float32))
    gpu, launch = devices.start_cuda("cuda"), PoolLaunch(Reduction(("sum",)), [slot, slot], None)
    with gpu.active():
        cut = DeviceSegments(
            gpu, launch, gpu.upload([slot.starts, slot.ends] * 2), launch.slot_records(id, 0)
        )
        segments, pieces = cut.long_segments.tolist(), cut.pieces.tolist()
    one_slot = [[7, PIECE], [7 + PIECE, PIECE], [7 + 2 * PIECE, 3]]
    assert {segment: pieces[first : first + count] for segment, first, count in segments} == {
        segment: [[segment, *piece] for piece in one_slot] for segment in (1, 3)
    }
    assert (len(segments), len(pieces), cut.max_pieces, cut.entry_count) == (2, 6, 3, 6 * PIECE + 6)


@pytest.mark.gpu
@pytest.mark.parametrize(("width", "dtype"), [(16, "f4"), (11, "f2"), (600, "f2")])
def test_shared_memory_gives_the_same_bits(monkeypatch, width, dtype):
    rng = np.random.default_rng(0)
    table = EmbeddingTable("table", rng.standard_normal((6, width)).astype(dtype))
    lengths = rng.integers(0, 60, 6000 if width > 100 else 200_000)
    ends = np.cumsum(lengths)
    slot = Segments(
        ends - lengths, ends, rng.integers(0, 7, ends[-1]), rng.standard_normal(ends[-1], np.float32)
    )
    reduction, pooler = Reduction(("mean", "max", "std")), devices.start_cuda("cuda").pooler(table)
    assert tuning.is_worth_staging(PoolLaunch(reduction, [slot], table), ends[-1])

    staged = pooler.pool(reduction, [slot])
    monkeypatch.setattr(tuning, "STAGED_BYTES", 0)
    plain = pooler.pool(reduction, [slot])

    for reducer in reduction.reducers:
        assert staged.results[reducer].get().tobytes() == plain.results[reducer].get().tobytes()


@pytest.mark.gpu
def test_embed_stages_a_tiny_table(on_cpu, monkeypatch):
    staged = []
    monkeypatch.setattr(tuning, "rows_per_block", recording(tuning.rows_per_block, staged))
    values, ids = np.random.default_rng(0).random((64, 16), np.float32), np.arange(50_000) % 64
    assert seqfeat.embed(ids, values, device="cuda").tobytes() == values[ids].tobytes()
    assert staged[-1][1] is True


def recording(function, calls):
    return lambda *arguments, **named: calls.append(arguments) or function(*arguments, **named)


@pytest.fixture
def downloads(monkeypatch):
    """Returns a function that lists the shapes of the arrays of one kind that have left the GPU."""
    from seqfeat.backends.cuda.device import CudaDevice
    from seqfeat.backends.cuda.stream import ChunkStream

    together, apart = [], []
    monkeypatch.setattr(ChunkStream, "download", recording(ChunkStream.download, together))
    monkeypatch.setattr(CudaDevice, "_copy_to_host", recording(CudaDevice._copy_to_host, apart))

    def shapes(kind="f"):
        arrays = [array for _, arrays in together for array in arrays] + [array for _, array in apart]
        return [array.shape for array in arrays if array.dtype.kind == kind and not is_on_host(array)]

    return shapes


@pytest.mark.gpu
def test_only_what_is_written_leaves_the_gpu(on_cpu, downloads):
    on_cpu.ok(bundled("samples") / "job.toml", "-o", "job.parquet", "--device", "cuda", command="run")
    assert downloads() == [(200, 4)] * 3


@pytest.mark.gpu
def test_only_the_totals_of_the_counts_leave_the_gpu(on_cpu, downloads):
    np.save("table.npy", np.ones((3, 2), np.float32))
    on_cpu.device = "cuda"
    on_cpu.pool({"x": [[0, 9], [], [1] * 300] * 100}, "-c", "x", "--table", "table.npy")
    assert on_cpu.counts() == (30_200, 100, 100)
    assert (downloads(), downloads("i")) == ([(300, 2)], [(5,), (1, 4)])


@pytest.mark.gpu
def test_chunks_that_run_at_once_have_streams_of_their_own():
    import cupy

    def stream_in_use(_):
        with backend.active():
            outer = cupy.cuda.get_current_stream().ptr
            all_active.wait()
            with backend.active():
                return outer, cupy.cuda.get_current_stream().ptr

    backend, all_active = devices.start_cuda("cuda"), threading.Barrier(12)
    with ThreadPoolExecutor(12) as threads:
        outer, inner = zip(*threads.map(stream_in_use, range(12)), strict=True)
    assert (len(set(outer) - {0}), inner) == (12, outer)


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [0, 7, 100_000])
def test_arrays_of_any_layout_travel_together(rows):
    backend, rng = devices.start_cuda("cuda"), np.random.default_rng(0)
    matrix = rng.random((3, rows, 5)).astype(np.float16)
    arrays = [matrix, rng.random(rows) < 0.5, np.arange(2 * rows)[::2], np.zeros((0, 4))]
    with backend.active():
        there = backend.upload(arrays)
        back = backend.download(
            [*there[1:], there[0][2], there[0][0], there[0][1], there[0][2, :, 1], matrix]
        )
    expected = [*arrays[1:], matrix[2], matrix[0], matrix[1], matrix[2, :, 1], matrix]
    assert [(a.dtype, a.shape, a.tobytes()) for a in back] == [
        (a.dtype, a.shape, a.tobytes()) for a in expected
    ]


@pytest.mark.gpu
def test_transform_returns_no_pinned_memory():
    from cupy.cuda import runtime

    job = seqfeat.Job({"device": "cuda", "features": [{"op": "pool", "column": "x"}]})
    (sums,) = job.transform(pa.table({"x": [[[1.0] * 8]] * 50_000}))["x_sum"].chunks
    assert sums.values.to_numpy().tolist() == [1.0] * 400_000
    assert runtime.pointerGetAttributes(sums.values.buffers()[1].address).type != runtime.memoryTypeHost


@pytest.mark.gpu
def test_events_go_to_the_gpu_once(on_cpu, monkeypatch):
    from seqfeat.backends.cuda.stream import ChunkStream

    sent, count = [], 12_345
    monkeypatch.setattr(ChunkStream, "send", recording(ChunkStream.send, sent))
    events = save("events.parquet", {"u": np.arange(count) % 7, "t": np.arange(count), "x": np.ones(count)})
    on_cpu.device = "cuda"
    flags = (
        "--events",
        events,
        "--by",
        "u",
        "--time",
        "t",
        "-c",
        "x",
        "--half-life",
        "9s",
        "--time-unit",
        "s",
    )
    on_cpu.pool({"u": [1] * 999, "t": range(999)}, *flags, "--last", 20, "--memory", "16KB")
    from_host = [array for _, arrays, *_ in sent for array in arrays]
    assert len(from_host) > 50
    assert sum(array.nbytes == 8 * count for array in from_host) == 2  # the values and their times


@pytest.mark.gpu
def test_hops_stay_on_the_gpu(downloads):
    options = {"edge_value": [1.0, 2.0], "norm": "sym", "self_loops": True, "hops": 3, "device": "cuda"}
    seqfeat.graph(np.ones((3, 2), np.float32), [0, 1], [1, 2], **options)
    assert downloads() == [(3, 2)]


@pytest.mark.gpu
@pytest.mark.parametrize("rows", [700_001, 1_100_001], ids=["one copier", "many copiers"])
def test_arrays_larger_than_the_pinned_buffers(rows):
    values = np.random.default_rng(0).random((rows, 33), np.float32)
    assert seqfeat.pool(values, device="cuda").tobytes() == values.tobytes()
    assert seqfeat.arith(values, values, "add", device="cuda").tobytes() == (values + values).tobytes()


@pytest.mark.gpu
def test_a_gpu_that_is_not_there(on_cpu):
    assert "visible GPU" in on_cpu.refuses(1, {"x": [[1.0]]}, "-c", "x", "--device", "cuda:99")


@pytest.mark.gpu
def test_auto_takes_the_gpu_only_for_a_large_job(on_cpu, monkeypatch):
    np.save("table.npy", np.ones((2, 2), np.float32))
    arguments = ({"x": [[1, 0]]}, "-c", "x", "--table", "table.npy", "--device", "auto")
    on_cpu.pool(*arguments)
    assert on_cpu.report["device"] == "cpu"

    monkeypatch.setattr(devices, "GPU_WORTHY_VALUES_PER_THREAD", 1e-3)
    on_cpu.device = "cuda"
    assert on_cpu.pool(*arguments)["x_sum"].to_pylist() == [[2, 2]]
    assert on_cpu.report["device"] == "cuda:0"


@pytest.mark.gpu
def test_doctor_tries_the_gpu(on_cpu):
    assert on_cpu.run("doctor") == 0
    assert any(line.startswith("cuda:0") and line.endswith("works") for line in on_cpu.stdout.splitlines())


@pytest.mark.gpu
@pytest.mark.parametrize("command", ["pool", "embed"])
def test_more_slots_than_a_grid_has(on_cpu, command):
    slots = MAX_SLOTS + 2
    np.save("table.npy", np.arange(slots, dtype=np.float32)[:, None])
    save("rows.arrow", {f"slot_{slot}": pa.array([slot], pa.int64()) for slot in range(slots)})
    flags = ("-o", "out.npy", "-c", "slot_*", "--table", "table.npy", "--device", "cuda")
    assert on_cpu.run(command, "rows.arrow", *flags) == 0, on_cpu.stderr
    assert np.load("out.npy").tolist() == [list(range(slots))]


CALLER_WITH_QUEUED_WORK = """
import contextlib, sys
import cupy, numpy as np, seqfeat

spin = cupy.RawKernel(
    'extern "C" __global__ void spin() { for (long long t = clock64(); clock64() - t < 200000000;); }', "spin"
)
ids, offsets = np.zeros(1000, np.int64), np.arange(1001)
with cupy.cuda.Stream(non_blocking=True) if sys.argv[1] == "own" else contextlib.nullcontext():
    table = cupy.zeros((1, 64), np.float32)
    for value in range(1, 4):
        spin((1,), (1,), ())
        table.fill(value)  # which is still queued during the call
        result = seqfeat.pool(cupy.asarray(ids), table, offsets=offsets)
        spin((1,), (1,), ())
        copy = result.copy()  # which is still queued when the next call could reuse the result's memory
        del result
        seqfeat.pool(ids, np.full((1, 64), -1, np.float32), offsets=offsets, device="cuda")
        assert (copy == value).all()
"""


@pytest.mark.gpu
@pytest.mark.parametrize(("stream", "is_per_thread"), [("default", "0"), ("default", "1"), ("own", "0")])
def test_a_callers_queued_work_keeps_its_order_on_any_stream(stream, is_per_thread):
    variables = os.environ | {"CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": is_per_thread}
    subprocess.run([sys.executable, "-c", CALLER_WITH_QUEUED_WORK, stream], env=variables, check=True)


def test_a_gpu_that_is_too_old_for_the_compiler(compile_source):
    with pytest.raises(SeqfeatError, match=r"as old as this one \(sm_20\)"):
        compile_source("combine.cu", {}, 20)
