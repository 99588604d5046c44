"""The chain's best parameters for a budget."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from nsh_pymc.theory._arguments import (
    Grid,
    as_floats,
    broadcast,
    check_budget,
    check_finite,
    check_positive,
    require,
)
from nsh_pymc.theory._cost import check_order, unchecked_cost
from nsh_pymc.theory._kl import joint_kl

_EDGE = 1 - 1e-12  # the strongest coupling that is tried
_ENDLESS = 1e15  # stands in for n = inf, where variance only breaks ties between equally biased chains


class Optimum(NamedTuple):
    """The best chain and its moment cost."""

    coupling: Grid
    noise: Grid
    cost: Grid


def _minimise(cost: Callable[[Grid], Grid], grid: np.ndarray) -> float:
    """The global minimiser: the best of a grid's dips, each polished between its neighbours."""
    values = cost(grid)
    padded = np.r_[np.inf, values, np.inf]
    dips = np.flatnonzero((values < padded[:-2]) & (values <= padded[2:]))
    found = []
    for i in dips[np.argsort(values[dips])][:3]:
        # Searching over the offset keeps the tolerance absolute.
        around = grid[[max(i - 1, 0), min(i + 1, len(grid) - 1)]] - grid[i]
        fit = minimize_scalar(lambda u, x=grid[i]: cost(x + u), bounds=around, options={"xatol": 1e-11})
        better = fit.fun < values[i] - 1e-14 * abs(values[i])
        found.append((fit.fun, grid[i] + fit.x) if better else (values[i], grid[i]))
    return float(min(found)[1])


def _best_coupling(cost: Callable[[Grid], Grid], bounds: Grid, points: int = 401) -> float:
    """Search on the arctanh scale, which resolves the narrow minima next to -1 and 1."""
    low, high = np.clip(bounds, -_EDGE, _EDGE)
    even = np.linspace(np.arctanh(low), np.arctanh(high), points)
    grid = np.unique(np.r_[even, np.arctanh(np.clip(np.linspace(-0.9, 0.9, 19), low, high))].round(12))
    return float(np.clip(np.tanh(_minimise(lambda u: cost(np.tanh(u)), grid)), low, high))


def _check(target_sd: Grid, n: Grid, order: int, start: Grid) -> None:
    check_positive(target_sd=target_sd)
    check_budget(n)
    check_order(order)
    check_finite(start=0 if start is None else start)


def optimal_coupling(
    noise: Grid,
    target_sd: Grid,
    n: Grid,
    order: int = 2,
    start: Grid = None,
    bounds: tuple[float, float] = (0, 1),
    *,
    objective: Literal["moments", "kl"] = "moments",
) -> Grid:
    """The coupling of least cost at fixed noise. The search is global, as 0 is often a local minimum.

    Parameters
    ----------
    noise, target_sd, n, order, start
        As in `moment_cost`. As n grows, the stationary variance approaches target_sd².
    bounds
        The couplings allowed. The thesis keeps to (0, 1); with (-1, 1) a negative one usually wins.
    objective
        Minimise `moment_cost` or `joint_kl`.
    """
    _check(target_sd, n, order, start)
    check_positive(noise=noise)
    bounds = tuple(as_floats("bounds", bounds).ravel().tolist())
    require(
        len(bounds) == 2 and -1 <= bounds[0] <= bounds[1] <= 1,
        f"bounds must be (low, high) within [-1, 1], not {bounds}.",
    )
    require(objective in ("moments", "kl"), f"objective must be 'moments' or 'kl', not {objective!r}.")

    def best(sigma: float, tau: float, draws: float, x0: float | None) -> float:
        if np.isinf(draws):
            size = np.sqrt(max(0, 1 - (sigma / tau) ** 2)) if objective == "moments" else 0
            tied = np.clip([-size, size], *np.clip(bounds, -_EDGE, _EDGE))
            if objective == "kl":
                return tied[0] + 0.0
            return tied[np.argmin(unchecked_cost(tied, sigma, tau, _ENDLESS, None, order).total)] + 0.0
        if objective == "kl":
            return _best_coupling(lambda a: joint_kl(a, sigma, tau, draws, x0), bounds)
        return _best_coupling(lambda a: unchecked_cost(a, sigma, tau, draws, x0, order).total, bounds)

    return broadcast(np.vectorize(best, otypes=[float]), noise, target_sd, n, start)


def optimal_chain(target_sd: Grid, n: Grid, order: int = 2, start: Grid = None) -> Optimum:
    """The ``coupling`` and ``noise`` of least moment ``cost`` when both are free.

    The arguments are those of `moment_cost`. The optimum is degenerate for small budgets: from a stationary
    start at target_sd = 1, the noise is 0 for n = 1, and the coupling tends to -1 for n = 2.
    """
    _check(target_sd, n, order, start)

    def best(tau: float, draws: float, x0: float | None) -> tuple[float, float, float]:
        if np.isinf(draws):
            a = _best_coupling(
                lambda a: np.log(
                    unchecked_cost(a, tau * np.sqrt(1 - a**2), tau, _ENDLESS, None, order).total
                ),
                (-0.9, 0.9),
            )
            return a, tau * np.sqrt(1 - a**2), 0.0

        def profile(a: float) -> tuple[float, float]:
            """The best noise and its cost, which is a polynomial of degree `order` in noise²."""
            unit = tau**2 * ((1 - a) * (1 + a) if x0 is None else 1 - a**2 + 1 / draws)

            def cost(u: np.ndarray) -> np.ndarray:
                return unchecked_cost(a, np.sqrt(u * unit), tau, draws, x0, order).total

            turns = np.polynomial.Chebyshev.interpolate(cost, order, domain=(0, 2)).deriv().roots()
            candidates = np.r_[0, turns.real.clip(0)]
            costs = cost(candidates)
            return np.sqrt(candidates[costs.argmin()] * unit), costs.min()

        free = draws > 1 or x0 is not None  # one stationary draw does not depend on the coupling
        a = _best_coupling(np.vectorize(lambda a: profile(a)[1]), (-1, 1), 41) if free else 0.0
        return a, *profile(a)

    return Optimum(*broadcast(np.vectorize(best, otypes=[float] * 3), target_sd, n, start, outputs=[[]] * 3))
