"""What the compiled path does differently for a model with discrete variables."""

from collections.abc import Callable
from math import ceil
from typing import Any

import numpy as np

from nsh_pymc._adaptation import mixed
from nsh_pymc._adaptation.chains import new_record
from nsh_pymc._adaptation.choose import Tuning
from nsh_pymc._adaptation.cure import MOST_REPEATS, Failure, tune_until_sound
from nsh_pymc._adaptation.decoding import Decoding
from nsh_pymc._adaptation.families.family import Choice
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.warmup import Warmup
from nsh_pymc._diagnostics.checks import Problem
from nsh_pymc._drivers.runs import Chains
from nsh_pymc._kernels.alternating import Stay
from nsh_pymc._kernels.sweep import Sweep, update
from nsh_pymc._native.jit import jit
from nsh_pymc._native.target import Function
from nsh_pymc._results import Fallback
from nsh_pymc._transport.mixed import MixedPosterior
from nsh_pymc._transport.posterior import Posterior
from nsh_pymc._transport.transport import Transport

# With steps that grow by this factor, a count can move by a million.
_REPAIR_SWEEPS, _REPAIR_GROWTH = 20, 2.0
_RESETTLING = 100  # Draws. They suffice if a run of a thousand passes its checks.


class _SweepsAlone(Tuning):
    """For a model with no continuous variable, and so no `distance` by which to see a chain stick."""

    def stats(self) -> dict[str, Any]:
        own = {"exact": True, "n": self.n, "repeats": self.repeats, "distance": np.nan}
        return own | self.decoder_stats()


@jit
def _sweep_rows(sweep: Sweep, x: np.ndarray, halt: np.ndarray, rng: np.random.Generator) -> None:
    for row in range(len(x)):
        update(sweep, x[row], halt, rng)


def _repaired(posterior: MixedPosterior, x: np.ndarray) -> np.ndarray:
    """The points, with other discrete values where theirs are impossible, if sweeps can find some.

    PyMC's initial point ignores the data: it can call a site empty at which an animal was seen.
    """
    x, (low, high, _), own = x.copy(), posterior.supports, slice(posterior.d, posterior.width - 1)
    is_bounded = ((low[own] <= x[:, own]) & (x[:, own] <= high[own])).all(1)
    sweep = posterior.sweep()
    for _ in range(_REPAIR_SWEEPS):
        is_impossible = is_bounded & ~np.isfinite(posterior.evaluate(Transport(), x, False).logp)
        if not is_impossible.any():
            break
        _sweep_rows(sweep, rows := x[is_impossible], posterior.guard.halt, posterior.rng)
        x[is_impossible] = rows
        sweep.proposals["step"] *= _REPAIR_GROWTH
    return x


def starting_points(
    posterior: Posterior, centres: np.ndarray, movable: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Possible centres, and the entries to jitter. The first sweep will scatter the discrete ones."""
    if not isinstance(posterior, MixedPosterior):
        return centres, movable
    return _repaired(posterior, centres), movable & (np.arange(movable.shape[1]) < posterior.d)


def resettled(
    posterior: MixedPosterior, tuning: Tuning, z: np.ndarray, explain: Callable[[np.ndarray], str]
) -> np.ndarray:
    """White positions after the data have changed. No mode shows how far the mass has moved, so they run."""
    transport, (low, high, _) = tuning.choice.transport, posterior.supports
    x = transport.forward(z)
    x[:, :-1] = np.clip(x[:, :-1], low, high)
    x = _repaired(posterior, x)
    if not (is_valid := np.isfinite(posterior.evaluate(Transport(), x, False).logp)).all():
        raise ValueError(explain(x[~is_valid][0]))
    chains = Chains(posterior, tuning, transport.inverse(x), Function())
    chains.advance(new_record((len(x), _RESETTLING), 0))
    return chains.positions


def frozen(posterior: MixedPosterior) -> list[Problem]:
    """A variable that never had a choice would pass every check of its draws."""
    choices, places = posterior.proposals["has_choice"][posterior.slots], posterior.slots[1]
    owned = {own.name: choices[np.isin(places, list(own.terms))] for own in posterior.factors}
    if not (names := [name for name, own in owned.items() if own.size and not own.any()]):
        return []
    message = (
        f"No other value of {', '.join(names)} was possible, one or two elements at a time: unless the data "
        "fix it, a hard constraint has frozen the chains. Compute the constrained variable from the others."
    )
    return [Problem(message)]


def tune_mixed(
    posterior: MixedPosterior,
    starts: np.ndarray,
    settings: Settings,
    tune: int,
    attempt: Callable[[Warmup, Tuning], Failure | None],
) -> None:
    """Warm up, and go on as `tune_until_sound` does."""
    if not settings.exact:
        raise ValueError("exact=False is defined for continuous variables only: leave it out for this model.")
    warmup, n = mixed.warm_up(posterior, starts, tune, settings.reparametrizes), int(settings.n or 1)
    if posterior.d:
        tune_until_sound(posterior, warmup, settings, n, tune, attempt, mixed.prolong)
        return
    still: Any = Stay()
    decoding = Decoding(None, Fallback.NO_GRADIENT) if settings.decodes else None
    tuning = _SweepsAlone("gibbs", Choice(still, Transport()), n, decoder=settings.decoder, decoding=decoding)
    if (failure := attempt(warmup, tuning)) and tune:
        repeats = min(ceil(failure.shortfall), MOST_REPEATS)
        attempt(mixed.prolong(posterior, warmup, tune, False), tuning._replace(repeats=repeats, cures=1))
