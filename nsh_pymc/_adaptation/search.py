"""The choice of an exact move from pilot draws.

The sampler and its number of leapfrog steps are chosen by long-run cost at equal work, counted in
evaluations. The step size or coupling is then chosen by the cost at n.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from nsh_pymc._adaptation import closed_form
from nsh_pymc._adaptation import fit as fits
from nsh_pymc._adaptation.kernels.state import Move
from nsh_pymc._adaptation.loops import MAX_LEAPFROG_STEPS
from nsh_pymc._adaptation.pilot import Pilot
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.warmup import WALKERS

GAUSSIAN = 0.15
"""The misfit below which the closed form is taken without a search."""

_SAFE_MISFIT = 0.35  # Beyond it, a pilot is too short to see where the linear-Gaussian chain would stick.
_LOCAL_MISFIT = 0.7  # Beyond it, that chain may do best with small steps.
_GRADIENT_WORK, _DRAW_WORK = 2.0, 2.0  # In evaluations of the value alone.

Shift = Callable[[Move, int], Move]


def descend(move: Move, score: Callable[[Move], float], shift: Shift) -> Move:
    """Follow ``shift(move, ±1)`` for as long as the score falls."""
    for sign in (-1, 1):
        start = move
        for _ in range(24):
            if not score(shifted := shift(move, sign)) < score(move):
                break
            move = shifted
        if move != start:
            break
    return move


def _typical_and_worst(costs: np.ndarray) -> float:
    return float(costs.mean() + costs.max()) / 2


def _work(move: Move) -> float:
    return _DRAW_WORK + (_GRADIENT_WORK * move.leapfrog_steps if move.langevin else 1)


def _at_equal_work(pilot: Pilot, move: Move) -> float:
    return _typical_and_worst(pilot.forecast(move).long_run()) * _work(move)


def _at_budget(pilot: Pilot, n: int, move: Move) -> float:
    """The relative cost at n. That is at most n however a chain sticks, so the long run gets a small say."""
    forecast = pilot.forecast(move)
    return _typical_and_worst(n * forecast.cost(n) / forecast.variance.sum(0) + 0.1 * forecast.long_run())


def adapted_step(pilot: Pilot, family: Move, duration: float) -> float:
    """The step at which the cautious chain of this family is accepted often enough, about the pilot's fit."""
    warmup = pilot.warmup
    if pilot.fit is not warmup.fit or family != warmup.cautious(warmup.has_gradient):
        warmup.window([pilot.fit] * WALKERS, family, 40, duration)
    return warmup.step


def scale_step(move: Move, sign: int) -> Move:
    """A larger or smaller step, short of the limit at which a compensated step has no noise left."""
    step = move.step_size * 1.2**sign
    return move._replace(step_size=step) if move.compensation * step**2 < 3.7 else move


def _resize(move: Move, sign: int, keep_duration: bool) -> Move:
    steps = int(np.clip(move.leapfrog_steps + sign * max(1, move.leapfrog_steps // 3), 1, MAX_LEAPFROG_STEPS))
    step = move.step_size * (move.leapfrog_steps / steps if keep_duration else 1)
    return move._replace(leapfrog_steps=steps, step_size=min(step, 1.7) if move.compensation else step)


def langevin(pilot: Pilot, settings: Settings, n: int) -> Move:
    plain = settings.precondition is None or settings.step_size is not None
    angle = float(np.arccos(closed_form.exact_coupling(n, settings.order)))
    duration = angle * (float((pilot.sd / fits.marginal_sd(pilot.fit)).max()) if plain else 1.0)
    family = Move(True, step_size=np.inf) if plain else pilot.warmup.cautious(True)
    limit = np.inf if settings.step_size or pilot.misfit < GAUSSIAN else pilot.largest_step()
    step = settings.step_size or min(adapted_step(pilot, family, duration), limit)
    steps = settings.leapfrog_steps or int(np.clip(np.ceil(duration / step - 0.4), 1, MAX_LEAPFROG_STEPS))
    move = Move(True, step_size=float(step), leapfrog_steps=int(steps))
    if not plain:
        ideal = float(2 * np.sin(angle / steps / 2))
        jitter = min(0.01 + 0.08 * pilot.misfit, 0.1)
        move = move._replace(
            step_size=min(ideal, limit if step > 1.3 else step), compensation=1.0, jitter=jitter
        )
        if pilot.misfit < GAUSSIAN:
            return move

    def limited(shift: Shift) -> Shift:
        return lambda move, sign: shifted if (shifted := shift(move, sign)).step_size <= limit else move

    if settings.leapfrog_steps is None:
        for keep_duration in (True, False) if settings.step_size is None else (False,):
            move = descend(
                move, partial(_at_equal_work, pilot), limited(partial(_resize, keep_duration=keep_duration))
            )
    return move if settings.step_size else descend(move, partial(_at_budget, pilot, n), limited(scale_step))


def _recouple(move: Move, sign: int, keep_noise: bool) -> Move:
    coupling = float(np.tanh(np.arctanh(move.coupling) + 0.3 * sign))
    factor = 1.0 if keep_noise else float(np.sqrt((1 - coupling**2) / (1 - move.coupling**2)))
    return move._replace(coupling=coupling, noise=move.noise * factor) if abs(coupling) < 1 - 1e-14 else move


def linear_gaussian(pilot: Pilot, settings: Settings, n: int) -> Move:
    warmup, score = pilot.warmup, partial(_at_budget, pilot, n)
    # Tails are made as heavy as they can be while they add less misfit than there already is.
    dof = 3 + 1.2 * warmup.d / max(pilot.misfit, 0.03)
    width = 1.0
    coupling = closed_form.exact_coupling(n, settings.order)
    if pilot.misfit > _LOCAL_MISFIT:
        width = float(
            np.sqrt(np.median((fits.whiten(pilot.fit, warmup.pilot.x[:, : warmup.d]) ** 2).mean(1)))
        )
        scaled = Pilot(warmup, pilot.fit._replace(scale=pilot.fit.scale * width), settings.order)
        coupling = min(float(np.cos(adapted_step(scaled, warmup.cautious(False), 0.0))), 1 - 1e-14)
    if settings.coupling is not None:
        coupling = float(settings.coupling)
    move = Move(
        False, coupling=coupling, noise=float(settings.noise or width * np.sqrt(1 - coupling**2)), dof=dof
    )

    if settings.noise is None and pilot.misfit < GAUSSIAN:
        return move
    if settings.coupling is None and settings.noise is None:
        move = move._replace(jitter=float(np.clip(pilot.misfit - 0.3, 0, 0.4)))
    if settings.coupling is None:
        if settings.noise is not None:
            matched = float(np.sqrt(max(1 - (move.noise / width) ** 2, 0)))
            move = min((move._replace(coupling=a) for a in (coupling, matched, -matched)), key=score)
        move = descend(move, score, partial(_recouple, keep_noise=settings.noise is not None))
    if settings.noise is None and pilot.misfit > _LOCAL_MISFIT:
        move = descend(move, score, lambda move, sign: move._replace(noise=move.noise * 1.15**sign))
    return move


def prefers_langevin(pilot: Pilot, settings: Settings) -> bool:
    """Whether Langevin was asked for, or is allowed and the fit too poor for the linear-Gaussian chain."""
    allowed = pilot.warmup.has_gradient and not settings.needs_linear_gaussian
    return settings.needs_langevin or (allowed and pilot.misfit > _SAFE_MISFIT)


def best(pilot: Pilot, settings: Settings, n: int) -> Move:
    if prefers_langevin(pilot, settings):
        return langevin(pilot, settings, n)
    move = linear_gaussian(pilot, settings, n)
    if settings.needs_linear_gaussian or not pilot.warmup.has_gradient:
        return move
    if _at_equal_work(pilot, move) < 1.1 * _work(Move(True)):  # Langevin could hardly do better.
        return move
    return min(move, langevin(pilot, settings, n), key=partial(_at_equal_work, pilot))
