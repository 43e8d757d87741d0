"""Chart an all-reduce's time and bandwidth against the size of its message."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from tfdist.analysis.allreduce import Benchmark
from tfdist.analysis.summary import Summary
from tfdist.report import numbers
from tfdist.report.documents import allreduce_document
from tfdist.report.figures import style
from tfdist.report.figures.axes import log_ticks, plain_ticks
from tfdist.report.figures.chart import Chart, Key, Panel
from tfdist.util.wording import joined

_FITTED = Key("fitted", dashes=style.DOTS)
_GRADIENTS = Key("the model's gradients", marker="*", hollow=True)


def collectives_chart(summary: Summary) -> Chart:
    timed = [one for one in summary.benchmarks if one.timings]
    lines = [(Key.nth(index, one.name), one) for index, one in enumerate(timed)]
    keys = [*(key for key, _ in lines), _FITTED]
    keys += [_GRADIENTS] * any(timing.gradients for one in timed for timing in one.timings)
    panels = [
        Panel(title, partial(_draw_collectives, lines, as_time), keys)
        for title, as_time in (("Time", True), ("Bus bandwidth", False))
        if lines
    ]
    notes = ["Bus bandwidth is size / time × 2(n − 1)/n, which compares with a link's speed."]
    devices = joined(*dict.fromkeys(one.device_model for one in timed))
    return Chart(
        "All-reduce by message size", panels, notes, allreduce_document.note_lines(timed), devices
    )


def _draw_collectives(lines: Sequence[tuple[Key, Benchmark]], as_time: bool, axes: Axes) -> None:
    for key, one in lines:
        devices = one.devices

        def draw(times: Sequence[tuple[float, float]], key: Key, n: int = devices) -> None:
            sizes, seconds = np.array(times).reshape(-1, 2).T
            y = 1000 * seconds if as_time else 2 * (n - 1) / n * sizes / seconds / 1e6
            axes.plot(sizes, y, **key.properties(markersize=11 if key.hollow else 5))

        plain = [(t.size_bytes, t.seconds) for t in one.timings if not t.gradients]
        if link := one.link:
            smooth = np.geomspace(plain[0][0], plain[-1][0], 60)
            draw(
                [(size, link.seconds(size)) for size in smooth], replace(_FITTED, colour=key.colour)
            )
        draw(plain, key)
        model = [(t.size_bytes, t.seconds) for t in one.timings if t.gradients]
        draw(model, replace(_GRADIENTS, colour=key.colour))
    axes.set_xscale("log", base=2)
    sizes = [timing.size_bytes for _, one in lines for timing in one.timings]
    # nccl-tests starts at a few bytes, where there is room for fewer labels.
    powers = range(10, 35, 4) if min(sizes) >= 2**10 else range(5, 36, 5)
    ticks = [size for power in powers if (size := 2**power) <= max(sizes)]
    axes.set_xticks(ticks, list(map(numbers.byte_size, ticks)))
    axes.xaxis.set_minor_locator(NullLocator())
    if as_time:
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        log_ticks(axes.yaxis, high / low)
    else:
        axes.set_ylim(bottom=0)
        plain_ticks(axes.yaxis)
    axes.set(xlabel="Message size", ylabel="Milliseconds, log scale" if as_time else "MB/s")
