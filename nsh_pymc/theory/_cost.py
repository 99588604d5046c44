"""The mean squared error of n-draw averages of the chain's powers."""

from math import comb
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import factorial

from nsh_pymc.theory._arguments import (
    Grid,
    broadcast,
    check_budget,
    check_chain,
    check_count,
    check_positive,
    require,
)
from nsh_pymc.theory._chain import marginals
from nsh_pymc.theory._stationary import gaussian_moments, stationary_terms


class Cost(NamedTuple):
    """``total`` = sum over k of (bias² + variance) / k!, with the moments k = 1..order on the last axis."""

    total: Grid
    bias: Grid
    variance: Grid


def _discounted_sums(values: np.ndarray, rate: float) -> np.ndarray:
    """y[j] = sum over i <= j of rate^(j-i) values[i], in log n passes."""
    sums, reach = values.copy(), 1
    while reach < len(sums):
        sums[reach:] += rate**reach * sums[:-reach]
        reach *= 2
    return sums


def _cold_terms(a: float, sigma: float, n: float, start: float, order: int) -> np.ndarray:
    """Expectation and variance, (2, order), of the averages of one chain that starts at a point."""
    if np.isinf(n):
        check_chain(a, sigma)
        return np.array(stationary_terms(a, 0, sigma**2 / ((1 - a) * (1 + a)), n, order))
    mean, variance = marginals(np.asarray(a), np.asarray(sigma), int(n), np.asarray(start))
    moments = gaussian_moments(mean, variance, order)
    spread = np.zeros(order)
    for k in range(1, order + 1):
        for r in range(1, k + 1):
            # Cov(x_i, x_j) = a^(j-i) Var(x_i) for i <= j.
            earlier = variance**r * moments[k - r]
            pairs = (2 * _discounted_sums(earlier, a**r) - earlier) @ moments[k - r]
            spread[k - 1] += float(comb(k, r)) ** 2 * factorial(r) * pairs / n**2
    return np.array([np.mean(moments[1:], axis=1), spread])


def unchecked_cost(a: Grid, sigma: Grid, tau: Grid, n: Grid, start: Grid, order: int) -> Cost:
    """`moment_cost` for plain arrays that are known to be valid."""
    a, sigma, tau, n = np.broadcast_arrays(a, sigma, tau, n)
    if start is None:
        terms = stationary_terms(a, 0, sigma**2 / ((1 - a) * (1 + a)), n, order)
        expected, variance = (np.stack(term, axis=-1) for term in terms)
    else:
        chains = np.broadcast(a, sigma, n, start)
        cold = np.reshape([_cold_terms(*chain, order) for chain in chains], (*chains.shape, 2, order))  # type: ignore
        expected, variance = np.moveaxis(cold, -2, 0)
    bias = expected - np.stack(gaussian_moments(0, tau**2, order)[1:], axis=-1)
    return Cost((bias**2 + variance) @ (1 / factorial(np.arange(1, order + 1))), bias, variance)


def check_order(order: int) -> None:
    """Refuse an order at which the cost is not defined."""
    require(
        order != np.inf,
        "The series over all moments usually diverges, so order must be finite. "
        "independent_cost gives its sum for independent draws.",
    )
    check_count("order", order)


def moment_cost(
    coupling: Grid, noise: Grid, target_sd: Grid, n: Grid, order: int = 2, start: Grid = None
) -> Cost:
    """The sum over k = 1..order of MSE(n-draw average of x^k) / k!, in raw units (Eq. 3.11, Appendix B).

    From a stationary start the time does not depend on n. From a point it grows as n log n.

    Parameters
    ----------
    coupling, noise
        The chain is ``x[i+1] = coupling * x[i] + noise * N(0, 1)``.
    target_sd
        The target is N(0, target_sd²). Use 1 for the standardised cost that the samplers report.
    n
        The number of draws. With ``np.inf`` only the bias is left.
    order
        The highest moment.
    start
        The state before the first draw, or None for a stationary start.

    Returns
    -------
    Cost
        ``total``, and each average's ``bias`` and ``variance`` along a last axis, ``moment``.
    """
    check_chain(coupling, noise, start)
    check_positive(target_sd=target_sd)
    check_budget(n)
    check_order(order)
    total, *parts = broadcast(
        lambda *values: unchecked_cost(*values, order),  # type: ignore[call-arg]
        *(coupling, noise, target_sd, n, start),
        outputs=[[], ["moment"], ["moment"]],
    )
    if isinstance(total, xr.DataArray):
        parts = [part.assign_coords(moment=np.arange(1, order + 1)) for part in parts]
    return Cost(total, *parts)


def independent_cost(target_sd: Grid, n: Grid, order: int | float = 2) -> Grid:
    """The moment cost of n independent draws from the target itself.

    With ``order=np.inf`` this is Eq. 3.11 as printed, which is finite only if target_sd² < 1/2.
    """
    check_positive(target_sd=target_sd)
    if order != np.inf:
        return moment_cost(0, target_sd, target_sd, n, order).total  # type: ignore[arg-type]
    check_budget(n)

    def series(tau: np.ndarray, draws: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.where(tau**2 < 0.5, ((1 - 2 * tau**2) ** -0.5 - (1 - tau**4) ** -0.5) / draws, np.inf)

    return broadcast(series, target_sd, n)
