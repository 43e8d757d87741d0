"""Decide which series share a panel, and give each its name, colour and marker."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import cycle

from tfdist.analysis import equal_work
from tfdist.analysis.point import Point
from tfdist.report.figures import style
from tfdist.report.figures.chart import Key, in_parts
from tfdist.report.series_names import common_context, distinct_context, method_name, without_batch
from tfdist.util.grouping import grouped
from tfdist.util.wording import joined

SERIES_IN_ONE_PANEL = 5
"""With more series than this, each setting gets a separate panel."""
MOST_LINES = len(style.OTHER_COLOURS)
OUTSIDE_IN_EVERY_PANEL = 3
"""With more outside series than this, they get separate panels."""

_OUTSIDE_GREYS = ("#000000", "#666666", "#999999")

Line = list[Point]
"""A Line holds the points of one series."""


def arrange(
    points: Sequence[Point], amount: Callable[[Point], str] | None
) -> list[tuple[str, list[tuple[Key, Line]]]]:
    """Return the title and the keyed lines of each panel.

    `amount` names the work that a value is for. Points that differ in it never share a panel.
    """
    lines = list(grouped(points, lambda point: point.series).values())
    outside = [line for line in lines if line[0].outside]
    measured = [line for line in lines if not line[0].outside]
    named = [
        (heading, [(names[line[0].series], line) for line in part])
        for title, alike, names in _groups(measured, amount)
        for heading, part in in_parts(title, alike, MOST_LINES)
    ]
    panels = _keyed(named)
    if panels and len(outside) <= OUTSIDE_IN_EVERY_PANEL:
        looks = zip(outside, _OUTSIDE_GREYS, reversed(style.MARKERS), strict=False)
        keyed = [
            (Key(f"{line[0].series} (outside)", grey, marker, style.DASH_DOT), line)
            for line, grey, marker in looks
        ]
        return [(heading, [*own, *keyed]) for heading, own in panels]
    by_model = grouped(outside, lambda line: line[0].model)
    return panels + [
        (heading, [(Key.nth(n, one[0].series, style.DASH_DOT), one) for n, one in enumerate(part)])
        for model, alike in by_model.items()
        for heading, part in in_parts(f"Outside tables{f': {model}' * bool(model)}", alike, 6)
    ]


def _groups(
    lines: Sequence[Line], amount: Callable[[Point], str] | None
) -> Iterator[tuple[str, list[Line], dict[str, str]]]:
    """Yield each panel's title and lines, and the name of each of its series."""
    tasks = equal_work.one_of_each_work([line[0] for line in lines])
    twins = grouped(lines, lambda line: _but_mode(line[0]))
    paired = {key for key, alike in twins.items() if len({line[0].mode for line in alike}) > 1}
    others = [line[0] for line in lines if _but_mode(line[0]) not in paired]
    crowded = len(others) > SERIES_IN_ONE_PANEL and len({point.method for point in others}) > 1
    shared = common_context([line[0] for line in lines])
    several_modes = len({line[0].mode for line in lines}) > 1

    def panel(line: Line) -> Hashable:
        point = line[0]
        work = amount and (equal_work.work(point), amount(point))
        # Whoever ran one set-up in both modes wants to see how they compare.
        if _but_mode(point) in paired:
            return work, _but_mode(point)
        return work, crowded and (point.mode, point.context)

    for alike in grouped(lines, panel).values():
        first, here = alike[0][0], common_context([line[0] for line in alike])
        modes = len({line[0].mode for line in alike}) > 1
        by_mode = _but_mode(first) in paired and modes
        settings = [part for part in first.context.split(", ") if part in here - shared]
        task = equal_work.work_name(first, tasks).split(", ") if amount else []
        heading = joined(
            method_name([point for line in alike for point in line]) * by_mode,
            f"{first.mode.capitalize()} scaling" * (several_modes and not modes),
            *dict.fromkeys([*task, *settings]),
            amount and amount(first),
        )
        names = {
            line[0].series: joined(
                method_name(line) * (not by_mode),
                f"{line[0].mode} scaling" * modes,
                distinct_context(line[0], here if lines[1:] else ()),
            )
            for line in alike
        }
        if len(set(names.values())) < len(names):  # One strategy ran by name and as `auto`.
            names = {series: series for series in names}
        yield heading, alike, names


def _but_mode(point: Point) -> Hashable:
    return point.method, without_batch(point.context)


def _keyed(
    panels: Sequence[tuple[str, list[tuple[str, Line]]]],
) -> list[tuple[str, list[tuple[Key, Line]]]]:
    """Give no two lines of a panel one colour, and keep each name's look from panel to panel."""
    names = dict.fromkeys(name for _, lines in panels for name, _ in lines)
    markers = dict(zip(names, cycle(style.MARKERS), strict=False))
    plain = [_plain_colours([line[0] for _, line in lines]) for _, lines in panels]
    by_name = dict(zip(names, cycle(style.OTHER_COLOURS), strict=False))
    keyed = []
    for (heading, lines), colours in zip(panels, plain, strict=True):
        if not all(plain):
            colours = style.distinct([by_name[name] for name, _ in lines]) or style.OTHER_COLOURS
        keys = [
            Key(name, colour, markers[name], style.dashes(line[0].mode) if line[1:] else None)
            for (name, line), colour in zip(lines, colours, strict=False)
        ]
        keyed.append((heading, list(zip(keys, (line for _, line in lines), strict=True))))
    return keyed


def _plain_colours(firsts: Sequence[Point]) -> list[str]:
    """Return the colours of the series' strategies or modes, if either tells them all apart."""
    by_mode = [style.MODE_COLOURS.get(point.mode, style.GREY) for point in firsts]
    return style.distinct([style.colour(point.strategy) for point in firsts]) or style.distinct(
        by_mode
    )
