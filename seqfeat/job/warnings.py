"""Calls that are allowed, but are more often a mistake than meant."""

from collections.abc import Sequence
from pathlib import Path

from seqfeat.io.output import output_kind
from seqfeat.io.rows.parts import is_passed_over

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
    target = Path(output).resolve()
    for name in inputs if output != "-" else ():
        folder = Path(name).resolve()
        if folder in target.parents and not any(map(is_passed_over, target.relative_to(folder).parts)):
            warnings.append(f"{output} is inside the input {name}, so later runs will read it as input too.")
    return warnings
