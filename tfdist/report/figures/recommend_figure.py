"""Chart the result of `recommend`: the time and cost of every set-up."""

from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from tfdist.analysis.recommend.choice import Recommendation
from tfdist.analysis.recommend.setups import SetUp
from tfdist.analysis.statistics import Estimate
from tfdist.report import numbers
from tfdist.report.documents.recommend_document import goal_words, length_words
from tfdist.report.figures import style
from tfdist.report.figures.axes import LOG_SPAN, label_point, log_ticks, value_axis
from tfdist.report.figures.chart import Chart, Key, Panel
from tfdist.report.series_names import series_name
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, joined

MAX_SERIES = 12

_FRONTIER = Key("not beaten in both time and cost", dashes=())
_DEADLINE = Key("deadline", dashes=style.DASH_DOT)
_BUDGET = Key("budget", dashes=style.DOTS)
_PREDICTED = Key("predicted size", marker="o", hollow=True)


def frontier_chart(advice: Recommendation) -> Chart:
    prices = {setup.pricing.title for setup in advice.setups}
    only_price = prices.pop() if len(prices) == 1 else ""

    def name(setup: SetUp) -> str:
        return joined(series_name([setup.point]), None if only_price else setup.pricing.title)

    # The best series come first, so they are the ones drawn where there are too many.
    groups = grouped([*advice.setups[:2], *advice.frontier, *advice.setups], name)
    lines = {
        Key.nth(index, label): [setup for setup in advice.setups if name(setup) == label]
        for index, label in enumerate(list(groups)[:MAX_SERIES])
    }
    limits = goal_words(advice.goal)
    predicted = any(setup.basis == "predicted" for setup in advice.setups)
    keys = [*lines, *[_PREDICTED] * predicted, _FRONTIER]
    keys += [_DEADLINE] * bool(advice.goal.deadline_seconds)
    keys += [_BUDGET] * bool(advice.goal.budget_usd)
    notes = [
        "Filled markers have a measured speed. "
        "The line through a marker is its interval: 80% if predicted, and else 95% over repeats.",
        f"The ring marks the {advice.goal.aim} set-up{limits}."
        if advice.best
        else f"No set-up finishes{limits}.",
    ]
    if len(groups) > MAX_SERIES:
        notes.append(f"Only {MAX_SERIES} of {len(groups)} series are drawn.")
    panel = Panel("", partial(_draw_frontier, advice, lines), keys)
    title = f"Time and cost of {length_words(advice.length)} {only_price}".rstrip()
    return Chart(title, [panel], notes, advice.setups[0].warnings)


def _draw_frontier(advice: Recommendation, lines: dict[Key, list[SetUp]], axes: Axes) -> None:
    drawn = [setup for setups in lines.values() for setup in setups]
    times = sorted(setup.seconds.value for setup in drawn)
    unit, length = numbers.time_unit(times[len(times) // 2])

    def place(setup: SetUp) -> tuple[float, float]:
        return setup.seconds.value / length, setup.cost_usd.value

    for key, setups in lines.items():
        for setup in setups:
            time, cost = setup.seconds, setup.cost_usd
            if time.low and time.high and cost.low and cost.high:
                # Time and cost err together, so the interval is one line, which log axes bend.
                path = np.linspace(time.low, time.high) / length, np.linspace(cost.low, cost.high)
                axes.plot(*path, color=key.colour, linewidth=1, alpha=0.6)
            look = replace(key, hollow=setup.basis == "predicted").properties()
            axes.plot(*place(setup), zorder=4, **look)
    frontier = advice.frontier
    axes.plot(*zip(*map(place, frontier), strict=True), **_FRONTIER.properties(linewidth=1.2))
    for setup in frontier:
        label_point(axes, *place(setup), counted(setup.point.devices, "device"))
    if advice.best:
        axes.plot(*place(advice.best), "ko", markersize=13, markerfacecolor="none", zorder=5)
        label_point(axes, *place(advice.best), "recommended", rise=-25)

    goal, costs = advice.goal, [setup.cost_usd for setup in drawn]
    if goal.deadline_seconds:
        axes.axvline(goal.deadline_seconds / length, **_DEADLINE.properties(linewidth=1))
        times = sorted([*times, goal.deadline_seconds])
    if goal.budget_usd:
        axes.axhline(goal.budget_usd, **_BUDGET.properties(linewidth=1))
        costs.append(Estimate(goal.budget_usd))
    axes.set_ylabel("Cost (USD)")
    value_axis(axes, costs, may_be_log=True)
    axes.set_xlabel(f"Time ({unit})")
    if times[-1] < LOG_SPAN / 2 * times[0]:
        axes.set_xlim(0, 1.1 * times[-1] / length)
        return
    axes.set_xscale("log")
    axes.set_xlim(times[0] / length / 1.5, 1.3 * times[-1] / length)
    log_ticks(axes.xaxis, times[-1] / times[0])
    axes.set_xlabel(f"Time ({unit}), log scale")
