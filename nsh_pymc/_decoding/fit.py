"""Fitting a decoder by regression, and keeping it only where new draws show that it helps."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nsh_pymc._decoding import terms
from nsh_pymc._decoding.decoder import Decoder, Frame, Sample

LANDMARKS = 48
"""The draws that tell whether controls still explain half of an output's variance, once the data change."""

_ROWS_A_TERM = 10  # With fewer draws for each coefficient, their noise would add over a tenth to the cost.
_MOST_SPARSE = 8  # Coordinates behind an output, where there are too many to regress on them all.
_PARTNERS, _PARTNER_WORK = (2, 8), 4096  # Their range; and a bound on outputs times their square, for time.
_FOLDS = 4
_RIDGES = np.array([1e-7, 1e-4, 1e-2, 1.0, 1e6])  # On the higher terms, from next to none to all but all.
_MEASURABLE = 0.004  # The share of the variance below which higher terms are not pressed.
_BLOCK = 2**20  # Numbers in a temporary array.
# Controls are kept if they leave less than this share of the cost. Those that leave more follow something
# that the transport has missed, where a rare steep gradient can cost more than they save.
_HELPS = 0.5
_LONGEST_WINDOW = 25  # Beyond this, the cost falls as 1/n.


class Weighted(NamedTuple):
    """An importance sample, whose `shares` sum to 1."""

    sample: Sample
    shares: np.ndarray

    def centred(self, rows: np.ndarray) -> np.ndarray:
        """`rows` (..., draw), such that their plain second moments are the target's covariances."""
        return (rows - (rows @ self.shares)[..., None]) * np.sqrt(self.shares * len(self.shares))


def partner_count(outputs: int, rows: int) -> int:
    affordable = rows // (2 * _ROWS_A_TERM * terms.PARTNER_TERMS)
    return min(int(np.clip(np.sqrt(_PARTNER_WORK / outputs), *_PARTNERS)), affordable)


def _blocks(count: int, size: int) -> list[slice]:
    step = max(1, _BLOCK // size)
    return [slice(start, start + step) for start in range(0, count, step)]


def _weights(v: np.ndarray, y: np.ndarray, partners: np.ndarray) -> np.ndarray | sparse.csr_array:
    """Regress outputs `y` (output, draw) on coordinates `v` (d, draw), with each sum of unit variance."""

    def regress(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        covariance = x @ x.mT / x.shape[-1]
        ridge = np.sqrt(np.finfo(float).eps) * np.eye(x.shape[-2])  # Walls and repeats make it singular.
        slopes = np.linalg.solve(covariance + ridge, x @ y.mT)
        return np.nan_to_num(slopes / np.sqrt((slopes * (covariance @ slopes)).sum(-2, keepdims=True))).mT

    if _ROWS_A_TERM * len(v) <= v.shape[1]:
        return np.ascontiguousarray(regress(v, y))
    count, unit, parts = min(_MOST_SPARSE, len(v)), np.nan_to_num(v / v.std(1, keepdims=True)), []
    for block in _blocks(len(y), len(v) + 2 * _MOST_SPARSE * v.shape[1]):
        nearest = np.argpartition(-np.abs(y[block] @ unit.T), count - 1)[:, :count]
        columns = np.hstack([nearest, np.tile(partners, (len(nearest), 1))])
        slopes, rows = regress(v[columns], y[block, None]), np.indices(columns.shape)[0]
        parts.append(sparse.csr_array((slopes.ravel(), (rows.ravel(), columns.ravel())), (len(rows), len(v))))
    return sparse.vstack(parts, format="csr")


def _ridge_regression(rows: np.ndarray) -> np.ndarray:
    """Coefficients (2, term) of the last two of `rows` (term + 2, draw) on the others.

    The Gaussian terms are fitted first, and then the tapered ones to what is left, so that far out only the
    first fit remains. The second takes the penalty that does best in cross-validation, and the folds' mean.

    The best fit often leaves a ten-thousandth of the variance, but nearly all of that in rare draws, so that
    no run can measure it or put an interval on it. The second fit is therefore shrunk, until that has added a
    `_MEASURABLE` share of error with light tails.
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
    share = np.sqrt(_MEASURABLE / np.maximum(errors[-1] - errors.min(0), _MEASURABLE))
    second = fits.mean(1)[errors.argmin(0), :, [0, 1]] * (1 - share[:, None])
    return np.hstack([first, second]) * sizes[-2:, None] / sizes[:-2]


def fit(frame: Frame, pilot: Weighted, landmarks: np.ndarray) -> Decoder:
    sample = pilot.sample
    centre = pilot.shares @ sample.values
    sd = np.sqrt(pilot.shares @ (sample.values - centre) ** 2)
    varies = np.isfinite(sd) & (np.ptp(sample.values, axis=0) > 0)
    y = np.where(varies, (sample.values - centre) / sd, 0).T
    v, t, shared = frame.read(sample)
    weights = _weights(pilot.centred(v), pilot.centred(y), frame.partners)
    partners = frame.partner_directions()

    count = terms.OWN_TERMS + terms.PARTNER_TERMS * len(partners)
    overlaps, coefficients = np.empty((len(y), len(partners) + 1)), np.zeros((2, len(y), count))
    rows = np.empty((count + 2, y.shape[1]))
    for block in _blocks(len(y), sum(v.shape)):
        own: Any = weights[block]
        u, s, directions = own @ v, own @ t, frame.directions(own.toarray() if sparse.issparse(own) else own)
        overlaps[block] = np.column_stack([directions @ partners.T, np.vecdot(directions, directions)])
        for i in np.flatnonzero(varies[block]):
            j = block.start + i
            terms.fill(u[i], s[i], overlaps[j], shared, rows[:count])
            rows[count:] = y[j], y[j] ** 2
            coefficients[:, j] = _ridge_regression(pilot.centred(rows)) * [[sd[j]], [sd[j] ** 2]]
    return Decoder(frame, weights, overlaps, coefficients, np.where(varies, centre, np.nan), landmarks)


def _window_variance(series: np.ndarray, n: int) -> np.ndarray:
    """Of the average of n consecutive values of `series` (moment, draw, output)."""
    length = min(n, _LONGEST_WINDOW)
    sums = np.cumsum(series - series.mean(1, keepdims=True), axis=1)
    return np.mean((sums[:, length:] - sums[:, :-length]) ** 2, axis=1) / (length * n)


def _moments(values: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.array([values - centre, (values - centre) ** 2])


def _restricted(decoder: Decoder, factors: np.ndarray, centre: np.ndarray) -> Decoder:
    """With the controls scaled by `factors` (moment, output)."""
    coefficients = np.nan_to_num(decoder.coefficients * factors[..., None])
    return decoder._replace(coefficients=coefficients, centre=np.where(factors.any(0), centre, np.nan))


def validated(decoder: Decoder, sample: Sample, wide: Weighted, n: int) -> tuple[Decoder, np.ndarray]:
    """The controls that help on new draws, and each output's cost at n; NaN if it is constant.

    The consecutive draws of `sample` give the correlations, and `wide`, which sees the tails, the variances.
    """

    def series(sample: Sample) -> np.ndarray:
        plain = _moments(sample.values, decoder.centre)
        return np.concatenate([plain, plain - decoder.controls(sample)])

    run, variances = series(sample), np.mean(wide.centred(series(wide.sample).mT) ** 2, axis=2)
    before, after = np.split(variances * np.nan_to_num(_window_variance(run, n) / run.var(1)), 2)
    helps, variance = after < _HELPS * before, variances[0]
    first, second = np.where(helps, after, before)
    return _restricted(decoder, helps, decoder.centre), first / variance + second / variance**2 / 2


def adapted(decoder: Decoder, sample: Sample) -> Decoder:
    """The decoder for changed data, given the `sample` that these make of its landmarks.

    Any controls keep a mean of zero, but new data can move an output or change its scale. So each control is
    scaled afresh, and dropped unless it still explains most of its output.
    """
    controls = decoder.controls(sample)
    centred = controls - controls.mean(1, keepdims=True)

    def factor(series: np.ndarray, control: np.ndarray) -> np.ndarray:
        slope = (series * control).sum(0) / (control**2).sum(0)
        return np.where((series - slope * control).var(0) < _HELPS * series.var(0), slope, 0)

    first = factor(sample.values - sample.values.mean(0), centred[0])
    centre = (sample.values - first * controls[0]).mean(0)
    second = factor((sample.values - centre) ** 2, centred[1])
    return _restricted(decoder, np.array([first, second]), centre)
