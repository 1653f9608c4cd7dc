"""A `Snapshot` lists the files that hold the current rows of a Delta or Iceberg table."""

from collections.abc import Callable

import pyarrow as pa

from seqfeat.errors import DataError
from seqfeat.frozen import Frozen
from seqfeat.storage.files import File

EXPORT = "Export its current rows to Parquet."


class Snapshot(Frozen, eq=False):
    """A snapshot is a table's current files. Its folder may hold others, whose rows were replaced."""

    files: frozenset[File]
    has_partition_folders: bool  # whether folders such as `day=1` hold values that the files lack
    # This takes a file's schema, and returns it without the columns that the table has dropped.
    current_columns: Callable[[pa.Schema], pa.Schema] = lambda schema: schema


def unsupported(root: File, feature: str, remedy: str) -> DataError:
    return DataError(f"{root} has {feature}, which seqfeat cannot apply. {remedy}")
