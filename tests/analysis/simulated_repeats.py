"""Studies with known speeds and noise. Run as a module, it prints the tables of the docs."""

from collections import Counter
from statistics import fmean

import numpy as np

from tests.records import make_repeats
from tfdist.analysis.prediction.forecast import predict
from tfdist.analysis.statistics import Sample
from tfdist.analysis.summary import summarise
from tfdist.analysis.verdicts import judge, unsettled
from tfdist.study.repeats import DEFAULT_MAX_REPEATS, DEFAULT_TOLERANCE, FIRST_REPEATS


def noisy(random, mean, noise, count=None):
    return mean * random.lognormal(-(noise**2) / 2, noise, count)


def auto_study(random, means, noise):
    """Repeat rivals as --repeats auto does, and return their samples."""
    times = [list(noisy(random, mean, noise, FIRST_REPEATS)) for mean in means]
    while True:
        steps = list(map(Sample.of, times))
        wanted = unsettled(steps, [range(len(means))], DEFAULT_TOLERANCE)
        wanted = [index for index in sorted(wanted) if len(times[index]) < DEFAULT_MAX_REPEATS]
        if not wanted:
            return steps
        for index in wanted:
            times[index].append(noisy(random, means[index], noise))


def auto_outcomes(gap, noise, studies):
    """The share of each outcome, when the second strategy's step is `gap` longer."""
    random, means, found = np.random.default_rng(0), (1, 1 + gap), Counter()
    for _ in range(studies):
        steps = auto_study(random, means, noise)
        kind, contenders = judge(steps, DEFAULT_TOLERANCE)
        found["wrong" if kind == "decided" and (contenders != [0] or not gap) else kind] += 1
        ends = [step.as_time() for step in steps]
        found["inside"] += fmean(e.low <= m <= e.high for e, m in zip(ends, means, strict=True))
        found["repeats"] += fmean(step.count for step in steps)
    kinds = ("decided", "wrong", "equal", "open", "inside", "repeats")
    return {kind: found[kind] / studies for kind in kinds}


def prediction_coverage(noise, repeats, series):
    """How often one more run falls in the 80% interval, at a measured size and at twice that."""
    random, inside = np.random.default_rng(0), Counter()
    for _ in range(series):
        growth = random.uniform(0, 0.08)

        def runs(devices, count, growth=growth):
            return noisy(random, 0.1 * (1 + growth * np.log2(devices)), noise, count)

        records = [
            record
            for devices in (1, 2, 4)
            for record in make_repeats(runs(devices, repeats), devices=devices, batch_size=64)
        ]
        for one in predict(summarise(records).points, [4, 8]).predictions:
            speeds, ends = 64 * one.devices / runs(one.devices, 200), one.images_per_second
            inside[one.devices] += np.mean((ends.low <= speeds) & (speeds <= ends.high))
    return inside[4] / series, inside[8] / series


if __name__ == "__main__":
    for gap, noise in ((0, 0.01), (0, 0.03), (0, 0.1), (0.05, 0.03), (0.1, 0.03), (0.1, 0.1)):
        shares = auto_outcomes(gap, noise, 4000)
        print(f"gap {gap:.0%}, noise {noise:.0%}:", {k: round(v, 3) for k, v in shares.items()})
    for noise in (0.01, 0.03, 0.1, 0.3):
        for repeats in (2, 3, 6):
            measured, predicted = prediction_coverage(noise, repeats, 300)
            print(
                f"noise {noise:.0%}, {repeats} repeats: {measured:.0%} and {predicted:.0%} inside"
            )
