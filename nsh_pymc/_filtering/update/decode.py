"""From n draws to a mean and a covariance, with zero-variance control variates (Mira et al. 2013).

Write o for an output, J for its derivatives along the fit's axes, and f for the gradient along them. By
Stein's identity, the control variate c = J f has mean 0 and covariance -J J' with o. So for any β,

    mean(o + β c)    and    cov(o, o + β c) + β J J'

estimate the moments of o. On a Gaussian target o + c is constant, and β = 1 makes both exact. With one draw
the covariance is that of the fit, so it never collapses.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.laplace import Laplace, covariance
from nsh_pymc._filtering.matrices import add_gram, add_outer, clear, clip, fill, gather
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, cholesky, project
from nsh_pymc._results import DECODERS

WEIGHTED, GRADIENT = DECODERS.index("weighted"), DECODERS.index("gradient")


class StepDraws(NamedTuple):
    """One step's `rows` (draw, row). `decode` fills the rest: o and c less their means, and the estimate."""

    rows: np.ndarray
    deviations: np.ndarray
    controls: np.ndarray
    mean: np.ndarray
    mean_control: np.ndarray
    vectors: np.ndarray
    matrices: np.ndarray


def new_draws(n: int, outputs: int, width: int, state: int) -> StepDraws:
    return StepDraws(
        rows=np.zeros((n, width)),
        deviations=np.zeros((n, outputs)),
        controls=np.zeros((n, outputs)),
        mean=np.zeros(outputs),
        mean_control=np.zeros(outputs),
        vectors=np.zeros((2, state)),
        matrices=np.zeros((2, state, state)),
    )


@kernel
def _centre(values: np.ndarray, mean: np.ndarray, out: np.ndarray) -> None:
    n = len(out)
    fill(0.0, mean)
    for t in range(n):
        add(1 / n, values[t], mean)
    for t in range(n):
        for i in range(mean.size):
            out[t, i] = values[t, i] - mean[i]


@kernel
def decode(
    fit: Laplace, draws: StepDraws, values: int, decoder: int, correlation: float
) -> tuple[float, float]:
    """Fill `draws.mean`. Return β, which is 0 where a wall voids the identity, and the lag-1 correlation.

    Both are judged on the first `values` outputs. `correlation` sets the thesis's weights.
    """
    rows, deviations, controls, mean = draws.rows, draws.deviations, draws.controls, draws.mean
    n, outputs = controls.shape
    for t in range(n):
        project(fit.axes, rows[t, outputs:], fit.work)
        fill(0.0, controls[t])
        for j in range(fit.work.size):
            add(fit.work[j], fit.jacobian[j], controls[t])
    _centre(rows, mean, deviations)
    _centre(controls, draws.mean_control, controls)

    explained, power, jumps = float(values), float(values), 0.0
    for i in range(values):
        precision = 1 / covariance(fit.jacobian, i, i)
        for t in range(n):
            explained -= deviations[t, i] * controls[t, i] * precision
            power += controls[t, i] ** 2 * precision
            jumps += (rows[t, i] - rows[max(t - 1, 0), i]) ** 2 * precision
    beta = min(explained / power, 1.0) if explained > 0 and not fit.walled[0] else 0.0

    for i in range(outputs):
        if decoder == GRADIENT:
            # Where the density is flat, the correction can throw the mean far beyond any point that was seen.
            mean[i] += beta * draws.mean_control[i]
            if fit.rules.clips_means:
                mean[i] = clip(mean[i], fit.low[i], fit.high[i])
        elif decoder == WEIGHTED and n > 2:
            ends = deviations[0, i] + deviations[n - 1, i]
            mean[i] += correlation * ends / (n - (n - 2) * correlation)
    return beta, 1 - jumps / (2 * max(values, 1) * max(n - 1, 1))


@kernel
def decoded_sd(fit: Laplace, draws: StepDraws, beta: float, a: int) -> float:
    """Of one output. At β = 0 its variance is the draws' own, shrunk toward the fit's."""
    n, fitted = len(draws.rows), covariance(fit.jacobian, a, a)
    plain, correction = fit.rules.fit_draws * fitted, (n - 1) * fitted
    for t in range(n):
        plain += draws.deviations[t, a] ** 2
        correction += draws.deviations[t, a] * draws.controls[t, a]
    corrected = (plain + beta * correction) / (fit.rules.fit_draws + n - 1)
    return np.sqrt(
        corrected if corrected > fit.rules.least_share * fitted else plain / (fit.rules.fit_draws + n - 1)
    )


@kernel
def decoded_covariance(
    fit: Laplace, draws: StepDraws, beta: float, which: np.ndarray, out: np.ndarray
) -> None:
    """Of `which` outputs, without the correction if that makes it near singular."""
    n, size = len(draws.rows), which.size
    o, c, share = draws.vectors[0], draws.vectors[1], 1 / (fit.rules.fit_draws + n - 1)
    fitted, margin = draws.matrices[0, :size], draws.matrices[1, :size]
    clear(fitted)
    add_gram(1.0, fit.jacobian, which, o, fitted)
    for weight in (beta, 0.0):
        clear(out)
        for t in range(n):
            gather(draws.deviations[t], which, o)
            gather(draws.controls[t], which, c)
            for i in range(size):
                c[i] = o[i] + weight * c[i]
            add_outer(share / 2, o, c, out)
            add_outer(share / 2, c, o, out)
        for i in range(size):
            add(share * (fit.rules.fit_draws + weight * (n - 1)), fitted[i], out[i])
            for j in range(i + 1):
                margin[i, j] = out[i, j] - fit.rules.least_share * fitted[i, j]
        if not cholesky(margin, margin):
            break
