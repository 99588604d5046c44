"""A linear regression, to replace with a model of your own."""

from pathlib import Path

import pandas as pd
import pymc as pm


def build_model() -> pm.Model:
    # Load the data any way you like, and list the files under `data` in config.yaml. These are made up.
    data = pd.read_csv(Path(__file__).with_name("example_data.csv"))
    with pm.Model() as model:
        intercept = pm.Normal("intercept", 0, 10)
        slope = pm.Normal("slope", 0, 10)
        sigma = pm.HalfNormal("sigma", 5)
        pm.Normal("y", intercept + slope * data["x"].to_numpy(), sigma, observed=data["y"])
    return model  # Do not sample here: the workflow does that.
