"""A logistic psychometric curve. The data files beside this one are made up."""

from pathlib import Path

import pandas as pd
import pymc as pm


def build_model(file: Path) -> pm.Model:
    data = pd.read_csv(file)
    with pm.Model() as model:
        threshold, width = pm.Normal("threshold", 0, 2), pm.LogNormal("width", 0, 1)
        p = pm.math.sigmoid((data["stimulus"].to_numpy() - threshold) / width)
        pm.Binomial("rightward", data["trials"].to_numpy(), p, observed=data["rightward"])
    return model
