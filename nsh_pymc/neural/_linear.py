"""Linear circuits that sample a Gaussian."""

from typing import Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.optimize import brute, minimize

from nsh_pymc._arguments import whole
from nsh_pymc._kernels.circuits import linear_steps
from nsh_pymc.neural._tree import Seed, as_tree
from nsh_pymc.theory import circuit_cost, optimal_circuit
from nsh_pymc.theory._arguments import as_positive
from nsh_pymc.theory._circuit import as_circuit, as_target, as_vector, stationary_law


def _langevin_transition(noise: float, precision: np.ndarray) -> np.ndarray:
    return np.eye(len(precision)) - noise**2 / 2 * precision


def _precision(noise: float, covariance: ArrayLike) -> np.ndarray:
    precision = np.linalg.inv(as_target(covariance))
    limit = 2 / np.sqrt(np.linalg.eigvalsh(precision)[-1])
    if noise >= limit:
        raise ValueError(f"The circuit is unstable: noise must be under {limit:.4g}, twice the narrowest sd.")
    return precision


class LinearCircuit:
    """The network ``x' = transition @ x + offset + noise @ N(0, I)``.

    The arguments, kept as attributes, are those of `nsh_pymc.theory.circuit_cost`. The three named
    constructors build a sampler of a Gaussian in which every neuron receives independent noise of sd `noise`.
    """

    def __init__(self, transition: ArrayLike, noise: ArrayLike, *, offset: ArrayLike = 0.0) -> None:
        self.transition, self.offset, self.noise = as_circuit(transition, offset, noise)

    @classmethod
    def _centred(cls, transition: np.ndarray, noise: float, mean: ArrayLike, d: int) -> Self:
        centre = np.pad(as_vector("target_mean", mean, d), (0, len(transition) - d))
        return cls(transition, noise, offset=centre - transition @ centre)

    @classmethod
    def langevin(cls, noise: float, target_covariance: ArrayLike, *, target_mean: ArrayLike = 0.0) -> Self:
        """Unadjusted Langevin dynamics, whose step size is the noise."""
        noise = as_positive("noise", noise)
        precision = _precision(noise, target_covariance)
        return cls._centred(_langevin_transition(noise, precision), noise, target_mean, len(precision))

    @classmethod
    def hamiltonian(
        cls,
        noise: float,
        target_covariance: ArrayLike,
        n: int,
        *,
        target_mean: ArrayLike = 0.0,
        cross_moments: bool = False,
    ) -> Self:
        """d neurons followed by d momentum neurons: a leapfrog step, then a Langevin step of all of them.

        The leapfrog step's length and the momenta's variance, which sets their friction, are those of least
        `circuit_cost` at budget n.
        """
        noise = as_positive("noise", noise)
        precision = _precision(noise, target_covariance)
        eye, zero = np.eye(len(precision)), np.zeros_like(precision)
        longest = 2 / np.sqrt(np.linalg.eigvalsh(precision)[-1])

        def transition(settings: np.ndarray) -> np.ndarray:
            step, mass = settings[0] * longest, (noise * np.exp(settings[1])) ** 2
            kick = np.block([[eye, zero], [-step * np.sqrt(mass) / 2 * precision, eye]])
            drift = np.block([[eye, step / np.sqrt(mass) * eye], [zero, eye]])
            joint = np.block([[precision, zero], [zero, eye / mass]])
            return _langevin_transition(noise, joint) @ kick @ drift @ kick

        def cost(settings: np.ndarray) -> float:
            matrix = transition(settings)
            if np.abs(np.linalg.eigvals(matrix)).max() > 1 - 1e-9:
                return np.inf
            return circuit_cost(matrix, noise, target_covariance, n, cross_moments=cross_moments).total

        bounds = [(0, 0.98), (-0.5, 4)]
        best = minimize(cost, brute(cost, bounds, Ns=10, finish=None), method="Nelder-Mead", bounds=bounds)
        return cls._centred(transition(best.x), noise, target_mean, len(eye))

    @classmethod
    def optimised(
        cls,
        noise: float,
        target_covariance: ArrayLike,
        n: int,
        *,
        target_mean: ArrayLike = 0.0,
        exact: bool = True,
        cross_moments: bool = False,
    ) -> Self:
        """The weights that `nsh_pymc.theory.optimal_circuit` finds for budget n."""
        transition = optimal_circuit(noise, target_covariance, n, exact=exact, cross_moments=cross_moments)
        return cls._centred(transition, noise, target_mean, len(transition))

    def sample(
        self, draws: int = 1000, *, chains: int = 4, start: ArrayLike | None = None, random_seed: Seed = None
    ) -> xr.DataTree:
        """Run from `start` or the stationary law. ``posterior["x"]`` is (chain, draw, neuron)."""
        return as_tree(x=(["neuron"], self._states(draws, chains, start, np.random.default_rng(random_seed))))

    def _states(
        self, draws: int, chains: int, start: ArrayLike | None, rng: np.random.Generator
    ) -> np.ndarray:
        shape = (whole("chains", chains), whole("draws", draws) + 1, self.noise.shape[1])
        states = rng.standard_normal(shape) @ self.noise.T + self.offset
        if start is None:
            law = stationary_law(self.transition, self.offset, self.noise)
            states[:, 0] = rng.multivariate_normal(*law, size=chains, check_valid="ignore")  # type: ignore
        else:
            states[:, 0] = as_vector("start", start, len(self.offset))
        linear_steps(np.array(self.transition, order="C"), states)
        return states[:, 1:]
