"""Save figures that are fit to hand in, each with its notes in a text file beside it."""

from collections.abc import Sequence
from pathlib import Path

from tfdist.analysis.summary import Summary
from tfdist.report.export import FIGURE_FORMATS
from tfdist.report.figures import style
from tfdist.report.figures.canvas import chart_figure, write_image
from tfdist.report.figures.chart import MAX_PANELS, Chart
from tfdist.report.figures.figure_registry import FIGURES, supported_charts
from tfdist.util.errors import InputError, suggest
from tfdist.util.files import atomic_write
from tfdist.util.wording import printable

_NO_FONT = "No installed font has every character of these labels. An SVG file shows them all."
_TOO_MANY = f"Only {MAX_PANELS} panels are drawn. Choose among the results with --where."


def notes_of(chart: Chart) -> list[str]:
    words = [text for p in chart.shown for text in (p.title, *p.names, *(k.label for k in p.keys))]
    notes = [*[_TOO_MANY] * (len(chart.panels) > MAX_PANELS), *chart.notes, *chart.caveats]
    return notes + [_NO_FONT] * (not style.can_draw("".join([chart.subtitle, *words])))


def save_chart(chart: Chart, *paths: Path) -> None:
    """Save a chart in the format that each path's name ends with, and its notes beside it."""
    figure = chart_figure(chart)
    for path in paths:
        with atomic_write(path) as file:
            write_image(figure, file, _checked(path.suffix[1:].lower()))
    lines = [chart.heading, *[chart.subtitle] * bool(chart.subtitle), "", *notes_of(chart)]
    with atomic_write(_notes_path(paths[0])) as file:
        file.write("".join(f"{printable(line)}\n" for line in lines).encode(errors="replace"))


def write_figures(summary: Summary, folder: Path, formats: Sequence[str] = ("png",)) -> list[Path]:
    """Write the figures that have something to show, and remove earlier ones that now do not."""
    formats = list(dict.fromkeys(map(_checked, formats)))
    charts = supported_charts(summary)
    written = []
    try:
        for name in FIGURES:
            paths = [folder / f"{name}.{format}" for format in formats]
            if name in charts:
                save_chart(charts[name], *paths)
                written += paths
            else:
                for path in (*paths, _notes_path(paths[0])):
                    path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"figures cannot be written to {folder}: {error.strerror}.",
            "Give tfdist report --figures a folder that you can write to.",
        ) from None
    return written


def _notes_path(figure: Path) -> Path:
    return figure.with_suffix(".notes.txt")


def _checked(format: str) -> str:
    if format not in FIGURE_FORMATS:
        raise InputError(f"figures have no format {format!r}.", suggest(format, FIGURE_FORMATS))
    return format
