"""Writes version_2/. Run it with the package of a193798, whose files the tests must keep opening.

Only saved filters have a format version 2. This one has a discrete state, a mixture and a learned parameter.
"""

from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
from pytensor.tensor.type_other import NoneConst

import nsh_pymc as nsh

FOLDER = Path(__file__).with_name("version_2")

pytensor.config.traceback__limit = 0  # Or the pickled model holds the paths of whoever made it.
NoneConst.tag.trace = []  # This one was made on import.

with pm.Model() as one_step:
    s = pm.Bernoulli("s", 0.1 + 0.8 * pm.Data("s_prev", np.array(0)))
    x = pm.Normal("x", pm.Data("slope", 0.7) * pm.Data("x_prev", 0.0) + s - 0.5, 0.3)
    pm.Normal("seen", x, 1, observed=pm.Data("y", 0.0))
initial = {"x": (2, 0.5), "s": [0.5, 0.5]}
tracker = nsh.Filter(one_step, {"x": "x_prev", "s": "s_prev"}, initial=initial, learn="slope", random_seed=1)
y = np.random.default_rng(0).normal(2 * np.sin(np.arange(50) / 5))
tracker.run({"y": y[:40]})
tracker.save(FOLDER / "filter.pkl")
tracker.run({"y": y[40:]}).to_netcdf(FOLDER / "filter_result.nc")
