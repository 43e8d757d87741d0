"""Say once what weakens the findings: substitutions, missing points, noise and shared cores."""

from collections import Counter
from collections.abc import Iterator

from tfdist.analysis.summary import Summary
from tfdist.report.notes import substitution_lines
from tfdist.report.series_names import method_name, sizes
from tfdist.util.wording import counted, listed


def substituted(summary: Summary) -> list[str]:
    return substitution_lines(summary.points)


def not_measured(summary: Summary) -> Iterator[str]:
    missing = [point for point in summary.points if point.status != "ok"]
    if not missing:
        return
    kinds = Counter((p.failure_kind or p.status).replace("_", " ") for p in missing)
    why = listed((f"{count:,} {kind}" for kind, count in kinds.items()), most=8)
    if len(missing) == len(summary.points):
        yield f"There is no speed, time or cost to report: {why}."
        return
    total = counted(len(summary.points), "point")
    have = "has" if len(missing) == 1 else "have"
    yield f"{len(missing):,} of {total} {have} no speed, time or cost: {why}."


def one_repeat(summary: Summary) -> Iterator[str]:
    """Warn that points which are compared have no interval."""
    measured = [point for point in summary.points if point.images_per_second and not point.outside]
    if len(measured) > 1 and any(point.repeats == 1 for point in measured):
        yield "One repeat gives no interval, so any lead may be noise. Use --repeats 3."


def kinds_in_answer(summary: Summary) -> list[str]:
    """Return the kinds of note that the answer has already said."""
    return ["one_repeat"] * any(one_repeat(summary))


def reliability(summary: Summary) -> Iterator[str]:
    def noted(kind: str) -> int:
        return sum(any(note.kind == kind for note in point.notes) for point in summary.points)

    if shared := [p for p in summary.points if p.shared_cores and p.images_per_second]:
        names = listed(dict.fromkeys(method_name([point]) for point in shared))
        yield (
            f"Under {names} at {sizes(shared)}, the devices shared cores. Those runs show "
            "overhead, not speed-up, so their efficiency is not judged."
        )
    if noisy := noted("noisy"):
        total = counted(len(summary.points), "point")
        yield (
            f"{noisy:,} of {total} had uneven repeats or shared the machine with other work. "
            "Measure again on a quiet machine before you decide."
        )
    if noted("price_mismatch"):
        yield "The price is not for the hardware that was measured."
    # The set-up that fills a VM wins, whatever a smaller VM would cost.
    if any(point.idle_gpu_share for point in summary.points if point.images_per_second):
        yield "Idle GPUs are billed, so fewer devices may cost less on a smaller machine."
