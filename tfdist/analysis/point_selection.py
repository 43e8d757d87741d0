"""Choose among results by strategy, mode, model, any other option, or the series' name."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tfdist.analysis.labels import value_word
from tfdist.analysis.point import Point
from tfdist.analysis.trained_work import shown_value
from tfdist.results.imported.column_choice import normalise_name
from tfdist.spec.code_names import file_and_function
from tfdist.spec.options.declare import unknown_option
from tfdist.spec.run_spec import OPTIONS, flag
from tfdist.spec.strategies import canonical_strategy
from tfdist.util.errors import InputError

SELECTION_OPTIONS = ("strategy", "mode", "model", "script", "where", "series")
Where = Mapping[str, Any] | Iterable[str] | str | None
"""This gives options with their values, as a dict or as text of the form OPTION=VALUE,..."""

# A point knows these even if the run left them open, or if it comes from a table.
_OF_THE_POINT = (
    *("strategy", "mode", "model", "dataset", "devices", "nodes", "devices_per_node"),
    *("batch_size", "global_batch_size", "device_type", "threads"),
)
_SYNONYMS = {"true": "on", "yes": "on", "false": "off", "no": "off"}
_MOST_LISTED = 10


@dataclass(frozen=True)
class Selection:
    """A Selection keeps the points that have one of the given values for each of its options."""

    values: Mapping[str, Sequence[str]] = field(default_factory=dict)
    series: str = ""
    """The name of a point's series must hold this text."""

    @classmethod
    def of(cls, *, where: Where = None, series: str | None = None, **options: Any) -> Self:
        """Build a selection from the flags in SELECTION_OPTIONS. None leaves one out."""
        if options.get("model") and options.get("script"):
            raise InputError("--script and --model were both given.", "Leave one out.")
        values: dict[str, list[str]] = {}
        for key, given in (*options.items(), *_pairs(where)):
            name = key.strip().lstrip("-").lower().replace("-", "_")
            if name not in (*OPTIONS, "mode"):
                raise unknown_option(name, (*OPTIONS, "mode"))
            if given is not None:
                values.setdefault(name, []).extend(_texts(name, given))
        return cls(values, series or "")

    def __bool__(self) -> bool:
        return bool(self.values or self.series)

    def among(self, points: Sequence[Point]) -> list[Point]:
        """Return the points that match, or raise InputError with what the results do hold."""
        named = [point for point in points if self.series.casefold() in point.series.casefold()]
        if self.series and not named:
            raise _no_match(f"--series {self.series!r}", (point.series for point in points))
        for name, texts in self.values.items():
            # One value may itself hold commas, as a shape does.
            whole = ",".join(texts)
            kept = {id(p) for text in {whole, *texts} for p in _having(name, text.strip(), named)}
            if not kept:
                how = f"{flag(name)} " if name in SELECTION_OPTIONS else f"--where {name}="
                held = (_word(name, point) for point in named)
                raise _no_match(f"{how}{whole!r}", held, len(named) < len(points))
            named = [point for point in named if id(point) in kept]
        return named


def _pairs(where: Where) -> Iterable[tuple[str, Any]]:
    if isinstance(where, Mapping):
        yield from where.items()
        return
    for text in [where] if isinstance(where, str) else where or ():
        name, _, values = text.partition("=")
        if not (name.strip() and values.strip()):
            fix = "Give an option and its values, such as precision=fp16,bf16."
            raise InputError(f"--where cannot be {text!r}.", fix)
        yield name, values


def _texts(name: str, given: Any) -> list[str]:
    if isinstance(given, str):
        return given.split(",")
    several = isinstance(given, Iterable) and not (name == "input_shape" and type(given) is tuple)
    return [value_word(value, name) for value in (given if several else [given])]


def _having(name: str, text: str, points: Sequence[Point]) -> list[Point]:
    wanted = _comparable(name, text)
    exact = [point for point in points if _comparable(name, _word(name, point)) == wanted]
    if name != "strategy":
        return exact
    # A family's name stands for all its variants, unless some run had just that name.
    return [
        point
        for point in points
        if wanted in (point.strategy.casefold(), point.effective_strategy)
        or (not exact and point.strategy.partition(":")[0] == wanted)
    ]


def _word(name: str, point: Point) -> str:
    """Return a point's value of an option as labels word it, or "" where it has none."""
    if name == "script" or name in _OF_THE_POINT:
        value = getattr(point, "model" if name == "script" else name)
        return "" if value is None else str(value)
    if point.spec is None:
        return value_word(point.settings[name], name) if name in point.settings else ""
    return value_word(shown_value(point.spec, name), name)


def _comparable(name: str, text: str) -> str | float:
    """Return a value that is equal for the spellings of one value, such as 0.1 and 1e-1."""
    if name in ("model", "script"):
        parts = file_and_function(text)
        return normalise_name(f"{Path(parts[0]).stem}:{parts[1]}" if parts else Path(text).name)
    with suppress(InputError, ValueError):
        if name == "script_args":
            return shlex.join(shlex.split(text))
        return canonical_strategy(text) if name == "strategy" else float(text)
    text = text.casefold().replace(",", "x") if name == "input_shape" else text.casefold()
    return _SYNONYMS.get(text, text)


def _no_match(asked: str, held: Iterable[str], narrowed: bool = False) -> InputError:
    names = list(dict.fromkeys(filter(None, held)))[:_MOST_LISTED]
    which = "The results that the other choices leave" if narrowed else "The results"
    return InputError(
        f"nothing matches {asked}.", f"{which} hold {'; '.join(names) or 'no value of it'}."
    )
