"""Chart where a step's time goes."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from tfdist.analysis.breakdown import PARTS
from tfdist.analysis.diagnosis import Diagnosis, diagnose
from tfdist.analysis.summary import Summary
from tfdist.report.documents import diagnosis_document
from tfdist.report.figures.chart import Chart, Key, Panel
from tfdist.report.series_names import series_name
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted

VISIBLE_SHARE = 0.002
"""A part below this share of a step cannot be seen in its bar, and gets no legend entry."""

_PART_KEYS = {
    "compute": Key("compute", "#0072B2", "s"),
    "host": Key("compute that waits for the host's launches", "#E69F00", "s"),
    "small_batch": Key("compute lost to the smaller batch", "#56B4E9", "s"),
    "communication": Key("communication", "#D55E00", "s"),
    "input": Key("input", "#009E73", "s"),
    "straggler": Key("straggler", "#CC79A7", "s"),
    "unexplained": Key("unexplained", "#BBBBBB", "s"),
}
_TIMED = Key("timed step", "#000000", dashes=())


def step_breakdown_chart(summary: Summary) -> Chart:
    diagnoses = diagnose(summary.points)
    drawn = {
        part
        for found in diagnoses
        for part, milliseconds in _heights(found).items()
        if milliseconds > VISIBLE_SHARE * 1000 * found.breakdown.step_seconds
    }
    keys = [*(key for part, key in _PART_KEYS.items() if part in drawn), _TIMED]
    by_series = grouped(diagnoses, lambda found: found.point.series)
    panels = [
        Panel(series_name([one.point for one in found]), partial(_draw_steps, found), keys)
        for found in by_series.values()
    ]
    notes = ["The parts come from controls after the run, so a bar can end above the timed step."]
    return Chart(
        "Where a step's time goes", panels, notes, list(diagnosis_document.note_lines(diagnoses))
    )


def _heights(found: Diagnosis) -> dict[str, float]:
    """Return the milliseconds of each part of a step, from the bottom of the bar up."""
    parts, lost = found.breakdown, found.small_batch_seconds or 0.0
    seconds = {"compute": parts.seconds["compute"] - lost, "host": 0.0, "small_batch": lost}
    if parts.host_bound:
        seconds = dict.fromkeys(seconds, 0.0) | {"host": parts.seconds["compute"]}
    seconds |= {part: parts.seconds[part] for part in PARTS[1:]}
    seconds["unexplained"] = max(0.0, parts.unexplained * parts.step_seconds)
    return {part: 1000 * value for part, value in seconds.items()}


def _draw_steps(diagnoses: Sequence[Diagnosis], axes: Axes) -> None:
    places = np.arange(len(diagnoses))
    top = np.zeros(len(diagnoses))
    for part, key in _PART_KEYS.items():
        heights = [_heights(found)[part] for found in diagnoses]
        axes.bar(places, heights, 0.6, bottom=top, color=key.colour, linewidth=0)
        top = top + heights
    timed = [1000 * found.breakdown.step_seconds for found in diagnoses]
    axes.hlines(timed, places - 0.38, places + 0.38, color=_TIMED.colour, linewidth=1.5)
    points = [found.point for found in diagnoses]
    axes.set_xticks(
        places, [f"{p.devices:,}" + f"\n{counted(p.nodes, 'node')}" * (p.nodes > 1) for p in points]
    )
    axes.set(xlim=(-0.8, len(places) - 0.2), ylim=(0, 1.08 * top.max()))
    axes.set(xlabel="Devices", ylabel="Milliseconds per step")
    axes.grid(visible=False, axis="x")
