"""`tfdist report` makes the tables, figures and HTML page of stored runs."""

from pathlib import Path
from typing import Any

from tfdist.cli.command_classes import command, option
from tfdist.cli.completion import offer
from tfdist.cli.reporting import report_options, show_report
from tfdist.cli.shared_flags import (
    PathType,
    columns_option,
    results_argument,
    selection_options,
    target_option,
)
from tfdist.cli.streams import warn
from tfdist.report.export import FIGURE_FORMATS
from tfdist.util.errors import InputError, suggest
from tfdist.util.files import check_writable


@command(
    "tfdist report results",
    "tfdist report results --instance aws:p4d.24xlarge --html report.html",
    "tfdist report results --mode weak --where precision=fp16 --figures figures",
)
@results_argument("DIR|TABLE...")
@selection_options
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
@option(
    "--figures",
    type=PathType(),
    metavar="DIR",
    help="Also write the figures into this folder, each with its notes beside it.",
)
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
    from tfdist.analysis.point_selection import SELECTION_OPTIONS, Selection
    from tfdist.results.reading import read_inputs
    from tfdist.util.garbage import paused_gc

    selection = Selection.of(**{name: options.pop(name) for name in SELECTION_OPTIONS})
    formats = _figure_formats(figure_format, options["figures"])
    if options["figures"]:
        check_writable(options["figures"], "--figures", is_folder=True)
    with paused_gc():
        results = read_inputs(paths, warn, options.pop("columns"), options["dataset_size"])
        show_report(results, figure_formats=formats, selection=selection, **options)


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
