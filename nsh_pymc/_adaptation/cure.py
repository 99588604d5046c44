"""Going back to a longer warm-up and a safer sampler, when a run has failed its checks."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from nsh_pymc._adaptation.choose import Tuning, choose, eligible
from nsh_pymc._adaptation.families import FAMILIES
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.warmup import Warmup, prolong
from nsh_pymc._transport.posterior import Posterior

# After a divergence, at each prolonged warm-up. There are no more than these.
_CAUTIOUS_ACCEPTANCE = (0.9, 0.97)
# A run that needs this many times the most repeats gets none, as they would only delay its warning.
_HOPELESS = 3
MOST_REPEATS = 8
"""Transitions a draw. A run that needs more is better lengthened by its user."""


class Failure(NamedTuple):
    """Whether a run needs shorter steps, and the factor by which it needs more transitions."""

    diverged: bool
    shortfall: float


def _is_open(settings: Settings) -> bool:
    """Whether the user has left the sampler to be chosen. A fixed or biased chain is what was asked for."""
    fixed = (key for family in FAMILIES for key in family.keywords if key != "target_accept")
    return settings.exact and not any(map(settings.given, fixed))


def tune_until_sound(
    posterior: Posterior,
    warmup: Warmup,
    settings: Settings,
    n: int,
    tune: int,
    attempt: Callable[[Warmup, Tuning], Failure | None],
    prolong: Callable[[Posterior, Warmup, int, bool, bool], Warmup] = prolong,
) -> None:
    """Call `attempt`, which runs a sampler and checks it, until it passes or there is no cure left.

    The cheapest family can stick in a tail of a good fit, so the next is tried on the same warm-up. Any other
    cure prolongs the warm-up by `tune` draws, and takes the most robust family that the settings allow. If
    that had already failed, its steps get shorter, or each draw gets more transitions.
    """
    *cheap, robust = eligible(settings, posterior.has_gradient)
    tuning = choose(posterior, warmup, settings, n)
    failure = attempt(warmup, tuning)
    if not (failure and tune and _is_open(settings)):
        return
    if cheap and tuning.method == cheap[0].name and not cheap[0].needs_gradient:
        tuning = choose(posterior, warmup, settings, n, first=1)._replace(cures=1)
        failure = attempt(warmup, tuning)
    for round_, acceptance in enumerate(_CAUTIOUS_ACCEPTANCE):
        if failure is None:
            break
        repeats, cures = tuning.repeats, tuning.cures + 1
        if tuning.method == robust.name:
            if (needed := ceil(repeats * failure.shortfall)) < _HOPELESS * MOST_REPEATS:
                repeats = min(needed, MOST_REPEATS)
            if failure.diverged and "target_accept" in robust.keywords:
                settings = replace(settings, target_accept=max(settings.target_accept or 0, acceptance))
            elif round_ and repeats == tuning.repeats:
                break
        warmup = prolong(posterior, warmup, tune, settings.reparametrizes, settings.may_jump)
        tuning = choose(posterior, warmup, settings, n, first=-1)._replace(repeats=repeats, cures=cures)
        failure = attempt(warmup, tuning)
