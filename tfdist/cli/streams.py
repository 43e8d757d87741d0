"""Standard output and error, whether a terminal, a file or a pipe reads them."""

import io
import shutil
import sys
from typing import TYPE_CHECKING, Any, TextIO

import click

from tfdist.report.console import printable_lines
from tfdist.util.wording import printable

if TYPE_CHECKING:
    from tfdist.report.document import Document


def show(document: "Document", output_format: str) -> None:
    """Print a result. On a terminal, a table is fitted to its width."""
    from tfdist.report.export import export

    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    click.echo(export(document, output_format, width))


def warn(message: str) -> None:
    click.echo(f"Warning: {printable_lines(message)}", err=True)


def note(message: str) -> None:
    """For what JSON and CSV have no room for."""
    click.echo(f"Note: {printable(message)}", err=True)


class _Pipe(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def outlive_closed_pipes() -> None:
    """When `head` has seen enough, a command still writes its files and gives its own status."""
    sys.stdout, sys.stderr = _outliving(sys.stdout), _outliving(sys.stderr)


def _outliving(stream: TextIO | None) -> TextIO | None:
    if stream is None:  # closed before the command began
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, stream.errors, line_buffering=True)
