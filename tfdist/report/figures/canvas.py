"""Lay a Chart out as a matplotlib Figure: title, panels and legends, and no caption."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, BinaryIO

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import ScaledTranslation, Transform
from rich.cells import cell_len

from tfdist.report.figures import style
from tfdist.report.figures.chart import Chart, Key, Panel
from tfdist.util.wording import printable

# These sizes are in inches.
_ONE_PANEL = (6.6, 4.2)
_PANEL = (4.7, 3.7)
_WIDE_PANEL = (10.0, 3.0)
_LEGEND_CHARACTER = 0.075
_SMALL_CHARACTER = 0.066
_SMALL_LINE = 0.165
_LEGEND_LINE = 0.21


def _new_figure(width: float, height: float) -> Figure:
    """Return a figure that pyplot does not track. Call this within `style.theme()`."""
    figure = Figure(figsize=(width, height), layout="constrained")
    FigureCanvasAgg(figure)
    return figure


def chart_figure(chart: Chart) -> Figure:
    panels, shared = chart.shown, chart.shared_keys
    count = max(len(panels), 1)
    columns = 4 if count > 12 else 3 if count == 3 or count > 4 else min(count, 2)
    panel_width, panel_height = _PANEL if count > 1 else _ONE_PANEL
    if chart.wide:
        columns, (panel_width, panel_height) = 1, _WIDE_PANEL
    rows = math.ceil(count / columns)
    width = plot_width = columns * panel_width
    legend_height = 0.0
    if shared is None:
        panel_height += _LEGEND_LINE * max(len(_lines(panel.keys, 46)) for panel in panels)
    elif shared:
        lines = _lines(shared, 36)
        width += 0.9 + _LEGEND_CHARACTER * max([14, *map(cell_len, lines)])
        legend_height = _LEGEND_LINE * (len(lines) + 1)

    characters = int((width - 0.3) / _SMALL_CHARACTER)
    above = wrap_label(chart.subtitle, characters, 2)
    top, bottom = 0.5 + _SMALL_LINE * len(above), 0.08
    height = top + max(rows * panel_height, legend_height) + bottom

    with style.theme():
        figure = _new_figure(width, height)
        area = (0, bottom / height, plot_width / width, 1 - (top + bottom) / height)
        figure.set_layout_engine("constrained", rect=area, w_pad=0.1)
        left = 0.15 / width
        small: dict[str, Any] = {"size": 8.5, "color": style.GREY, "linespacing": 1.3}
        figure.text(left, 1 - 0.12 / height, chart.heading, size=13, weight="bold", va="top")
        figure.text(left, 1 - 0.40 / height, "\n".join(above), va="top", **small)
        for index, panel in enumerate(panels, start=1):
            axes = figure.add_subplot(rows, columns, index)
            heading = [line for part in panel.title.split("\n") for line in wrap_label(part, 48, 3)]
            axes.set_title("\n".join(heading), size=10, pad=14)
            panel.draw(axes)
            if shared is None:
                under = ScaledTranslation(0, -0.62, figure.dpi_scale_trans)
                _legend(axes, panel.keys, 46, (0, 0), axes.transAxes + under)
        if not panels:
            figure.text(0.5, 0.5, "There is nothing to draw.", ha="center", color=style.GREY)
        elif shared:
            _legend(figure, shared, 36, (plot_width / width, 1 - top / height), figure.transFigure)
    return figure


def panel_figure(panel: Panel, width: float, height: float) -> Figure:
    """Draw a panel's axes alone, for a page that sets the words around them itself."""
    with style.theme():
        figure = _new_figure(width, height)
        panel.draw(figure.add_subplot())
    return figure


def write_image(figure: Figure, file: BinaryIO, format: str) -> None:
    # Without a date, the same results give the same file.
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
    with style.theme():
        figure.savefig(file, format=format, dpi=style.DPI, metadata=undated)


def _legend(
    owner: Axes | Figure,
    keys: Sequence[Key],
    characters: int,
    corner: tuple[float, float],
    transform: Transform,
) -> None:
    handles = [Line2D([], [], **key.properties()) for key in keys]
    legend = owner.legend(
        handles,
        ["label"] * len(keys),
        loc="upper left",
        bbox_to_anchor=corner,
        bbox_transform=transform,
        frameon=False,
    )
    # Labels are set afterwards, since matplotlib drops one that starts with an underscore.
    for text, key in zip(legend.get_texts(), keys, strict=True):
        text.set_text("\n".join(_lines([key], characters)))


def _lines(keys: Sequence[Key], characters: int) -> list[str]:
    return [line for key in keys for line in wrap_label(key.label, characters, 4)]


def wrap_label(text: str, cells: int, max_lines: int) -> list[str]:
    """Wrap a label to about `cells` columns, and cut out its middle to fit `max_lines`.

    A Chinese character takes two columns.
    """
    text = printable(text).encode(errors="replace").decode()
    characters = int(cells * min(len(text) / max(cell_len(text), 1), 1)) or cells
    lines = textwrap.wrap(text, characters, break_on_hyphens=False)
    # Long labels tend to differ at their ends.
    return lines if len(lines) <= max_lines else [*lines[: max_lines - 1], f"… {lines[-1]}"]
