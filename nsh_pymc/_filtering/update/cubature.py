"""A step's evidence and next belief by cubature, for a target of one or two dimensions.

Three small errors add up over a series, each to a nat or more in 300 steps. Laplace's expansion sees only one
sd around the mode, moments from a few draws are noisy, and a Gaussian belief forgets the posterior's skew.

So the target is evaluated on a ring around the mode. A quartic through those values and gradients stands for
its departure from the fit, and a Gauss-Hermite rule integrates that with no more evaluations. The belief
keeps its third cumulant, which weights the next step's nodes as in a Gram-Charlier series.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from nsh_pymc._filtering.belief.joint import Joint, evaluate
from nsh_pymc._filtering.belief.laplace import Laplace, covariance, unwrap
from nsh_pymc._filtering.belief.mixture import Dynamics, GaussianSum
from nsh_pymc._filtering.matrices import add_outer, clear, copy_rows, fill
from nsh_pymc._native.jit import kernel
from nsh_pymc._native.linalg import add, cholesky, combine, copy, dot, project, solve

MOST_DIMENSIONS = 2
"""In more, a ring that determines a quartic would cost more than the rest of the step."""

_RADIUS = 2.2  # Of the ring, in sds. A quartic term adds most to a Gaussian's mass from 2 to 2.2 sds out.
_DEGREE, _NODES = 4, 5  # Of the polynomial, and along each axis of the rule, which is exact to degree 9.
_STEEPEST = 4.0  # A ring this many nats below the fit has met a wall, which a quartic cannot follow.
_HIGHEST = 2.5  # In nats above the fit. The outer nodes lie beyond the ring, where a quartic may run away.
_LEAST_RATIO = 0.2  # Of the skewed prior to the Gaussian one, as the series turns negative in one tail.
_LINEAR = 0.05  # In sds. The state must be this near to linear along the ring.


class Cubature(NamedTuple):
    """The `ring` and the `nodes` (point, axis) are in the fit's sds, and the nodes have `weights`.

    `interpolation` takes the `departures` from the fit, which are gradients at the centre and then values and
    gradients on the ring, to values at the nodes. `shares` and `states` are the posterior there, and `mean`
    and `factor` its moments. The rest is scratch.
    """

    ring: np.ndarray
    nodes: np.ndarray
    weights: np.ndarray
    interpolation: np.ndarray
    departures: np.ndarray
    shares: np.ndarray
    states: np.ndarray
    mean: np.ndarray
    factor: np.ndarray
    loading: np.ndarray
    white: np.ndarray


def _monomials(points: np.ndarray) -> np.ndarray:
    """(point, value and then derivatives, monomial), of degrees 1 to `_DEGREE`."""
    d = points.shape[1]
    powers = np.array([p for p in product(range(_DEGREE + 1), repeat=d) if 0 < sum(p) <= _DEGREE])
    lowered = np.maximum(powers - np.eye(d + 1, d, -1, int)[:, None], 0)
    return np.prod(points[:, None, None] ** lowered, axis=-1) * np.vstack([np.ones(len(powers)), powers.T])


def new_cubature(d: int, carried: int) -> Cubature:
    """It has no nodes unless it suits these sizes."""
    suits = 0 < carried <= d <= MOST_DIMENSIONS
    d, carried = (d, carried) if suits else (1, 1)
    turns = np.linspace(0, 2 * np.pi, 2 if d == 1 else 6, endpoint=False)
    ring = _RADIUS * np.column_stack([np.cos(turns), np.sin(turns)][:d])
    axis, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    places = np.array(list(product(range(_NODES), repeat=d)))[: None if suits else 0]
    design = np.concatenate(_monomials(np.vstack([np.zeros(d), ring])))[1:]
    return Cubature(
        ring=ring,
        nodes=axis[places],
        weights=(weights / weights.sum())[places].prod(axis=1),
        interpolation=_monomials(axis[places])[:, 0] @ np.linalg.pinv(design),
        departures=np.zeros(len(design)),
        shares=np.zeros(len(places)),
        states=np.zeros((carried, len(places))),
        mean=np.zeros(carried),
        factor=np.zeros((carried, carried)),
        loading=np.zeros((d, carried)),
        white=np.zeros(carried),
    )


@kernel
def measure_ring(
    cubature: Cubature, joint: Joint, fit: Laplace, carried: np.ndarray, n_evals: np.ndarray
) -> float:
    """Return the most by which the log density exceeds the fit's there, or NaN if the rule does not apply."""
    d, outputs, highest = fit.centre.size, fit.low.size, -np.inf
    project(fit.axes, fit.row[outputs:], cubature.departures[:d])
    for k in range(len(cubature.ring)):
        z, own = cubature.ring[k], cubature.departures[d + k * (d + 1) : d + (k + 1) * (d + 1)]
        combine(fit.centre, z, fit.axes, fit.trial)
        n_evals[0] += 1
        own[0] = evaluate(joint, fit.trial) - fit.logp[0] + dot(z, z) / 2
        if not own[0] > -_STEEPEST:
            return np.nan
        project(fit.axes, joint.row[outputs:], own[1:])
        add(1.0, z, own[1:])
        unwrap(fit.angles, fit.row, joint.row)
        for i in range(carried.size):
            bend = joint.row[carried[i]] - fit.row[carried[i]]
            for j in range(d):
                bend -= z[j] * fit.jacobian[j, carried[i]]
            if not bend**2 < _LINEAR**2 * covariance(fit.jacobian, carried[i], carried[i]):
                return np.nan
        highest = max(highest, own[0])
    return highest


@kernel
def _prior_ratio(cubature: Cubature, skew: np.ndarray, u: np.ndarray) -> float:
    """1 + Σ skew[a, b, c] E[He(a, b, c)] / 6, over the standardised previous state given `u`."""
    loading, white, total = cubature.loading[: u.size], cubature.white, 0.0
    fill(0.0, white)
    for j in range(u.size):
        add(u[j], loading[j], white)
    for a in range(white.size):
        for b in range(white.size):
            total += (white[a] * white[b] - 3 * covariance(loading, a, b)) * dot(white, skew[a, b])
    return max(1 + total / 6, _LEAST_RATIO)


@kernel
def integrate(
    cubature: Cubature,
    joint: Joint,
    fit: Laplace,
    dynamics: Dynamics,
    belief: GaussianSum,
    carried: np.ndarray,
    skew: np.ndarray,
) -> float:
    """After `measure_ring`: find the moments, replace the belief's `skew`, and return the log evidence."""
    offsets, loading, factor = joint.argument.size - joint.mean.size, cubature.loading, cubature.factor
    shares, states, gap = cubature.shares, cubature.states, cubature.white
    clear(loading)  # The covariance of u with the standardised previous state.
    for i in range(joint.mean.size):
        for j in range(carried.size):
            if dynamics.matrix.size:
                add(dynamics.matrix[i, j], belief.factor[0, j], loading[i])
            else:
                loading[i, j] = i == j
    if dynamics.matrix.size:
        solve(joint.factor, loading)

    project(cubature.interpolation, cubature.departures, shares)
    total = 0.0
    for k in range(shares.size):
        z = cubature.nodes[k]
        combine(fit.centre, z, fit.axes, fit.trial)
        ratio = np.exp(min(shares[k], _HIGHEST)) * _prior_ratio(cubature, skew, fit.trial[offsets:])
        shares[k] = cubature.weights[k] * ratio
        total += shares[k]
        for i in range(carried.size):
            states[i, k] = 0.0
            for j in range(z.size):
                states[i, k] += z[j] * fit.jacobian[j, carried[i]]
    for i in range(carried.size):
        shift = dot(shares, states[i]) / total
        cubature.mean[i] = fit.row[carried[i]] + shift
        for k in range(shares.size):
            states[i, k] -= shift
    clear(factor)
    for k in range(shares.size):
        copy(states[:, k], gap)
        add_outer(shares[k] / total, gap, gap, factor)
    cholesky(factor, factor)
    solve(factor, states)
    for a in range(carried.size):
        fill(0.0, factor[a, a + 1 :])
        clear(skew[a])
        for k in range(shares.size):
            copy(states[:, k], gap)
            add_outer(shares[k] / total * gap[a], gap, gap, skew[a])

    log_volume = offsets * np.log(2 * np.pi) / 2
    for j in range(fit.centre.size):
        log_volume += np.log(fit.axes[j, j])
    return fit.logp[0] + log_volume + np.log(total)


@kernel
def adopt(cubature: Cubature, belief: GaussianSum) -> None:
    copy(cubature.mean, belief.mean[0])
    copy_rows(cubature.factor, belief.factor[0])
