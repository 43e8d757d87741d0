"""Chart the result of `predict`. Filled markers were run, and hollow ones are predicted."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from matplotlib.axes import Axes

from tfdist.analysis.prediction.evidence import Evidence
from tfdist.analysis.prediction.forecast import Outlook, Prediction
from tfdist.analysis.statistics import Estimate
from tfdist.report.figures import style
from tfdist.report.figures.axes import device_axis, draw_marks, per_second, side_by_side, value_axis
from tfdist.report.figures.chart import IDEAL, INTERVAL, Chart, Key, Panel
from tfdist.report.series_names import series_name
from tfdist.util.grouping import grouped

_MEASURED = Key.nth(0, "measured", dashes=())


def prediction_chart(outlook: Outlook) -> Chart:
    by_series = grouped(outlook.predictions, lambda prediction: prediction.series)
    speeds = dict.fromkeys([None, *sorted({p.link_gbps or 0 for p in outlook.predictions} - {0})])
    keys = {
        speed: replace(Key.nth(index, _predicted_at(speed), style.dashes("weak")), hollow=True)
        for index, speed in enumerate(speeds)
    }
    panels = [
        Panel(
            series_name([*evidence.points, *(one.as_point() for one in predictions)]),
            partial(_draw_series, evidence, predictions, keys),
            [_MEASURED, *keys.values(), replace(INTERVAL, label="80% interval"), IDEAL],
        )
        for evidence in outlook.evidence
        if (predictions := by_series.get(evidence.last.series))
    ]
    return Chart("Predicted throughput", panels, caveats=outlook.notes)


def _predicted_at(gigabits: float | None) -> str:
    return f"predicted at {gigabits:g} Gbit/s" if gigabits else "predicted"


def _draw_series(
    evidence: Evidence, predictions: Sequence[Prediction], keys: dict[float | None, Key], axes: Axes
) -> None:
    ran = [(p.devices, p.images_per_second.value) for p in evidence.points if p.images_per_second]
    axes.plot(*zip(*ran, strict=True), **_MEASURED.properties())
    predicted = [prediction for prediction in predictions if not prediction.measured]
    points = [*evidence.points, *(one.as_point() for one in predicted)]
    counts = sorted({point.devices for point in points})
    shifts = dict(zip(keys, side_by_side(len(keys), counts), strict=True))
    for speed, group in grouped(predicted, lambda prediction: prediction.link_gbps).items():
        marks = [(one.devices * shifts[speed], one.images_per_second) for one in group]
        path = [ran[-1], *((x, y.value) for x, y in marks if x > ran[-1][0])]
        axes.plot(*zip(*path, strict=True), **replace(keys[speed], marker="").properties())
        draw_marks(axes, keys[speed], marks)
    ideal = [ran[0][1] * count / ran[0][0] for count in counts]
    axes.plot(counts, ideal, **IDEAL.properties(linewidth=1))
    axes.set_ylabel(per_second(points))
    shown = [point.images_per_second for point in points if point.images_per_second]
    shown += [Estimate(speed.low) for speed in shown if speed.low]
    value_axis(axes, [*shown, Estimate(ideal[-1])], may_be_log=True)
    device_axis(axes, points)
