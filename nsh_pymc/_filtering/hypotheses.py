"""The Gaussian pieces of one step's posterior, before they are merged into the next belief.

A hypothesis is a component of the last belief, a case of the discrete variables, and perhaps a few windows.
Its mass and moments are Laplace's, with the next terms of that expansion (Tierney and Kadane 1986) as far as
the fit's differences show them. All are exact on a Gaussian.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.joint import Joint
from nsh_pymc._filtering.laplace import Laplace
from nsh_pymc._filtering.matrices import clip, copy_rows, fill
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, combine, copy, dot, project

MAX_DEPTH = 6
"""The windows that a hypothesis can have."""

GAUSSIAN = 1e-3
"""A misfit below this is rounding error, even in single precision."""

_LARGEST_CORRECTION = 0.5  # In sds or in log mass. The expansion is not to be trusted for more.


class Hypotheses(NamedTuple):
    """The first `used` entries of each array.

    `log_prior` is the weight of the `parent` component and the windows, and `log_weight` that after the
    observation. The position is ``centre + z @ axes``, and the outputs are ``mean + z @ slopes`` with the
    further variance `residual`. `skew` (axis, axis) is the second difference of the gradient along the axes,
    and `misfit` is the largest departure from a Gaussian one sd out. `shift` (state, parameter) is the slope
    of the carried state at fixed noise, and `likelihood` the observations' log likelihood at the mode.
    `owner` is the component into which the hypothesis was merged.
    """

    used: np.ndarray
    parent: np.ndarray
    case: np.ndarray
    depth: np.ndarray
    owner: np.ndarray
    windows: np.ndarray
    log_prior: np.ndarray
    log_weight: np.ndarray
    likelihood: np.ndarray
    centre: np.ndarray
    axes: np.ndarray
    mean: np.ndarray
    slopes: np.ndarray
    residual: np.ndarray
    skew: np.ndarray
    misfit: np.ndarray
    shift: np.ndarray


def new_hypotheses(room: int, d: int, outputs: int, carried: int, learned: int) -> Hypotheses:
    shapes: dict[str, tuple[int, ...]] = {
        "windows": (MAX_DEPTH, d + 1),
        "log_prior": (),
        "log_weight": (),
        "likelihood": (),
        "centre": (d,),
        "axes": (d, d),
        "mean": (outputs,),
        "slopes": (d, outputs),
        "residual": (outputs,),
        "skew": (d, d),
        "misfit": (),
        "shift": (carried, learned),
    }
    return Hypotheses(
        used=np.zeros(1, np.int64),
        **{name: np.zeros(room, np.int64) for name in ("parent", "case", "depth", "owner")},
        **{name: np.zeros((room, *shape)) for name, shape in shapes.items()},
    )


@kernel
def summarise(joint: Joint, fit: Laplace, values: int, found: Hypotheses, h: int) -> None:
    """Make hypothesis `h` of the fit. Its `log_prior` must be set. The first `values` outputs are linear."""
    d, outputs, learned = fit.centre.size, fit.low.size, joint.tangent.shape[1]
    mean, residual, skew, drift = found.mean[h], found.residual[h], found.skew[h], fit.trial
    copy(fit.row[:outputs], mean)
    fill(0.0, residual)
    fill(0.0, drift)
    misfit = correction = log_volume = 0.0
    for j in range(d):
        log_volume += np.log(fit.axes[j, j])
        copy(fit.slopes[j, :outputs], found.slopes[h, j])
        scale = 0.0 if fit.walled[0] else fit.reach[j] ** -2
        project(fit.axes, fit.bends[j, outputs:], skew[j])
        for k in range(d):
            skew[j, k] *= scale
        add(0.5, skew[j], drift)
        add(scale / 2, fit.bends[j], mean)
        for i in range(values, outputs):
            residual[i] += (scale * fit.bends[j, i]) ** 2 / 2
        cubic, quartic = dot(skew[j], skew[j]), fit.quartic[j] * scale**2
        misfit = max(misfit, np.sqrt(cubic) / 2, 4 * abs(quartic))
        correction += cubic / 12 + quartic
    correction += dot(drift, drift) / 2

    project(fit.axes, fit.row[outputs:], fit.force)  # What is left of Newton's step.
    left = 0.0 if fit.walled[0] else min(1.0, _LARGEST_CORRECTION / np.sqrt(dot(fit.force, fit.force)))
    for j in range(d):
        drift[j] = left * fit.force[j] + clip(drift[j], -_LARGEST_CORRECTION, _LARGEST_CORRECTION)
        add(drift[j], fit.slopes[j], mean)
    for i in range(outputs - learned):
        mean[i] = clip(mean[i], fit.low[i], fit.high[i])
    combine(fit.centre, drift, fit.axes, found.centre[h])
    copy_rows(fit.axes, found.axes[h])
    found.misfit[h], found.likelihood[h] = misfit, fit.row[outputs - learned - 1]

    height = fit.logp[0] + left**2 * dot(fit.force, fit.force) / 2
    log_volume += (
        (joint.argument.size - joint.mean.size) * np.log(2 * np.pi) / 2
    )  # The prior of u has the rest.
    correction = clip(correction, -_LARGEST_CORRECTION, _LARGEST_CORRECTION)
    found.log_weight[h] = found.log_prior[h] + height + log_volume + correction


@kernel
def move(found: Hypotheses, source: int, h: int) -> None:
    """Overwrite hypothesis `h` with another of the same parent and case."""
    found.depth[h] = found.depth[source]
    for numbers in (found.log_prior, found.log_weight, found.likelihood, found.misfit):
        numbers[h] = numbers[source]
    for vectors in (found.centre, found.mean, found.residual):
        copy(vectors[source], vectors[h])
    for matrices in (found.windows, found.axes, found.slopes, found.skew, found.shift):
        copy_rows(matrices[source], matrices[h])


@kernel
def heaviest(log_weights: np.ndarray, count: int) -> int:
    best = 0
    for h in range(count):
        if log_weights[h] > log_weights[best]:
            best = h
    return best


@kernel
def normalise(log_weights: np.ndarray, count: int) -> float:
    """Make the weights sum to 1, and return the log of what they summed to."""
    top, total = log_weights[heaviest(log_weights, count)], 0.0
    for h in range(count):
        total += np.exp(log_weights[h] - top)
    total = top + np.log(total)
    for h in range(count):
        log_weights[h] -= total
    return total
