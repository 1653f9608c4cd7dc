"""Edge lists as CSV. Cells are read as text, and made numbers only where the nodes call for it."""

import contextlib
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from seqfeat.errors import DataError, RowError, in_column
from seqfeat.io.edges.ends import choose_ends, is_named_as_value, no_header
from seqfeat.io.names import match_one
from seqfeat.io.rows import Rows
from seqfeat.options.graph import EdgeOptions

_INTEGERS = (pa.int64(), pa.uint64())
_SAMPLE_ROWS = 100


def read_csv(
    path: Path, options: EdgeOptions, wants_text: tuple[bool, bool]
) -> tuple[Rows, str | None, tuple[str, str]]:
    """The rows, their column of values, and their senders' and receivers'."""
    cells, file = _cells(path), str(path)
    names = Rows.of(file, cells.slice(0, 0)).names  # which refuses repeated ones
    value = options.edge_value and match_one(options.edge_value, names, "--edge-value", file)

    def could_be_end(name: str) -> bool:
        """A few bad cells do not rule a column out, or another would be taken in its place."""
        sample = [cell for cell in cells[name][:_SAMPLE_ROWS].to_pylist() if cell]
        whole = r"\s*-?\d+\s*" if is_named_as_value(name) else r"\s*-?\d+(\.0*|\.\d+e\+\d+)?\s*"
        return any(wants_text) or 2 * sum(bool(re.fullmatch(whole, cell)) for cell in sample) >= len(sample)

    ends = choose_ends(options, file, [name for name in names if name != value], could_be_end)
    if (
        options.src is None
        and options.dst is None
        and any(re.fullmatch(r"[-+.\deE]*\d", name) for name in ends)
    ):
        raise no_header(file)
    columns = {}
    try:
        for name, is_text in zip(ends, wants_text, strict=True):
            columns[name] = cells[name] if is_text else _numbers(cells, name, _INTEGERS, "a whole number")
        if value:
            columns[value] = _numbers(cells, value, (pa.int64(), pa.float64()), "a number")
    except RowError as error:
        raise error.located(file, error.row) from error
    return Rows.of(file, pa.Table.from_arrays(list(columns.values()), list(columns))), value, ends


def _cells(path: Path) -> pa.Table:
    with path.open("rb") as file:
        header = file.readline(1 << 16)
    parsing = pyarrow.csv.ParseOptions(delimiter=max(",\t;", key=lambda mark: header.count(mark.encode())))
    try:
        names = pyarrow.csv.read_csv(pa.BufferReader(header + b"\n"), parse_options=parsing).column_names
        if len(names) < 2:
            raise DataError(f"{path} is not Parquet or Arrow, nor CSV with commas, semicolons or tabs.")
        as_text = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
        )
        is_only_header = len(header) == path.stat().st_size
        source = pa.BufferReader(header + b"\n") if is_only_header else pa.OSFile(str(path))
        table = pyarrow.csv.read_csv(source, parse_options=parsing, convert_options=as_text)
    except UnicodeDecodeError as error:
        raise DataError(
            f"{path} is not Parquet, Arrow or UTF-8 text. If it is compressed, unpack it."
        ) from error
    except pa.ArrowInvalid as error:
        raise DataError(f"cannot read {path} as Parquet, Arrow or CSV: {str(error)[:200]}") from error
    return table.rename_columns([name.strip() for name in names])


def _numbers(cells: pa.Table, name: str, types: tuple[pa.DataType, ...], noun: str) -> pa.ChunkedArray:
    texts = cells[name]
    if (numbers := _cast(texts, types)) is not None:
        return numbers
    texts = pc.utf8_trim_whitespace(texts)
    if types == _INTEGERS:  # pandas writes 30.0 once a column has held a null; longer ones may be rounded
        texts = pc.replace_substring_regex(texts, r"^(-?\d{1,15})\.0*$", r"\1")
    if (numbers := _cast(texts, types)) is not None:
        return numbers
    good, bad = 0, len(texts)  # a cast does not say where it failed
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if _cast(texts[:middle], types) is None else (middle, bad)
    with in_column(name):
        raise RowError(good, f"{texts[good].as_py()!r} is not {noun} that fits the column.")


def _cast(texts: pa.ChunkedArray, types: tuple[pa.DataType, ...]) -> pa.ChunkedArray | None:
    for type_ in types:
        with contextlib.suppress(pa.ArrowInvalid):
            return texts.cast(type_)
    return None
