"""What is particular to edges in delimited text."""

import functools
import re
from collections.abc import Sequence

import pyarrow as pa

from seqfeat.context import warn
from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.columns.reader import ColumnReader
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.edges.endpoints import is_named_as_end
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.options.graph import EdgeOptions


def text_options(options: EdgeOptions, tables: tuple[TableInfo, TableInfo]) -> TextOptions:
    return TextOptions(
        holds="edges",
        header=options.edge_header,
        header_flag="--edge-header",
        named=tuple(filter(None, (options.src, options.dst))),
        is_header=functools.partial(_is_header, tables),
    )


def _is_header(tables: tuple[TableInfo, TableInfo], cells: Sequence[str]) -> bool | None:
    """A line of words is an edge if they are nodes."""
    if {"src", "dst"} <= set(cells):
        return True
    are_nodes = [
        table.has_text_keys and cell in table.among_keys([cell])
        for table, cell in zip(tables, cells, strict=False)
    ]
    are_names = all(map(is_named_as_end, cells[:2]))
    if not any(are_nodes):
        return True
    if all(are_nodes):
        return None if are_names else False
    return are_names or None


def warn_if_endpoints_are_unclear(rows: Dataset, options: EdgeOptions) -> None:
    """With no header, many columns may be a matrix, and a first one that counts the lines an index."""
    stored = [name for name in rows.names if name not in rows.partition_names]
    if not rows.lacks_header or options.src or options.dst or len(stored) < 3:
        return
    if len(stored) == 3:
        first = next(ColumnReader.whole(rows, stored[0]).peek(rows), pa.nulls(0))
        are_integers = first.type == rows.field(stored[2]).type == pa.int64()
        if (
            not are_integers
            or len(first) < 3
            or first[:1000].to_pylist() != list(range(min(1000, len(first))))
        ):
            return
    warn(
        f"{rows.name} has no header, and the first two of its {len(stored)} columns were taken as ends. "
        "If others are, name them with --src and --dst. If not, --src src --dst dst silences this."
    )


def attribute(rows: Dataset, name: str) -> ColumnReader | None:
    """A value from the dictionaries that end NetworkX's lines, if the rows are such."""
    if not rows.lacks_header or len(rows.names) != 3 or rows.field(rows.names[2]).type != pa.string():
        return None
    dictionaries = ColumnReader.whole(rows, rows.names[2])
    if not all(cell.startswith("{") for cell in dictionaries.sample(rows)):
        return None
    return ColumnReader(name, dictionaries.stored, pa.string()).with_cast(
        pa.float64(), _attribute_values, name
    )


def _attribute_values(dictionaries: pa.Array, name: str) -> pa.Array:
    import pyarrow.compute as pc

    from seqfeat.formats.text.numerals import to_floats

    pattern = rf"[{{ ]'{re.escape(name)}': (?:np\.\w+\()?(?P<value>[^,)}}]+)"
    return to_floats(pc.extract_regex(dictionaries, pattern).flatten()[0])
