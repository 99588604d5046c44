"""Climbing to one mode, and Laplace's approximation there."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation.lbfgs import maximise
from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._transport import forms, message
from nsh_pymc._transport.affine import Affine
from nsh_pymc._transport.affine_fit import from_gradients
from nsh_pymc._transport.proposal import View
from nsh_pymc._transport.sparse import joint_fit
from nsh_pymc._transport.transport import Draws, Transport

_ROUNDS = 6  # Of climbing and rescaling. Each can mend scales that are wrong ten-thousandfold.
# A settled mode's log mass changes by less than this, plus this a coordinate.
_STEADY, _STEADY_EACH = 0.5, 0.02
_RADII = (1e-2, 1e-5, 1e-8)  # In sds. The curvature is measured over the first that is mostly smooth.
_MOSTLY = 0.7
_MOST_WIDENING = 1e6  # A flat direction's scale grows to this many times the radius.
_FULL_RANK, _SPARE_POINTS, _FEW_POINTS = 128, 12, 64  # Beyond this d, the curvature rests on a few points.
_JITTER = 1e-3  # Small enough for a message to change linearly, and far above the error of its differences.
_LAST_DIGITS = 1e-12  # A chain needs the four digits beyond this to follow a gradient.
_SIGNS = 4  # The copies of a point over which a message's curvature is averaged.


class Mode(NamedTuple):
    """A point in the white coordinates of some layers, the log density there, and Laplace's approximation."""

    z: np.ndarray
    logp: float
    fit: Affine

    @property
    def log_mass(self) -> float:
        """Of Laplace's approximation, less the (d/2) log 2π that all modes share."""
        return self.logp + self.fit.log_volume


def enough_points(d: int) -> int:
    """To fit a Gaussian from their gradients, or to judge one."""
    return 2 * d + _SPARE_POINTS if d <= _FULL_RANK else _FEW_POINTS


def around(posterior: Posterior, layers: Transport, z: np.ndarray, fit: Affine, radius: float) -> Draws:
    """Gaussian draws about `z`, `radius` times as wide as the fit, in the fit's white coordinates."""
    d = posterior.d
    rows = np.tile(z, (enough_points(d), 1))
    rows[:, :d] = radius * posterior.rng.standard_normal((len(rows), d))
    return posterior.evaluate(layers.then(fit._replace(mean=z[:d].copy())), rows)


def _is_smooth(here: Draws, near: Draws) -> np.ndarray:
    """Whether the gradients at both ends account for the change in log density, by the trapezoid rule.

    They do not if a step has left the support, or a mode far narrower than itself.
    """
    change = near.logp - here.logp
    return np.abs(change - np.vecdot(here.gradient + near.gradient, near.moving) / 2) < 1 + np.abs(change) / 2


def fit_at(posterior: Posterior, layers: Transport, z: np.ndarray, fit: Affine, kind: str = "auto") -> Affine:
    """Refit from the gradients close to `z`, and centre the fit there."""
    fit = fit._replace(mean=z[: posterior.d].copy())
    here = posterior.evaluate(layers.then(fit), np.append(np.zeros(posterior.d), z[posterior.d :])[None])
    for radius in _RADII:
        near = around(posterior, layers, z, fit, radius)
        finite = np.isfinite(near.logp)
        if (finite if radius == _RADII[-1] else _is_smooth(here, near)).mean() > _MOSTLY:
            offsets = fit.scale * fit.stretched(near.moving[finite], 1)
            gradients = fit.stretched(near.gradient[finite], -1) / fit.scale
            new = from_gradients(offsets, gradients, fit, kind, posterior.work, _MOST_WIDENING)
            return new._replace(mean=fit.mean)
    return fit


def _is_gaussian(posterior: Posterior, layers: Transport, z: np.ndarray, effects: np.ndarray) -> bool:
    """Whether the gradient in some coordinates is linear in them, at a point (1, width)."""
    rows = np.repeat(z, 3, axis=0)
    rows[:, effects] += np.outer([-1, 0, 1], np.cos(np.arange(len(effects))))
    low, middle, high = posterior.evaluate(layers, rows).gradient[:, effects]
    return bool(np.abs(low + high - 2 * middle).max() < _JITTER * np.abs(high - low).max())


def _copies(posterior: Posterior, z: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of a point (1, width), with some coordinates jittered, and enough to regress on those."""
    z = np.repeat(z, _SIGNS + 2 * len(others), axis=0)
    z[:, others] += _JITTER * posterior.rng.standard_normal((len(z), len(others)))
    return z


def _is_finite(posterior: Posterior, layers: Transport, x: np.ndarray) -> bool:
    return bool(np.isfinite(posterior.evaluate(layers, layers.inverse(x[None])).logp).all())


def standardise_at(posterior: Posterior, x: np.ndarray) -> Transport:
    """A conditional layer for each level of effects, from the curvature at one point of the model.

    Where effects are Gaussian, the other coordinates are jittered, so that the message follows them. Were its
    precision blind to a noise sd, a climb would shrink that to nothing, and end where the effects equal the
    data. Any other message changes with the effects too, so what one point says of it would not hold far off.
    """
    layers = Transport()
    if found := forms.for_climbing(posterior, x[None]):
        layers = layers.then(joint_fit.fit(posterior, _copies(posterior, x[None], found.others), found))
        layers = layers if _is_finite(posterior, layers, x) else Transport()
    for number in range(len(layers), len(posterior.levels)):
        z, effects = layers.inverse(x[None]), posterior.levels[number].prior.coordinates
        others = message.regressors(posterior, number)[
            : None if _is_gaussian(posterior, layers, z, effects) else 0
        ]
        copies = posterior.evaluate(layers, _copies(posterior, z, others))
        longer = layers.then(message.fit(View(posterior, layers, copies), number))
        if not _is_finite(posterior, longer, x):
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
        central[:, np.concatenate([forms.effects(layer) for layer in layers])] = 0
        old, new = (posterior.evaluate(layers, rows, with_gradient=False).logp for rows in (z, central))
        z[new > old] = central[new > old]
    return z


def is_rounding_spike(posterior: Posterior, x: np.ndarray) -> bool:
    """Whether the density at a point (1, width) of the model changes by a nat within its last few digits.

    A climb ends so where large terms cancel, as in a Dirichlet-multinomial of vast concentration, or in a
    neck where latent states equal the data. It would pass for great mass, and no chain could leave it.
    """
    nudges = np.zeros((_SIGNS + 1, posterior.width))
    nudges[1:, : posterior.d] = _LAST_DIGITS * np.cos(
        np.outer(range(1, _SIGNS + 1), range(1, posterior.d + 1))
    )
    here, *near = posterior.evaluate(Transport(), x * (1 + nudges), with_gradient=False).logp
    return any(1 < abs(logp - here) < np.inf for logp in near) and posterior.options.modes.rounding_spikes


def _climb(posterior: Posterior, layers: Transport, z: np.ndarray, fit: Affine) -> tuple[Mode, bool]:
    own = Transport([fit])
    end, logp, found = maximise(posterior, layers.then(fit), own.inverse(z[None]))
    return Mode(own.forward(end)[0], logp[0] - fit.log_volume, fit), bool(found[0])


def _is_measured(before: Mode, after: Mode) -> bool:
    """Whether a climb hardly left where its curvature was measured, in units that were nearly right."""
    ratios = np.log(after.fit.marginal_sd() / before.fit.marginal_sd())
    return bool(after.logp - before.logp < _STEADY_EACH and np.abs(ratios).max() < -np.log(_RADII[0]))


def ascend(
    posterior: Posterior, layers: Transport, z: np.ndarray, fit: Affine, restandardise: bool
) -> tuple[Transport, Mode, bool]:
    """Climb and rescale in turn, since a climb in the wrong units stops early.

    Return the layers, the end, and whether it is a mode.
    """
    mode, found = _climb(posterior, layers, z, fit)
    for _ in range(_ROUNDS):
        before, z = mode, mode.z
        if restandardise and layers:
            x = layers.forward(z[None])
            layers = standardise_at(posterior, x[0])
            z = standardised(posterior, layers, x)[0]
        mode, found = _climb(posterior, layers, z, fit_at(posterior, layers, z, mode.fit))
        is_steady = abs(mode.log_mass - before.log_mass) < _STEADY + _STEADY_EACH * posterior.d
        if found and (is_steady or (not layers and _is_measured(before, mode))):
            mode = mode._replace(fit=mode.fit._replace(mean=mode.z[: posterior.d].copy()))
            return layers, mode, not is_rounding_spike(posterior, layers.forward(mode.z[None]))
    return layers, mode, False
