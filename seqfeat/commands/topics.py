"""A `TopicCommand` shows its examples and its common flags first, and then the other flags by topic."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import click

COMMON, OWN = "Common flags", "What to compute"
_TEXT = "Reading text files"
# Each topic with the names of its options, in the order of the help. An option with no topic is in `OWN`.
TOPICS: dict[str, Sequence[str]] = {
    OWN: (),
    "CVM": ("cvm*",),
    "Events and times": ("event*", "by", "time*", "window*", "gap", "align", "half_life", "ages"),
    "Edges": ("edge*", "src", "dst", "undirected", "dedupe", "self_loops", "norm"),
    "Bipartite graphs": ("out_size", "receiver*", "sender_output"),
    "The table": (
        *("table*", "key", "vector", "tensor", "one_hot", "hash", "quantized"),
        *("duplicate_keys", "normalize", "start_index", "padding_idx"),
    ),
    _TEXT: ("*header", "*delimiter", "*encoding", "*list_separator", "format", "slots", "label_slot"),
    "The rows and the output": (
        *("output", "where", "keep", "drop", "concat", "compression", "checksums"),
        *("overwrite", "resume", "fail_if_empty", "fsync"),
    ),
    "Device and memory": ("device", "threads", "memory", "gpu_memory", "spill", "warm"),
    "Several machines": ("shard", "cluster", "workers"),
    "Messages": ("report", "quiet", "debug", "*help"),
}


def topic_of(option: str) -> str:
    """Return an option's topic. Text is tried first, or `edge_header` would count among the edges."""
    matching = (
        topic for topic in (_TEXT, *TOPICS) if any(fnmatchcase(option, each) for each in TOPICS[topic])
    )
    return next(matching, OWN)


class TopicCommand(click.Command):
    """This command's help has its epilog as examples, then the options in `common`, and then the topics."""

    def __init__(self, *arguments: Any, common: Sequence[str] = (), **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self._common = common

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        if self.epilog:
            formatter.write_paragraph()
            formatter.write_text(self.epilog)
        flags = (each for each in self.get_params(ctx) if isinstance(each, click.Option))
        records = {each.name or "": record for each in flags if (record := each.get_help_record(ctx))}
        sections = {COMMON: [records.pop(name) for name in self._common]}
        sections |= {
            topic: [own for name, own in records.items() if topic_of(name) == topic] for topic in TOPICS
        }
        for title, own in sections.items():
            if own:
                with formatter.section(title):
                    formatter.write_dl(own, col_max=26)
