"""Splitting a hypothesis that is not Gaussian into three narrower ones.

A standard normal along a line is nearly a sum of three normals of half its variance, at the nodes of the
Gauss-Hermite rule, and has the same first five moments. The ratio of each to the whole is a Gaussian window.
The windows sum to about 1, so the target times each of them is a piece of the target, to be fitted afresh.
"""

import numpy as np

from nsh_pymc._filtering.hypotheses import Hypotheses
from nsh_pymc._filtering.laplace import Laplace
from nsh_pymc._filtering.matrices import add_outer, clear, copy_rows, fill
from nsh_pymc._filtering.second_mode import Search
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, cholesky, copy, dot, project, solve

PIECES = 3
_NODES, _WEIGHTS = (0.0, -(1.5**0.5), 1.5**0.5), (2 / 3, 1 / 6, 1 / 6)
_POWER_ITERATIONS = 8
_NOISE_SHARE = 0.01  # Keeps a direction eligible that moves only this step's noise.


@kernel
def _direction(found: Hypotheses, h: int, offsets: int, work: np.ndarray, out: np.ndarray) -> None:
    """The unit vector, along the axes, in which the target is least Gaussian.

    Directions count by the share of their prior variance that is left. What the observation has pinned down
    gains nothing from a split: with a bearing, it is the range that must be split.
    """
    axes, skew, d = found.axes[h], found.skew[h], out.size
    for j in range(d):
        out[j] = 1 + j / d
    for _ in range(_POWER_ITERATIONS):
        project(skew, out, work)
        for j in range(d):
            out[j] *= dot(skew[j], skew[j]) + _NOISE_SHARE * found.misfit[h] ** 2
        for j in range(d):
            add(work[j], skew[j], out)
        fill(0.0, work)
        for j in range(d):
            add(out[j], axes[j, offsets:], work[offsets:])
        for j in range(d):
            out[j] = _NOISE_SHARE * out[j] + dot(work, axes[j])
        length = np.sqrt(dot(out, out))
        for j in range(d):
            out[j] /= length


@kernel
def split(found: Hypotheses, h: int, offsets: int, fit: Laplace, search: Search) -> None:
    """Write the pieces of `h` after the last hypothesis, with first guesses. The rest is scratch."""
    direction, move, normal = fit.force, fit.trial, search.jump
    d, depth, centre, axes = direction.size, found.depth[h], found.centre[h], found.axes[h]
    _direction(found, h, offsets, move, direction)
    fill(0.0, move)
    clear(fit.curvature)
    for j in range(d):
        add(direction[j], axes[j], move)
        normal[j, 0], fit.curvature[j, j] = direction[j], 1.0
    solve(axes, normal)
    add_outer(1.0, direction, direction, fit.curvature)
    cholesky(fit.curvature, fit.factor)
    for i in range(PIECES):
        piece, node = found.used[0] + i, _NODES[i]
        found.parent[piece], found.case[piece], found.depth[piece] = found.parent[h], found.case[h], depth + 1
        found.log_prior[piece] = found.log_prior[h] + np.log(_WEIGHTS[i] * np.sqrt(2)) + node**2
        copy_rows(found.windows[h, :depth], found.windows[piece])
        copy(normal[:, 0], found.windows[piece, depth])
        found.windows[piece, depth, d] = dot(centre, normal[:, 0]) + 2 * node
        copy(centre, found.centre[piece])
        add(node, move, found.centre[piece])
        copy_rows(axes, found.axes[piece])
        solve(fit.factor, found.axes[piece])
