"""This module defines `seqfeat completion`, which lets a shell complete commands, flags and their choices."""

import click

VARIABLE = "_SEQFEAT_COMPLETE"  # by which the shell's script asks for completions

EXAMPLES = """\b
Add one of these lines to your shell's start-up file:
  eval "$(seqfeat completion bash)"
  eval "$(seqfeat completion zsh)"
  seqfeat completion fish | source
"""


@click.command(epilog=EXAMPLES)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that sets up tab completion in a shell."""
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "seqfeat", VARIABLE, f"{shell}_source")
