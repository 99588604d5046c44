"""A warp that is scanned from the density, for a coordinate with a long tail and a cliff.

The log of a rate with a vague gamma prior and no events is such. Its tail can be a hundred times as long as
its cliff is wide, and a warp that is fitted to draws meets the cliff at the wrong place. But if the
coordinate hardly depends on the others, its density along one line is its marginal, and gives the exact warp.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import exprel, ndtr
from scipy.stats import norm, skew

from nsh_pymc._transport import warp
from nsh_pymc._transport.proposal import Proposal, View
from nsh_pymc._transport.sparse.sparsity import evenly, spread
from nsh_pymc._transport.transport import Draws, Transport

_SKEWED = 1.0  # Half of an exponential law's skewness.
_STIFF = 8.0  # Such a coordinate shortens the steps threefold.
_MOST = 256  # Coordinates. Each takes the evaluations of all the rounds.
_ROUNDS, _POINTS = 4, 24  # Each round after the first finds a cliff about five times as closely.
_REACH = 7.0  # The first goes to the sinh of this in sds, or about 500, since the draws may not have mixed.
_SPAN = 3.7  # The normal scores over which the density is matched.
_ATYPICAL = 1.0  # In nats: how far the draws' mean log density may fall short of the scan's own.
_CONTEXTS, _MARGIN = 12, 2.0  # Draws at which a cliff is felt; and its sds that one white unit must span.
_FLOOR = 30.0  # In nats below the highest point: where there is no mass to speak of.
_SCORES = np.linspace(-_SPAN, _SPAN, warp.KNOTS)


def _stiffness(draws: Draws) -> np.ndarray:
    """Each coordinate's variance times its gradient's, which is 1 for a Gaussian, and at least that."""
    return np.maximum(draws.moving.var(0) * draws.gradient.var(0), 1)


def _quantiles(t: np.ndarray, masses: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Of a law with these masses between the points of each row."""
    below = np.pad(masses.cumsum(1), [(0, 0), (1, 0)])
    return np.array([np.interp(ndtr(scores) * own[-1], own, row) for own, row in zip(below, t, strict=True)])


def _scan(view: View, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising points (coordinate, point) on lines through the draws' median, and the log density there."""
    x, middle = view.draws.x[:, coordinates], view.draws.x[-1].copy()
    middle[: view.posterior.d] = np.median(view.draws.moving, axis=0)
    new = middle[coordinates, None] + np.outer(spread(x), np.sinh(np.linspace(-_REACH, _REACH, _POINTS)))
    t, logp = np.zeros((2, len(coordinates), 0))
    for _ in range(_ROUNDS):
        rows = np.tile(middle, (new.size, 1))
        rows[np.arange(new.size), coordinates.repeat(_POINTS)] = new.ravel()
        found = view.posterior.evaluate(view.transport, rows, with_gradient=False).logp.reshape(new.shape)
        order = np.argsort(t := np.hstack([t, new]))
        t, logp = (np.take_along_axis(own, order, 1) for own in (t, np.hstack([logp, found])))
        relative = np.fmax(logp - np.nanmax(logp, axis=1, keepdims=True), -_FLOOR)
        bounds = np.diff(t) * np.exp(np.maximum(relative[:, 1:], relative[:, :-1]))  # Cliffs get their share.
        new = _quantiles(t, bounds, np.linspace(-_SPAN, _SPAN, _POINTS))
    return t, relative


def _wander(view: View, coordinates: np.ndarray, cliffs: np.ndarray) -> np.ndarray:
    """The sd of each cliff's place as the other coordinates move, in the lengths that steepen it e-fold."""
    rows = np.repeat(evenly(view.draws.x, _CONTEXTS)[:, None], len(coordinates), axis=1)
    own = slice(None), np.arange(len(coordinates)), coordinates
    rows[own] = cliffs
    gradient = view.posterior.evaluate(view.transport, np.concatenate(rows)).gradient
    return np.nan_to_num(np.log(np.abs(gradient.reshape(*rows.shape[:2], -1)[own])).std(0))


def propose(view: View) -> Iterator[Proposal]:
    """For the elements of a variable with a skewed, stiff one, if their draws are typical of their scans.

    Chains that meet a cliff hardly move, so the likelihood of their draws cannot judge the warp. It is taken
    if it leaves them less stiff.
    """
    posterior, x = view.posterior, view.draws.moving
    [stiff] = np.nonzero((stiffness := _stiffness(view.draws)) > _STIFF)
    skewed = stiff[np.abs(skew(x[:, stiff])) > _SKEWED] if len(stiff) else stiff
    [chosen] = np.nonzero(np.isin(posterior.owners, posterior.owners[skewed]))
    if not (0 < len(chosen) <= posterior.afforded(_MOST) and posterior.options.layers.scans):
        return
    t, logp = _scan(view, chosen)
    masses = np.diff(t) * np.exp(logp[:, :-1]) * exprel(np.diff(logp))
    logp, knots = logp - np.log(masses.sum(1, keepdims=True)), _quantiles(t, masses, _SCORES)

    def at(points: np.ndarray) -> np.ndarray:
        return np.array([np.interp(*own) for own in zip(points, t, logp, strict=True)])

    typical = np.average(logp[:, 1:] + logp[:, :-1], 1, masses) / 2
    log_slope = norm.logpdf(_SCORES) - at(knots)
    cliffs = np.arange(len(chosen)), log_slope.argmin(1)
    is_kept = at(x[:, chosen].T).mean(1) > typical - _ATYPICAL
    if not is_kept.any():
        return
    # It is held at the cliff, since the small errors of a long tail add up.
    medians = (knots - warp.warp(chosen, _SPAN, np.zeros(len(chosen)), log_slope).value[:, 1:])[cliffs]
    # One that wanders is met less flatly, or else the mass that is sometimes beyond it would be out of reach.
    least = log_slope[cliffs] + np.log(np.maximum(_MARGIN * _wander(view, chosen, knots[cliffs]), 1))
    log_slope = np.maximum(log_slope, least[:, None])
    layer = warp.warp(chosen := chosen[is_kept], _SPAN, medians[is_kept], log_slope[is_kept])
    if np.log(_stiffness(Transport([layer]).whiten(view.draws)) / stiffness)[chosen].sum() < 0:
        yield Proposal((layer,), parameters=0, is_judged=True)
