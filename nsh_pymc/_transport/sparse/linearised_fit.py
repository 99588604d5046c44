"""Fitting the linearised layer to draws, in the white coordinates of the layers before it."""

from functools import partial

import numpy as np

from nsh_pymc._transport import message
from nsh_pymc._transport.affine import affine
from nsh_pymc._transport.proposal import View
from nsh_pymc._transport.sparse import dense, slopes
from nsh_pymc._transport.sparse.cholesky import factor_of, semidefinite
from nsh_pymc._transport.sparse.dense import Block
from nsh_pymc._transport.sparse.linearised import linearised, still
from nsh_pymc._transport.sparse.sparsity import Sparsity, roles, sparsity_at, spread
from nsh_pymc._transport.transport import Transport

_MOST_DENSE = 2048  # Effects. A dense matrix of more takes seconds to factor.


def _gradient(view: View, x: np.ndarray) -> np.ndarray:
    return view.posterior.evaluate(view.transport, x).gradient


def structure(view: View) -> Sparsity | Block | None:
    """The effects' pattern, or one dense block if that serves more of them.

    What the layers of the view follow is coupled to all their effects, and so counts as global.
    """
    posterior, nothing = view.posterior, np.zeros(0, int)
    followed = message.regressors(posterior, len(view.transport) - 1) if view.transport else nothing
    found = sparsity_at(posterior, partial(_gradient, view), view.draws.x, (nothing, nothing), followed)
    others, variables = roles(posterior, nothing, followed)
    places = np.concatenate([nothing, *variables])
    is_sparse = found and len(found.places) == len(places) > found.colours.max() + 1
    return found if is_sparse or not 0 < len(places) <= _MOST_DENSE else Block(places, others)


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


def fit(view: View, found: Sparsity | Block, entry_cost: float) -> Transport:
    """The factor is that at the draws' mean. Each entry adds the share `entry_cost` to a step's time."""
    x, places, gradient = view.draws.x, found.places, partial(_gradient, view)
    sd, before = spread(x), Transport()
    if isinstance(found, Block):
        places, pattern, factor = dense.factor(gradient, places, sd, x.mean(0), entry_cost)
        factor_at: slopes.Factor = partial(dense.factor_at, gradient, places, pattern, sd)
    else:
        pattern = found.pattern

        def precision_at(x: np.ndarray) -> np.ndarray:
            return semidefinite(pattern, found.curvature(lambda x: gradient(x)[:, places], x, sd[places]))

        def factor_at(x: np.ndarray) -> np.ndarray:
            return factor_of(pattern, precision_at(x))

        precision = precision_at(x.mean(0))
        before, factor = _constraints(found, precision, view.posterior.d), factor_of(pattern, precision)
    x = before.inverse(x)
    mean = x.mean(0)
    layer = linearised(
        places,
        pattern,
        factor,
        mean[places],
        still(found.others, mean[found.others], view.posterior.is_log_odds[found.others], pattern),
    )
    if len(found.others):
        layer = slopes.measured(view, before, layer, x, factor_at, entry_cost)
    return before.then(layer)
