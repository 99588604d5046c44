"""Fitting the Gaussian message that the rest of a model sends to one level of effects."""

from collections.abc import Iterator, Sequence

import numpy as np

from nsh_pymc._transport.conditional import Conditional, Message, new_work
from nsh_pymc._transport.effects import ONE, ZERO, Group, Level, Prior
from nsh_pymc._transport.layer import Layer
from nsh_pymc._transport.proposal import Evaluable, Proposal, View
from nsh_pymc._transport.regression import regress
from nsh_pymc._transport.sparse.joint import Joint, Terms, joint
from nsh_pymc._transport.sparse.pattern import pattern_of
from nsh_pymc._transport.transport import Draws, Transport, apply
from nsh_pymc._transport.tridiagonal import Tridiagonal

_MOST_OTHERS = 24  # Each costs two passes over the effects in every evaluation.
_CURVATURE_DRAWS = 64  # They give a mean curvature to about a tenth, which is all that matters.
_NUDGE = 1e-2  # The span of finite differences, in sds of the draws,
_LEAST_NUDGE = 1e-5  # or this much where they are all one point.
_ROUNDING = 1e-6  # A message this much weaker than its prior is rounding error, in single precision too.


def _layer(number: int, prior: Prior, message: Message) -> Conditional | Joint:
    """Bands that are wider than the two quick layers take are one case of a sparse pattern."""
    n, width = prior.whitening.shape
    if width <= 2:
        return (Conditional, Tridiagonal)[width - 1](number, prior, message, new_work(prior, message))
    row, lag = np.nonzero(np.arange(width) <= prior.lags[:, None])
    pattern = pattern_of(n, row[lag > 0], (row - lag)[lag > 0])
    row, lag = pattern.rows.astype(int), (pattern.rows - pattern.columns).astype(int)
    growth, group = np.unique(message.growth, axis=0, return_inverse=True)
    is_own = np.arange(len(growth))[:, None] == np.repeat(group.ravel(), np.diff(message.bounds))
    constant = np.hstack([is_own[:, row] * message.precision[row, lag], is_own * message.natural])
    parts = map(np.ascontiguousarray, (growth, constant, is_own[:, None] * message.slopes))
    return joint(number, prior, prior.coordinates, pattern, Terms(message.others, message.centre, *parts))


def rebound(layer: Layer, levels: Sequence[Level]) -> Layer:
    """A layer that reads the prior of one of these levels, in place of that of an earlier posterior."""
    if isinstance(layer, Conditional):
        return _layer(layer.level, levels[layer.level].prior, layer.message)
    return layer._replace(prior=levels[layer.level].prior) if isinstance(layer, Joint) and levels else layer


def _no_message(level: Level) -> Message:
    """No message, with which the layer is the non-centred form."""
    rows, groups = len(level.prior.offset), len(level.groups)
    return Message(
        precision=np.zeros(level.prior.whitening.shape),
        natural=np.zeros(rows),
        others=np.zeros(0, int),
        centre=np.zeros(0),
        slopes=np.zeros((0, rows)),
        bounds=np.array([0, *(group.rows.stop for group in level.groups)]),
        growth=np.zeros((groups, 0)),
    )


def centred(number: int, level: Level) -> Layer:
    """The layer whose white coordinates are the effects themselves."""
    unit = np.full_like(level.prior.whitening, ZERO)
    unit[:, 0] = ONE
    prior = level.prior._replace(whitening=unit, offset=np.full_like(level.prior.offset, ZERO))
    return _layer(number, prior, _no_message(level))


def _slots(prior: Prior, x: np.ndarray) -> np.ndarray:
    arguments = np.hstack([x[:, prior.parents], np.zeros((len(x), prior.slots))])
    return apply(prior.function, arguments, arguments.shape[1])[0][:, prior.parents.size :]


def _message_gradient(level: Level, draws: Draws, slots: np.ndarray) -> np.ndarray:
    """The gradient in the effects (draw, row), less their prior's."""
    prior = level.prior
    effects, gradient = draws.x[:, prior.coordinates], draws.gradient[:, prior.coordinates]
    bands, rows = [slots[:, column] for column in prior.whitening.T], len(prior.offset)
    noise = -slots[:, prior.offset]
    for lag, band in enumerate(bands):
        noise[:, lag:] += band[:, lag:] * effects[:, : rows - lag]
    score = np.hstack([group.score(noise[:, group.rows], slots[:, group.shape]) for group in level.groups])
    for lag, band in enumerate(bands):
        gradient[:, : rows - lag] -= (band * score)[:, lag:]
    return gradient


def gradient_beyond(level: Level, draws: Draws) -> np.ndarray:
    """The gradient at centred draws (draw, coordinate), less that of the level's prior in its effects."""
    gradient = draws.gradient.copy()
    if level.groups:
        gradient[:, level.prior.coordinates] = _message_gradient(level, draws, _slots(level.prior, draws.x))
    return gradient


def _curvature(
    view: View, centring: Transport, level: Level, group: Group, draws: Draws, slots: np.ndarray
) -> np.ndarray:
    """Minus the message's Hessian (draw, block, row, column), or NaN where it cannot be measured.

    One gradient serves a column of every block. Random signs average away what the blocks do to each other
    (Hutchinson 1990).
    """
    places, count, size = level.prior.coordinates[group.rows], len(draws.x), group.block
    spread = draws.x[:, places].std(0)
    nudges = np.where(np.ptp(draws.x[:, places], axis=0) > 0, _NUDGE * spread, _LEAST_NUDGE)
    before, columns = _message_gradient(level, draws, slots)[:, group.rows], []
    for column in range(size):
        steps = nudges[column::size] * view.posterior.rng.choice([-1.0, 1.0], (count, len(places) // size))
        nudged = draws.x.copy()
        nudged[:, places[column::size]] += steps
        after = _message_gradient(level, view.posterior.evaluate(centring, nudged), slots)[:, group.rows]
        columns.append((before - after).reshape(count, -1, size) / steps[..., None])
    curvature = np.stack(columns, axis=-1)
    floor = _ROUNDING * slots[:, level.prior.whitening[group.rows, 0]].reshape(count, -1, size) ** 2
    is_measured = (np.abs(np.einsum("...ii->...i", curvature)) > floor).any(-1)
    return np.where(is_measured[..., None, None] & np.isfinite(curvature), curvature, np.nan)


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the first axis, of what is not NaN; 0 if all are."""
    return np.nansum(values, 0) / np.maximum((~np.isnan(values)).sum(0), 1)


def regressors(posterior: Evaluable, number: int) -> np.ndarray:
    """The coordinates on which the message to a level may depend: those of the smallest variables."""
    effects = np.concatenate([below.prior.coordinates for below in posterior.levels[: number + 1]])
    rest = posterior.smallest_first[~np.isin(posterior.smallest_first, effects)]
    owners = posterior.owners[rest]
    return rest[:_MOST_OTHERS][~np.isin(owners[:_MOST_OTHERS], owners[_MOST_OTHERS:])]


def fit(view: View, number: int) -> Conditional | Joint:
    """The message's precision is its mean curvature, and its natural mean is regressed on other coordinates.

    Any points will do for draws. At copies of one point, the result is Laplace's approximation there.
    """
    posterior, level = view.posterior, view.posterior.levels[number]
    prior, centring = level.prior, Transport([centred(number, level)])
    others = regressors(posterior, number)
    draws, centring = centring.whiten(view.draws), view.transport.then(centring[0])
    some = slice(None, None, -(-len(draws.x) // _CURVATURE_DRAWS))
    if not posterior.has_gradient:
        draws, some = posterior.evaluate(centring, draws.x[some]), slice(None)
    slots, centre = _slots(prior, draws.x), draws.x[:, others].mean(0)
    u = draws.x[:, others] - centre

    message = _no_message(level)._replace(others=others, centre=centre)
    gradient = _message_gradient(level, draws, slots)
    natural = np.where(np.abs(gradient) > _ROUNDING * np.abs(slots[:, prior.whitening[:, 0]]), gradient, 0)
    growth = np.zeros((len(level.groups), len(others)))
    for g, group in enumerate(level.groups):
        curvature = _curvature(view, centring, level, group, draws.rows(some), slots[some])
        diagonals = np.einsum("...ii->...i", curvature).reshape(len(curvature), -1)
        strength = _mean((diagonals / np.abs(_mean(diagonals))).T)
        if (strength > 0).all():
            growth[g] = regress(u[some], np.log(strength)[:, None])[1][:, 0]
        gain = np.exp(u @ growth[g])
        blocks = _mean(curvature / gain[some, None, None, None])
        values, vectors = np.linalg.eigh(blocks + blocks.mT)
        blocks = vectors * np.maximum(values[:, None] / 2, 0) @ vectors.mT
        for row, column in zip(*np.tril_indices(group.block), strict=True):
            message.precision[group.rows][row :: group.block, row - column] = blocks[:, row, column]
        values = draws.x[:, prior.coordinates[group.rows]].reshape(len(u), -1, group.block)
        pulls = np.einsum("bij,nbj->nbi", blocks, values).reshape(len(u), -1)
        natural[:, group.rows] = natural[:, group.rows] / gain[:, None] + pulls
    intercepts, slopes = map(np.ascontiguousarray, regress(u, natural))
    return _layer(number, prior, message._replace(natural=intercepts, slopes=slopes, growth=growth))


def propose(view: View) -> Iterator[Proposal]:
    """The next level of the hierarchy, whose message comes through those already standardised."""
    if (number := len(view.transport)) < len(view.posterior.levels):
        yield Proposal((fit(view, number),), parameters=0)
