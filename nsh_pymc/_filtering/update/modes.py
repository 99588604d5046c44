"""A search for a second mode, and a Metropolis move between the two.

A heavy tail gives a surprising observation two explanations, and Newton's method finds only the nearer. So
the filter looks along lines through its mode for a place where the density rises again. It looks after a
surprise, often while that succeeds, and seldom otherwise.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.joint import Joint, evaluate
from nsh_pymc._filtering.belief.laplace import Laplace, covariance
from nsh_pymc._filtering.matrices import clip, fill
from nsh_pymc._filtering.rules import Rules
from nsh_pymc._kernels.state import Chain, copy_point, metropolis
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, copy, dot, solve_transposed
from nsh_pymc._native.target import Target, log_density

_MOST_EFFORT = 0.4  # After a surprise. A line takes about five evaluations, so this triples a draw's work.
_HOPELESS = 300.0  # A line is given up at this depth, or at this many sds.
_LEVEL, _REFINEMENTS = (
    0.3,
    5,
)  # A top is found when the derivative per sd is under this, or after so many tries.
_SAFEGUARD = 0.2  # Each try keeps this share of the bracket from its ends.
_SUCCESS_MEMORY, _HEIGHT_MEMORY = 200, 20  # Of running means, in lines and in steps.


class ModeSearch(NamedTuple):
    """`other` is the second mode, and `jump` (axis, 1) leads to it.

    `success_rate` is the recent share of lines that found one. `usual_height` holds the recent mean of the
    first mode's log density and its mean absolute deviation.
    """

    rules: Rules
    success_rate: np.ndarray
    usual_height: np.ndarray
    other: np.ndarray
    jump: np.ndarray
    line: np.ndarray


@kernel
def _aim(fit: Laplace, line: np.ndarray, i: int, alone: bool, sign: float) -> None:
    """One sd of free variable `i`, by its own offset `alone`, or by all that the fit says moves it."""
    sd = np.sqrt(covariance(fit.jacobian, i, i))
    fill(0.0, line)
    if alone:
        line[i] = sign * sd
    else:
        for j in range(line.size):
            add(sign * fit.jacobian[j, i] / sd, fit.axes[j], line)


@kernel
def _follow(joint: Joint, fit: Laplace, line: np.ndarray, distance: float, n_evals: np.ndarray) -> float:
    """Double the distance until the density has risen and falls again, then close in by regula falsi.

    Return the top's log density, or -inf if there is none. The top is left in `fit.trial`.
    """
    near, rise, far, fall, tries = 0.0, 0.0, 0.0, 0.0, 0
    while distance < _HOPELESS:
        copy(fit.centre, fit.trial)
        add(distance, line, fit.trial)
        n_evals[0] += 1
        logp = evaluate(joint, fit.trial)
        derivative = dot(line, joint.row[fit.low.size :])
        if logp == -np.inf or (not near and derivative <= 0 and logp < fit.logp[0] - _HOPELESS):
            break
        if tries and (abs(derivative) < _LEVEL or tries == _REFINEMENTS):
            return logp
        if derivative > 0:
            near, rise = distance, derivative
        elif near:
            far, fall = distance, derivative
        if far:
            tries += 1
            distance = near + (far - near) * clip(rise / (rise - fall), _SAFEGUARD, 1 - _SAFEGUARD)
        else:
            distance *= 2
    return -np.inf


@kernel
def usual_effort(search: ModeSearch) -> float:
    """Lines for each draw, by their recent success."""
    return search.rules.least_lines + search.rules.lines_per_success * search.success_rate[0]


@kernel
def effort(search: ModeSearch, log_peak: float) -> float:
    """Lines for each draw, at a mode of log density `log_peak`."""
    usual, surprise = search.usual_height, search.usual_height[0] - log_peak
    surprised = surprise > 2 * usual[1] and search.rules.searches_on_surprise
    usual[0] -= surprise / _HEIGHT_MEMORY
    usual[1] += (abs(surprise) - usual[1]) / _HEIGHT_MEMORY
    return _MOST_EFFORT if surprised else min(usual_effort(search), _MOST_EFFORT)


@kernel
def note_search(search: ModeSearch, succeeded: bool) -> None:
    search.success_rate[0] += (succeeded - search.success_rate[0]) / _SUCCESS_MEMORY


@kernel
def find_second_mode(
    joint: Joint,
    fit: Laplace,
    search: ModeSearch,
    values: int,
    lines: float,
    n_evals: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Follow so many `lines` on average, and put the highest top in `search.other`. Return its log density.

    That is -inf if there is none. Each of the `values` free variables has two or four lines.
    """
    kinds = 4 if joint.argument.size > joint.mean.size else 2
    best, first = -np.inf, int(rng.random() * kinds * values)
    for k in range(first, first + min(int(lines + rng.random()), kinds * values)):
        _aim(fit, search.line, k // kinds % values, k % kinds > 1, 1.0 - 2 * (k % 2))
        logp = _follow(joint, fit, search.line, 2 * 2 ** rng.random(), n_evals)
        found = logp > fit.logp[0] - search.rules.negligible
        note_search(search, found)
        if found and logp > best:
            best = logp
            copy(fit.trial, search.other)
    return best


@kernel
def measure_jump(centre: np.ndarray, axes: np.ndarray, search: ModeSearch) -> None:
    """Solve ``other = centre + jump @ axes``."""
    jump = search.jump
    for i in range(len(jump)):
        jump[i, 0] = search.other[i] - centre[i]
    solve_transposed(axes, jump)


@kernel
def swap(target: Target, search: ModeSearch, chain: Chain, rng: np.random.Generator) -> bool:
    """Propose the matching place at the other mode. The map is its own inverse and keeps volume."""
    old, new, jump = chain.current, chain.proposal, search.jump[:, 0]
    side = dot(old.z, jump) / dot(jump, jump)
    if not -0.5 < side < 1.5:
        return False
    copy_point(old, new)
    add(1.0 if side < 0.5 else -1.0, jump, new.z)
    new.logp[0] = log_density(target, new.z, new.gradient, chain.n_evals)
    return new.logp[0] > -np.inf and metropolis(chain, new.logp[0] - old.logp[0], True, np.nan, rng).moved
