"""One-step models that the tracking studies share, and the filters that they are compared with."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from scipy.signal import lfilter

from nsh_pymc._studies._reference_filters import forward_backward, grid_moments, laplace
from nsh_pymc.neural._population import Population

PERSISTENCE, PROCESS_VARIANCE = 0.9, 6.84
"""The poster's moving source, whose stationary sd is 6."""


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

    def model(self) -> pm.Model:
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

    def laplace(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        def derivatives(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = self.loadings[~np.isnan(y)] / self.noise
            return (y[~np.isnan(y)] / self.noise - rows @ x) @ rows, rows.T @ rows

        return laplace(self.dynamics, self.process, derivatives, y)

    def exact(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Kalman filter's means and sds."""
        mean, covariance = np.zeros(len(self.dynamics)), np.zeros_like(self.process)
        means, sds = np.empty((2, len(y), len(mean)))
        for t, seen in enumerate(~np.isnan(y)):
            mean = self.dynamics @ mean
            covariance = self.dynamics @ covariance @ self.dynamics.T + self.process
            rows = self.loadings[seen]
            gain = np.linalg.solve(
                rows @ covariance @ rows.T + self.noise**2 * np.eye(len(rows)), rows @ covariance
            ).T
            mean, covariance = mean + gain @ (y[t, seen] - rows @ mean), covariance - gain @ rows @ covariance
            covariance = (covariance + covariance.T) / 2
            means[t], sds[t] = mean, np.sqrt(np.diag(covariance))
        return means, sds


class Volatility(NamedTuple):
    """``x = persistence * x_prev + N(0, sd²)`` is the log variance of ``y``, from x_prev = 0."""

    persistence: float = 0.95
    sd: float = 0.3

    def model(self) -> pm.Model:
        with pm.Model() as model:
            x = pm.Normal("x", self.persistence * pm.Data("x_prev", 0.0), self.sd)
            pm.Normal("returns", 0, pm.math.exp(x / 2), observed=pm.Data("y", 0.0))
        return model

    def move(self, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.persistence * x + self.sd * rng.standard_normal(x.shape)

    def log_likelihood(self, x: np.ndarray, y: Any) -> np.ndarray:
        return -(x + y**2 * np.exp(-x)) / 2

    def simulate(self, steps: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = lfilter([self.sd], [1, -self.persistence], rng.standard_normal(steps))
        return x, rng.normal(0, np.exp(x / 2))

    def laplace(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        def derivatives(x: np.ndarray, y: float) -> tuple[np.ndarray, np.ndarray]:
            curvature = y**2 * np.exp(-x) / 2
            return curvature - 0.5, curvature[None]

        mean, sd, steps = laplace(np.array([[self.persistence]]), np.array([[self.sd**2]]), derivatives, y)
        return mean[:, 0], sd[:, 0], steps

    def exact(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The exact filter's means and sds, on a grid."""
        grid = np.linspace(-8, 8, 401) * self.sd / np.sqrt(1 - self.persistence**2)
        transition = np.exp(-(((grid[:, None] - self.persistence * grid) / self.sd) ** 2) / 2)
        first, logs = np.eye(grid.size)[grid.size // 2], self.log_likelihood(grid, y[:, None])
        return grid_moments(forward_backward(first, transition, logs).filtered, grid)


def source_model(neurons: Population) -> pm.Model:
    """The poster's moving source `x`, seen through `counts`. Its dynamics are data, and can change."""
    with pm.Model() as model:
        prediction = pm.Data("persistence", PERSISTENCE) * pm.Data("x_prev", 0.0)
        x = pm.Normal("x", prediction, pm.Data("process_sd", PROCESS_VARIANCE**0.5))
        pm.Poisson("spikes", neurons.rates(x), observed=pm.Data("counts", np.zeros(len(neurons.gains), int)))
    return model


def simulate_source(
    neurons: Population, steps: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The source's path from 0, and the spike counts."""
    x = lfilter([PROCESS_VARIANCE**0.5], [1, -PERSISTENCE], rng.standard_normal(steps))
    return x, rng.poisson(neurons.rates(x)).astype(float)


def source_kalman(neurons: Population, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means and sds of the Kalman filter on the Gaussian likelihood. NaN must fill a population."""
    path, mean, variance = [], 0.0, 0.0
    for precision, shift in zip(*neurons.population_code(np.nan_to_num(counts)), strict=True):
        predicted = PERSISTENCE**2 * variance + PROCESS_VARIANCE
        variance = 1 / (1 / predicted + precision)
        mean = variance * (PERSISTENCE * mean / predicted + shift)
        path.append((mean, variance**0.5))
    means, sds = np.transpose(path)
    return means, sds


def moments(tree: xr.DataTree) -> tuple[np.ndarray, np.ndarray]:
    """The filtered means and sds of `x`."""
    return tree["filtered/x_mean"].data, tree["filtered/x_sd"].data
