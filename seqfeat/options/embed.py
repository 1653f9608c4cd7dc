"""What a user may ask of `embed` and `embed-grad`."""

from dataclasses import dataclass

from seqfeat.errors import UsageError
from seqfeat.options.declare import option, required
from seqfeat.options.feature import FeatureOptions, last_option

MAX_PADDED = 1 << 24


@dataclass(frozen=True, kw_only=True)
class LookupOptions(FeatureOptions):
    table_use = "required"

    unknown: str = option(
        "An id that the table lacks gives zeros, with zero and skip alike, or is an error.",
        default="zero",
        choices=("zero", "skip", "error"),
    )
    last: int | None = last_option()
    pad: bool = option("With --last N: one dense column of N vectors, zero-filled at the end.", default=False)

    def check(self) -> None:
        super().check()
        if self.pad and not 0 < (self.last or 0) <= MAX_PADDED:
            raise UsageError(f"--pad needs --last N, the length to pad to, of at most {MAX_PADDED}.")


@dataclass(frozen=True, kw_only=True)
class EmbedOptions(LookupOptions):
    op = "embed"

    column: tuple[str, ...] = required(
        "A column of ids; repeatable, globs, dotted paths into structs.", "COL", short="-c"
    )


@dataclass(frozen=True, kw_only=True)
class EmbedGradOptions(LookupOptions):
    op = "embed-grad"

    column: str = required("The column of ids.", "COL", short="-c")
    grad: str = required("The column of gradients, in the shape of embed's result.", "COL")
