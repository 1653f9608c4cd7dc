"""Times ten hops of APPNP as whole processes, against PyG and against ten hops with no teleport."""

import sys
import tempfile
from pathlib import Path

import click

from benchmarks.timing import check_equal, has_gpu, print_table, race
from benchmarks.workloads import EDGES, NODES, make_graph

HOPS, TELEPORT = 10, 0.1


def commands(data: Path, output: Path, gpu: bool) -> dict[str, list[str]]:
    graph = ["seqfeat", "graph", data / "nodes.npy", "-o", output, "--edges", data / "edges", "--quiet"]
    graph += ["--hops", str(HOPS), "--last-hop", "--device", "cuda" if gpu else "cpu"]
    normed = [*graph, "--self-loops", "--norm", "sym"]
    found = {
        "seqfeat, plain mean": [*graph, "--reduce", "mean"],
        "seqfeat, no teleport": normed,
        "seqfeat": [*normed, "--teleport", str(TELEPORT)],
        "PyG": ["benchmarks.peers.appnp_pyg", data, output],
    }
    return {name: [sys.executable, "-m", *map(str, words)] for name, words in found.items()}


def check_appnp(name: str, output: Path, expected: Path) -> None:
    if name in ("seqfeat", "PyG"):
        check_equal(name, output, expected)


@click.command(help=__doc__)
@click.option("--shrink", default=1, help="Divide the nodes and edges by this.")
@click.option("--runs", default=3, show_default=True)
@click.option("--data", type=Path, help="Keep the workload in this folder, for the next time.")
def main(shrink: int, runs: int, data: Path | None) -> None:
    gpu, nodes, edges = has_gpu(), NODES // shrink, EDGES // shrink
    with tempfile.TemporaryDirectory(prefix="seqfeat-appnp-") as scratch:
        output, graph = Path(scratch, "output"), make_graph(data or Path(scratch), nodes, edges)
        times = race(commands(graph, output, gpu), output, runs, check_appnp)
    print_table(f"appnp, {nodes:,} nodes, {edges:,} edges, {HOPS} hops", times, gpu, ("PyG",))


if __name__ == "__main__":
    main()
