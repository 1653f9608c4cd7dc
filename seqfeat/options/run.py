"""What a user may ask of any job."""

import re
from dataclasses import dataclass

from seqfeat.errors import UsageError
from seqfeat.options.declare import Options, option
from seqfeat.options.text import check_list_separator, header_option, list_separator_option
from seqfeat.options.where import where_option


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options):
    input: tuple[str, ...] = option("The rows.", default=(), is_path=True, flag="INPUT")
    output: str | None = option(
        "A .parquet, .arrow or .npy file, '-' for an Arrow stream, or else a folder of Parquet parts.",
        "OUTPUT",
        short="-o",
        is_path=True,
    )
    list_separator: str | None = list_separator_option()
    header: str | None = header_option("an INPUT in CSV")
    where: tuple[str, ...] = where_option("rows")
    keep: tuple[str, ...] | None = option(
        "Input columns to carry over; repeatable, globs.  [default: all but the lists that are read]", "COL"
    )
    drop: tuple[str, ...] = option("Input columns not to carry over; repeatable, globs.", "COL", ())
    compression: str = option("For the result columns.", default="none", choices=("none", "snappy", "zstd"))
    overwrite: bool = option("Replace an existing output, once the new one is complete.", default=False)
    resume: bool = option("In a folder, do only the parts that are missing, new or changed.", default=False)
    fsync: bool = option("Flush the output to the disk before showing it.", default=False)
    device: str = option(
        "auto takes a GPU where the job is large enough to repay starting it. cuda never falls back.",
        "auto|cpu|cuda|cuda:N",
        "auto",
    )
    threads: int | None = option("[default: the cores available]", "N", least=1, most=1024)
    memory: int | None = option(
        "For rows, tables and graphs, such as 512MB.  [default: within the container's limit]",
        "SIZE",
        is_size=True,
    )
    gpu_memory: int | None = option(
        "What does not fit is served from the host.  [default: the card's free memory]", "SIZE", is_size=True
    )
    shard: str | None = option("Do only share I of N, counted from 0. The output is a folder.", "I/N")
    cluster: str | None = option("Run on a Dask cluster. The output is a folder.", "ADDRESS|local")
    workers: int | None = option(
        "How many a local cluster starts, or another must have.  [default: one for each GPU]",
        "N",
        least=1,
        most=100_000,
    )
    report: str | None = option("Write the run's summary for machines.", "FILE.json", is_path=True)
    quiet: bool = option("No progress bar or summary. Warnings and errors still show.", default=False)

    def check(self) -> None:
        check_list_separator(self.list_separator)
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", self.device):
            raise UsageError(f"--device {self.device!r} is not one of auto, cpu, cuda and cuda:N.")
        if self.shard is not None:
            is_pair = re.fullmatch(r"[0-9]{1,6}/[0-9]{1,6}", self.shard)
            if not is_pair or self.share[0] >= self.share[1]:
                raise UsageError(f"--shard {self.shard!r} is not I/N with I from 0 to N - 1, such as 0/4.")
            if self.cluster is not None:
                raise UsageError("--shard and --cluster both share out the job. Give only one.")
        if self.cluster == "":
            raise UsageError("--cluster is empty. Give 'local', or a scheduler's address.")
        if self.workers is not None and self.cluster is None:
            raise UsageError("--workers needs --cluster. One process takes --threads.")

    @property
    def share(self) -> tuple[int, int]:
        """This process's, and how many there are."""
        index, count = (self.shard or "0/1").split("/")
        return int(index), int(count)
