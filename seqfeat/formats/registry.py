"""This module is the table of file formats. One record says how a format is recognised, read and written.

A format's code is imported when it is first used, so this module needs neither NumPy nor Arrow.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from seqfeat.frozen import Frozen
from seqfeat.options.operations import import_object

if TYPE_CHECKING:
    import pyarrow as pa

    from seqfeat.data.arrays import Array
    from seqfeat.data.layout import Encoder
    from seqfeat.data.span import Reader
    from seqfeat.formats.arrow import MemoryReader
    from seqfeat.formats.text.options import TextOptions
    from seqfeat.storage.files import File

ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
NAMELESS = "array"  # the name of a file's only array, where the format gives it none
_COMPRESSED = r"(\.(gz|bz2|xz|zst|lz4|zip|deflate))?"


class NamedArrays(NamedTuple):
    """This record is what `open_table` returns for a file of arrays or tensors."""

    stand_ins: Mapping[str, "Array"]  # each has the type and shape of what `load` returns, and no data
    load: Callable[[str], "Array"]
    is_mapped: bool = False  # whether `load` maps the file, and so takes no memory
    unsupported: Mapping[str, str] = {}  # the types of the arrays that cannot be loaded


class KeyedRows(NamedTuple):
    """This record is what `open_table` returns for a file that it read whole, with a known key column."""

    format_name: str
    reader: "MemoryReader"
    key: str


class FileFormat(Frozen):
    """A `FileFormat` lists one format's openers and encoder. Any format of rows can hold a table or edges."""

    name: str  # as messages and `inspect` show it
    magic: bytes | None = None  # a pattern for a file's first 64 bytes; without one, `detect` needs a rule
    input_suffix: str | None = None  # a pattern for the suffixes that a folder output replaces with .parquet
    open_rows: Callable[["File"], "Reader"] | None = None
    # Text has this in place of `open_rows`, because its types are inferred from all parts together.
    open_text: Callable[[Sequence["File"], "TextOptions"], Sequence["Reader"]] | None = None
    open_table: Callable[["File", "TextOptions"], NamedArrays | KeyedRows | None] | None = None
    read_edges: Callable[["File"], "pa.RecordBatch"] | None = None
    output_suffix: str | None = None  # an output with this suffix is written in this format
    encoder: Callable[..., "Encoder"] | None = None  # it is passed a `Layout`, and the value of --compression
    writes_kept_columns: bool = True


def lazy(path: str, **keywords: object) -> Callable[..., Any]:
    """Return a function that imports `path`, which is "module:name", and calls it with `keywords` added."""
    return lambda *arguments, **more: import_object(path)(*arguments, **keywords, **more)


PARQUET = FileFormat(
    "Parquet",
    magic=rb"PAR1",
    input_suffix="parquet|parq|pq",
    open_rows=lazy("seqfeat.parquet.reader:ParquetReader"),
    output_suffix=".parquet",
    encoder=lazy("seqfeat.parquet.writer:ParquetEncoder"),
)
ARROW_FILE = FileFormat(
    "Arrow file",
    magic=rb"ARROW1",
    input_suffix="arrow|feather|ipc",
    open_rows=lazy("seqfeat.formats.arrow:IpcFileReader", is_stream=False),
    output_suffix=".arrow",
    encoder=lazy("seqfeat.formats.arrow:ArrowEncoder", is_stream=False),
)
ARROW_STREAM = FileFormat(
    "Arrow stream",
    magic=ARROW_STREAM_MAGIC,
    input_suffix="arrows",
    open_rows=lazy("seqfeat.formats.arrow:IpcFileReader", is_stream=True),
    encoder=lazy("seqfeat.formats.arrow:ArrowEncoder", is_stream=True),
)
NPY = FileFormat(
    ".npy",
    magic=rb"\x93NUMPY",
    open_table=lazy("seqfeat.formats.numpy:open_npy"),
    read_edges=lazy("seqfeat.formats.numpy:read_npy_edges"),
    output_suffix=".npy",
    encoder=lazy("seqfeat.formats.numpy:NpyEncoder"),
    writes_kept_columns=False,
)
NPZ = FileFormat(
    ".npz",
    open_table=lazy("seqfeat.formats.numpy:open_npz"),
    read_edges=lazy("seqfeat.formats.numpy:read_npz_edges"),
)
SAFETENSORS = FileFormat(
    "safetensors", magic=rb"(?s:.{4})\0{4}\{", open_table=lazy("seqfeat.formats.safetensors:open_safetensors")
)
MATRIX_MARKET = FileFormat("Matrix Market", read_edges=lazy("seqfeat.formats.matrix_market:read_edges"))
JSON_LINES = FileFormat(
    "JSON Lines",
    input_suffix=f"(jsonl?|ndjson){_COMPRESSED}",
    open_text=lazy("seqfeat.formats.text.json_lines:open_json_lines"),
)
DELIMITED = FileFormat(
    "delimited text",
    input_suffix=f"(csv|tsv|txt){_COMPRESSED}",
    open_text=lazy("seqfeat.formats.text.delimited:open_delimited"),
    open_table=lazy("seqfeat.formats.word_vectors:read_word_vectors"),  # returns None for other text
)
TOKEN_LINES = FileFormat(  # which only --format chooses
    "lines of tokens", open_text=lazy("seqfeat.formats.text.token_lines:open_token_lines")
)
EMPTY = FileFormat("empty")

FORMATS = [PARQUET, ARROW_FILE, ARROW_STREAM, NPY, NPZ, SAFETENSORS, MATRIX_MARKET, JSON_LINES, DELIMITED]


def listed_output_suffixes(conjunction: str) -> str:
    """Return the suffixes that make an output one file, as in ".parquet, .arrow or .npy"."""
    *others, last = (format_.output_suffix for format_ in FORMATS if format_.output_suffix)
    return f"{', '.join(others)} {conjunction} {last}"
