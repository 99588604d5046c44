"""Fitting the joint layer: what the density says of the effects, beyond the priors that its graph shows.

That is a sum of terms which grow with different parameters, such as a likelihood with its noise, and a
`Potential` with its step size. Sending a scale far off makes its term vanish, and so tells them apart.
"""

from functools import partial

import numpy as np

from nsh_pymc._transport import message
from nsh_pymc._transport.effects import NO_LEVEL, Level
from nsh_pymc._transport.proposal import Evaluable
from nsh_pymc._transport.regression import regress
from nsh_pymc._transport.sparse.cholesky import semidefinite
from nsh_pymc._transport.sparse.joint import Joint, Terms, joint
from nsh_pymc._transport.sparse.sparsity import NUDGE, Gradient, Sparsity, evenly, sparsity_at, spread
from nsh_pymc._transport.transport import Transport

_FAR = 15.0  # A shift of a log scale that leaves under a millionth of its term.
_SETTLED = 0.1  # What remains must change by less than this share when the scale goes as far again,
_LEAST_TERM = 1e-3  # and the term must have held this share of the curvature.
_MOST_SCALES = 3  # Each term costs passes over all the entries in every evaluation.
_MEAN_DRAWS = 128  # They give a natural mean to a tenth of its noise, and determine slopes in 60 parameters.


def _level(posterior: Evaluable) -> Level:
    return posterior.levels[0] if posterior.levels else NO_LEVEL


def _centring(posterior: Evaluable) -> Transport:
    return Transport(message.centred(0, level) for level in posterior.levels[:1])


def _gradient(posterior: Evaluable, centring: Transport, x: np.ndarray) -> np.ndarray:
    return message.gradient_beyond(_level(posterior), posterior.evaluate(centring, x))


def sparsity(posterior: Evaluable, x: np.ndarray) -> Sparsity | None:
    """Of the effects in their centred form, which must include the first level and none of its parents."""
    prior, centring = _level(posterior).prior, _centring(posterior)
    row, lag = np.nonzero(np.arange(prior.whitening.shape[1]) <= prior.lags[:, None])
    barred = np.concatenate([prior.parents, *(level.prior.coordinates for level in posterior.levels[1:])])
    known = prior.coordinates[row], prior.coordinates[row - lag]
    return sparsity_at(posterior, partial(_gradient, posterior, centring), centring.inverse(x), known, barred)


def _strength(gradient: Gradient, x: np.ndarray, places: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The curvature (..., row) along one step of the effects."""
    nudged = x.copy()
    nudged[:, places] += step
    return (gradient(x) - gradient(nudged)) @ step


def _vanishing(
    gradient: Gradient, x: np.ndarray, scales: np.ndarray, places: np.ndarray, step: np.ndarray
) -> np.ndarray:
    """Shifts (term, width) of the point `x`, the last of them none. Each leaves one more term standing."""
    shifts = np.zeros((1, len(x)))
    trials = np.zeros((2 * len(scales), len(x)))
    trials[np.arange(len(trials)), np.tile(scales, 2)] = np.repeat([_FAR, -_FAR], len(scales))
    while len(trials) and len(shifts) <= _MOST_SCALES:
        rows = x + shifts[0] + np.vstack([np.zeros(len(x)), trials, 2 * trials])
        strengths = _strength(gradient, rows, places, step)
        (far, farther), whole = strengths[1:].reshape(2, -1), strengths[0]
        is_term = (np.abs(far - farther) < _SETTLED * farther) & (far < (1 - _LEAST_TERM) * whole)
        if not is_term.any():
            break
        shifts = np.vstack([shifts[0] + trials[np.argmin(np.where(is_term, far, np.inf))], shifts])
    return shifts


def _split(gradient: Gradient, shifts: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Each term's part (term, row, effect) of the gradient."""
    return np.diff([gradient(x + shift) for shift in shifts], axis=0, prepend=0)


def fit(posterior: Evaluable, points: np.ndarray, found: Sparsity) -> Joint:
    """Each term's gain is regressed on the global parameters, and so is its natural mean at a gain of 1.

    Any `points` of the model will do. If they share their effects, the result is Laplace's
    approximation there. A term that is not Gaussian then gets no gain, since its curvature would also change
    as the effects followed the parameters.
    """
    level, centring, places = _level(posterior), _centring(posterior), found.places
    x = centring.inverse(evenly(points, _MEAN_DRAWS))
    if is_one_point := not np.ptp(points[:, places], axis=0).any():
        x[:, places] = x[0, places]
    sd = spread(x[:, places])
    step = NUDGE * sd * posterior.rng.choice([-1.0, 1.0], len(places))

    def whole(x: np.ndarray) -> np.ndarray:
        return _gradient(posterior, centring, x)[:, places]

    scales = np.setdiff1d(found.others, level.prior.parents)
    gradient = partial(_split, whole, _vanishing(whole, x[0], scales, places, step))
    centre = x[:, found.others].mean(0)
    u, strengths = x[:, found.others] - centre, _strength(gradient, x, places, step)
    has_gain = (strengths > 0).all(1)
    if is_one_point:  # Only a Gaussian term has the same curvature over a whole unit.
        wide = _strength(gradient, x[:1], places, step / NUDGE)[:, 0] * NUDGE**2
        has_gain &= np.isclose(wide, strengths[:, 0], rtol=NUDGE, atol=0)
    growth = regress(u, np.log(np.where(has_gain[:, None], strengths, 1)).T)[1].T
    gains = np.exp(growth @ u.T)
    some = evenly(np.arange(len(x)), 1 if is_one_point else found.affordable)
    curvatures = np.mean([found.curvature(gradient, x[i], sd) / gains[:, i, None] for i in some], axis=0)

    constants, slopes = [], []
    for curvature, own, gain in zip(curvatures, gradient(x), gains, strict=True):
        precision = semidefinite(found.pattern, curvature)
        natural, slope = regress(u, own / gain[:, None] + x[:, places] @ found.pattern.symmetric(precision))
        constants.append(np.append(precision, natural))
        slopes.append(slope)
    terms = Terms(found.others, centre, *map(np.ascontiguousarray, (growth, constants, slopes)))
    return joint(0, level.prior, places, found.pattern, terms)
