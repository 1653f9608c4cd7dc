"""Rows that meet conditions. What tests them is imported only where there are any."""

from collections.abc import Sequence

from seqfeat.io.rows import Rows
from seqfeat.io.text.options import TextOptions
from seqfeat.options.where import Condition


def open_rows(
    inputs: Sequence[str], options: TextOptions, where: Sequence[Condition], unnamed_index: bool = False
) -> Rows:
    if not where:
        return Rows.open(inputs, options, unnamed_index)
    from seqfeat.io.filters.rows import open_filtered

    return open_filtered(inputs, options, where, unnamed_index)


def filtered(rows: Rows, where: Sequence[Condition]) -> Rows:
    if not where:
        return rows
    from seqfeat.io.filters.rows import FilteredRows

    return FilteredRows(rows, where)
