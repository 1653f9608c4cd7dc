"""This module declares the options of `embed` and `embed-grad`."""

from seqfeat.errors import UsageError
from seqfeat.options.declare import option, required
from seqfeat.options.feature import FeatureOptions, last_option

MAX_PADDED = 1 << 24


class LookupOptions(FeatureOptions):
    """These options say how ids are looked up, which `embed` and `embed-grad` must do alike."""

    table_use = "required"

    unknown: str = option(
        "What becomes of an id that the table lacks. Both zero and skip write zeros.",
        default="zero",
        choices=("zero", "skip", "error"),
    )
    last: int | None = last_option()
    pad: bool = option("Pad every list to the length of --last, with zeros at the end.", default=False)

    def check(self) -> None:
        super().check()
        if self.pad and not 0 < (self.last or 0) <= MAX_PADDED:
            raise UsageError(f"--pad needs --last N, the length to pad to, of at most {MAX_PADDED}.")


class EmbedOptions(LookupOptions):
    """These options add the columns whose ids `embed` looks up."""

    op = "embed"

    column: tuple[str, ...] = required(
        "A column of ids. Repeat it, use a glob, or name a struct's field as a.b.", "COL", short="-c"
    )


class EmbedGradOptions(LookupOptions):
    """These options add the ids and the gradients that `embed-grad` reads."""

    op = "embed-grad"

    column: str = required("The column of ids.", "COL", short="-c")
    grad: str = required("The column of gradients, in the shape of embed's result.", "COL")
