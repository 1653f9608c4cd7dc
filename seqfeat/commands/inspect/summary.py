"""What `inspect` finds. Field names are public: they are the keys of its JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bin:
    least: int
    most: int
    rows: int


@dataclass(frozen=True)
class Lengths:
    """A null row has length 0."""

    min: int
    p50: int
    p90: int
    p99: int
    max: int
    mean: float
    histogram: list[Bin]


@dataclass(frozen=True)
class Norms:
    """Euclidean, of the vectors whose values are all finite."""

    min: float
    mean: float
    max: float


@dataclass(frozen=True, kw_only=True)
class ColumnSummary:
    """What does not apply is None."""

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


@dataclass(frozen=True)
class Summary:
    path: str
    format: str
    files: int
    bytes: int | None
    rows: int
    row_groups: int | None
    columns: list[ColumnSummary]
    warnings: list[str]
