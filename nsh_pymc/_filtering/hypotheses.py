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
from nsh_pymc._native.linalg import add, combine, copy, dot, project, solve_transposed

MAX_DEPTH = 6
"""The windows that a hypothesis can have."""

GAUSSIAN = 1e-3
"""A misfit below this is rounding error, even in single precision."""

_LARGEST_CORRECTION = 0.5  # In sds or in log mass. The expansion is not to be trusted for more.
_LARGEST_EXPONENT = 600.0  # A sum of many such exponentials is still finite.


class Hypotheses(NamedTuple):
    """The first `used` entries of each array.

    `log_prior` is the weight of the `parent` component and the windows, and `log_weight` that after the
    observation. The position is ``centre + z @ axes``, and the outputs are ``mean + z @ slopes`` with the
    further variance `residual`. `skew` (axis, axis) is the second difference of the gradient along the axes,
    and `misfit` is the largest departure from a Gaussian one sd out. `shift` (state, parameter) is the slope
    of the carried state at fixed noise. At the `mode`, the log density is `height` and the observations' part
    of it is `likelihood`. Where a parent and case have several modes, `lineage` numbers them from 1. `owner`
    is the component into which the hypothesis was merged.
    """

    used: np.ndarray
    parent: np.ndarray
    case: np.ndarray
    depth: np.ndarray
    lineage: np.ndarray
    owner: np.ndarray
    windows: np.ndarray
    log_prior: np.ndarray
    log_weight: np.ndarray
    likelihood: np.ndarray
    height: np.ndarray
    mode: np.ndarray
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
        "height": (),
        "mode": (d,),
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
        **{name: np.zeros(room, np.int64) for name in ("parent", "case", "depth", "lineage", "owner")},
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
        for k in range(d):
            skew[j, k] = scale * dot(fit.axes[k, : k + 1], fit.bends[j, outputs:])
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

    copy(fit.centre, found.mode[h])
    found.height[h] = found.log_prior[h] + fit.logp[0]
    offsets = joint.argument.size - joint.mean.size  # The prior of u has the rest of the constant.
    log_volume += offsets * np.log(2 * np.pi) / 2 + left**2 * dot(fit.force, fit.force) / 2
    correction = clip(correction, -_LARGEST_CORRECTION, _LARGEST_CORRECTION)
    found.log_weight[h] = found.height[h] + log_volume + correction


@kernel
def move(found: Hypotheses, source: int, h: int) -> None:
    """Overwrite hypothesis `h` with another."""
    for labels in (found.parent, found.case, found.depth, found.lineage):
        labels[h] = labels[source]
    for numbers in (found.log_prior, found.log_weight, found.likelihood, found.height, found.misfit):
        numbers[h] = numbers[source]
    for vectors in (found.mode, found.centre, found.mean, found.residual):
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
def log_total(log_weights: np.ndarray, count: int) -> float:
    top, total = log_weights[heaviest(log_weights, count)], 0.0
    for h in range(count):
        total += np.exp(log_weights[h] - top)
    return top + np.log(total)


@kernel
def squared_distance(found: Hypotheses, h: int, position: np.ndarray, column: np.ndarray) -> float:
    """From the mode of `h`, in its sds. `column` is scratch."""
    for j in range(position.size):
        column[j, 0] = position[j] - found.mode[h, j]
    solve_transposed(found.axes[h], column)
    return dot(column[:, 0], column[:, 0])


@kernel
def discount_overlaps(found: Hypotheses, column: np.ndarray) -> None:
    """Two modes of one target, or their slices, may claim the same mass. Give each its share of it."""
    for h in range(found.used[0]):
        if found.lineage[h]:
            own = every = 0.0
            for k in range(found.used[0]):
                if found.parent[k] == found.parent[h] and found.case[k] == found.case[h]:
                    fall = squared_distance(found, k, found.mode[h], column) / 2
                    claim = np.exp(min(found.height[k] - found.height[h] - fall, _LARGEST_EXPONENT))
                    own, every = own + claim * (found.lineage[k] == found.lineage[h]), every + claim
            found.log_weight[h] += np.log(own / every)
