"""Judging one attempt at sampling: against what earlier ones saw, and for what a cure could mend."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from nsh_pymc._adaptation import tails, warmup_chains
from nsh_pymc._adaptation.chains import Trace, new_trace
from nsh_pymc._adaptation.cure import Failure
from nsh_pymc._diagnostics.checks import Problem
from nsh_pymc._drivers.runs import Chains
from nsh_pymc._native.target import Function
from nsh_pymc._posterior.posterior import WARMUP_CHAINS
from nsh_pymc._transport.mixture import labelled
from nsh_pymc._transport.transport import Draws


def _lacks_mass(chains: Chains, trace: Trace, earlier: Draws) -> bool:
    """Whether `earlier` draws lie in a region that this run never entered, and that may hold real mass.

    A failed chain often sticks in a far tail, so being there proves nothing. But the chains are reversible,
    and a region's mass is the rate of entering it times the length of a stay. So this sampler is started
    there. If it soon comes back, the region is as light as the run says.
    """
    posterior, transport = chains.posterior, chains.tuning.choice.transport
    white = transport.whiten(earlier._replace(x=labelled(transport, earlier.x, posterior.rng)))
    is_missed = tails.is_outside(earlier.logp, tails.distances(white), trace.lp, trace.distance)
    if not (rows := tails.some_of(is_missed, WARMUP_CHAINS)).size:
        return False
    # With no column of values, `lp` would be the density in white coordinates.
    probes = new_trace((len(rows), posterior.options.cures.return_time), 1)
    Chains(posterior, chains.tuning, white.x[rows], Function()).advance(probes)
    return bool(tails.is_outside(probes.lp, probes.distance, trace.lp, trace.distance).all(1).any())


@np.errstate(all="ignore")
def account_for(chains: Chains, trace: Trace, failed: Sequence[Draws]) -> None:
    """Note in the chains' tuning if their `trace` lacks mass that the attempts which `failed` saw.

    Call it before their statistics are read.
    """
    if chains.tuning.choice.move.exact and any(_lacks_mass(chains, trace, draws) for draws in failed):
        chains.tuning = chains.tuning._replace(report=chains.tuning.report._replace(lost_mass=True))


def failure(chains: Chains, trace: Trace, found: Sequence[Problem]) -> Failure | None:
    """What a cure should mend; None if there is nothing that one could."""
    if not (curable := [problem for problem in found if problem.finding]):
        return None
    findings, reason = reduce(or_, (p.finding for p in curable)), " ".join(p.headline for p in curable)
    draws = warmup_chains.in_model(
        chains.posterior, chains.tuning.choice.transport, np.concatenate(trace.thinned)
    )
    return Failure(findings, reason, max(p.shortfall for p in curable), draws)
