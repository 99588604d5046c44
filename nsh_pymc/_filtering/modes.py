"""A search for a second peak, and a move between the two.

A heavy tail gives a surprising observation two explanations, and a Langevin chain finds only the nearer. So
the filter looks along lines through its peak for a place where the density rises again. It looks after a
surprise, often while that succeeds, and seldom otherwise.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.decode import fitted
from nsh_pymc._filtering.joint import Joint, evaluate
from nsh_pymc._filtering.peak import Peak
from nsh_pymc._kernels.state import Chain, copy_point, metropolis
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, copy, dot, solve_transposed
from nsh_pymc._native.target import Target, log_density

_NEGLIGIBLE = 8.0  # A second peak whose log density is this far below the first's is ignored.
_EFFORT = 0.4  # The most lines to follow, per draw.
_HOPELESS = 300.0  # A line is given up at this depth.


class Search(NamedTuple):
    """`other` is the second peak, and `leap` (axis, 1) leads to it.

    `luck` is the recent share of searches that succeeded. `usual` holds the recent mean of the peak's log
    density and its mean absolute deviation.
    """

    luck: np.ndarray
    usual: np.ndarray
    other: np.ndarray
    leap: np.ndarray
    line: np.ndarray


def new_search(d: int) -> Search:
    return Search(np.array([0.01]), np.zeros(2), np.zeros(d), np.zeros((d, 1)), np.zeros(d))


@kernel
def _aim(peak: Peak, line: np.ndarray, i: int, alone: bool, sign: float) -> None:
    """One sd of free variable `i`, by its own noise `alone`, or by all that the fit says moves it."""
    sd = np.sqrt(fitted(peak, i, i))
    for j in range(line.size):
        line[j] = sign * sd if alone and j == i else 0.0
    if not alone:
        for j in range(line.size):
            add(sign * peak.slopes[j, i] / sd, peak.axes[j], line)


@kernel
def _follow(joint: Joint, peak: Peak, line: np.ndarray, distance: float, n_evals: np.ndarray) -> float:
    """Double the distance until the density has risen and falls again, then close in on the top.

    Return its log density, or -inf if there is none. The top is left in `peak.trial`.
    """
    near, rise, far, fall, closing = 0.0, 0.0, 0.0, 0.0, 0
    while distance < 300:
        copy(peak.centre, peak.trial)
        add(distance, line, peak.trial)
        n_evals[0] += 1
        logp = evaluate(joint, peak.trial)
        slope = dot(line, joint.row[peak.low.size :])
        if logp == -np.inf or (not near and slope <= 0 and logp < peak.logp[0] - _HOPELESS):
            break
        if closing and (abs(slope) < 0.3 or closing == 5):
            return logp
        if slope > 0:
            near, rise = distance, slope
        elif near:
            far, fall = distance, slope
        if far:
            closing += 1
            distance = near + (far - near) * min(max(rise / (rise - fall), 0.2), 0.8)
        else:
            distance *= 2
    return -np.inf


@kernel
def scout(
    joint: Joint, peak: Peak, search: Search, free: int, n: int, n_evals: np.ndarray, rng: np.random.Generator
) -> float:
    """Put the highest second peak that is found in `search.other`. Return its log density, or -inf."""
    best, first = -np.inf, int(rng.random() * 4 * free)
    usual, surprise = search.usual, search.usual[0] - peak.logp[0]
    effort = _EFFORT if surprise > 2 * usual[1] else min(0.01 + 10 * search.luck[0], _EFFORT)
    usual[0] -= surprise / 20
    usual[1] += (abs(surprise) - usual[1]) / 20
    lines = min(int(n * effort + rng.random()), 4 * free)
    for k in range(first, first + lines):
        _aim(peak, search.line, k // 4 % free, k % 4 > 1, 1.0 - 2 * (k % 2))
        logp = _follow(joint, peak, search.line, 2 * 2 ** rng.random(), n_evals)
        found = logp > peak.logp[0] - _NEGLIGIBLE
        search.luck[0] += (found - search.luck[0]) / 200
        if found and logp > best:
            best = logp
            copy(peak.trial, search.other)
    return best


@kernel
def measure_leap(peak: Peak, search: Search) -> None:
    """Solve ``other = centre + leap @ axes``. The axes are always a lower triangle."""
    leap = search.leap
    for i in range(len(leap)):
        leap[i, 0] = search.other[i] - peak.centre[i]
    solve_transposed(peak.axes, leap)


@kernel
def swap(target: Target, search: Search, chain: Chain, rng: np.random.Generator) -> bool:
    """Propose the matching place at the other peak. The map is its own inverse and keeps volume."""
    old, new, leap = chain.current, chain.proposal, search.leap[:, 0]
    side = dot(old.z, leap) / dot(leap, leap)
    if not -0.5 < side < 1.5:
        return False
    copy_point(old, new)
    add(1.0 if side < 0.5 else -1.0, leap, new.z)
    new.logp[0] = log_density(target, new.z, new.gradient, chain.n_evals)
    return new.logp[0] > -np.inf and metropolis(chain, new.logp[0] - old.logp[0], True, np.nan, rng).moved
