"""What the filter warns of."""

import numpy as np

from nsh_pymc._filtering.engine import Engine
from nsh_pymc._filtering.update.allocate import AUTO_COMPONENTS
from nsh_pymc._filtering.update.workspace import History

_STUCK = 0.2  # A mean acceptance rate below this earns a warning,
_ENOUGH_DRAWS = 50  # if it rests on this many draws.


def lost(engine: Engine, when: str) -> str:
    advice = "Check the model's noise and `initial`, and the data for outliers."
    options = engine.options
    if engine.workspace.memory.non_gaussian[0] and options.propagate and not options.raw:
        wanted = max(AUTO_COMPONENTS, 2 * options.components)
        advice = (
            f"Set components={wanted} to keep more hypotheses alive. If that does not help, the state moves "
            "further than the model's noise or `initial` allows."
        )
    return (
        f"The filter was lost {when}: the observations fit another state far better than they fit the "
        f"belief, so its sd is too small there. {advice}"
    )


def of_scales(names: list[str]) -> str:
    return (
        f"The spread of a free variable depends on the state {', '.join(names)}. With so few components such "
        f"a scale comes out too small, and too sure. Set components={AUTO_COMPONENTS}, or give it a prior "
        "in nsh.unroll."
    )


def of_series(engine: Engine, history: History, times: np.ndarray) -> list[str]:
    messages = []
    if history.diverging.size >= _ENOUGH_DRAWS and history.acceptance_rate.mean() < _STUCK:
        messages.append(
            f"Only {history.acceptance_rate.mean():.0%} of proposals were accepted, so the draws say little. "
            "Leave step_size to be chosen, or write the model so that each step's posterior is nearer "
            "Gaussian."
        )
    if count := history.lost.sum():
        first = times[history.lost.argmax()]
        messages.append(lost(engine, f"in {count:,} of {times.size:,} steps, first at time {first}"))
    return messages
