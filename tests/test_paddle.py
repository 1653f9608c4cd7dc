"""What PaddlePaddle returned, through the command line."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.reference import dense

FOLDER = Path(__file__).parent / "data" / "paddle"
SEQUENCE_POOL = ["average", "first", "last", "max_all_negative", "sqrt", "sum"]
SEQPOOL_CVM = ["no_cvm", "pad_value", "use_cvm"]


def load(name):
    case = json.loads((FOLDER / f"{name}.json").read_text())
    return case["params"], case["inputs"], case["expected"]


def check(column, expected, dtype):
    tolerance = 1e-5 if dtype == "float32" else 1e-12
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
def test_sequence_pool(seqfeat, name, form):
    params, inputs, expected = load(f"sequence_pool_{name}")
    (column,), flags = slots_as(form, [inputs["x"]], params)
    reducer = params["pool_type"].replace("average", "mean")
    out = seqfeat.pool({"x": column}, "-c", "x", "--reduce", reducer, "--empty", params["pad_value"], *flags)
    check(out[f"x_{reducer}"], expected["out"], params["dtype"])


@pytest.mark.parametrize("form", ["vectors", "end to end", "ids"])
@pytest.mark.parametrize("name", SEQPOOL_CVM)
def test_seqpool_cvm(seqfeat, name, form):
    params, inputs, expected = load(f"seqpool_cvm_{name}")
    columns, flags = slots_as(form, inputs["slots"], params)
    flags += ["--cvm", "keep" if params["use_cvm"] else "drop", "--cvm-offset", params["cvm_offset"]]
    rows = {f"slot_{index}": column for index, column in enumerate(columns)}
    out = seqfeat.pool(rows, "-c", "slot_*", "--pad-value", params["pad_value"], *flags)
    for column, wanted in zip(out.columns, expected["outs"], strict=True):
        check(column, wanted, params["dtype"])


def test_cvm(seqfeat):
    params, inputs, expected = load("cvm_use_cvm")
    out = seqfeat.pool({"x": pa.array(inputs["x"], pa.list_(pa.float64(), 3))}, "-c", "x", "--cvm", "keep")
    check(out["x_sum"], expected["out"], params["dtype"])
