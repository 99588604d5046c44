"""The poster's cue-combination model: two populations of Poisson neurons with Gaussian tuning curves.

The poster states no parameters. These were fitted to its two tables.
"""

from typing import Any, NamedTuple

import numpy as np

PRIOR_SD = 6.0
THRESHOLDS = (0.25, 0.10, 0.05)
"""The tables' limits on the excess error: a mean's squared error over the posterior variance."""

FITTED = "The poster states no model parameters: those used here were fitted to its tables."


class Population(NamedTuple):
    """Tuning curves ``gain * NormalPdf(x; centre, width)``, each field (neuron,): visual, then auditory."""

    centres: Any
    widths: Any
    gains: Any

    def rates(self, x: Any) -> Any:
        """Expected counts, (..., neuron), for a NumPy or PyTensor `x` of shape (...)."""
        z = (x[..., None] - self.centres) / self.widths
        return self.gains / (np.sqrt(2 * np.pi) * self.widths) * np.exp(-(z**2) / 2)

    def log_likelihood(self, x: Any, counts: Any) -> Any:
        """The Poisson log likelihood, less its constant."""
        z = (x[..., None] - self.centres) / self.widths
        return (counts * (np.log(self.gains / self.widths) - z**2 / 2) - self.rates(x)).sum(axis=-1)

    def population_code(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The likelihood's precision and precision times mean, which are both linear in `counts`.

        The likelihood is this Gaussian wherever the rates sum to a constant, which is far from the edges.
        """
        return counts @ self.widths**-2.0, counts @ (self.centres / self.widths**2)


def population(gains: tuple[float, float] = (25.0, 24.0)) -> Population:
    """100 visual and 100 auditory neurons. The static table was fitted by these gains, the dynamic by 23."""
    return Population(np.tile(np.arange(-49.5, 50), 2), np.repeat([6.0, 8.0], 100), np.repeat(gains, 100))


def static_model(neurons: Population) -> Any:
    """The PyMC model of one trial: a source `x`, and the data `counts`."""
    import pymc as pm

    with pm.Model() as model:
        x = pm.Normal("x", 0, PRIOR_SD)
        pm.Poisson("spikes", neurons.rates(x), observed=pm.Data("counts", np.zeros(len(neurons.gains), int)))
    return model


def posterior_moments(neurons: Population, counts: np.ndarray) -> tuple[float, float]:
    """The static model's posterior mean and variance for one trial, by quadrature."""
    x = np.linspace(-6 * PRIOR_SD, 6 * PRIOR_SD, 361)
    log_density = neurons.log_likelihood(x, counts) - (x / PRIOR_SD) ** 2 / 2
    weights = np.exp(log_density - log_density.max())
    mean = np.average(x, weights=weights)
    return mean, np.average((x - mean) ** 2, weights=weights)


def samples_needed(excess: np.ndarray) -> np.ndarray:
    """The least n to meet each of `THRESHOLDS`, or NaN, given the excess error at n = 1, 2, ..."""
    met = np.asarray(excess)[..., None, :] <= np.array(THRESHOLDS)[:, None] * (1 + 1e-9)
    return np.where(met.any(-1), met.argmax(-1) + 1, np.nan)
