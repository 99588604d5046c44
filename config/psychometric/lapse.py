"""A logistic psychometric curve, with a share of trials on which the observer guesses."""

from pathlib import Path

import pandas as pd
import pymc as pm


def build_model(file: Path) -> pm.Model:
    data = pd.read_csv(file)
    with pm.Model() as model:
        threshold, width = pm.Normal("threshold", 0, 2), pm.LogNormal("width", 0, 1)
        p = pm.math.sigmoid((data["stimulus"].to_numpy() - threshold) / width)
        lapse = pm.Beta("lapse", 1, 9)
        p = lapse / 2 + (1 - lapse) * p
        pm.Binomial("rightward", data["trials"].to_numpy(), p, observed=data["rightward"])
    return model
