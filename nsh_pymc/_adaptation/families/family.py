"""What the tuner needs to know of a kernel, and what families share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._adaptation.forecast import Forecast, Pilot
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._kernels.state import Kernel
from nsh_pymc._methods import Method
from nsh_pymc._transport.transport import Transport

_MOST_SHIFTS = 24  # Enough to cross the whole range of any parameter.


class Choice(NamedTuple):
    """A tuned kernel with its forecasts at n, each a mean over coordinates, and its cost at equal work.

    `variance_ratio` is the chain's variance over the target's.
    """

    move: Kernel
    transport: Transport
    cost: float = np.nan
    bias: float = np.nan
    variance_ratio: float = np.nan
    at_equal_work: float = np.nan


def from_forecast(move: Kernel, pilot: Pilot, forecast: Forecast, n: int) -> Choice:
    cost, bias = float(forecast.cost(n).mean()), float(forecast.squared_bias.sum(0).mean())
    return Choice(move, pilot.transport, cost, bias, forecast.variance_ratio, forecast.at_equal_work())


class Family(NamedTuple):
    """A kind of kernel.

    Attributes
    ----------
    method
        Its name, and the settings that it takes.
    tune
        Chooses the parameters that the settings leave open, for a budget of n draws.
    statistics
        A kernel's constant entries of `sample_stats`.
    safe_misfit, warned_misfit
        Given d: the misfit up to which "auto" takes it, and that beyond which it has been seen to get the
        tails wrong with no other sign.
    bound
        The least cost at equal work that it could have. It is not tried if a cheaper family comes near that.
    papers_chain
        Its kernel from fixed settings alone, if it may be unadjusted.
    builds_trees
        Whether each transition reports a no-U-turn `Tree`, and so has a number of steps of its own.
    """

    method: Method
    tune: Callable[[Pilot, Settings, int], Choice]
    statistics: Callable[[Any], dict[str, Any]]
    safe_misfit: Callable[[int], float]
    warned_misfit: Callable[[int], float]
    bound: Callable[[Pilot], float]
    papers_chain: Callable[[Settings], Kernel] | None = None
    builds_trees: bool = False


def descend[Move](move: Move, score: Callable[[Move], float], shift: Callable[[Move, int], Move]) -> Move:
    """Follow ``shift(move, ±1)`` for as long as the score falls."""
    for sign in (-1, 1):
        start = move
        for _ in range(_MOST_SHIFTS):
            if not score(shifted := shift(move, sign)) < score(move):
                break
            move = shifted
        if move != start:
            break
    return move


def gaussian_core_limit(d: int) -> float:
    """The misfit that a chain bears without a gradient or without an accept step, on the hard targets."""
    return float(0.7 + 0.03 * np.sqrt(d))


def fixed_length_limit(d: int) -> float:
    """The misfit that an exact trajectory of fixed length bears, on the hard targets."""
    return float(2 + 0.3 * np.sqrt(d))
