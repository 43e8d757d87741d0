"""Match the points of two sets of results, and say how their speed changed."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tfdist.analysis.equal_work import requested_but_length, requested_settings, work
from tfdist.analysis.labels import length_words
from tfdist.analysis.point import Point
from tfdist.analysis.statistics import CONFIDENCE, Estimate
from tfdist.util.errors import InputError
from tfdist.util.grouping import grouped

Verdict = Literal["faster", "slower", "no clear change", "no interval", "broke", "not compared"]


@dataclass(frozen=True)
class Difference:
    name: str
    a: str | None
    b: str | None


@dataclass(frozen=True)
class Pair:
    a: Point
    b: Point
    verdict: Verdict
    ratio: Estimate | None = None
    """This is B's throughput divided by A's."""
    differences: tuple[Difference, ...] = ()
    fails: bool | None = None
    """This says whether the pair fails --fail-below, or is None if that is unset or undecidable."""


@dataclass(frozen=True)
class Comparison:
    pairs: list[Pair]
    only_a: list[Point]
    only_b: list[Point]
    fail_below: float | None = None

    @property
    def failures(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.fails]


def check_gate(fail_below: float | None) -> None:
    # The test is negated so that NaN fails it too.
    if fail_below is not None and not 0 < fail_below <= 10:
        raise InputError(
            f"--fail-below cannot be {fail_below:g}.",
            "Give the least ratio of B's speed to A's that passes, such as 0.95.",
        )


def compare_points(
    a: Sequence[Point], b: Sequence[Point], fail_below: float | None = None
) -> Comparison:
    """Pair the points that have the same settings and size, whatever they ran on."""
    check_gate(fail_below)
    # The only series of a table needs no name to be matched with the only one of another.
    named = any(len({point.series for point in side if point.outside}) > 1 for side in (a, b))
    pairs = _pairs(a, b, requested_settings, named)
    # A baseline from when the default was in steps must still pair with a run of today's default.
    taken = {id(point) for pair in pairs for point in (pair.a, pair.b)}
    left_a, left_b = ([one for one in side if id(one) not in taken] for side in (a, b))
    pairs += [
        pair
        for pair in _pairs(left_a, left_b, requested_but_length, named)
        if ("seconds" in pair.a.settings) != ("seconds" in pair.b.settings)
    ]
    order = {id(point): index for index, point in enumerate(a)}
    pairs.sort(key=lambda pair: order[id(pair.a)])
    paired_a, paired_b = {id(pair.a) for pair in pairs}, {id(pair.b) for pair in pairs}
    return Comparison(
        pairs=pairs if fail_below is None else _gated(pairs, fail_below),
        only_a=[point for point in a if id(point) not in paired_a],
        only_b=[point for point in b if id(point) not in paired_b],
        fail_below=fail_below,
    )


def _pairs(
    a: Sequence[Point], b: Sequence[Point], asked: Callable[[Point], Hashable], named: bool
) -> list[Pair]:
    def request(point: Point) -> Hashable:
        return point.series if point.outside and named else asked(point), point.devices, point.nodes

    b_by_request = grouped(b, request)
    return [
        _pair(*match)
        for key, a_points in grouped(a, request).items()
        for match in _matches(a_points, b_by_request.get(key, []))
    ]


def _matches(a_points: list[Point], b_points: list[Point]) -> Iterator[tuple[Point, Point]]:
    """Yield the pairs for one request. Among several environments, the most alike are paired."""
    if len(a_points) == 1 or len(b_points) == 1:
        yield from ((a, b) for a in a_points for b in b_points)
        return
    for b in b_points:
        distances = [(a.device_model != b.device_model, len(_differences(a, b))) for a in a_points]
        yield from ((a, b) for a, d in zip(a_points, distances, strict=True) if d == min(distances))


def _pair(a: Point, b: Point) -> Pair:
    ratio = _ratio(a, b, CONFIDENCE)
    verdict: Verdict
    if ratio is None:
        unfinished = b.failure_kind in ("interrupted", "preempted")
        broke = a.status == "ok" and b.status != "ok" and not unfinished
        verdict = "broke" if broke else "not compared"
    elif ratio.low is None or ratio.high is None:
        verdict = "no interval"
    else:
        verdict = "faster" if ratio.low > 1 else "slower" if ratio.high < 1 else "no clear change"
    return Pair(a, b, verdict, ratio, _differences(a, b) if a.status == b.status == "ok" else ())


def _ratio(a: Point, b: Point, confidence: float) -> Estimate | None:
    # Tables that have only times are compared by the first time that both give.
    pairs = [(b.images_per_second, a.images_per_second), (a.epoch_seconds, b.epoch_seconds)]
    if a.relative_speed and b.relative_speed and a.mode == b.mode:
        pairs += [(a.step_seconds, b.step_seconds), (a.train_seconds, b.train_seconds)]
    ratio = next((over.value / under.value for over, under in pairs if over and under), None)
    if not (a.step_sample and b.step_sample and ratio):
        return None
    return a.step_sample.over(b.step_sample, confidence).around(ratio)


def _gated(pairs: list[Pair], least: float) -> list[Pair]:
    """Set `fails` on each pair, with Bonferroni's correction for the number of pairs."""
    judged = sum(bool(pair.ratio and pair.ratio.high) for pair in pairs)
    confidence = 1 - (1 - CONFIDENCE) / max(judged, 1)

    def fails(pair: Pair) -> bool | None:
        ratio = _ratio(pair.a, pair.b, confidence)
        if ratio and ratio.high is not None:
            return ratio.high < least
        return True if pair.verdict == "broke" else None

    return [replace(pair, fails=fails(pair)) for pair in pairs]


def _differences(a: Point, b: Point) -> tuple[Difference, ...]:
    a_facts, b_facts = _facts(a), _facts(b)
    return tuple(
        Difference(name, a_facts.get(name), b_facts.get(name))
        for name in a_facts | b_facts
        if a_facts.get(name) != b_facts.get(name)
    )


def _facts(point: Point) -> dict[str, str]:
    facts: dict[str, object] = {"device": point.device_model}
    if machine := point.environment:
        facts |= {
            "CPU": machine.cpu_model,
            "CPUs on the host": machine.cpu_count,
            "GPUs on the host": machine.gpu_count,
            "memory": f"{machine.memory_bytes / 2**30:.0f} GiB",
            "host": machine.hostname,
            "platform": machine.platform,
            "tfdist": machine.tfdist_version,
            **machine.all_versions,
            **machine.variables,
        }
    done = work(point)
    facts |= {
        "length": point.spec and length_words(point.spec),
        "data": done.data_digest and done.data_digest[:8],
        "code": done.code_digest and done.code_digest[:8],
        "strategy that ran": point.effective_strategy,
        "collective": point.effective_collective,
        "controller": point.controller,
        "workers": point.workers,
        "threads per worker": point.threads,
        **point.compared_settings,
        "precision": point.precision,
        "optimizer": point.optimizer,
        "input": point.input,
        "input split": point.input_split,
        "shared cores": point.shared_cores,
    }
    return {
        name: ("yes" if value else "no") if isinstance(value, bool) else str(value)
        for name, value in facts.items()
        if value is not None
    }
