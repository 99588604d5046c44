"""Choosing, from many points, the few from which an optimiser might reach a new mode.

A narrow mode has a small basin, which a dozen runs from blind starts will miss. But one evaluation costs a
hundredth of a run, so thousands of points can be tried, and runs started only from the best (Rinnooy Kan and
Timmer 1987).
"""

from collections.abc import Sequence

import numpy as np

from nsh_pymc._adaptation.laplace import Mode
from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._transport.transport import Draws, Transport

_SHELLS = 16  # Each yields at most one start.
# Numbers that may be read in all, which takes a millisecond or two; and what a coordinate costs to draw and
# map.
_SPARE_WORK, _POINT_WORK = 10**6, 30
# For each draw of `tune`. By default they hit a basin of a thousandth of the mass, unless they may be slow.
_POINTS, _SLOW_POINTS = 6.0, 0.25
_WIDEST = 1.2  # The log of the largest scale, times √d. A typical radius then grows by about two sds.


def explained(modes: Sequence[Mode], x: np.ndarray) -> np.ndarray:
    """The log density that the highest of the modes' Gaussians gives to each row of `x` (row, d)."""
    whitened = (mode.fit.to_white(x) for mode in modes)
    return np.max([mode.logp - np.vecdot(z, z) / 2 for mode, z in zip(modes, whitened, strict=True)], axis=0)


def spare_evaluations(posterior: Posterior, tune: int) -> int:
    """As many as cost little beside the rest of a warm-up of `tune` draws."""
    affordable = _SPARE_WORK // (posterior.work + _POINT_WORK * posterior.d)
    return min(affordable, int(tune * (_POINTS if posterior.is_work_known else _SLOW_POINTS)))


def scattered(posterior: Posterior, layers: Transport, modes: Sequence[Mode], total: int) -> Draws:
    """About `total` draws from widened copies of the modes' Gaussians.

    Where several variables have two modes each, every combination is a mode. So with several known, every
    other draw takes each coordinate from any of them.
    """
    d, rng, count = posterior.d, posterior.rng, total // len(modes)
    scales = np.exp(np.linspace(0, _WIDEST / np.sqrt(d), count))[:, None]
    x = np.array([mode.fit.from_white(scales * rng.standard_normal((count, d))) for mode in modes])
    if len(modes) > 1:
        x[:, ::2] = rng.permuted(x[:, ::2], axis=0)
    z = np.empty((len(modes) * count, posterior.width))
    z[:, :d], z[:, d:] = x.reshape(-1, d), modes[0].z[d:]
    return posterior.evaluate(layers, z, with_gradient=False)


def promising(posterior: Posterior, modes: Sequence[Mode], points: Draws) -> Draws:
    """The points whose density the known modes explain least, best first.

    A point's excess is its log density less that of the modes' Gaussians. A heavy tail has a large excess all
    round, so the points are sorted into shells of equal Gaussian density, and each is judged within its own.
    """
    [finite] = np.isfinite(points.logp).nonzero()
    if (size := len(finite) // _SHELLS) < 2:
        return points.rows(slice(0))
    known = explained(modes, points.x[:, : posterior.d])
    shells = finite[np.argsort(known[finite])][-size * _SHELLS :].reshape(_SHELLS, size)
    excess = (points.logp - known)[shells]
    lead = excess.max(1) - excess.mean(1)
    best = np.argsort(-lead)[: (lead > posterior.options.modes.valley).sum()]
    return points.rows(shells[best, excess[best].argmax(1)])
