"""A conjugate regression, whose evidence and held-out scores are known exactly."""

from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import nsh_pymc as nsh


def simulated(rows, seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(rows), rng.normal(size=rows)])
    return {"x": x, "y": x @ rng.normal(0, 2, 2) + rng.normal(size=rows)}


def log_evidence(x, y):
    return stats.multivariate_normal(cov=4 * x @ x.T + np.eye(len(y))).logpdf(y)


def posterior(x, y):
    covariance = np.linalg.inv(x.T @ x + np.eye(2) / 4)
    return covariance @ x.T @ y, covariance


@pytest.fixture(scope="session")
def line():
    data = simulated(30, 0)
    with pm.Model(coords={"term": ["level", "slope"], "row": range(30)}) as model:
        beta = pm.Normal("beta", 0, 2, dims="term")
        mean = pm.Deterministic("mean", pm.Data("x", data["x"], dims=("row", "term")) @ beta, dims="row")
        pm.Normal("seen", mean, 1, observed=pm.Data("y", data["y"], dims="row"), dims="row")
    exact = {"simulated": simulated, "log_evidence": log_evidence, "posterior": posterior}
    return SimpleNamespace(model=model, sampler=nsh.compile(model), data=data, **exact)
