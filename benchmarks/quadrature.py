"""Moments of a near-Gaussian posterior, far more precise than those of any stored draws.

They come from importance sampling at scrambled Sobol points (Owen 1997), with PyMC's own log density. No
chain, gradient or compiler of ours enters them: our draws only place the proposal, which the weights correct.
"""

import numpy as np
import pymc as pm
import xarray as xr
from pymc.pytensorf import join_nonshared_inputs
from pytensor.tensor import concatenate
from scipy import stats
from scipy.special import softmax

POINTS, SCRAMBLES = 2**15, 8


def _unconstrained(model: pm.Model, draws: xr.DataTree) -> np.ndarray:
    """(draw, coordinate), of `draws` that include the transformed variables."""
    parts = [draws[value.name].values for value in model.value_vars]
    return np.hstack([part.reshape(part.shape[0] * part.shape[1], -1) for part in parts])


def moments(model: pm.Model, draws: xr.DataTree, names: list[str]) -> np.ndarray:
    """The mean and sd of the elements of `names`, (scramble, 2, element). The scrambles are independent."""
    outputs = model.replace_rvs_by_values([model[name] for name in names])
    joined = concatenate([model.logp()[None], *(output.ravel() for output in outputs)])
    [graph], point = join_nonshared_inputs(model.initial_point(), [joined], model.value_vars)
    evaluate = pm.compile([point], graph, trust_input=True)

    x = _unconstrained(model, draws)
    centre, factor = x.mean(0), np.linalg.cholesky(np.cov(x.T))
    proposal = stats.t(2 * len(centre))  # Tails heavier than the target's, yet even weights in any dimension.
    found = []
    for scramble in range(SCRAMBLES):
        z = proposal.ppf(stats.qmc.Sobol(len(centre), bits=52, rng=scramble).random(POINTS))
        rows = np.array([evaluate(row) for row in centre + z @ factor.T])
        weights = softmax(np.nan_to_num(rows[:, 0], nan=-np.inf) - proposal.logpdf(z).sum(1))
        values, weights = rows[weights > 0, 1:], weights[weights > 0]
        mean = weights @ values
        found.append([mean, np.sqrt(weights @ (values - mean) ** 2)])
    return np.array(found)
