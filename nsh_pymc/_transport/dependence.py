"""A fitted dependence on one other coordinate, for curved ridges and for funnels that no graph shows."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nsh_pymc._native.jit import compiled, kernel
from nsh_pymc._transport.proposal import AUTOCORRELATION, Proposal, View
from nsh_pymc._transport.transport import Draws

_BENDS = (-2.0, -1.0, 0.0, 1.0, 2.0)  # In sds of the driver.
_TERMS = 3 + len(_BENDS)
_SQUARE = 2  # The place of t², which scales leave out: they would overflow beyond the draws.
_SMOOTHNESS = 1.0  # The prior precision of a bend's coefficient, in units of a draw's.
_SHIFT_SIZES = (1, 2, _TERMS)  # A constant, a line, or a curve.
_TERM_EVIDENCE = 2.0  # The chi-square that each term of a shift must save, as in Akaike's criterion.
_ROUNDS = 5  # Of Fisher scoring, which starts close.
_TRIED = 2  # The drivers that are fitted in full, after screening.
_PAIRS = 2**15  # The most pairs of coordinates that are screened.
_EVIDENCE = 10.0  # The chi-square that a pair must show, beside that for the choice among pairs.
_STEADY = 1.0  # The most variance of log |residual / g|: 0 for a Gaussian, and 2.5 if they are unrelated.
_OUTLIER = 16.0  # The most that one squared residual counts for in a round.


@kernel
def _fill_terms(t: float, terms: np.ndarray, derivatives: np.ndarray) -> None:
    """1, t, t², and multiquadrics (Hardy 1971), which bend the line and are straight far away."""
    terms[0], terms[1], terms[2] = 1.0, t, t * t
    derivatives[0], derivatives[1], derivatives[2] = 0.0, 1.0, 2 * t
    for k in range(len(_BENDS)):
        terms[3 + k] = np.sqrt(1 + (t - _BENDS[k]) ** 2)
        derivatives[3 + k] = (t - _BENDS[k]) / terms[3 + k]


@kernel
def _combine(coefficients: np.ndarray, j: int, terms: np.ndarray) -> float:
    total = 0.0
    for k in range(_TERMS):
        total += coefficients[j, k] * terms[k]
    return total


class Dependence(NamedTuple):
    """``x = m(t) + exp(s(t)) z`` for the coordinates `followers`, where t is the standardised `driver`.

    It is a coupling layer (Dinh, Sohl-Dickstein and Bengio 2017) that is linear in its coefficients, `shift`
    and `log_scale`, each (follower, term).
    """

    driver: int
    centre: float
    spread: float
    followers: np.ndarray
    shift: np.ndarray
    log_scale: np.ndarray
    scratch: np.ndarray

    @compiled
    def forward(self, z: np.ndarray, x: np.ndarray) -> float:
        terms, scales, total = self.scratch[0], self.scratch[2], 0.0
        _fill_terms((z[self.driver] - self.centre) / self.spread, terms, self.scratch[1])
        for j in range(self.followers.size):
            log_scale = _combine(self.log_scale, j, terms)
            scales[j] = np.exp(log_scale)
            x[self.followers[j]] = _combine(self.shift, j, terms) + scales[j] * z[self.followers[j]]
            total += log_scale
        return total

    @compiled
    def pull_back(self, z: np.ndarray, x: np.ndarray, gradient: np.ndarray) -> None:
        derivatives, scales, total = self.scratch[1], self.scratch[2], 0.0
        for j in range(self.followers.size):
            i = self.followers[j]
            total += gradient[i] * _combine(self.shift, j, derivatives)
            gradient[i] *= scales[j]
            total += (gradient[i] * z[i] + 1) * _combine(self.log_scale, j, derivatives)
        gradient[self.driver] += total / self.spread

    @compiled
    def inverse(self, x: np.ndarray, z: np.ndarray) -> None:
        terms = self.scratch[0]
        _fill_terms((x[self.driver] - self.centre) / self.spread, terms, self.scratch[1])
        for j in range(self.followers.size):
            i = self.followers[j]
            z[i] = (x[i] - _combine(self.shift, j, terms)) * np.exp(-_combine(self.log_scale, j, terms))

    def describe(self, name: Callable[[np.ndarray], str]) -> str:
        return f"a fitted dependence of {name(self.followers)} on {name(np.array([self.driver]))}"


def _standard(columns: np.ndarray) -> np.ndarray:
    centred = columns - columns.mean(0)
    return np.nan_to_num(centred / np.sqrt(np.einsum("ni,ni->i", centred, centred) / len(centred)))


def screen(view: View, drivers: np.ndarray) -> np.ndarray:
    """The chi-square (driver, coordinate) for a parabola and a changing scale, beyond what chance gives.

    A gradient's size shows a coordinate's scale given all others, which the draw's own size does not.
    """
    x, count = _standard(view.draws.moving), len(view.draws.x)
    t = x[:, drivers]
    square = _standard(t * t - t * (t * t * t).mean(0))
    linear, curved = t.T @ x / count, square.T @ x / count
    sizes = np.abs(view.draws.gradient if view.posterior.has_gradient else x)
    scaled = t.T @ _standard(np.log(sizes + np.finfo(float).eps * sizes.mean(0))) / count
    shares = np.nan_to_num(np.minimum(curved**2 / (1 - linear**2), 1)) + scaled**2
    shares[np.arange(len(drivers)), drivers] = 0
    return shares * count / AUTOCORRELATION - _EVIDENCE - 2 * np.log(len(drivers))


def _floored_square(columns: np.ndarray) -> np.ndarray:
    """With a finite logarithm, which a lone zero leaves near the others'."""
    squares = columns**2
    return squares + np.finfo(float).eps * np.median(squares, axis=0) + np.finfo(float).tiny


def _shift(
    terms: np.ndarray, y: np.ndarray, weights: np.ndarray, penalty: np.ndarray, sizes: tuple[int, ...]
) -> np.ndarray:
    """Weighted regression (follower, term), on as many of the first terms, of these `sizes`, as pay."""
    level = (weights * y).sum(0) / weights.sum(0)
    products = (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
    normal = (weights.T @ products).reshape(-1, _TERMS, _TERMS) + penalty
    cross, fits = (weights * (y - level)).T @ terms, np.zeros((len(sizes), len(level), _TERMS))
    for own, size in zip(fits, sizes, strict=True):
        own[:, :size] = np.linalg.solve(normal[:, :size, :size], cross[:, :size, None])[..., 0]
    gains = np.vecdot(fits, cross) / AUTOCORRELATION - _TERM_EVIDENCE * np.array(sizes)[:, None]
    shift = fits[gains.argmax(0), np.arange(len(level))]
    shift[:, 0] += level
    return shift


def fit(draws: Draws, driver: int, followers: np.ndarray) -> Dependence:
    """Heteroscedastic regression by Fisher scoring (Harvey 1976).

    Where the scale shrinks beyond the draws, the least error in the shift walls off the rest of the neck. So
    the shift has only the terms that it needs. And a follower that is nearly Gaussian given the driver is
    fitted from its gradient g, with no noise: its variance is ``|residual / g|``, and its mean is
    ``y + variance g``.
    """
    x, gradient = draws.moving, draws.gradient[:, followers]
    centre, spread, y = float(x[:, driver].mean()), float(x[:, driver].std()), x[:, followers]
    t = (x[:, driver, None] - centre) / spread
    terms = np.hstack([np.ones_like(t), t, t * t, np.sqrt(1 + (t - _BENDS) ** 2)])
    penalty = np.diag(_SMOOTHNESS * (np.arange(_TERMS) > _SQUARE))
    scale_terms = np.where(np.arange(_TERMS) == _SQUARE, 0, terms)
    smoother = np.linalg.pinv(scale_terms.T @ scale_terms + AUTOCORRELATION * penalty) @ scale_terms.T

    # A gradient's size shows how the scale changes, before any shift is known.
    log_precision = terms @ (smoother @ np.log(_floored_square(gradient)))
    weights, unit, steadied = np.exp(log_precision - log_precision.mean(0)), y.std(0), y
    for round_ in range(_ROUNDS):
        own_penalty = penalty / unit[:, None, None] ** (2 * bool(round_))
        shift = _shift(terms, steadied, weights, own_penalty, _SHIFT_SIZES if round_ else (_TERMS,))
        squares = _floored_square(y - terms @ shift.T)
        if round_ < 2:  # Logarithms are safe however wrong the scales are. E log χ² is -γ - log 2.
            log_variance = np.log(squares) + np.euler_gamma + np.log(2)
        else:
            log_variance = np.minimum(squares * weights, _OUTLIER) - 1 - np.log(weights)
        with np.errstate(all="ignore"):
            balance = np.log(squares) / 2 - np.log(np.abs(gradient))
            is_steady = np.var(balance - terms @ (smoother @ balance), axis=0) < _STEADY
        log_scale = np.ascontiguousarray((smoother @ np.where(is_steady, balance, log_variance)).T / 2)
        weights = np.exp(-2 * terms @ log_scale.T)
        steadied = y + np.where(is_steady, gradient / weights, 0)
    scratch = np.empty((3, max(_TERMS, len(followers))))
    return Dependence(driver, centre, spread, followers, np.ascontiguousarray(shift), log_scale, scratch)


def propose(view: View) -> Iterator[Proposal]:
    """Fit the likeliest drivers. Of many coordinates, only those of the smallest variables are tried."""
    d = view.posterior.d
    drivers = view.posterior.smallest_first[: max(_PAIRS // d, _TRIED)]
    evidence = screen(view, drivers)
    total = np.maximum(evidence, 0).sum(1)
    for k in np.argsort(-total)[:_TRIED]:
        if total[k] > 0:
            # A driver has been found, so its followers need less evidence.
            followers = np.flatnonzero(evidence[k] + 2 * np.log(len(drivers)) > 0)
            layer = fit(view.draws, int(drivers[k]), followers)
            yield Proposal((layer,), _TERMS * len(followers))
