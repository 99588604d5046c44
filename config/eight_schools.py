"""The effect of coaching on test scores in eight schools, in the centred form, which has a funnel.

The data are from Rubin (1981), "Estimation in parallel randomized experiments". The priors are posteriordb's.
"""

from pathlib import Path

import pandas as pd
import pymc as pm


def build_model() -> pm.Model:
    data = pd.read_csv(Path(__file__).with_name("eight_schools.csv"))
    with pm.Model(coords={"school": data["school"]}) as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, dims="school")
        pm.Normal("effect", theta, data["stderr"].to_numpy(), observed=data["effect"], dims="school")
    return model
