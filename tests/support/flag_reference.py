"""This prints the manual's page of flags: `python -m tests.support.flag_reference > docs/flags.md`."""

from collections import defaultdict

import click

from seqfeat.commands import load_command, summaries
from seqfeat.commands.topics import TOPICS, TopicCommand, topic_of

HEAD = """# Flags

This page lists every flag by topic, with the text that `seqfeat COMMAND --help` shows. The other pages of the
reference explain the flags in full, and [Job files](jobs.md) says which keys they become.

"Operations" below means `pool`, `history`, `embed`, `arith`, `graph`, `embed-grad` and `graph-grad`.

## Tab completion

Your shell can complete commands, flags, their choices and the names of files. Add one of these lines to its
start-up file:

```text
eval "$(seqfeat completion bash)"
eval "$(seqfeat completion zsh)"
seqfeat completion fish | source
```
"""
OPERATIONS = ["pool", "history", "embed", "arith", "graph", "embed-grad", "graph-grad"]


def page():
    rows = {topic: defaultdict(list) for topic in TOPICS}
    for name in summaries():
        command = load_command(name)
        for option in command.params if isinstance(command, TopicCommand) else ():
            if isinstance(option, click.Option):
                rows[topic_of(option.name)][option.get_help_record(click.Context(command))].append(name)
    lines = [HEAD]
    for topic, own in rows.items():
        lines += [f"## {topic}\n", "| flag | commands | meaning |", "| --- | --- | --- |"]
        for flag, meaning in sorted(own, key=lambda record: record[0].split("--")[1].split()[0]):
            cells = f"`{flag}`", _listed(own[flag, meaning]), " ".join(meaning.split())
            lines.append(
                "| " + " | ".join(cell.replace("|", "\\|").replace("*", "\\*") for cell in cells) + " |"
            )
        lines.append("")
    return "\n".join(lines)


def _listed(commands):
    has_all = set(OPERATIONS) <= set(commands)
    return ", ".join(
        ["operations"] * has_all + [f"`{each}`" for each in commands if not (has_all and each in OPERATIONS)]
    )


if __name__ == "__main__":
    print(page(), end="")
