"""Writes pickled samplers with the release that is installed: python make_samplers.py FOLDER."""

import pickle
import sys
from pathlib import Path

import numpy as np
import pymc as pm

import nsh_pymc as nsh

with pm.Model() as hierarchy:
    effect = pm.Normal("effect", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=4)
    pm.Normal("y", effect, 1, observed=pm.Data("seen", np.arange(4.0)))
with pm.Model() as labels:
    pm.Normal("y", pm.Bernoulli("on", 0.5), 1, observed=pm.Data("seen", np.ones(1)))

samplers = {"hierarchy": nsh.compile(hierarchy), "labels": nsh.compile(labels)}
samplers["hierarchy"].sample(200, n=10, tune=200, decoder="gradient", random_seed=1, quiet=True)
samplers["labels"].sample(random_seed=1, quiet=True)
Path(sys.argv[1], "samplers.pkl").write_bytes(pickle.dumps(samplers))
