"""The poster's Langevin network for a linear dynamical system."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from nsh_pymc._arguments import whole
from nsh_pymc._kernels.circuits import gaussian_density, langevin_stream
from nsh_pymc._kernels.langevin import Langevin
from nsh_pymc._kernels.state import new_chain
from nsh_pymc._native.target import Function, Target
from nsh_pymc.neural._tree import Seed, as_tree
from nsh_pymc.theory._arguments import (
    as_floats,
    as_positive,
    check_covariance,
    check_finite,
    check_positive,
    require,
)
from nsh_pymc.theory._circuit import as_vector


class LangevinCircuit:
    """A network that samples the state x of ``x ~ N(Λ x_prev, Σ)``, ``y ~ N(W x, observation_sd²)``.

    Each step adds ``feedforward @ y - recurrent @ x + adaptation @ x_prev + step_size * N(0, I)`` to x.

    Parameters
    ----------
    observation_weights
        W, (input, neuron).
    observation_sd
        One number, or one for each input.
    dynamics, process_covariance
        Λ and Σ, (neuron, neuron). A number stands for a multiple of the identity.
    step_size
        The poster's ε.
    """

    def __init__(
        self,
        observation_weights: ArrayLike,
        observation_sd: ArrayLike,
        dynamics: ArrayLike,
        process_covariance: ArrayLike,
        step_size: float,
    ) -> None:
        self._weights = np.array(as_floats("observation_weights", observation_weights), ndmin=2)
        require(
            self._weights.ndim == 2 and self._weights.size,
            "observation_weights must be a matrix, (input, neuron), and not empty.",
        )
        inputs, d = self._weights.shape
        check_finite(
            observation_weights=self._weights, dynamics=dynamics, process_covariance=process_covariance
        )
        check_positive(observation_sd=observation_sd)
        carry, covariance = (
            np.asarray(m, float) * (1 if np.ndim(m) else np.eye(d)) for m in (dynamics, process_covariance)
        )
        require(
            carry.shape == covariance.shape == (d, d),
            f"dynamics and process_covariance must be {d} x {d}, as observation_weights has {d} columns.",
        )
        self._prior = np.linalg.inv(check_covariance("process_covariance", covariance))
        self._carry = self._prior @ carry
        self._gain = self._weights.T / as_vector("observation_sd", observation_sd, inputs) ** 2
        self._step_size = as_positive("step_size", step_size)

    @property
    def feedforward(self) -> np.ndarray:
        """(ε²/2) Wᵀ / observation_sd², (neuron, input)."""
        return self._step_size**2 / 2 * self._gain

    @property
    def recurrent(self) -> np.ndarray:
        """(ε²/2) (WᵀW / observation_sd² + Σ⁻¹), (neuron, neuron)."""
        return self._step_size**2 / 2 * (self._gain @ self._weights + self._prior)

    @property
    def adaptation(self) -> np.ndarray:
        """(ε²/2) Σ⁻¹Λ, (neuron, neuron)."""
        return self._step_size**2 / 2 * self._carry

    def run(
        self,
        observations: ArrayLike,
        n: int = 10,
        *,
        initial: ArrayLike = 0.0,
        exact: bool = False,
        chains: int = 4,
        random_seed: Seed = None,
    ) -> xr.DataTree:
        """Take n steps for each input, with the last draw of one time step as x_prev in the next.

        The target is the posterior given y and that draw. To carry uncertainty too, use `nsh_pymc.Filter`.

        Parameters
        ----------
        observations
            (time, input). NaN means not observed.
        n
            Draws for each time step.
        initial
            x_prev at the first time step, where the neurons also start.
        exact
            Add the Metropolis test that the network lacks. Without it the mean is right, but a direction of
            posterior variance v has variance v / (1 - ε²/4v).

        Returns
        -------
        DataTree
            ``posterior["x"]`` is (chain, draw, time, neuron).
        """
        (inputs, d), y = self._weights.shape, as_floats("observations", observations)
        require(y.size, "observations is empty. Give at least one time step.")
        y = y.reshape(-1, 1) if y.ndim == inputs == 1 else np.atleast_2d(y)
        require(y.shape[1:] == (inputs,), f"observations must have shape (time, {inputs}), not {y.shape}.")
        require(~np.isinf(y), "observations must be finite, or NaN where not observed.")
        limit = self._step_size * np.sqrt(2 / np.linalg.eigvalsh(self.recurrent)[-1])
        require(
            exact or self._step_size < limit, f"The network is unstable: step_size must be under {limit:.4g}."
        )
        seen, which = np.unique(~np.isnan(y), axis=0, return_inverse=True)
        precisions = np.einsum("ai,si,ib->sab", self._gain, seen, self._weights) + self._prior
        stream = (
            np.nan_to_num(y) @ self._gain.T,
            self._carry,
            precisions.reshape(-1, d * d).copy(),
            which.ravel(),
        )

        density = Function(gaussian_density().address)
        sampler = Target(density, density), Langevin(self._step_size, exact=bool(exact))
        start = np.pad(as_vector("initial", initial, d), (0, d + d * d))
        draws = np.empty((whole("chains", chains), whole("n", n), len(y), d))
        for out, rng in zip(draws, np.random.default_rng(random_seed).spawn(chains), strict=True):
            if (
                langevin_stream(*sampler, new_chain(start, d, np.zeros(1, np.int64)), *stream, rng, out)
                and not exact
            ):
                raise ValueError("The network diverged. Use a smaller step_size.")
        tree = as_tree(x=(["time", "neuron"], draws))
        # The bias differs by direction, so no one number describes it.
        stats = dict.fromkeys(["variance_ratio", "predicted_bias", "predicted_cost", "misfit"], np.nan)
        stats |= {"n": n, "exact": bool(exact), "step_size": self._step_size}
        tree["sample_stats"] = xr.Dataset(
            {name: (("chain", "draw"), np.full((chains, n), value)) for name, value in stats.items()},
            {"chain": np.arange(chains), "draw": np.arange(n)},
        )
        return tree
