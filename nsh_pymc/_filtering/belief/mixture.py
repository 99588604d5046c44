"""The belief between steps: a mixture of Gaussians, each with a value of the discrete states."""

from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.joint import Joint
from nsh_pymc._filtering.matrices import copy_rows, fill
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, cholesky, copy, dot, project


class GaussianSum(NamedTuple):
    """The first `used` components: ``mean + factor @ u`` for standard normal u, in the discrete `regime`.

    `axes` are those of the component's last fit, with which its next one starts. For learning, the scores of
    all earlier steps exceed their mean by ``score + u @ tangent``.
    """

    used: np.ndarray
    log_weight: np.ndarray
    regime: np.ndarray
    mean: np.ndarray
    factor: np.ndarray
    axes: np.ndarray
    score: np.ndarray
    tangent: np.ndarray


class Dynamics(NamedTuple):
    """What the filter knows of the transition besides its density.

    `matrix` and `noise` are those of linear dynamics, or empty. The rest are as in `Cases`: a case's `values`
    go to the data's `columns`, and a regime's to `previous_columns`. `work` is scratch.
    """

    matrix: np.ndarray
    noise: np.ndarray
    work: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    previous_columns: np.ndarray
    regimes: np.ndarray
    regime: np.ndarray
    slots: np.ndarray


@kernel
def set_case(dynamics: Dynamics, regime: int, case: int, data: np.ndarray) -> None:
    """Give the model the discrete states' previous values and the discrete variables' new ones."""
    for i in range(dynamics.previous_columns.size):
        data[dynamics.previous_columns[i]] = dynamics.regimes[regime, i]
    for i in range(dynamics.columns.size):
        data[dynamics.columns[i]] = dynamics.values[case, i]


@kernel
def predict(dynamics: Dynamics, state: np.ndarray, out: np.ndarray) -> None:
    """What the model reads for a previous `state`."""
    if dynamics.matrix.size:
        project(dynamics.matrix, state, out)
    else:
        copy(state, out)


@kernel
def set_prior(dynamics: Dynamics, belief: GaussianSum, k: int, joint: Joint) -> None:
    """Make component `k` the joint's prior, by Kalman's prediction if the dynamics are linear."""
    matrix, work, factor = dynamics.matrix, dynamics.work, belief.factor[k]
    predict(dynamics, belief.mean[k], joint.mean)
    joint.depth[0] = 0
    if not matrix.size:
        copy_rows(factor, joint.factor)
        copy_rows(belief.tangent[k], joint.tangent)
        return
    for i in range(len(matrix)):
        fill(0.0, work[i])
        for j in range(len(factor)):
            add(matrix[i, j], factor[j], work[i])
        for j in range(i + 1):
            joint.factor[i, j] = dynamics.noise[i, j] + dot(work[i], work[j])
    cholesky(joint.factor, joint.factor)
