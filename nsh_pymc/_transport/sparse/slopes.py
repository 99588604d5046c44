"""How the effects' mean and factor change with the global parameters, by finite differences.

A regression on draws would not do. Its noise, summed over thousands of effects, pins the
parameters to the range that the draws had already covered.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement as multisets

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, minres, splu

from nsh_pymc._transport.proposal import View
from nsh_pymc._transport.sparse.linearised import Linearised, features
from nsh_pymc._transport.sparse.sparsity import NUDGE, spread
from nsh_pymc._transport.transport import Transport

type Factor = Callable[[np.ndarray], np.ndarray]
"""The entries of the factor at one point."""

_STEP = 0.25  # In sds of a feature: far above a factor's noise, and well within the draws.
_PROBES = 4  # Random vectors, whose many coordinates give a trace to about a fifth.
_LEAST_INFORMATION = 0.2  # A feature with less would slow its parameters by under a fifth.
_MOST_FEATURES = 16  # Each costs a measurement of the factor, and passes over the effects.
_CURVED = 5, 3  # The first features, in which the shift is quadratic and cubic. That makes thirty terms.
# A curve is fitted along so many lines through the centre, at this many sds on either side and at half that.
_LINES_A_TERM, _RADIUS = 1.5, 3.0
_LEAST_CURVE = (
    0.1  # The mean square of a term at those points, in sds of the effects, that repays its passes.
)
_ASCENTS, _LEAST_CURVATURE = (
    12,
    0.02,
)  # White coordinates need few steps, and no step need be fifty times its gradient.
_CONVERGED = 0.1  # The squared gradient at which a mode is near, even where the white density is flat.
_TOLERANCE, _ITERATIONS = 1e-3, 20  # Of a Newton step. A mean can move by many of its own sds.
_SCALE_PRECISION = 0.1  # The prior's for an outer scale's slope, which the entries fix only up to a constant.
_OTHER_INFORMATION = 3.0  # What slows the parameters in any case, on the scale of a feature's information.
_SLOPE_COST = 0.25  # Of an entry's slope, over that of the entry.


class _Centre:
    """The white point of a layer at which all is at its mean, and the density around it."""

    def __init__(self, view: View, before: Transport, mean: np.ndarray, layer: Linearised) -> None:
        self._posterior, self._transport = view.posterior, Transport(view.transport + before).then(layer)
        self._places, self._others, self._mean = layer.places, layer.slopes.others, mean
        self.here = self.gradient(np.zeros((1, len(self._others))))

    def points(self, moves: np.ndarray, effects: np.ndarray | float = 0.0) -> np.ndarray:
        """With the global parameters moved by each row, and with these white effects."""
        z = np.tile(self._mean, (len(moves), 1))
        z[:, self._others] += moves
        z[:, self._places] = effects
        return z

    def gradient(self, moves: np.ndarray, effects: np.ndarray | float = 0.0) -> np.ndarray:
        """In the white effects, at such points."""
        return self._posterior.evaluate(self._transport, self.points(moves, effects)).gradient[
            :, self._places
        ]

    def modes(self, moves: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        """The white effects at which the gradient is again as at the centre, by conjugate gradients.

        Each direction is made conjugate to the last by the Hessian itself (Daniel 1967).
        """
        effects, rows = guesses.copy(), np.arange(len(moves))
        units, falls = np.zeros((2, *effects.shape))
        for _ in range(_ASCENTS):
            pulls = self.gradient(moves[rows], effects[rows]) - self.here
            units = pulls - units * np.vecdot(pulls, falls)[:, None]
            units /= np.linalg.norm(units, axis=1, keepdims=True) + np.finfo(float).tiny
            falls = (pulls + self.here - self.gradient(moves[rows], effects[rows] + NUDGE * units)) / NUDGE
            curvatures = np.maximum(np.vecdot(falls, units), _LEAST_CURVATURE)[:, None]
            effects[rows] += units * np.vecdot(pulls, units)[:, None] / curvatures
            if not (is_far := np.vecdot(pulls, pulls) > _CONVERGED).any():
                break
            rows, units, falls = rows[is_far], units[is_far], (falls / curvatures)[is_far]
        return effects

    def newton(self, pulls: np.ndarray) -> np.ndarray:
        """The steps of the white effects that balance these changes in their gradient, by MINRES (Paige and
        Saunders 1975). The factor is close enough to theirs that it takes few iterations.
        """
        pulls, still = np.nan_to_num(pulls, posinf=0, neginf=0), np.zeros((len(pulls), len(self._others)))
        sizes = np.linalg.norm(pulls, axis=1, keepdims=True) + np.finfo(float).tiny

        def times(steps: np.ndarray) -> np.ndarray:
            return (self.here - self.gradient(still, NUDGE * steps.reshape(pulls.shape))).ravel() / NUDGE

        precision = LinearOperator((pulls.size,) * 2, times, dtype=float)
        steps = minres(precision, (pulls / sizes).ravel(), rtol=_TOLERANCE, maxiter=_ITERATIONS)[0]
        return np.nan_to_num(steps.reshape(pulls.shape) * sizes)


def _features(centre: _Centre, u: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Directions of the global parameters `u`, each an sd long, by falling information; and that information.

    Let the white precision be I + tE. The effects then hold the information tr(E²)/2 about t, and a chain
    needs about one more draw for each unit of that. It is estimated with random vectors (Hutchinson 1990).
    """
    sd = spread(u)
    _, singular, axes = np.linalg.svd((u - u.mean(0)) / sd / np.sqrt(len(u)), full_matrices=False)
    directions = singular[:, None] * axes * sd
    moves = _STEP * np.pad(directions, [(1, 0), (0, 0)])
    probes, unnudged = rng.choice([-1.0, 1.0], (_PROBES, centre.here.size)), centre.gradient(moves)
    products = np.hstack([unnudged - centre.gradient(moves, NUDGE * probe) for probe in probes]) / NUDGE
    changes = np.nan_to_num(products[1:] - products[0], posinf=0, neginf=0) / _STEP
    information, vectors = np.linalg.eigh(changes @ changes.T / (2 * _PROBES))
    return vectors.T[::-1] @ directions, information[::-1]


def _with_scales(layer: Linearised, factors: np.ndarray, sd: np.ndarray, entry_cost: float) -> Linearised:
    """From the `factors` a step from the centre along each feature.

    Scales on either side explain what they can of the entries' change, by least squares. They cost little,
    and stay true further out. The entries get slopes of their own for as many features as repay them.
    """
    n, pattern = len(layer.places), layer.pattern
    rows, columns = pattern.rows[n:].astype(int), pattern.columns[n:].astype(int)
    both = np.log(factors[:, :n] / layer.factor[:n]) / _STEP
    change = (
        (factors[:, n:] * factors[:, columns] / layer.factor[columns] - layer.factor[n:]) * sd[rows] / _STEP
    )
    weights = layer.factor[n:] * sd[rows]
    positions = np.tile(np.arange(len(rows)), 2), np.append(columns, rows)
    design = sparse.csc_array((np.append(weights, -weights), positions), shape=(len(rows), n))
    normal = (design.T @ design + _SCALE_PRECISION * sparse.eye_array(n)).tocsc()
    outer = splu(normal, "MMD_AT_PLUS_A", diag_pivot_thresh=0).solve(design.T @ change.T).T
    change -= outer @ design.T
    remaining = np.maximum.accumulate(np.append(np.vecdot(change, change), 0)[::-1])[::-1]
    time = 1 + entry_cost * len(rows) * (1 + _SLOPE_COST * np.arange(len(remaining)))
    count = np.argmin(time * (_OTHER_INFORMATION + remaining))
    return layer.following(outer=outer, inner=both - outer, entries=change[:count] / sd[rows])


def _monomials(count: int) -> np.ndarray:
    """Those of the first features that a shift may have."""
    degrees = enumerate((_CURVED[0], *_CURVED), 1)
    return np.array(
        [
            own + (-1,) * (3 - len(own))
            for degree, most in degrees
            for own in multisets(range(min(count, most)), degree)
        ]
    )


def _with_curves(
    centre: _Centre, layer: Linearised, directions: np.ndarray, rng: np.random.Generator
) -> Linearised:
    """With a polynomial in the shift, which keeps the effects at their conditional mode far from the centre.

    The tails depend on this, since a mode that has moved by some sds is a narrow, curved ridge.
    """
    monomials, directions = _monomials(len(directions)), directions[: _CURVED[0]]
    design = rng.standard_normal((int(_LINES_A_TERM * len(monomials)), len(directions)))
    design *= _RADIUS / np.linalg.norm(design, axis=1, keepdims=True)
    moves = np.vstack([design, -design]) @ directions
    halfway = centre.modes(moves / 2, np.zeros((len(moves), len(layer.places))))
    modes = np.vstack([halfway, centre.modes(moves, 4 * np.nan_to_num(halfway))])  # They move as the square.
    terms = features(layer.slopes, centre.points(np.vstack([moves / 2, moves])))[:, monomials].prod(2)
    is_found = np.isfinite(modes).all(1)
    terms, modes = terms[is_found], modes[is_found]
    curves = np.linalg.lstsq(terms, modes)[0]
    is_kept = np.vecdot(curves, curves) * np.sum(terms**2, axis=0) > _LEAST_CURVE * len(terms)
    if not is_kept.any():
        return layer
    curves = np.linalg.lstsq(terms[:, is_kept], modes)[0]
    return layer.following(monomials=monomials[is_kept], shift=np.vstack([layer.slopes.shift, curves]))


def measured(
    view: View, before: Transport, layer: Linearised, x: np.ndarray, factor_at: Factor, entry_cost: float
) -> Linearised:
    """A layer with its slopes. It follows the view's and those `before` it, in which the draws are `x`."""
    u, mean = x[:, layer.slopes.others], x.mean(0)
    around = partial(_Centre, view, before, mean)
    centre, nudges = around(layer), NUDGE * spread(u)
    layer = layer.following(
        shift=centre.newton((centre.gradient(np.diag(nudges)) - centre.here) / nudges[:, None])
    )
    directions, information = _features(around(layer), u, view.posterior.rng)
    loadings = np.linalg.pinv(directions / spread(u)).T / spread(u)
    layer, directions = layer.following(loadings=loadings[:_MOST_FEATURES]), directions[:_MOST_FEATURES]
    if len(moves := _STEP * directions[information[:_MOST_FEATURES] > _LEAST_INFORMATION]):
        points = before.then(layer).forward(centre.points(moves))
        if np.isfinite(factors := np.array([*map(factor_at, points)])).all():
            layer = _with_scales(layer, factors, spread(x[:, layer.places]), entry_cost)
    return _with_curves(around(layer), layer, directions, view.posterior.rng)
