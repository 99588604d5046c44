"""The law of the linear-Gaussian chain ``x[i+1] = coupling * x[i] + noise * N(0, 1)``."""

from typing import NamedTuple

import numpy as np

from nsh_pymc.theory._arguments import Grid, broadcast, check_chain, check_count


class Law(NamedTuple):
    """The mean, (..., draw), and covariance, (..., draw, other_draw), of consecutive draws."""

    mean: Grid
    covariance: Grid


def stationary_variance(coupling: Grid, noise: Grid) -> Grid:
    """The variance, noise² / (1 - coupling²), of the chain's zero-mean Gaussian stationary law (Eq. 2.2)."""
    check_chain(coupling, noise)
    return broadcast(lambda a, sigma: sigma**2 / ((1 - a) * (1 + a)), coupling, noise)


def marginals(a: np.ndarray, sigma: np.ndarray, n: int, start: np.ndarray | None) -> list[np.ndarray]:
    """The mean and variance of each of n draws, along a new last axis."""
    if start is None:
        return list(np.broadcast_arrays(np.zeros(n), np.asarray(stationary_variance(a, sigma))[..., None]))
    powers = a[..., None] ** np.arange(n)
    mean = (a * start)[..., None] * powers
    return list(np.broadcast_arrays(mean, sigma[..., None] ** 2 * np.cumsum(powers**2, axis=-1)))


def chain_law(coupling: Grid, noise: Grid, n: int, start: Grid = None) -> Law:
    """The joint Gaussian law of n consecutive draws (Eqs. 3.1 and 3.16).

    Parameters
    ----------
    coupling, noise
        The thesis's a and σ.
    n
        The number of draws.
    start
        The state before the first draw, or None for a stationary start.

    Returns
    -------
    Law
        ``mean`` and ``covariance``. From a stationary start, the covariance's first row is the
        autocovariance.
    """
    check_chain(coupling, noise, start)
    check_count("n", n)
    i, j = np.indices((n, n))

    def law(a: np.ndarray, sigma: np.ndarray, x0: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = marginals(a, sigma, n, x0)
        return mean.copy(), variance[..., np.minimum(i, j)] * a[..., None, None] ** np.abs(i - j)

    return Law(*broadcast(law, coupling, noise, start, outputs=[["draw"], ["draw", "other_draw"]]))
