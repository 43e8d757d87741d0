"""Draw one of a report's figures."""

from tfdist.report.figures.canvas import chart_figure
from tfdist.report.figures.figure_registry import get_chart


def draw(summary, name):
    return chart_figure(get_chart(summary, name))
