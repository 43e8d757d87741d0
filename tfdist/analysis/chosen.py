"""Read the stored results that a prediction or a recommendation rests on."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfdist.analysis.allreduce import Link, links_for
from tfdist.analysis.point import Point
from tfdist.analysis.point_selection import SELECTION_OPTIONS, Selection
from tfdist.analysis.summary import summarise
from tfdist.results.imported.column_choice import ColumnsGiven
from tfdist.results.reading import read_inputs
from tfdist.util.errors import InputError

CHOICES = (*SELECTION_OPTIONS, "columns", "dataset_size")


class Chosen(NamedTuple):
    points: list[Point]
    links: list[Link]
    others: list[Point]
    """These were not chosen, but still show what runs out of memory."""


def read_chosen(
    paths: Sequence[Path],
    warn: Callable[[str], None],
    *,
    target: float | str | None = None,
    columns: ColumnsGiven = None,
    dataset_size: int | None = None,
    **choices: Any,
) -> Chosen:
    """Return the points that match the `choices` of a Selection, and what bears on them."""
    selection = Selection.of(**choices)
    summary = summarise(read_inputs(paths, warn, columns, dataset_size), target_accuracy=target)
    if not (every := summary.points):
        raise InputError(
            "these results hold only all-reduce benchmarks, and no training run.",
            "Also name a table, or a folder from tfdist train or scale. One device is enough.",
        )
    points = selection.among(every)
    chosen = {point.series for point in points}
    others = [point for point in every if point.series not in chosen]
    # A size that was left out would be predicted, whatever its measurement showed.
    if len(points) + len(others) < len(every):
        raise InputError(
            "--where leaves out some sizes of a series, and every measured size counts here.",
            "Choose whole series with it, and give the sizes to predict with --devices.",
        )
    return Chosen(points, links_for(points, summary.benchmarks, warn), others)
