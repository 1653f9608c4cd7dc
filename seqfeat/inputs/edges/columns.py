"""These functions work out which columns of an edge list hold the senders, the receivers and the values."""

import functools
import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from seqfeat.context import warn
from seqfeat.data.arrays import Array, is_number, is_text, leaf_type
from seqfeat.data.names import PANDAS_INDEX, match_one
from seqfeat.data.ragged import as_float_array
from seqfeat.errors import DataError, UsageError, listed
from seqfeat.formats.text.options import TextOptions
from seqfeat.formats.text.samples import holds_numbers
from seqfeat.inputs.columns.reader import ColumnReader, as_numbers
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.load import NumberColumn
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.options.graph import EdgeOptions

_SENDER_WORDS = {"src", "source", "from", "sender"}
_RECEIVER_WORDS = {"dst", "dest", "destination", "target", "to", "receiver"}
_VALUE_WORDS = {"w", "weight", "weights", "value", "score", "rating", "count"}

_Tables = tuple[TableInfo, TableInfo]  # of the senders and of the receivers


def choose_ends(dataset: Dataset, names: list[str], options: EdgeOptions, tables: _Tables) -> tuple[str, str]:
    """Return the senders' and receivers' columns: as named, else src and dst, else the only two possible."""
    chosen = {
        end: match_one(given, names, f"--{end}", dataset.name)
        for end, given in (("src", options.src), ("dst", options.dst))
        if given is not None
    }
    chosen |= {end: end for end in ("src", "dst") if end in names and end not in {*chosen, *chosen.values()}}
    if missing := [end for end in ("src", "dst") if end not in chosen]:
        rest = [name for name in names if name not in chosen.values()]
        if len(rest) > len(missing):
            rest = [name for name in rest if name != PANDAS_INDEX and _could_be_end(dataset, name, tables)]
        if len(rest) != len(missing):
            flags = " and ".join(f"--{end}" for end in missing)
            raise UsageError(
                f"{dataset.name} has the columns {listed(names)}. Say which to use with {flags}."
            )
        chosen |= dict(zip(missing, sorted(rest, key=_end_order), strict=True))
    if chosen["src"] == chosen["dst"]:
        raise UsageError(f"--src and --dst both name {chosen['src']!r}.")
    return chosen["src"], chosen["dst"]


def _end_order(name: str) -> int:
    """Return a sort key that puts `source` before `target`, whatever the order of those columns."""
    return bool(_words(name) & _RECEIVER_WORDS) - bool(_words(name) & _SENDER_WORDS)


def _words(name: str) -> set[str]:
    """Split a name in snake case or camel case into lower-case words."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}


def _could_be_end(dataset: Dataset, name: str, tables: _Tables) -> bool:
    """Return whether a column could hold node ids.

    Ids that became floats or have a few bad cells count, or an integer weight would be taken in their place.
    """
    reader = ColumnReader.whole(dataset, name)
    wants_text = [table.has_text_keys for table in tables]
    is_named_as_value = bool(_words(name) & _VALUE_WORDS)
    if name in dataset.partition_names:
        return False
    if is_text(reader.type):
        return any(wants_text) or (reader.is_untyped and holds_numbers(reader.sample(dataset)))
    if all(wants_text) and (is_named_as_value or not reader.is_untyped):
        return False
    if pa.types.is_integer(reader.type):
        return True
    if not (pa.types.is_floating(reader.type) or pa.types.is_decimal(reader.type)) or is_named_as_value:
        return False
    samples = (as_float_array(array.drop_null()) for array in islice(reader.peek(dataset), 1))
    return (any(wants_text) and reader.is_untyped) or all(_is_mostly_whole(sample) for sample in samples)


def _is_mostly_whole(values: Array) -> bool:
    return bool(np.count_nonzero(values[np.isfinite(values)] % 1) <= len(values) // 100)


def value_column(dataset: Dataset, pattern: str) -> NumberColumn:
    """Return the column of edge values that --edge-value names, which is filled when it is read."""
    reader = _networkx_attribute(dataset, pattern)
    if reader is None:
        name = match_one(pattern, dataset.names, "--edge-value", dataset.name)
        reader = as_numbers(dataset, ColumnReader.at(dataset, (name,)), is_vector=True)
    if not is_number(leaf_type(reader.type)):
        column = f"{dataset.name}, column {reader.name!r}"
        raise DataError(f"{column}: edge values must be numbers or vectors, not {reader.type}.")
    return NumberColumn(dataset, reader, "an edge's value is null.", width_if_empty=1)


def text_options(options: EdgeOptions, tables: _Tables) -> TextOptions:
    """Return what the options say about how to read an edge list if it is text."""
    return TextOptions(
        holds="edges",
        header=options.edge_header,
        header_flag="--edge-header",
        named=tuple(filter(None, (options.src, options.dst))),
        is_header=functools.partial(_is_header, tables),
    )


def _is_header(tables: _Tables, cells: Sequence[str]) -> bool | None:
    """Return whether a first line of words is a header and not an edge, or None if that is unclear."""
    if {"src", "dst"} <= set(cells):
        return True
    are_nodes = [
        table.has_text_keys and cell in table.among_keys([cell])
        for table, cell in zip(tables, cells, strict=False)
    ]
    are_names = all(_words(cell) & (_SENDER_WORDS | _RECEIVER_WORDS) for cell in cells[:2])
    if not any(are_nodes):
        return True
    if all(are_nodes):
        return None if are_names else False
    return are_names or None


def warn_if_endpoints_are_unclear(dataset: Dataset, options: EdgeOptions) -> None:
    """Warn if text with no header may be a matrix, or if its first column only counts the lines."""
    stored = [name for name in dataset.names if name not in dataset.partition_names]
    if not dataset.lacks_header or options.src or options.dst or len(stored) < 3:
        return
    if len(stored) == 3:
        first = next(ColumnReader.whole(dataset, stored[0]).peek(dataset), pa.nulls(0))
        are_integers = first.type == dataset.field(stored[2]).type == pa.int64()
        start = first[:1000].to_pylist() if are_integers else []
        if len(start) < 3 or start != list(range(len(start))):
            return
    warn(
        f"{dataset.name} has no header, and the first two of its {len(stored)} columns were taken as ends. "
        "If others are, name them with --src and --dst. If not, --src src --dst dst silences this."
    )


def _networkx_attribute(dataset: Dataset, name: str) -> ColumnReader | None:
    """Return a reader of `name` in the dictionaries that end NetworkX's lines, or None if there are none."""
    names = dataset.names
    if not dataset.lacks_header or len(names) != 3 or dataset.field(names[2]).type != pa.string():
        return None
    dictionaries = ColumnReader.whole(dataset, names[2])
    if not all(cell.startswith("{") for cell in dictionaries.sample(dataset)):
        return None
    reader = ColumnReader(name, dictionaries.stored, pa.string())
    return reader.with_cast(pa.float64(), _attribute_values, name)


def _attribute_values(dictionaries: pa.Array, name: str) -> pa.Array:
    """Extract the number under the key `name` from each dictionary's text."""
    import pyarrow.compute as pc

    from seqfeat.formats.text.numerals import to_floats

    pattern = rf"[{{ ]'{re.escape(name)}': (?:np\.\w+\()?(?P<value>[^,)}}]+)"
    return to_floats(pc.extract_regex(dictionaries, pattern).flatten()[0])
