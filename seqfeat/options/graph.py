"""What a user may ask of `graph` and `graph-grad`."""

from dataclasses import dataclass

from seqfeat.errors import UsageError
from seqfeat.options.declare import option, required
from seqfeat.options.feature import FeatureOptions
from seqfeat.options.text import header_option

GRAPH_REDUCERS = ("sum", "mean", "max", "min")


@dataclass(frozen=True, kw_only=True)
class EdgeOptions(FeatureOptions):
    table_use = "input"

    edges: str = required("The edge list: Parquet, Arrow, text, .npy or Matrix Market.", "PATH", is_path=True)
    src: str | None = option("The edges' column of senders.  [default: src]", "COL")
    dst: str | None = option("The edges' column of receivers.  [default: dst]", "COL")
    edge_header: str | None = header_option("an edge list in text")
    edge_value: str | None = option("The edges' column of numbers or vectors.", "COL")
    edge_op: str = option(
        "The message is the sender's vector OP the edge's value.",
        default="mul",
        choices=("mul", "add", "sub", "div"),
    )
    undirected: bool = option("Add each edge's reverse.", default=False)
    dedupe: bool = option("Keep only the first edge from one node to another.", default=False)
    self_loops: bool = option("Give every node that has no edge to itself one.", default=False)
    norm: str | None = option("Divide weights by the root of out-degree times in-degree.", choices=("sym",))
    out_size: int | None = option("Bipartite: the receivers are 0 to N - 1.", "N", least=0)
    receivers: str | None = option("Bipartite: a file with a row for each receiver.", "PATH", is_path=True)
    receiver_key: str | None = option("Its column of ids; 'none' if an id is a row number.", "COL")
    unknown: str = option(
        "What becomes of an edge that names no node.", default="error", choices=("error", "skip")
    )

    def check(self) -> None:
        super().check()
        if self.edge_op != "mul" and self.edge_value is None:
            raise UsageError("--edge-op needs --edge-value.")
        if self.norm and self.edge_op != "mul":
            raise UsageError(f"--norm scales weights, and with --edge-op {self.edge_op} the edges have none.")
        if self.out_size is not None and self.receivers is not None:
            raise UsageError("--out-size and --receivers both give the receivers. Give only one.")
        if self.receiver_key is not None and self.receivers is None:
            raise UsageError("--receiver-key needs --receivers.")
        if self.undirected or self.self_loops:
            self.refuse_if_bipartite("--undirected" if self.undirected else "--self-loops")

    @property
    def is_bipartite(self) -> bool:
        return self.out_size is not None or self.receivers is not None

    def refuse_if_bipartite(self, flag: str) -> None:
        if self.is_bipartite:
            other = "--receivers" if self.out_size is None else "--out-size"
            raise UsageError(f"{flag} needs the senders to be the receivers, and {other} sets them apart.")


@dataclass(frozen=True, kw_only=True)
class GraphOptions(EdgeOptions):
    op = "graph"

    reduce: tuple[str, ...] = option(
        f"Any of {', '.join(GRAPH_REDUCERS)}.", "A,B,...", ("sum",), choices=GRAPH_REDUCERS, noun="a reducer"
    )
    hops: int = option("Apply it K times.", "K", 1, least=1, most=10_000)
    last_hop: bool = option("Write only the last hop.", default=False)
    count: bool = option("Add in_degree: how many edges each node receives.", default=False)

    def check(self) -> None:
        super().check()
        if self.hops > 1:
            self.refuse_if_bipartite(f"--hops {self.hops}")


@dataclass(frozen=True, kw_only=True)
class GraphGradOptions(EdgeOptions):
    op = "graph-grad"

    reduce: str = option("The hop's reducer.", default="sum", choices=GRAPH_REDUCERS, noun="a reducer")
    grad: str | None = option("The column of gradients, one for each receiver.", "COL")
    grad_file: str | None = option(
        "The file that holds them, if the receivers' does not.", "PATH", is_path=True
    )
    grad_key: str | None = option(
        "That file's column of ids; 'none' to match by position.  [default: one named as the receivers' key]",
        "COL",
    )
    edge_grad: str | None = option("Also write the gradient of --edge-value there.", "OUTPUT", is_path=True)

    def check(self) -> None:
        super().check()
        if self.grad is None and self.grad_file is None:
            raise UsageError("give the gradient of the hop's result, with --grad COL or --grad-file PATH.")
        if self.out_size is not None and self.grad_file is None:
            raise UsageError("with --out-size the receivers are not the input's rows. Give --grad-file.")
        if self.grad_key is not None and self.grad_file is None:
            raise UsageError("--grad-key needs --grad-file.")
        if self.edge_grad is not None and self.edge_value is None:
            raise UsageError("--edge-grad is the gradient of --edge-value, which is not given.")
