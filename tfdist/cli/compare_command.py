"""`tfdist compare` compares two results folders point by point."""

from pathlib import Path

import click

from tfdist.cli.command_classes import command, option
from tfdist.cli.shared_flags import PathType, columns_option, format_option
from tfdist.cli.streams import show, warn
from tfdist.util.errors import InputError
from tfdist.util.wording import printable


@command("tfdist compare results/before results/after --fail-below 0.95")
@click.argument("a", metavar="DIR_A", type=PathType())
@click.argument("b", metavar="DIR_B", type=PathType())
@option(
    "--fail-below",
    type=float,
    metavar="RATIO",
    help="Exit with status 1 if B is surely below this share of A's speed, or fails where A ran.",
)
@columns_option
@format_option
def compare(
    a: Path, b: Path, fail_below: float | None, columns: tuple[str, ...], output_format: str
) -> None:
    """Compare the speed of two results folders, such as before and after an upgrade.

    Points match when their settings and size are the same. Each gets the ratio of B's throughput
    to A's with its interval, and what differs between the environments is listed.
    """
    from tfdist.analysis.compare import check_gate, compare_points
    from tfdist.analysis.summary import summarise
    from tfdist.report.documents.compare_document import (
        comparison_document,
        gate_line,
        why_unmatched,
    )
    from tfdist.results.reading import read_sides

    check_gate(fail_below)
    before, after = (summarise(side).points for side in read_sides([[a], [b]], warn, columns))
    for path, points in ((a, before), (b, after)):
        if not points:
            raise InputError(f"{path} holds no training run.", "Show it with tfdist allreduce.")
    comparison = compare_points(before, after, fail_below)
    if not comparison.pairs:
        raise InputError(
            f"{a} and {b} have no point in common{printable(why_unmatched(before[0], after))}.",
            "Run the same command or study for both, or see them side by side with tfdist report.",
        )
    show(comparison_document(comparison), output_format)
    if fail_below is None:
        return
    if all(pair.fails is None for pair in comparison.pairs):
        raise InputError(
            "--fail-below cannot tell a change from noise: no point has two repeats on both sides.",
            "Measure both with --repeats 3 or more.",
        )
    click.echo(f"\n{printable(gate_line(comparison))}", err=True)
    if comparison.failures:
        click.get_current_context().exit(1)
