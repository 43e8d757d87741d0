"""Print results, warnings and notes, whether a terminal, a file or a pipe reads them."""

import io
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from tfdist.report.console import printable_lines
from tfdist.report.document import Document
from tfdist.report.export import export
from tfdist.util.errors import TfdistError
from tfdist.util.wording import printable

if TYPE_CHECKING:
    from tfdist.report.figures.chart import Chart

DETAILS = "tfdist.details"
"""Under this key, click's context says whether --details was given."""


def show(document: Document, output_format: str) -> None:
    """Print a result. On a terminal, a table is fitted to its width."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    details = click.get_current_context().meta.get(DETAILS, False)
    click.echo(export(document, output_format, width, details=details))


def write_chart(chart: "Chart", path: Path) -> None:
    """Save the chart that --figure asks for, and say where it is."""
    from tfdist.report.figures.figure_files import save_chart

    save_chart(chart, path)
    click.echo(f"Figure: {path}", err=True)


def warn(message: str) -> None:
    click.echo(f"Warning: {printable_lines(message)}", err=True)


def note(message: str) -> None:
    click.echo(f"Note: {printable(message)}", err=True)


def note_beside(lines: Iterable[str], output_format: str) -> None:
    """Print a result's notes on standard error if its format, JSON or CSV, has no room for them."""
    if output_format in ("json", "csv"):
        for line in lines:
            note(line)


class _Outlet(io.FileIO):
    """An _Outlet drops what it cannot write, so that a command can finish its work."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:  # A reader such as `head` has had all that it wanted.
            pass
        except OSError as error:
            self.failure = error
        return len(data)


def guard_streams() -> None:
    """Let a command go on when its reader has quit, its terminal is closed or its disk is full."""
    sys.stdout, sys.stderr = _reopened(sys.stdout), _reopened(sys.stderr)


def check_printed() -> None:
    """Raise TfdistError if any of the results did not reach standard output."""
    if sys.stdout is None:
        return
    sys.stdout.flush()
    outlet = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    if isinstance(outlet, _Outlet) and outlet.failure:
        raise TfdistError(
            f"standard output could not be written: {outlet.failure.strerror}.",
            "Any runs are stored, so the same command prints them without running them again.",
        )


def _reopened(stream: TextIO | None) -> TextIO | None:
    if stream is None:  # It was closed before the command began.
        return stream
    outlet = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(outlet, stream.encoding, stream.errors, line_buffering=True)
