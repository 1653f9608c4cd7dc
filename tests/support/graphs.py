"""This module holds a graph of three nodes, and helpers that run `seqfeat graph`."""

from pathlib import Path

import numpy as np

from tests.support.files import save

X = np.float32([[1, 2], [10, 20], [100, 200]])
SUMS = [[0, 0], [101, 202], [10, 20]]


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
