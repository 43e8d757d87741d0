"""Render the parts of a section. Every string given here is shown as text, never as HTML."""

import base64
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D

from tfdist.report.document import Table
from tfdist.report.figures.canvas import panel_figure, write_image
from tfdist.report.figures.chart import Chart, Key, Panel
from tfdist.report.tables import Column, Interval, Row
from tfdist.util.wording import joined, printable

Html = Markup
PANELS_UNFOLDED = 6
_PANEL_INCHES = (4.7, 3.3)
_WIDE_PANEL_INCHES = (9.6, 2.8)
_SMALL_PANEL_INCHES = (4.0, 3.0)
_LONG_NAME = 60


@dataclass(frozen=True)
class _HtmlCell:
    text: str
    value: float | None = None
    """A numeric column is sorted by this."""
    detail: str = ""
    """This is shown in smaller type, on a line below the text."""
    notes: Sequence[int] = ()


@dataclass(frozen=True)
class _Picture:
    title: str
    image: str
    description: str
    keys: Sequence[Key]


def table(table: Table) -> Html:
    """Render a table that sorts by any column, with intervals under values and linked notes."""
    columns = table.shown_with_series
    rows = [[_cell(column, row) for column in columns] for row in table.rows]
    long_names = any(len(row[0].text) > _LONG_NAME for row in rows)
    return Markup(macros.table(table.title, columns, rows, long_names))


def _cell(column: Column, row: Row) -> _HtmlCell:
    if column.key == "footnotes":
        return _HtmlCell("", notes=column.value(row) or ())
    if not column.numeric or isinstance(column.value(row), str):
        return _HtmlCell(column.cell(row))
    interval = Interval(column.key, "", column.show)
    detail = interval.cell(row) if interval.value(row) else ""
    return _HtmlCell(column.cell(row), column.value(row), detail)


def figure(chart: Chart) -> Html:
    """Render each panel as a separate picture, so that they can be arranged to fit the screen."""
    shared = chart.shared_keys
    inches = _PANEL_INCHES if len(chart.shown) <= 2 else _SMALL_PANEL_INCHES
    inches = _WIDE_PANEL_INCHES if chart.wide else inches
    pictures = [_picture(chart, panel, inches, with_legend=shared is None) for panel in chart.shown]
    title = chart.heading
    if len(pictures) == 1:
        title = ": ".join(filter(None, (title, chart.panels[0].title.replace("\n", ", "))))
        pictures = [replace(pictures[0], title="")]
    cut = PANELS_UNFOLDED if len(pictures) > PANELS_UNFOLDED + 1 else len(pictures)
    return Markup(
        macros.figure(title, shared, pictures[:cut], pictures[cut:], chart.notes, chart.wide)
    )


def _picture(
    chart: Chart, panel: Panel, inches: tuple[float, float], *, with_legend: bool
) -> _Picture:
    drawing = panel_figure(panel, *inches)
    file = io.BytesIO()
    write_image(drawing, file, "svg")
    svg = file.getvalue()
    svg = re.sub(rb"\n\s*", b" ", svg[svg.index(b"<svg") :])
    axes = drawing.axes[0]
    what = joined(chart.title, *panel.title.split("\n"))
    description = f"{what}: {axes.get_ylabel()} against {axes.get_xlabel()}."
    title = Markup("\n").join(map(printable, panel.title.split("\n")))
    image = base64.b64encode(svg).decode()
    return _Picture(title, image, description, panel.keys if with_legend else ())


@cache
def _outline(marker: str) -> str:
    """Return a matplotlib marker as an SVG path, eight units wide."""
    look = MarkerStyle(marker)
    path = look.get_path().transformed(look.get_transform() + Affine2D().scale(8, -8))
    shapes = map(numpy.asarray, path.to_polygons(closed_only=False))
    corners = ([f"{x:.1f} {y:.1f}" for x, y in shape] for shape in shapes)
    return "".join(f"M{' '.join(shape)}Z" for shape in corners)


def _as_text(value: object) -> object:
    return printable(value) if type(value) is str else value


templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters["outline"] = _outline
templates.filters["anchor"] = lambda heading: heading.lower().replace(" ", "-")
macros: Any = templates.get_template("blocks.html").module
"""Each macro of blocks.html is a function here, which returns Html."""
