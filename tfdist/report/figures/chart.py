"""Describe what a figure holds, before anything is drawn.

A Chart costs next to nothing to make, so it also answers whether there is anything to show.
`canvas` lays it out as one Figure, and the HTML page lays out its panels to fit the screen.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from matplotlib.axes import Axes

from tfdist.report.figures import style

MAX_PANELS = 24
MAX_SHARED_KEYS = 16

Item = TypeVar("Item")


@dataclass(frozen=True)
class Key:
    """A Key is an entry in the legend, and says how its line or marker is drawn."""

    label: str
    colour: str = style.GREY
    marker: str = ""
    """This is a matplotlib marker, or empty for none."""
    dashes: tuple[float, ...] | None = None
    """These are lengths on and off, in line widths. Empty is a solid line, and None no line."""
    hollow: bool = False

    @classmethod
    def nth(cls, index: int, label: str, dashes: tuple[float, ...] | None = None) -> Self:
        """Return the key for one of several things that are not strategies, such as recipes."""
        colour = style.OTHER_COLOURS[index % len(style.OTHER_COLOURS)]
        return cls(label, colour, style.MARKERS[index % len(style.MARKERS)], dashes)

    def properties(self, **changes: float) -> dict[str, Any]:
        """Return the keyword arguments that give a matplotlib line this look."""
        line = "" if self.dashes is None else (0, self.dashes) if self.dashes else "-"
        return {
            "color": self.colour,
            "linestyle": line,
            "marker": self.marker or "None",
            "markersize": 6,
            "markeredgewidth": 1.2,
            "markeredgecolor": self.colour,
            "markerfacecolor": "white" if self.hollow else self.colour,
            **changes,
        }


IDEAL = Key("ideal", dashes=style.DOTS)
SHARED_CORES = Key("shared cores: overhead only", marker="o", hollow=True)
INTERVAL = Key("95% interval", marker="|")
FAILED = Key("failed", marker="x")


@dataclass(frozen=True)
class Panel:
    title: str
    draw: Callable[[Axes], None]
    """This fills empty axes, labels included. It is called within `style.theme()`."""
    keys: Sequence[Key] = ()
    names: Sequence[str] = ()
    """These are the labels that `draw` writes itself, so that their fonts can be checked."""


@dataclass(frozen=True)
class Chart:
    title: str
    panels: Sequence[Panel]
    """There are no panels if the results hold nothing for this chart."""
    notes: Sequence[str] = ()
    """Notes say how to read the chart. The page shows them, and a file has them beside it."""
    caveats: Sequence[str] = ()
    """Caveats about the chart's points go beside a file, which travels without the page."""
    subtitle: str = ""
    """The subtitle says what was measured, in a line."""
    wide: bool = False
    """Wide panels lie one below another, for a long run of time."""

    @property
    def shown(self) -> Sequence[Panel]:
        return self.panels[:MAX_PANELS]

    @property
    def heading(self) -> str:
        left_out = len(self.panels) > MAX_PANELS
        return self.title + f" ({MAX_PANELS} of {len(self.panels)} panels)" * left_out

    @property
    def shared_keys(self) -> list[Key] | None:
        """Return one legend for all panels, or None where it would be long or ambiguous."""
        keys = list(dict.fromkeys(key for panel in self.shown for key in panel.keys))
        looks = {(key.colour, key.marker, key.dashes, key.hollow) for key in keys}
        clear = len(looks) == len({key.label for key in keys}) == len(keys) <= MAX_SHARED_KEYS
        if not clear and len(self.shown) > 1:
            return None
        return sorted(keys, key=lambda key: (key.colour == style.GREY, key.dashes == style.DOTS))


def in_parts(title: str, items: Sequence[Item], most: int) -> list[tuple[str, Sequence[Item]]]:
    """Split `items` into even parts of at most `most`, each with a title that numbers it."""
    count = math.ceil(len(items) / most)
    if count <= 1:
        return [(title, items)]
    size = math.ceil(len(items) / count)
    return [
        (f"{title} ({part + 1} of {count})".lstrip(), items[part * size : (part + 1) * size])
        for part in range(count)
    ]
