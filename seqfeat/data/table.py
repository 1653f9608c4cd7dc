"""An `EmbeddingTable` is a table in memory, with all that decides how ids address it."""

from collections.abc import Callable

from seqfeat.data.arrays import Array, Texts, type_name
from seqfeat.data.packed import PACKINGS, packed_type
from seqfeat.errors import DataError
from seqfeat.frozen import Frozen

UNKNOWN, PADDING = -1, -2  # in place of a row
KEY_SEPARATOR = "\x1f"  # of a compound key, which is held as one string
Categories = tuple[int | str, ...]  # what each place of a one-hot vector stands for


def shown_key(key: int | str) -> str:
    is_compound = isinstance(key, str) and KEY_SEPARATOR in key
    return f"({', '.join(str(key).split(KEY_SEPARATOR))})" if is_compound else repr(key)


class EmbeddingTable(Frozen):
    """This holds a table's vectors, and its keys or else the id of its first row."""

    name: str
    values: Array  # contiguous, [rows, width]; on the host or on the device in use
    keys: Array | Texts | None = None  # int64, uint64 or strings; None where the id is the position
    key_name: str | None = None
    start_index: int = 0
    padding_id: int | None = None
    locate: Callable[[int], tuple[str, int]] | None = None  # a row's file, and its row there
    categories: Categories | None = None
    quantized: str | None = None  # if so, `values` are packed rows of bytes
    hash: str | None = None  # which turns any id into a row
    duplicate_keys: str = "error"

    @property
    def width(self) -> int:
        stored = int(self.values.shape[1])
        return PACKINGS[self.value_type].width(stored) if self.quantized else stored

    @property
    def value_type(self) -> str:
        return packed_type(self.quantized) if self.quantized else type_name(self.values.dtype)

    @property
    def by_row(self) -> "EmbeddingTable":
        """Return the same vectors, for ids that are rows, UNKNOWN or PADDING."""
        return EmbeddingTable(self.name, self.values, padding_id=PADDING, quantized=self.quantized)

    def place_of(self, row: int) -> tuple[str, int]:
        return self.locate(row) if self.locate else (self.name, row)

    def repeated_key_error(self) -> DataError:
        """Return an error that names the first repeated key. An index only notices that there is one."""
        assert self.keys is not None
        first_rows: dict[int | str, int] = {}
        for row in range(len(self.keys)):
            key = self.keys[row] if isinstance(self.keys, Texts) else int(self.keys[row])
            if first_rows.setdefault(key, row) != row:
                (file, here), (other, there) = map(self.place_of, (row, first_rows[key]))
                first = f"row {there}" if other == file else f"row {there} of {other}"
                return DataError(
                    f"{file}, column {self.key_name!r}, row {here}: key {shown_key(key)} is also in {first}. "
                    "Choose one with --duplicate-keys first or last. In pool and history, --table-time "
                    "can date them instead."
                )
        raise AssertionError("no key is repeated")
