"""`tfdist diagnose` says where the time goes, from control measurements and Horovod timelines."""

from collections.abc import Sequence
from pathlib import Path

from tfdist.cli.command_classes import command
from tfdist.cli.shared_flags import figure_option, result_options, results_argument
from tfdist.cli.streams import note, note_beside, show, warn, write_chart
from tfdist.util.errors import InputError


@command("tfdist diagnose results --figure steps.png", "tfdist diagnose timeline.json")
@results_argument("DIR...|TIMELINE.json")
@figure_option()
@result_options
def diagnose(paths: tuple[Path, ...], figure: Path | None, output_format: str) -> None:
    """Say where each step's time goes, and what to try next.

    Each DIR holds runs that train, scale or run made with --diagnose or --timeline. A file is read
    as a Horovod timeline, which may be your own program's, and may be cut short or gzipped.
    """
    from tfdist.analysis.timeline import summarise_timeline
    from tfdist.report.documents.diagnosis_document import timeline_document
    from tfdist.results.reading import RECORD_NAME

    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.", "Name a results folder or a timeline.")
    files = [path for path in paths if not path.is_dir() and path.name != RECORD_NAME]
    if not files:
        _diagnose_runs(paths, figure, output_format)
    elif len(paths) > 1 or figure:
        raise InputError(
            f"{files[0]} is read as a Horovod timeline, which is summarised on its own.",
            "Leave out " + ("the other paths." if len(paths) > 1 else "--figure."),
        )
    else:
        show(timeline_document(summarise_timeline(files[0])), output_format)


def _diagnose_runs(paths: Sequence[Path], figure: Path | None, output_format: str) -> None:
    from tfdist.analysis import diagnosis
    from tfdist.analysis.summary import summarise
    from tfdist.analysis.timeline import stored_timelines
    from tfdist.report.documents.diagnosis_document import diagnoses_document, note_lines
    from tfdist.results.reading import read_results

    summary = summarise(read_results(paths, warn))
    diagnoses = diagnosis.diagnose(summary.points)
    timelines = stored_timelines(paths, summary.points, warn)
    if summary.points and all(point.stand_in for point in summary.points):
        raise InputError(
            "these runs were on stand-in GPUs, which have no speed to diagnose.",
            "Run them on real GPUs, or with --device-type cpu.",
        )
    if not (diagnoses or (timelines and output_format != "csv")):
        raise InputError(
            "none of these runs ended with the control measurements that a diagnosis needs.",
            "Run the same train, scale or run command again with --diagnose. If it had that flag, "
            "add --rerun all.",
        )
    show(diagnoses_document(diagnoses, timelines), output_format)
    note_beside(note_lines(diagnoses), output_format)
    if left := sum(point.status != "skipped" for point in summary.points) - len(diagnoses):
        note(f"Points left out, since they failed or ran without --diagnose: {left}.")
    if figure:
        from tfdist.report.figures.diagnosis_figures import step_breakdown_chart

        write_chart(step_breakdown_chart(summary), figure)
