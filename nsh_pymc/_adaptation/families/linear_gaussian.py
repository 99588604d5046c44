"""Tuning the linear-Gaussian chain, which costs one value a draw, or none."""

from functools import partial

import numpy as np

from nsh_pymc._adaptation import closed_form, warmup_chains
from nsh_pymc._adaptation.families.family import (
    Choice,
    Family,
    descend,
    from_forecast,
    gaussian_core_limit,
)
from nsh_pymc._adaptation.forecast import Forecast, Pilot, work
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._kernels.linear_gaussian import LinearGaussian
from nsh_pymc._methods import METHODS
from nsh_pymc._transport.transport import Transport

_SAFE_MISFIT = 0.35  # Beyond it, a pilot is too short to see where the chain would stick.
_LOCAL_MISFIT = 0.7  # Beyond it, the chain may do best with small steps.
_LEAST_DOF = 3.0  # The reference keeps a finite variance.
# A reference of ν degrees adds about this d/ν of misfit, and may add what there already is.
_DOF_MISFIT = 1.2
_LEAST_MISFIT = 0.03  # It may always add this much, which costs 2% of the acceptance.
_MOST_JITTER = 0.4  # The share of short moves grows with the misfit beyond the safe one, up to this.
# Steps of the search, in artanh and in ratio, that probes can tell.
_COUPLING_SHIFT, _NOISE_FACTOR = 0.3, 1.15
_REDRAW = 0.1  # Beside short moves. An outlier then lasts a few dozen draws, and the rest lose a tenth.
_MOST_COUPLING = 1 - 1e-14  # Rounding would leave no noise beyond this.


def _forecast(pilot: Pilot, move: LinearGaussian) -> Forecast:
    return pilot.forecast(move, None if move.jitter else move.coupling)


def _recouple(move: LinearGaussian, sign: int, keep_noise: bool) -> LinearGaussian:
    coupling = float(np.tanh(np.arctanh(move.coupling) + _COUPLING_SHIFT * sign))
    factor = 1.0 if keep_noise else float(np.sqrt((1 - coupling**2) / (1 - move.coupling**2)))
    return (
        move._replace(coupling=coupling, noise=move.noise * factor)
        if abs(coupling) < _MOST_COUPLING
        else move
    )


def _exact(pilot: Pilot, settings: Settings, n: int) -> LinearGaussian:
    def score(move: LinearGaussian) -> float:
        return _forecast(pilot, move).at_budget(n)

    d, width, coupling = pilot.posterior.d, 1.0, pilot.coupling(n)
    if pilot.misfit > _LOCAL_MISFIT:
        width = float(np.sqrt(np.median((pilot.white.moving**2).mean(1))))
        scaled = pilot
        if settings.is_raw:
            scaled = Pilot(pilot.posterior, pilot.warmup, Transport([pilot.fit.rescaled(width)]), settings)
        coupling = min(float(np.cos(scaled.adapt(warmup_chains.without_gradient(1.0, d)))), _MOST_COUPLING)
    coupling = coupling if settings.coupling is None else float(settings.coupling)
    dof = _LEAST_DOF + _DOF_MISFIT * d / max(pilot.misfit, _LEAST_MISFIT)
    move = LinearGaussian(coupling, float(settings.noise or width * np.sqrt(1 - coupling**2)), dof)

    if settings.noise is None and pilot.has_closed_form:
        return move
    if settings.coupling is None and settings.noise is None:
        share = float(np.clip(pilot.misfit - _SAFE_MISFIT, 0, _MOST_JITTER))
        move = move._replace(
            jitter=share, redraw=_REDRAW if share and pilot.posterior.options.kernels.redraw else 0.0
        )
    if settings.coupling is None:
        if settings.noise is not None:
            matched = float(np.sqrt(max(1 - (move.noise / width) ** 2, 0)))
            move = min((move._replace(coupling=a) for a in (coupling, matched, -matched)), key=score)
        move = descend(move, score, partial(_recouple, keep_noise=settings.noise is not None))
    if settings.noise is None and pilot.misfit > _LOCAL_MISFIT:
        move = descend(move, score, lambda move, sign: move._replace(noise=move.noise * _NOISE_FACTOR**sign))
    return move


def _unadjusted(pilot: Pilot, settings: Settings, n: int) -> Choice:
    """This chain never looks at the density again, so its fit must carry the target's moments."""
    fit, transport = pilot.fit, pilot.transport
    if not settings.is_raw:
        fit = fit.rescaled(pilot.sd / fit.marginal_sd())._replace(mean=pilot.mean)
        transport = Transport(transport[:-1]).then(fit)
    offset, width = (fit.mean - pilot.mean) / pilot.sd, fit.marginal_sd() / pilot.sd
    coupling, noise = closed_form.unadjusted(settings, n, offset, width)
    variance = (noise * width) ** 2 / (1 - coupling**2)
    bias, spread = closed_form.cost_terms(coupling, offset, variance, n, settings.order)
    move = LinearGaussian(coupling, noise, exact=False)
    cost, bias, ratio = (float(np.mean(v)) for v in (bias + spread, bias, variance))
    return Choice(move, transport, cost, bias, ratio, at_equal_work=0.0)


def _papers_chain(settings: Settings) -> LinearGaussian:
    return LinearGaussian(
        float(settings.coupling or 0), float(settings.noise or 1), exact=bool(settings.exact)
    )


def _tune(pilot: Pilot, settings: Settings, n: int) -> Choice:
    if not settings.exact:
        return _unadjusted(pilot, settings, n)
    move = _papers_chain(settings) if settings.is_papers_chain else _exact(pilot, settings, n)
    return from_forecast(move, pilot, _forecast(pilot, move), n)


FAMILY = Family(
    method=METHODS["linear_gaussian"],
    tune=_tune,
    statistics=lambda move: {"coupling": move.coupling, "noise": move.noise},
    safe_misfit=lambda d: _SAFE_MISFIT,
    warned_misfit=gaussian_core_limit,
    bound=lambda pilot: work(1, uses_gradient=False) + pilot.sunk,
    papers_chain=_papers_chain,
)
