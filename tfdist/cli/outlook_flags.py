"""The flags that `predict` and `recommend` share."""

import re
from collections.abc import Callable
from typing import TypeVar

import click

from tfdist.cli import completion_values
from tfdist.cli.command_classes import Decorator, option, together
from tfdist.cli.shared_flags import figure_option, format_option, results_argument
from tfdist.util.errors import InputError

MAX_VALUES = 64

Number = TypeVar("Number", int, float)

outlook_options = together(
    results_argument("DIR|TABLE..."),
    option("--series", metavar="TEXT", help="Use only the series whose names hold this."),
    option(
        "--model",
        metavar="NAME",
        shell_complete=completion_values.MODELS,
        help="Use only the results of this model.",
    ),
    option(
        "--devices-per-node",
        type=click.IntRange(1, 4096),
        metavar="N",
        help="Replicas on each machine at the predicted sizes. Default: as measured, or else 8.",
    ),
    option(
        "--dataset-size",
        type=click.IntRange(1, 10**13),
        metavar="N",
        help="Examples in an epoch. Default: as the runs recorded.",
    ),
    figure_option(),
    format_option,
)


def devices_option(default: str = "") -> Decorator:
    return option(
        "--devices",
        metavar="N,...",
        callback=number_list(int, "16,32"),
        help="Replicas over all nodes: the sizes to predict."
        + f" Default: {default}." * bool(default),
    )


def number_list(
    kind: Callable[[str], Number], example: str
) -> Callable[[click.Context, click.Parameter, str | None], list[Number]]:
    """A callback that reads a comma list, which is empty if its flag was not given."""

    def parse(_: click.Context, parameter: click.Parameter, text: str | None) -> list[Number]:
        if text is None:
            return []
        flag = parameter.opts[0]
        try:
            values = [kind(word) for word in re.split(r"[\s,]+", text.strip(", "))]
        except ValueError:
            fix = f"Give a list such as {example}."
            raise InputError(f"{flag} cannot be {text!r}.", fix) from None
        if len(values) > MAX_VALUES:
            raise InputError(f"{flag} has {len(values):,} values.", f"Give at most {MAX_VALUES}.")
        return values

    return parse
