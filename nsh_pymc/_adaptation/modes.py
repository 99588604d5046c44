"""A multistart search for modes, each with Laplace's approximation.

A mode is only a hint. The density of a hierarchy is unbounded as a scale nears 0, so the search is made with
its effects standardised. That leaves Laplace's marginal density, which has no such spike.
"""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from scipy.constants import golden_ratio

from nsh_pymc._adaptation import screening, slabs
from nsh_pymc._adaptation.laplace import Mode, ascend, is_rounding_spike, standardise_at, standardised
from nsh_pymc._adaptation.lbfgs import maximise
from nsh_pymc._posterior.posterior import Posterior
from nsh_pymc._transport.affine import identity
from nsh_pymc._transport.transport import Draws, Transport, join

_PAIRS, _NEAREST, _FARTHEST = 48, 0.5, 10.0  # Of opposite further starts, and the range of their offsets.
_LINE = np.linspace(0, 1, 17)[:, None]  # Where a valley is sought between two points.
_FAR_BETTER = 10.0  # In nats a coordinate: more than Laplace's approximation errs by, even in a neck.
_SCREENED_SHARE = 0.25  # Of a round's evaluations, for screened points and the prior's, which start close.


class Multistart(NamedTuple):
    """The structural layers, and the separated modes that hold any mass, heaviest first.

    `first` is where the first run ended. It `is_confirmed` if it is a mode that other runs reached too. The
    neck of a funnel can pass for a mode where rounding stops a run, but no two runs stop at the same place.
    """

    layers: Transport
    modes: list[Mode]
    first: Mode
    is_confirmed: bool


def profile(posterior: Posterior, layers: Transport, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The log density along the line between two points."""
    return posterior.evaluate(layers, start + _LINE * (end - start), with_gradient=False).logp


def _is_valley(posterior: Posterior, layers: Transport, known: np.ndarray, new: np.ndarray) -> bool:
    """Whether the log density between two points falls well below its chord, and also below the `new` one.

    Its depth below the lower end would miss a spike on the flank of a wide mode. The chord alone would count
    a run that has stalled far out in a heavy tail.
    """
    logp = profile(posterior, layers, known, new)
    chord = logp[0] + _LINE[:, 0] * (logp[-1] - logp[0])
    return not ((logp > chord - posterior.options.modes.valley).all() or (logp >= logp[-1]).all())


def _is_at(posterior: Posterior, mode: Mode, z: np.ndarray, logp: np.ndarray | float) -> np.ndarray:
    """Whether points (..., width) lie within an sd of the mode, and at about its height."""
    gap = np.linalg.norm(mode.fit.to_white(z[..., : posterior.d]), axis=-1)
    return np.asarray((gap < 1) & (logp < mode.logp + posterior.options.modes.valley))


def _is_known(posterior: Posterior, layers: Transport, modes: list[Mode], z: np.ndarray, logp: float) -> bool:
    return any(_is_at(posterior, mode, z, logp) for mode in modes) or not all(
        _is_valley(posterior, layers, mode.z, z) for mode in modes
    )


def _further_starts(posterior: Posterior, starts: np.ndarray) -> np.ndarray:
    """The offsets' sizes follow the golden ratio's sequence, so that however few are used span the range."""
    sizes = _FARTHEST * (_NEAREST / _FARTHEST) ** (np.arange(_PAIRS)[:, None] * golden_ratio % 1)
    directions = posterior.rng.standard_normal((_PAIRS, posterior.d))
    offsets = sizes * directions / np.sqrt(np.mean(directions**2, axis=1, keepdims=True))
    far = np.resize(starts, (2 * len(offsets), posterior.width))
    far[:, : posterior.d] += np.hstack([offsets, -offsets]).reshape(-1, posterior.d)
    return far


def _prior_points(posterior: Posterior, layers: Transport, start: np.ndarray) -> Draws:
    """Draws of the prior in the layers' coordinates, by falling density. `start` fills in what they lack."""
    drawn = posterior.prior_draws()[:, : posterior.d]
    x = np.tile(start, (len(drawn), 1))
    x[:, : posterior.d] = np.where(np.isfinite(drawn), drawn, start[: posterior.d])
    points = posterior.evaluate(layers, layers.inverse(x), with_gradient=False)
    return points.rows(np.argsort(-points.logp)[: None if posterior.options.modes.prior_starts else 0])


def _heavy(posterior: Posterior, modes: list[Mode]) -> list[Mode]:
    """Those that hold any mass, heaviest first."""
    modes = sorted(modes, key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - posterior.options.modes.negligible]


def _extend(
    posterior: Posterior, layers: Transport, modes: list[Mode], starts: np.ndarray, rounds: float
) -> int:
    """Add the new modes that runs from `starts`, in the layers' coordinates, reach on so many rounds' budget.

    Return how many came back to the first mode.
    """
    if not len(starts):
        return 0
    fit, budget = (
        modes[0].fit if modes else identity(posterior.d),
        rounds * posterior.options.modes.evaluations,
    )
    budget = posterior.afforded(budget) if len(modes) == 1 else budget  # A second mode may be one of many.
    ends, logps, reached = maximise(
        posterior, layers.then(fit), Transport([fit]).inverse(starts), int(budget)
    )
    ends, logps = Transport([fit]).forward(ends[reached]), logps[reached] - fit.log_volume
    returned = _is_at(posterior, modes[0], ends, logps) if modes else np.zeros(len(ends), bool)
    for z, logp in zip(ends[~returned], logps[~returned], strict=True):
        if not _is_known(posterior, layers, modes, z, logp):
            _, new, found = ascend(posterior, layers, z, fit, False)
            if found and not _is_known(posterior, layers, modes, new.z, new.logp):
                modes.append(new)
    return int(returned.sum())


def better_start(posterior: Posterior, start: np.ndarray, first: Mode) -> np.ndarray | None:
    """The end of a climb in the model's own coordinates, if it is far above the `first` in standardised ones.

    Effects that follow a prior which is far from the data can overflow, and so stop a climb.
    """
    x = maximise(posterior, Transport(), start[None])[0]
    layers = standardise_at(posterior, x[0])
    logp = posterior.evaluate(layers, standardised(posterior, layers, x), with_gradient=False).logp[0]
    is_better = logp > first.logp + _FAR_BETTER * posterior.d and len(layers) == len(posterior.levels)
    return x if is_better and not is_rounding_spike(posterior, x) else None


def search(posterior: Posterior, starts: np.ndarray, tune: int) -> Multistart:
    """Look for modes from the chains' starts.

    Beyond those, runs begin ever farther off while that stays cheap, since a few chains often all land in one
    of two modes. Then they begin at draws of the prior, and at screened points. Where there are several
    modes, the search goes on until it finds no more, or too many.
    """
    options, origin, layers = posterior.options.modes, starts[0], standardise_at(posterior, starts[0])
    layers, first, found = ascend(
        posterior, layers, standardised(posterior, layers, starts[:1])[0], identity(posterior.d), True
    )
    starts, modes = standardised(posterior, layers, starts), [first] if found else []
    returned = _extend(
        posterior, layers, modes, np.vstack([starts[1:], _further_starts(posterior, starts)]), 1
    )
    known, unclimbed = 0, posterior.evaluate(layers, starts, with_gradient=False)
    spare = screening.spare_evaluations(posterior, tune)
    while known < len(heavy := _heavy(posterior, modes)) <= options.most:
        known, from_prior = len(heavy), _prior_points(posterior, layers, origin)
        if known > 1:
            _extend(posterior, layers, modes, _further_starts(posterior, starts), known)
        screened = screening.promising(posterior, heavy, screening.scattered(posterior, layers, heavy, spare))
        screened = screened.rows(slice(None if len(screened.x) and options.screening else 0))
        starts_in_turn = [x for pair in zip_longest(screened.x, from_prior.x) for x in pair if x is not None]
        _extend(posterior, layers, modes, np.array(starts_in_turn), known * _SCREENED_SHARE)
        on_axes = slabs.along_axes(posterior, layers, heavy, spare)
        slabs.add(posterior, layers, modes, join([unclimbed, from_prior, screened, on_axes]))
    return Multistart(layers, heavy, first, returned > 0)


def among(posterior: Posterior, known: Multistart, draws: Draws) -> Multistart:
    """With any new modes that some draws of the model have come upon."""
    if not 0 < len(known.modes) <= posterior.options.modes.most:
        return known
    modes, points = list(known.modes), screening.promising(posterior, known.modes, known.layers.whiten(draws))
    _extend(posterior, known.layers, modes, points.x, _SCREENED_SHARE)
    if len(modes) > 1:  # Chains that have only ever seen one mode are on its slab, if it has one.
        slabs.add(posterior, known.layers, modes, points)
    return known._replace(modes=_heavy(posterior, modes))
