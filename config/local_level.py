"""One time step of a local-level model, for the Nile's yearly flow at Aswan in nile.csv.

The flows, in 10^8 cubic metres, are from Cobb (1978), "The problem of the Nile: conditional solution to a
changepoint problem", as statsmodels distributes them, in the public domain. The two sds are near their
maximum likelihood values; list them under `learn` to fit them online.
"""

import pymc as pm


def build_model() -> pm.Model:
    with pm.Model() as model:
        level = pm.Normal("level", pm.Data("level_prev", 1120.0), pm.Data("level_sd", 38.0))
        pm.Normal("gauge", level, pm.Data("gauge_sd", 123.0), observed=pm.Data("flow", 0.0))
    return model
