"""Read the stored results that a prediction or a recommendation rests on."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from tfdist.analysis.allreduce import Link, links_for
from tfdist.analysis.point import Point
from tfdist.analysis.summary import summarise
from tfdist.results.imported.column_choice import ColumnsGiven, normalise_name
from tfdist.results.reading import read_inputs
from tfdist.spec.code_names import file_and_function
from tfdist.util.errors import InputError

CHOICES = ("series", "model", "script", "columns", "dataset_size")


class Chosen(NamedTuple):
    points: list[Point]
    links: list[Link]
    others: list[Point]
    """These were not chosen, but still show what runs out of memory."""


def read_chosen(
    paths: Sequence[Path],
    warn: Callable[[str], None],
    *,
    series: str | None,
    model: str | None,
    script: str | None = None,
    target: float | str | None = None,
    columns: ColumnsGiven = None,
    dataset_size: int | None = None,
) -> Chosen:
    """Return the points that match --series, --model and --script, and what bears on them."""
    if model and script:
        raise InputError("--script and --model were both given.", "Leave one out.")
    summary = summarise(read_inputs(paths, warn, columns, dataset_size), target_accuracy=target)
    if not (every := summary.points):
        raise InputError(
            "these results hold only all-reduce benchmarks, and no training run.",
            "Also name a table, or a folder from tfdist train or scale. One device is enough.",
        )
    if parts := file_and_function(model or ""):
        model = f"{Path(parts[0]).stem}:{parts[1]}"
    chosen_by = "--series" if series else "--script" if script else "--model"
    model = Path(script).name if script else model
    points = [
        point
        for point in every
        if (series or "").casefold() in point.series.casefold()
        and (not model or normalise_name(model) == normalise_name(point.model or ""))
    ]
    if not points:
        names = dict.fromkeys((p.model if model and not series else p.series) for p in every)
        listed = "; ".join(list(filter(None, names))[:10]) or "no named model"
        raise InputError(
            f"nothing matches {chosen_by} {series or model!r}.",
            f"The results hold {listed}.",
        )
    chosen = {point.series for point in points}
    others = [point for point in every if point.series not in chosen]
    return Chosen(points, links_for(points, summary.benchmarks, warn), others)
