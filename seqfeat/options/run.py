"""This module declares the options that apply to a whole job."""

import functools
import re

from seqfeat.errors import UsageError
from seqfeat.options.declare import Options, option
from seqfeat.options.text import (
    delimiter_option,
    encoding_option,
    format_option,
    header_option,
    list_separator_option,
)
from seqfeat.options.where import where_option

# These may differ between a run and the run that resumes it. Input files are compared part by part instead.
_control = functools.partial(option, affects_results=False)


class RunOptions(Options):
    """These options say what a job reads and writes, and where it runs."""

    input: tuple[str, ...] = _control("The rows.", default=(), is_path=True, takes_frames=True, flag="INPUT")
    output: str | None = _control(
        "A .parquet, .arrow or .npy file, '-' for an Arrow stream, or else a folder of Parquet parts.",
        "OUTPUT",
        short="-o",
        is_path=True,
    )
    list_separator: str | None = list_separator_option()
    header: str | None = header_option("an INPUT in CSV")
    delimiter: str | None = delimiter_option("an INPUT in CSV")
    encoding: str | None = encoding_option("an INPUT in text")
    format: str | None = format_option()
    slots: tuple[str, ...] = option(
        "With a --format of slots: the slots that become columns, even those that no line has.",
        "A,B,FIRST-LAST",
        (),
        splits_at_commas=True,
        takes_numbers=True,
    )
    label_slot: str | None = option(
        "With a --format of slots: the slot that holds each line's label. It becomes the column 'label'.",
        "SLOT",
        takes_numbers=True,
    )
    where: tuple[str, ...] = where_option("rows")
    keep: tuple[str, ...] | None = option(
        "An input column to keep. Repeat it, or use a glob.  [default: all but the lists that are read]",
        "COL",
    )
    drop: tuple[str, ...] = option("An input column to leave out. Repeat it, or use a glob.", "COL", ())
    concat: str | None = option("Write all dense results side by side, as one column of this name.", "NAME")
    compression: str = option("The results' compression.", default="none", choices=("none", "snappy", "zstd"))
    checksums: bool = option(
        "Give each page of a Parquet output a CRC-32, which readers can verify.", default=False
    )
    overwrite: bool = _control("Replace an existing output, once the new one is complete.", default=False)
    resume: bool = _control("In a folder, do only the parts that are missing, new or changed.", default=False)
    fail_if_empty: bool = _control("Exit with 1, and write nothing, if no row is left.", default=False)
    fsync: bool = _control("Flush the output to the disk before it becomes visible.", default=False)
    device: str = _control(
        "auto uses a GPU if the job is large enough to gain from it. cuda never falls back to the CPU.",
        "auto|cpu|cuda|cuda:N",
        "auto",
    )
    threads: int | None = _control(
        "The number of threads.  [default: the cores available]", "N", min_value=1, max_value=1024
    )
    memory: int | None = _control(
        "The memory to use, such as 512MB. The rest goes to disk.  [default: within the container's limit]",
        "SIZE",
        is_size=True,
    )
    gpu_memory: int | None = _control(
        "The GPU memory to use. The rest stays on the host.  [default: its free memory]", "SIZE", is_size=True
    )
    spill: str | None = _control(
        "The folder for what exceeds --memory.  [default: $TMPDIR, or with --cluster inside the output]",
        "DIR",
        is_path=True,
    )
    shard: str | None = _control("Compute only shard I of N, counted from 0. The output is a folder.", "I/N")
    cluster: str | None = _control("Run on a Dask cluster. The output is a folder.", "ADDRESS|local")
    workers: int | None = _control(
        "How many workers to start locally, or to wait for on another cluster.  "
        "[default: locally one for each GPU, or else for every four cores and at least two]",
        "N",
        min_value=1,
        max_value=100_000,
    )
    report: str | None = _control("Write the run's summary to this file, as JSON.", "FILE.json", is_path=True)
    quiet: bool = _control("Show only warnings and errors, and no progress bar or summary.", default=False)

    def check(self) -> None:
        """Raise if an option is not given correctly, or lacks another that it needs."""
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", self.device):
            raise UsageError(f"--device {self.device!r} is not one of auto, cpu, cuda and cuda:N.")
        if self.concat == "":
            raise UsageError("--concat is empty. Give the column a name.")
        if (self.slots or self.label_slot is not None) and self.format not in ("slot:value", "value:slot"):
            raise UsageError(
                f"{'--slots' if self.slots else '--label-slot'} needs --format slot:value or value:slot."
            )
        if self.shard is not None:
            is_pair = re.fullmatch(r"[0-9]{1,6}/[0-9]{1,6}", self.shard)
            if not is_pair or self.shard_position[0] >= self.shard_position[1]:
                wanted = "I/N with I from 0 to N - 1, such as 0/4. N is at most 999999"
                raise UsageError(f"--shard {self.shard!r} is not {wanted}.")
            if self.cluster is not None:
                raise UsageError("--shard and --cluster both divide the job among processes. Give only one.")
        if self.spill == "":
            raise UsageError("--spill is empty. Give a folder.")
        if self.cluster == "":
            raise UsageError("--cluster is empty. Give 'local', or a scheduler's address.")
        if self.workers is not None and self.cluster is None:
            raise UsageError("--workers needs --cluster. To use more cores in one process, set --threads.")

    @property
    def shard_position(self) -> tuple[int, int]:
        """Return the number of this process's shard, and how many shards there are."""
        index, count = (self.shard or "0/1").split("/")
        return int(index), int(count)
