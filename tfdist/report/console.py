"""Write progress to standard error, for the command line and the Python API alike."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from tfdist.util.tracking import Item
from tfdist.util.wording import printable

if TYPE_CHECKING:
    from rich.console import Console

PATIENCE_SECONDS = 4.0


@contextmanager
def activity() -> Iterator[Callable[[str], None]]:
    """Yield a function that prints a step. A terminal also gets a spinner and the time taken."""
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    console = progress_console()
    columns = (SpinnerColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_interactive
    ) as progress:
        progress.add_task("", total=None)
        yield lambda line: console.print(printable_lines(line))


def tracked_series(series: Sequence[Item], /) -> Iterator[Item]:
    """Yield each of `series`. If that takes long, say every few seconds how many are done."""
    said = time.monotonic()
    for done, one in enumerate(series):
        if time.monotonic() - said > PATIENCE_SECONDS:
            said = time.monotonic()
            click.echo(f"Predicted {done:,} of {len(series):,} series", err=True)
        yield one


def printable_lines(text: str) -> str:
    """Remove terminal codes, which a log or a file's name may hold, but keep the line breaks."""
    return "\n".join(printable(click.unstyle(line)) for line in text.split("\n"))


def progress_console() -> "Console":
    from rich.console import Console

    # Left to itself, rich draws a spinner into a log file if FORCE_COLOR is set.
    on_terminal = sys.stderr.isatty()
    return Console(
        stderr=True, force_terminal=on_terminal, markup=False, highlight=False, soft_wrap=True
    )
