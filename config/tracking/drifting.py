"""Three neurons share an excitability that drifts within each trial."""

import numpy as np
import pymc as pm


def build_model() -> pm.Model:
    # One time step. The state x finds its previous value in x_prev, and counts in the columns counts_0 to 2.
    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("slope", 0.5) * pm.Data("x_prev", 0.0), pm.Data("process_sd", 0.5))
        rates = pm.math.exp(x + pm.Data("log_rates", np.zeros(3)))
        pm.Poisson("spikes", rates, observed=pm.Data("counts", np.zeros(3, int)))
    return model
