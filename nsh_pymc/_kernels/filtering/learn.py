"""Online EM, in which each M-step is one scaled gradient step on the draws' average log density.

The score includes what the new observation says about earlier states, through `Joint.tangent`. Without that,
process noise could not be told from observation noise.
"""

from typing import NamedTuple

import numpy as np

from nsh_pymc._jit import kernel
from nsh_pymc._kernels.filtering.joint import Joint, evaluate
from nsh_pymc._kernels.filtering.linalg import solve
from nsh_pymc._kernels.filtering.peak import Peak
from nsh_pymc._kernels.filtering.decode import fitted

_MEMORY = 0.95  # Of the tangent, per step.


class Learner(NamedTuple):
    """The parameters are ``data[columns]``, of rough size `scale`; `drift` and `power` average score and score²."""

    rate: float
    columns: np.ndarray
    scale: np.ndarray
    drift: np.ndarray
    power: np.ndarray
    before: np.ndarray


@kernel
def improve(
    joint: Joint,
    peak: Peak,
    learner: Learner,
    scores: np.ndarray,
    data: np.ndarray,
    time: int,
    n_evals: np.ndarray,
) -> None:
    """Move the parameters by score over information, and back again as far as the model needs to stay valid."""
    rate, columns, scale, drift, power, before = learner
    gain = rate * 0.05 / (1 + time / 50) ** 0.7
    fresh = max(1 / (time + 1), min(gain / 2, 0.5))
    for i in range(columns.size):
        before[i] = data[columns[i]]
        if np.isfinite(scores[i] ** 2):
            drift[i] += fresh * (scores[i] - drift[i])
            power[i] += fresh * (scores[i] ** 2 - power[i])
            limit = 0.1 * max(scale[i], abs(before[i]))
            information = power[i] - (1 - 1 / (time + 1)) * drift[i] ** 2 + gain / limit**2
            data[columns[i]] += min(max(gain * scores[i] / information, -limit), limit)
    for attempt in range(6):
        n_evals[0] += 1
        if evaluate(joint, peak.centre) > -np.inf:
            break
        for i in range(columns.size):
            data[columns[i]] = before[i] if attempt == 5 else (before[i] + data[columns[i]]) / 2


@kernel
def carry_scores(joint: Joint, peak: Peak, carried: np.ndarray) -> None:
    """Regress the scores on the new belief's u."""
    tangent = joint.tangent
    first = peak.low.size - tangent.shape[1]
    for j in range(len(tangent)):
        for i in range(tangent.shape[1]):
            slope = _MEMORY * fitted(peak, carried[j], first + i)
            tangent[j, i] = slope if np.isfinite(slope) else 0.0
    solve(joint.factor[: len(tangent)], tangent)
