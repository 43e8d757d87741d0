"""Reword click's usage errors as a cause and a fix, like every other error."""

from collections.abc import Iterator
from difflib import get_close_matches

import click

from tfdist.cli.command_classes import Command
from tfdist.util.errors import InputError, suggest

# Other tools use these names for our flags. No likeness of spelling would find them.
_SYNONYMS = {
    "--bs": "--batch-size",
    "--gpus": "--devices",
    "--json": "--format",
    "--lr": "--learning-rate",
    "--num-gpus": "--devices",
    "--output-dir": "--out",
    "-b": "--batch-size",
    "-np": "--devices",
    "-o": "--out",
}
_MIN_SIMILARITY = 0.75


def explain(error: click.UsageError, typed: list[str]) -> InputError:
    context = error.ctx
    assert context is not None
    example = _example(context)
    match error:
        case click.NoSuchOption(option_name=name):
            # Click reads -steps as -s, -t and so on.
            word = next((word for word in typed if word.startswith(name)), name)
            word = name if name.startswith("--") else word.partition("=")[0]
            cause = f"{context.command_path} has no flag {word}."
            return InputError(cause, _fix_for_flag(word, context))
        case click.MissingParameter(param=click.Parameter() as parameter):
            wanted = parameter.make_metavar(context).rstrip(".")
            return InputError(f"{context.command_path} needs {wanted}.", example)
        case click.BadParameter(param=click.Parameter() as parameter):
            return _bad_value(parameter, error.message, typed, context)
    cause = error.message.rstrip(".")
    if "extra argument" in cause:
        words = cause.partition("(")[2].removesuffix(")")
        return InputError(
            f"{context.command_path} does not know what to do with {words!r}.",
            f"Put a value after its flag, and join a list with commas and no spaces.\n{example}",
        )
    return InputError(f"{cause[0].lower()}{cause[1:]}.", example)


def _example(context: click.Context) -> str:
    assert isinstance(context.command, Command)
    return f"For example: {context.command.examples[0]}"


def _fix_for_flag(word: str, context: click.Context) -> str:
    flags = _flags(context.command, context)
    spelled = "--" + word.lstrip("-").lower().replace("_", "-")
    meant = _SYNONYMS.get(word) or _SYNONYMS.get(spelled, spelled)
    if meant in flags:
        return f"Did you mean {meant}?"
    arguments = (one for one in context.command.params if isinstance(one, click.Argument))
    if any(meant == f"--{one.name}" for one in arguments):
        return f"Give the {meant[2:]} with no flag before it.\n{_example(context)}"
    root = context.find_root()
    if others := [
        name for name, one in _commands(root.command, root) if meant in _flags(one, root)
    ]:
        return f"Leave it out: it is a flag of tfdist {', '.join(others)}.\n{_example(context)}"
    longer = [flag for flag in flags if flag.startswith(spelled)]
    if near := longer or get_close_matches(spelled, flags, n=1, cutoff=_MIN_SIMILARITY):
        return f"Did you mean {' or '.join(near[:3])}?"
    return f"See {context.command_path} --help."


def _flags(command: click.Command, context: click.Context) -> list[str]:
    shown = (one for one in command.get_params(context) if one.get_help_record(context))
    return [name for one in shown for name in (*one.opts, *one.secondary_opts)]


def _commands(group: click.Command, context: click.Context) -> Iterator[tuple[str, click.Command]]:
    if isinstance(group, click.Group):
        for name in group.list_commands(context):
            if command := group.get_command(context, name):
                yield name, command
                yield from ((f"{name} {sub}", one) for sub, one in _commands(command, context))


def _bad_value(
    parameter: click.Parameter, message: str, typed: list[str], context: click.Context
) -> InputError:
    is_flag = isinstance(parameter, click.Option)
    name = parameter.opts[0] if is_flag else f"the {parameter.name}"
    words = [part for word in typed for part in word.split("=", word.startswith("--"))]
    places = [place for place, word in enumerate(words[:-1]) if word in parameter.opts]
    value = words[places[-1] + 1] if places else words[-1]
    name = words[places[-1]] if places else name
    cause = f"{name} cannot be {value!r}"
    match parameter.type:
        case click.Choice(choices=choices):
            return InputError(f"{cause}.", suggest(value, choices))
        case click.IntRange(min=least, max=most):
            limits = f"from {least:,} to {most:,}" if most else f"of {least:,} or more"
            rule = f"it should be a whole number {limits}"
        case click.FloatRange(min=least):
            rule = f"it should be a number above {least:g}"
        case click.types.IntParamType():
            rule = "it should be a whole number"
        case click.types.FloatParamType():
            rule = "it should be a number"
        case _:
            rule = f"{message[0].lower()}{message[1:].rstrip('.')}"
    fix = f"{name}: {parameter.help}" if isinstance(parameter, click.Option) else "Name another."
    return InputError(f"{cause}: {rule}.", fix)
