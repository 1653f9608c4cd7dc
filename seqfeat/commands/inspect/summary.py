"""These classes hold what `inspect` finds. Their field names are public, as the keys of its JSON."""

from dataclasses import field

from seqfeat.frozen import Frozen


class Bin(Frozen):
    """A `Bin` counts the rows whose list length is from `least` to `most`."""

    least: int
    most: int
    rows: int


class Lengths(Frozen):
    """This class describes the lengths of a column's lists. A null row has length 0."""

    min: int
    p50: int
    p90: int
    p99: int
    max: int
    mean: float
    histogram: list[Bin]


class Norms(Frozen):
    """This class describes the Euclidean norms of the vectors whose values are all finite."""

    min: float
    mean: float
    max: float


class ColumnSummary(Frozen, kw_only=True):
    """A `ColumnSummary` describes one column. A field that does not apply to it is None."""

    name: str
    type: str
    nulls: int | None = None
    lengths: Lengths | None = None
    min: int | float | None = None
    max: int | float | None = None
    ids: int | None = None
    unknown_ids: int | None = None
    unknown_share: float | None = None
    width: int | None = None
    norms: Norms | None = None
    nan_count: int | None = None
    note: str | None = None


class Summary(Frozen):
    """A `Summary` describes a whole dataset or file."""

    path: str
    format: str
    files: int
    bytes: int | None
    rows: int
    row_groups: int | None
    columns: list[ColumnSummary]
    warnings: list[str] = field(default_factory=list)
