"""Chart the result of `tune`: throughput against each thing that the search varied."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from matplotlib.axes import Axes

from tfdist.analysis.statistics import Estimate
from tfdist.report.documents.tune_document import STAGES, describe
from tfdist.report.figures import axes as draw
from tfdist.report.figures import style
from tfdist.report.figures.chart import Chart, Key, Panel
from tfdist.report.figures.lines import reading_keys
from tfdist.study.tune import NEARLY_BEST, Trial, TuneResult, fastest
from tfdist.util.grouping import grouped

_NEARLY_BEST = Key(f"within {1 - NEARLY_BEST:.0%} of the best batch", dashes=style.DOTS)
_NO_SPEED = Key("did not run", marker="x")

Lines = Mapping[int, Key]
"""Lines are keyed by the number of inter-op threads, which later stages keep from the first."""


def tune_chart(result: TuneResult) -> Chart:
    counts = sorted({_inter_op(trial) for trial in result.trials})
    lines = {n: Key.nth(index, f"{n} inter-op", dashes=()) for index, n in enumerate(counts)}
    scale = [trial.speed for trial in result.trials if trial.speed.value]
    points = [trial.point for trial in result.trials]
    keys = [*lines.values(), _NEARLY_BEST]
    keys += reading_keys(points, lambda point: point.images_per_second)
    keys += [_NO_SPEED] * (len(scale) < len(points))
    stages = {"layout": _layouts, "batch": _batches, "fusion": _fusions}
    panels = [
        Panel(title, partial(stages[stage], trials, lines, scale), keys)
        for stage, title in STAGES.items()
        if (trials := result.stage(stage))
    ]
    notes = []
    best = result.best
    if best.speed.low is None:
        notes.append("One repeat gives no interval, so any of these gaps may be noise.")
    title = f"Tuning {best.spec.subject} under {best.spec.strategy}"
    subtitle = f"Best: {describe(best)}"
    return Chart(title, panels, notes, best.point.substituted, subtitle)


def _layouts(trials: Sequence[Trial], lines: Lines, scale: Sequence[Estimate], axes: Axes) -> None:
    def shape(trial: Trial) -> str:
        return f"{trial.point.workers}×{trial.spec.threads}"

    def place(trial: Trial) -> float:
        shift = list(lines).index(_inter_op(trial)) - (len(lines) - 1) / 2
        return shapes.index(shape(trial)) + 0.1 * shift

    shapes = list(dict.fromkeys(map(shape, trials)))
    _draw(axes, list(map(place, trials)), trials, lines, scale)
    axes.set_xticks(range(len(shapes)), shapes)
    axes.set(xlim=(-0.5, len(shapes) - 0.5), xlabel="Processes × threads")


def _batches(trials: Sequence[Trial], lines: Lines, scale: Sequence[Estimate], axes: Axes) -> None:
    sizes = [trial.spec.batch_size or 0 for trial in trials]
    _draw(axes, sizes, trials, lines, scale)
    axes.axhline(NEARLY_BEST * fastest(trials).speed.value, **_NEARLY_BEST.properties())
    draw.log2_axis(axes, sizes, "Batch per device", most_ticks=8)


def _fusions(trials: Sequence[Trial], lines: Lines, scale: Sequence[Estimate], axes: Axes) -> None:
    places = range(len(trials))
    _draw(axes, places, trials, lines, scale)
    axes.set_xticks(places, [f"{trial.spec.fusion_threshold_mb:g}" for trial in trials])
    axes.set_xlabel("Fusion threshold (MB)")


def _draw(
    axes: Axes,
    places: Sequence[float],
    trials: Sequence[Trial],
    lines: Lines,
    scale: Sequence[Estimate],
) -> None:
    placed = list(zip(places, trials, strict=True))
    ran = [(x, trial) for x, trial in placed if trial.speed.value]
    paths: list[draw.Line] = []
    for count, alike in grouped(ran, lambda pair: _inter_op(pair[1])).items():
        paths.append((lines[count], [(x, trial.speed.value) for x, trial in alike]))
        for x, trial in alike:
            key = replace(lines[count], hollow=bool(trial.point.shared_cores))
            draw.draw_marks(axes, key, [(x, trial.speed)])
    draw.draw_lines(axes, paths)
    for x, trial in placed:
        if not trial.speed.value:
            draw.draw_at_edge(axes, _NO_SPEED, [x])
            why = (trial.point.failure_kind or trial.point.status).replace("_", " ")
            axes.annotate(why, (x, 0), (-4, 9), textcoords="offset points", rotation=90, size=8)
    axes.set_ylabel(draw.per_second([trial.point for trial in trials]))
    draw.value_axis(axes, scale, may_be_log=False)


def _inter_op(trial: Trial) -> int:
    return trial.spec.inter_op_threads or 1  # PyTorch runs one op at a time.
