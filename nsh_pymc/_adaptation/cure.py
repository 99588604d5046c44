"""Tuning a sampler, and going back to a longer warm-up and a safer one when a run has failed its checks."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from nsh_pymc._adaptation.choose import Tuning, choose, families_for, papers_chain
from nsh_pymc._adaptation.families.family import Family
from nsh_pymc._adaptation.initialisation import Request
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.warmup import Warmup, prolong, warm_up, with_modes_among
from nsh_pymc._methods import METHODS
from nsh_pymc._options import CureOptions
from nsh_pymc._posterior.posterior import Context, Posterior
from nsh_pymc._results import Finding
from nsh_pymc._transport.transport import Draws, join

_LOG = logging.getLogger("nsh_pymc")
_CAUSES = "If the data cannot tell them apart, tighten their priors; if they can swap labels, order them."
_NEEDS_SHORTER_STEPS = Finding.DIVERGENCES | Finding.STUCK_CHAINS | Finding.REFUSED_STEPS | Finding.LOST_MASS


class Failure(NamedTuple):
    """What a run's checks found, as flags and in words.

    `shortfall` is the factor by which it needs more transitions, and `draws` are some of its points, in the
    model's coordinates.
    """

    findings: Finding
    reason: str
    shortfall: float
    draws: Draws


class Rung(NamedTuple):
    """A step of the ladder of cures.

    It has the `first` of the eligible families that may be chosen, the transitions in a draw, the goal of the
    robust kernel, and how often warm-up has been prolonged.
    """

    first: int = 0
    repeats: int = 1
    target_accept: float | None = None
    prolonged: int = 0


class Stage(NamedTuple):
    """All that the loop of cures knows as an attempt begins: what is tried, and the draws that `failed`."""

    warmup: Warmup | None
    tuning: Tuning
    failed: Sequence[Draws] = ()
    rung: Rung = Rung()
    restarts: int = 0


type Attempt = Callable[[Stage], Failure | None]
"""Runs a sampler and checks it."""


def next_rung(
    rung: Rung,
    method: str,
    failure: Failure,
    families: Sequence[Family],
    options: CureOptions,
    is_swept: bool = False,
) -> Rung | None:
    """What to try after `method` has failed; None if nothing is left.

    The cheapest family can stick in a tail of a good fit, so the next is tried on the same warm-up. Any other
    cure prolongs the warm-up, and takes the most robust family. If that had already failed, its steps get
    shorter, or each draw gets more transitions. No kernel hastens a sweep, so there those come first.
    """
    *cheap, robust = families
    needed = ceil(rung.repeats * failure.shortfall)
    more = min(needed, options.most_repeats) if needed < options.hopeless else rung.repeats
    if is_swept and failure.findings == Finding.SLOW_MIXING and rung.repeats == 1 < more:
        return rung._replace(repeats=more)
    if cheap and method == cheap[0].method.name and not cheap[0].method.needs_gradient:
        return rung._replace(first=1)
    if rung.prolonged == len(options.acceptances):
        return None
    repeats, goal = rung.repeats, rung.target_accept
    if method == robust.method.name:
        repeats = more
        if failure.findings & _NEEDS_SHORTER_STEPS and "target_accept" in robust.method.keywords:
            goal = max(goal or 0, options.acceptances[rung.prolonged])
        elif rung.prolonged and repeats == rung.repeats:
            return None
    return Rung(-1, repeats, goal, rung.prolonged + 1)


def _remedy(old: Rung, new: Rung) -> str:
    changes = {
        "a longer warm-up": new.prolonged > old.prolonged,
        "a more robust method": new.first != old.first,
        f"target_accept={new.target_accept}": new.target_accept != old.target_accept,
        f"{new.repeats} transitions a draw": new.repeats != old.repeats,
    }
    return " and ".join(change for change, is_made in changes.items() if is_made)


def _is_open(settings: Settings) -> bool:
    """Whether the user has left the sampler to be chosen. A fixed or biased chain is what was asked for."""
    fixed = (key for method in METHODS.values() for key in method.keywords if key != "target_accept")
    return settings.exact and not any(map(settings.given, fixed))


def _needs_warm_up(posterior: Posterior, settings: Settings, tune: int) -> bool:
    """The papers' chain needs one only for its checks and starts, or to adapt a sweep."""
    is_checked = tune > 0 and posterior.context is Context.NOTHING
    return (
        not settings.is_papers_chain or settings.decodes or is_checked or posterior.context is Context.SWEEP
    )


def _tuned(posterior: Posterior, warmup: Warmup, settings: Settings, rung: Rung) -> Tuning:
    posterior.monitor.phase("Choosing a kernel")
    settings = replace(settings, target_accept=rung.target_accept)
    return choose(posterior, warmup, settings, int(settings.n or 1), rung.first)._replace(
        repeats=rung.repeats
    )


def _say(posterior: Posterior, note: str) -> None:
    _LOG.info(note)
    posterior.monitor.note(note)


@np.errstate(all="ignore")
def _apart(posterior: Posterior, warmup: Warmup) -> str:
    """The variables on which a warm-up's chains are far from agreeing, if there are any."""
    if posterior.context is not Context.NOTHING:
        return ""
    return posterior.name(np.flatnonzero(warmup.r_hat() > posterior.options.cures.apart))


def first_stage(posterior: Posterior, starts: np.ndarray, settings: Settings, tune: int) -> Stage:
    """Warm up from points (chain, width) of the model, and choose a kernel."""
    families_for(posterior, settings)  # It refuses what cannot be served.
    if not _needs_warm_up(posterior, settings, tune):
        return Stage(None, papers_chain(settings, int(settings.n or 1), posterior.has_gradient))
    reads_pilot = settings.decodes or not settings.exact or posterior.context is not Context.NOTHING
    warmup = warm_up(
        posterior, starts, Request(tune, settings.reparametrizes, settings.may_jump, reads_pilot)
    )
    if names := _apart(posterior, warmup):
        _say(posterior, f"After warm-up the chains disagree on {names}, so the run may fail. {_CAUSES}")
    rung = Rung(target_accept=settings.target_accept)
    return Stage(warmup, _tuned(posterior, warmup, settings, rung), rung=rung)


def _cured(
    posterior: Posterior, stage: Stage, failure: Failure, settings: Settings, tune: int
) -> Stage | str:
    """The next stage if there is a cure left, or else anything that the user should be told.

    A failed run is evidence. If it has found a new mode, warm-up begins again with a component for that.
    Otherwise the next rung is tried.
    """
    warmup, old, failed, rung, restarts = stage
    assert warmup
    options, request = posterior.options.cures, Request(tune, settings.reparametrizes, settings.may_jump)
    posterior.monitor.heading = f"Cure {old.cures + 1}: "
    posterior.monitor.phase("Looking for modes")
    failed = [*failed, failure.draws]
    seen = join(failed) if Finding.LOST_MASS in failure.findings else failure.draws
    may_restart = options.learning and restarts < options.restarts
    found = with_modes_among(posterior, warmup, seen, request) if may_restart else None
    is_swept = posterior.context is Context.SWEEP
    if found and request.may_jump:
        new, remedy = rung, "jumps to a new mode that it had found"
    elif higher := next_rung(rung, old.method, failure, families_for(posterior, settings), options, is_swept):
        new, remedy = higher, _remedy(rung, higher)
    else:
        posterior.monitor.heading = ""
        posterior.monitor.phase("Finished, with no remedy left to try")
        return ""
    reasons = (*old.reasons, f"{failure.reason} The run was made again with {remedy}.")
    _say(posterior, f"Cure {len(reasons)}: {reasons[-1]}")
    warmup = found or warmup
    if new.prolonged > rung.prolonged:
        was_hopeless = failure.shortfall >= options.hopeless and _apart(posterior, warmup)
        is_close = failure.findings == Finding.SLOW_MIXING and failure.shortfall < options.most_repeats
        longer = request._replace(tune=posterior.afforded(tune)) if is_close else request
        warmup = prolong(posterior, warmup, longer, seen if options.learning else None)
        if was_hopeless and (names := _apart(posterior, warmup)):
            posterior.monitor.heading = ""
            posterior.monitor.phase("Finished, as no cure is likely to help")
            return f"No cure is likely to help: more warm-up left the chains apart in {names}. {_CAUSES}"
    tuning = _tuned(posterior, warmup, settings, new)
    tuning = tuning._replace(cures=len(reasons), reasons=reasons, cured=old.cured | failure.findings)
    return Stage(warmup, tuning, failed, new, restarts + bool(found))


def attempt_until_sound(
    posterior: Posterior, stage: Stage | str, settings: Settings, tune: int, attempt: Attempt
) -> str:
    """Call `attempt` until it passes or there is no cure left. Each must account for those that failed.

    Return why the cures were given up early, if they were.
    """
    while isinstance(stage, Stage) and (failure := attempt(stage)):
        may_cure = stage.warmup and tune and _is_open(settings) and posterior.options.cures.cures
        stage = _cured(posterior, stage, failure, settings, tune) if may_cure else ""
    return stage if isinstance(stage, str) else ""
