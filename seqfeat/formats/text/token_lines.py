"""This module reads the formats of --format, in which each line is any number of tokens."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeat.data.arrays import Texts, as_numpy, bare_rows, first_true, to_arrow, to_arrow_bool
from seqfeat.data.names import natural_order, numbered
from seqfeat.data.ragged import Ragged, to_arrow_lists
from seqfeat.data.span import AS_WRITTEN, CsvInfo, Reader
from seqfeat.errors import DataError, RowError, UsageError, shown
from seqfeat.formats.text.delimited import TypeInference, infer_type
from seqfeat.formats.text.file import BlockReader, TextFile, end_of_last_line, run_first_pass
from seqfeat.formats.text.numerals import is_written, matches
from seqfeat.formats.text.options import LABEL, TextOptions
from seqfeat.storage.files import File
from seqfeat.storage.limits import MAX_COLUMNS

_ID, _ITEMS = numbered(0), numbered(1)
_Tokens = dict[str, tuple[np.ndarray, pa.Array]]  # for each column, its tokens' rows and their text
_CHECK_THE_ORDER = "Check that --format has the slot and the value in the same order as the file."


class TokenLinesReader(BlockReader):
    """This class reads one file of --format. It has no schema until `settle_types` is called."""

    def __init__(self, path: File, options: TextOptions) -> None:
        text = TextFile(path, options)
        super().__init__(text, text.start, end_of_last_line, holds_rows=False)
        self._format, self._delimiter = options.format, options.delimiter
        self._label_slot = options.label_slot
        self.csv = CsvInfo(has_header=True, separated=frozenset())

    def examine(self, data: bytes) -> tuple[pa.RecordBatch, dict[str, TypeInference]]:
        rows, columns = self._split(data)
        types = {name: infer_type(tokens, None, commas=False)[0] for name, (_, tokens) in columns.items()}
        return bare_rows(rows), types

    def settle_types(self, types: dict[str, TypeInference]) -> None:
        self._types = types
        fields = [(name, own.type) for name, own in types.items()]
        fields += [(name + AS_WRITTEN, pa.large_string()) for name in types]
        self.schema = pa.schema(
            (name, each if self._is_single(name) else pa.large_list(each)) for name, each in fields
        )

    def parse(self, data: bytes, columns: Sequence[str]) -> pa.RecordBatch:
        """Parse a block in the settled types. A line that lacks a slot has an empty list there."""
        (rows, found), arrays = self._split(data), []
        for name in columns:
            places, tokens = found.get(name.removesuffix(AS_WRITTEN), ([], pa.nulls(0, pa.large_string())))
            values = self._types[name].cast(tokens) if name in self._types else tokens
            offsets = np.searchsorted(places, np.arange(rows + 1))
            arrays.append(
                values if self._is_single(name) else to_arrow_lists(offsets, values, np.ones(rows, bool))
            )
        return pa.RecordBatch.from_arrays(arrays, list(columns)) if columns else bare_rows(rows)

    def peek(self, column: str) -> Iterator[pa.RecordBatch]:
        """Read one column from the start, with no cache: thousands of slots would make that too large."""
        return Reader.peek(self, column)

    def _is_single(self, name: str) -> bool:
        """Return whether a column has one value in each line, and not a list."""
        single = _ID if self._format == "id-list" else None if self._label_slot is None else LABEL
        return name.removesuffix(AS_WRITTEN) == single

    def _split(self, data: bytes) -> tuple[int, _Tokens]:
        """Return the number of lines that are not blank, and their tokens."""
        lines = pc.ascii_trim_whitespace(pc.split_pattern(Texts.of([data]).to_arrow(), "\n").values)
        lines = lines.filter(to_arrow_bool(is_written(lines)))
        delimiter = (self._delimiter or "").strip(" ")
        tokens = Ragged.of_lists(
            pc.split_pattern(lines, delimiter) if delimiter else pc.ascii_split_whitespace(lines)
        )
        rows = np.repeat(np.arange(len(lines)), tokens.lengths)
        texts = pc.ascii_trim_whitespace(tokens.entries)
        is_token = is_written(texts)
        if self._format != "id-list":
            slots = self._by_slot(rows[is_token], texts.filter(to_arrow_bool(is_token)))
            return len(lines), slots if self._label_slot is None else self._with_label(slots, len(lines))
        if not (has_id := is_token[tokens.starts]).all():
            raise RowError(int(has_id.argmin()), "the line has no id before its items.")
        is_token[tokens.starts] = False
        ids = np.arange(len(lines)), texts.take(to_arrow(tokens.starts.copy()))
        return len(lines), {_ID: ids, _ITEMS: (rows[is_token], texts.filter(to_arrow_bool(is_token)))}

    def _with_label(self, slots: _Tokens, lines: int) -> _Tokens:
        """Rename the slot of the labels, or raise unless it has one value in each line."""
        own = slots.pop(self._label_slot or "", (np.zeros(0, np.int64), pa.nulls(0, pa.large_string())))
        counts = np.bincount(own[0], minlength=lines)
        if (row := first_true(counts != 1)) is not None:
            cause = f"--label-slot {self._label_slot!r} needs one value in each line, and has {counts[row]}."
            raise RowError(row, cause if counts[row] else f"{cause} {_CHECK_THE_ORDER}")
        if LABEL in slots:
            raise RowError(
                slots[LABEL][0][0], f"a slot is called {LABEL!r}, as the column of --label-slot is."
            )
        return {LABEL: own, **slots}

    def _by_slot(self, rows: np.ndarray, pairs: pa.Array) -> _Tokens:
        """Group the values of pairs by slot. A value may have colons in it, and a slot may not."""
        is_slot_last = self._format == "value:slot"
        if not (is_pair := matches(pairs, r"^.+:[^:]+$" if is_slot_last else r"^[^:]+:.+$")).all():
            place = int(is_pair.argmin())
            raise RowError(rows[place], f"{shown(pairs[place].as_py())} is not {self._format}.")
        halves = pc.split_pattern(pairs, ":", max_splits=1, reverse=is_slot_last).values
        slot_places = np.arange(is_slot_last, len(halves), 2)
        slots = halves.take(to_arrow(slot_places)).dictionary_encode()
        if len(slots.dictionary) > MAX_COLUMNS:
            raise _too_many_slots(self.name)
        order = np.argsort(codes := as_numpy(slots.indices), kind="stable")
        values, rows = halves.take(to_arrow(slot_places[order] ^ 1)), rows[order]
        ends = np.bincount(codes).cumsum().tolist()
        bounds = zip(slots.dictionary.to_pylist(), [0, *ends], ends, strict=False)
        return {name: (rows[start:end], values[start:end]) for name, start, end in bounds}


def _too_many_slots(file: str) -> DataError:
    cause = f"{file} has more slots than the limit of {MAX_COLUMNS:,}"
    return DataError(f"{cause}. {_CHECK_THE_ORDER}")


def _slots_of(given: Sequence[str]) -> list[str]:
    """Return the slots that --slots names, with each range written out."""
    names: list[str] = []
    for each in given:
        found = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", each)
        numbers = range(int(found[1]), int(found[2]) + 1) if found else range(1)
        if not 0 < len(numbers) <= MAX_COLUMNS - len(names):
            raise UsageError(
                f"--slots {each!r} must rise, and all slots together may number {MAX_COLUMNS:,}."
            )
        names += map(str, numbers) if found else [each]
    return names


def open_token_lines(paths: Sequence[File], options: TextOptions) -> list[TokenLinesReader]:
    """Open the parts with the slots of them all, in an order that does not depend on the lines."""
    if options.header == "yes":
        raise UsageError(f"a file of --format {options.format} has no header.")
    readers = [TokenLinesReader(path, options) for path in paths]
    types: dict[str, TypeInference] = defaultdict(TypeInference)
    for reader, own_types in run_first_pass(readers):
        for name, own in own_types.items():
            types[name] &= own
        if len(types) > MAX_COLUMNS:
            raise _too_many_slots(reader.name)
    labels = [] if options.label_slot is None else [LABEL]
    names = _slots_of(options.slots) if options.slots else sorted(types, key=natural_order)
    in_order = {
        name: types[name] for name in [*labels, *names] if name in labels or name != options.label_slot
    }
    for reader in readers:
        reader.settle_types(in_order)
    return readers
