"""This module holds a graph of three nodes, helpers that run `seqfeat graph`, and its hops in SciPy."""

from pathlib import Path

import numpy as np
from scipy import sparse

from tests.support.files import save

X = np.float32([[1, 2], [10, 20], [100, 200]])
SUMS = [[0, 0], [101, 202], [10, 20]]


def adjacency(
    senders, receivers, shape, weights=None, *, undirected=False, dedupe=False, self_loops=False, norm=None
):
    """Returns the float64 matrix S for which a hop of sums is S @ X. It has a row for each receiver."""
    weights = np.ones(len(senders)) if weights is None else np.float64(weights)
    matrix = sparse.csr_array((weights, (np.asarray(receivers), np.asarray(senders))), shape)
    if undirected:
        matrix = matrix + matrix.T - sparse.diags_array(matrix.diagonal())
    if dedupe:
        matrix = (matrix != 0).astype(np.float64)
    if self_loops:
        matrix = matrix + sparse.diags_array(np.float64(matrix.diagonal() == 0))

    def inverse(degrees):
        return sparse.diags_array(np.divide(1, degrees, out=np.zeros(len(degrees)), where=degrees != 0))

    if norm == "sym":
        return inverse(np.sqrt(matrix.sum(1))) @ matrix @ inverse(np.sqrt(matrix.sum(0)))
    return inverse(matrix.sum(1)) @ matrix if norm == "row" else matrix


def hops(matrix, x, count, teleport=0.0):
    """Returns the input and each hop, in float64."""
    found = [np.float64(x)]
    for _ in range(count):
        found.append((1 - teleport) * (matrix @ found[-1]) + teleport * found[0])
    return found


def rows_of(ids, keys):
    """Returns each id's row among the keys, or -1."""
    rows = {key: row for row, key in enumerate(keys.to_pylist())}
    return np.array([rows.get(each, -1) for each in ids.to_pylist()])


def graph(cli, nodes, edges, *flags):
    return cli.output("graph", nodes, "--edges", edge_file(edges), *flags)


def refused(cli, status, nodes, edges, *flags):
    return cli.refuses(status, nodes, "--edges", edge_file(edges), *flags, command="graph")


def edge_file(edges):
    if isinstance(edges, dict):
        return save("edges.parquet", edges)
    if isinstance(edges, str):
        Path("edges.csv").write_bytes(edges.encode())
        return "edges.csv"
    return edges
