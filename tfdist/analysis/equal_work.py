"""Define when two points did equal work, which every ranking and comparison requires.

`work` is the one definition. A comparison that needs more groups its points by one of the `_key`
functions, each of which is `work` plus what its docstring names. The sets of options come from
their declarations, so a new option needs no edit here.
"""

import posixpath
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from tfdist.analysis.point import Point
from tfdist.analysis.statistics import Estimate
from tfdist.spec.layout import Layout
from tfdist.spec.options.length import LengthOptions
from tfdist.spec.options.workload import WorkloadOptions
from tfdist.spec.run_spec import OPTIONS
from tfdist.spec.strategies import STRATEGY_OPTIONS
from tfdist.util.grouping import grouped
from tfdist.util.wording import counted, joined

# Augmentation is a way to reach an accuracy, as an optimizer is, so its variants are compared.
_AUGMENTATION = {"augment", "cutout", "augment_copies"}
# A point states these itself, even where the option is at its default or there is no RunSpec.
_RECORDED = {"script", "model", "dataset", "dataset_size"}
_WORK_OPTIONS = [
    name
    for name in WorkloadOptions.model_fields
    if (OPTIONS[name].role, OPTIONS[name].affects) == ("setting", "both")
    and name not in _AUGMENTATION | _RECORDED
]
_LENGTH_OPTIONS = frozenset(LengthOptions.model_fields)
_SPEED_OPTIONS = frozenset(name for name, one in OPTIONS.items() if one.affects == "speed")
LEARNING_OPTIONS = frozenset(name for name, one in OPTIONS.items() if one.affects == "learning")
"""These options change what is learned, and not the speed of a step."""


class Work(NamedTuple):
    """A Work identifies what a point trained, and on which data. None means unknown or unset."""

    model: str | None
    dataset: str | None
    examples: int | None
    options: tuple[str | None, ...]
    """These are the other workload settings, such as the loss and the image size, in words."""
    data_digest: str | None
    code_digest: str | None


def work(point: Point) -> Work:
    """Return a value that is equal for two points exactly when they did equal work."""
    settings = point.settings
    options = tuple(
        f"{name.replace('_', ' ')} {settings[name]}" if name in settings else None
        for name in _WORK_OPTIONS
    )
    # A script has only one trainer, which need not be named.
    options += (f"trainer {point.trainer}" if point.spec and not point.spec.script else None,)
    digests = point.data_digest, point.code_digest
    # A saved model is the same however its path is spelled.
    model = point.model and posixpath.normpath(point.model)
    return Work(model, point.dataset, point.train_examples, options, *digests)


def epoch_key(point: Point) -> Hashable:
    """Return the work plus the augmented copies, which multiply the computation in an epoch."""
    return work(point), point.augment_copies or 1


def time_key(point: Point) -> Hashable:
    """Return `epoch_key` plus the number of epochs, and whether they were run or projected."""
    return epoch_key(point), length(point)


def learning_key(point: Point) -> Hashable:
    """Return the work plus the settings that affect both learning and speed, except the length.

    A full run's accuracy carries over only to the same key. The batch counts as length.
    """
    ignored = _LENGTH_OPTIONS | _SPEED_OPTIONS | LEARNING_OPTIONS
    return work(point), _settings(point, ignored), _asynchronous_workers(point)


def recipe_key(point: Point) -> Hashable:
    """Return `learning_key` plus the settings that affect only learning, seed and target aside."""
    ignored = _LENGTH_OPTIONS | _SPEED_OPTIONS | {"seed", "target_accuracy", "stop_at_target"}
    return work(point), _settings(point, ignored), _asynchronous_workers(point)


def scaling_key(point: Point) -> Hashable:
    """Return the work plus the method, the machine and all settings but the batch and the length.

    Series with the same key are related: one scaling model is fitted to the points of them all.
    """
    if not (machine := point.environment):  # An outside table says too little to relate series.
        return point.series
    software = frozenset(machine.all_versions.items()), frozenset(machine.switches.items())
    settings = _settings(point, _LENGTH_OPTIONS)
    return work(point), point.method, settings, machine.hardware, software, _execution(point)


def strategy_key(
    point: Point, layout: Layout, split: Mapping[str, str], libraries: Collection[str]
) -> Hashable:
    """Return the work plus the machine and all settings but the strategy and its options.

    Strategies are ranked among the points with the same key and size. `split` is that of the
    point's Series, and `libraries` are those whose versions every strategy records.
    """
    machine = point.environment
    assert machine
    versions = frozenset(item for item in machine.all_versions.items() if item[0] in libraries)
    # On CPUs the cores are the hardware: two pinned workers have twice those of one process.
    cores = min(layout.threads * layout.workers, machine.cpu_count * layout.nodes)
    threads = cores if layout.device_type == "cpu" else split.get("threads")
    settings = _settings(point, {"strategy", *STRATEGY_OPTIONS})
    software = versions, split.get("variables")
    return work(point), settings, machine.hardware, threads, software, _execution(point)


def training_key(point: Point) -> Hashable:
    """Return a value that is equal for points that are one set-up under several names.

    On one device, the mode of scaling changes nothing, and nor does a strategy that sends nothing.
    """
    if not (point.reduces_nothing and point.spec):
        return point.series, point.devices, point.nodes
    ignored = {"strategy", *STRATEGY_OPTIONS, "batch_size", "global_batch_size"}
    machine, ran = point.environment, (point.threads, _execution(point))
    assert machine
    software = point.spec.framework, frozenset(machine.switches.items())
    versions = tuple(machine.versions.get(name) for name in ("tensorflow", "keras", "torch"))
    asked = _settings(point, ignored), point.global_batch_size
    return work(point), asked, machine.hardware, software, versions, ran


def memory_key(point: Point) -> Hashable:
    """Return what decides a device's use of memory, besides its batch and its strategy."""
    by_batch = {"accumulate", "augment_copies", "threads", "inter_op_threads"}
    ignored = {"strategy", *STRATEGY_OPTIONS, *_LENGTH_OPTIONS, *LEARNING_OPTIONS, *by_batch}
    framework = point.spec and point.spec.framework
    return _settings(point, ignored), point.device_model, framework


def requested_settings(point: Point) -> Hashable:
    """Return all settings, by which `tfdist compare` pairs points.

    That command exists to show what a change did, so it names a difference in the digests of the
    work instead of refusing the pair.
    """
    return _settings(point, ())


def requested_but_length(point: Point) -> Hashable:
    """Return all settings but how long a benchmark was timed, which does not change its speed."""
    return _settings(point, ("steps", "seconds", "warmup_seconds"))


def model_name(point: Point) -> str:
    """Return the only part of the work that an outside table gives, however it is spelled there."""
    return re.sub(r"[\W_]", "", (point.model or "").lower())


def _settings(point: Point, ignored: Collection[str]) -> Hashable:
    return frozenset((k, repr(v)) for k, v in point.settings.items() if k not in ignored)


def _asynchronous_workers(point: Point) -> int | None:
    """Count the workers whose stale gradients change what is learned, if there are any."""
    return point.devices if point.reproducible is False else None


def _execution(point: Point) -> Hashable:
    """Return how the step really ran, where that is not how its loop usually runs."""
    if not (loop := point.loop):
        return None
    ran = {**point.loop_settings, "step_revision": point.step_revision}
    today = loop.step_revision(point.device_type, point.precision or "", point.loop_settings)
    usual = {**loop.usual_settings(point.device_type), "step_revision": today}
    unusual = {k: v for k, v in ran.items() if v != usual.get(k) and k not in loop.unranked}
    return frozenset(unusual.items()), point.precision


def one_of_each_work(points: Sequence[Point]) -> list[Point]:
    return list({work(point): point for point in points}.values())


def distinct_runs(points: Sequence[Point]) -> list[Point]:
    """Return the points that have runs, with those that strong and weak scaling share only once."""
    ran = (point for point in points if point.run_ids)
    return [alike[0] for alike in grouped(ran, lambda point: point.run_ids).values()]


def work_name(point: Point, others: Sequence[Point]) -> str:
    """Return words that tell the work of `point` from that of `others`, or "" if all are equal."""
    words, rows = _words(point), list(map(_words, others))
    complete = [row for other, row in zip(others, rows, strict=True) if other.data_digest]

    def is_needed(index: int) -> bool:
        word, is_digest = words[index], index >= len(words) - 2
        if not is_digest and any(row[index] not in (word, None) for row in rows):
            return True
        # A digest, or an option that the others leave unset, is named only if nothing before it is.
        return any(row[:index] == words[:index] and row[index] != word for row in complete)

    return joined(*(word for index, word in enumerate(words) if is_needed(index)))


def _words(point: Point) -> list[str | None]:
    model, dataset, examples, options, data, code = work(point)
    size = counted(examples, "example") if examples else None
    digests = data and f"data {data[:8]}", code and f"code {code[:8]}"
    return [model, dataset, size, *options, *digests]


def full_epochs(point: Point) -> int:
    """Count the epochs of a whole run, which go on past `epochs` if `fit` is called again."""
    if point.epochs:
        return max(point.epochs, round(point.epochs_run or 0))
    return point.projected_epochs or 0


def length(point: Point) -> str:
    """Describe the training that `time`, `cost` and `gpu_hours` are for."""
    epochs = counted(full_epochs(point), "epoch")
    return f"{epochs}, measured" if point.epochs else f"projected to {epochs}"


def time(point: Point) -> Estimate | None:
    return _for_full_length(point, point.train_seconds, point.projected_train_seconds)


def cost(point: Point) -> Estimate | None:
    return _for_full_length(point, point.cost_usd, point.projected_cost_usd)


def gpu_hours(point: Point) -> Estimate | None:
    return _for_full_length(point, point.gpu_hours, point.projected_gpu_hours)


def _for_full_length(
    point: Point, measured: Estimate | None, projected: Estimate | None
) -> Estimate | None:
    """Return a benchmark's projection or a full run's measurement, or None if it stopped early."""
    if not point.epochs:
        return projected
    return measured if (point.epochs_run or point.epochs) >= point.epochs else None


def trained(points: Sequence[Point]) -> list[Point]:
    """Return the points that measured an accuracy, or that diverged during a full run."""
    return [
        point
        for point in points
        if any(curve.best_accuracy is not None for curve in point.curves)
        or (point.epochs and point.diverged)
    ]


def with_metrics(points: Sequence[Point]) -> list[Point]:
    """Return the full runs that accuracy does not sum up: those of `fit`, or of another target."""
    return [
        point
        for point in points
        if point.curves and (point.trainer == "fit" or (point.target and not point.target_accuracy))
    ]


def aimed(points: Sequence[Point]) -> list[Point]:
    """Return the points that measured the metric of their target, or diverged on the way."""
    return [
        point
        for point in points
        if point.target and (point.target_reached is not None or (point.epochs and point.diverged))
    ]


def time_to_target(point: Point) -> Estimate | None:
    return point.wall_seconds_to_target if reached(point) else None


def cost_to_target(point: Point) -> Estimate | None:
    return point.cost_usd_to_target if reached(point) else None


def reached(point: Point) -> bool:
    """Return whether every repeat reached the target, and none went on to diverge."""
    return bool(point.target_reached) and point.status == "ok" and not point.diverged
