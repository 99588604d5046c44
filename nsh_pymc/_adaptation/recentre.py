"""Following a change of data with a frozen transport, or finding that it cannot be followed.

The chains keep their white coordinates. They are draws of the new posterior if, and only if, that looks the
same in those coordinates as the old one did. So a few white pilot draws are kept as landmarks, with their log
densities and gradients, and are evaluated again on the new data.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation import warmup_chains
from nsh_pymc._adaptation.cure import Stage
from nsh_pymc._adaptation.lbfgs import maximise
from nsh_pymc._adaptation.warmup import Warmup
from nsh_pymc._posterior.posterior import WARMUP_CHAINS, Context, Posterior
from nsh_pymc._transport import message
from nsh_pymc._transport.affine import Affine
from nsh_pymc._transport.affine_fit import from_gradients
from nsh_pymc._transport.mixture import components
from nsh_pymc._transport.transport import Draws, Transport

_TYPICAL = 1.0  # In sds a coordinate. A mode farther than this from the fit's centre says little of the mass.
# Landmarks beyond the d that determine a dense fit, which are left to check it; and the most of them.
_SPARE_LANDMARKS, _MOST_LANDMARKS = 5, 24
_RELEARNING = 25  # Sweeps of each chain, as in the first window of a warm-up.
_UNBOUNDED = 1e3  # A widening that leaves a refit free, so that its size can be judged afterwards.


class Anchor(NamedTuple):
    """What is remembered of the posterior that was tuned for, in white coordinates.

    `z` is its mode, if it has one, by whose shift that of the mass is first judged.
    """

    z: np.ndarray | None
    landmarks: Draws | None = None
    is_walled: bool = False


def _mode(posterior: Posterior, transport: Transport, start: np.ndarray) -> np.ndarray | None:
    [z], _, [found] = maximise(posterior, transport, start[None])
    return z if found else None


def anchor(posterior: Posterior, warmup: Warmup, transport: Transport) -> Anchor:
    """Under a sweep there is nothing to remember, since the posterior changes at each draw."""
    if posterior.context is Context.SWEEP:
        return Anchor(None)
    count = min(posterior.d + _SPARE_LANDMARKS, _MOST_LANDMARKS) * components(transport)
    landmarks = transport.whiten(warmup.pilot.rows(np.linspace(0, len(warmup.pilot.x) - 1, count, dtype=int)))
    if not posterior.has_gradient:
        landmarks = posterior.evaluate(transport, landmarks.x)
    is_affine = transport and isinstance(transport[-1], Affine)
    z = _mode(posterior, transport, np.zeros(posterior.width)) if is_affine else None
    is_typical = z is not None and np.mean(z[: posterior.d] ** 2) < _TYPICAL**2
    return Anchor(z if is_typical else None, landmarks, warmup.is_walled)


def rebound(posterior: Posterior, transport: Transport) -> Transport:
    """The transport, reading the priors of this posterior's levels."""
    return Transport(message.rebound(layer, posterior.levels) for layer in transport)


def rebound_stage(posterior: Posterior, stage: Stage) -> Stage:
    """The same for every transport of a stage."""
    warmup, choice = stage.warmup, stage.tuning.choice
    if warmup:
        search = warmup.multistart and warmup.multistart._replace(
            layers=rebound(posterior, warmup.multistart.layers)
        )
        warmup = warmup._replace(transport=rebound(posterior, warmup.transport), multistart=search)
    choice = choice._replace(transport=rebound(posterior, choice.transport))
    return stage._replace(warmup=warmup, tuning=stage.tuning._replace(choice=choice))


def relearn_sweep(posterior: Posterior, transport: Transport, z: np.ndarray) -> None:
    """New data change which discrete elements have a choice, and how far a count should step."""
    options = posterior.options.warmup
    adapting = warmup_chains.cautious(posterior, 1.0, options.depths[0], warmup_chains.SWEEP_GAIN)
    count = len(z := z[:WARMUP_CHAINS])
    warmup_chains.run_each(posterior, [transport] * count, [adapting] * count, z, _RELEARNING)


def _shifted(posterior: Posterior, transport: Transport, old: Anchor) -> Transport:
    """With the affine fit moved as far as the mode has, if there is one."""
    if old.z is None or (z := _mode(posterior, transport, old.z)) is None:
        return transport
    fit = transport[-1]
    assert isinstance(fit, Affine)
    return Transport(transport[:-1]).then(fit._replace(mean=fit.from_white((z - old.z)[: posterior.d])))


def _refitted(fit: Affine, z: np.ndarray, gradient: np.ndarray) -> Affine:
    """The Gaussian that has about these gradients at the white points `z`, both (landmark, d).

    Few landmarks cannot determine a dense one, so then the correlations are kept.
    """
    x, (count, d) = fit.from_white(z), z.shape
    old, new = (fit.stretched(own, -1) / fit.scale for own in (-z, gradient))
    if len(fit.stretch) == d <= count - _SPARE_LANDMARKS:
        return from_gradients(x, new, fit, "dense", 0, _UNBOUNDED)
    fit = fit.rescaled(np.sqrt(old.std(0) / new.std(0)))
    return fit._replace(mean=x.mean(0) + fit.scale * fit.stretched(new.mean(0) * fit.scale, 2))


@np.errstate(all="ignore")
def followed(
    posterior: Posterior, transport: Transport, old: Anchor, most_misfit: float
) -> tuple[Transport, str]:
    """The transport for the new data, and why it will not do; that is empty if it will.

    A standard Gaussian, times the ratio of the new white density to the old, has just the change in it, and
    none of the old misfit. The affine layer is refitted to that. What remains must be small in each
    coordinate's gradient, and in the log density must be within the `most_misfit` that the kernel bears.
    """
    options, transport = posterior.options.reuse, _shifted(posterior, transport, old)
    if (before := old.landmarks) is None:
        return transport, "the old and new posteriors could not be compared"
    after = posterior.evaluate(transport, before.x)
    if old.is_walled or not np.isfinite(after.logp).all():
        return transport, "the posterior now meets a boundary elsewhere"
    z, change, log_ratio = before.moving, after.gradient - before.gradient, after.logp - before.logp
    if transport and isinstance(fit := transport[-1], Affine):
        new = _refitted(fit, z, change - z)
        white = new.to_white(fit.from_white(z))
        widths = np.append(new.marginal_sd() / fit.marginal_sd(), z.std(0) / white.std(0))
        if not (np.abs(np.log(widths)) < np.log(options.most_rescaling)).all():
            return transport, "the posterior's width has changed"
        change = white + new.stretched(fit.stretched(change - z, -1) / fit.scale * new.scale, 1)
        log_ratio += (np.vecdot(white, white) - np.vecdot(z, z)) / 2
        transport = Transport(transport[:-1]).then(new)
    unit = np.maximum(np.mean(before.gradient**2, axis=0), bool(transport))  # Raw coordinates have no unit.
    is_alike = (
        np.mean(change**2, axis=0) < options.most_change**2 * unit
    ).all() and log_ratio.std() < most_misfit
    return transport, "" if is_alike else "the posterior's location or shape has changed"
