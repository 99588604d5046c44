"""Poisson neurons with Gaussian tuning curves."""

from typing import Any, NamedTuple

import numpy as np


class Population(NamedTuple):
    """Tuning curves ``gain * NormalPdf(x; centre, width)``, each field (neuron,)."""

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
