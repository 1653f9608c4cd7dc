"""This module declares the options of `graph` and `graph-grad`."""

import math

from seqfeat.errors import UsageError
from seqfeat.options.declare import option, required
from seqfeat.options.feature import COUNT_HINT, FeatureOptions, dtype_option
from seqfeat.options.text import delimiter_option, encoding_option, header_option, list_separator_option
from seqfeat.options.where import where_option

GRAD_REDUCERS = ("sum", "mean", "max", "min")
GRAPH_REDUCERS = (*GRAD_REDUCERS, "std")
_NAMED_COMBINATIONS = (("mean",), ("sum",))


class EdgeOptions(FeatureOptions):
    """These options describe a graph's edges, receivers and hops, for both `graph` and `graph-grad`."""

    table_use = "input"

    edges: str = required(
        "The edge list: Parquet, Arrow, text, .npy or Matrix Market.", "PATH", is_path=True, takes_frames=True
    )
    src: str | None = option("The edges' column of senders.  [default: src]", "COL")
    dst: str | None = option("The edges' column of receivers.  [default: dst]", "COL")
    edge_header: str | None = header_option("an edge list in text")
    edge_delimiter: str | None = delimiter_option("an edge list in CSV")
    edge_encoding: str | None = encoding_option("an edge list in text")
    edge_list_separator: str | None = list_separator_option("the edges' senders or receivers")
    edge_where: tuple[str, ...] = where_option("edges")
    edge_value: str | None = option("The edges' column of numbers or vectors.", "COL")
    edge_op: str = option(
        "The message is the sender's vector OP the edge's value.",
        default="mul",
        choices=("mul", "add", "sub", "div"),
    )
    undirected: bool = option("Add each edge's reverse.", default=False)
    dedupe: bool = option("Keep only the first edge from one node to another.", default=False)
    self_loops: bool = option("Add a self-loop to every node that lacks one.", default=False)
    norm: str | None = option(
        "Divide weights by the root of out-degree times in-degree, or by the in-degree.",
        choices=("sym", "row"),
        noun="a norm of edges",
        hints=dict.fromkeys(["l1", "l2"], "To scale the nodes' vectors, pass --normalize."),
    )
    out_size: int | None = option(
        "Make the graph bipartite, with the receivers 0 to N - 1.", "N", min_value=0
    )
    receivers: str | None = option(
        "Make the graph bipartite, with a receiver for each row of this file.",
        "PATH",
        is_path=True,
        takes_frames=True,
    )
    receiver_key: str | None = option(
        "The column of ids in --receivers, or 'none' if an id is a row number.", "COL"
    )
    unknown: str = option(
        "What becomes of an edge that names no node.", default="error", choices=("error", "skip")
    )
    hops: int = option("Propagate the vectors K times.", "K", 1, min_value=1, max_value=10_000)
    teleport: float | None = option("Each hop gives (1 - A) times its result, plus A times the input.", "A")
    combine: tuple[str, ...] = option(
        "Give only the mean, the sum or a weighted sum of the input and all hops.",
        "mean|sum|W0,...,WK",
        (),
        splits_at_commas=True,
        takes_numbers=True,
    )

    def check(self) -> None:
        """Raise if the options for the edges and the receivers do not go together."""
        super().check()
        if self.edge_op != "mul" and self.edge_value is None:
            raise UsageError("--edge-op needs --edge-value.")
        if self.norm and self.edge_op != "mul":
            raise UsageError(f"--norm scales edge weights, so it needs --edge-op mul, not {self.edge_op}.")
        if self.out_size is not None and self.receivers is not None:
            raise UsageError("--out-size and --receivers both give the receivers. Give only one.")
        if self.receiver_key is not None and self.receivers is None:
            raise UsageError("--receiver-key needs --receivers.")
        if self.teleport is not None and not 0 <= self.teleport <= 1:
            raise UsageError(f"--teleport is a share, from 0 to 1, and not {self.teleport:g}.")
        if self.teleport is not None and (others := set(self.reducers) - {"sum", "mean"}):
            raise UsageError(
                f"--teleport needs --reduce sum or mean. Compute {min(others)} separately, without it."
            )
        if self.is_bipartite and not self.undirected:
            for flag in self._flags_for_one_kind_of_node():
                raise UsageError(
                    f"{flag} does not work on a bipartite graph whose edges go one way, which "
                    f"{self.bipartite_flag} asks for. {self._remedy_for_one_way()}"
                )
        _ = self.hop_weights

    @property
    def reducers(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def is_bipartite(self) -> bool:
        return self.out_size is not None or self.receivers is not None

    @property
    def is_two_way(self) -> bool:
        """Return whether the graph is bipartite, and its receivers send as well."""
        return self.is_bipartite and self.undirected

    @property
    def bipartite_flag(self) -> str:
        return "--receivers" if self.out_size is None else "--out-size"

    @property
    def is_blended(self) -> bool:
        return self.teleport is not None or bool(self.combine)

    @property
    def needs_floats(self) -> bool:
        """Return whether even integers are computed as floats."""
        return bool(self.dtype or self.norm or self.edge_op == "div" or self.is_blended)

    @property
    def hop_weights(self) -> list[float]:
        """Return the weights of --combine, for the input and then each hop. Without it there are none."""
        count = self.hops + 1
        if self.combine in _NAMED_COMBINATIONS:
            return [1 / count if self.combine == ("mean",) else 1.0] * count
        try:
            weights = list(map(float, self.combine))
        except ValueError:
            weights = [math.nan]
        if not all(map(math.isfinite, weights)):
            raise UsageError(
                f"--combine {','.join(self.combine)!r} is not mean, sum, or numbers such as 0.5,0.3,0.2."
            )
        if weights and len(weights) != count:
            raise UsageError(
                f"with --hops {self.hops}, --combine needs {count} weights, and has {len(weights)}. "
                "The first is for the input, and one follows for each hop."
            )
        return weights

    def _flags_for_one_kind_of_node(self) -> list[str]:
        """Return the given flags that need every receiver to have a vector of its own."""
        given = {
            "--self-loops": self.self_loops,
            f"--hops {self.hops}": self.hops > 1,
            "--teleport": self.teleport is not None,
            "--combine": self.combine,
        }
        return [flag for flag, is_given in given.items() if is_given]

    def _remedy_for_one_way(self) -> str:
        return "Add --undirected, so that vectors travel both ways."


class GraphOptions(EdgeOptions):
    """These options add the reducers and the hops of `graph`."""

    op = "graph"

    dtype: str | None = dtype_option("int32, int64 and float64 features keep their type, else float32")
    reduce: tuple[str, ...] = option(
        f"Any of {', '.join(GRAPH_REDUCERS)}.",
        "A,B,...",
        ("sum",),
        choices=GRAPH_REDUCERS,
        noun="a reducer",
        hints=COUNT_HINT,
    )
    empty: float = option("The result of a node that receives nothing.", "V", 0.0)
    last_hop: bool = option("Write only the last hop.", default=False)
    include_input: bool = option("Also write the input, as hop 0.", default=False)
    count: bool = option("Add in_degree: how many edges each node receives.", default=False)
    seed_where: tuple[str, ...] = option(
        "Nodes for which this does not hold start from zeros; repeatable.", "'COL OP VALUE'", ()
    )
    receiver_vector: tuple[str, ...] = option(
        "With --undirected: the receivers' column of vectors, as in --vector.  [default: zeros]",
        "COL",
        (),
    )
    sender_output: str | None = option(
        "With --undirected: also write the senders' results, to this output.",
        "OUTPUT",
        is_path=True,
        affects_results=False,
    )

    def check(self) -> None:
        """Raise if the options that choose the results, or that serve two kinds of node, are at odds."""
        if self.receiver_vector and self.receivers is None:
            raise UsageError("--receiver-vector names a column of --receivers, which is not given.")
        if self.sender_output is not None and not self.is_bipartite:
            raise UsageError("--sender-output needs --receivers. Without it, -o has a row for every node.")
        super().check()
        if self.combine and (self.last_hop or self.include_input):
            flag = "--last-hop" if self.last_hop else "--include-input"
            raise UsageError(
                f"--combine gives one result, which holds the input and every hop. Leave out {flag}."
            )

    @property
    def reducers(self) -> tuple[str, ...]:
        return self.reduce

    @property
    def needs_floats(self) -> bool:
        is_whole = self.empty.is_integer() and abs(self.empty) < 2**53
        return super().needs_floats or "std" in self.reduce or not is_whole

    @property
    def suffixes(self) -> list[str]:
        """Return how the names of the results that hold vectors end."""
        hops = [f"hop{hop}" for hop in range(self.hops if self.last_hop else 1, self.hops + 1)]
        ends = ["combined"] if self.combine else hops
        return ["hop0"] * self.include_input + [f"{reducer}_{end}" for reducer in self.reduce for end in ends]

    def _flags_for_one_kind_of_node(self) -> list[str]:
        given = {
            "--include-input": self.include_input,
            "--receiver-vector": self.receiver_vector,
            "--sender-output": self.sender_output is not None,
        }
        return super()._flags_for_one_kind_of_node() + [flag for flag, is_given in given.items() if is_given]


class GraphGradOptions(EdgeOptions):
    """These options add the gradients that `graph-grad` reads and writes."""

    op = "graph-grad"

    reduce: str = option("The hops' reducer.", default="sum", choices=GRAD_REDUCERS, noun="a reducer")
    grad: str | None = option("The column of gradients, one for each receiver.", "COL")
    grad_file: str | None = option(
        "A separate file that holds the gradients.", "PATH", is_path=True, takes_frames=True
    )
    grad_key: str | None = option(
        "The column of ids in --grad-file, or 'none' to match by position.  [default: the receivers' key]",
        "COL",
    )
    edge_grad: str | None = option(
        "Also write the gradient of --edge-value, to this output.",
        "OUTPUT",
        is_path=True,
        affects_results=False,
    )

    def check(self) -> None:
        """Raise unless the options say where the gradients are, and have the inputs that they refer to."""
        if self.is_two_way:
            raise UsageError(
                f"--undirected does not work with {self.bipartite_flag} here. {self._remedy_for_one_way()}"
            )
        super().check()
        if self.grad is None and self.grad_file is None:
            raise UsageError("give the gradient of graph's result, with --grad COL or --grad-file PATH.")
        if self.out_size is not None and self.grad_file is None:
            raise UsageError("with --out-size the receivers are not the input's rows. Give --grad-file.")
        if self.grad_key is not None and self.grad_file is None:
            raise UsageError("--grad-key needs --grad-file.")
        if self.edge_grad is not None and self.edge_value is None:
            raise UsageError("--edge-grad is the gradient of --edge-value, which is not given.")

    @property
    def reducers(self) -> tuple[str, ...]:
        return (self.reduce,)

    @property
    def has_gates(self) -> bool:
        """Return whether only the messages that equal a hop's result pass a gradient back."""
        return self.reduce in ("max", "min")

    @property
    def needs_hops(self) -> bool:
        """Return whether the gradients depend on each hop's input, which must then be computed and held."""
        return self.has_gates or self.edge_grad is not None

    def _remedy_for_one_way(self) -> str:
        return "For its gradient, put both kinds of node in one table, with keys that differ."
