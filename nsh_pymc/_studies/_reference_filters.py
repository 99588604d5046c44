"""The filters, in NumPy, with which `nsh.Filter` is compared."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

_NEWTON_STEPS, _ARRIVED = 50, 1e-6  # At most, and the squared length in sds of a step that ends them.


def bootstrap(
    particles: np.ndarray,
    move: Callable[[np.ndarray, np.random.Generator], np.ndarray],
    log_likelihood: Callable[[np.ndarray, Any], np.ndarray],
    series: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The means and sds of a bootstrap filter (Gordon et al. 1993) that resamples systematically."""
    count = len(particles)
    means, sds = np.empty((2, len(series), *particles.shape[1:]))
    for t, observation in enumerate(series):
        particles = move(particles, rng)
        logs = np.maximum(log_likelihood(particles, observation), -1e300)
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        means[t] = weights @ particles
        sds[t] = np.sqrt(weights @ (particles - means[t]) ** 2)
        particles = particles[
            np.searchsorted(weights.cumsum()[:-1], (np.arange(count) + rng.random()) / count)
        ]
    return means, sds


class Exact(NamedTuple):
    """The probabilities (time, point) given the past and given the whole series, and each step's evidence."""

    filtered: np.ndarray
    smoothed: np.ndarray
    log_evidence: np.ndarray


def forward_backward(first: np.ndarray, transition: np.ndarray, log_likelihoods: np.ndarray) -> Exact:
    """Exact inference on a grid, from the probabilities `first` just before the series.

    `transition` is (new point, previous point), and `log_likelihoods` is (time, point).
    """
    tops = log_likelihoods.max(axis=1)
    likelihoods = np.exp(log_likelihoods - tops[:, None])
    filtered, totals = np.empty_like(likelihoods), np.empty(len(tops))
    for t, likelihood in enumerate(likelihoods):
        joint = likelihood * (transition @ (filtered[t - 1] if t else first))
        totals[t] = joint.sum()
        filtered[t] = joint / totals[t]
    smoothed, later = filtered.copy(), np.ones(len(first))
    for t in range(len(tops) - 2, -1, -1):
        later = (later * likelihoods[t + 1]) @ transition / totals[t + 1]
        smoothed[t] *= later
    return Exact(filtered, smoothed, tops + np.log(totals))


def grid_moments(probabilities: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means and sds of `probabilities` (time, point)."""
    mean = probabilities @ grid
    return mean, np.sqrt((probabilities * (grid - mean[:, None]) ** 2).sum(axis=1))


def laplace(
    dynamics: np.ndarray,
    process: np.ndarray,
    derivatives: Callable[[np.ndarray, Any], tuple[np.ndarray, np.ndarray]],
    series: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float]:
    """The means, sds and Newton steps per observation of a Laplace filter (Koyama et al. 2010).

    The dynamics are linear and start from 0. `derivatives` gives the gradient of a concave log likelihood,
    and minus its Hessian.
    """
    mean, covariance, steps = np.zeros(len(dynamics)), np.zeros_like(process), 0
    means, sds = np.empty((2, len(series), len(mean)))
    for t, observation in enumerate(series):
        mean = predicted = dynamics @ mean
        precision = np.linalg.inv(dynamics @ covariance @ dynamics.T + process)
        for _ in range(_NEWTON_STEPS):
            slope, curvature = derivatives(mean, observation)
            slope = slope - precision @ (mean - predicted)
            step = np.linalg.solve(precision + curvature, slope)
            mean, steps = mean + step, steps + 1
            if step @ slope < _ARRIVED:
                break
        covariance = np.linalg.inv(precision + curvature)
        means[t], sds[t] = mean, np.sqrt(np.diag(covariance))
    return means, sds, steps / len(series)
