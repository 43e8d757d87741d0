"""Build the page's sections, from the findings to what it takes to repeat the runs."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tfdist.analysis.diagnosis import diagnose
from tfdist.analysis.point import Note, Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.document import Table
from tfdist.report.documents import allreduce_document, diagnosis_document
from tfdist.report.figures.figure_registry import supported_charts
from tfdist.report.findings import findings
from tfdist.report.html import blocks
from tfdist.report.html.blocks import Html, NumberedNote
from tfdist.report.notes import points_by_note
from tfdist.report.series_names import places
from tfdist.report.spending import needs_saying
from tfdist.results.record import Environment
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted

SENTENCES_PER_TOPIC = 3
ITEMS_UNFOLDED = 8

Item = TypeVar("Item")


def findings_section(summary: Summary) -> list[Html]:
    topics = findings(summary)
    if not topics:
        return []
    parts = [blocks.statements({t: said[:SENTENCES_PER_TOPIC] for t, said in topics.items()})]
    rest = {topic: more for topic, said in topics.items() if (more := said[SENTENCES_PER_TOPIC:])}
    if rest:
        label = counted(sum(map(len, rest.values())), "more finding")
        parts.append(blocks.folded(label, [blocks.statements(rest)]))
    small = list(summary.price_lines)
    if any(point.projected_train_seconds for point in summary.points):
        small.append("Projected values are not measured: they scale up the time of a few steps.")
    if topics.keys() & {"Fastest set-up", "Time"}:
        small.append("Time for a number of epochs leaves out start-up and evaluation.")
    timed = [point for point in summary.points if point.train_seconds]
    if "Fastest set-up" in topics and len({point.global_batch_size for point in timed}) > 1:
        small.append("Equal epochs at another global batch need not give equal accuracy.")
    return [*parts, blocks.paragraph(" ".join(small))] if small else parts


def figures_section(summary: Summary) -> list[Html]:
    charts = supported_charts(summary)
    names = list(charts)
    if "efficiency" not in charts and "error-by-epoch" in charts:
        # Nothing scales, so the runs were about accuracy, which then comes first.
        start = names.index("error-by-epoch")
        names = names[start:] + names[:start]
    return [blocks.figure(charts[name]) for name in names]


def warnings_section(summary: Summary) -> list[Html]:
    by_note, numbered = points_by_note(summary.points), numbered_notes(summary)
    measured = sum(point.status == "ok" and not point.outside for point in summary.points)
    parts = []
    for heading, notes in grouped(numbered, _note_heading).items():
        items = [
            NumberedNote(numbered[note], note.text, _about(by_note[note], measured))
            for note in notes
        ]
        parts += [blocks.heading(heading), *_first_few(items, lambda some: [blocks.notes(some)])]
    return parts


def repeat_section(summary: Summary) -> list[Html]:
    parts = []
    if summary.commands:
        parts.append(blocks.heading("Commands" if summary.commands[1:] else "Command"))
        parts += _first_few(summary.commands, lambda some: list(map(blocks.command, some)))
    if summary.spent_usd is not None:
        spent = f"{numbers.dollars(summary.spent_usd)} {summary.pricing.title}"
        parts.append(blocks.paragraph(f"From launch to exit, all these runs come to {spent}."))
    if summary.environments:
        parts.append(blocks.heading("Environments" if summary.environments[1:] else "Environment"))
        parts += _first_few(summary.environments, lambda some: list(map(_environment, some)))
    outside = grouped((p for p in summary.points if p.outside), lambda p: p.source or "unnamed")
    if outside:
        parts.append(blocks.heading("Sources of outside figures"))
        counts = {source: len({p.series for p in points}) for source, points in outside.items()}
        sources = [(f"{count:,} series", source) for source, count in counts.items()]
        parts += _first_few(sources, lambda some: [blocks.facts(some)])
    return parts


def _first_few(items: Sequence[Item], show: Callable[[Sequence[Item]], list[Html]]) -> list[Html]:
    if len(items) <= ITEMS_UNFOLDED + 1:
        return show(items)
    rest = items[ITEMS_UNFOLDED:]
    return [*show(items[:ITEMS_UNFOLDED]), blocks.folded(f"{len(rest):,} more", show(rest))]


def _about(points: Sequence[Point], measured: int) -> str:
    if 1 < len(points) == measured and all(p.status == "ok" and not p.outside for p in points):
        return "Every measured point"
    return places(points)


def _environment(machine: Environment) -> Html:
    versions = {"tfdist": machine.tfdist_version} | machine.versions
    gpus = f"{machine.gpu_count} on the host" if machine.gpu_count else ""
    memory = f"{machine.memory_bytes / 2**30:,.0f} GiB of memory"
    return blocks.facts(
        [
            ("Device", machine.device_model),
            ("GPUs", gpus),
            ("Host", f"{machine.cpu_model}, {counted(machine.cpu_count, 'CPU')}, {memory}"),
            ("System", machine.platform),
            ("Software", ", ".join(f"{name} {version}" for name, version in versions.items())),
            ("Variables", " ".join(f"{name}={text}" for name, text in machine.variables.items())),
        ]
    )


NOTE_HEADINGS = {
    "Failed": ("failed", "diverged"),
    "Skipped": ("skipped",),
    "Reliability": ("shared_cores", "noisy", "superlinear", "one_repeat", "baseline", "threads"),
    "What ran": ("fallback", "warning", "resumed", "target"),
    "Cost and projection": ("price_mismatch", "projected", "cpu_hours", "price"),
    "Outside tables": ("outside",),
}
_KINDS = [kind for kinds in NOTE_HEADINGS.values() for kind in kinds]


def _note_heading(note: Note) -> str:
    return next(
        (heading for heading, kinds in NOTE_HEADINGS.items() if note.kind in kinds), "Other"
    )


def numbered_notes(summary: Summary) -> dict[Note, int]:
    """Number the points' notes, gravest first, so that the tables can refer to them."""
    notes = [note for note in points_by_note(summary.points) if needs_saying(note, summary)]
    notes.sort(key=lambda note: _KINDS.index(note.kind) if note.kind in _KINDS else len(_KINDS))
    return {note: number for number, note in enumerate(notes, start=1)}


def diagnosis_section(summary: Summary) -> list[Html]:
    diagnoses = diagnose(summary.points)
    if not diagnoses:
        return []
    by_series = grouped(diagnoses, lambda found: found.point.series)
    rows = list(map(diagnosis_document.flat_row, diagnoses))
    return [
        blocks.statements(
            {name: [one.finding for one in ones] for name, ones in by_series.items()}
        ),
        blocks.table(Table("Shares of a step", rows, diagnosis_document.SHARE_COLUMNS)),
        *map(blocks.paragraph, diagnosis_document.note_lines(diagnoses)),
    ]


def allreduce_section(summary: Summary) -> list[Html]:
    if not summary.benchmarks:
        return []
    rows = list(map(allreduce_document.fit_row, summary.benchmarks))
    return [
        blocks.table(Table("Fitted latency and bandwidth", rows, allreduce_document.FIT_COLUMNS)),
        *map(blocks.paragraph, allreduce_document.note_lines(summary.benchmarks)),
    ]
