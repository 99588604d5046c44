"""The KL divergence from n consecutive draws of the chain to n independent draws of the target."""

import numpy as np

from nsh_pymc.theory._arguments import (
    Grid,
    broadcast,
    check_budget,
    check_chain,
    check_count,
    check_positive,
    require,
)
from nsh_pymc.theory._chain import marginals, stationary_variance


def _step(second_moment: Grid, fresh_variance: Grid, tau: Grid) -> Grid:
    """The mean KL from a Gaussian transition to N(0, tau²)."""
    return (second_moment / tau**2 - 1 - np.log(fresh_variance / tau**2)) / 2


def stepwise_kl(coupling: Grid, noise: Grid, target_sd: Grid, n: int, start: Grid = None) -> Grid:
    """The n terms of Eq. 3.4 along a last axis, ``draw``. They sum to `joint_kl`."""
    check_chain(coupling, noise, start)
    check_positive(noise=noise, target_sd=target_sd)
    check_count("n", n)

    def terms(a: np.ndarray, sigma: np.ndarray, tau: np.ndarray, x0: np.ndarray | None) -> np.ndarray:
        mean, variance = marginals(a, sigma, n, x0)
        fresh = np.where(np.arange(n) == 0, variance, sigma[..., None] ** 2)
        return _step(mean**2 + variance, fresh, tau[..., None])

    return broadcast(terms, coupling, noise, target_sd, start, outputs=[["draw"]])


def joint_kl(coupling: Grid, noise: Grid, target_sd: Grid, n: Grid, start: Grid = None) -> Grid:
    """KL(n draws of the chain || n independent draws of N(0, target_sd²)), in nats (Eq. 3.3).

    The arguments are those of `moment_cost`, with n finite.
    """
    check_chain(coupling, noise, start)
    check_positive(noise=noise, target_sd=target_sd)
    check_budget(n)
    require(np.isfinite(n), "The joint KL grows without limit: give a finite n.")

    def total(a: Grid, sigma: Grid, tau: Grid, draws: Grid, x0: Grid) -> np.ndarray:
        if x0 is None:
            s = stationary_variance(a, sigma)
            return _step(s, s, tau) + (draws - 1) * _step(s, sigma**2, tau)
        summed = np.vectorize(lambda *values: stepwise_kl(*values).sum(), otypes=[float])
        return summed(a, sigma, tau, draws.astype(int), x0)

    return broadcast(total, coupling, noise, target_sd, n, start)
