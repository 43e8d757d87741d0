"""A Study is a matrix of options, which expands into RunSpecs."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from tfdist.spec.labelling import Labelling
from tfdist.spec.options.length import DEFAULT_SECONDS, LENGTHS, SECONDS_OPTIONS, STEPS_OF_FORMAT_1
from tfdist.spec.options.rates import parse_decay, parse_warmup
from tfdist.spec.options.recipe import OVERRIDING
from tfdist.spec.run_spec import (
    BENCHMARK_REPEATS,
    PATH_OPTIONS,
    TENSORFLOW_OPTIONS,
    RunSpec,
    flag,
    make_spec,
)
from tfdist.spec.strategies import STRATEGY_OPTIONS
from tfdist.study.repeats import Repeats
from tfdist.util.errors import InputError, suggest
from tfdist.util.wording import counted

MAX_RUNS = 20_000
MODES = ("strong", "weak")
BATCH_OPTIONS = ("batch_size", "global_batch_size")

# The outermost is first, so that each series is measured whole, from its smallest size up.
_INNER_AXES = ("strategy", "mode", *BATCH_OPTIONS, "nodes", "devices_per_node", "devices")
_OF_EPOCHS = ("epochs", "target_accuracy", "stop_at_target")
_GIVE_A_LENGTH = (*LENGTHS, "warmup_seconds", "allreduce_bytes")
# Besides its own key, an overriding flag displaces these other ways to say the same thing.
_DISPLACES = {
    "steps": (*_OF_EPOCHS, *SECONDS_OPTIONS),
    "seconds": (*_OF_EPOCHS, "steps", "earlier_steps"),
    "warmup_seconds": ("earlier_steps",),
    "epochs": ("steps", *SECONDS_OPTIONS),
    "devices": ("nodes", "devices_per_node"),
    "nodes": ("devices",),
    "script": ("model", "loss", "dataset"),
    "lr_recipe": ("lr_scaling", "lr_warmup"),
}
# The user's program has its own value for the first of each, unless one of them is given.
_SETTLED_BY_PROGRAMS = (BATCH_OPTIONS, _GIVE_A_LENGTH, ("trainer",))

Axes = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Study:
    """A Study is every combination of `axes`, whose keys are RunSpec's options and `mode`."""

    axes: Axes = field(default_factory=dict)
    repeats: Repeats = field(default_factory=Repeats)
    description: str = ""
    cases: Sequence[Axes] = ()
    """Each case is a further matrix on top of `axes`, for options that go only in some pairs."""
    if_gpus: Sequence[range] = ()
    """If this is given, each case is only for machines with a count of GPUs in its range."""

    def for_gpus(self, count: int) -> Self:
        """Return this study with the cases that are for machines with `count` GPUs in all."""
        cases = [case for case, gpus in zip(self.cases, self.if_gpus, strict=True) if count in gpus]
        if not cases:
            raise InputError(
                f"this study has no case for {counted(count, 'GPU')}.",
                "Run it on other machines, or change if_gpus in a copy of its file.",
            )
        return replace(self, cases=cases, if_gpus=())

    @classmethod
    def single(cls, values: Mapping[str, Any], warn: Callable[[str], None]) -> RunSpec:
        """Return the one point that `values` describe, treated as a matrix would treat it."""
        make_spec(values)  # Two batch sizes are two modes to a matrix, but an error here.
        return cls({name: [value] for name, value in values.items()}).timed().expand(warn)[0]

    def timed(self) -> Self:
        """Return this study with the default seconds wherever it gives no length."""
        default: Axes = {"seconds": [DEFAULT_SECONDS], "earlier_steps": [STEPS_OF_FORMAT_1]}
        cases = [
            {**default, **axes} if axes.keys().isdisjoint(_GIVE_A_LENGTH) else axes
            for axes in (matrix.axes for matrix in self._matrices())
        ]
        return replace(self, axes={}, cases=cases)

    def overridden(self, axes: Axes, repeats: Repeats | None = None) -> Self:
        """Return this study with `axes` in place of its own."""
        # Each case's keys count too, since a case may hold the other batch size.
        cases = [_without(case, _displaced({**self.axes, **case}, axes)) for case in self.cases]
        # A case with both batch sizes must keep both, or the one left would serve both modes.
        batches = {name: axes[name] for name in BATCH_OPTIONS if name in axes}
        cases = [
            case | batches if before.keys() >= {*BATCH_OPTIONS} else case
            for case, before in zip(cases, self.cases, strict=True)
        ]
        kept = _without(self.axes, _displaced(self.axes, axes))
        if axes.keys() & {"lr_scaling", "lr_warmup"}:
            kept, *cases = (_split_recipes(table, axes) for table in (kept, *cases))
        return replace(
            self,
            axes=kept | dict(axes),
            cases=cases,
            repeats=self.repeats.overridden(repeats or Repeats()),
        )

    def expand(self, warn: Callable[[str], None] = lambda _: None) -> list[RunSpec]:
        """Return the distinct points. An option keeps its default where it would do nothing."""
        matrices = self._matrices()
        given = {name for matrix in matrices for name in matrix.axes}
        empty = [name for matrix in matrices for name, axis in matrix.axes.items() if not axis]
        if empty:
            raise InputError(f"{flag(empty[0])} has no values.", "Give it one, or leave it out.")
        if (runs := sum(matrix._count_runs() for matrix in matrices)) > MAX_RUNS:
            raise InputError(
                f"this matrix has {runs:,} runs, and the limit is {MAX_RUNS:,}.",
                "Give fewer values or repeats, or split the study.",
            )
        specs, used = [], set()
        for matrix, values in ((one, values) for one in matrices for values in one._combinations()):
            asked = make_spec(values)
            asked = _with_overrides(asked, values)
            idle = asked.idle_options()
            used.update(values.keys() - idle)
            defaulted = matrix._left_out() if asked.has_user_code else ()
            specs.append(asked.without(idle).model_copy(update={"defaulted": defaulted}))
        for name in sorted(given - used - {"mode", *BATCH_OPTIONS}):
            work = "script" if "script" in given else "dataset and recipe"
            only_torch = all(spec.framework == "torch" for spec in specs)
            of_strategy = name in STRATEGY_OPTIONS or (only_torch and name in TENSORFLOW_OPTIONS)
            subject = "strategy" if of_strategy else work
            warn(f"{flag(name)} is ignored: it does not apply to the chosen {subject}.")
        for caution in dict.fromkeys(filter(None, map(_schedule_caution, specs))):
            warn(caution)
        specs = list(dict.fromkeys(specs))
        if _differ_only_in_target(specs):
            warn(
                "--target-accuracy changes no run without --stop-at-target, so its last value is "
                "used. Give the others to tfdist report."
            )
        return specs

    def _matrices(self) -> list["Study"]:
        shared = Study(self.axes, self.repeats)
        return [shared.overridden(case) for case in self.cases] or [shared]

    def _left_out(self) -> tuple[str, ...]:
        # Seconds that come with earlier steps are a default, and not the user's.
        given = self.axes.keys() - ({"seconds"} if "earlier_steps" in self.axes else set())
        return tuple(names[0] for names in _SETTLED_BY_PROGRAMS if given.isdisjoint(names))

    def _modes(self) -> list[str]:
        if "mode" not in self.axes:
            given = zip(MODES, ("global_batch_size", "batch_size"), strict=True)
            return [mode for mode, name in given if name in self.axes] or ["weak"]
        modes = [str(mode).strip().lower() for mode in self.axes["mode"]]
        for mode in modes:
            if mode not in MODES:
                raise InputError(f"there is no mode named {mode!r}.", suggest(mode, MODES))
        return list(dict.fromkeys(modes))

    def _batches(self) -> list[dict[str, Any]]:
        """List each mode's batch sizes. Where only one kind is given, it serves both modes."""
        weak, strong = (self.axes.get(name) for name in BATCH_OPTIONS)
        for name in BATCH_OPTIONS:  # Each is checked under the name that the user gave.
            for size in self.axes.get(name, ()):
                make_spec({name: size})
        default = [RunSpec().batch_size]
        by_mode = {
            "strong": [{"global_batch_size": size} for size in strong or weak or default],
            "weak": [{"batch_size": size} for size in weak or strong or default],
        }
        return [batch for mode in self._modes() for batch in by_mode[mode]]

    def _dimensions(self) -> list[list[dict[str, Any]]]:
        names = [name for name in self.axes if name not in _INNER_AXES]
        names += [name for name in _INNER_AXES if name in self.axes or name == "mode"]
        return [
            self._batches() if name == "mode" else [{name: value} for value in self.axes[name]]
            for name in names
            if name not in BATCH_OPTIONS
        ]

    def _combinations(self) -> Iterator[dict[str, Any]]:
        for parts in itertools.product(*self._dimensions()):
            yield {name: value for part in parts for name, value in part.items()}

    def _count_runs(self) -> int:
        repeats = self.repeats.most or (1 if "epochs" in self.axes else BENCHMARK_REPEATS)
        return math.prod(map(len, self._dimensions())) * repeats


def _with_overrides(spec: RunSpec, given: Mapping[str, Any]) -> RunSpec:
    """Note the options that were given at their defaults, which the spec alone cannot tell."""
    idle = spec.idle_options()
    names = [name for name in OVERRIDING if name in given and name not in idle]
    overrides = {*filter(None, (spec.overrides or "").split("+"))}
    overrides.update(name for name in names if not spec.gives(name))
    return spec.model_copy(update={"overrides": "+".join(sorted(overrides)) or None})


def _displaced(axes: Axes, overriding: Axes) -> set[str]:
    names = {*overriding, *(name for key in overriding for name in _DISPLACES.get(key, ()))}
    # A lone batch size serves both modes, so either flag replaces it.
    if overriding.keys() & BATCH_OPTIONS and not axes.keys() >= {*BATCH_OPTIONS}:
        names.update(BATCH_OPTIONS)
    return names


def _split_recipes(axes: dict[str, Sequence[Any]], overriding: Axes) -> dict[str, Sequence[Any]]:
    """Replace the recipes in `axes` with the part of them that no flag overrides."""
    recipes = [make_spec({"lr_recipe": recipe}) for recipe in axes.get("lr_recipe", ())]
    halves = {
        name: list(dict.fromkeys(getattr(recipe, name) for recipe in recipes))
        for name in {"lr_scaling", "lr_warmup"} - overriding.keys()
    }
    return _without(axes, {"lr_recipe"}) | halves if recipes else axes


def _without(axes: Axes, names: set[str]) -> dict[str, Sequence[Any]]:
    return {name: values for name, values in axes.items() if name not in names}


def _schedule_caution(spec: RunSpec) -> str | None:
    """Warn of a schedule that outlasts --epochs, as when a long study was shortened."""
    warmup, decay = parse_warmup(spec.lr_warmup), parse_decay(spec.lr_decay)
    if spec.epochs and sum(warmup.numbers) >= spec.epochs:
        return f"--lr-warmup {warmup} outlasts --epochs {spec.epochs}, so the rate never peaks."
    if spec.epochs and decay.kind == "step" and decay.numbers[0] >= spec.epochs:
        return f"--lr-decay {decay} drops the rate only after --epochs {spec.epochs} have ended."
    return None


def _differ_only_in_target(specs: Sequence[RunSpec]) -> bool:
    aimed = [spec for spec in specs if spec.target_accuracy and not spec.stop_at_target]
    return len({spec.model_copy(update={"target_accuracy": None}) for spec in aimed}) < len(aimed)


def split_values(name: str, text: str) -> list[str]:
    """Split a comma list. Paths and arguments are never split, nor is a shape with commas."""
    one_shape = name == "input_shape" and "x" not in text.lower()
    if name in (*PATH_OPTIONS, *Labelling._fields, "script_args") or one_shape:
        return [text]
    return [value.strip() for value in text.split(",") if value.strip()]


def as_axis(name: str, value: Any) -> list[Any]:
    """List the values of an option that was given as one, as a list, or as text with commas."""
    if isinstance(value, str):
        return split_values(name, value)
    if not isinstance(value, list):
        return [value]
    one_shape = name == "input_shape" and value and type(value[0]) is int
    one_command = name == "script_args" and not (value and isinstance(value[0], list))
    return [value] if one_shape or one_command else value
