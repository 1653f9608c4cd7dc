"""Rows that meet conditions. What tests them is imported only where there are any."""

from collections.abc import Sequence

from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.dataset import Dataset
from seqfeat.options.where import Condition


def open_dataset(
    inputs: Sequence[str], options: TextOptions, where: Sequence[Condition], unnamed_index: bool = False
) -> Dataset:
    if not where:
        return Dataset.open(inputs, options, unnamed_index)
    from seqfeat.inputs.filters import open_filtered

    return open_filtered(inputs, options, where, unnamed_index)


def filtered(rows: Dataset, where: Sequence[Condition]) -> Dataset:
    if not where:
        return rows
    from seqfeat.inputs.filters import FilteredDataset

    return FilteredDataset(rows, where)
