"""Every command of tfdist, by the words that start it."""

import click

from tfdist.cli.command_classes import HELP_ALL
from tfdist.cli.main import cli


def _walk(name, command):
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from _walk(f"{name} {child}", command.get_command(context, child))


COMMANDS = dict(_walk("tfdist", cli))


def flags_of(command):
    """Each spelling of each flag, with its parameter."""
    return {
        spelling: parameter
        for parameter in command.get_params(click.Context(command))
        if isinstance(parameter, click.Option)
        for spelling in (*parameter.opts, *parameter.secondary_opts)
    }


def help_of(name, width=100, *, whole=False):
    """What --help prints or, if `whole`, --help-all."""
    command = COMMANDS[name]
    context = command.context_class(command, info_name=name, terminal_width=width)
    context.meta[HELP_ALL] = whole
    return command.get_help(context)
