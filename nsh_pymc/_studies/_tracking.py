"""One-step models that the tracking studies share, and the filters that they are compared with."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Linear(NamedTuple):
    """``x = dynamics @ x_prev + N(0, process)`` and ``y = loadings @ x + N(0, noise²)``, from x_prev = 0."""

    dynamics: np.ndarray
    process: np.ndarray
    loadings: np.ndarray
    noise: float

    @classmethod
    def random(cls, states: int, rng: np.random.Generator) -> "Linear":
        """A damped rotation with correlated noise, seen through as many channels as it has states."""
        turn, root, loadings = rng.standard_normal((3, states, states))
        process = 0.3 * root @ root.T / states + 0.1 * np.eye(states)
        return cls(0.95 * np.linalg.qr(turn)[0], process, loadings / np.sqrt(states), 0.7)

    def model(self) -> Any:
        import pymc as pm

        with pm.Model() as model:
            x = pm.MvNormal(
                "x", self.dynamics @ pm.Data("x_prev", np.zeros(len(self.dynamics))), self.process
            )
            pm.Normal(
                "seen", self.loadings @ x, self.noise, observed=pm.Data("y", np.zeros(len(self.loadings)))
            )
        return model

    def move(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return x @ self.dynamics.T + rng.standard_normal(x.shape) @ np.linalg.cholesky(self.process).T

    def log_likelihood(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.nansum((y - x @ self.loadings.T) ** 2, axis=-1) / (2 * self.noise**2)

    def simulate(
        self, steps: int, rng: np.random.Generator, missing: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """States and observations, of which each is NaN with probability `missing`."""
        x = np.zeros((steps, len(self.dynamics)))
        for t in range(steps):
            x[t] = self.move(x[t - 1], rng)
        y = rng.normal(x @ self.loadings.T, self.noise)
        return x, np.where(rng.random(y.shape) < missing, np.nan, y)

    def kalman(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The exact filter's means and sds."""
        mean, covariance = np.zeros(len(self.dynamics)), np.zeros_like(self.process)
        means, sds = np.empty((2, len(y), len(mean)))
        for t, seen in enumerate(~np.isnan(y)):
            mean, covariance = (
                self.dynamics @ mean,
                self.dynamics @ covariance @ self.dynamics.T + self.process,
            )
            rows = self.loadings[seen]
            gain = np.linalg.solve(
                rows @ covariance @ rows.T + self.noise**2 * np.eye(len(rows)), rows @ covariance
            ).T
            mean, covariance = mean + gain @ (y[t, seen] - rows @ mean), covariance - gain @ rows @ covariance
            covariance = (covariance + covariance.T) / 2
            means[t], sds[t] = mean, np.sqrt(np.diag(covariance))
        return means, sds


def bootstrap(
    particles: np.ndarray,
    move: Callable[[np.ndarray, np.random.Generator], np.ndarray],
    log_likelihood: Callable[[np.ndarray, Any], np.ndarray],
    series: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The means and sds of a bootstrap filter that resamples systematically at every step."""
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
