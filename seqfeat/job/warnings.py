"""Calls that are allowed, but are more often a mistake than meant."""

from collections.abc import Sequence

from seqfeat.io.files import below, file_at, is_passed_over, shown_name
from seqfeat.io.output import output_kind

_FILE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".json",
    ".jsonl",
    ".txt",
    ".pq",
    ".parq",
    ".feather",
    ".npz",
    ".pt",
    ".orc",
)


def output_warnings(output: str, inputs: Sequence[str]) -> list[str]:
    warnings = []
    if output_kind(output) == "folder" and output.lower().endswith(_FILE_SUFFIXES):
        warnings.append(
            f"{output} is a folder of Parquet parts. Only .parquet, .arrow and .npy make one file."
        )
    target = file_at(output).resolve()
    for name in inputs if output != "-" else ():
        folder = file_at(name).resolve()
        if folder in target.parents and not any(map(is_passed_over, below(target, folder).parts)):
            inside = f"{shown_name(output)} is inside the input {shown_name(name)}"
            warnings.append(f"{inside}, so later runs will read it as input too.")
    return warnings
