"""Chart speed, time and cost against the device count."""

from collections.abc import Callable, Sequence

from tfdist.analysis import equal_work
from tfdist.analysis.point import Point
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.figures.axes import per_second
from tfdist.report.figures.chart import Chart
from tfdist.report.figures.lines import Metric, Quantity, line_chart
from tfdist.report.notes import points_by_note
from tfdist.report.spending import hours_name
from tfdist.util.wording import capitalised

_REACHED = "Only set-ups in which every repeat reached the target are drawn."


def throughput_chart(summary: Summary) -> Chart:
    def ideal(baseline: Point, devices: int) -> float:
        assert baseline.images_per_second
        return baseline.images_per_second.value * devices / baseline.devices

    copies = any((point.augment_copies or 1) > 1 for point in summary.points)
    label = "Unique images per second" if copies else per_second(summary.points)
    return line_chart(summary, Quantity("Throughput", label, lambda p: p.images_per_second, ideal))


def efficiency_chart(summary: Summary) -> Chart:
    quantity = Quantity(
        "Scaling efficiency",
        "Efficiency (%)",
        lambda point: point.efficiency and point.efficiency.times(100),
        lambda baseline, devices: 100,
        may_be_log=False,
        notes=["Each series is relative to its own smallest size."],
    )
    return line_chart(summary, quantity)


def training_time_chart(summary: Summary) -> Chart:
    """Chart the time for equal work: the epochs that ran, or a benchmark's projected ones."""
    return _time_chart(
        summary, "Training time", equal_work.time, equal_work.length, _projection(summary)
    )


def cost_chart(summary: Summary) -> Chart:
    """Chart the cost for equal work, or the GPU-hours where there is no price."""
    notes = _projection(summary)
    if summary.pricing:
        return _cost_chart(summary, "Cost", equal_work.cost, equal_work.length, notes)
    title = capitalised(hours_name(summary.points))
    return line_chart(
        summary, Quantity(title, title, equal_work.gpu_hours, amount=equal_work.length, notes=notes)
    )


def time_to_target_chart(summary: Summary) -> Chart:
    return _time_chart(
        summary, "Wall time to target", equal_work.time_to_target, _target, [_REACHED]
    )


def cost_to_target_chart(summary: Summary) -> Chart:
    return _cost_chart(summary, "Cost to target", equal_work.cost_to_target, _target, [_REACHED])


def _time_chart(
    summary: Summary, title: str, of: Metric, amount: Callable[[Point], str], notes: Sequence[str]
) -> Chart:
    longest = max((time.value for time in map(of, summary.points) if time), default=0)
    unit, length = numbers.time_unit(longest)
    quantity = Quantity(
        title,
        f"{title} ({unit})",
        lambda point: (time := of(point)) and time.times(1 / length),
        amount=amount,
        notes=notes,
    )
    return line_chart(summary, quantity)


def _cost_chart(
    summary: Summary, title: str, of: Metric, amount: Callable[[Point], str], notes: Sequence[str]
) -> Chart:
    heading, notes = f"{title} {summary.pricing.title}", [*summary.price_lines, *notes]
    quantity = Quantity(heading, f"{title} (USD)", of, amount=amount, notes=notes, priced=True)
    return line_chart(summary, quantity)


def _projection(summary: Summary) -> list[str]:
    return [note.text for note in points_by_note(summary.points) if note.kind == "projected"]


def _target(point: Point) -> str:
    return point.target.words if point.target else ""
