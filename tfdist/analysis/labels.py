"""Name each series by what tells it from the others, and say once what they all share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tfdist.analysis.series import METHOD_TRAITS, Series
from tfdist.analysis.trained_work import shown_value
from tfdist.spec.options.length import LENGTHS
from tfdist.spec.options.recipe import RecipeOptions
from tfdist.spec.run_spec import OPTIONS, RunSpec
from tfdist.spec.strategies import STRATEGY_OPTIONS
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted

Facets = dict[str, str]
"""Facets describe a series in words, by topic. A topic that does not apply is left out."""

_MODE_OF_BATCH = {"global_batch_size": "strong", "batch_size": "weak"}
_WORDED_APART = {
    "strategy",
    "script",
    "model",
    "dataset",
    "warmup_seconds",
    *LENGTHS,
    *_MODE_OF_BATCH,
}
# Where these are left out, the user's program decides, and not their defaults.
_LEFT_TO_PROGRAM = RecipeOptions.model_fields.keys() - {"trainer", "seed", "xla"}
_VERSION = "version:"
_TRAIT = "trait:"
_DATA = "fingerprint"
_CODE = "code"
_HASHES = {_DATA, _CODE}
_METHOD_TOPICS = {*STRATEGY_OPTIONS, *(_TRAIT + name for name in METHOD_TRAITS)}


@dataclass(frozen=True)
class Label:
    text: str
    """This is unique within one report."""
    method: str
    context: str


@dataclass(frozen=True)
class Naming:
    labels: list[Label]
    common_settings: list[str]
    common_versions: list[str]
    workload: list[str]


def name_series(all_series: Sequence[Series]) -> Naming:
    """Return a label for each of `all_series`, in the same order, and what they all share."""
    specs = [series.first.spec for series in all_series]
    changed = {name for spec in specs for name in spec.settings().keys() - _implied(spec)}
    options = [name for name in OPTIONS if name in changed and name not in _WORDED_APART]
    facets = [_facets(series, options) for series in all_series]
    indices = range(len(all_series))

    traits = {topic for described in facets for topic in described if topic.startswith(_TRAIT)}
    distinguishing = (_varying(facets) | traits) - _HASHES
    if len({spec.script is None for spec in specs}) > 1:
        # Among the common settings, these would seem to hold for both kinds of run.
        distinguishing |= {"dataset", "script_args", "trainer"}
    named = [distinguishing & described.keys() for described in facets]

    def label(index: int) -> Label:
        return _label(all_series[index], facets[index], named[index])

    # A fingerprint means little to a reader, so it is named only where nothing else explains it.
    for alike in grouped(indices, lambda index: label(index).context).values():
        hashes = _HASHES & _varying(facets[index] for index in alike)
        for index in alike:
            named[index] |= hashes
    # Labels are now equal only where one series has a topic that the other lacks.
    for duplicates in grouped(indices, lambda index: label(index).text).values():
        shared = set.intersection(*(set(facets[index].items()) for index in duplicates))
        for index in duplicates:
            named[index].update(topic for topic, _ in facets[index].items() - shared)

    used = _HASHES.union(*named)
    common = {
        topic: text
        for described in facets
        for topic, text in described.items()
        if topic not in used
    }
    for topic in common.keys() & STRATEGY_OPTIONS:
        users = {all_series[i].first.spec.strategy for i in indices if topic in facets[i]}
        common[topic] += f" ({', '.join(sorted(users))})"
    if len({series.first.spec.mode for series in all_series}) > 1:
        for topic in common.keys() & _MODE_OF_BATCH:
            common[topic] += f" ({_MODE_OF_BATCH[topic]})"
    order = ["model", "dataset", "length", "global_batch_size", "batch_size", *options, "device"]
    length = ["length"] * all(spec.epochs is not None for spec in specs)
    workload = ["model", "dataset", "script_args", *length, *_MODE_OF_BATCH, "precision", "device"]
    return Naming(
        labels=_numbered(map(label, indices)),
        common_settings=[common[topic] for topic in order if topic in common],
        workload=[common[topic] for topic in workload if topic in common],
        common_versions=[text for topic, text in common.items() if topic.startswith(_VERSION)],
    )


def _facets(series: Series, options: Iterable[str]) -> Facets:
    record = series.first
    spec = record.spec
    facets = {"model": spec.subject} | ({} if spec.script else {"dataset": spec.dataset})
    facets["length"] = length_words(spec)
    if spec.global_batch_size:
        facets["global_batch_size"] = f"global batch {spec.global_batch_size}"
    else:
        facets["batch_size"] = f"batch {spec.batch_size} per device"

    idle = spec.idle_options().difference(spec.settings()) | _implied(spec)
    facets |= {name: _option_words(spec, name) for name in options if name not in idle}

    facets["device"] = record.environment.device_model
    for name, version in record.environment.versions.items():
        facets[_VERSION + name] = f"{name} {version}"
    if record.data:
        facets[_DATA] = f"data {record.data.data_digest[:8]}"
        if record.data.code_digest:
            facets[_CODE] = f"code {record.data.code_digest[:8]}"
    return facets | {_TRAIT + name: text for name, text in series.split.items()}


def length_words(spec: RunSpec) -> str:
    if spec.seconds:
        return f"{spec.seconds:g} s timed after {spec.warmup_seconds:g} s of warm-up"
    return counted(spec.epochs, "epoch") if spec.epochs else counted(spec.steps or 0, "timed step")


def _implied(spec: RunSpec) -> set[str]:
    """Return the options that go without saying for a script, or for a run without one."""
    return {"trainer", "loss"} if spec.script else {"script_args"}


def _option_words(spec: RunSpec, name: str) -> str:
    if name == "script_args":
        return f"arguments {spec.script_args or 'none'}"
    left = spec.uses_fit and spec.has_user_model and name in _LEFT_TO_PROGRAM
    left = left and not spec.gives(name)
    return f"{name.replace('_', '-')} {value_word(None if left else shown_value(spec, name), name)}"


def value_word(value: Any, name: str) -> str:
    if value is None:
        return "default"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, tuple):
        joint = "x" if name.endswith("shape") else "/"
        return joint.join(value_word(item, name) for item in value) or "none"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _varying(facets: Iterable[Facets]) -> set[str]:
    """Return the topics that have more than one value among the series that they apply to."""
    values = Counter(
        topic for topic, _ in {item for described in facets for item in described.items()}
    )
    return {topic for topic, count in values.items() if count > 1}


def _label(series: Series, facets: Facets, named: set[str]) -> Label:
    spec = series.first.spec
    shown = {topic: text for topic, text in facets.items() if topic in named}
    method = [text for topic, text in shown.items() if topic in _METHOD_TOPICS]
    context = [text for topic, text in shown.items() if topic not in _METHOD_TOPICS]
    unset = {facets[topic] for topic in shown if topic in OPTIONS and topic not in spec.settings()}
    said = [
        text for text in context if not (text in unset and text.endswith((" none", " default")))
    ]
    context = said or context
    strategy = f"{spec.strategy} ({', '.join(method)})" if method else spec.strategy
    return Label(
        text=", ".join([strategy, spec.mode, *context]),
        method=strategy,
        context=", ".join(context),
    )


def _numbered(labels: Iterable[Label]) -> list[Label]:
    """Number the labels that read alike, since points are grouped by label."""
    seen: Counter[str] = Counter()
    unique = []
    for label in labels:
        seen[label.text] += 1
        suffix = f" ({seen[label.text]})" if seen[label.text] > 1 else ""
        unique.append(Label(label.text + suffix, label.method + suffix, label.context))
    return unique
