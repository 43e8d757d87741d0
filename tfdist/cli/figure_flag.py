"""Save the one chart that --figure asks for."""

from pathlib import Path

import click

from tfdist.report.figures.canvas import chart_figure
from tfdist.report.figures.chart import Chart
from tfdist.report.figures.figure_registry import save_figure


def write_chart(chart: Chart, path: Path) -> None:
    save_figure(chart_figure(chart, ""), path)
    click.echo(f"Figure: {path}", err=True)
