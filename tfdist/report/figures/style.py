"""Define the colours, markers and fonts that every figure shares."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import matplotlib
import seaborn
from matplotlib import font_manager

from tfdist.spec.strategies import AUTO, STRATEGIES

# Most are from the colour-blind-safe palettes of Okabe and Ito and of Paul Tol. Twelve cannot
# all be far apart for every reader, so each method in a figure also has its own marker.
STRATEGY_COLOURS = {AUTO: "#117733"} | {name: info.colour for name, info in STRATEGIES.items()}
MODE_COLOURS = {"strong": "#004488", "weak": "#CC3311"}
MARKERS = "osD^vPX<>ph*"
# Lines that are not strategies, such as recipes, get seaborn's colours, far-apart ones first.
OTHER_COLOURS: list[str] = [
    seaborn.color_palette("colorblind").as_hex()[index] for index in (0, 1, 2, 3, 4, 9, 5, 7)
]
DOTS = (1.0, 2.0)
DASH_DOT = (5.0, 1.5, 1.0, 1.5)
GREY = "#555555"
DPI = 150

_FONT = "DejaVu Sans"
# These fonts have scripts that matplotlib's font lacks, on Linux, macOS and Windows.
_FALLBACK_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("Noto Sans Devanagari", "Noto Sans Thai", "Arial Unicode MS", "Hiragino Sans"),
    *("Microsoft YaHei", "Malgun Gothic", "Nirmala UI"),
)


def colour(strategy: str) -> str:
    """Return a strategy's colour, which is the same in every figure of every report."""
    colours = list(STRATEGY_COLOURS.values())
    return STRATEGY_COLOURS.get(strategy) or colours[zlib.crc32(strategy.encode()) % len(colours)]


def distinct(colours: list[str]) -> list[str]:
    """Return `colours` if no two are alike, and otherwise none."""
    return colours if len(set(colours)) == len(colours) else []


def dashes(mode: str) -> tuple[float, ...]:
    return (3.7, 1.6) if mode == "weak" else ()


def can_draw(text: str) -> bool:
    """Return whether the installed fonts have every character of `text`."""
    missing = {ord(character) for character in text if not character.isascii()}
    for name in _fonts():
        if missing:
            missing -= font_manager.get_font(font_manager.findfont(name)).get_charmap().keys()
    return not missing


@cache
def _fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return [_FONT, *(name for name in _FALLBACK_FONTS if name in installed)]


@contextmanager
def theme() -> Iterator[None]:
    """Give seaborn's look to the figures made inside, and leave the caller's settings alone."""
    settings = {
        **seaborn.axes_style("whitegrid", {"grid.color": "#E6E6E6"}),
        **seaborn.plotting_context("notebook", font_scale=0.85),
        "font.family": [*_fonts(), "sans-serif"],
        "font.sans-serif": [_FONT, "Verdana", "Arial"],
        "text.parse_math": False,  # A label with two dollar signs is not a formula.
        "text.usetex": False,
        "svg.fonttype": "none",  # Text stays text, in the reader's fonts.
        "svg.hashsalt": "tfdist",  # The same results give the same file.
        "pdf.fonttype": 42,
        "savefig.bbox": "standard",
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        # One warning for each character would bury the report. The caption says it once.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield
