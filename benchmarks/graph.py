"""Times three hops over a graph as whole processes, against a PyG script that uses sparse CSR."""

import sys
import tempfile
from pathlib import Path

import click

from benchmarks.timing import check_equal, has_gpu, print_table, race
from benchmarks.workloads import EDGES, HOPS, NODES, make_graph


def commands(data: Path, output: Path, gpu: bool) -> dict[str, list[str]]:
    graph = ["seqfeat", "graph", data / "nodes.npy", "-o", output, "--edges", data / "edges", "--quiet"]
    graph += ["--reduce", "mean", "--hops", str(HOPS), "--last-hop"]
    found = {f"seqfeat, {device}": [*graph, "--device", device] for device in ["cuda"] * gpu + ["cpu"]}
    found["PyG"] = ["benchmarks.peers.graph_pyg", data, output]
    return {name: [sys.executable, "-m", *map(str, words)] for name, words in found.items()}


@click.command(help=__doc__)
@click.option("--shrink", default=1, help="Divide the nodes and edges by this.")
@click.option("--runs", default=3, show_default=True)
@click.option("--data", type=Path, help="Keep the workload in this folder, for the next time.")
def main(shrink: int, runs: int, data: Path | None) -> None:
    gpu, nodes, edges = has_gpu(), NODES // shrink, EDGES // shrink
    with tempfile.TemporaryDirectory(prefix="seqfeat-graph-") as scratch:
        output = Path(scratch, "output")
        times = race(
            commands(make_graph(data or Path(scratch), nodes, edges), output, gpu), output, runs, check_equal
        )
    print_table(f"graph, {nodes:,} nodes, {edges:,} edges, {HOPS} hops", times, gpu, ("PyG",))


if __name__ == "__main__":
    main()
