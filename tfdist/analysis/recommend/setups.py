"""Every set-up that the results can speak for, with its time, its cost and its command."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from tfdist.analysis.equal_work import LEARNING_OPTIONS
from tfdist.analysis.point import Point
from tfdist.analysis.prediction.evidence import Evidence
from tfdist.analysis.prediction.forecast import predict_size, why_not
from tfdist.analysis.prediction.totals import Totals, totals
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.recommend.accuracy_evidence import (
    Support,
    batch_support,
    target_support,
)
from tfdist.analysis.recommend.price_matching import Offer
from tfdist.analysis.statistics import Estimate
from tfdist.spec.run_spec import flag

Basis = Literal["measured", "projected", "predicted"]
"""This very training was run; or its speed was, for another length; or this size never was."""
BASES: tuple[Basis, ...] = ("measured", "projected", "predicted")
REACH = 4
"""By default, sizes are predicted up to this many times the largest one measured."""

_CARRIED = ("shared_cores", "noisy", "fallback", "diverged", "failed", "outside")
_SYNTHETIC = (
    "This was measured on generated data. Put your own --dataset and --data-dir in the command, "
    "and its number of examples in --dataset-size here."
)


@dataclass(frozen=True, kw_only=True)
class TrainingLength:
    """Epochs, or a target accuracy that the points were summarised with."""

    epochs: int | None = None
    target_accuracy: float | None = None
    examples: int | None = None
    """In an epoch, in place of what the runs recorded."""


@dataclass(frozen=True, kw_only=True)
class SetUp:
    point: Point
    """If predicted: the largest one measured, with this size, batch and speed."""
    basis: Basis
    pricing: Pricing
    epochs: float
    seconds: Estimate
    """From launch to exit."""
    cost_usd: Estimate
    command: str | None
    """None for a row of an outside table."""
    warnings: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.point.name}, {self.pricing.title}"


class Search:
    """Collects set-ups, and in `left_out` the sizes of each series by why they are not one."""

    def __init__(
        self, results: Sequence[Point], work: TrainingLength, offers: Sequence[Offer]
    ) -> None:
        self.setups: list[SetUp] = []
        self.left_out: dict[tuple[str, str], list[int]] = {}
        self._results, self._work, self._offers = results, work, offers

    def add(self, evidence: Evidence, devices: Sequence[int] | None) -> None:
        """`devices` are the sizes to predict. None is the powers of two within REACH."""
        last = evidence.last
        for point in evidence.points:
            notes = [note.text for note in point.notes if note.kind in _CARRIED]
            nodes = evidence.size(point.devices).nodes
            if point.outside and not point.devices_per_node and nodes > 1:
                notes.append(f"A node is taken to hold {evidence.devices_per_node} devices.")
                point = replace(point, nodes=nodes)
            if point.outside and not point.devices_per_node:  # or smaller VMs would pass for it
                point = replace(point, devices_per_node=evidence.devices_per_node)
            self._add(point, notes, predicted=False)
        if devices is None:
            powers = range((REACH * last.devices).bit_length())
            devices = [2**power for power in powers if 2**power > evidence.points[0].devices]
        for count in sorted(set(devices) - {point.devices for point in evidence.points}):
            if evidence.facts.shared_cores:
                self.leave_out(last, count, "its devices shared cores, which predicts no speed-up")
            elif why := why_not(evidence, count, None):
                self.leave_out(last, count, f"{why[0]} {why[1]}".removesuffix("."))
            else:
                guess = predict_size(evidence, count)
                self._add(guess.as_point(), guess.notes, predicted=True)

    def leave_out(self, point: Point, devices: int, why: str) -> None:
        self.left_out.setdefault((point.series, why), []).append(devices)

    def _add(self, point: Point, notes: Sequence[str], predicted: bool) -> None:
        misfits = [offer.misfit(point) for offer in self._offers]
        if all(misfits):
            why = "; ".join(dict.fromkeys(filter(None, misfits)))
            return self.leave_out(point, point.devices, why)
        plan = self._plan(point, predicted)
        if isinstance(plan, str):
            return self.leave_out(point, point.devices, plan)
        basis, epochs, times, support = plan
        if point.dataset == "synthetic":
            notes = [*notes, _SYNTHETIC]
        for offer, misfit in zip(self._offers, misfits, strict=True):
            cost = times.cost_usd(offer.pricing, point.devices, point.nodes)
            if misfit or not cost:
                continue
            setup = SetUp(
                point=point,
                basis=basis,
                pricing=offer.pricing,
                epochs=epochs,
                seconds=times.wall_seconds,
                cost_usd=cost,
                command=_command(point, self._work, support.lender, offer.pricing),
                warnings=tuple(filter(None, (support.warning, *notes))),
            )
            self.setups.append(setup)
        return None

    def _plan(self, point: Point, predicted: bool) -> tuple[Basis, float, Totals, Support] | str:
        """Or the reason that there is none."""
        work, batch = self._work, point.global_batch_size
        wall, train = point.wall_time, point.train_seconds
        if work.target_accuracy:
            if not predicted and point.target_reached is False:
                best = point.best_val_accuracy
                return "it missed the target" + (f", reaching {best.value:.2%}" if best else "")
            ran = bool(not predicted and point.target_reached)
            support = Support(point) if ran else target_support(point, batch, self._results)
            if not support.lender:
                return support.warning or ""
            epochs = support.lender.epochs_to_target or 0.0
            wall, train = point.wall_seconds_to_target, point.train_seconds_to_target
        else:
            support, epochs = batch_support(point, batch, self._results), work.epochs or 0
            ran = not predicted and point.epochs_run == epochs
        examples = work.examples or point.train_examples
        if not examples:
            return "its table does not say how long an epoch is. Give --dataset-size"
        if ran and wall and train and point.attempts == 1 and examples == point.train_examples:
            return "measured", epochs, Totals(train, wall), support
        speed = point.images_per_second
        assert speed
        if times := totals(point, speed, batch, epochs, examples, predicted=predicted):
            return "predicted" if predicted else "projected", epochs, times, support
        return "its global batch is larger than the whole training"


def _command(
    point: Point, work: TrainingLength, lender: Point | None, pricing: Pricing
) -> str | None:
    if point.spec is None:
        return None
    options = {"model": point.model, "dataset": point.dataset, "strategy": point.strategy}
    values: dict[str, Any] = {**options, "devices": point.devices}
    if point.nodes > 1:
        values["nodes"] = point.nodes
        if point.devices == point.nodes * (point.devices_per_node or 0):
            values["devices_per_node"] = point.devices_per_node
    values |= point.settings
    values |= {"data_dir": point.spec.data_dir, "steps": None, "warmup_steps": None}
    values |= {"code_dir": point.spec.code_dir}
    values |= {"epochs": work.epochs, "stop_at_target": None}
    if work.examples and point.dataset == "synthetic":
        values["dataset_size"] = work.examples
    if lender:  # Its --epochs too, since the learning-rate schedule is laid out over them.
        values |= {name: lender.settings.get(name) for name in sorted(LEARNING_OPTIONS)}
        values |= {"epochs": lender.epochs, "target_accuracy": work.target_accuracy}
        values["stop_at_target"] = True
    values |= {
        "price_per_gpu_hour": pricing.per_gpu_hour,
        "price_per_node_hour": pricing.per_node_hour,
        "instance": pricing.instance and pricing.instance.name,
        "spot": pricing.spot or None,
    }
    return shlex.join(["tfdist", "train", *_words(values)])


def _words(values: dict[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        if isinstance(value, bool):
            yield flag(name if value else f"no_{name}")
        elif value is not None:
            yield flag(name)
            yield ",".join(map(str, value)) if isinstance(value, list) else str(value)
