"""The command line reproduces results that were recorded from PaddlePaddle."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.files import DATA, save, vectors
from tests.support.reference import dense

FOLDER = DATA / "paddle"
SEQUENCE_POOL = ["average", "first", "last", "max_all_negative", "sqrt", "sum"]
SEQPOOL_CVM = ["no_cvm", "pad_value", "use_cvm"]


def named(*prefixes):
    return sorted(path.stem for path in FOLDER.glob("*.json") if path.stem.startswith(prefixes))


EMBEDDING, SEND_RECV, ARITHMETIC = named("embedding", "c_embedding"), named("send_"), named("sequence_arith")


def load(name):
    case = json.loads((FOLDER / f"{name}.json").read_text())
    return case["params"], case["inputs"], case["expected"]


def check(column, expected, dtype):
    tolerance = {"float32": 1e-5, "float64": 1e-12}.get(dtype, 0)
    assert dense(column).dtype == dtype
    np.testing.assert_allclose(dense(column), expected, rtol=tolerance, atol=tolerance)


def slots_as(form, slots, params):
    """The columns and the flags that give seqfeat these sequences of vectors."""
    number = pa.type_for_alias(params["dtype"])
    if form == "vectors":
        return [pa.array(slot, pa.list_(pa.list_(number))) for slot in slots], []
    if form == "end to end":
        flat = [[[x for vector in row for x in vector] for row in slot] for slot in slots]
        return [pa.array(slot, pa.list_(number)) for slot in flat], ["--dim", params["width"]]
    vectors = [vector for slot in slots for row in slot for vector in row]
    np.save("table.npy", np.array(vectors, params["dtype"]))
    ids = iter(range(len(vectors)))
    return [[[next(ids) for _ in row] for row in slot] for slot in slots], ["--table", "table.npy"]


@pytest.mark.parametrize("form", ["vectors", "end to end", "ids"])
@pytest.mark.parametrize("name", SEQUENCE_POOL)
def test_sequence_pool(cli, name, form):
    params, inputs, expected = load(f"sequence_pool_{name}")
    (column,), flags = slots_as(form, [inputs["x"]], params)
    reducer = params["pool_type"].replace("average", "mean")
    out = cli.pool({"x": column}, "-c", "x", "--reduce", reducer, "--empty", params["pad_value"], *flags)
    check(out[f"x_{reducer}"], expected["out"], params["dtype"])


@pytest.mark.parametrize("form", ["vectors", "end to end", "ids"])
@pytest.mark.parametrize("name", SEQPOOL_CVM)
def test_seqpool_cvm(cli, name, form):
    params, inputs, expected = load(f"seqpool_cvm_{name}")
    columns, flags = slots_as(form, inputs["slots"], params)
    flags += ["--cvm", "keep" if params["use_cvm"] else "drop", "--cvm-offset", params["cvm_offset"]]
    rows = {f"slot_{index}": column for index, column in enumerate(columns)}
    out = cli.pool(rows, "-c", "slot_*", "--pad-value", params["pad_value"], *flags)
    for column, wanted in zip(out.columns, expected["outs"], strict=True):
        check(column, wanted, params["dtype"])


def test_cvm(cli):
    params, inputs, expected = load("cvm_use_cvm")
    out = cli.pool({"x": pa.array(inputs["x"], pa.list_(pa.float64(), 3))}, "-c", "x", "--cvm", "keep")
    check(out["x_sum"], expected["out"], params["dtype"])


def test_every_case_is_used():
    used = [*SEQUENCE_POOL, *SEQPOOL_CVM, "cvm", *EMBEDDING, *SEND_RECV, *ARITHMETIC]
    assert len(used) == len(named("")) == 30


@pytest.mark.parametrize("name", EMBEDDING)
def test_embedding(cli, name):
    params, inputs, expected = load(name)
    dtype = params["dtype"]
    np.save("table.npy", np.array(inputs["table"], dtype))
    rows = {"ids": pa.array(inputs["ids"], params["index_dtype"])}
    rule = "start_index" if "start_index" in params else "padding_idx"
    flags = ("-c", "ids", "--table", "table.npy", "--" + rule.replace("_", "-"), params[rule])

    out = dense(cli.output("embed", rows, *flags, "--dtype", dtype)["ids_emb"])
    assert out.tobytes() == np.array(expected["out"], dtype).tobytes()

    if "table_grad" in expected:
        rows["g"] = vectors(np.array(inputs["out_grad"], dtype))
        check(cli.output("embed-grad", rows, *flags, "--grad", "g")["grad"], expected["table_grad"], dtype)


@pytest.mark.parametrize("name", SEND_RECV)
def test_send_and_receive(cli, name):
    params, inputs, expected = load(name)
    dtype, reducer = params["dtype"], params["reduce_op"]
    nodes = {"x": vectors(np.array(inputs["x"], dtype))}
    edges = {end: pa.array(inputs[end], params["index_dtype"]) for end in ("src", "dst")}
    flags = ["--vector", "x", "--edges", "edges.parquet", "--reduce", reducer]
    if "y" in inputs:
        edges["y"] = vectors(np.array(inputs["y"], dtype))
        flags += ["--edge-value", "y", "--edge-op", params["message_op"]]
    save("edges.parquet", edges)
    grad = vectors(np.array(inputs["out_grad"], dtype))
    if params.get("out_size"):
        flags += ["--out-size", params["out_size"]]
        grad_flags = ["--grad-file", save("grad.parquet", {"g": grad})]
    else:
        nodes["g"], grad_flags = grad, ["--grad", "g"]

    check(cli.output("graph", nodes, *flags)[f"x_{reducer}_hop1"], expected["out"], dtype)

    grad_flags += ["--edge-grad", "y_grad.parquet"] if "y" in inputs else []
    check(cli.output("graph-grad", nodes, *flags, *grad_flags)["x_grad"], expected["x_grad"], dtype)
    if "y" in inputs:
        check(pq.ParquetFile("y_grad.parquet").read()["grad"], expected["y_grad"], dtype)


@pytest.mark.parametrize("form", ["vectors", "end to end"])
@pytest.mark.parametrize("name", ARITHMETIC)
def test_sequence_arithmetic(cli, name, form):
    params, inputs, expected = load(name)
    (x, y, wanted), flags = slots_as(form, [inputs["x"], inputs["y"], expected["out"]], params)
    op = params["op_name"].replace("sum", "add")
    out = cli.output("arith", {"x": x, "y": y}, "--x", "x", "--y", "y", "--op", op, *flags)
    assert out[f"x_{op}_y"].to_pylist() == wanted.to_pylist()
