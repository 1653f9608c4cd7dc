"""This module lists the operations. The commands, job files and the planner all take them from here.

A record names its classes and does not import them, because `seqfeat --help` reads this list.
"""

import importlib
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from seqfeat.options.feature import FeatureOptions


class Operation(NamedTuple):
    """An `Operation` says where an operation's code is, and what its command's help shows.

    The `table_use` of its options class decides how its builder is called:

        "none"                  builder(options, scope)
        "optional", "required"  builder(options, scope, table), with `events` too if the options name any
        "input"                 builder(options, table_options, nodes_file, earlier_results)
    """

    name: str
    options: str  # its options class, as "module:name"
    builder: str  # the function or class that makes its `Feature`, as "module:name"
    shardable: bool  # whether each output row needs only its own input row, as --shard requires
    summary: str
    details: str
    examples: list[str]  # each is what follows `seqfeat NAME`
    common: tuple[str, ...] = ()  # the options that the help shows first

    @property
    def options_class(self) -> "type[FeatureOptions]":
        found: type[FeatureOptions] = import_object(self.options)
        return found


def import_object(path: str) -> Any:
    """Import and return the object that "module:name" names."""
    module, name = path.split(":")
    return getattr(importlib.import_module(module), name)


_ROWS = (
    "INPUT is a Parquet, Arrow, JSON Lines or CSV file, a folder of them, a glob, or '-' for an Arrow stream."
)
_NODES = "INPUT is a table with a row for each node, in any format that --table takes elsewhere."

_RECORDS = [
    Operation(
        name="pool",
        options="seqfeat.options.pool:PoolOptions",
        builder="seqfeat.plan.features:build_pool",
        shardable=True,
        summary="Pool each row's sequence into dense vectors.",
        details=f"{_ROWS} With --table a column holds ids; without, it holds numbers or vectors.",
        common=("column", "table", "key", "reduce", "last", "events", "by", "time", "window"),
        examples=[
            "users.parquet -o out.parquet -c history \\\n"
            "      --table items.parquet --key item_id --reduce mean,max",
            "labels.parquet -o out.parquet --events clicks/ --by user_id --time ts \\\n"
            "      -c item_id --table items.npy --reduce mean --window 7d --half-life 3d",
            "slots/ -o out/ -c 'slot_*' --table emb.npy --cvm keep",
            "users.parquet -o out.npy -c ratings --reduce mean,std --last 20",
        ],
    ),
    Operation(
        name="history",
        options="seqfeat.options.history:HistoryOptions",
        builder="seqfeat.ops.history.listing:History",
        shardable=True,
        summary="List each row's past entries, or those most like a candidate.",
        details=f"{_ROWS} The entries are events from before the row's time, or the row's own lists.",
        common=("column", "events", "by", "time", "last", "pad", "ages"),
        examples=[
            "labels.parquet -o out.parquet --events clicks/ --by user_id --time ts \\\n"
            "      -c item_id -c rating --last 50 --ages --pad",
            "labels.parquet -o out.parquet --events clicks/ --by user_id --time ts \\\n"
            "      -c item_id --top 50 --target item_id --table items.npy",
        ],
    ),
    Operation(
        name="embed",
        options="seqfeat.options.embed:EmbedOptions",
        builder="seqfeat.ops.embed:Embed",
        shardable=True,
        summary="Look up the vector of each id.",
        details=f"{_ROWS} An id becomes a vector, and a list of ids becomes a list of vectors.",
        common=("column", "table", "key", "last", "pad"),
        examples=[
            "rows.parquet -o out.parquet -c item_id -c history --table items.npy",
            "rows.parquet -o out.npy -c history --table items.npy --last 20 --pad",
        ],
    ),
    Operation(
        name="arith",
        options="seqfeat.options.arith:ArithOptions",
        builder="seqfeat.ops.arith:Arith",
        shardable=True,
        summary="Add, subtract, multiply, divide or compare two sequences.",
        details=f"{_ROWS} Where y is shorter than x, the rest of x is copied, or gives 0 in dot and cosine.",
        common=("x", "y", "operation", "scalar"),
        examples=[
            "rows.parquet -o out.parquet --x viewed --y expected --op sub",
            "rows.parquet -o out.parquet --x viewed --y target --op cosine --broadcast",
            "rows.parquet -o out.parquet --x grad --scalar 0.1 --op mul",
        ],
    ),
    Operation(
        name="graph",
        options="seqfeat.options.graph:GraphOptions",
        builder="seqfeat.ops.graph.build:build_graph",
        shardable=False,
        summary="Send vectors along edges, and reduce them at the receivers.",
        details=_NODES,
        common=("edges", "key", "vector", "reduce", "hops", "undirected", "norm"),
        examples=[
            "nodes.parquet -o out.parquet --key paper_id --vector features \\\n"
            "      --edges cites.csv --src citing --dst cited --reduce mean,max --hops 2",
            "x.npy -o sgc.npy --edges edges.parquet \\\n      --self-loops --norm sym --hops 2 --last-hop",
            "nodes.parquet -o spread.parquet --key id --one-hot label --seed-where 'split = train' \\\n"
            "      --edges edges.parquet --norm sym --teleport 0.1 --hops 50 --last-hop",
        ],
    ),
    Operation(
        name="embed-grad",
        options="seqfeat.options.embed:EmbedGradOptions",
        builder="seqfeat.ops.embed_grad:EmbedGrad",
        shardable=False,
        summary="Compute the gradient of embed for the table.",
        details=f"{_ROWS} The output has one row for each row of the table.",
        common=("column", "grad", "table", "key"),
        examples=["rows.parquet -o grad.parquet -c ids --grad g --table items.npy"],
    ),
    Operation(
        name="graph-grad",
        options="seqfeat.options.graph:GraphGradOptions",
        builder="seqfeat.ops.graph.build:build_graph_grad",
        shardable=False,
        summary="Compute the gradient of graph hops for the nodes and the edges.",
        details=_NODES,
        common=("edges", "key", "vector", "grad", "reduce", "hops"),
        examples=[
            "nodes.parquet -o grad.parquet --vector x --grad g \\\n      --edges edges.parquet --reduce max"
        ],
    ),
]
OPERATIONS = {operation.name: operation for operation in _RECORDS}
