"""Fitting a decoder by regression, and keeping it only where new draws show that it helps."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from nsh_pymc._decoding import terms
from nsh_pymc._decoding.decoder import Coordinates, Decoder, Sample

HELPS = 0.5
"""Controls are kept if they leave less than this share of the cost. Those that leave more follow something
that the transport has missed, where a rare steep gradient can cost more than they save."""

_ROWS_A_TERM = 10  # With fewer draws for each coefficient, their noise would add over a tenth to the cost.
_MOST_SPARSE = 8  # Coordinates behind an output, where there are too many to regress on them all.
_PARTNERS, _PARTNER_WORK = (2, 8), 4096  # Their range; and a bound on outputs times their square, for time.
_FOLDS = 4  # Of cross-validation: one for each chain of the pilot.
_RIDGES = np.array([1e-7, 1e-4, 1e-2, 1.0, 1e6])  # Penalties on the higher terms. The last removes them.
_PREMIUM = 0.03  # The share of variance paid for safety in the tails: less than a pilot can measure.
_BLOCK = 2**20  # Numbers in a temporary array.
_LONGEST_WINDOW = 25  # Beyond this, the cost falls as 1/n.


class ImportanceSample(NamedTuple):
    """Draws and their importance `weights` (draw,), which sum to 1."""

    sample: Sample
    weights: np.ndarray

    def centred(self, rows: np.ndarray) -> np.ndarray:
        """`rows` (..., draw), such that their plain second moments are the target's covariances."""
        return (rows - (rows @ self.weights)[..., None]) * np.sqrt(self.weights * len(self.weights))


def partner_count(outputs: int, rows: int) -> int:
    """The partners that a pilot of so many `rows` can fit, and that so many `outputs` leave time for."""
    affordable = rows // (2 * _ROWS_A_TERM * terms.PARTNER_TERMS)
    return min(int(np.clip(np.sqrt(_PARTNER_WORK / outputs), *_PARTNERS)), affordable)


def _blocks(count: int, size: int) -> list[slice]:
    step = max(1, _BLOCK // size)
    return [slice(start, start + step) for start in range(0, count, step)]


def _loadings(v: np.ndarray, y: np.ndarray, partners: np.ndarray) -> np.ndarray | sparse.csr_array:
    """Regress outputs `y` (output, draw) on coordinates `v` (d, draw), with each sum of unit variance."""

    def regress(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        covariance = x @ x.mT / x.shape[-1]
        ridge = np.sqrt(np.finfo(float).eps) * np.eye(x.shape[-2])  # Walls and repeats make it singular.
        coefficients = np.linalg.solve(covariance + ridge, x @ y.mT)
        return np.nan_to_num(
            coefficients / np.sqrt((coefficients * (covariance @ coefficients)).sum(-2, keepdims=True))
        ).mT

    if _ROWS_A_TERM * len(v) <= v.shape[1]:
        return np.ascontiguousarray(regress(v, y))
    count, unit, parts = min(_MOST_SPARSE, len(v)), np.nan_to_num(v / v.std(1, keepdims=True)), []
    for block in _blocks(len(y), len(v) + 2 * _MOST_SPARSE * v.shape[1]):
        nearest = np.argpartition(-np.abs(y[block] @ unit.T), count - 1)[:, :count]
        columns = np.hstack([nearest, np.tile(partners, (len(nearest), 1))])
        coefficients, rows = regress(v[columns], y[block, None]), np.indices(columns.shape)[0]
        parts.append(
            sparse.csr_array((coefficients.ravel(), (rows.ravel(), columns.ravel())), (len(rows), len(v)))
        )
    return sparse.vstack(parts, format="csr")


def _ridge_regression(rows: np.ndarray) -> np.ndarray:
    """Coefficients (2, term) of the last two of `rows` (term + 2, draw) on the others.

    The Gaussian terms are fitted first, and then the tapered ones to what is left, so that far out only the
    first fit remains. The second takes the penalty that does best in cross-validation, and the folds' mean.

    Shrinking the second fit by a share s gives up only s² of its gain, but much of its error at a rare steep
    gradient. So it is shrunk until the variance left has risen by the `_PREMIUM`. That hardly touches a fit
    that gains much, and removes one that gains little.
    """
    sizes = np.sqrt(np.vecdot(rows, rows)) + np.finfo(float).tiny ** 0.25
    low, rest = np.split(rows / sizes[:, None], [terms.GAUSSIAN_TERMS])
    first = np.linalg.solve(low @ low.T + _RIDGES[0] * np.eye(len(low)), low @ rest[-2:].T).T
    rest[-2:] -= first @ low
    folds = np.array([part @ part.T for part in np.array_split(rest, _FOLDS, axis=1)])
    count, training = len(rest) - 2, folds.sum(0) - folds
    penalties = np.where(np.arange(count) < terms.GAUSSIAN_TERMS, _RIDGES[0], _RIDGES[:, None])
    normal = training[:, :-2, :-2] + penalties[:, None, None] * np.eye(count)
    fits = np.linalg.solve(normal, training[None, :, :-2, -2:])  # (penalty, fold, term, moment)
    errors = (fits * (folds[:, :-2, :-2] @ fits - 2 * folds[:, :-2, -2:])).sum((1, 2))
    gain, left = errors[-1] - errors.min(0), np.vecdot(rest[-2:], rest[-2:]) + errors.min(0)
    shrinkage = np.sqrt(np.clip(_PREMIUM * left / np.maximum(gain, np.finfo(float).eps), 0, 1))
    second = fits.mean(1)[errors.argmin(0), :, [0, 1]] * (1 - shrinkage[:, None])
    return np.hstack([first, second]) * sizes[-2:, None] / sizes[:-2]


def fit(coordinates: Coordinates, pilot: ImportanceSample, landmarks: np.ndarray) -> Decoder:
    """Regress each standardised output y, and y², on that output's terms, by weighted least squares."""
    sample = pilot.sample
    centre = pilot.weights @ sample.values
    sd = np.sqrt(pilot.weights @ (sample.values - centre) ** 2)
    varies = np.isfinite(sd) & (np.ptp(sample.values, axis=0) > 0)
    y = np.where(varies, (sample.values - centre) / sd, 0).T
    v, t, common = coordinates.read(sample)
    loadings = _loadings(pilot.centred(v), pilot.centred(y), coordinates.partners)
    partners = coordinates.partner_directions()

    count = terms.OWN_TERMS + terms.PARTNER_TERMS * len(partners)
    overlaps, coefficients = np.empty((len(y), len(partners) + 1)), np.zeros((2, len(y), count))
    rows = np.empty((count + 2, y.shape[1]))
    for block in _blocks(len(y), sum(v.shape)):
        own = loadings[block]
        u, s, directions = (
            own @ v,
            own @ t,
            coordinates.directions(own if isinstance(own, np.ndarray) else own.toarray()),
        )
        overlaps[block] = np.column_stack([directions @ partners.T, np.vecdot(directions, directions)])
        for i in np.flatnonzero(varies[block]):
            j = block.start + i
            terms.fill(u[i], s[i], overlaps[j], common, rows[:count])
            rows[count:] = y[j], y[j] ** 2
            coefficients[:, j] = _ridge_regression(pilot.centred(rows)) * [[sd[j]], [sd[j] ** 2]]
    return Decoder(coordinates, loadings, overlaps, coefficients, np.where(varies, centre, np.nan), landmarks)


def _window_variance(series: np.ndarray, n: int) -> np.ndarray:
    """The variance of the average of n successive draws of `series` (moment, draw, output)."""
    length = min(n, _LONGEST_WINDOW)
    sums = np.cumsum(series - series.mean(1, keepdims=True), axis=1)
    return np.mean((sums[:, length:] - sums[:, :-length]) ** 2, axis=1) / (length * n)


def _moments(values: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.array([values - centre, (values - centre) ** 2])


def validated(decoder: Decoder, sample: Sample, wide: ImportanceSample, n: int) -> tuple[Decoder, np.ndarray]:
    """The controls that help on new draws, and each output's cost at n; NaN if it is constant.

    The consecutive draws of `sample` give the correlations, and `wide`, which sees the tails, the variances.
    """

    def series(sample: Sample) -> np.ndarray:
        plain = _moments(sample.values, decoder.centre)
        return np.concatenate([plain, plain - decoder.controls(sample)])

    run, variances = series(sample), np.mean(wide.centred(series(wide.sample).mT) ** 2, axis=2)
    before, after = np.split(variances * np.nan_to_num(_window_variance(run, n) / run.var(1)), 2)
    helps, variance = after < HELPS * before, variances[0]
    first, second = np.where(helps, after, before)
    return decoder.restricted(helps), first / variance + second / variance**2 / 2
