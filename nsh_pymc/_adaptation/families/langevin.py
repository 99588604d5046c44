"""Tuning trajectories of fixed length.

The number of steps is chosen by long-run cost at equal work, and then their size by the cost at n.
"""

from functools import partial

import numpy as np

from nsh_pymc._adaptation import closed_form, warmup_chains
from nsh_pymc._adaptation.families.family import (
    Choice,
    Family,
    descend,
    fixed_length_limit,
    from_forecast,
)
from nsh_pymc._adaptation.forecast import GAUSSIAN, Forecast, Pilot, work
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._kernels.hamiltonian import Hamiltonian
from nsh_pymc._kernels.langevin import Langevin
from nsh_pymc._methods import METHODS

_MOST_STEPS = 64  # A target that needs more needs them to vary, as the no-U-turn kernel's do.
_STRETCH = 0.4  # The share of a step by which a trajectory is stretched rather than given one more.
_STEP_FACTOR = 1.2  # A change of step whose effect probes can tell.
_LARGEST_COMPENSATED = 1.9  # At 2, a compensated step has no noise left.
_LARGEST_UNADJUSTED_TURN = 2.5  # In radians a step, for the same reason.
_LEAST_VARIANCE = 1e-6  # The best unadjusted chain for n = 1 has none, and a step must have some noise.
_TOLERANCE = 3.0  # A step with more energy error would be accepted once in twenty times, and is halved.
# Orbits need more breaking as the misfit grows.
_LEAST_JITTER, _JITTER_MISFIT, _MOST_JITTER = 0.01, 0.08, 0.1
_ADAPTATION_DEPTH = 3  # A step's acceptance shows in a short trajectory.
# Beyond this, plus this times √d, tails need longer trajectories.
_SAFE_MISFIT, _SAFE_MISFIT_ROOT = 0.7, 0.15

type Move = Langevin | Hamiltonian


def _compensation(move: Move) -> float:
    return move.compensation if isinstance(move, Langevin) else 1.0


def _forecast(pilot: Pilot, move: Move) -> Forecast:
    if _compensation(move) != 1:
        return pilot.forecast(move)
    return pilot.forecast(
        move, np.cos(2 * move.leapfrog_steps * np.arcsin(move.step_size * (1 - move.jitter) / 2))
    )


def _with_step(move: Move, step: float, steps: int) -> Move:
    stable = _compensation(move) * step**2 < _LARGEST_COMPENSATED**2
    return move._replace(step_size=float(step), leapfrog_steps=steps) if stable else move


def _rescale(move: Move, sign: int) -> Move:
    return _with_step(move, move.step_size * _STEP_FACTOR**sign, move.leapfrog_steps)


def _resize(move: Move, sign: int, keep_duration: bool) -> Move:
    """About a third more steps, or fewer."""
    steps = int(np.clip(move.leapfrog_steps + sign * max(1, move.leapfrog_steps // 3), 1, _MOST_STEPS))
    if not keep_duration:
        return _with_step(move, move.step_size, steps)
    share = move.leapfrog_steps / steps
    if not _compensation(move):
        return _with_step(move, move.step_size * share, steps)
    return _with_step(move, 2 * np.sin(min(np.arcsin(move.step_size / 2) * share, np.pi / 2)), steps)


def _stable_step(pilot: Pilot, raw: bool) -> float:
    """The step at which a trajectory is usually accepted."""
    if pilot.transport is pilot.warmup.transport and not raw:
        return pilot.warmup.step
    first = float(pilot.sd.min()) if raw else pilot.warmup.step
    return pilot.adapt(warmup_chains.with_gradient(first, _ADAPTATION_DEPTH, raw=raw))


def _first_guess(pilot: Pilot, settings: Settings, n: int) -> Move:
    """The trajectory that is best on a Gaussian, in as many stable steps as that takes."""
    angle = float(np.arccos(pilot.coupling(n)))
    plain = settings.is_raw or settings.step_size is not None
    duration = angle * (float((pilot.sd / pilot.fit.marginal_sd()).max()) if plain else 1.0)
    step = float(settings.step_size or _stable_step(pilot, settings.is_raw))
    steps = int(settings.leapfrog_steps or np.clip(np.ceil(duration / step - _STRETCH), 1, _MOST_STEPS))
    if plain:
        return Langevin(step, steps)
    if pilot.misfit < GAUSSIAN:
        steps, step = int(settings.leapfrog_steps or 1), np.inf
    step = float(min(2 * np.sin(angle / steps / 2), step * (1 + _STRETCH)))
    jitter = min(_LEAST_JITTER + _JITTER_MISFIT * pilot.misfit, _MOST_JITTER)
    if settings.leapfrog_steps:  # Then a draw costs just that many gradients.
        return Langevin(step, steps, compensation=1.0, jitter=jitter)
    return Hamiltonian(step, steps, _TOLERANCE, jitter)


def _exact(pilot: Pilot, settings: Settings, n: int) -> Move:
    move = _first_guess(pilot, settings, n)
    if _compensation(move) and pilot.has_closed_form:
        return move
    if settings.leapfrog_steps is None:
        for keep_duration in (True, False) if settings.step_size is None else (False,):
            resize = partial(_resize, keep_duration=keep_duration)
            move = descend(move, lambda move: _forecast(pilot, move).at_equal_work(), resize)
    return move if settings.step_size else descend(move, lambda m: _forecast(pilot, m).at_budget(n), _rescale)


def _unadjusted(pilot: Pilot, settings: Settings, n: int) -> Choice:
    """Trajectories are longer than one step only on request."""
    move: Move = _papers_chain(settings)
    if settings.step_size is None and settings.is_raw:
        move = move._replace(step_size=_stable_step(pilot, raw=True))
    elif settings.step_size is None:
        # On the fit, this is the thesis's chain: drift sets its coupling, and compensation its variance.
        coupling, noise = closed_form.unadjusted(Settings(order=settings.order), n, np.zeros(1), np.ones(1))
        turn = min(np.arccos(coupling) / move.leapfrog_steps, _LARGEST_UNADJUSTED_TURN)
        step, variance = float(2 * np.sin(turn / 2)), max(noise**2 / (1 - coupling**2), _LEAST_VARIANCE)
        move = Langevin(step, move.leapfrog_steps, variance + (1 - variance) * 4 / step**2, exact=False)
        if pilot.has_closed_form:
            bias, spread = closed_form.cost_terms(
                np.cos(move.leapfrog_steps * turn), 0, variance, n, settings.order
            )
            return Choice(move, pilot.transport, float(bias + spread), float(bias), variance, np.inf)
        move = move._replace(step_size=min(step, pilot.warmup.step))

    def cost(move: Move) -> float:
        return float(pilot.forecast(move).cost(n).mean())

    if settings.step_size is None:
        while cost(move) == np.inf and move.step_size > np.finfo(float).eps:
            move = move._replace(step_size=move.step_size / 2)
        move = descend(move, cost, _rescale)
    return from_forecast(move, pilot, pilot.forecast(move), n)


def _papers_chain(settings: Settings) -> Langevin:
    steps = int(settings.leapfrog_steps or 1)
    return Langevin(float(settings.step_size or 1), steps, exact=bool(settings.exact))


def _tune(pilot: Pilot, settings: Settings, n: int) -> Choice:
    if not settings.exact:
        return _unadjusted(pilot, settings, n)
    move = _papers_chain(settings) if settings.is_papers_chain else _exact(pilot, settings, n)
    return from_forecast(move, pilot, _forecast(pilot, move), n)


FAMILY = Family(
    method=METHODS["langevin"],
    tune=_tune,
    statistics=lambda move: {"step_size": move.step_size, "leapfrog_steps": move.leapfrog_steps},
    safe_misfit=lambda d: _SAFE_MISFIT + _SAFE_MISFIT_ROOT * np.sqrt(d),
    warned_misfit=fixed_length_limit,
    bound=lambda pilot: work(1, uses_gradient=True) + pilot.sunk,
    papers_chain=_papers_chain,
)
