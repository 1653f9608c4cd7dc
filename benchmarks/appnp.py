"""Times ten hops of APPNP as whole processes, against PyG and against ten hops with no teleport."""

import sys
from pathlib import Path

from benchmarks.graph import against_pyg
from benchmarks.timing import check_equal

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


main = against_pyg(__doc__, "appnp", HOPS, commands, check_appnp)


if __name__ == "__main__":
    main()
