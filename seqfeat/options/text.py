"""These functions declare the options that tell how a text file is laid out, where its content does not."""

from typing import Any

from seqfeat.errors import UsageError
from seqfeat.options.declare import option

NO_SEPARATOR = "none"
LINE_FORMATS = ("id-list", "slot:value", "value:slot")
_NEVER_BETWEEN = set("\0\r\n\x1e\x1f")  # the last two stand in for other delimiters


def header_option(file: str) -> Any:
    help = f"Whether the first line of {file} names the columns.  [default: guessed]"
    return option(help, choices=("yes", "no"))


def delimiter_option(file: str) -> Any:
    help = f"What separates the cells of {file}, such as ';' or '\\t'.  [default: guessed]"
    return option(help, "TEXT", parse=_parse_delimiter)


def encoding_option(file: str) -> Any:
    return option(f"The encoding of {file}, such as gbk.  [default: UTF-8]", "NAME", parse=_parse_encoding)


def format_option() -> Any:
    help = "For lines that are not in columns: an id and then its items, or pairs of a slot and a value."
    return option(help, choices=LINE_FORMATS)


def list_separator_option(cell: str = "a cell of text") -> Any:
    help = f"What separates a list's entries in {cell}, such as '|'; '{NO_SEPARATOR}' if each cell"
    return option(f"{help} is one value. Lists in brackets need none.", "TEXT", parse=_parse_separator)


def _parse_separator(flag: str, text: str) -> str:
    if not text or not _NEVER_BETWEEN.isdisjoint(text) or text.encode(errors="replace").decode() != text:
        raise UsageError(f"{flag} {text!r} is not text that can stand inside a line.")
    return text


def _parse_delimiter(flag: str, text: str) -> str:
    r"""Return a delimiter. It may be written as an escape, such as `\t` or `\001`, for ease of typing."""
    if text.startswith("\\") and text[1:2] in ("t", "x", "u", "0"):
        try:
            text = text.encode().decode("unicode_escape")
        except UnicodeError:
            raise UsageError(f"{flag} {text!r} is not an escape such as \\t or \\x01.") from None
    if '"' in text:
        raise UsageError(f"{flag} {text!r} has a quote in it, which starts a quoted cell.")
    return _parse_separator(flag, text)


def _parse_encoding(flag: str, name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise UsageError(f"{flag} {name!r} is not an encoding that Python knows, such as gbk.") from None
    return name
