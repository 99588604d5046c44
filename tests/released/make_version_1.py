"""Writes version_1/. Run it from a checkout of 7560117, whose files the tests must keep opening."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pymc as pm
import pytensor
from pytensor.tensor.type_other import NoneConst

import nsh_pymc as nsh

FOLDER = Path(__file__).with_name("version_1")
SWEEP = """
sweeps:
  gaussian:
    model: config/gaussian.py
    moments: {x: {mean: [10, -3, 0], sd: [0.01, 1, 100]}}
    n: [5, 10]
    seeds: [1, 2]
    draws: 200
    chains: 2
    samplers: [linear_gaussian, {method: langevin, exact: false}]
"""

pytensor.config.traceback__limit = 0  # Or the pickled model holds the paths of whoever made it.
NoneConst.tag.trace = []  # This one was made on import.
rng = np.random.default_rng(0)

with pm.Model(coords={"cell": ["a", "b"]}) as one_step:
    gain = pm.LogNormal("gain", 0.9 * pm.math.log(pm.Data("gain_prev", 1.0)), 0.2)
    x = pm.Normal("x", pm.Data("slope", 0.5) * pm.Data("x_prev", np.zeros(2)), 0.3, dims="cell")
    pm.Poisson("spikes", 20 * gain * pm.math.exp(x), observed=pm.Data("counts", np.zeros(2, int)))
tracker = nsh.Filter(one_step, {"gain": "gain_prev", "x": "x_prev"}, n=10, learn=["slope"], random_seed=1)
counts = rng.poisson(20 * np.exp(np.sin(np.arange(50) / 5))[:, None], (50, 2))
tracker.run({"counts": counts[:40]})
tracker.save(FOLDER / "filter.pkl")
tracker.run({"counts": counts[40:]}).to_netcdf(FOLDER / "filter_result.nc")

with pm.Model(coords={"term": ["level", "slope"]}):
    beta, sigma = pm.Normal("beta", dims="term"), pm.LogNormal("sigma", 0, 0.5)
    pm.Normal("y", beta[0] + beta[1] * np.arange(6), sigma, observed=np.arange(6) + rng.normal(size=6))
    tree = nsh.sample(100, n=10, chains=2, exact=False, random_seed=1)
tree.to_netcdf(FOLDER / "sample.nc")
nsh.summary(tree).to_csv(FOLDER / "summary.csv")

with TemporaryDirectory() as scratch:
    Path(scratch, "sweep.yaml").write_text(SWEEP)
    subprocess.run(
        [sys.executable, "-m", "snakemake", "-c1", "--configfile", f"{scratch}/sweep.yaml"], check=True
    )
shutil.copy("results/datasets/gaussian.nc", FOLDER / "sweep.nc")
