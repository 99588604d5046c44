"""From n draws to a mean and a covariance.

Write o for an output, J for its slopes along the fit's axes, and f for the gradient along them. By Stein's
identity, p = J f has mean 0 and covariance -J J' with o. So for any β,

    mean(o + β p)    and    cov(o, o + β p) + β J J'

estimate the moments of o. On a Gaussian target o + p is constant, and β = 1 makes both exact. With one draw
the covariance is that of the fit, so it never collapses.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.peak import Peak
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, cholesky, project

DECODERS = ("mean", "weighted", "gradient")
_WEIGHTED, _GRADIENT = 1, 2

_TRUST = 5.0  # The fit counts as this many draws.


class Draws(NamedTuple):
    """One step's `rows` (draw, row). `decode` fills the rest: o and p less their means, and the estimate."""

    rows: np.ndarray
    deviations: np.ndarray
    pulls: np.ndarray
    mean: np.ndarray
    mean_pull: np.ndarray
    work: np.ndarray


@kernel
def fitted(peak: Peak, a: int, b: int) -> float:
    """The covariance of two outputs under the fit."""
    total = 0.0
    for j in range(len(peak.slopes)):
        total += peak.slopes[j, a] * peak.slopes[j, b]
    return total


@kernel
def _centre(values: np.ndarray, mean: np.ndarray, out: np.ndarray) -> None:
    n = len(out)
    for i in range(mean.size):
        mean[i] = 0.0
    for t in range(n):
        add(1 / n, values[t], mean)
    for t in range(n):
        for i in range(mean.size):
            out[t, i] = values[t, i] - mean[i]


@kernel
def decode(peak: Peak, draws: Draws, free: int, decoder: int, correlation: float) -> tuple[float, float]:
    """Fill `draws.mean`. Return β, which is 0 where a wall voids the identity, and the lag-1 correlation.

    Both are judged on the first `free` outputs. `correlation` sets the thesis's weights.
    """
    rows, deviations, pulls, mean, mean_pull, _ = draws
    n, outputs = pulls.shape
    for t in range(n):
        project(peak.axes, rows[t, outputs:], peak.force)
        for i in range(outputs):
            pulls[t, i] = 0.0
        for j in range(peak.force.size):
            add(peak.force[j], peak.slopes[j], pulls[t])
    _centre(rows, mean, deviations)
    _centre(pulls, mean_pull, pulls)

    explained, power, jumps = float(free), float(free), 0.0
    for i in range(free):
        precision = 1 / fitted(peak, i, i)
        for t in range(n):
            explained -= deviations[t, i] * pulls[t, i] * precision
            power += pulls[t, i] ** 2 * precision
            jumps += (rows[t, i] - rows[max(t - 1, 0), i]) ** 2 * precision
    beta = min(explained / power, 1.0) if explained > 0 and not peak.walled[0] else 0.0

    for i in range(outputs):
        if decoder == _GRADIENT:
            # Where the density is flat, the correction can throw the mean far beyond any point that was seen.
            mean[i] = min(max(mean[i] + beta * mean_pull[i], peak.low[i]), peak.high[i])
        elif decoder == _WEIGHTED and n > 2:
            ends = deviations[0, i] + deviations[n - 1, i]
            mean[i] += correlation * ends / (n - (n - 2) * correlation)
    return beta, 1 - jumps / (2 * free * max(n - 1, 1))


@kernel
def covariance(peak: Peak, draws: Draws, beta: float, a: int, b: int) -> float:
    """Of two outputs. At β = 0 it is the draws' own covariance, shrunk toward the fit's."""
    o, p, n = draws.deviations, draws.pulls, len(draws.pulls)
    total = 0.0
    for t in range(n):
        total += o[t, a] * o[t, b] + beta / 2 * (o[t, a] * p[t, b] + p[t, a] * o[t, b])
    return (total + (_TRUST + beta * (n - 1)) * fitted(peak, a, b)) / (_TRUST + n - 1)


@kernel
def spread(peak: Peak, draws: Draws, beta: float, a: int) -> float:
    """An output's sd."""
    variance = covariance(peak, draws, beta, a, a)
    return np.sqrt(variance if variance > fitted(peak, a, a) / 4 else covariance(peak, draws, 0.0, a, a))


@kernel
def factorise(peak: Peak, draws: Draws, beta: float, which: np.ndarray, out: np.ndarray) -> None:
    """Factor the covariance of `which` outputs, without the correction if that makes it near singular."""
    work = draws.work
    for i in range(which.size):
        for j in range(i + 1):
            work[i, j] = covariance(peak, draws, beta, which[i], which[j])
            out[i, j] = work[i, j] - fitted(peak, which[i], which[j]) / 4
    if cholesky(out, out):
        for i in range(which.size):
            for j in range(i + 1):
                work[i, j] = covariance(peak, draws, 0.0, which[i], which[j])
    cholesky(work, out)
