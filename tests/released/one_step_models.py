"""The models of the saved filters, built again as a user would after an upgrade."""

import numpy as np
import pymc as pm


def of_version_1():
    with pm.Model(coords={"cell": ["a", "b"]}) as model:
        gain = pm.LogNormal("gain", 0.9 * pm.math.log(pm.Data("gain_prev", 1.0)), 0.2)
        x = pm.Normal("x", pm.Data("slope", 0.5) * pm.Data("x_prev", np.zeros(2)), 0.3, dims="cell")
        pm.Poisson("spikes", 20 * gain * pm.math.exp(x), observed=pm.Data("counts", np.zeros(2, int)))
    return model


def of_versions_2_and_3(sd=0.3, shape=()):
    """Its pm.Data come in another order than they did in version 2."""
    with pm.Model() as model:
        y, slope = pm.Data("y", np.zeros(shape)), pm.Data("slope", 0.7)
        s = pm.Bernoulli("s", 0.1 + 0.8 * pm.Data("s_prev", np.array(0)))
        x = pm.Normal("x", slope * pm.Data("x_prev", 0.0) + s - 0.5, sd)
        pm.Normal("seen", x, 1, observed=y)
    return model
