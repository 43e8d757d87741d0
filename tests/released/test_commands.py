"""Every command, argument and flag of the release."""

import click
import pytest

from tests.cli.tree import COMMANDS, flags_of
from tests.commands import tfdist
from tests.released.frozen import broken, frozen

RELEASED = frozen("commands.json")


def choices_of(command, parameter):
    """Most flags are plain text to click, so only completion knows what they take."""
    offered = parameter.shell_complete(click.Context(command), "")
    return {item.value: True for item in offered if item.type == "plain"}


def describe_flag(command, parameter, spelling):
    default = parameter.to_info_dict()["default"]
    return {
        "takes_value": not parameter.is_flag,
        "repeatable": parameter.multiple,
        "required": parameter.required,
        "negates": spelling in parameter.secondary_opts,
        "default": default,
        "choices": choices_of(command, parameter),
    }


def describe(command):
    arguments = [one for one in command.params if isinstance(one, click.Argument)]
    return {
        "arguments": {
            str(place): {
                "count": one.nargs,
                "required": one.required,
                "choices": choices_of(command, one),
            }
            for place, one in enumerate(arguments)
        },
        "flags": {
            spelling: describe_flag(command, parameter, spelling)
            for spelling, parameter in flags_of(command).items()
        },
    }


def required(description):
    return {
        name for group in description.values() for name, one in group.items() if one["required"]
    }


@pytest.mark.parametrize("name", RELEASED)
def test_a_command_takes_all_that_it_took_and_needs_no_more(name):
    today = describe(COMMANDS[name])
    assert not broken(RELEASED[name], today)
    assert required(today) == required(RELEASED[name])


def test_the_short_flag_for_help_reaches_every_command():
    """A command inherits it from the top, so the table above does not have it."""
    assert "--data-dir" in tfdist("data prepare -h").stdout


@pytest.mark.parametrize("line", ["train --no-such-flag", "train --devices 0", "report absent"])
def test_bad_input_exits_with_status_2(line):
    """outputs.json has commands that exit with 0 and 1."""
    assert tfdist(line, status=2).stderr.startswith("Error: ")
