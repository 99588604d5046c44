"""The ways to standardise a model's effects, and their cost at equal work.

The cheapest form gives each level of the hierarchy a layer of its own, and leaves what couples the effects to
the affine fit. The others take that out with a sparse factor: a linearised one after the levels, or a joint
one in place of the first.
"""

from typing import NamedTuple, cast

import numpy as np

from nsh_pymc._transport.affine import Affine, identity
from nsh_pymc._transport.affine_fit import BASIS_WORK, HELD_OUT, STEP_WORK, WIDENING, from_gradients
from nsh_pymc._transport.conditional import Conditional
from nsh_pymc._transport.effects import Prior
from nsh_pymc._transport.layer import Layer
from nsh_pymc._transport.proposal import Evaluable, View
from nsh_pymc._transport.sparse import joint_fit, linearised_fit
from nsh_pymc._transport.sparse.dense import Block
from nsh_pymc._transport.sparse.joint import Joint
from nsh_pymc._transport.sparse.linearised import Linearised
from nsh_pymc._transport.sparse.sparsity import Sparsity
from nsh_pymc._transport.transport import Draws, Transport

# The time that a layer adds to an evaluation, in numbers of data read: for an effect of a diagonal, a
# tridiagonal, a linearised and a joint layer, and for an entry of a factor in one pass.
_DIAGONAL_WORK, _TRIDIAGONAL_WORK, _LINEARISED_WORK, _JOINT_WORK, _ENTRY_WORK = 30, 80, 40, 120, 2.0
_CLIMB_WORK = 5.0  # A search may take this many times the work of a step, for which it needs far fewer.
_WORTH_CLIMBING = 5e3  # The work of a step below which a whole search takes less time than a pattern.
# Warm-up measures and factors a dense block about this many times, for the sake of this many draws.
_MEASUREMENTS, _DRAWS = 12, 4000
_FACTOR_WORK = 0.1  # Of a dense factorisation, over its order cubed.


def is_structural(layer: Layer) -> bool:
    return isinstance(layer, Conditional | Joint | Linearised)


def effects(layer: Layer) -> np.ndarray:
    """The coordinates that a level's layer, or a joint one, standardises."""
    return layer.places if isinstance(layer, Joint) else cast(Conditional, layer).prior.coordinates


def is_sparse(transport: Transport) -> bool:
    return any(isinstance(layer, Joint | Linearised) for layer in transport)


def has_unread_effects(transport: Transport) -> bool:
    """Whether a joint layer follows effects whose prior the graph did not show."""
    return any(
        isinstance(layer, Joint) and len(layer.places) > len(layer.prior.offset) for layer in transport
    )


def _level_work(prior: Prior) -> float:
    return (_DIAGONAL_WORK if prior.whitening.shape[1] == 1 else _TRIDIAGONAL_WORK) * prior.offset.size


def _joint_work(found: Sparsity | Joint) -> float:
    """The factor and its derivative take three times its updates, and six other passes read its entries."""
    passes = 3 * found.pattern.updates + 6 * found.pattern.rows.size
    return _JOINT_WORK * len(found.places) + _ENTRY_WORK * passes


def _linearised_work(effects: int, entries: int) -> float:
    return _LINEARISED_WORK * effects + 2 * _ENTRY_WORK * entries


def _layer_work(layer: Layer) -> float:
    match layer:
        case Affine():
            return BASIS_WORK * layer.basis.size
        case Linearised():
            slopes = sum(own.size for own in layer.slopes)
            return _linearised_work(len(layer.places), layer.factor.size) + 2 * BASIS_WORK * slopes
        case Joint():
            return (
                _joint_work(layer)
                + BASIS_WORK * layer.terms.slopes.size
                + _ENTRY_WORK * (layer.products.targets.size + 2 * layer.products.left.size)
            )
        case Conditional():
            return _level_work(layer.prior) + BASIS_WORK * layer.message.slopes.size
    return 0.0


def work(posterior: Evaluable, transport: Transport) -> float:
    """Of one leapfrog step, in numbers of data read."""
    return posterior.work + STEP_WORK * posterior.d + sum(map(_layer_work, transport))


class Cost(NamedTuple):
    """The `work` of a step, and the `steps` that an independent draw needs."""

    work: float
    steps: float

    @property
    def total(self) -> float:
        return self.work * self.steps


def cost(view: View) -> Cost:
    """With an affine fit to most of the draws, by the Fisher divergence that it leaves in the rest.

    The whole divergence shortens the steps, and the worst coordinate's lengthens the path. The formula is
    empirical. It errs against a poor fit, whose short pilot hides how slowly its hyperparameters move.
    """
    posterior, transport, draws = view
    split = int(len(draws.x) * (1 - HELD_OUT))
    if not np.isfinite(draws.x.sum() + draws.gradient.sum()):
        return Cost(np.inf, np.inf)
    own, fit, step = draws.rows(slice(split)), identity(posterior.d), int(work(posterior, transport))
    fit = from_gradients(own.moving, own.gradient, fit, "auto", step, WIDENING)
    if 0 < 2 * len(fit.stretch) <= posterior.d:  # Its directions have spoilt its scales, which it now mends.
        fit = from_gradients(own.moving, own.gradient, fit, "auto", step, WIDENING)
    white = Transport([fit]).whiten(draws.rows(slice(split, None)))
    z, gradient = white.moving - white.moving.mean(0), white.gradient - white.gradient.mean(0)
    divergences = np.mean((z + gradient) ** 2, axis=0)
    steps = (1 + np.cbrt(divergences.sum()) * (1 + divergences.max())) ** 1.5
    return Cost(work(posterior, transport.then(fit)), np.nan_to_num(steps, nan=np.inf))


def _through(view: View, layers: Transport) -> View:
    return View(view.posterior, Transport(view.transport + layers), layers.whiten(view.draws))


def jointly(posterior: Evaluable, draws: Draws, most_work: float = np.inf) -> View | None:
    """With the joint layer alone, if the model has effects for it and a step would take no more work."""
    if Joint not in posterior.sparsities:
        posterior.sparsities[Joint] = joint_fit.sparsity(posterior, draws.x)
    if (
        not (found := posterior.sparsities[Joint])
        or work(posterior, Transport()) + _joint_work(found) > most_work
    ):
        return None
    return _through(
        View(posterior, Transport(), draws), Transport([joint_fit.fit(posterior, draws.x, found)])
    )


def for_climbing(posterior: Evaluable, x: np.ndarray) -> Sparsity | None:
    """The pattern at a point (1, width), if the joint layer would serve a search for modes better.

    It must couple more than the first level does, at little more work. And it may hold no other effects,
    since what one point shows of an unknown prior does not hold far off.
    """
    if not (posterior.may_be_sparse and posterior.levels):
        return None
    prior = posterior.levels[0].prior
    step = work(posterior, Transport()) + _level_work(prior)
    if step > _WORTH_CLIMBING and "climb" not in posterior.sparsities:
        found = joint_fit.sparsity(posterior, x)
        couples = (
            found
            and len(found.places) == len(prior.lags)
            and found.pattern.rows.size > (prior.lags + 1).sum()
        )
        posterior.sparsities["climb"] = (
            found if found and couples and _joint_work(found) < _CLIMB_WORK * step else None
        )
    return posterior.sparsities.get("climb")


def linearised(view: View, most_work: float = np.inf) -> View | None:
    """With the linearised layer after those of the view, if a draw could take no more work."""
    posterior, key = view.posterior, (Linearised, *map(type, view.transport))
    if key not in posterior.sparsities:
        posterior.sparsities[key] = linearised_fit.structure(view)
    if not (found := posterior.sparsities[key]):
        return None
    step, n = work(posterior, view.transport), len(found.places)
    if isinstance(found, Block):
        least = _linearised_work(n, n) + _MEASUREMENTS * (n * step + _FACTOR_WORK * n**3) / _DRAWS
    else:
        least = _linearised_work(n, found.pattern.rows.size)
    if step + least > most_work:
        return None
    entry_cost = _linearised_work(0, 1) / (step + _linearised_work(n, 0))
    return _through(view, linearised_fit.fit(view, found, entry_cost))
