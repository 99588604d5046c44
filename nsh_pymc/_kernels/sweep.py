"""One update of every discrete element, in the model's own coordinates.

The log density is a sum of terms. The sites of a block share no term, so they are independent given the rest,
and one evaluation of the terms tries a new value for each (the chromatic sampler of Gonzalez, Low, Gretton
and Guestrin 2011).
"""

from typing import Any, NamedTuple

import numpy as np

from nsh_pymc._native.jit import kernel
from nsh_pymc._native.target import Function, call

GIBBS, METROPOLIS, EXCHANGE = range(3)

BLOCK = np.dtype(
    [(name, np.int64) for name in ("kind", "code", "table", "terms", "first", "end", "tries", "is_label")]
)
"""The sites from `first` to `end`, a function of so many `terms`, and how many values each site `tries`.

Labels, unlike counts, have no useful order.
"""

SITE = np.dtype(
    [(name, np.int64) for name in ("place", "first_term", "end_term", "first_member", "end_member")]
    + [(name, np.float64) for name in ("low", "high")]
)
"""The element at `place` of a point, its bounds, and the part of `Sweep.lists` that names its terms.

In an EXCHANGE block, a site is instead a set of other sites, its members.
"""

PROPOSAL = np.dtype([(name, np.float64) for name in ("step", "centre", "spread", "has_choice", "surprise")])
"""A site's mean `step`, and the `centre` and `spread` of its independent proposals.

A sweep notes whether it has ever seen a second possible value, and adds up -log p of the Gibbs draws.
"""

TRIAL = np.dtype(
    [(name, np.int64) for name in ("place", "partner")]
    + [(name, np.float64) for name in ("old", "partner_old", "logp", "log_odds")]
)
"""What a proposal has overwritten, the log density before it, and its log odds of being reversed."""

_ACCEPTANCE = 0.44  # The best for a random walk in one dimension (Gelman, Roberts and Gilks 1996).
_LEAST_STEP, _MOST_STEP = 0.5, 2.0**40  # Some steps stay longer than 1, and sums stay whole in a double.
_WILD = 0.25  # The share of independent proposals that ignore the fit.


class Sweep(NamedTuple):
    """A plan with one thread's working memory. With a positive `gain`, the `proposals` adapt."""

    blocks: np.ndarray
    sites: np.ndarray
    lists: np.ndarray
    proposals: np.ndarray
    gain: float
    terms: np.ndarray
    tried_terms: np.ndarray
    weights: np.ndarray
    trials: np.ndarray


@kernel
def _log_density(sweep: Sweep, site: Any, terms: np.ndarray) -> float:
    total = 0.0
    for i in range(site.first_term, site.end_term):
        total += terms[sweep.lists[i]]
    return total if total < np.inf else -np.inf


@kernel
def _cycled(site: Any, value: float, offset: int) -> float:
    """The value so many places on, round the support; the same one if the support has no more."""
    size = site.high - site.low + 1
    return value if offset >= size else value + offset - size * (value + offset > site.high)


@kernel
def _choose(weights: np.ndarray, rng: np.random.Generator) -> tuple[int, float]:
    """An index drawn by log weights, which are overwritten, and its probability."""
    largest, total = -np.inf, 0.0
    for k in range(weights.size):
        largest = max(largest, weights[k])
    if largest == -np.inf:
        return 0, 1.0
    for k in range(weights.size):
        weights[k] = 1.0 if weights[k] == largest else np.exp(weights[k] - largest)
        total += weights[k]
    left, chosen = total * rng.random(), 0
    for k in range(weights.size):
        if left >= 0 and weights[k] > 0:
            chosen, left = k, left - weights[k]
    return chosen, weights[chosen] / total


@kernel
def _gibbs(sweep: Sweep, block: Any, x: np.ndarray, rng: np.random.Generator) -> bool:
    """Draw each site from its full conditional, by enumeration (Geman and Geman 1984)."""
    sites, trials, tries = sweep.sites[block.first : block.end], sweep.trials, block.tries
    for j in range(sites.size):
        trials[j].old = x[sites[j].place]
        sweep.weights[j * tries] = _log_density(sweep, sites[j], sweep.terms)
    for k in range(1, tries):
        for j in range(sites.size):
            x[sites[j].place] = _cycled(sites[j], trials[j].old, k)
        call(Function(block.code, block.table), x, sweep.tried_terms[: block.terms])
        for j in range(sites.size):
            is_new = x[sites[j].place] != trials[j].old
            logp = _log_density(sweep, sites[j], sweep.tried_terms) if is_new else -np.inf
            sweep.weights[j * tries + k] = logp
            if logp > -np.inf:
                sweep.proposals[block.first + j].has_choice = 1.0
    moved = False
    for j in range(sites.size):
        k, probability = _choose(sweep.weights[j * tries : (j + 1) * tries], rng)
        x[sites[j].place] = _cycled(sites[j], trials[j].old, k)
        moved |= k > 0
        if sweep.gain:
            sweep.proposals[block.first + j].surprise -= np.log(probability)
    return moved


@kernel
def _step(proposal: Any, rng: np.random.Generator) -> float:
    length = 1 + np.floor(proposal.step * rng.standard_exponential())
    return length if rng.random() < 0.5 else -length


@kernel
def _nearest_to_zero(site: Any) -> float:
    return min(max(0.0, site.low), site.high)


@kernel
def _independent(site: Any, proposal: Any, is_label: bool, rng: np.random.Generator) -> float:
    """A draw from a discrete Laplace fit; or else any label, or a count of zero, which is often a mode."""
    if rng.random() < _WILD:
        anywhere = site.low + np.floor((site.high - site.low + 1) * rng.random())
        return anywhere if is_label else _nearest_to_zero(site)
    up = np.floor(proposal.spread * rng.standard_exponential())
    return proposal.centre + up - np.floor(proposal.spread * rng.standard_exponential())


@kernel
def _chance(site: Any, proposal: Any, is_label: bool, value: float) -> float:
    """The probability that `_independent` gives a value."""
    wild = 1 / (site.high - site.low + 1) if is_label else 1.0 * (value == _nearest_to_zero(site))
    fitted = np.tanh(0.5 / proposal.spread) * np.exp(-abs(value - proposal.centre) / proposal.spread)
    return _WILD * wild + (1 - _WILD) * fitted


@kernel
def _propose(sweep: Sweep, block: Any, j: int, walks: bool, x: np.ndarray, rng: np.random.Generator) -> None:
    """Change one site in `x`, or a pair of its members, unless that would leave the bounds."""
    site, proposal, trial = sweep.sites[block.first + j], sweep.proposals[block.first + j], sweep.trials[j]
    partner, is_label, trial.log_odds = site, block.is_label > 0, 0.0
    if block.kind == EXCHANGE:
        members = sweep.lists[site.first_member : site.end_member]
        first = int(members.size * rng.random())
        second = (first + 1 + int((members.size - 1) * rng.random())) % members.size
        site, partner = sweep.sites[members[first]], sweep.sites[members[second]]
        new = x[partner.place] if is_label else x[site.place] + _step(proposal, rng)
        partner_new = x[partner.place] + x[site.place] - new
    elif walks:
        new = partner_new = x[site.place] + _step(proposal, rng)
    else:
        new = partner_new = _independent(site, proposal, is_label, rng)
        back = _chance(site, proposal, is_label, x[site.place])
        trial.log_odds = np.log(back / _chance(site, proposal, is_label, new))
    trial.place, trial.old = site.place, x[site.place]
    trial.partner, trial.partner_old = partner.place, x[partner.place]
    if site.low <= new <= site.high and partner.low <= partner_new <= partner.high:
        x[site.place], x[partner.place] = new, partner_new


@kernel
def _metropolis(sweep: Sweep, block: Any, x: np.ndarray, rng: np.random.Generator) -> bool:
    """Alternate a random walk with independent proposals (Tierney 1994), or exchange within pairs."""
    sites, moved = sweep.sites[block.first : block.end], False
    for j in range(sites.size):
        sweep.trials[j].logp = _log_density(sweep, sites[j], sweep.terms)
    for attempt in range(block.tries):
        walks = block.kind == EXCHANGE or attempt % 2 == 1
        for j in range(sites.size):
            _propose(sweep, block, j, walks, x, rng)
        call(Function(block.code, block.table), x, sweep.tried_terms[: block.terms])
        for j in range(sites.size):
            trial, proposal = sweep.trials[j], sweep.proposals[block.first + j]
            logp, accepted = _log_density(sweep, sites[j], sweep.tried_terms), False
            if x[trial.place] != trial.old and logp > -np.inf:
                proposal.has_choice = 1.0
                odds = logp - trial.logp + trial.log_odds
                accepted = trial.logp == -np.inf or odds > -rng.standard_exponential()
            if accepted:
                trial.logp, moved = logp, True
            else:
                x[trial.place], x[trial.partner] = trial.old, trial.partner_old
            if walks and sweep.gain:
                step = proposal.step * np.exp(sweep.gain * (accepted - _ACCEPTANCE))
                proposal.step = min(max(step, _LEAST_STEP), _MOST_STEP)
    return moved


@kernel
def update(sweep: Sweep, x: np.ndarray, halt: np.ndarray, rng: np.random.Generator) -> bool:
    """Update each block of `x` in turn. Return whether anything has changed."""
    moved, known = False, Function(0, 0)  # The function whose values at `x` are in `sweep.terms`.
    for i in range(sweep.blocks.size):
        block = sweep.blocks[i]
        if halt[0]:
            break
        if block.code != known.code or block.table != known.table:
            known = Function(block.code, block.table)
            call(known, x, sweep.terms[: block.terms])
        if _gibbs(sweep, block, x, rng) if block.kind == GIBBS else _metropolis(sweep, block, x, rng):
            moved, known = True, Function(0, 0)
    return moved
