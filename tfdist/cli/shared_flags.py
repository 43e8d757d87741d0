"""The flags that several commands share and that are no option of a run. Each is declared once."""

from pathlib import Path
from typing import Any

import click

from tfdist.cli.command_classes import Decorator, option
from tfdist.report.export import FORMATS
from tfdist.util.errors import InputError
from tfdist.util.files import expand_home

RESULTS = "Results"
FIGURE_FORMATS = ("png", "svg", "pdf")


class UserPath(click.Path):
    """With ~ spelled out, which a shell does not do in --out=~/results."""

    def __init__(self) -> None:
        super().__init__(path_type=Path, readable=False)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        if value == "":  # from a shell variable that was never set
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

rerun_option = option(
    "--rerun",
    type=click.Choice(["missing", "failed", "all"], case_sensitive=False),
    default="missing",
    section=RESULTS,
    help="Which runs to make: missing is what is absent or crashed, failed adds diverged and "
    "out-of-memory runs, and all measures everything again.",
)


def results_argument(metavar: str, *, required: bool = True) -> Decorator:
    return click.argument("paths", metavar=metavar, nargs=-1, required=required, type=UserPath())


def out_option(text: str = "The results folder.", default: str | None = "results") -> Decorator:
    return option(
        "--out", type=UserPath(), default=default, metavar="DIR", section=RESULTS, help=text
    )


def repeats_option(default: int | str) -> Decorator:
    """A `default` in words is one that the study works out."""
    in_words = isinstance(default, str)
    return option(
        "--repeats",
        type=click.IntRange(min=1),
        default=None if in_words else default,
        metavar="N",
        section=RESULTS,
        help="Runs per point, each in fresh processes." + f" Default: {default}." * in_words,
    )


def figure_option(
    text: str = "Also draw the result, as .png, .svg or .pdf.", default: str | None = None
) -> Decorator:
    return option(
        "--figure",
        type=UserPath(),
        default=default,
        callback=_checked_figure,
        metavar="FILE",
        section=RESULTS,
        help=text,
    )


def _checked_figure(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    from tfdist.util.files import check_writable

    if path and path.suffix[1:].lower() not in FIGURE_FORMATS:
        raise InputError(f"--figure cannot be {path}.", "Name a .png, .svg or .pdf file.")
    if path:
        check_writable(path, "--figure")
    return path


def target_option(text: str) -> Decorator:
    """--target-accuracy, for the commands that read stored runs."""
    return option(
        "--target-accuracy",
        callback=_parsed_target,
        metavar="X",
        section=RESULTS,
        help=f"{text} It is a validation accuracy, such as 0.94 or 94%.",
    )


def _parsed_target(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    """Spelled as it is for a run."""
    if text is None:
        return None
    from tfdist.spec.run_spec import parse_accuracy

    return parse_accuracy(text)
