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
    device: str = option(
        "auto takes a GPU where the job is large enough to repay starting it. cuda never falls back.",
        "auto|cpu|cuda|cuda:N",
        "auto",
    )
    threads: int | None = option("[default: the cores available]", "N", least=1, most=1024)
    memory: int | None = option("Memory for the rows in flight, such as 512MB.", "SIZE", is_size=True)
    report: str | None = option("Write the run's summary for machines.", "FILE.json", is_path=True)
    quiet: bool = option("No progress bar or summary. Warnings and errors still show.", default=False)

    def check(self) -> None:
        check_list_separator(self.list_separator)
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", self.device):
            raise UsageError(f"--device {self.device!r} is not one of auto, cpu, cuda and cuda:N.")
