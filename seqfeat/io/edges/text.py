"""What is particular to edges in delimited text."""

import functools
import re
from collections.abc import Sequence

import pyarrow as pa

from seqfeat.io.edges.ends import is_named_as_end
from seqfeat.io.rows import Rows
from seqfeat.io.tables import OpenTable
from seqfeat.io.text.options import TextOptions
from seqfeat.io.views import View
from seqfeat.options.graph import EdgeOptions


def text_options(options: EdgeOptions, tables: tuple[OpenTable, OpenTable]) -> TextOptions:
    return TextOptions(
        holds="edges",
        header=options.edge_header,
        header_flag="--edge-header",
        named=tuple(filter(None, (options.src, options.dst))),
        is_header=functools.partial(_is_header, tables),
    )


def _is_header(tables: tuple[OpenTable, OpenTable], cells: Sequence[str]) -> bool | None:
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


def attribute(rows: Rows, name: str) -> View | None:
    """A value from the dictionaries that end NetworkX's lines, if the rows are such."""
    if not rows.lacks_header or len(rows.names) != 3 or rows.field(rows.names[2]).type != pa.string():
        return None
    dictionaries = View.whole(rows, rows.names[2])
    if not all(cell.startswith("{") for cell in dictionaries.sample(rows)):
        return None
    import pyarrow.compute as pc

    from seqfeat.io.text.numerals import to_floats

    pattern = rf"[{{ ]'{re.escape(name)}': (?:np\.\w+\()?(?P<value>[^,)}}]+)"
    view = View(name, dictionaries.stored, pa.string())
    return view.with_entries(
        lambda cells: to_floats(pc.extract_regex(cells, pattern).flatten()[0]), pa.float64()
    )
