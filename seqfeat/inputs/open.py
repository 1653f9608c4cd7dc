"""These functions apply conditions to a dataset. They import the filters only if there are conditions."""

from collections.abc import Sequence

from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.dataset import Dataset
from seqfeat.options.where import Condition


def open_dataset(
    inputs: Sequence[str], options: TextOptions, where: Sequence[Condition], unnamed_index: bool = False
) -> Dataset:
    """Open the rows of `inputs` that meet every condition of `where`."""
    if not where:
        return Dataset.open(inputs, options, unnamed_index)
    from seqfeat.inputs.filters import open_filtered

    return open_filtered(inputs, options, where, unnamed_index)


def filtered(dataset: Dataset, where: Sequence[Condition]) -> Dataset:
    """Return the rows of an open dataset that meet every condition of `where`."""
    if not where:
        return dataset
    from seqfeat.inputs.filters import FilteredDataset

    return FilteredDataset(dataset, where)
