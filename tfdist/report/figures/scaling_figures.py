"""Chart speed, time and cost against the device count."""

from dataclasses import replace

from tfdist.analysis import equal_work
from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.figures.axes import per_second
from tfdist.report.figures.chart import Chart
from tfdist.report.figures.lines import Metric, Quantity, line_chart
from tfdist.report.notes import points_by_note
from tfdist.report.spending import hours_name
from tfdist.util.wording import capitalised, counted

_REACHED = "Only set-ups in which every repeat reached the target are drawn."


def throughput_chart(summary: Summary) -> Chart:
    def ideal(baseline: Point, devices: int) -> float:
        assert baseline.images_per_second
        return baseline.images_per_second.value * devices / baseline.devices

    copies = any((point.augment_copies or 1) > 1 for point in summary.points)
    label = "Unique images per second" if copies else per_second(summary.points)
    return line_chart(summary, Quantity("Throughput", label, lambda p: p.images_per_second, ideal))


def speedup_chart(summary: Summary) -> Chart:
    quantity = Quantity(
        "Speed-up",
        f"Speed-up over {_baseline(summary)}",
        lambda point: point.speedup,
        lambda first, devices: devices / (first.baseline_devices or 1),
        linear=True,
    )
    return line_chart(summary, quantity)


def efficiency_chart(summary: Summary) -> Chart:
    quantity = Quantity(
        "Scaling efficiency",
        f"Efficiency against {_baseline(summary)} (%)",
        lambda point: point.efficiency and point.efficiency.times(100),
        lambda first, devices: 100,
        may_be_log=False,
    )
    return line_chart(summary, quantity)


def step_time_chart(summary: Summary) -> Chart:
    def ideal(first: Point, devices: int) -> float:
        assert first.step_seconds
        return 1000 * first.step_seconds.value * _ideal_step(first.mode, first.devices, devices)

    def milliseconds(point: Point) -> Estimate | None:
        # Without a second size, this would only repeat the throughput.
        return point.step_seconds.times(1000) if point.step_seconds and point.speedup else None

    return line_chart(summary, Quantity("Step time", "Time per step (ms)", milliseconds, ideal))


def step_time_increase_chart(summary: Summary) -> Chart:
    def percent(point: Point) -> Estimate | None:
        increase = point.step_time_increase
        return increase.times(100) if increase and point.step_seconds else None

    quantity = Quantity(
        "Increase in step time",
        f"Increase over {_baseline(summary)} (%)",
        percent,
        lambda first, n: 100 * (_ideal_step(first.mode, first.baseline_devices or 1, n) - 1),
        may_be_log=False,
        signed=True,
    )
    return line_chart(summary, quantity)


def input_wait_chart(summary: Summary) -> Chart:
    quantity = Quantity(
        "Input wait per step",
        "Waiting for input (ms)",
        lambda p: Estimate(1000 * p.breakdown.seconds["input"]) if p.breakdown else None,
        may_be_log=False,
        notes=["This is how much longer a step takes than one whose batch is already in memory."],
    )
    return line_chart(summary, quantity)


def _ideal_step(mode: str, baseline: int, devices: int) -> float:
    """Return the step time under perfect scaling, as a multiple of the baseline's."""
    return baseline / devices if mode == "strong" else 1


def _baseline(summary: Summary) -> str:
    counts = {point.baseline_devices or 1 for point in summary.points if point.speedup}
    return counted(counts.pop(), "device") if len(counts) == 1 else "the smallest size"


def training_time_chart(summary: Summary) -> Chart:
    """Chart the time for equal work: the epochs that ran, or a benchmark's projected ones."""
    return _time_chart(summary, _for_equal_work(summary, "Training time", equal_work.time))


def cost_chart(summary: Summary) -> Chart:
    """Chart the cost for equal work, or the GPU-hours where there is no price."""
    if summary.pricing:
        return _cost_chart(summary, _for_equal_work(summary, "Cost", equal_work.cost))
    title = capitalised(hours_name(summary.points))
    return line_chart(summary, _for_equal_work(summary, title, equal_work.gpu_hours))


def time_to_target_chart(summary: Summary) -> Chart:
    return _time_chart(summary, _to_target("Wall time to target", equal_work.time_to_target))


def cost_to_target_chart(summary: Summary) -> Chart:
    return _cost_chart(summary, _to_target("Cost to target", equal_work.cost_to_target))


def _for_equal_work(summary: Summary, title: str, of: Metric) -> Quantity:
    projection = [note.text for note in points_by_note(summary.points) if note.kind == "projected"]
    return Quantity(title, title, of, amount=equal_work.length, caveats=projection)


def _to_target(title: str, of: Metric) -> Quantity:
    return Quantity(title, title, of, amount=_target, notes=[_REACHED])


def _time_chart(summary: Summary, seconds: Quantity) -> Chart:
    longest = max((time.value for time in map(seconds.of, summary.points) if time), default=0)
    unit, length = numbers.time_unit(longest)
    quantity = replace(
        seconds,
        label=f"{seconds.label} ({unit})",
        of=lambda point: (time := seconds.of(point)) and time.times(1 / length),
    )
    return line_chart(summary, quantity)


def _cost_chart(summary: Summary, dollars: Quantity) -> Chart:
    quantity = replace(
        dollars,
        title=f"{dollars.title} {summary.pricing.title}",
        label=f"{dollars.label} (USD)",
        caveats=[*summary.price_lines, *dollars.caveats],
        priced=True,
    )
    return line_chart(summary, quantity)


def _target(point: Point) -> str:
    return point.target.words if point.target else ""
