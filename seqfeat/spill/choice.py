"""These functions put partitioned work in the place of a plan's logs, graphs and gradients."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import chain

import pyarrow as pa

from seqfeat.data.span import Reader, Span
from seqfeat.formats.arrow import IpcFileReader, PipeReader
from seqfeat.inputs.counting import RecountedReader, batches_of, knows_rows
from seqfeat.ops.embed_grad import EmbedGrad
from seqfeat.ops.feature import Feature
from seqfeat.ops.graph.features import Graph, GraphGrad
from seqfeat.ops.graph.propagated import PropagatedTable
from seqfeat.ops.history.selection import Selection
from seqfeat.plan.plan import Plan
from seqfeat.spill.embed_grad import PartitionedEmbedGrad
from seqfeat.spill.graph import PartitionedGraph
from seqfeat.spill.graph_grad import PartitionedGraphGrad
from seqfeat.spill.log import PartitionedLog
from seqfeat.spill.steps import Partitioned
from seqfeat.spill.store import Store


def partition(plan: Plan, store: Store, wanted: Callable[[], Sequence[int] | None]) -> list[Partitioned]:
    """Change the plan to read all that can be partitioned from `store`. Return the work, in its order.

    `wanted` returns the numbers of the input's spans whose rows are written, unless that is all.
    """
    work: list[Partitioned] = list(_of_tables(plan))
    logs: dict[Hashable, list[Selection]] = defaultdict(list)
    for feature in plan.features:
        if isinstance(feature, Selection) and (log := feature.log):
            logs[log.events, log.sort_key, log.inputs[0].column.reader].append(feature)
    if logs:  # whose results are found by the rows' positions
        plan.input.replace_readers(functools.partial(_counted, store))
    stand_ins: dict[Feature, Feature] = {}
    for features in logs.values():
        work.append(of_log := PartitionedLog(features, plan.input, wanted()))
        stand_ins.update(zip(features, of_log.stand_ins(), strict=True))
    for number, feature in enumerate(plan.features):
        own: PartitionedGraph | PartitionedGraphGrad | PartitionedEmbedGrad
        if isinstance(feature, Graph):
            own = PartitionedGraph(feature, functools.partial(_spans_of_pass, plan, number))
        elif isinstance(feature, GraphGrad) and feature.can_be_partitioned:
            own = PartitionedGraphGrad(feature)
        elif isinstance(feature, EmbedGrad):
            own = PartitionedEmbedGrad(feature, functools.partial(_spans_of_pass, plan, number))
        else:
            continue
        work.append(own)
        stand_ins[feature] = own.stand_in()
    plan.replace_features(stand_ins)
    for each in work:
        each.store = store
    return work


def _of_tables(plan: Plan) -> list[PartitionedGraph]:
    """Partition the graphs of each propagated table. Tables that differ only by an edit share them."""
    chains: dict[Graph, list[PartitionedGraph]] = {}
    for table in (each for each in plan.tables if isinstance(each, PropagatedTable)):
        if not (own := chains.setdefault(table.graphs[0], [])):
            for number, graph in enumerate(table.graphs):
                own.append(PartitionedGraph(graph, list, own[-1] if own else None))
                own[-1].needs_features, own[-1].counts = False, (table.counts, number)
        table.read_spilled = own[-1].as_table
    return list(chain(*chains.values()))


def _spans_of_pass(plan: Plan, feature: int) -> list[Span]:
    return plan.pass_of(plan.features[feature])[1].parts[0]


def _counted(store: Store, reader: Reader) -> Reader:
    """Return a reader that knows its number of rows, and can be read twice. A pipe is copied for that."""
    if knows_rows(reader):
        return reader
    if isinstance(reader, PipeReader):
        with store.writing() as file, pa.ipc.new_stream(file.file, reader.schema) as stream:
            for batch in batches_of(reader):
                stream.write_batch(batch)
        reader = IpcFileReader(store.path / file.name, is_stream=True, name=reader.name)
    return RecountedReader(reader)
