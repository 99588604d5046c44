"""The Gaussian pieces of one step's posterior, before they are merged into the next belief.

A hypothesis is a component of the last belief, a case of the discrete variables, and perhaps a few windows.
Its mass and moments are Laplace's, with the next terms of that expansion (Tierney and Kadane 1986) as far as
the fit's differences show them. All are exact on a Gaussian.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.joint import Joint
from nsh_pymc._filtering.belief.laplace import NEAR, Laplace
from nsh_pymc._filtering.matrices import clip, copy_rows, fill
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, combine, copy, dot, project, solve_transposed

MAX_DEPTH = 6
"""The windows that a hypothesis can have."""

GAUSSIAN = 1e-3
"""A non-Gaussianity below this is rounding error, even in single precision."""

_LARGEST_EXPONENT = 600.0  # A sum of many such exponentials is still finite.


class Hypotheses(NamedTuple):
    """The first `used` entries of each array.

    `log_prior` is the weight of the `parent` component and the windows, and `log_weight` that after the
    observation. For standard normal z, the position is ``centre + z @ axes``, and the outputs are
    ``mean + z @ jacobian`` with the further variance `residual`. `skew` (axis, axis) is the second difference
    of the gradient along the axes, and `non_gaussianity` is the log density's largest departure from a
    parabola one sd out. `shift` (state, parameter) is the derivative of the carried state at fixed noise.

    At the `mode`, the log density is `log_peak`, and the observations' part of it is `likelihood`. Where a
    parent and case have several modes, `mode_number` counts them from 1. `component` is the component of the
    next belief into which the hypothesis was merged.
    """

    used: np.ndarray
    parent: np.ndarray
    case: np.ndarray
    depth: np.ndarray
    mode_number: np.ndarray
    component: np.ndarray
    windows: np.ndarray
    log_prior: np.ndarray
    log_weight: np.ndarray
    likelihood: np.ndarray
    log_peak: np.ndarray
    mode: np.ndarray
    centre: np.ndarray
    axes: np.ndarray
    mean: np.ndarray
    jacobian: np.ndarray
    residual: np.ndarray
    skew: np.ndarray
    non_gaussianity: np.ndarray
    shift: np.ndarray


def new_hypotheses(room: int, d: int, outputs: int, carried: int, learned: int) -> Hypotheses:
    shapes: dict[str, tuple[int, ...]] = {
        "windows": (MAX_DEPTH, d + 1),
        "log_prior": (),
        "log_weight": (),
        "likelihood": (),
        "log_peak": (),
        "mode": (d,),
        "centre": (d,),
        "axes": (d, d),
        "mean": (outputs,),
        "jacobian": (d, outputs),
        "residual": (outputs,),
        "skew": (d, d),
        "non_gaussianity": (),
        "shift": (carried, learned),
    }
    return Hypotheses(
        used=np.zeros(1, np.int64),
        **{
            name: np.zeros(room, np.int64) for name in ("parent", "case", "depth", "mode_number", "component")
        },
        **{name: np.zeros((room, *shape)) for name, shape in shapes.items()},
    )


@kernel
def summarise(joint: Joint, fit: Laplace, values: int, hypotheses: Hypotheses, h: int) -> None:
    """Make hypothesis `h` of the fit. Its `log_prior` must be set. The first `values` outputs are linear.

    With l the log density along the axes, T[j, k] = ∂j ∂j ∂k l is `skew`. The mean of z is m[k] = Σj T[j, k]
    / 2, and the log mass exceeds Laplace's by about |T|² / 12 + |m|² / 2 and the quartic terms. An output's
    mean gains half the sum of its second differences.
    """
    d, outputs, learned = fit.centre.size, fit.low.size, joint.tangent.shape[1]
    mean, residual, skew, drift = hypotheses.mean[h], hypotheses.residual[h], hypotheses.skew[h], fit.trial
    copy(fit.row[:outputs], mean)
    fill(0.0, residual)
    fill(0.0, drift)
    most = fit.rules.largest_correction
    departure = correction = log_volume = 0.0
    for j in range(d):
        log_volume += np.log(fit.axes[j, j])
        copy(fit.jacobian[j, :outputs], hypotheses.jacobian[h, j])
        scale = 0.0 if fit.walled[0] else fit.span[j] ** -2
        for k in range(d):
            skew[j, k] = scale * dot(fit.axes[k, : k + 1], fit.second_difference[j, outputs:])
        add(0.5, skew[j], drift)
        add(scale / 2, fit.second_difference[j], mean)
        for i in range(values, outputs):
            residual[i] += (scale * fit.second_difference[j, i]) ** 2 / 2
        cubic, quartic = dot(skew[j], skew[j]), fit.quartic[j] * scale**2
        departure = max(departure, np.sqrt(cubic) / 2, 4 * abs(quartic))
        correction += cubic / 12 + quartic
    correction += dot(drift, drift) / 2

    project(fit.axes, fit.row[outputs:], fit.work)  # What is left of Newton's step.
    left = 0.0 if fit.walled[0] else min(1.0, NEAR / np.sqrt(dot(fit.work, fit.work)))
    for j in range(d):
        drift[j] = left * fit.work[j] + clip(drift[j], -most, most)
        add(drift[j], fit.jacobian[j], mean)
    for i in range(outputs - learned):
        mean[i] = clip(mean[i], fit.low[i], fit.high[i]) if fit.rules.clips_means else mean[i]
    combine(fit.centre, drift, fit.axes, hypotheses.centre[h])
    copy_rows(fit.axes, hypotheses.axes[h])
    hypotheses.non_gaussianity[h], hypotheses.likelihood[h] = departure, fit.row[outputs - learned - 1]

    copy(fit.centre, hypotheses.mode[h])
    hypotheses.log_peak[h] = hypotheses.log_prior[h] + fit.logp[0]
    offsets = joint.argument.size - joint.mean.size  # The prior of u has the rest of the constant.
    log_volume += offsets * np.log(2 * np.pi) / 2 + left**2 * dot(fit.work, fit.work) / 2
    correction = clip(correction, -most, most)
    hypotheses.log_weight[h] = hypotheses.log_peak[h] + log_volume + correction


@kernel
def move(hypotheses: Hypotheses, source: int, h: int) -> None:
    """Overwrite hypothesis `h` with another."""
    for labels in (hypotheses.parent, hypotheses.case, hypotheses.depth, hypotheses.mode_number):
        labels[h] = labels[source]
    for numbers in (
        hypotheses.log_prior,
        hypotheses.log_weight,
        hypotheses.likelihood,
        hypotheses.log_peak,
        hypotheses.non_gaussianity,
    ):
        numbers[h] = numbers[source]
    for vectors in (hypotheses.mode, hypotheses.centre, hypotheses.mean, hypotheses.residual):
        copy(vectors[source], vectors[h])
    for matrices in (
        hypotheses.windows,
        hypotheses.axes,
        hypotheses.jacobian,
        hypotheses.skew,
        hypotheses.shift,
    ):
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
def squared_distance(hypotheses: Hypotheses, h: int, position: np.ndarray, column: np.ndarray) -> float:
    """From the mode of `h`, in its sds. `column` is scratch."""
    for j in range(position.size):
        column[j, 0] = position[j] - hypotheses.mode[h, j]
    solve_transposed(hypotheses.axes[h], column)
    return dot(column[:, 0], column[:, 0])


@kernel
def discount_overlaps(hypotheses: Hypotheses, column: np.ndarray) -> None:
    """Two modes of one target, or their slices, may claim the same mass. Give each its share of it."""
    for h in range(hypotheses.used[0]):
        if hypotheses.mode_number[h]:
            own = every = 0.0
            for k in range(hypotheses.used[0]):
                if hypotheses.parent[k] == hypotheses.parent[h] and hypotheses.case[k] == hypotheses.case[h]:
                    fall = squared_distance(hypotheses, k, hypotheses.mode[h], column) / 2
                    claim = np.exp(
                        min(hypotheses.log_peak[k] - hypotheses.log_peak[h] - fall, _LARGEST_EXPONENT)
                    )
                    own, every = (
                        own + claim * (hypotheses.mode_number[k] == hypotheses.mode_number[h]),
                        every + claim,
                    )
            hypotheses.log_weight[h] += np.log(own / every)
