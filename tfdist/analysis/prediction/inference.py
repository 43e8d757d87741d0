"""Sample the posterior of the step-time model, and forecast the step time at another size.

The model is never exact. Its residual in log step time is taken to be a random walk over sizes, so
a forecast starts from the nearest measurements and widens with the distance from them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfdist.analysis.prediction.model import (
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
PARTICLES = 2048
MAX_STAGES = 30
MOVES_PER_STAGE = 3

# These are the standard deviations of the residual's random walk, as shares of the step time.
_PER_DEVICE_DOUBLING = 0.012
_PER_BATCH_DOUBLING = 0.04
_FIRST_ALL_REDUCE = 0.02  # One device runs other code than several.
_NODE_BOUNDARY = 0.03
# Loss is ln(step / compute). The more is lost, the less certain its cause is.
_PER_UNIT_OF_LOSS = 0.1
# Some series are far smoother than others, so one log-normal factor scales all of the above.
_RESIDUAL_SCALE_SIGMA = 0.6


class Observation(NamedTuple):
    size: Size
    seconds: float
    noise: float
    """This is the relative standard error of `seconds`."""


@dataclass(frozen=True)
class Forecast:
    step_seconds: Estimate
    compute_share: float
    communication_share: float


class Posterior:
    """A Posterior holds samples of the latent variables, given the observations.

    Its seed is fixed, so the same observations always give the same forecasts.
    """

    def __init__(self, facts: SeriesFacts, observations: Sequence[Observation]) -> None:
        self._facts = facts
        self._observed = sorted(observations, key=lambda one: (one.size.devices, -one.size.batch))
        self._sizes = [one.size for one in self._observed]
        self._random = np.random.default_rng(0)
        self._z = latents_of(self._sample_posterior())
        half = self._random.standard_normal(PARTICLES // 2)
        self._innovations = np.concatenate([half, -half])

    def forecast(self, size: Size, link_bytes_per_second: float | None = None) -> Forecast:
        """Return the median and the 80% predictive interval for a new run of this size."""
        z, noise = self._z, float(np.median([one.noise for one in self._observed]))
        fitted, new = self._steps(z, self._sizes), self._steps(z, [size], link_bytes_per_second)
        losses = np.log(np.hstack([fitted.seconds / fitted.compute, new.seconds / new.compute]))
        covariance = self._covariance(z, [*self._sizes, size], losses, [noise])
        residuals = self._residuals(fitted)
        cross_covariance = covariance[:, :-1, -1]
        weights = np.linalg.solve(covariance[:, :-1, :-1], cross_covariance[..., None])[..., 0]
        mean_residual = residuals[:, 0] + (weights * (residuals[:, 1:] - residuals[:, :1])).sum(1)
        spread = np.sqrt(covariance[:, -1, -1] - (weights * cross_covariance).sum(1))
        seconds = new.seconds[:, 0] * np.exp(mean_residual + spread * self._innovations)
        tail = (1 - COVERAGE) / 2
        return Forecast(
            Estimate(*map(float, np.quantile(seconds, [0.5, tail, 1 - tail]))),
            compute_share=float(np.mean(new.compute / new.seconds)),
            communication_share=float(np.mean(new.communication / new.seconds)),
        )

    def _sample_posterior(self) -> Array:
        """Draw samples by sequential Monte Carlo: temper the likelihood, resample, and move."""
        random = self._random
        normals = random.standard_normal((PARTICLES, len(Latents._fields)))
        if len(self._observed) == 1:
            return normals
        likelihood, temperature, step_size = self._log_likelihood(normals), 0.0, 0.5
        for stage in range(1, MAX_STAGES + 1):
            increment = 1 - temperature
            while stage < MAX_STAGES and _effective_sample_share(increment * likelihood) < 0.4:
                increment *= 0.7
            temperature += increment
            cumulative = np.cumsum(np.exp(increment * (likelihood - likelihood.max())))
            positions = (np.arange(PARTICLES) + 0.5) / PARTICLES * cumulative[-1]
            resampled = np.searchsorted(cumulative, positions)
            normals, likelihood = normals[resampled], likelihood[resampled]
            for _ in range(MOVES_PER_STAGE):
                # A Crank-Nicolson proposal preserves the prior, so only the likelihood decides.
                proposal = np.sqrt(1 - step_size**2) * normals
                proposal += step_size * random.standard_normal(normals.shape)
                proposed = self._log_likelihood(proposal)
                log_ratio = temperature * (proposed - likelihood)
                accepted = -random.exponential(size=PARTICLES) < log_ratio
                normals[accepted], likelihood[accepted] = proposal[accepted], proposed[accepted]
                step_size = min(step_size * float(np.exp(2 * (accepted.mean() - 0.35))), 0.9)
            if temperature > 1 - 1e-9:
                break
        return normals

    def _log_likelihood(self, normals: Array) -> Array:
        z = latents_of(normals)
        steps = self._steps(z, self._sizes)
        residuals = self._residuals(steps)
        differences = residuals[:, 1:] - residuals[:, :1]
        covariance = self._covariance(z, self._sizes, np.log(steps.seconds / steps.compute), [])
        solved = np.linalg.solve(covariance, differences[..., None])[..., 0]
        likelihood: Array = -((differences * solved).sum(1) + np.linalg.slogdet(covariance)[1]) / 2
        return likelihood

    def _steps(self, z: Latents, sizes: Sequence[Size], link: float | None = None) -> StepTimes:
        anchor = self._observed[0]
        return step_times(z, self._facts, (anchor.size, anchor.seconds), sizes, link)

    def _residuals(self, steps: StepTimes) -> Array:
        observed = np.array([one.seconds for one in self._observed])
        residuals: Array = np.log(observed / steps.seconds)
        return residuals

    def _covariance(
        self, z: Latents, sizes: Sequence[Size], losses: Array, new_noise: Sequence[float]
    ) -> Array:
        """Return the covariance of the residuals at `sizes`, each less that at the first size."""
        devices, nodes, batches = np.array(sizes, float).T
        variance = (
            _PER_DEVICE_DOUBLING**2 * _distances(np.log2(devices))
            + _PER_BATCH_DOUBLING**2 * _distances(np.log2(batches))
            + _FIRST_ALL_REDUCE**2 * _distances(np.minimum(devices, 2))
            + _NODE_BOUNDARY**2 * _distances(np.minimum(nodes, 2))
            + _PER_UNIT_OF_LOSS**2 * _distances(losses)
        ) * np.exp(2 * _RESIDUAL_SCALE_SIGMA * z.residual_scale)[..., None]
        noise = np.square([*(one.noise for one in self._observed), *new_noise])
        variance += (noise[:, None] + noise) * (1 - np.eye(len(sizes)))
        covariance: Array = (variance[:, 1:, :1] + variance[:, :1, 1:] - variance[:, 1:, 1:]) / 2
        return covariance


def _distances(values: Array) -> Array:
    """Return the absolute difference of every pair along the last axis."""
    return np.abs(values[..., :, None] - values[..., None, :])


def _effective_sample_share(log_weights: Array) -> float:
    """Return the effective sample size of the weights, as a share of their number."""
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.mean() ** 2 / (weights**2).mean())
