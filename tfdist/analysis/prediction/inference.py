"""Sample the posterior of the step-time model, and forecast the step time at another size.

The model is never exact. Its residual in log step time is taken to be a random walk over sizes, so
a forecast starts from the nearest measurements and widens with the distance from them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from tfdist.analysis.prediction.model import (
    FLOAT,
    Array,
    Latents,
    SeriesFacts,
    Size,
    StepTimes,
    latents_of,
    step_times,
)
from tfdist.analysis.statistics import Estimate

COVERAGE = 0.8
PARTICLES = 768
MAX_STAGES = 30
MOVES_PER_STAGE = 2

# These are the standard deviations of the residual's random walk, as shares of the step time.
_PER_DEVICE_DOUBLING = 0.012
_PER_BATCH_DOUBLING = 0.04
_FIRST_ALL_REDUCE = 0.02  # One device runs other code than several.
_NODE_BOUNDARY = 0.03
# Loss is ln(step / compute). The more is lost, the less certain its cause is.
_PER_UNIT_OF_LOSS = 0.1
# Some series are far smoother than others, so one log-normal factor scales all of the above.
_RESIDUAL_SCALE_SIGMA = 0.6
# Rounding must not take a variance below zero.
_LEAST_VARIANCE = 1e-8
# Evenly spread quantiles give steadier intervals than random draws do.
_INNOVATIONS = np.random.default_rng(0).permutation(ndtri((np.arange(PARTICLES) + 0.5) / PARTICLES))


class Observation(NamedTuple):
    size: Size
    seconds: float
    noise: float
    """This is the relative standard error of `seconds`."""
    run_noise: float
    """One more run of this size varies by this share, which allows for having few repeats."""


@dataclass(frozen=True)
class Forecast:
    step_seconds: Estimate
    compute_share: float
    communication_share: float


class _Walks(NamedTuple):
    """These are the parts of the residuals' covariance that are the same in every sample."""

    by_size: Array
    noise: Array


class Posterior:
    """A Posterior holds samples of the latent variables, given the observations.

    Its seed is fixed, so the same observations always give the same forecasts.
    """

    def __init__(self, facts: SeriesFacts, observations: Sequence[Observation]) -> None:
        self._facts = facts
        self._observed = sorted(observations, key=lambda one: (one.size.devices, -one.size.batch))
        self._sizes = [one.size for one in self._observed]
        self._log_seconds = np.log([[one.seconds] for one in self._observed]).astype(FLOAT)
        self._forecasts: dict[tuple[Size, float | None], Forecast] = {}

    def forecast(self, size: Size, link_bytes_per_second: float | None = None) -> Forecast:
        """Return the median and the 80% predictive interval for a new run of this size."""
        if (asked := (size, link_bytes_per_second)) not in self._forecasts:
            self._forecasts[asked] = self._forecast(*asked)
        return self._forecasts[asked]

    def _forecast(self, size: Size, link: float | None) -> Forecast:
        z, fitted = self._fit
        new = self._steps(z, [size], link)
        nearest = min(reversed(self._observed), key=lambda one: size_gap(one.size, size))
        noises = [*(one.noise for one in self._observed), nearest.run_noise]
        losses = np.log(np.vstack([fitted.seconds / fitted.compute, new.seconds / new.compute]))
        factor = _factor(z, _walks([*self._sizes, size], noises), losses)
        residuals = self._log_seconds - np.log(fitted.seconds)
        known = _whitened(factor, residuals[1:] - residuals[0])
        # The factor's last row turns what was seen, and one new draw, into the new residual.
        walked = (factor[-1, :-1] * known).sum(0) + factor[-1, -1] * _INNOVATIONS
        seconds = np.sort(new.seconds[0] * np.exp(residuals[0] + walked))
        tail = (1 - COVERAGE) / 2
        quantiles = (float(seconds[int(share * PARTICLES)]) for share in (0.5, tail, 1 - tail))
        return Forecast(
            Estimate(*quantiles),
            compute_share=float((new.compute / new.seconds).sum()) / PARTICLES,
            communication_share=float((new.communication / new.seconds).sum()) / PARTICLES,
        )

    @cached_property
    def _fit(self) -> tuple[Latents, StepTimes]:
        z = latents_of(self._sample_posterior())
        return z, self._steps(z, self._sizes)

    def _sample_posterior(self) -> Array:
        """Draw samples by sequential Monte Carlo: temper the likelihood, resample, and move."""
        normals, _ = _draws(0)
        if len(self._observed) == 1:
            return normals
        walks = _walks(self._sizes, [one.noise for one in self._observed])
        likelihood, temperature, step_size = self._log_likelihood(normals, walks), 0.0, 0.5
        for stage in range(1, MAX_STAGES + 1):
            increment = 1 - temperature
            while stage < MAX_STAGES and _effective_sample_share(increment * likelihood) < 0.3:
                increment *= 0.7
            temperature += increment
            cumulative = np.cumsum(np.exp(increment * (likelihood - likelihood.max())))
            positions = (np.arange(PARTICLES) + 0.5) / PARTICLES * cumulative[-1]
            resampled = np.searchsorted(cumulative, positions)
            normals, likelihood = normals.take(resampled, axis=1), likelihood[resampled]
            if temperature > 1 - 1e-9:
                break
            for move in range(MOVES_PER_STAGE):
                jumps, thresholds = _draws(stage * MOVES_PER_STAGE + move)
                # A Crank-Nicolson proposal preserves the prior, so only the likelihood decides.
                proposal = math.sqrt(1 - step_size**2) * normals + step_size * jumps
                proposed = self._log_likelihood(proposal, walks)
                accepted = thresholds < temperature * (proposed - likelihood)
                normals = np.where(accepted, proposal, normals)
                likelihood = np.where(accepted, proposed, likelihood)
                step_size = min(
                    step_size * math.exp(2 * (np.count_nonzero(accepted) / PARTICLES - 0.35)), 0.9
                )
        return normals

    def _log_likelihood(self, normals: Array, walks: _Walks) -> Array:
        z = latents_of(normals)
        steps = self._steps(z, self._sizes)
        residuals = self._log_seconds - np.log(steps.seconds)
        factor = _factor(z, walks, np.log(steps.seconds / steps.compute))
        misfit = np.square(_whitened(factor, residuals[1:] - residuals[0])).sum(0)
        likelihood: Array = -misfit / 2 - np.log(factor.diagonal().T).sum(0)
        return likelihood.astype(float)

    def _steps(self, z: Latents, sizes: Sequence[Size], link: float | None = None) -> StepTimes:
        anchor = self._observed[0]
        return step_times(z, self._facts, (anchor.size, anchor.seconds), sizes, link)


def size_gap(one: Size, other: Size) -> float:
    return sum(abs(math.log(a / b)) for a, b in zip(one, other, strict=True))


@cache
def _draws(number: int) -> tuple[Array, Array]:
    """Return normal values, and logs of uniform ones. Every series shares them, to save time."""
    random = np.random.default_rng(number)
    half = random.standard_normal((len(Latents._fields), PARTICLES // 2))
    return np.hstack([half, -half]).astype(FLOAT), -random.exponential(size=PARTICLES)


def _walks(sizes: Sequence[Size], noises: Sequence[float]) -> _Walks:
    devices, nodes, batches = np.array(sizes, float).T
    variance = (
        _PER_DEVICE_DOUBLING**2 * _distances(np.log2(devices))
        + _PER_BATCH_DOUBLING**2 * _distances(np.log2(batches))
        + _FIRST_ALL_REDUCE**2 * _distances(np.minimum(devices, 2))
        + _NODE_BOUNDARY**2 * _distances(np.minimum(nodes, 2))
    )
    noise = np.square(noises)
    by_size = (variance[1:, :1] + variance[:1, 1:] - variance[1:, 1:]) / 2
    return _Walks(
        *(part[..., None].astype(FLOAT) for part in (by_size, noise[0] + np.diag(noise[1:])))
    )


def _distances(values: Array) -> Array:
    distances: Array = np.abs(values[:, None] - values)
    return distances


def _factor(z: Latents, walks: _Walks, losses: Array) -> Array:
    """Return each sample's Cholesky factor of the residuals' covariance, less the first size's.

    It goes a column at a time for all samples, since LAPACK is slow on such small matrices.
    """
    moved = _PER_UNIT_OF_LOSS**2 / 2 * (losses[1:] - losses[0])
    far, scale = np.abs(moved), np.exp(2 * _RESIDUAL_SCALE_SIGMA * z.residual_scale)
    factor = np.empty((len(moved), *moved.shape), FLOAT)
    for at in range(len(moved)):
        column = far[at:] + far[at] - np.abs(moved[at:] - moved[at]) + walks.by_size[at:, at]
        column *= scale
        column += walks.noise[at:, at]
        if at:
            column -= np.einsum("ijs,js->is", factor[at:, :at], factor[at, :at])
        column[0] = np.maximum(column[0], _LEAST_VARIANCE)
        factor[at:, at] = column / np.sqrt(column[0])
    return factor


def _whitened(factor: Array, values: Array) -> Array:
    """Solve the leading rows of `factor` for `values`, in every sample."""
    solved = np.empty_like(values)
    for index in range(len(values)):
        earlier = np.einsum("js,js->s", factor[index, :index], solved[:index])
        solved[index] = (values[index] - earlier) / factor[index, index]
    return solved


def _effective_sample_share(log_weights: Array) -> float:
    """Return the effective sample size of the weights, as a share of their number."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights)) / len(weights)
