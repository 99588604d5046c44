"""The effect of coaching on test scores in eight schools.

The data are from Rubin (1981), "Estimation in parallel randomized experiments". The priors are posteriordb's.
"""

from pathlib import Path

import pandas as pd
import pymc as pm

DATA = Path(__file__).with_name("eight_schools.csv")


def build_model() -> pm.Model:
    """The model is centred, so it has a funnel. A row marked non_centred runs on the usual remedy instead."""
    data = pd.read_csv(DATA)
    with pm.Model(coords={"school": data["school"]}) as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        theta = pm.Normal("theta", mu, tau, dims="school")
        pm.Normal("effect", theta, data["stderr"].to_numpy(), observed=data["effect"], dims="school")
    return model


def non_centred() -> pm.Model:
    """The same posterior, as a user of NUTS would write it."""
    data = pd.read_csv(DATA)
    with pm.Model(coords={"school": data["school"]}) as model:
        mu = pm.Normal("mu", 0, 5)
        tau = pm.HalfCauchy("tau", 5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", dims="school"), dims="school")
        pm.Normal("effect", theta, data["stderr"].to_numpy(), observed=data["effect"], dims="school")
    return model
