"""Tuning the robust kernel, whose trajectories choose their own length and halve their own steps."""

import numpy as np

from nsh_pymc._adaptation import warmup_chains
from nsh_pymc._adaptation.families.family import Choice, Family, from_forecast
from nsh_pymc._adaptation.fitting import is_dear
from nsh_pymc._adaptation.forecast import Pilot, work
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._methods import METHODS

_MAX_DEPTH = 10  # Stan's.
_ADAPTATION_DEPTH = 6  # The energy error of a stable trajectory has stopped growing by then.
_LEAST_STEPS, _LEAST_COST = 3, 1.5  # Of a draw on a Gaussian, where its squares are correlated.


def _bound(pilot: Pilot) -> float:
    """A trajectory turns back after half a period."""
    return _LEAST_COST * (work(max(np.pi / pilot.warmup.step, _LEAST_STEPS), uses_gradient=True) + pilot.sunk)


def _tune(pilot: Pilot, settings: Settings, n: int) -> Choice:
    first = float(pilot.sd.min()) if settings.is_raw else pilot.warmup.step
    goal = float(settings.target_accept or warmup_chains.ACCEPTANCE)
    adapting = warmup_chains.with_gradient(first, _ADAPTATION_DEPTH, goal, settings.is_raw)
    is_as_warmed = goal == warmup_chains.ACCEPTANCE and pilot.transport is pilot.warmup.transport
    step = first if is_as_warmed and is_dear(pilot.posterior, pilot.transport) else pilot.adapt(adapting)
    move = adapting.move._replace(step_size=step, max_depth=_MAX_DEPTH)  # type: ignore[call-arg]
    return from_forecast(move, pilot, pilot.forecast(move), n)


FAMILY = Family(
    method=METHODS["walnuts"],
    tune=_tune,
    statistics=lambda move: {"step_size": move.step_size},
    safe_misfit=lambda d: np.inf,
    warned_misfit=lambda d: np.inf,
    bound=_bound,
    builds_trees=True,
)
