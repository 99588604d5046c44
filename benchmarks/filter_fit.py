"""`Filter.fit` beside Laplace-EM in NumPy, on a Poisson system of 6 latents, 60 neurons and 40 trials.

    OMP_NUM_THREADS=1 python -m benchmarks.filter_fit

Both learn the dynamics, the loadings and the biases from one start, and stop when an iteration gains under a
thousandth of a nat for each parameter. `Filter.score` judges both, on 40 other trials.
"""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import nsh_pymc as nsh
from benchmarks.filter_tasks import timed

LATENTS, NEURONS, TRIALS, BINS, SD = 6, 60, 40, 100, 0.3


class System(NamedTuple):
    dynamics: np.ndarray
    loadings: np.ndarray
    bias: np.ndarray

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        """Counts (trial, bin, neuron)."""
        x = rng.normal(0, SD, (TRIALS, BINS, LATENTS))
        for t in range(1, BINS):
            x[:, t] += x[:, t - 1] @ self.dynamics.T
        return rng.poisson(np.exp(x @ self.loadings.T + self.bias))

    def filter(self) -> nsh.Filter:
        pm.set_data(self._asdict(), MODEL)
        return nsh.Filter(MODEL, {"x": "x_prev"}, learn=self._fields, random_seed=1)


with pm.Model() as MODEL:
    _mean = pm.Data("dynamics", np.eye(LATENTS)) @ pm.Data("x_prev", np.zeros(LATENTS))
    _drive = pm.Data("loadings", np.zeros((NEURONS, LATENTS))) @ pm.Normal("x", _mean, SD, shape=LATENTS)
    _rate = pt.exp(_drive + pm.Data("bias", np.zeros(NEURONS)))
    pm.Poisson("spikes", _rate, observed=pm.Data("y", np.zeros(NEURONS, int)))


def _expect(system: System, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Newton's method on all trials at once, by block elimination: the means, the covariances, those with the
    next step, and Laplace's log evidence up to a constant."""
    a, c, bias = system
    off, products = a / SD**2, (c[:, :, None] * c[:, None]).reshape(NEURONS, -1)
    prior = np.eye(LATENTS) / SD**2 + (np.arange(BINS) < BINS - 1)[:, None, None] * (a.T @ off)
    step = np.ones(1)
    while np.abs(step).max() > 1e-3:
        rate, noise = np.exp(x @ c.T + bias), x - np.pad(x[:, :-1], [(0, 0), (1, 0), (0, 0)]) @ a.T
        step = ((y - rate) @ c - noise / SD**2 + np.pad(noise[:, 1:], [(0, 0), (0, 1), (0, 0)]) @ off)[
            ..., None
        ]
        inverse = (rate @ products).reshape(*x.shape, LATENTS) + prior
        for t in range(BINS):
            if t:
                inverse[:, t] -= (gain := off @ inverse[:, t - 1]) @ off.T
                step[:, t] += gain @ step[:, t - 1]
            inverse[:, t] = np.linalg.inv(inverse[:, t])
        for t in reversed(range(BINS)):
            step[:, t] = inverse[:, t] @ (step[:, t] + (off.T @ step[:, t + 1] if t < BINS - 1 else 0))
        x = x + step[..., 0] / max(1, np.abs(step).max())
    evidence = (y * np.log(rate) - rate).sum() - (noise**2).sum() / 2 / SD**2
    evidence += np.linalg.slogdet(inverse)[1].sum() / 2
    gains = inverse @ off.T
    for t in reversed(range(BINS - 1)):
        inverse[:, t] += gains[:, t] @ inverse[:, t + 1] @ gains[:, t].mT
    return x, inverse, gains[:, :-1] @ inverse[:, 1:], evidence


def laplace_em(system: System, y: np.ndarray) -> tuple[System, int]:
    """As in Macke et al. (2011), with one Newton step for the neurons in each M-step. And its iterations."""
    x, path, counts = np.zeros((TRIALS, BINS, LATENTS)), [-np.inf], y.reshape(-1, NEURONS)
    while True:
        x, covariance, lagged, evidence = _expect(system, y, x)
        if evidence - path[-1] < 1e-3 * sum(part.size for part in system):
            return system, len(path)
        path.append(evidence)
        before = (covariance[:, :-1] + x[:, :-1, :, None] * x[:, :-1, None]).sum((0, 1))
        across = (lagged + x[:, :-1, :, None] * x[:, 1:, None]).sum((0, 1))
        mean, v, c = x.reshape(-1, LATENTS), covariance.reshape(-1, LATENTS, LATENTS), system.loadings
        pull = np.moveaxis(v @ c.T, 2, 0)  # (neuron, bin, latent)
        rate = np.exp(c @ mean.T + system.bias[:, None] + (pull @ c[:, :, None])[..., 0] / 2)
        design = np.concatenate([mean + pull, np.ones((*rate.shape, 1))], axis=2)
        gradient = counts.T @ np.c_[mean, np.ones(len(mean))] - (rate[:, None] @ design)[:, 0]
        curvature = (design * rate[..., None]).mT @ design
        curvature[:, :-1, :-1] += (rate @ v.reshape(len(v), -1)).reshape(-1, LATENTS, LATENTS)
        step = np.linalg.solve(curvature, gradient[..., None])[..., 0]
        system = System(np.linalg.solve(before, across).T, c + step[:, :-1], system.bias + step[:, -1])


def main() -> None:
    warnings.simplefilter("ignore", nsh.SamplingWarning)
    rng, shape = np.random.default_rng(0), (NEURONS, LATENTS)
    rotation = np.linalg.qr(np.eye(LATENTS) + 0.1 * rng.standard_normal((LATENTS, LATENTS)))
    true = System(
        0.95 * rotation.Q * np.sign(np.diag(rotation.R)),
        rng.normal(0, 0.3, shape),
        rng.normal(-1, 0.3, NEURONS),
    )
    y, held_out = true.simulate(rng), [{"y": trial} for trial in true.simulate(rng)]
    start = System(0.9 * np.eye(LATENTS), rng.normal(0, 0.1, shape), np.log(y.mean((0, 1))))
    print(f"The true system: held-out log evidence {true.filter().score(held_out).sum().item():,.0f}")
    seconds, (theirs, count) = timed(partial(laplace_em, start, y))
    rows = {"Laplace-EM": (seconds, count, theirs.filter())}
    seconds, fit = timed(partial((tracker := start.filter()).fit, [{"y": k} for k in y], progressbar=False))
    rows["fit"] = seconds, fit.sizes["pass"], tracker
    for name, (seconds, count, fitted) in rows.items():
        print(f"{name}: {seconds:.1f} s, {count} passes, {fitted.score(held_out).sum().item():,.0f}")


if __name__ == "__main__":
    main()
