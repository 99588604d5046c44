"""Smoothing: the belief about each step given a whole series, and draws of whole paths.

Each hypothesis of a step is a Gaussian over the new state, the free variables and the previous state. Going
backwards, a point that stands for the new state picks hypotheses by Bayes' rule, and each gives a Gaussian
for the rest. Random points make paths, by backward simulation (Godsill, Doucet and West 2004). The cubature
points of the smoothed belief (Arasaratnam and Haykin 2009) make its moments. For a linear-Gaussian model that
is the Rauch-Tung-Striebel smoother, and for a hidden Markov model the forward-backward algorithm.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.engine import Engine
from nsh_pymc._filtering.inputs import Series
from nsh_pymc._filtering.smoothing.replay import StepRecord, outputs_at, record_steps
from nsh_pymc._filtering.update.workspace import History

_SINGULAR = 1e-12  # An eigenvalue of a correlation matrix below this is rounding error.
_NEGLIGIBLE = 1e-12  # A hypothesis with less smoothed probability is dropped.


class Smoothed(NamedTuple):
    """As in `History`, but `draws` are paths."""

    draws: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    probabilities: np.ndarray


class _Points(NamedTuple):
    """Values of a step's new state. The first n are the paths', and have no weight."""

    state: np.ndarray
    regime: np.ndarray
    weight: np.ndarray


def _wrap(angles: np.ndarray, circular: np.ndarray) -> np.ndarray:
    return np.where(circular, (angles + np.pi) % (2 * np.pi) - np.pi, angles) if circular.any() else angles


def _spectrum(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sds (..., i, 1), and the correlations' eigenvalues (..., 1, k) and eigenvectors (..., i, k)."""
    variance = np.diagonal(covariance, axis1=-2, axis2=-1)[..., None]
    sd = np.sqrt(np.where(variance > 0, variance, 1.0))
    values, vectors = np.linalg.eigh(covariance / sd / sd.mT)
    return sd, np.maximum(values, 0)[..., None, :], vectors


def _root(covariance: np.ndarray) -> np.ndarray:
    """Rows whose outer products sum to the covariance."""
    sd, values, vectors = _spectrum(covariance)
    return (sd * vectors * np.sqrt(values)).mT


def _cubature(mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Equally weighted points (Gaussian, point, i) with these moments."""
    if not mean.shape[1]:
        return mean[:, None]
    rows = np.sqrt(mean.shape[1]) * _root(covariance)
    return mean[:, None] + np.concatenate([rows, -rows], axis=1)


def _pool(weights: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of `points` (group, point, i) under `weights` (group, point)."""
    shares = (weights / weights.sum(axis=1, keepdims=True))[..., None]
    mean = (shares * points).sum(axis=1)
    gaps = points - mean[:, None]
    return mean, (shares * gaps).mT @ gaps


def _choose(probabilities: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A row for each column."""
    totals = probabilities.cumsum(axis=0)
    return (totals <= rng.random(totals.shape[1]) * totals[-1]).sum(axis=0)


class _Backward:
    """The backward pass over one series."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.step, self.n = engine, engine.step, engine.options.n
        self.circular = np.isin(self.step.carried, self.step.angles)
        self.points: _Points | None = None

    def _condition(self, record: StepRecord) -> tuple[np.ndarray, ...]:
        """Each hypothesis's weight, the Gaussian of (values, previous state) in it, and the paths' picks."""
        c, rng, points = self.circular.size, self.engine.rng, self.points
        mean, covariance = record.mean[:, c:], record.covariance[:, c:, c:]
        if points is None:  # The last step.
            weight = np.exp(record.log_weight)
            picks = _choose(np.tile(weight[:, None], self.n), rng)
            return weight, mean, covariance, picks, mean[picks], covariance[picks]
        sd, values, vectors = _spectrum(record.covariance[:, :c, :c])
        scales = np.sqrt(np.maximum(values, _SINGULAR))
        whitening = vectors / sd / scales
        white = _wrap(points.state - record.mean[:, None, :c], self.circular) @ whitening
        log_volume = np.log(sd).sum(axis=(1, 2)) + np.log(scales).sum(axis=(1, 2))
        logs = (record.log_weight - log_volume)[:, None] - (white**2).sum(axis=2) / 2
        logs[self.step.cases.regime[record.case][:, None] != points.regime] = -np.inf
        shares = np.exp(logs - logs.max(axis=0))
        shares /= shares.sum(axis=0)
        gain = (whitening * (values > _SINGULAR)).mT @ record.covariance[:, :c, c:]
        residual = covariance - gain.mT @ gain
        picks = _choose(shares[:, : self.n], rng)
        centres = mean[picks] + (white[picks, np.arange(self.n), None] @ gain[picks])[:, 0]
        weights = shares * points.weight + np.finfo(float).tiny
        shift, spread = _pool(weights, white)
        mean, covariance = mean + (shift[:, None] @ gain)[:, 0], residual + gain.mT @ spread @ gain
        return weights.sum(axis=1), mean, covariance, picks, centres, residual[picks]

    def _earlier(
        self, record: StepRecord, kept: np.ndarray, weight: np.ndarray, previous: np.ndarray
    ) -> _Points:
        """Points for the previous state, of one Gaussian for each component of the last belief."""
        _, first, group = np.unique(record.parent[kept], return_index=True, return_inverse=True)
        weights = np.repeat((group == np.arange(first.size)[:, None]) * weight, previous.shape[1], axis=1)
        flat = previous.reshape(1, weights.shape[1], self.circular.size)
        states = _cubature(*_pool(weights, flat))
        groups, count, _ = states.shape
        return _Points(
            states.reshape(groups * count, self.circular.size),
            np.repeat(record.previous_regime[kept[first]], count),
            np.repeat(weights.sum(axis=1) / weights.sum() / count, count),
        )

    def take(self, record: StepRecord, out: Smoothed, t: int) -> None:
        step, n = self.step, self.n
        weight, mean, covariance, picks, centres, residual = self._condition(record)
        paths = centres + (self.engine.rng.standard_normal(centres.shape)[:, None] @ _root(residual))[:, 0]
        kept = np.flatnonzero(weight > _NEGLIGIBLE)
        weight, grid = weight[kept] / weight[kept].sum(), _cubature(mean[kept], covariance[kept])
        count = grid.shape[1]
        places = np.concatenate([paths, grid.reshape(kept.size * count, grid.shape[2])])
        reported = outputs_at(self.engine, record, np.concatenate([picks, np.repeat(kept, count)]), places)

        circular, weights = np.isin(step.reported, step.angles), np.repeat(weight / count, count)
        anchor = reported[n + weights.argmax()]
        gaps = _wrap(reported[n:] - anchor, circular)
        shift = weights @ gaps
        out.draws[t], out.mean[t] = _wrap(reported[:n], circular), _wrap(anchor + shift, circular)
        out.sd[t] = np.sqrt(weights @ (gaps - shift) ** 2)
        np.add.at(out.probabilities[t], step.cases.slots[record.case[kept]], weight[:, None])

        own = _Points(paths[:, step.values :], record.previous_regime[picks], np.zeros(n))
        earlier = self._earlier(record, kept, weight, grid[..., step.values :])
        self.points = _Points._make(map(np.concatenate, zip(own, earlier, strict=True)))


def smooth(engine: Engine, series: Series, history: History, progress: np.ndarray) -> Smoothed:
    """Filter `series` into `history`, and go back over it. Each step of either pass adds 1 to `progress`."""
    out = Smoothed._make(np.zeros_like(getattr(history, name)) for name in Smoothed._fields)
    records, backward = record_steps(engine, series, history, progress), _Backward(engine)
    after = engine.snapshot()
    while records and not engine.guard.halt[0]:
        backward.take(records.pop(), out, len(records))
        progress += 1
    engine.restore(after)  # So that the filter goes on as it would after `run`.
    engine.guard.check()
    for name in Smoothed._fields[1:]:
        getattr(out, name)[-1:] = getattr(history, name)[-1:]
    return out
