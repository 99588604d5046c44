"""The poster's cue-combination model: two populations of Poisson neurons with Gaussian tuning curves.

The poster states no parameters. These were fitted to its two tables.
"""

from typing import Any

import numpy as np
from scipy.special import softmax

from nsh_pymc.neural._population import Population

PRIOR_SD = 6.0
GRID = np.linspace(-6 * PRIOR_SD, 6 * PRIOR_SD, 361)
THRESHOLDS = (0.25, 0.10, 0.05)
"""The tables' limits on the excess error: a mean's squared error over the posterior variance."""

FITTED = "The poster states no model parameters: those used here were fitted to its tables."


def population(gains: tuple[float, float] = (25.0, 24.0)) -> Population:
    """100 visual and 100 auditory neurons. The static table was fitted by these gains, the dynamic by 23."""
    return Population(np.tile(np.arange(-49.5, 50), 2), np.repeat([6.0, 8.0], 100), np.repeat(gains, 100))


def static_model(neurons: Population) -> Any:
    """The PyMC model of one trial: a source `x`, and the data `counts`."""
    import pymc as pm

    with pm.Model() as model:
        x = pm.Normal("x", 0, PRIOR_SD)
        counts = pm.Data("counts", np.zeros(len(neurons.gains), int))
        pm.Potential("spikes", neurons.log_likelihood(x, counts))  # A quarter of the time of pm.Poisson.
    return model


def log_likelihoods(neurons: Population, counts: np.ndarray) -> np.ndarray:
    """The log likelihood of `counts`, (..., neuron), at each point of `GRID`, less a constant."""
    rates = neurons.rates(GRID)
    return counts @ np.log(rates).T - rates.sum(axis=-1)


def posterior(neurons: Population, counts: np.ndarray) -> np.ndarray:
    """The static model's posterior probability of each point of `GRID`."""
    return softmax(log_likelihoods(neurons, counts) - (GRID / PRIOR_SD) ** 2 / 2, axis=-1)


def posterior_moments(neurons: Population, counts: np.ndarray) -> tuple[Any, Any]:
    """The static model's posterior mean and variance for each trial, by quadrature."""
    weights = posterior(neurons, counts)
    mean = weights @ GRID
    return mean, weights @ GRID**2 - mean**2


def samples_needed(excess: np.ndarray) -> np.ndarray:
    """The least n to meet each of `THRESHOLDS`, or NaN, given the excess error at n = 1, 2, ..."""
    met = np.asarray(excess)[..., None, :] <= np.array(THRESHOLDS)[:, None] * (1 + 1e-9)
    return np.where(met.any(-1), met.argmax(-1) + 1, np.nan)
