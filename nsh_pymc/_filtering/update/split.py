"""Splitting a hypothesis that is not Gaussian into slices.

Gaussian windows at even spacing along a line sum to a constant. So the target times each window is a slice
of the target, and the slices add up to the whole. Each is narrow enough to be nearly Gaussian, and is fitted
afresh. Together they integrate the worst direction on a grid, and the rest by Laplace's method.
"""

import numpy as np

from nsh_pymc._filtering.belief.hypotheses import Hypotheses, move
from nsh_pymc._filtering.belief.laplace import Laplace
from nsh_pymc._filtering.matrices import add_outer, clear, fill
from nsh_pymc._filtering.update.modes import ModeSearch
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, cholesky, copy, dot, project, solve

# In the windows' sds. At this spacing, three slices of a Gaussian lie on the nodes of the Gauss-Hermite rule,
# and hold 99.9% of its mass.
_SPACING = 6**0.5
_POWER_ITERATIONS = 8
_EVERY_DIRECTION = 0.01  # Each axis's share of the non-Gaussianity, for a target with no skew.


@kernel
def _direction(hypotheses: Hypotheses, h: int, offsets: int, work: np.ndarray, out: np.ndarray) -> None:
    """The unit vector, along the axes, in which the target is least Gaussian.

    One in which the prior's variance is all left counts double. What the observation has pinned down gains
    less from a split: with a bearing, it is the range that must be split.
    """
    axes, skew, d = hypotheses.axes[h], hypotheses.skew[h], out.size
    for j in range(d):
        out[j] = 1 + j / d
    for _ in range(_POWER_ITERATIONS):
        project(skew, out, work)
        for j in range(d):
            out[j] *= dot(skew[j], skew[j]) + _EVERY_DIRECTION * hypotheses.non_gaussianity[h] ** 2
        for j in range(d):
            add(work[j], skew[j], out)
        fill(0.0, work)
        for j in range(d):
            add(out[j], axes[j, offsets:], work[offsets:])
        for j in range(d):
            out[j] += dot(work, axes[j])
        length = np.sqrt(dot(out, out))
        for j in range(d):
            out[j] /= length


@kernel
def middle_slice(
    hypotheses: Hypotheses, h: int, width: float, offsets: int, fit: Laplace, search: ModeSearch
) -> None:
    """Write a first guess at it after the last hypothesis. The window's sd is `width` times that of `h`.

    `search.line` is left holding the expected stride from one slice to the next. `fit` is scratch.
    """
    direction, stride, normal, new = fit.work, search.line, search.jump, hypotheses.used[0]
    d, axes, window = direction.size, hypotheses.axes[h], hypotheses.windows[new, hypotheses.depth[h]]
    _direction(hypotheses, h, offsets, stride, direction)
    fill(0.0, stride)
    clear(fit.curvature)
    for j in range(d):
        add(direction[j] * _SPACING * width / (1 + width**2), axes[j], stride)
        normal[j, 0], fit.curvature[j, j] = direction[j] / width, 1.0
    solve(axes, normal)
    add_outer(width**-2, direction, direction, fit.curvature)
    cholesky(fit.curvature, fit.factor)
    move(hypotheses, h, new)
    copy(normal[:, 0], window)
    window[d] = dot(hypotheses.centre[h], window)
    hypotheses.depth[new] += 1
    # The windows' sum ripples, and has a crest at the mode. On a Gaussian that adds this share of its mass.
    ripple = 2 * np.exp(-2 * (np.pi / _SPACING) ** 2 * (1 + width**-2))
    hypotheses.log_prior[new] += np.log(_SPACING / np.sqrt(2 * np.pi) / (1 + ripple))
    solve(fit.factor, hypotheses.axes[new])


@kernel
def next_slice(hypotheses: Hypotheses, last: int, side: float, stride: np.ndarray) -> None:
    """Write a first guess at the neighbour of slice `last` after the last hypothesis."""
    new = hypotheses.used[0]
    move(hypotheses, last, new)
    hypotheses.windows[new, hypotheses.depth[new] - 1, stride.size] += side * _SPACING
    add(side, stride, hypotheses.centre[new])
