"""These helpers find test data, and write and compare the files that a test works on."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"


def data_kept_outside(name):
    folder = Path(os.environ.get("SEQFEAT_SHARED", ROOT.parent / "shared")).absolute() / "data" / name
    if not folder.is_dir():
        pytest.skip(f"the repository may not hold data/{name}; point SEQFEAT_SHARED at a copy")
    return folder


def vectors(matrix):
    matrix = np.asarray(matrix)
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def write(name, text):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def save(name, columns, **options):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns)
    if path.suffix == ".arrow":
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, **options)
    else:
        pq.write_table(table, path, **options)
    return path


def corrupt(path):
    """Damages the pages of a Parquet file but not its footer, and returns its original bytes."""
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 4] + b"\xff" * (len(whole) // 4) + whole[len(whole) // 4 * 2 :])
    return whole
