"""Fit the factors of `tfdist shortlist` to published speeds, and test them on unseen publishers.

    python scripts/backtest_shortlist.py [TABLE]

Each publisher is left out in turn. Within each of its series, every GPU's speed is estimated from
every other one's, and from no measurement at all. A publisher is the owner named in `source`.
"""

import argparse
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from tfdist.analysis.shortlist.roofline import FITTED, Factors, Roofline, ideal_seconds
from tfdist.analysis.shortlist.trainings import KnownTraining, trainings_of_rows
from tfdist.analysis.statistics import Estimate
from tfdist.report.document import rows_document
from tfdist.report.export import export
from tfdist.report.tables import Column, number
from tfdist.results.imported.gpu_speed_tables import SpeedRow, read_gpu_speeds
from tfdist.util.grouping import grouped

TABLE = Path(__file__).parent / "data" / "published-gpu-speeds.csv"


class Guess(NamedTuple):
    method: str
    publisher: str
    error: float
    inside: bool | None


def publisher(row: SpeedRow) -> str:
    return (row.source or "").partition("/")[0]


def alone(row: SpeedRow) -> KnownTraining:
    return trainings_of_rows([row])[0]


def fit(rows: Sequence[SpeedRow]) -> Factors:
    """Fit the logarithm of each time. A publisher with many rows counts for less with each."""
    counts = Counter(map(publisher, rows))
    terms, seconds, weights = [], [], []
    for row in rows:
        if (training := alone(row)).counted:
            (gpu, speed, batch, precision), demand = training.measured[0], training.counted
            terms.append([*ideal_seconds(demand, gpu, precision), 1 / (batch or 256)])
            seconds.append(1 / speed)
            weights.append(counts[publisher(row)] ** -0.25)
    scaled = np.array(weights) / fmean(weights)

    def misfits(logs: np.ndarray) -> np.ndarray:
        return scaled * np.log(np.array(terms) @ np.exp(logs) / seconds)

    start = np.log([1, 10, 0.01])
    return Factors(*np.exp(least_squares(misfits, start, loss="soft_l1", f_scale=0.2).x).tolist())


def guesses(rows: Sequence[SpeedRow]) -> Iterator[Guess]:
    for name, own in grouped(rows, publisher).items():
        others = [row for row in rows if publisher(row) != name]
        factors = fit(others) if others else FITTED

        def scored(method: str, speed: Estimate, row: SpeedRow, name: str = name) -> Guess:
            actual = row.images_per_second
            inside = speed.low <= actual <= speed.high if speed.low and speed.high else None
            return Guess(method, name, abs(speed.value / actual - 1), inside)

        for series in grouped(own, lambda row: row.series).values():
            for row, other in itertools.product(series, repeat=2):
                known, gpu = alone(row), alone(other).measured[0].gpu
                asked = gpu, known.batch_size, known.precision
                if row is not other:
                    roofline = Roofline(known.demand, known.measured, factors)
                    yield scored("From one GPU", roofline.speed(*asked), other)
                    blind = Roofline(None, known.measured, factors)
                    yield scored("The same, with no model counts", blind.speed(*asked), other)
                    ratio = gpu.gb_per_s / known.measured[0].gpu.gb_per_s
                    yield scored(
                        "Ratio of bandwidths", Estimate(ratio * row.images_per_second), other
                    )
                elif known.demand:
                    yield scored(
                        "From datasheets", Roofline(known.demand, [], factors).speed(*asked), row
                    )


def score(name: str, alike: Sequence[Guess]) -> dict[str, object]:
    errors = [one.error for one in alike]
    inside = None if alike[0].inside is None else fmean(bool(one.inside) for one in alike)
    spread = {"median": median(errors), "mean": fmean(errors), "inside": inside}
    return {"name": name, "count": len(errors), **spread}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", nargs="?", type=Path, default=TABLE)
    rows = read_gpu_speeds(parser.parse_args().table, print)
    methods = grouped(guesses(rows), lambda one: one.method)
    publishers = grouped(methods["From one GPU"], lambda one: f"From one GPU: {one.publisher}")
    scores = [score(*item) for item in (*sorted(methods.items()), *publishers.items())]
    shares = {"median": "Median error", "mean": "Mean error", "inside": "Inside the range"}
    columns = [Column("name", "Method"), number("count", "Estimates")]
    columns += [number(key, title, "{:.0%}".format) for key, title in shares.items()]
    print(export(rows_document(scores, columns, json_key="scores"), "markdown"))
    print(f"\nFitted to all: {fit(rows)}")


if __name__ == "__main__":
    main()
