"""An embedding table in host memory, and how ids address it."""

from dataclasses import dataclass

from seqfeat.arrays import Array, Texts
from seqfeat.errors import DataError


@dataclass(frozen=True)
class Table:
    name: str
    values: Array  # contiguous, [rows, width]
    keys: Array | Texts | None = None  # int64, uint64 or strings; None where the id is the position
    key_name: str | None = None
    start_index: int = 0
    padding_id: int | None = None

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def repeated_key_error(self) -> DataError:
        """Names the first repeated key. An index only notices that there is one."""
        assert self.keys is not None
        first_rows: dict[int | str, int] = {}
        for row in range(len(self.keys)):
            key = self.keys[row] if isinstance(self.keys, Texts) else int(self.keys[row])
            if first_rows.setdefault(key, row) != row:
                return DataError(
                    f"{self.name}, column {self.key_name!r}, row {row}: key {key!r} is also in row "
                    f"{first_rows[key]}. Each key may have only one vector."
                )
        raise AssertionError("no key is repeated")
