"""List every set-up that the results support, with its time, its cost and its command."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from tfdist.analysis.accuracy import parse_target
from tfdist.analysis.cost import MAX_PROJECT_EPOCHS
from tfdist.analysis.equal_work import LEARNING_OPTIONS, full_epochs
from tfdist.analysis.point import Point
from tfdist.analysis.prediction.evidence import Evidence
from tfdist.analysis.prediction.forecast import predict_size, refusal_reason
from tfdist.analysis.prediction.totals import Totals, totals
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.recommend.accuracy_evidence import (
    AccuracySupport,
    batch_warning,
    target_support,
)
from tfdist.analysis.recommend.price_matching import Offer, mismatch_reason
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.trained_work import SYNTHETIC_STAND_IN, is_users_training
from tfdist.spec.options.target import MetricTarget
from tfdist.spec.run_spec import flag
from tfdist.util.errors import InputError

Basis = Literal["measured", "projected", "predicted"]
"""A set-up is measured if this very training was run.

It is projected if its speed was measured for another length, and predicted if its size never ran.
"""
BASES: tuple[Basis, ...] = ("measured", "projected", "predicted")
REACH = 4
"""By default, sizes are predicted up to this many times the largest one measured."""

_NOTES_KEPT = (
    *("shared_cores", "noisy", "fallback", "diverged", "failed", "outside"),
    *("substituted", "input"),
)
_SYNTHETIC = (
    "This was measured on generated data. Put your own --dataset and --data-dir in the command, "
    "and its number of examples in --dataset-size here."
)


@dataclass(frozen=True, kw_only=True)
class TrainingLength:
    """A TrainingLength is a number of epochs, or a target.

    The points must have been summarised with that target.
    """

    epochs: int | None = None
    target_accuracy: float | str | None = None
    examples: int | None = None
    """This is the size of an epoch, if it replaces the one that the runs recorded."""
    of_script: bool = False
    """This says that the epochs are the script's own, so that its command needs no --epochs."""

    @classmethod
    def of_points(cls, points: Sequence[Point], examples: int | None) -> Self:
        """Take the epochs that the script of `points` trains for when it is left alone."""
        # Only a run to the end shows the epochs of later calls of fit.
        asked = [
            full_epochs(point) if point.epochs == point.script_epochs else point.script_epochs
            for point in points
            if point.script_epochs
        ]
        return cls(epochs=max(asked, default=None), examples=examples, of_script=True)

    @property
    def target(self) -> MetricTarget | None:
        return parse_target(self.target_accuracy)

    def __post_init__(self) -> None:
        if (self.epochs is None) == (self.target_accuracy is None):
            raise InputError(
                "the training needs one length.", "Give either --epochs N or --target-accuracy X."
            )
        if self.epochs is not None and not 1 <= self.epochs <= MAX_PROJECT_EPOCHS:
            raise InputError(
                f"--epochs cannot be {self.epochs}.", f"Give 1 to {MAX_PROJECT_EPOCHS:,}."
            )
        if self.target_accuracy and self.examples:
            raise InputError(
                "epochs to a target accuracy hold only for the dataset that was trained on.",
                "Leave out --dataset-size, or give --epochs.",
            )


@dataclass(frozen=True, kw_only=True)
class SetUp:
    """A SetUp is one way to run the training: a series at one size, under one price."""

    point: Point
    """For a predicted size, this is the largest measured point with that size, batch and speed."""
    basis: Basis
    pricing: Pricing
    epochs: float
    seconds: Estimate
    """This is the wall time from launch to exit."""
    cost_usd: Estimate
    command: str | None
    """This `tfdist train` command runs the set-up. A row of an outside table has none."""
    warnings: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.point.name}, {self.pricing.title}"


class SetUpCollector:
    """A SetUpCollector gathers set-ups, and the sizes left out by series and reason."""

    def __init__(
        self, results: Sequence[Point], length: TrainingLength, offers: Sequence[Offer]
    ) -> None:
        self.setups: list[SetUp] = []
        self.left_out: dict[tuple[str, str], list[int]] = {}
        self._results, self._length, self._offers = results, length, offers

    def add(self, evidence: Evidence, devices: Sequence[int] | None) -> None:
        """Add a series' measured sizes, and predict `devices` or the powers of two in REACH."""
        last = evidence.last
        for point in evidence.points:
            notes = [note.text for note in point.notes if note.kind in _NOTES_KEPT]
            nodes = evidence.size(point.devices).nodes
            if point.outside and not point.devices_per_node and nodes > 1:
                notes.append(f"A node is taken to hold {evidence.devices_per_node} devices.")
                point = replace(point, nodes=nodes)
            # Without a node size, VMs that are too small would seem to fit.
            if point.outside and not point.devices_per_node:
                point = replace(point, devices_per_node=evidence.devices_per_node)
            self._add(point, notes, predicted=False)
        if devices is None:
            powers = range((REACH * last.devices).bit_length())
            devices = [2**power for power in powers if 2**power > evidence.points[0].devices]
        for count in sorted(set(devices) - {point.devices for point in evidence.points}):
            if evidence.facts.shared_cores:
                self.leave_out(last, count, "its devices shared cores, which predicts no speed-up")
            elif why := refusal_reason(evidence, count, None):
                self.leave_out(last, count, f"{why[0]} {why[1]}".removesuffix("."))
            else:
                prediction = predict_size(evidence, count)
                self._add(prediction.as_point(), prediction.notes, predicted=True)

    def leave_out(self, point: Point, devices: int, why: str) -> None:
        self.left_out.setdefault((point.series, why), []).append(devices)

    def _add(self, point: Point, notes: Sequence[str], predicted: bool) -> None:
        mismatches = [offer.mismatch(point) for offer in self._offers]
        if all(mismatches):
            return self.leave_out(point, point.devices, mismatch_reason(self._offers, point))
        estimate = self._estimate(point, predicted)
        if isinstance(estimate, str):
            return self.leave_out(point, point.devices, estimate)
        basis, epochs, times, support = estimate
        if point.dataset == "synthetic":
            notes = [*(note for note in notes if note != SYNTHETIC_STAND_IN), _SYNTHETIC]
        for offer, mismatch in zip(self._offers, mismatches, strict=True):
            cost = times.cost_usd(offer.pricing, point.devices, point.nodes, point.server_nodes)
            if mismatch or not cost:
                continue
            cautions = offer.pricing.cautions(point.devices, point.nodes)
            setup = SetUp(
                point=point,
                basis=basis,
                pricing=offer.pricing,
                epochs=epochs,
                seconds=times.wall_seconds,
                cost_usd=cost,
                command=_command(point, self._length, support.reference, offer.pricing),
                warnings=tuple(filter(None, (*cautions, support.warning, *notes))),
            )
            self.setups.append(setup)
        return None

    def _estimate(
        self, point: Point, predicted: bool
    ) -> tuple[Basis, float, Totals, AccuracySupport] | str:
        """Return the set-up's basis, epochs, times and accuracy support, or why it has none."""
        length, batch = self._length, point.global_batch_size
        wall, train = point.wall_time, point.train_seconds
        if target := length.target:
            if not predicted and point.target_reached is False:
                best = point.target_best
                how = "" if best is None else f", reaching {target.show(best)}"
                return f"it missed the target{how}"
            ran = bool(not predicted and point.target_reached)
            support = AccuracySupport(point) if ran else target_support(point, batch, self._results)
            if not support.reference:
                return support.warning or ""
            epochs = support.reference.epochs_to_target or 0.0
            wall, train = point.wall_seconds_to_target, point.train_seconds_to_target
        else:
            support = AccuracySupport(None, batch_warning(point, batch, self._results))
            epochs = length.epochs or 0
            ran = not predicted and point.epochs_run == epochs
        examples = length.examples or point.train_examples
        if ran and wall and train and point.attempts == 1 and examples == point.train_examples:
            return "measured", epochs, Totals(train, wall), support
        if not examples:
            source = "table" if point.outside else "input"
            return f"its {source} does not say how long an epoch is. Give --dataset-size"
        speed = point.images_per_second
        assert speed
        if times := totals(point, speed, batch, epochs, examples, predicted=predicted):
            return "predicted" if predicted else "projected", epochs, times, support
        return "its global batch is larger than the whole training"


def _command(
    point: Point, length: TrainingLength, reference: Point | None, pricing: Pricing
) -> str | None:
    if (spec := point.spec) is None:
        return None
    subject = {"script": None} if spec.script else {"model": point.model, "dataset": point.dataset}
    values: dict[str, Any] = {**subject, "strategy": point.strategy, "devices": point.devices}
    if point.nodes > 1:
        values["nodes"] = point.nodes
        if point.devices == point.nodes * (point.devices_per_node or 0):
            values["devices_per_node"] = point.devices_per_node
    values |= point.settings
    if point.servers:  # TF_CONFIG may have placed them, and no option.
        apart = bool(point.server_nodes) or None
        values |= {"parameter_servers": point.servers, "separate_servers": apart}
    values |= {"data_dir": spec.data_dir}
    values |= dict.fromkeys(("seconds", "steps", "warmup_seconds", "warmup_steps"))
    if spec.script:
        values |= {"script": Path(spec.code_dir or "", spec.script), "script_args": None}
    else:
        values["code_dir"] = spec.code_dir
    if is_users_training(spec):
        # The default trainer depends on what the user's functions return.
        values["trainer"] = None if spec.script else point.trainer
    values |= {"epochs": None if length.of_script else length.epochs}
    values |= {"target_accuracy": None, "stop_at_target": None}
    if length.examples and point.dataset == "synthetic":
        values["dataset_size"] = length.examples
    # The reference's --epochs is taken too, since the learning-rate schedule spans them.
    if reference:
        values |= {name: reference.settings.get(name) for name in sorted(LEARNING_OPTIONS)}
        epochs = None if reference.epochs == reference.script_epochs else reference.epochs
        values |= {"epochs": epochs, "target_accuracy": length.target_accuracy}
        values["stop_at_target"] = True
    values |= {
        "price_per_gpu_hour": pricing.per_gpu_hour,
        "price_per_node_hour": pricing.per_node_hour,
        "instance": pricing.instance and pricing.instance.name,
        "spot": pricing.spot or None,
    }
    arguments = ["--", *shlex.split(spec.script_args)] if spec.script_args else []
    return shlex.join(["tfdist", "train", *_flags(values), *arguments])


def _flags(values: dict[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, bool):
            yield flag(name if value else f"no_{name}")
        elif value is not None:
            yield flag(name)
            yield ",".join(map(str, value)) if isinstance(value, list) else str(value)
