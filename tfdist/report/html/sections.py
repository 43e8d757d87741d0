"""Build the page's sections, from the findings to what it takes to repeat the runs."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from tfdist.analysis import equal_work
from tfdist.analysis.diagnosis import diagnose
from tfdist.analysis.point import Note, Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.document import Table
from tfdist.report.documents import allreduce_document, diagnosis_document
from tfdist.report.figures.figure_registry import supported_charts
from tfdist.report.findings import ANSWER, findings
from tfdist.report.findings.coverage import kinds_in_answer
from tfdist.report.html import blocks
from tfdist.report.html.blocks import Html, macros
from tfdist.report.notes import points_by_note
from tfdist.report.series_names import places
from tfdist.report.spending import needs_saying
from tfdist.results.record import Environment
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted

SENTENCES_PER_TOPIC = 3
ITEMS_UNFOLDED = 8

Item = TypeVar("Item")


def findings_section(summary: Summary) -> Iterator[Html]:
    topics = findings(summary)
    if not topics:
        return
    if opening := topics.pop(ANSWER, None):
        yield macros.answer(opening)
    yield macros.statements({topic: said[:SENTENCES_PER_TOPIC] for topic, said in topics.items()})
    rest = {topic: more for topic, said in topics.items() if (more := said[SENTENCES_PER_TOPIC:])}
    if rest:
        label = counted(sum(map(len, rest.values())), "more finding")
        yield macros.folded(label, [macros.statements(rest)])
    small = list(summary.price_lines)
    if any(point.projected_train_seconds for point in summary.points):
        small.append("Projected values are not measured: they scale up the time of a few steps.")
    if any(map(equal_work.time, summary.points)):
        small.append("Time for a number of epochs leaves out start-up and evaluation.")
    timed = [point for point in summary.points if point.train_seconds]
    if "Fastest set-up" in topics and len({point.global_batch_size for point in timed}) > 1:
        small.append("Equal epochs at another global batch need not give equal accuracy.")
    if small:
        yield macros.paragraph(" ".join(small))


def figures_section(summary: Summary) -> list[Html]:
    charts = supported_charts(summary)
    names = list(charts)
    if "efficiency" not in charts and (curves := charts.keys() & {"metrics", "error-by-epoch"}):
        # Nothing scales, so the runs were about learning, which then comes first.
        start = min(map(names.index, curves))
        names = names[start:] + names[:start]
    return [blocks.figure(charts[name]) for name in names]


def warnings_section(summary: Summary) -> Iterator[Html]:
    by_note, numbered = points_by_note(summary.points), numbered_notes(summary)
    measured = sum(point.status == "ok" and not point.outside for point in summary.points)
    for heading, notes in grouped(numbered, _note_heading).items():
        items = [(numbered[note], note.text, _about(by_note[note], measured)) for note in notes]
        yield macros.heading(heading)
        yield from _first_few(items, lambda some: [macros.notes(some)])


def repeat_section(summary: Summary) -> Iterator[Html]:
    if summary.commands:
        yield macros.heading("Commands" if summary.commands[1:] else "Command")
        yield from _first_few(summary.commands, lambda some: list(map(macros.command, some)))
    if summary.spent_usd is not None:
        spent = f"{numbers.dollars(summary.spent_usd)} {summary.pricing.title}"
        yield macros.paragraph(f"From launch to exit, all these runs come to {spent}.")
    if summary.environments:
        yield macros.heading("Environments" if summary.environments[1:] else "Environment")
        yield from _first_few(summary.environments, lambda some: list(map(_environment, some)))
    outside = grouped((p for p in summary.points if p.outside), lambda p: p.source or "unnamed")
    if outside:
        yield macros.heading("Sources of outside figures")
        counts = {source: len({p.series for p in points}) for source, points in outside.items()}
        sources = [(f"{count:,} series", source) for source, count in counts.items()]
        yield from _first_few(sources, lambda some: [macros.facts(some)])


def _first_few(items: Sequence[Item], show: Callable[[Sequence[Item]], list[Html]]) -> list[Html]:
    if len(items) <= ITEMS_UNFOLDED + 1:
        return show(items)
    rest = items[ITEMS_UNFOLDED:]
    return [*show(items[:ITEMS_UNFOLDED]), macros.folded(f"{len(rest):,} more", show(rest))]


def _about(points: Sequence[Point], measured: int) -> str:
    if 1 < len(points) == measured and all(p.status == "ok" and not p.outside for p in points):
        return "Every measured point"
    return places(points)


def _environment(machine: Environment) -> Html:
    versions = {"tfdist": machine.tfdist_version} | machine.all_versions
    memory = f"{machine.memory_bytes / 2**30:,.0f} GiB of memory"
    facts = {
        "Device": machine.device_model,
        "GPUs": f"{machine.gpu_count} on the host" if machine.gpu_count else "",
        "Host": f"{machine.cpu_model}, {counted(machine.cpu_count, 'CPU')}, {memory}",
        "System": machine.platform,
        "Software": ", ".join(f"{name} {version}" for name, version in versions.items()),
        "Variables": " ".join(f"{name}={text}" for name, text in machine.variables.items()),
    }
    return Html(macros.facts(facts.items()))


NOTE_HEADINGS = {
    "Failed": ("failed", "diverged"),
    "Skipped": ("skipped",),
    "Reliability": ("shared_cores", "noisy", "superlinear", "one_repeat", "baseline", "threads"),
    "What ran": ("fallback", "warning", "input", "resumed", "target"),
    "Cost and projection": ("price_mismatch", "projected", "unequal_steps", "cpu_hours", "price"),
    "Outside tables": ("outside",),
}
_KINDS = [kind for kinds in NOTE_HEADINGS.values() for kind in kinds]


def _note_heading(note: Note) -> str:
    return next(
        (heading for heading, kinds in NOTE_HEADINGS.items() if note.kind in kinds), "Other"
    )


def numbered_notes(summary: Summary) -> dict[Note, int]:
    """Number the points' notes, gravest first, so that the tables can refer to them.

    What the findings open with is left out.
    """
    noted = points_by_note(summary.points)
    said = ["substituted", *kinds_in_answer(summary)]
    notes = [note for note in noted if note.kind not in said and needs_saying(note, summary)]
    notes.sort(key=lambda note: _KINDS.index(note.kind) if note.kind in _KINDS else len(_KINDS))
    return {note: number for number, note in enumerate(notes, start=1)}


def diagnosis_section(summary: Summary) -> Iterator[Html]:
    if diagnoses := diagnose(summary.points):
        by_series = grouped(diagnoses, lambda found: found.point.series).items()
        yield macros.statements({name: [one.finding for one in ones] for name, ones in by_series})
        rows = list(map(diagnosis_document.flat_row, diagnoses))
        yield blocks.table(Table("Shares of a step", rows, diagnosis_document.SHARE_COLUMNS))
        noted = points_by_note(summary.points)
        said = {note.text for note in noted if note.kind in ("substituted", "input")}
        yield from map(macros.paragraph, diagnosis_document.note_lines(diagnoses, said))


def allreduce_section(summary: Summary) -> Iterator[Html]:
    if rows := list(map(allreduce_document.fit_row, summary.benchmarks)):
        title = "Fitted latency and bandwidth"
        yield blocks.table(Table(title, rows, allreduce_document.FIT_COLUMNS))
        yield from map(macros.paragraph, allreduce_document.note_lines(summary.benchmarks))
