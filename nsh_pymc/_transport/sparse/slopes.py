"""How the effects' mean and factor change with the global parameters, by finite differences.

A regression on draws is only the last resort. Its noise, summed over thousands of effects, pins the
parameters to the range that the draws had already covered.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, minres, splu

from nsh_pymc._transport.proposal import View
from nsh_pymc._transport.regression import regress
from nsh_pymc._transport.sparse.linearised import Linearised
from nsh_pymc._transport.sparse.sparsity import NUDGE, spread
from nsh_pymc._transport.transport import Draws, Transport

type Factor = Callable[[np.ndarray], np.ndarray]
"""The entries of the factor at one point."""

_STEP = 0.5  # In sds of a feature: far above a factor's noise, and well within the draws.
_PROBES = 4  # Random vectors, whose many coordinates give a trace to about a fifth.
_LEAST_INFORMATION = 0.2  # A feature with less would slow its parameters by under a fifth.
_MOST_FEATURES = 16  # Each costs a measurement of the factor, and passes over the effects.
# A term of the shift is kept if its squared size is this at an sd, and so about 1 at two.
_LEAST_BEND, _MOST_BENDS = 0.05, 32
_TOLERANCE, _ITERATIONS = 1e-3, 20  # Of a Newton step. A mean can move by many of its own sds.
_UNEXPLAINED = 0.2  # A regression on a short pilot can explain half of what is only noise.
_SCALE_PRECISION = 0.1  # The prior's for an outer scale's slope, which the entries fix only up to a constant.
_OTHER_INFORMATION = 3.0  # What slows the parameters in any case, on the scale of a feature's information.
_SLOPE_COST = 0.25  # Of an entry's slope, over that of the entry.


class _Centre:
    """The white point of a layer at which all is at its mean, and the density around it."""

    def __init__(self, view: View, before: Transport, layer: Linearised, mean: np.ndarray) -> None:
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
    """From the `factors` at the centre, and a step from it along each feature.

    Scales on either side explain what they can of the entries' change, by least squares. They cost little,
    and stay true further out. The entries get slopes of their own for as many features as repay them.
    """
    n, pattern = len(layer.places), layer.pattern
    rows, columns = pattern.rows[n:].astype(int), pattern.columns[n:].astype(int)
    both = np.log(factors[1:, :n] / factors[0, :n]) / _STEP
    entries = factors[:, n:] * factors[:, columns] / layer.factor[columns]
    change, weights = (entries[1:] - entries[0]) * sd[rows] / _STEP, layer.factor[n:] * sd[rows]
    positions = np.tile(np.arange(len(rows)), 2), np.append(columns, rows)
    design = sparse.csc_array((np.append(weights, -weights), positions), shape=(len(rows), n))
    normal = (design.T @ design + _SCALE_PRECISION * sparse.eye_array(n)).tocsc()
    outer = splu(normal, "MMD_AT_PLUS_A", diag_pivot_thresh=0).solve(design.T @ change.T).T
    change -= outer @ design.T
    remaining = np.maximum.accumulate(np.append(np.vecdot(change, change), 0)[::-1])[::-1]
    time = 1 + entry_cost * len(rows) * (1 + _SLOPE_COST * np.arange(len(remaining)))
    count = np.argmin(time * (_OTHER_INFORMATION + remaining))
    return layer.following(outer=outer, inner=both - outer, entries=change[:count] / sd[rows])


def _with_bends(centre: _Centre, layer: Linearised, directions: np.ndarray) -> Linearised:
    """With terms of the shift for the products of features that matter, by second differences."""
    pairs = np.transpose(np.triu_indices(len(directions)))
    features = np.eye(len(directions))[pairs].sum(1)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    moves = features @ directions
    pulls = (centre.gradient(moves) + centre.gradient(-moves)) / 2 - centre.here
    pulls = np.linalg.solve(features[:, pairs].prod(2), pulls)
    sizes = np.nan_to_num(np.vecdot(pulls, pulls), posinf=0)
    if not len(kept := np.argsort(-sizes)[: min((sizes > _LEAST_BEND).sum(), _MOST_BENDS)]):
        return layer
    return layer.following(
        pairs=pairs[kept], shift=np.vstack([layer.slopes.shift, centre.newton(pulls[kept])])
    )


def _corrected(layer: Linearised, draws: Draws) -> Linearised:
    """With its shift regressed on the draws, if that explains most of its error.

    The mean is then too curved for its derivatives to describe. A Newton step from each draw estimates it.
    """
    slopes, white = layer.slopes, Transport([layer]).whiten(draws)
    terms, errors = slopes.terms(draws.x), (white.moving + white.gradient)[:, layer.places]
    change = regress(terms, errors)[1]
    is_explained = (errors - terms @ change).var(0).sum() < _UNEXPLAINED * errors.var(0).sum()
    return layer.following(shift=slopes.shift + change) if is_explained else layer


def measured(
    view: View, before: Transport, layer: Linearised, draws: Draws, factor_at: Factor, entry_cost: float
) -> Linearised:
    """A layer with its slopes. It comes after the view's and those `before` it, in which the `draws` are."""
    x = draws.x
    u, mean = x[:, layer.slopes.others], x.mean(0)
    centre, nudges = _Centre(view, before, layer, mean), NUDGE * spread(u)
    layer = layer.following(
        shift=centre.newton((centre.gradient(np.diag(nudges)) - centre.here) / nudges[:, None])
    )
    directions, information = _features(_Centre(view, before, layer, mean), u, view.posterior.rng)
    loadings = np.linalg.pinv(directions / spread(u)).T / spread(u)
    layer, directions = layer.following(loadings=loadings[:_MOST_FEATURES]), directions[:_MOST_FEATURES]
    if len(moves := _STEP * directions[information[:_MOST_FEATURES] > _LEAST_INFORMATION]):
        points = before.then(layer).forward(centre.points(np.pad(moves, [(1, 0), (0, 0)])))
        if np.isfinite(factors := np.array([*map(factor_at, points)])).all():
            layer = _with_scales(layer, factors, spread(x[:, layer.places]), entry_cost)
    return _corrected(_with_bends(_Centre(view, before, layer, mean), layer, directions), draws)
