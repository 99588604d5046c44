"""Fitting the fixed sparse layer to draws, in the white coordinates of the layers before it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nsh_pymc._transport import message
from nsh_pymc._transport.affine import affine
from nsh_pymc._transport.proposal import View
from nsh_pymc._transport.regression import regress
from nsh_pymc._transport.sparse.cholesky import factor_of, semidefinite
from nsh_pymc._transport.sparse.fixed import Fixed
from nsh_pymc._transport.sparse.sparsity import Sparsity, evenly, sparsity_at, spread
from nsh_pymc._transport.transport import Draws, Transport

type Curvature = Callable[[np.ndarray], np.ndarray]


def _gradient(view: View, x: np.ndarray) -> np.ndarray:
    return view.posterior.evaluate(view.transport, x).gradient


def sparsity(view: View) -> Sparsity | None:
    """What the layers of the view follow is coupled to all their effects, and so counts as global."""
    nothing = np.zeros(0, int)
    followed = message.regressors(view.posterior, len(view.transport) - 1) if view.transport else nothing
    return sparsity_at(view.posterior, partial(_gradient, view), view.draws.x, (nothing, nothing), followed)


def _constraints(found: Sparsity, curvature: np.ndarray, d: int) -> Transport:
    """A layer that narrows each constrained sum, by as much as its constraint does.

    It comes before the factor, so that no change of the factor's scales can turn a step against it.
    """
    if not len(found.members):
        return Transport()
    counts, basis = found.members.sum(1), np.zeros((len(found.members), d))
    basis[:, found.places] = units = found.members / np.sqrt(counts)[:, None]
    free = np.vecdot(units @ found.pattern.symmetric(curvature), units)
    constraint = np.maximum(-np.vecdot(found.common, found.members), 0)
    return Transport([affine(np.zeros(d), np.ones(d), basis, np.sqrt(free / (free + constraint)))])


def _with_shift(layer: Fixed, draws: Draws) -> Fixed:
    """A Newton step from each draw estimates the effects' conditional mean, with no noise if Gaussian."""
    white, u = Transport([layer]).whiten(draws), draws.x[:, layer.others] - layer.centre
    means = (white.x[:, layer.places] + white.gradient[:, layer.places]) * np.exp(u @ layer.log_scale)
    return layer._replace(shift=np.ascontiguousarray(regress(u, means)[1]))


def _log_scale(layers: Transport, found: Sparsity, curvature: Curvature, x: np.ndarray) -> np.ndarray:
    """How each pivot changes with each parameter, as the effects follow it at their conditional mean.

    A parameter moves by its sd given the others, and so stays where the draws `x` are.
    """
    others, n = found.others, len(found.places)
    correlation = np.nan_to_num(np.atleast_2d(np.corrcoef(x[:, others].T)))
    steps = x[:, others].std(0) / np.sqrt(np.diag(np.linalg.pinv(correlation)))
    z = np.tile(x.mean(0), (2 * len(others), 1))
    z[:, found.places] = 0
    z[:, others] += np.vstack([np.diag(steps), -np.diag(steps)])
    sds = [factor_of(found.pattern, curvature(point))[:n] for point in layers.forward(z)]
    above, below = np.log(sds).reshape(2, -1, n)
    return np.nan_to_num((above - below) / (2 * steps[:, None]), posinf=0, neginf=0)


def fit(view: View, found: Sparsity) -> Transport:
    """The factor is that of the mean curvature, and the shift and the scales are linear in the parameters."""
    x, places, others, n = view.draws.x, found.places, found.others, len(found.places)
    curvature = partial(found.curvature, lambda x: _gradient(view, x)[:, places], sd=spread(x[:, places]))
    precision = semidefinite(found.pattern, np.mean([*map(curvature, evenly(x, found.affordable))], axis=0))
    outer, factor = _constraints(found, precision, view.posterior.d), factor_of(found.pattern, precision)
    draws, none = outer.whiten(view.draws), np.zeros((len(others), n))
    layer = Fixed(
        places=places,
        pattern=found.pattern,
        factor=factor,
        log_volume=float(np.log(factor[:n]).sum()),
        mean=draws.x[:, places].mean(0),
        others=others,
        centre=draws.x[:, others].mean(0),
        shift=none,
        log_scale=none,
        scratch=np.empty((3, n)),
    )
    if len(others):
        log_scale = _log_scale(outer.then(_with_shift(layer, draws)), found, curvature, x)
        layer = _with_shift(layer._replace(log_scale=log_scale), draws)
    return outer.then(layer)
