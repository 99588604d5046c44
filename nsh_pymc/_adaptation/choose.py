"""From settings and a finished warm-up to a frozen sampler."""

from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._adaptation import fitting
from nsh_pymc._adaptation.chains import Schedule, schedule
from nsh_pymc._adaptation.decoding import Decoding, checked, fitted
from nsh_pymc._adaptation.families import FAMILIES, sweeps
from nsh_pymc._adaptation.families.family import Choice, Family, fixed_length_limit, gaussian_core_limit
from nsh_pymc._adaptation.forecast import Pilot
from nsh_pymc._adaptation.settings import Settings
from nsh_pymc._adaptation.warmup import Warmup
from nsh_pymc._arguments import one_of
from nsh_pymc._methods import METHODS
from nsh_pymc._posterior.posterior import Context, Posterior
from nsh_pymc._results import DECODERS, Fallback, Finding
from nsh_pymc._transport.mixture import components
from nsh_pymc._transport.transport import Transport

_NEAR = 1.1  # A cost within this factor of a family's bound leaves that family too little to gain.


class WarmupReport(NamedTuple):
    """What warm-up says about the target, as it goes into `sample_stats`.

    `lost_mass` says that an earlier attempt saw a region which this sampler neither visits nor soon leaves.
    """

    misfit: float = np.nan
    misfit_limit: float = np.inf
    modes: int = 0
    unvisited_mass: float = np.nan
    runaway: bool = False
    lost_mass: bool = False


Evidence = WarmupReport  # The name in samplers that release 0.1.0 pickled.


class Tuning(NamedTuple):
    """A frozen sampler of the family `method`. Each draw is `repeats` transitions.

    It came after so many `cures`, which were made for these `reasons`, and which `cured` these findings.
    """

    method: str
    choice: Choice
    n: int
    report: WarmupReport = WarmupReport()
    repeats: int = 1
    cures: int = 0
    decoder: str = "weighted"
    decoding: Decoding | None = None
    reasons: tuple[str, ...] = ()
    cured: Finding = Finding.NONE

    @property
    def family(self) -> Family:
        return next(family for family in (*FAMILIES, sweeps.FAMILY) if family.method.name == self.method)

    @property
    def schedule(self) -> Schedule:
        return schedule(self.choice.move, components(self.choice.transport), self.repeats)

    def stats(self) -> dict[str, Any]:
        """The constant entries of `sample_stats`."""
        move, _, cost, bias, variance_ratio, _ = self.choice
        forecasts = {"predicted_cost": cost, "predicted_bias": bias, "variance_ratio": variance_ratio}
        own = {
            "exact": move.exact,
            "n": self.n,
            "repeats": self.repeats,
            "components": self.schedule.components,
            "cured": int(self.cured),
        }
        return own | self.decoder_stats() | self.family.statistics(move) | forecasts | self.report._asdict()

    def decoder_stats(self) -> dict[str, int]:
        own = {}
        if self.decoder != "weighted":
            own["decoder"] = DECODERS.index(self.decoder)
        if self.decoding:
            own["decoder_fallback"] = int(self.decoding.fallback)
        return own


def eligible(settings: Settings, has_gradient: bool) -> list[Family]:
    """The families that can serve the settings, or an error that says why none can."""
    for method in settings.methods:
        one_of("method", method, ["auto", *METHODS])
    given = {key for method in METHODS.values() for key in method.keywords if settings.given(key)}
    named = [family for family in FAMILIES if {"auto", family.method.name} & set(settings.methods)]
    if not (families := [family for family in named if given <= set(family.method.keywords)]):
        owners = "; ".join(
            f"method={name!r} takes {', '.join(own.keywords)}" for name, own in METHODS.items()
        )
        raise ValueError(f"These settings belong to different methods, so give those of only one: {owners}.")
    if not (families := [family for family in families if settings.exact or family.method.may_be_unadjusted]):
        raise ValueError(
            "target_accept and method='walnuts' choose a sampler that is always exact: leave out exact."
        )
    if not (families := [family for family in families if has_gradient or not family.method.needs_gradient]):
        raise ValueError(
            "This sampler needs the gradient of the log density, and part of this model has none. "
            "Use LinearGaussian (method='linear_gaussian'), or give the model's Op a gradient."
        )
    return families


def families_for(posterior: Posterior, settings: Settings) -> list[Family]:
    """Those that are eligible on this posterior, from the cheapest to the most robust."""
    if posterior.context is Context.SWEEP and not settings.exact:
        raise ValueError("exact=False is defined for continuous variables only: leave it out for this model.")
    return eligible(settings, posterior.has_gradient) if posterior.d else [sweeps.FAMILY]


def papers_chain(settings: Settings, n: int, has_gradient: bool) -> Tuning:
    """The chain of fixed settings in the model's own coordinates, with no forecast."""
    [family] = eligible(settings, has_gradient)
    assert family.papers_chain
    return Tuning(
        family.method.name, Choice(family.papers_chain(settings), Transport()), n, decoder=settings.decoder
    )


def _transport(posterior: Posterior, warmup: Warmup, settings: Settings) -> Transport:
    if settings.precondition is None:
        return Transport()
    if settings.precondition == "auto":
        return warmup.transport
    return fitting.refit(posterior, warmup.pilot, warmup.transport, warmup.widening, settings.precondition)[0]


def _best(pilot: Pilot, settings: Settings, n: int, first: int) -> tuple[Family, Choice]:
    *cheap, robust = eligible(settings, pilot.posterior.has_gradient)[first:]
    safe = (family for family in cheap if pilot.misfit <= family.safe_misfit(pilot.posterior.d))
    best: tuple[Family, Choice] | None = None
    for family in *safe, robust:
        if best is None or best[1].at_equal_work > _NEAR * family.bound(pilot):
            choice = family.tune(pilot, settings, n)
            if best is None or choice.at_equal_work < best[1].at_equal_work:
                best = family, choice
    assert best
    return best


@np.errstate(all="ignore")
def choose(posterior: Posterior, warmup: Warmup, settings: Settings, n: int, first: int = 0) -> Tuning:
    """The safe family of least cost at equal work, of the eligible ones from the `first` on."""
    if not posterior.d:
        no_decoder = Decoding(None, Fallback.NO_GRADIENT) if settings.decodes else None
        return Tuning(
            sweeps.FAMILY.method.name, sweeps.CHOICE, n, decoder=settings.decoder, decoding=no_decoder
        )
    transport, d, decoding = _transport(posterior, warmup, settings), posterior.d, None
    family, choice = _best(Pilot(posterior, warmup, transport, settings), settings, n, first)
    if settings.decodes and (decoding := fitted(posterior, warmup, choice)).decoder:
        pilot = Pilot(posterior, warmup, transport, settings, decoding.decoder)
        own_family, own_choice = _best(pilot, settings, n, first)
        decoding, cost = checked(posterior, warmup, own_choice, decoding, n)
        if decoding.decoder:
            family, choice = own_family, own_choice._replace(cost=cost)
    limit = family.warned_misfit(d) if choice.move.exact else gaussian_core_limit(d)
    if warmup.paired and choice.move.exact:  # A target that shifts with its context has a harmless misfit.
        limit = max(limit, fixed_length_limit(d))
    if warmup.misfit() > limit and not posterior.options.kernels.misfit_limits:
        limit = np.inf
    report = WarmupReport(warmup.misfit(), limit, warmup.modes, warmup.unvisited, warmup.runaway)
    return Tuning(family.method.name, choice, n, report, decoder=settings.decoder, decoding=decoding)
