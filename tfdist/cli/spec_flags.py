"""Make flags from the fields of RunSpec and Site, so that an option is declared only there."""

import sys
from collections.abc import Collection, Mapping
from typing import Any, Literal, get_args, get_origin

from tfdist.cli.command_classes import Decorator, option, together
from tfdist.cli.completion import offer
from tfdist.spec.datasets import DATASETS
from tfdist.spec.labelling import Labelling
from tfdist.spec.models import MODELS
from tfdist.spec.options.declare import Options, UserPath, options_of, validated
from tfdist.spec.options.site import Site
from tfdist.spec.run_spec import OPTIONS, SYNTHETIC, RunSpec, flag
from tfdist.spec.strategies import STRATEGY_NAMES
from tfdist.study.study import split_values
from tfdist.util.errors import InputError

DATA_OPTIONS = ("data_dir", *Labelling._fields)
DATASET_NAMES = offer([SYNTHETIC, *DATASETS])
_NAMED_VALUES = {
    "model": offer(MODELS, or_path=True),
    "script": offer((), or_path=True),
    "dataset": DATASET_NAMES,
    "strategy": offer(STRATEGY_NAMES),
}


def spec_options(without: Collection[str] = ()) -> Decorator:
    """Add a flag per option. Values stay text: RunSpec validates them, as it does a study's."""
    return together(*(spec_option(name) for name in OPTIONS if name not in without))


def spec_option(name: str, text: str | None = None) -> Decorator:
    """Add one option's flag. `text` replaces its help where the usual one would mislead."""
    return _flag_of(RunSpec, name, text)


def site_options(without: Collection[str] = ()) -> Decorator:
    return together(*(_flag_of(Site, name) for name in Site.model_fields if name not in without))


def take_site(options: dict[str, Any]) -> Site:
    """Remove the site's flags from `options`, and validate them."""
    values = {name: options.pop(name, None) for name in Site.model_fields}
    return validated(Site, {name: value for name, value in _given(values).items() if value != ()})


def _flag_of(model: type[Options], name: str, text: str | None = None) -> Decorator:
    declared, field = options_of(model)[name], model.model_fields[name]
    shared = {
        "section": declared.group,
        "help": text or declared.help + _help_suffix(field.default),
    }
    if field.annotation is bool:
        return option(f"{flag(name)}/--no-{flag(name)[2:]}", name, default=None, **shared)
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    is_path = field.annotation == UserPath | None
    return option(
        flag(name),
        name,
        metavar=declared.metavar or "|".join(choices),
        multiple=field.default == (),
        shell_complete=_NAMED_VALUES.get(name, offer(choices, or_path=is_path)),
        **shared,
    )


def _help_suffix(default: Any) -> str:
    if default is None or default is False:
        return ""
    if default == ():
        return " May be repeated."
    if default is True:
        return " Default: on."
    return f" Default: {default:g}." if isinstance(default, float) else f" Default: {default}."


def command_line() -> list[str]:
    """Return the command line to record. An --env keeps its value only for a recorded variable."""
    from tfdist.launch.machine import recorded_variables

    words = ["tfdist"]
    for word in sys.argv[1:]:
        prefix = "--env=" * word.startswith("--env=")
        name, _, value = word.removeprefix(prefix).partition("=")
        hidden = (prefix or words[-1] == "--env") and not recorded_variables({name: value})
        words.append(prefix + name if hidden else word)
    return words


def single_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags that were given, and refuse any that holds a list."""
    for name, axis in as_axes(values).items():
        if len(axis) > 1:
            raise InputError(
                f"{flag(name)} has several values, and this command takes one.",
                "Use tfdist scale for a list of values.",
            )
    return _given(values)


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def as_axes(values: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the flags that were given, each split at its commas into a list."""
    return {
        name: split_values(name, value) if isinstance(value, str) else [value]
        for name, value in _given(values).items()
    }


def data_options() -> Decorator:
    """Add the flags that say where a dataset is, and how it is labelled."""
    return together(*map(spec_option, DATA_OPTIONS))
