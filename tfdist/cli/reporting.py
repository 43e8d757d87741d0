"""Declare the report's flags and print it, for `report`, `train`, `scale` and `run`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tfdist.analysis.cost import DEFAULT_PROJECT_EPOCHS, check_project_epochs
from tfdist.analysis.prices.pricing import PRICE_OPTIONS
from tfdist.cli.command_classes import option, together
from tfdist.cli.price_flags import price_options, pricing_from
from tfdist.cli.shared_flags import COST, RESULTS, PathType, result_options
from tfdist.cli.streams import note_beside, show, warn
from tfdist.util.files import check_writable

if TYPE_CHECKING:
    from tfdist.analysis.point_selection import Selection
    from tfdist.analysis.verdicts import Standing
    from tfdist.results.reading import Result

REPORT_OPTIONS = ("output_format", *PRICE_OPTIONS, "project_epochs", "html")

_OPTIONS = together(
    result_options,
    option(
        "--html",
        type=PathType(),
        metavar="FILE",
        section=RESULTS,
        help="Also write the report as one page that works offline.",
    ),
    price_options(),
    option(
        "--project-epochs",
        type=int,
        default=DEFAULT_PROJECT_EPOCHS,
        metavar="N",
        section=COST,
        help="Project the time and cost of short benchmarks to this many epochs.",
    ),
)


def report_options(command: Callable[..., None]) -> Any:
    """Add the options named in REPORT_OPTIONS, for `show_report`."""

    # They are checked first, so that a typing slip is not found after hours of training.
    @functools.wraps(command)
    def checked(**options: Any) -> None:
        pricing_from(options, warn)
        check_project_epochs(options["project_epochs"])
        if options["html"]:
            check_writable(options["html"], "--html")
        command(**options)

    return _OPTIONS(checked)


def show_report(
    records: Sequence["Result"],
    *,
    output_format: str,
    figures: Path | None,
    project_epochs: int,
    html: Path | None = None,
    target_accuracy: float | str | None = None,
    dataset_size: int | None = None,
    figure_formats: Sequence[str] = ("png",),
    per_epoch: bool = False,
    standing: "Standing | None" = None,
    selection: "Selection | None" = None,
    **prices: Any,
) -> None:
    """Print the results to standard output, and write the figures and the page if asked."""
    from tfdist.analysis.summary import summarise
    from tfdist.report.documents.report_document import epochs_document, report_document
    from tfdist.report.findings import standing_findings
    from tfdist.report.notes import note_lines

    summary = summarise(
        records,
        pricing=pricing_from(prices),
        project_epochs=project_epochs,
        target_accuracy=target_accuracy,
        dataset_size=dataset_size,
        selection=selection,
    )
    summary = replace(summary, standing=standing)
    if per_epoch:
        show(epochs_document(summary), output_format)
    else:
        show(report_document(summary, has_page=bool(html)), output_format)
    note_beside([*note_lines(summary.points), *standing_findings.standing(summary)], output_format)
    if figures is not None:
        from tfdist.report.figures.figure_files import write_figures

        if write_figures(summary, figures, formats=figure_formats):
            click.echo(f"Figures: {figures}", err=True)
        else:
            click.echo("There are no figures, since no run was measured.", err=True)
    if html is not None:
        from tfdist.report.html import write_html

        write_html(summary, html)
        click.echo(f"Page: {html}", err=True)
