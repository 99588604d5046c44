"""The belief just before the first step, from the `initial` that users give."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pymc as pm
from pymc.distributions.shape_utils import change_dist_size
from pymc.util import check_dist_not_registered
from pytensor.compile.mode import Mode
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.random.op import RNGConsumerOp

from nsh_pymc._filtering.belief.tiles import most_tiles, of_draws
from nsh_pymc._filtering.inputs import among, by_name, filled, numbers
from nsh_pymc._model.one_step import OneStep
from nsh_pymc._model.step_graphs import evaluate

_DRAWS, _MOST_NUMBERS = 2**18, 2**22  # They give a tile's weight to about 4%, and take at most 32 MB.
_SUM_TOLERANCE = 1e-6  # Of probabilities, which may have been rounded to single precision.


def resized(what: str, given: object, shape: tuple[int, ...]) -> TensorVariable:
    """A copy of a distribution, with this shape. Its draws are independent along any new axes."""
    if not (isinstance(given, TensorVariable) and given.owner and isinstance(given.owner.op, RNGConsumerOp)):
        raise TypeError(f"{what} must be a PyMC distribution, such as pm.Normal.dist(0, 1).")
    check_dist_not_registered(given)
    own = tuple(evaluate({}, [given.shape])[0].tolist())
    if own != shape[len(shape) - len(own) :]:
        raise ValueError(f"{what} has shape {own}, which does not fit the shape {shape}.")
    return change_dist_size(given, shape[: len(shape) - len(own)], expand=True)


def mean_and_sd(name: str, shape: tuple[int, ...], given: object) -> tuple[np.ndarray, np.ndarray]:
    try:
        mean, sd = (np.broadcast_to(filled(v), shape) for v in given)  # type: ignore[attr-defined]
    except (TypeError, ValueError):
        raise ValueError(
            f"initial[{name!r}] must be a pair (mean, sd) that fits the shape {shape}, or a distribution."
        ) from None
    if not (np.isfinite(mean + sd) & (sd >= 0)).all():
        raise ValueError(f"The initial mean and sd of {name} must be finite, and the sd not negative.")
    return mean, sd


def probabilities(name: str, support: np.ndarray, shape: tuple[int, ...], given: object) -> np.ndarray:
    """Of each value of each element of a discrete state, (element, value)."""
    if isinstance(given, TensorVariable):
        law, values = resized(f"initial[{name!r}]", given, shape), support.reshape(-1, *[1] * len(shape))
        given = np.moveaxis(np.exp(evaluate({}, [pm.logp(law, values)])[0]), 0, -1)
    p, shape = numbers(f"initial[{name!r}]", given), (*shape, support.size)
    if p.shape not in (shape, support.shape) or not (
        (p >= 0).all() and (abs(p.sum(-1) - 1) < _SUM_TOLERANCE).all()
    ):
        raise ValueError(
            f"{name} is discrete, so initial[{name!r}] must give the probabilities of its {support.size} "
            "values, which sum to 1."
        )
    return np.broadcast_to(p / p.sum(-1, keepdims=True), shape).reshape(-1, support.size)


class FirstBelief(NamedTuple):
    """The moments of the continuous states where they are carried, and the probability of each regime.

    `tiles` are the fields of `Tiles`, for a belief that is not Gaussian and has few enough dimensions.
    """

    mean: np.ndarray
    covariance: np.ndarray
    probabilities: np.ndarray
    tiles: tuple[np.ndarray, ...] = ()


def _moments(step: OneStep, name: str, given: object) -> tuple[np.ndarray, np.ndarray]:
    centre, sd = mean_and_sd(name, step.state.shapes[name], given)
    mean, covariance = step.unconstrain(name, centre, sd)
    if np.isnan(mean).any() or not np.isfinite(covariance).all():
        raise ValueError(
            f"{name} starts at {centre}, which is not inside its support. "
            f"Pass initial={{{name!r}: (mean, sd)}}."
        )
    return mean, covariance


def _draws(
    step: OneStep, name: str, given: TensorVariable, count: int, rng: np.random.Generator
) -> np.ndarray:
    """(draw, element), where the state is carried."""
    law = resized(f"initial[{name!r}]", given, step.state.shapes[name])
    law = change_dist_size(law, count, expand=True)
    with np.errstate(all="ignore"):
        draws = step.carry(
            name, np.asarray(pm.draw(law, random_seed=rng, mode=Mode("py", "fast_compile")), float)
        )
    if not np.isfinite(draws).all():
        raise ValueError(
            f"initial[{name!r}] has mass outside the support of {name}. Choose another distribution."
        )
    return draws


def _discrete(step: OneStep, name: str, start: np.ndarray, given: object) -> np.ndarray:
    support = step.cases.support[name]
    if given is not None:
        return probabilities(name, support, start.shape, given)
    if not np.isin(start, support).all():
        raise ValueError(
            f"{step.roles.previous[name]} is {start}, but {name} takes the values {support[0]} to "
            f"{support[-1]}. Change it, or pass initial={{{name!r}: probabilities}}."
        )
    return start.reshape(-1, 1) == support


def first_belief(step: OneStep, starts: Mapping[str, np.ndarray], initial: object) -> FirstBelief:
    """`initial` where it says, and otherwise exactly `starts`."""
    given = by_name("initial", {} if initial is None else initial, "{'x': (mean, sd)}")
    among("initial", given, starts, "a state")
    mean, covariance = np.zeros(step.states.size), np.zeros((step.states.size,) * 2)
    count, rng = min(_DRAWS, _MOST_NUMBERS // max(mean.size, 1)), np.random.default_rng(0)
    drawn: dict[str, np.ndarray] = {}
    for name, part in step.states.slices.items():
        own = given.get(name, (starts[name], 0))
        if not isinstance(own, TensorVariable):
            mean[part], covariance[part, part] = _moments(step, name, own)
        elif own.owner and isinstance(own.owner.op, NormalRV) and name not in step.transformed:
            law = resized(f"initial[{name!r}]", own, step.state.shapes[name])
            pair = evaluate({}, law.owner.inputs[2:])
            mean[part], covariance[part, part] = _moments(step, name, pair)
        else:
            drawn[name] = _draws(step, name, own, count, rng)
            mean[part], covariance[part, part] = drawn[name].mean(axis=0), np.cov(drawn[name].T)
    tiles: tuple[np.ndarray, ...] = ()
    if drawn and most_tiles(mean.size):
        draws = rng.multivariate_normal(mean, covariance, count)
        for name, own in drawn.items():
            draws[:, step.states.slices[name]] = own
        tiles = tuple(of_draws(draws))
    weights = np.ones(len(step.cases.regimes))
    for name, part in step.cases.states.slices.items():
        table = _discrete(step, name, starts[name], given.get(name))
        indices = step.cases.regimes[:, part] - step.cases.support[name][0]
        weights *= table[np.arange(len(table)), indices].prod(axis=1)
    return FirstBelief(mean, covariance, weights, tiles)
