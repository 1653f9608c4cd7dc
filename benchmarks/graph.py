"""Times three hops over a graph as whole processes, against a PyG script that uses sparse CSR."""

import sys
import tempfile
from collections.abc import Callable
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


def against_pyg(
    help: str | None,
    name: str,
    hops: int,
    contenders: Callable[[Path, Path, bool], dict[str, list[str]]],
    check: Callable[[str, Path, Path], None],
) -> click.Command:
    """Return the command of a benchmark that races its contenders over the generated graph."""

    @click.command(help=help)
    @click.option("--shrink", default=1, help="Divide the nodes and edges by this.")
    @click.option("--runs", default=3, show_default=True)
    @click.option("--data", type=Path, help="Keep the workload in this folder, for the next time.")
    def main(shrink: int, runs: int, data: Path | None) -> None:
        gpu, nodes, edges = has_gpu(), NODES // shrink, EDGES // shrink
        with tempfile.TemporaryDirectory(prefix=f"seqfeat-{name}-") as scratch:
            output, graph = Path(scratch, "output"), make_graph(data or Path(scratch), nodes, edges)
            times = race(contenders(graph, output, gpu), output, runs, check)
        print_table(f"{name}, {nodes:,} nodes, {edges:,} edges, {hops} hops", times, gpu, ("PyG",))

    return main


main = against_pyg(__doc__, "graph", HOPS, commands, check_equal)


if __name__ == "__main__":
    main()
