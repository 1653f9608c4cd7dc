"""This module parses durations, and declares the options for histories that have times."""

import re
from fractions import Fraction

from seqfeat.errors import UsageError
from seqfeat.options.declare import NANOSECONDS as NANOSECONDS
from seqfeat.options.declare import SECOND as SECOND
from seqfeat.options.declare import Options, declared, option
from seqfeat.options.text import delimiter_option, encoding_option, header_option
from seqfeat.options.where import where_option

ALL = "all"  # the window with no limit
_TERM = r"([0-9]{1,20}(?:\.[0-9]{1,20})?)(ns|us|ms|[smhdw])"


def nanoseconds(duration: str, flag: str = "") -> int:
    """Return a duration such as 1.5h in nanoseconds. `flag` names its option in the error."""
    total = sum(Fraction(number) * NANOSECONDS[unit] for number, unit in re.findall(_TERM, duration))
    if not re.fullmatch(f"(?:{_TERM})+", duration) or total % 1:
        units = f"The units are {', '.join(NANOSECONDS)}."
        if "," in duration and flag != "--window":
            units += " It takes only one. For several, give each a feature of its own in a job."
        raise UsageError(f"{flag} {duration!r} is not a duration such as 30m, 1.5h or 7d. {units}")
    return int(total)


def directives(time_format: str) -> set[str]:
    """Return the letters that follow a % in a format of `strptime`."""
    return set(re.findall("%(.)", time_format))


def _parse_time_format(flag: str, text: str) -> str:
    """Return a format, or raise if it is not one or would lose part of a time."""
    from datetime import UTC, datetime

    try:
        example = datetime(2001, 2, 3, 16, tzinfo=UTC).strftime(text)
        found = datetime.strptime(example, text)
    except (ValueError, re.error) as error:
        raise UsageError(f"{flag} {text!r} is not a format of Python's strptime: {error}.") from None
    if found.year != 2001:
        raise UsageError(f"{flag} {text!r} has no year.")
    if found.hour == 4:
        raise UsageError(f"{flag} {text!r} has hours from 1 to 12, but no %p to tell morning from evening.")
    if {"H", "p"} <= directives(text):
        raise UsageError(f"{flag} {text!r} has %p, which means nothing beside %H. Use %I for the hour.")
    if "Z" in directives(text):
        raise UsageError(f"{flag} cannot take a zone from its name. Use %z, or write the name itself.")
    return text


class TimeOptions(Options):
    """These options say where each row's history comes from, and which of its entries count."""

    events: tuple[str, ...] = option(
        "A log of events to take each row's history from. -c then names its columns.",
        "PATH",
        (),
        is_path=True,
        takes_frames=True,
    )
    by: tuple[str, ...] = option(
        "The key that matches events to rows, such as user_id; repeatable.", "COL", ()
    )
    time: str | None = option(
        "The column of each row's time. Only what came strictly before it counts.", "COL"
    )
    event_by: tuple[str, ...] = option("The events' name for the column of --by, if it differs.", "COL", ())
    event_time: str | None = option("The events' name for the column of --time, if it differs.", "COL")
    event_where: tuple[str, ...] = where_option("events")
    event_header: str | None = header_option("events in CSV")
    event_delimiter: str | None = delimiter_option("events in CSV")
    event_encoding: str | None = encoding_option("events in text")
    times: str | None = option("For histories stored as lists: the column that has each entry's time.", "COL")
    window: tuple[str, ...] = option(
        "Use only entries at most this old, or 'all'. Each window gets its own result.",
        "1d,7d,...",
        (),
        splits_at_commas=True,
        is_duration=True,
    )
    window_from: str = option(
        "Whether windows reach back from the row's time, or from its cutoff as a nightly refresh's do.",
        default="row",
        choices=("row", "cutoff"),
    )
    gap: str | None = option(
        "Ignore the entries that came this shortly before the row's time.", "DURATION", is_duration=True
    )
    align: str | None = option(
        "After any --gap, round the cutoff down to a multiple of this, in UTC.", "DURATION", is_duration=True
    )
    time_unit: str | None = option("The unit of times that are numbers.", choices=("s", "ms", "us", "ns"))
    time_format: str | None = option(
        "The strptime format of times in text, such as '%m/%d/%Y %H:%M'.", "FORMAT", parse=_parse_time_format
    )

    @property
    def has_times(self) -> bool:
        return bool(self.events or self.times is not None)

    @property
    def durations(self) -> list[tuple[str, str]]:
        """Return the flag and the text of each duration that is given."""
        single = {"--gap": self.gap, "--align": self.align}
        given = [(flag, text) for flag, text in single.items() if text is not None]
        return [("--window", text) for text in self.window if text != ALL] + given

    @property
    def endings(self) -> list[str]:
        """Return what each window adds to the names of its results."""
        return [f"_{window}" for window in self.window] or [""]

    @property
    def widest_window(self) -> int:
        """Return the number of the window that holds all that the others do."""
        lengths = [float("inf") if text == ALL else nanoseconds(text) for text in self.window] or [0]
        return lengths.index(max(lengths))

    def check(self) -> None:
        """Raise if a duration is invalid, or if an option lacks the events or times that it needs."""
        super().check()
        for flag, text in self.durations:
            if not nanoseconds(text, flag) and flag != "--gap":
                raise UsageError(f"{flag} must be longer than {text}.")
        for name in (
            "by",
            "event_by",
            "event_time",
            "event_where",
            "event_header",
            "event_delimiter",
            "event_encoding",
        ):
            if getattr(self, name) and not self.events:
                raise UsageError(f"{declared(TimeOptions)[name].flag} needs --events.")
        others = {"--time": self.time, "--time-unit": self.time_unit, "--time-format": self.time_format}
        for flag, value in [*self.durations, *others.items(), *(("--window", text) for text in self.window)]:
            if value is not None and not self.has_times:
                raise UsageError(f"{flag} needs each entry's time, from --events or --times.")
        if self.events and self.times is not None:
            raise UsageError("--events and --times both give the histories' times. Give only one.")
        if self.has_times and self.time is None:
            source = "--events" if self.events else "--times"
            raise UsageError(f"{source} needs --time, the time of each row.")
        if self.events and not self.by:
            raise UsageError("--events needs --by, the column that says whose events a row takes.")
        if self.event_by and len(self.event_by) != len(self.by):
            raise UsageError("give one --event-by for each --by, in the same order.")
        if "-" in self.events:
            raise UsageError("--events needs a file or folder, not standard input.")
