"""Declare the flags that several commands share and that are not options of a run."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from tfdist.cli.command_classes import Decorator, option, together
from tfdist.cli.completion import offer
from tfdist.cli.streams import DETAILS, note
from tfdist.report.export import FIGURE_FORMATS, FORMATS
from tfdist.spec.models import MODELS
from tfdist.util.errors import InputError
from tfdist.util.files import check_writable, expand_home

RESULTS = "Results"
COST = "Cost"


class PathType(click.Path):
    """This type of parameter is a path with ~ expanded, which a shell leaves in --out=~/x."""

    def __init__(self) -> None:
        super().__init__(path_type=Path, readable=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if value == "":  # An unset shell variable gives this.
            self.fail("It should be a path.", param, ctx)
        return expand_home(value)


format_option = option(
    "--format",
    "output_format",
    type=click.Choice(FORMATS, case_sensitive=False),
    default="table",
    section=RESULTS,
    help="How to print the results.",
)

result_options = together(
    format_option,
    option(
        "--details",
        is_flag=True,
        expose_value=False,
        callback=lambda context, _, given: context.meta.update({DETAILS: given}),
        section=RESULTS,
        help="Print every table and note, and not only the answer.",
    ),
)

rerun_option = option(
    "--rerun",
    type=click.Choice(["missing", "failed", "all"], case_sensitive=False),
    default="missing",
    section=RESULTS,
    help="Which runs to make: missing is what is absent or crashed, failed adds diverged and "
    "out-of-memory runs, and all measures everything again.",
)


columns_option = option(
    "--columns",
    multiple=True,
    metavar="KEY=HEADING,...",
    help="Say what a table's columns hold, as in 'devices=GPUs,epoch_time=Seconds'.",
)


def results_argument(metavar: str, *, required: bool = True) -> Decorator:
    return click.argument("paths", metavar=metavar, nargs=-1, required=required, type=PathType())


def out_option(text: str = "The results folder.", default: str | None = "results") -> Decorator:
    return option(
        "--out", type=PathType(), default=default, metavar="DIR", section=RESULTS, help=text
    )


def repeats_option(default: int) -> Decorator:
    return option(
        "--repeats",
        type=click.IntRange(min=1),
        default=default,
        metavar="N",
        section=RESULTS,
        help="Runs per point, each in fresh processes.",
    )


def figure_option(
    text: str = "Also draw the result, as .png, .svg or .pdf.", default: str | None = None
) -> Decorator:
    return option(
        "--figure",
        type=PathType(),
        default=default,
        callback=_checked_figure,
        metavar="FILE",
        section=RESULTS,
        help=text,
    )


def _checked_figure(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix[1:].lower() not in FIGURE_FORMATS:
        raise InputError(f"--figure cannot be {path}.", "Name a .png, .svg or .pdf file.")
    if path:
        check_writable(path, "--figure")
    return path


def target_option(text: str) -> Decorator:
    """Add --target-accuracy to a command that reads stored runs."""
    return option(
        "--target-accuracy",
        callback=_parsed_target,
        metavar="X",
        section=RESULTS,
        help=f"{text} It is a validation accuracy, such as 0.94 or 94%, or a bound on any "
        "metric, such as 'val_auc>=0.9' or val_loss:below:0.3.",
    )


def _parsed_target(_: click.Context, __: click.Parameter, text: str | None) -> float | str | None:
    if text is None:
        return None
    from tfdist.spec.run_spec import parse_accuracy

    return parse_accuracy(text)


def duration_option(name: str, text: str) -> Decorator:
    """Add a flag that takes a time, and gives the command its seconds."""
    return option(name, metavar="TIME", callback=_parsed_duration, section=COST, help=text)


def _parsed_duration(
    _: click.Context, parameter: click.Parameter, text: str | None
) -> float | None:
    if text is None:
        return None
    from tfdist.study.caps import is_bare_number, parse_duration

    name, text = parameter.opts[0], text.strip()
    seconds = parse_duration(text, name)
    if is_bare_number(text):
        note(f"{name} {text} is taken as seconds. For minutes or hours, give {text}m or {text}h.")
    return seconds


def _strategy_names() -> tuple[str, ...]:
    # At the top of the file, this import would load pydantic for every command.
    from tfdist.spec.strategies import STRATEGY_NAMES

    return STRATEGY_NAMES


_choice = partial(option, section="Choosing among the results")
selection_options = together(
    _choice(
        "--strategy",
        metavar="NAME,...",
        shell_complete=offer(_strategy_names),
        help="Use only the results of these strategies.",
    ),
    _choice(
        "--mode",
        metavar="strong,weak",
        shell_complete=offer(("strong", "weak")),
        help="Use only the results of this mode of scaling.",
    ),
    _choice(
        "--model",
        metavar="NAME,...",
        shell_complete=offer(MODELS, or_path=True),
        help="Use only the results of these models.",
    ),
    _choice(
        "--script",
        metavar="FILE.py",
        shell_complete=offer((), or_path=True),
        help="Use only the results of this script.",
    ),
    _choice(
        "--where",
        multiple=True,
        metavar="OPTION=VALUE,...",
        help="Use only the runs that had one of these values, as in precision=fp16,bf16. "
        "May be repeated.",
    ),
    _choice("--series", metavar="TEXT", help="Use only the series whose names hold this."),
)

MAX_VALUES = 64
Number = TypeVar("Number", int, float)
prediction_options = together(
    results_argument("DIR|TABLE..."),
    columns_option,
    selection_options,
    option(
        "--devices-per-node",
        type=click.IntRange(1, 4096),
        metavar="N",
        help="Replicas on each machine at the predicted sizes. Default: as --instance holds "
        "them, as measured, or else 8.",
    ),
    option(
        "--dataset-size",
        type=click.IntRange(1, 10**13),
        metavar="N",
        help="Examples in an epoch. Default: as the runs recorded.",
    ),
    figure_option(),
    result_options,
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
    """Return a callback that parses a comma list, which is empty if its flag was not given."""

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
