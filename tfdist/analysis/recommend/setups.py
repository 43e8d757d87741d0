"""List every set-up that the results support, with its time, its cost and its command."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tfdist.analysis.equal_work import learning_key
from tfdist.analysis.point import Point
from tfdist.analysis.prediction.evidence import Evidence
from tfdist.analysis.prediction.forecast import measured_point, predict_size, refusal_reason
from tfdist.analysis.prediction.overheads import OverheadBook, Overheads
from tfdist.analysis.prediction.totals import Totals, totals
from tfdist.analysis.prices.hardware import room_for
from tfdist.analysis.prices.pricing import Pricing
from tfdist.analysis.recommend.accuracy_evidence import (
    AccuracySupport,
    FullRuns,
    full_runs_by_key,
)
from tfdist.analysis.recommend.command_text import command_for
from tfdist.analysis.recommend.price_matching import Offer, mismatch_reason
from tfdist.analysis.recommend.training_length import TrainingLength
from tfdist.analysis.statistics import Estimate
from tfdist.analysis.trained_work import SYNTHETIC_STAND_IN
from tfdist.util.grouping import grouped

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
    borrowed: tuple[str, ...] = ()
    """These parts of its time were measured by another series."""

    @property
    def name(self) -> str:
        return f"{self.point.name}, {self.pricing.title}"


class SetUpCollector:
    """A SetUpCollector gathers set-ups, and the sizes left out by series and reason."""

    def __init__(
        self,
        results: Sequence[Point],
        length: TrainingLength,
        offers: Sequence[Offer],
        *,
        packs: bool = True,
    ) -> None:
        """With `packs`, a predicted size has as many devices to a node as each offer holds."""
        self.setups: list[SetUp] = []
        self.left_out: dict[tuple[str, str], dict[int, None]] = {}
        self._length, self._offers, self._packs = length, offers, packs
        self._overheads = OverheadBook(results, one_work=True)
        self._full_runs = full_runs_by_key(results)

    def add(self, evidence: Evidence, devices: Sequence[int] | None) -> None:
        """Add a series' measured sizes, and predict `devices` or the powers of two in REACH."""
        last = evidence.last
        for point in evidence.points:
            notes = [note.text for note in point.notes if note.kind in _NOTES_KEPT]
            nodes = evidence.size(point.devices).nodes
            if point.outside and not point.devices_per_node and nodes > 1:
                notes.append(f"A node is taken to hold {evidence.devices_per_node} devices.")
                point = point.but(nodes=nodes)
            # Without a node size, VMs that are too small would seem to fit.
            if point.outside and not point.devices_per_node:
                point = point.but(devices_per_node=evidence.devices_per_node)
            if point.out_of_memory:
                self.leave_out(point, point.devices, "some of its repeats ran out of memory")
            else:
                self._add(point, notes, self._offers, predicted=False)
        if devices is None:
            powers = range((REACH * last.devices).bit_length())
            devices = [2**power for power in powers if 2**power > evidence.points[0].devices]
        # A machine with other GPUs is left out at every size, so its packing is of no use.
        alone = last.but(devices=1, nodes=1, workers=1)
        offers = [offer for offer in self._offers if not offer.mismatch(alone)] or self._offers
        by_room = grouped(
            offers, lambda offer: room_for(last, offer.pricing) if self._packs else None
        )
        for room, alike in by_room.items():
            for count in sorted(set(devices)):
                self._predict(evidence.on_nodes_of(room), count, alike)

    def leave_out(self, point: Point, devices: int, why: str) -> None:
        self.left_out.setdefault((point.series, why), {})[devices] = None

    def _predict(self, evidence: Evidence, count: int, offers: Sequence[Offer]) -> None:
        last = evidence.last
        if measured_point(evidence, evidence.size(count)):
            return
        if evidence.facts.shared_cores:
            self.leave_out(last, count, "its devices shared cores, which predicts no speed-up")
        elif why := refusal_reason(evidence, count, None):
            tried = (one.devices for one in evidence.setbacks.series if one.status != "skipped")
            if count not in tried:  # A size that was run has its own line.
                self.leave_out(last, count, f"{why[0]} {why[1]}".removesuffix("."))
        else:
            prediction = predict_size(evidence, count)
            self._add(prediction.as_point(), prediction.notes, offers, predicted=True)

    def _add(
        self, point: Point, notes: Sequence[str], offers: Sequence[Offer], predicted: bool
    ) -> None:
        mismatches = [offer.mismatch(point) for offer in offers]
        if all(mismatches):
            return self.leave_out(point, point.devices, mismatch_reason(offers, point))
        overheads = self._overheads.of(point)
        estimate = self._estimate(point, overheads, predicted)
        if isinstance(estimate, str):
            return self.leave_out(point, point.devices, estimate)
        basis, epochs, times, support = estimate
        if point.dataset == "synthetic":
            notes = [*(note for note in notes if note != SYNTHETIC_STAND_IN), _SYNTHETIC]
        for offer, mismatch in zip(offers, mismatches, strict=True):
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
                command=command_for(point, self._length, support.reference, offer.pricing),
                warnings=tuple(filter(None, (*cautions, support.warning, *notes))),
                borrowed=() if basis == "measured" else overheads.borrowed,
            )
            self.setups.append(setup)
        return None

    def _estimate(
        self, point: Point, overheads: Overheads, predicted: bool
    ) -> tuple[Basis, float, Totals, AccuracySupport] | str:
        """Return the set-up's basis, epochs, times and accuracy support, or why it has none."""
        length, batch = self._length, point.global_batch_size
        wall, train = point.wall_time, point.train_seconds
        trained = self._full_runs.get(learning_key(point)) or FullRuns()
        if target := length.target:
            if not predicted and point.target_reached is False:
                best = point.target_best
                how = "" if best is None else f", reaching {target.show(best)}"
                return f"it missed the target{how}"
            ran = bool(not predicted and point.target_reached)
            support = AccuracySupport(point) if ran else trained.target_support(point, batch)
            if not support.reference:
                return support.warning or ""
            epochs = support.reference.epochs_to_target or 0.0
            wall, train = point.wall_seconds_to_target, point.train_seconds_to_target
            overheads = replace(overheads, ending=0.0)  # A time to the target ends with its epoch.
        else:
            support = AccuracySupport(None, trained.batch_warning(point, batch))
            epochs = length.epochs or 0
            ran = not (predicted or point.breakdown) and point.epochs_run == epochs
        examples = length.examples or point.train_examples
        if ran and wall and train and point.attempts == 1 and examples == point.train_examples:
            return "measured", epochs, Totals(train, wall), support
        if not examples:
            source = "table" if point.outside else "input"
            return f"its {source} does not say how long an epoch is. Give --dataset-size"
        speed = point.images_per_second
        assert speed
        if times := totals(point, speed, batch, epochs, examples, overheads, predicted=predicted):
            return "predicted" if predicted else "projected", epochs, times, support
        return "its global batch is larger than the whole training"
