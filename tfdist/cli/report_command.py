"""`tfdist report` makes the tables, figures and HTML page of stored runs."""

from pathlib import Path
from typing import Any

import click

from tfdist.cli.command_classes import command, option
from tfdist.cli.completion import offer
from tfdist.cli.reporting import report_options, show_report
from tfdist.cli.shared_flags import (
    FIGURE_FORMATS,
    PathType,
    columns_option,
    results_argument,
    target_option,
)
from tfdist.cli.streams import show, warn
from tfdist.report.document import Document, Paragraphs
from tfdist.util.errors import InputError, suggest
from tfdist.util.files import check_writable


@command(
    "tfdist report results",
    "tfdist report results paper.csv --instance aws:p4d.24xlarge --html report.html",
)
@results_argument("DIR|TABLE...")
@columns_option
@report_options
@target_option("Report the epochs, time and cost to reach this.")
@option(
    "--dataset-size",
    type=int,
    metavar="N",
    help="Examples in an epoch, for a table of epoch times, or runs whose input does not say.",
)
@option("--per-epoch", is_flag=True, help="Print each run's curve in place of the report.")
@option("--figures", type=PathType(), metavar="DIR", help="Also write figures into this folder.")
@option(
    "--figure-format",
    metavar=",".join(FIGURE_FORMATS),
    shell_complete=offer(FIGURE_FORMATS),
    help="The formats of --figures. Default: png.",
)
def report(paths: tuple[Path, ...], figure_format: str | None, **options: Any) -> None:
    """Show throughput, scaling, accuracy, time and cost of stored runs.

    Each DIR is a folder that train, scale or run wrote with --out. Each TABLE holds results from
    elsewhere: a CSV, Markdown or .xlsx file of devices and speed or time, or a benchmark's log.
    """
    from tfdist.results.reading import read_inputs
    from tfdist.util.garbage import paused_gc

    formats = _figure_formats(figure_format, options["figures"])
    if options["figures"]:
        check_writable(options["figures"], "--figures", is_folder=True)
    with paused_gc():
        results = read_inputs(paths, warn, options.pop("columns"), options["dataset_size"])
        show_report(results, figure_formats=formats, **options)
    plain = not (options["figures"] or options["html"] or options["per_epoch"])
    if plain and options["output_format"] == "table":
        hint = Paragraphs(["Add --html FILE or --figures DIR to draw these results."])
        click.echo()
        show(Document(blocks=[hint], json={}, csv=[]), "table")


def _figure_formats(text: str | None, figures: Path | None) -> tuple[str, ...]:
    if text is not None and figures is None:
        raise InputError("--figure-format needs a folder for the figures.", "Add --figures DIR.")
    formats = dict.fromkeys(part.strip(" .").lower() for part in (text or "png").split(","))
    for name in formats:
        if name not in FIGURE_FORMATS:
            raise InputError(
                f"there is no figure format named {name!r}.", suggest(name, FIGURE_FORMATS)
            )
    return tuple(formats)
