"""Three neurons switch together between a down state and an up state."""

import numpy as np
import pymc as pm


def build_model() -> pm.Model:
    with pm.Model() as model:
        logits = pm.Data("logits", np.array([-1.0, 1.0]))  # Of the up state, after each state.
        up = pm.Bernoulli("up", logit_p=logits[pm.Data("up_prev", np.array(0))])
        rates = pm.math.exp(pm.Data("gain", 1.0) * up + pm.Data("log_rates", np.zeros(3)))
        pm.Poisson("spikes", rates, observed=pm.Data("counts", np.zeros(3, int)))
    return model
