"""Judge whether repeats have settled a study within a tolerance, and which points need more."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, NamedTuple

from tfdist.analysis.point import Point
from tfdist.analysis.ranking import rival_groups
from tfdist.analysis.statistics import Sample

# A few repeats often agree by chance. Stopping at the first narrow 95% interval would favour those,
# and the reported interval would miss too often. So a point stops by a stricter one.
_STOPPING_CONFIDENCE = 0.995

Kind = Literal["decided", "equal", "open"]


class Judgement(NamedTuple):
    kind: Kind
    contenders: list[int]
    """These are the places of the fastest and of those that it does not surely beat, in order."""


def is_precise(step: Sample, tolerance: float) -> bool:
    """Say whether the 95% interval lies within the tolerance."""
    return _is_within(step, tolerance, 0.95)


def judge(steps: Sequence[Sample], tolerance: float) -> Judgement:
    """Judge rivals by their step times. A winner is named just as a report names one."""
    order = sorted(range(len(steps)), key=lambda index: steps[index].mean)
    leader = steps[order[0]].as_time()
    contenders = [index for index in order if not steps[index].as_time().surely_above(leader)]
    if len(contenders) == 1:
        return Judgement("decided", contenders)
    ratios = (steps[slow].over(steps[quick]) for quick, slow in combinations(contenders, 2))
    equal = all(ratio.high is not None and ratio.high <= 1 + tolerance for ratio in ratios)
    return Judgement("equal" if equal else "open", contenders)


def unsettled(
    steps: Sequence[Sample], rivalries: Sequence[Sequence[int]], tolerance: float
) -> set[int]:
    """Return the places of the steps that are not yet precise, or are in an open comparison."""
    wide = {
        i for i, step in enumerate(steps) if not _is_within(step, tolerance, _STOPPING_CONFIDENCE)
    }
    for rivals in rivalries:
        kind, contenders = judge([steps[index] for index in rivals], tolerance)
        if kind == "open":
            wide.update(rivals[place] for place in contenders)
    return wide


def _is_within(step: Sample, tolerance: float, confidence: float) -> bool:
    high = step.as_time(confidence).high
    return high is not None and high <= step.mean * (1 + tolerance)


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    contenders: list[Point]
    beaten: list[Point]
    """These come fastest first, as `contenders` do."""


@dataclass(frozen=True)
class Standing:
    """A Standing says how far some points are settled. Only those with a speed count."""

    tolerance: float
    points: list[Point]
    verdicts: list[Verdict]
    wide: list[Point]
    """The 95% intervals of these are wider than the tolerance."""
    unsettled: list[Point]


def standing_of(points: Sequence[Point], tolerance: float) -> Standing:
    timed = [point for point in points if point.step_sample and point.images_per_second]
    steps = [point.step_sample for point in timed if point.step_sample]
    rivalries, verdicts = rival_groups(timed), []
    for rivals in rivalries:
        kind, places = judge([steps[index] for index in rivals], tolerance)
        ahead = [rivals[place] for place in places]
        behind = sorted(set(rivals) - set(ahead), key=lambda index: steps[index].mean)
        verdicts.append(Verdict(kind, [timed[i] for i in ahead], [timed[i] for i in behind]))
    return Standing(
        tolerance=tolerance,
        points=timed,
        verdicts=verdicts,
        wide=[p for p, step in zip(timed, steps, strict=True) if not is_precise(step, tolerance)],
        unsettled=[timed[index] for index in sorted(unsettled(steps, rivalries, tolerance))],
    )
