"""These helpers write a small job file and its inputs, and run it with `seqfeat run`."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tests.support.files import save, vectors

A, B, C = [1, -2], [3, -6], [5, 8]
HEAD = """
input = "rows.parquet"
output = "out.parquet"
[tables.items]
path = "items.parquet"
key = "id"
"""
POOL = '[[features]]\nop = "pool"\nname = "taste"\ncolumn = "ids"\ntable = "items"\n'


def save_job_inputs():
    save("job/items.parquet", {"id": [10, 20, 30], "v": vectors(np.float32([A, B, C]))})
    save("job/rows.parquet", {"user": [1, 2], "ids": [[10, 20], [30]], "w": [[1.0, 2.0], [3.0]]})
    save("job/edges.parquet", {"src": [10, 20, 20], "dst": [20, 30, 10]})


def job(*features, head=HEAD):
    """Each feature is TOML text, or keys."""
    sections = [
        each
        if isinstance(each, str)
        else "[[features]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in each.items())
        for each in features
    ]
    Path("job/job.toml").write_text(head + "\n".join(sections))
    return "job/job.toml"


def run(cli, file, *flags):
    cli.ok(file, "--overwrite", *flags, command="run")
    return pq.ParquetFile("job/out.parquet").read().to_pydict()


def refused(cli, status, file, *flags):
    return cli.refuses(status, file, *flags, command="run")
