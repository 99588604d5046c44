"""A multistart search for modes, each with Laplace's approximation.

A mode is only a hint. The density of a hierarchy is unbounded as a scale nears 0, so the search is made with
its effects standardised. That leaves Laplace's marginal density, which has no such spike.
"""

from typing import NamedTuple

import numpy as np
from scipy.constants import golden_ratio

from nsh_pymc._adaptation.lbfgs import maximise
from nsh_pymc._transport import message
from nsh_pymc._transport.affine import Affine, identity
from nsh_pymc._transport.affine_fit import from_gradients
from nsh_pymc._transport.posterior import Posterior, View
from nsh_pymc._transport.transport import Draws, Transport

MOST_MODES = 12
"""That chains jump between. Each costs every evaluation an affine map, and dilutes the jumps."""

_ROUNDS = 6  # Of climbing and rescaling. Each can mend scales that are wrong ten-thousandfold.
# A settled mode's log mass changes by less than this, plus this a coordinate.
_STEADY, _STEADY_EACH = 0.5, 0.02
_RADII = (1e-2, 1e-5, 1e-8)  # In sds. The curvature is measured over the first that is mostly in the support.
_MOSTLY = 0.7
_CURVATURE_REACH = 1e6  # A flat direction's scale grows to this many times the radius.
_FULL_RANK, _SPARE_POINTS, _FEW_POINTS = 128, 12, 64  # Beyond this d, the curvature rests on a few points.
_SIGNS = 4  # The copies of a point over which a message's curvature is averaged.
_PAIRS, _NEAREST, _FARTHEST = 48, 0.5, 10.0  # Of opposite further starts, and the range of their offsets.
_SEARCH_EVALS = 1000  # About what the rest of an easy warm-up costs.
_LINE = np.linspace(0, 1, 17)[:, None]  # Where a valley is sought between two points.
_OVERLAP, _DEEP, _SHALLOW = 4.0, 3.0, 0.2  # Within this many sds only a deep valley parts modes; beyond, any.
_NEGLIGIBLE = 7.0  # A mode whose log mass is this far below the largest holds under a thousandth.


class Mode(NamedTuple):
    """A point in the white coordinates of some layers, the log density there, and Laplace's approximation."""

    z: np.ndarray
    logp: float
    fit: Affine

    @property
    def log_mass(self) -> float:
        return self.logp + self.fit.log_volume


def around(posterior: Posterior, layers: Transport, z: np.ndarray, fit: Affine, radius: float) -> Draws:
    """Gaussian draws about `z`, `radius` times as wide as the fit, in the fit's white coordinates."""
    d = posterior.d
    rows = np.tile(z, (2 * d + _SPARE_POINTS if d <= _FULL_RANK else _FEW_POINTS, 1))
    rows[:, :d] = radius * posterior.rng.standard_normal((len(rows), d))
    return posterior.evaluate(layers.then(fit._replace(mean=z[:d].copy())), rows)


def laplace(
    posterior: Posterior, layers: Transport, z: np.ndarray, fit: Affine, kind: str = "auto"
) -> Affine:
    """Refit from the gradients close to `z`, and centre the fit there."""
    fit = fit._replace(mean=z[: posterior.d].copy())
    for radius in _RADII:
        near = around(posterior, layers, z, fit, radius)
        if (finite := np.isfinite(near.logp)).mean() > _MOSTLY:
            offsets = fit.scale * fit.stretched(near.moving[finite], 1)
            gradients = fit.stretched(near.gradient[finite], -1) / fit.scale
            new = from_gradients(offsets, gradients, fit, kind, posterior.work, _CURVATURE_REACH)
            return new._replace(mean=fit.mean)
    return fit


def standardise_at(posterior: Posterior, x: np.ndarray) -> Transport:
    """A conditional layer for each level of effects, from the curvature at one point of the model."""
    layers = Transport()
    for number in range(len(posterior.levels)):
        copies = posterior.evaluate(layers, np.repeat(layers.inverse(x[None]), _SIGNS, axis=0))
        longer = layers.then(message.fit(View(posterior, layers, copies), number))
        if not np.isfinite(posterior.evaluate(longer, longer.inverse(x[None])).logp).all():
            break
        layers = longer
    return layers


def standardised(posterior: Posterior, layers: Transport, x: np.ndarray) -> np.ndarray:
    """Points of the model in the layers' coordinates, with effects at their conditional means if that is
    better.

    Effects that start far out in a narrow prior would otherwise drag its scale down into rounding error.
    """
    z = layers.inverse(x)
    if layers:
        central = z.copy()
        central[:, np.concatenate([level.prior.coordinates for level in posterior.levels[: len(layers)]])] = 0
        old, new = (posterior.evaluate(layers, rows, with_gradient=False).logp for rows in (z, central))
        z[new > old] = central[new > old]
    return z


def _climb(posterior: Posterior, layers: Transport, z: np.ndarray, fit: Affine) -> tuple[Mode, bool]:
    own = Transport([fit])
    end, logp, found = maximise(posterior, layers.then(fit), own.inverse(z[None]))
    return Mode(own.forward(end)[0], logp[0] - fit.log_volume, fit), bool(found[0])


def _ascend(
    posterior: Posterior, layers: Transport, z: np.ndarray, fit: Affine, restandardise: bool
) -> tuple[Transport, Mode, bool]:
    """Climb and rescale in turn, since a climb in the wrong units stops early."""
    mode, found = _climb(posterior, layers, z, fit)
    for _ in range(_ROUNDS):
        before, z = mode, mode.z
        if restandardise and layers:
            x = layers.forward(z[None])
            layers = standardise_at(posterior, x[0])
            z = standardised(posterior, layers, x)[0]
        mode, found = _climb(posterior, layers, z, laplace(posterior, layers, z, mode.fit))
        if found and abs(mode.log_mass - before.log_mass) < _STEADY + _STEADY_EACH * posterior.d:
            return layers, mode._replace(fit=mode.fit._replace(mean=mode.z[: posterior.d].copy())), True
    return layers, mode, False


def _joined(posterior: Posterior, layers: Transport, mode: Mode, z: np.ndarray, logp: float) -> bool:
    """Whether no valley parts a point from a mode."""
    gap = np.linalg.norm(mode.fit.to_white(z[: posterior.d]))
    if gap < 1:
        return True
    lowest = posterior.evaluate(layers, mode.z + _LINE * (z - mode.z), with_gradient=False).logp.min()
    return bool(lowest > min(mode.logp, logp) - (_DEEP if gap < _OVERLAP else _SHALLOW))


def _further_starts(posterior: Posterior, starts: np.ndarray) -> np.ndarray:
    """The offsets' sizes follow the golden ratio's sequence, so that however few are used span the range."""
    sizes = _FARTHEST * (_NEAREST / _FARTHEST) ** (np.arange(_PAIRS)[:, None] * golden_ratio % 1)
    directions = posterior.rng.standard_normal((_PAIRS, posterior.d))
    offsets = sizes * directions / np.sqrt(np.mean(directions**2, axis=1, keepdims=True))
    far = np.resize(starts, (2 * len(offsets), posterior.width))
    far[:, : posterior.d] += np.hstack([offsets, -offsets]).reshape(-1, posterior.d)
    return far


def _heavy(modes: list[Mode]) -> list[Mode]:
    """Those that hold any mass, heaviest first."""
    modes = sorted(modes, key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - _NEGLIGIBLE]


def _extend(
    posterior: Posterior, layers: Transport, modes: list[Mode], starts: np.ndarray, budget: int
) -> int:
    """Add the new modes that runs from `starts`, in the layers' coordinates, reach.

    Return how many came back to the first mode.
    """
    fit = modes[0].fit if modes else identity(posterior.d)
    whole = layers.then(fit)
    ends, logps, reached = maximise(posterior, whole, Transport([fit]).inverse(starts), budget)
    returned = reached & (np.linalg.norm(ends[:, : posterior.d], axis=1) < 1) & bool(modes)
    reached &= ~returned
    for z, logp in zip(Transport([fit]).forward(ends[reached]), logps[reached] - fit.log_volume, strict=True):
        if not any(_joined(posterior, layers, mode, z, logp) for mode in modes):
            _, new, found = _ascend(posterior, layers, z, fit, False)
            if found and not any(_joined(posterior, layers, mode, new.z, new.logp) for mode in modes):
                modes.append(new)
    return int(returned.sum())


class Search(NamedTuple):
    """The structural layers, and the separated modes that hold any mass, heaviest first.

    `first` is where the first run ended. It `is_confirmed` if it is a mode that other runs reached too. The
    neck of a funnel can pass for a mode where rounding stops a run, but no two runs stop at the same place.
    """

    layers: Transport
    modes: list[Mode]
    first: Mode
    is_confirmed: bool


def search(posterior: Posterior, starts: np.ndarray) -> Search:
    """Look for modes from the chains' starts.

    Beyond those, runs begin ever farther off while that stays cheap: a few chains often all
    land in one of two modes. Where there are several, the search goes on until it finds no more, or too many.
    """
    layers = standardise_at(posterior, starts[0])
    layers, first, found = _ascend(
        posterior, layers, standardised(posterior, layers, starts[:1])[0], identity(posterior.d), True
    )
    starts = standardised(posterior, layers, starts)
    modes, known = [first] if found else [], 1
    others = np.vstack([starts[1:], _further_starts(posterior, starts)])
    returned = _extend(posterior, layers, modes, others, _SEARCH_EVALS)
    while known < len(_heavy(modes)) <= MOST_MODES:
        known = len(_heavy(modes))
        _extend(posterior, layers, modes, _further_starts(posterior, starts), known * _SEARCH_EVALS)
    return Search(layers, _heavy(modes), first, returned > 0)
