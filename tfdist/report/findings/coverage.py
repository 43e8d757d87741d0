"""Report what was substituted, the speed of a lone point, and points that are missing or noisy."""

from collections import Counter
from collections.abc import Iterator

from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.findings.phrases import setup_name, with_interval
from tfdist.report.notes import substitution_lines
from tfdist.util.wording import counted, listed


def substituted(summary: Summary) -> list[str]:
    return substitution_lines(summary.points)


def lone_throughput(summary: Summary) -> Iterator[str]:
    measured = [point for point in summary.points if point.images_per_second and not point.outside]
    if len(measured) != 1 or not (speed := measured[0].images_per_second):
        return
    amount = with_interval(speed, numbers.significant)
    text = f"{summary.unit.capitalize()} per second for {setup_name(measured[0])}: {amount}."
    if speed.low is None:
        text += " One repeat gives no interval."
    if measured[0].shared_cores:
        text += " The devices shared cores, so this shows overhead, not speed-up."
    yield f"{text} A single point shows nothing of scaling or of other strategies."


def not_measured(summary: Summary) -> Iterator[str]:
    missing = [point for point in summary.points if point.status != "ok"]
    if not missing:
        return
    kinds = Counter((p.failure_kind or p.status).replace("_", " ") for p in missing)
    why = listed((f"{count:,} {kind}" for kind, count in kinds.items()), most=8)
    total = counted(len(summary.points), "point")
    have = "has" if len(missing) == 1 else "have"
    yield f"{len(missing):,} of {total} {have} no speed, time or cost: {why}."


def reliability(summary: Summary) -> Iterator[str]:
    """Warn of other load or uneven repeats, which weaken every other finding."""
    noisy = sum(any(note.kind == "noisy" for note in point.notes) for point in summary.points)
    if noisy:
        total = counted(len(summary.points), "point")
        yield (
            f"{noisy:,} of {total} had uneven repeats or shared the machine with other work. "
            "Measure again on a quiet machine before you decide."
        )
