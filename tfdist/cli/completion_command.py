"""`tfdist completion` prints the shell script that makes the tab key work."""

import click
from click.shell_completion import ZshComplete

from tfdist.cli.command_classes import command
from tfdist.cli.completion import Bash, Fish
from tfdist.cli.main import COMPLETION_VARIABLE, cli

_SHELLS = {shell.name: shell for shell in (Bash, ZshComplete, Fish)}


@command(
    "tfdist completion bash >> ~/.bashrc",
    "tfdist completion zsh >> ~/.zshrc",
    "tfdist completion fish > ~/.config/fish/completions/tfdist.fish",
)
@click.argument("shell", type=click.Choice(list(_SHELLS)), metavar="|".join(_SHELLS))
def completion(shell: str) -> None:
    """Print the tab-completion script for a shell.

    Save it once, as in the examples, and open a new shell. In zsh it must come after compinit.

    The tab key then completes commands, flags and paths, and the names of strategies, models,
    datasets, studies and instances, after a comma too.
    """
    click.echo(_SHELLS[shell](cli, {}, "tfdist", COMPLETION_VARIABLE).source())
