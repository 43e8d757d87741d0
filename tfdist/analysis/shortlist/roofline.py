"""Estimate a training's speed on any GPU, from datasheets and from its speed on others.

    time of an example = operations / peak rate + bytes / bandwidth + the host's time / batch

Each term has a factor that varies between programs. The factors are sampled from a prior, which was
fitted to published speeds, and weighted by how well they explain any measured ones.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfdist.analysis.prediction.inference import COVERAGE
from tfdist.analysis.prices.gpu_specs import TERA, GpuSpec
from tfdist.analysis.statistics import Estimate

Array = NDArray[np.float64]


class Factors(NamedTuple):
    compute: float
    """Operations take this many times as long as at the peak rate."""
    traffic: float
    """A step moves this many values for each one that a layer puts out."""
    host_seconds: float
    """A step takes this long at any batch, in a model with as many layers as ResNet-50."""


FITTED = Factors(compute=0.72, traffic=37.0, host_seconds=0.0154)
"""scripts/backtest_shortlist.py fits these, and tests the fit."""

_SAMPLES = 4096
# These are standard deviations of logarithms. The first three are between programs.
_OF_PROGRAM, _OF_TERM, _OF_HOST = 0.3, 0.4, 1.0
_OF_GPU, _PER_UNIT_OF_DISTANCE, _OF_MISSING_SPEC = 0.16, 0.22, 0.15
_DRAWS = np.random.default_rng(0).standard_normal((5, _SAMPLES))
_USUAL_BATCH = 128
# Where a datasheet is silent, a GPU is taken to be like the L40S.
_FLOPS_PER_BYTE, _TENSOR_GAIN = 100, {"tf32": 2, "fp16": 4, "bf16": 4}


@dataclass(frozen=True)
class Demand:
    """A Demand is what training on one example asks of a GPU."""

    flops: float
    values: float
    """The forward pass's matrix products and convolutions put out this many."""
    layers: int | None = None
    update_bytes: int = 0
    """A step reads and writes this much for the weights, at any batch."""


RESNET_50 = Demand(6 * 4.11e9, 11.11e6, 54)
"""A model that is known only in part is taken to be in these proportions."""


class GpuSpeed(NamedTuple):
    gpu: GpuSpec
    images_per_second: float
    batch_size: int | None
    precision: str


def half_precision(precision: str | None) -> str | None:
    """Return `precision` if its values take two bytes, and otherwise None."""
    return precision if precision in ("fp16", "bf16") else None


def ideal_seconds(demand: Demand, gpu: GpuSpec, precision: str) -> tuple[float, float]:
    """Return one example's time at the peak rate, and that of moving its values once."""
    plain = gpu.fp32 * TERA if gpu.fp32 else gpu.gb_per_s * 1e9 * _FLOPS_PER_BYTE
    peak = gpu.peak_flops(precision) or plain * _TENSOR_GAIN.get(precision, 1)
    width = 2 if half_precision(precision) else 4
    return demand.flops / peak, demand.values * width / (gpu.gb_per_s * 1e9)


class Roofline:
    """A Roofline holds the factors of one training. It needs its `demand` or something measured."""

    def __init__(
        self, demand: Demand | None, measured: Sequence[GpuSpeed], factors: Factors = FITTED
    ) -> None:
        self._measured, self._factors = measured, factors
        self._demand = demand or self._demand_behind(measured[0])
        whole, compute, traffic, host, self._noise = _DRAWS
        layers = min(max(self._demand.layers or 54, 4), 500) / 54
        self._compute = factors.compute * np.exp(_OF_PROGRAM * whole + _OF_TERM * compute)
        self._traffic = factors.traffic * np.exp(_OF_PROGRAM * whole + _OF_TERM * traffic)
        self._host = factors.host_seconds * layers * np.exp(_OF_HOST * host)
        self._weights, self._residual = np.ones(_SAMPLES), np.zeros(_SAMPLES)
        if measured:
            self._weigh(scale_is_known=demand is not None)

    def speed(self, gpu: GpuSpec, batch_size: int | None, precision: str) -> Estimate:
        """Return the median speed, with the range that should hold it 80% of the time."""
        work = sum(self._typical(gpu, precision))
        gaps = (
            abs(math.log(work / sum(self._typical(m.gpu, m.precision)))) for m in self._measured
        )
        spread = math.hypot(
            _OF_GPU * math.sqrt(1 + (1 / len(self._measured) if self._measured else 0)),
            _PER_UNIT_OF_DISTANCE * min(gaps, default=1.0),
            _OF_MISSING_SPEC * (gpu.peak_flops(precision) is None),
        )
        logs = self._log_seconds(gpu, batch_size, precision) + self._residual + spread * self._noise
        order = np.argsort(logs)
        shares = np.cumsum(self._weights[order]) / self._weights.sum()
        tail = (1 - COVERAGE) / 2
        ends = logs[order][np.searchsorted(shares, [0.5, 1 - tail, tail])]
        return Estimate(*np.exp(-ends).tolist())

    def _weigh(self, *, scale_is_known: bool) -> None:
        residuals = np.array(
            [
                -math.log(speed) - self._log_seconds(gpu, batch, precision)
                for gpu, speed, batch, precision in self._measured
            ]
        )
        self._residual = residuals.mean(axis=0)
        misfits = (residuals if scale_is_known else residuals - self._residual) / _OF_GPU
        # Student's t lets a speed stand that no factors explain.
        logs = -2.5 * np.log1p(misfits**2 / 4).sum(axis=0)
        self._weights = np.exp(logs - logs.max())

    def _log_seconds(self, gpu: GpuSpec, batch_size: int | None, precision: str) -> Array:
        compute, traffic = ideal_seconds(self._demand, gpu, precision)
        per_step = self._host + self._demand.update_bytes / (gpu.gb_per_s * 1e9)
        shared = per_step / (batch_size or _USUAL_BATCH)
        logs: Array = np.log(self._compute * compute + self._traffic * traffic + shared)
        return logs

    def _typical(self, gpu: GpuSpec, precision: str, demand: Demand | None = None) -> list[float]:
        ideal = ideal_seconds(demand or self._demand, gpu, precision)
        return [factor * seconds for factor, seconds in zip(self._factors, ideal, strict=False)]

    def _demand_behind(self, one: GpuSpeed) -> Demand:
        """Size a model of the usual proportions to explain a speed."""
        seconds = 1 / one.images_per_second
        host = self._factors.host_seconds / (one.batch_size or _USUAL_BATCH)
        share = min(host / seconds, 0.5)
        scale = (1 - share) * seconds / sum(self._typical(one.gpu, one.precision, RESNET_50))
        sized = Demand(scale * RESNET_50.flops, scale * RESNET_50.values)
        return replace(sized, layers=math.ceil(54 * share * seconds / host))
