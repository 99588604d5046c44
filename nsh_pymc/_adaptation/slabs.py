"""Wide Gaussian components whose tops are covered by a spike, so that no optimiser can stop on them.

Every climb of a slab ends in the spike on top of it, and chains that start there may never leave. But the
gradient and the curvature at any one point of the slab give its centre, width and mass, by a Newton step.
"""

import numpy as np

from nsh_pymc._adaptation import laplace
from nsh_pymc._adaptation.laplace import Mode
from nsh_pymc._adaptation.screening import explained
from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._transport.transport import Draws, Transport

_UNEXPLAINED = 2.0  # In nats above the known Gaussians, which then give a point a seventh of its density.
_ON_TOP, _WIDER = 2.0, 3.0  # A spike is within so many of the slab's sds, and so many times narrower.
# At half of a slab's own draws: the error in a white gradient, and half that in the log density.
_MOST_ERROR = 0.25
_OFFSETS = np.array(
    [10.0, -1000.0]
)  # In sds of a spike: where it has faded, and where a far wider slab shows.
_TRIES = 2  # That may fail, as they do in any heavy tail. Each costs a few dozen evaluations.


def along_axes(posterior: Posterior, layers: Transport, modes: list[Mode], most: int) -> Draws:
    """Points far from each mode in one coordinate, since a spike is often in one variable's prior alone."""
    axes = posterior.smallest_first[: most // (len(modes) * len(_OFFSETS))]
    z = np.tile(np.array([mode.z for mode in modes])[:, None, None], (len(_OFFSETS), len(axes), 1))
    sds = np.array([mode.fit.marginal_sd()[axes] for mode in modes])
    z[..., np.arange(len(axes)), axes] += _OFFSETS[:, None] * sds[:, None]
    return posterior.evaluate(layers, z.reshape(-1, posterior.width), with_gradient=False)


def _through(posterior: Posterior, layers: Transport, z: np.ndarray, modes: list[Mode]) -> Mode | None:
    """The Gaussian that matches the density at `z` to second order, if it is a new slab.

    Any heavy tail or slice of a funnel has such a Gaussian. A slab's also has a known mode on top of it, and
    describes the density throughout, above all in the coordinates in which it is the wider.
    """
    d, fit = posterior.d, laplace.fit_at(posterior, layers, z, modes[0].fit)
    here = posterior.evaluate(layers.then(fit), np.append(np.zeros(d), z[d:])[None])
    [step] = here.gradient
    fit = fit._replace(mean=fit.from_white(step))
    spikes = [mode.fit for mode in modes if np.abs(fit.to_white(mode.fit.mean)).max() < _ON_TOP]
    if not (is_wider := np.any([fit.marginal_sd() > _WIDER * s.marginal_sd() for s in spikes], axis=0)).any():
        return None
    slab = Mode(np.append(fit.mean, z[d:]), here.logp[0] - fit.log_volume + step @ step / 2, fit)
    near = laplace.around(posterior, layers, slab.z, fit, 1.0)
    x = fit.from_white(near.moving)
    own = explained([slab], x)
    errors = np.column_stack(
        [(near.logp - fit.log_volume - own) / 2, (near.gradient + near.moving)[:, is_wider]]
    )
    holds = (np.median(np.abs(errors), axis=0) < _MOST_ERROR).all()
    return slab if holds and np.median(own - explained(modes, x)) > _UNEXPLAINED else None


def _is_flat(posterior: Posterior, layers: Transport, modes: list[Mode], points: Draws) -> np.ndarray:
    """Whether the density twice as far from the nearest mode has fallen by under half as much as its fit.

    Mere skew fails this test, which costs far less than a curvature.
    """
    d, z = posterior.d, points.x.copy()
    nearest = np.argmax([explained([mode], z[:, :d]) for mode in modes], axis=0)
    z[:, :d] = 2 * z[:, :d] - np.array([mode.fit.mean for mode in modes])[nearest]
    expected = 3 * (np.array([mode.logp for mode in modes])[nearest] - explained(modes, points.x[:, :d]))
    return np.asarray(points.logp - posterior.evaluate(layers, z, with_gradient=False).logp < expected / 2)


def add(posterior: Posterior, layers: Transport, modes: list[Mode], points: Draws) -> None:
    """Add to `modes` the slabs on which some `points` lie.

    The points are tried by their density times the volume that their distance from the modes suggests.
    """
    options, x, fits = posterior.options.modes, points.x[:, : posterior.d], [mode.fit for mode in modes]
    volumes = [
        f.log_volume + np.log(np.maximum(np.abs(x - f.mean) / f.marginal_sd(), 1)).sum(1) for f in fits
    ]
    log_mass, tries = points.logp + np.min(volumes, axis=0), _TRIES
    is_open = log_mass > max(mode.log_mass for mode in modes) - options.negligible
    is_open &= points.logp > explained(modes, x) + _UNEXPLAINED
    if is_open.any():
        is_open[is_open] = _is_flat(posterior, layers, modes, points.rows(is_open))
    while tries and len(modes) <= options.most and is_open.any() and options.slabs:
        is_open[best := np.argmax(np.where(is_open, log_mass, -np.inf))] = False
        if slab := _through(posterior, layers, points.x[best], modes):
            modes.append(slab)
            is_open &= points.logp > explained(modes, x) + _UNEXPLAINED
        else:
            tries -= 1
