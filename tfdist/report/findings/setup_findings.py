"""Report the fastest and the cheapest set-up among those that did equal work."""

from collections.abc import Iterator, Sequence

from tfdist.analysis import equal_work
from tfdist.analysis.point import Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.findings.phrases import Criterion, sentence
from tfdist.report.spending import hours_name
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, joined


def fastest(summary: Summary) -> Iterator[str]:
    criterion = Criterion(equal_work.time, numbers.duration, "takes", "the least time")
    for title, points in _comparable_groups(summary):
        yield sentence(title, criterion.verdict(points))


def cheapest(summary: Summary) -> Iterator[str]:
    unit = hours_name(summary.points)
    criterion = Criterion(equal_work.cost, numbers.dollars, "costs", "the least")
    if not summary.pricing:
        criterion = Criterion(equal_work.gpu_hours, numbers.significant, "uses", "the fewest")
    for title, points in _comparable_groups(summary):
        # An hour of one device model is not an hour of another, and one price cannot fit both.
        models = grouped(points, lambda point: point.device_model)
        for model, group in models.items():
            parts = (
                title,
                f"on {model}" * (len(models) > 1),
                summary.pricing.title or f"in {unit}",
            )
            verdict = (
                criterion.verdict(group) + _idle_gpu_caveat(group) + price_mismatch_caveat(group)
            )
            yield sentence(joined(*parts), verdict)


def _idle_gpu_caveat(points: Sequence[Point]) -> str:
    """Warn of idle GPUs: the set-up that fills a VM wins, whatever a smaller VM would cost."""
    idle = any(point.idle_gpu_share for point in points)
    return " Idle GPUs are billed, so fewer devices may cost less on a smaller machine." * idle


def price_mismatch_caveat(points: Sequence[Point]) -> str:
    mismatch = any(note.kind == "price_mismatch" for point in points for note in point.notes)
    return " That instance is not the hardware that was measured." * mismatch


def _comparable_groups(summary: Summary) -> Iterator[tuple[str, list[Point]]]:
    """Yield the title and the points of each group whose times and costs may be compared.

    If there are several groups, a set-up with no rival is left to the table.
    """
    timed = [p for p in summary.points if p.status == "ok" and not p.outside and equal_work.time(p)]
    works = equal_work.one_of_each_work(timed)
    copies = len({point.augment_copies for point in timed}) > 1
    groups = list(grouped(timed, equal_work.time_key).values())
    for points in groups:
        if len(points) == 1 and len(groups) > 1:
            continue
        first = points[0]
        epochs = counted(first.epochs or first.projected_epochs or 0, "epoch")
        parts = (
            f"For {epochs}" if first.epochs else f"Projected to {epochs}",
            equal_work.work_name(first, works),
            f"M = {first.augment_copies}" * copies,
        )
        yield joined(*parts), points
