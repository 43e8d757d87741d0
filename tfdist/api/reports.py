"""Offer results to Python as DataFrames, figures and sentences."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from tfdist.analysis.cost import DEFAULT_PROJECT_EPOCHS
from tfdist.analysis.point_selection import Selection, Where
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.summary import Summary, summarise
from tfdist.analysis.verdicts import Standing
from tfdist.report.documents.report_document import report_document
from tfdist.report.export import export
from tfdist.report.findings import findings
from tfdist.report.findings.opening import answer
from tfdist.results.imported.column_choice import ColumnsGiven
from tfdist.results.reading import Result, read_inputs
from tfdist.spec.run_spec import parse_accuracy
from tfdist.util.errors import InputError
from tfdist.util.files import expand_home

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]
Names = str | Iterable[str] | None


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


class Report:
    """A Report holds what `tfdist report` shows for results folders and outside tables.

    The keywords are that command's flags. A record that cannot be read is left out with a warning.
    """

    def __init__(
        self,
        *paths: PathLike,
        price_per_gpu_hour: float | None = None,
        price_per_node_hour: float | None = None,
        instance: str | None = None,
        spot: bool = False,
        prices: PathLike | None = None,
        project_epochs: int = DEFAULT_PROJECT_EPOCHS,
        target_accuracy: float | str | None = None,
        dataset_size: int | None = None,
        columns: ColumnsGiven = None,
        strategy: Names = None,
        mode: Names = None,
        model: Names = None,
        script: PathLike | None = None,
        where: Where = None,
        series: str | None = None,
    ) -> None:
        if not paths:
            raise InputError("no results were named.", "Give a results folder or a CSV file.")
        pricing = Pricing.of(
            price_per_gpu_hour=price_per_gpu_hour,
            price_per_node_hour=price_per_node_hour,
            instance=instance,
            spot=spot,
            prices=None if prices is None else Path(prices),
        )
        target = parse_accuracy(target_accuracy)
        selection = Selection.of(
            strategy=strategy, mode=mode, model=model, script=script, where=where, series=series
        )
        self._summary: Summary = summarise(
            read_inputs(map(Path, paths), warn, columns, dataset_size),
            pricing=pricing,
            project_epochs=project_epochs,
            target_accuracy=target,
            dataset_size=dataset_size,
            selection=selection,
        )

    @classmethod
    def _of(
        cls,
        results: Iterable[Result],
        pricing: Pricing,
        project_epochs: int,
        standing: Standing | None,
    ) -> Self:
        report = cls.__new__(cls)
        summary = summarise(results, pricing=pricing, project_epochs=project_epochs)
        report._summary = replace(summary, standing=standing)
        return report

    @cached_property
    def points(self) -> pd.DataFrame:
        """Return a row per series and size, with repeats pooled. The columns are the JSON keys."""
        return pd.DataFrame(self._summary.rows())

    @cached_property
    def epochs(self) -> pd.DataFrame:
        """Return a row for each epoch of each repeat, with a column for each metric of `fit`."""
        return pd.DataFrame(self._summary.epoch_rows())

    @property
    def answer(self) -> str:
        """Return the sentences that open the terminal's report."""
        return "\n".join(answer(self._summary))

    @property
    def findings(self) -> list[str]:
        """Return the sentences that open the HTML page."""
        return [sentence for topic in findings(self._summary).values() for sentence in topic]

    @property
    def notes(self) -> list[str]:
        """Return what to know before trusting a number, with the source of any catalog price."""
        return list(dict.fromkeys(n.text for point in self._summary.points for n in point.notes))

    @property
    def figure_names(self) -> list[str]:
        """Return the names of the figures that these results have the data for."""
        from tfdist.report.figures.figure_registry import figure_names

        return figure_names(self._summary)

    def figure(self, name: str) -> "Figure":
        """Draw the named figure as a new matplotlib Figure, which pyplot does not track."""
        from tfdist.report.figures.canvas import chart_figure
        from tfdist.report.figures.figure_registry import get_chart

        return chart_figure(get_chart(self._summary, name))

    def figure_notes(self, name: str) -> list[str]:
        """Return the notes that belong beside the named figure."""
        from tfdist.report.figures.figure_files import notes_of
        from tfdist.report.figures.figure_registry import get_chart

        return notes_of(get_chart(self._summary, name))

    def write_figures(self, folder: PathLike, figure_format: str = "png") -> list[Path]:
        """Write what `tfdist report --figures` writes, and return the paths of the figures."""
        from tfdist.report.figures.figure_files import write_figures

        return write_figures(self._summary, expand_home(folder), figure_format.split(","))

    def write_html(self, path: PathLike) -> None:
        """Write the HTML page that `tfdist report --html` writes."""
        from tfdist.report.html import write_html

        write_html(self._summary, expand_home(path))

    def text(self, format: str = "table", *, details: bool = False) -> str:
        """Return what `tfdist report` prints with these flags."""
        return export(report_document(self._summary), format, details=details)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<tfdist.Report of {len(self._summary.points)} points>"


def load_results(*paths: PathLike, **options: Any) -> pd.DataFrame:
    """Return the table of points, as `Report(*paths, **options).points` does."""
    return Report(*paths, **options).points
