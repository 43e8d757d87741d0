"""The Horovod timelines that runs left in their results folders."""

from collections.abc import Callable, Sequence
from pathlib import Path

from tfdist.analysis.point import Point
from tfdist.analysis.timeline import TimelineSummary, summarise_timeline
from tfdist.results.reading import record_files
from tfdist.results.store import RunFolder
from tfdist.util.errors import InputError


def stored_timelines(
    paths: Sequence[Path], points: Sequence[Point], warn: Callable[[str], None]
) -> list[tuple[Point, TimelineSummary]]:
    """One for each point that has any: that of its first repeat."""
    records = (f for p in paths for f in (record_files(p, lambda _: None) if p.is_dir() else [p]))
    files = {file.absolute().parent.name: RunFolder(file.parent).timeline for file in records}
    found = []
    for point in (point for point in points if point.devices > 1):
        own = (files[run] for run in point.run_ids if run in files)
        if file := next(filter(Path.is_file, own), None):
            try:
                found.append((point, summarise_timeline(file)))
            except InputError as error:
                warn(f"{error.cause} It is left out.")
    return found
