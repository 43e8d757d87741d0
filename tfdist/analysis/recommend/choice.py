"""Recommend the cheapest set-up within a deadline, or the fastest within a budget."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tfdist.analysis.accuracy import lacks_metric
from tfdist.analysis.allreduce import Link
from tfdist.analysis.equal_work import epoch_key, model_name, training_key
from tfdist.analysis.goal import Goal
from tfdist.analysis.point import Point
from tfdist.analysis.prediction.evidence import gather_evidence
from tfdist.analysis.prediction.forecast import (
    TIME_TO_THROUGHPUT,
    check_request,
    check_series_count,
)
from tfdist.analysis.recommend.price_matching import (
    Offer,
    check_offers,
    unavailable_lines,
    what_to_price,
)
from tfdist.analysis.recommend.setups import BASES, SetUp, SetUpCollector
from tfdist.analysis.recommend.training_length import TrainingLength
from tfdist.util.errors import InputError
from tfdist.util.tracking import Track, untracked


@dataclass(frozen=True)
class Recommendation:
    length: TrainingLength
    goal: Goal
    setups: list[SetUp]
    """The set-ups that fit come first, from the best, and then the others, from the nearest."""
    left_out: list[str]

    @property
    def fitting(self) -> list[SetUp]:
        return [setup for setup in self.setups if self.goal.excess(setup) <= 1]

    @property
    def best(self) -> SetUp | None:
        return next(iter(self.fitting), None)

    @property
    def runner_up(self) -> SetUp | None:
        """Return the next that fits, but not the same run on one device under another strategy."""
        keys = ((setup, (training_key(setup.point), setup.pricing)) for setup in self.fitting)
        _, first = next(keys, (None, None))
        return next((setup for setup, key in keys if key != first), None)

    @property
    def clear(self) -> bool | None:
        """Return whether the intervals of the best two lie apart, or None if fewer than two fit."""
        if not (self.best and self.runner_up):
            return None
        return self.goal.score(self.runner_up).surely_above(self.goal.score(self.best))

    @property
    def frontier(self) -> list[SetUp]:
        """Return the Pareto frontier of time and cost, fastest first."""
        front: list[SetUp] = []
        for setup in sorted(self.setups, key=lambda s: (s.seconds.value, s.cost_usd.value)):
            if not front or setup.cost_usd.value < front[-1].cost_usd.value:
                front.append(setup)
        return front


def recommend(
    points: Sequence[Point],
    length: TrainingLength,
    offers: Sequence[Offer],
    goal: Goal,
    *,
    devices: Sequence[int] | None = None,
    links: Sequence[Link] = (),
    devices_per_node: int | None = None,
    others: Sequence[Point] = (),
    track: Track = untracked,
) -> Recommendation:
    """Rank every measured or predicted set-up by `goal`.

    `devices` are the sizes to predict besides those measured. By default they are nearby ones.
    """
    check_request(devices or (), links, ())
    ran = [point for point in points if point.images_per_second]
    if not ran and any(point.outside for point in points):
        raise InputError("these tables give no throughput.", TIME_TO_THROUGHPUT)
    check_offers(offers, ran)
    _require_equal_work(ran)
    _require_metric(points, length)
    all_evidence = gather_evidence(points, links, devices_per_node=devices_per_node, others=others)
    check_series_count(len(all_evidence))
    unavailable = list(unavailable_lines(offers))
    spot = any(offer.pricing.spot for offer in offers)
    offers = [offer for offer in offers if not offer.unavailable]
    if not offers:
        raise InputError(
            f"no machine named can be recommended. {' '.join(unavailable)}",
            f"{what_to_price(ran, spot)}\ntfdist report prices past runs on any machine.",
        )
    collector = SetUpCollector(points, length, offers, packs=not devices_per_node)
    failed = [point for point in points if point.status == "failed"]
    for point in failed:
        collector.leave_out(point, point.devices, f"it failed ({point.failure_kind})")
    for evidence in track(all_evidence):
        collector.add(evidence, devices)
    # A size that failed would be predicted as if it ran.
    broken = {(point.series, point.devices, point.nodes) for point in failed}
    distinct: dict[Hashable, SetUp] = {}
    for setup in sorted(collector.setups, key=lambda setup: BASES.index(setup.basis)):
        if (setup.point.series, setup.point.devices, setup.point.nodes) not in broken:
            distinct.setdefault(_duplicate_key(setup), setup)
    left_out = unavailable + [
        f"{series} at {', '.join(map(str, sizes))}: {why}."
        for (series, why), sizes in collector.left_out.items()
    ]
    if not distinct:
        lines = left_out[:10] or ["None of their runs measured a speed: see tfdist report."]
        if ran and all(offer.mismatch(point) for offer in offers for point in ran):
            lines.append(what_to_price(ran, spot))
        raise InputError("no set-up can be recommended from these results.", "\n".join(lines))

    return Recommendation(length, goal, sorted(distinct.values(), key=goal.rank), left_out)


def _duplicate_key(setup: SetUp) -> Hashable:
    """Return a key that is equal for set-ups that would run the same training.

    One training may be in several series: strong and weak, or as a benchmark and in full.
    """
    point = setup.point
    command = setup.command and re.sub(r" --(global-)?batch-size \d+", "", setup.command)
    training = (point.method, point.device_model, command) if command else point.series
    environment = point.environment
    software = repr(environment and (environment.switches, environment.versions))
    return training, software, point.devices, point.nodes, point.global_batch_size, setup.pricing


def _require_equal_work(points: Sequence[Point]) -> None:
    models = {model_name(point): point.model for point in points if point.model}
    if len(models) > 1:
        raise InputError(
            f"the results are of several models: {', '.join(list(models.values())[:8])}.",
            "Choose the one that you will train with --model NAME or --script FILE.py.",
        )
    if len({epoch_key(point) for point in points if not point.outside}) > 1:
        raise InputError(
            "the results differ in their dataset, image size, code, arguments or trainer, so "
            "epochs are unequal work.",
            "Choose with --series TEXT, a part of the names that tfdist report shows.",
        )


def _require_metric(points: Sequence[Point], length: TrainingLength) -> None:
    if target := length.target:
        lacks = [lacks_metric(point, target) for point in points if point.curves]
        if lacks and all(lacks):
            raise InputError(f"no run measured {target.metric}.", lacks[0] or "")
