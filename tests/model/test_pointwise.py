"""Each observation's log likelihood, and each element's log prior, against PyMC's."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
import xarray as xr
from pymc.stats.log_density import compute_log_density

from nsh_pymc._compiler import native
from nsh_pymc._compiler.evaluate import without_c
from nsh_pymc._model.pointwise import log_densities

Y = np.random.default_rng(0).normal(size=(6, 2))
COORDS = {"row": list("abcdef"), "side": ["left", "right"]}
pytestmark = pytest.mark.filterwarnings("ignore:.*imputed", "ignore:.*experimental")


def plain():
    mu = pm.Normal("mu", 0, scale := pm.HalfNormal("scale"), dims="side")
    pm.MvNormal("pairs", mu, scale * np.eye(2), observed=pm.Data("seen", Y), dims=("row", "side"))
    pm.Poisson("counts", (1 + pm.Bernoulli("on", 0.5)) * pm.Dirichlet("w", [2, 3]), observed=[[1, 4]])
    pm.Normal("gappy", mu[0], observed=[1, np.nan, 2])


def labelled():
    mu = pmd.Normal("mu", 0, pmd.HalfNormal("scale"), dims="side")
    pmd.Normal("y", mu, observed=pmd.as_xtensor(Y, dims=("row", "side")), dims=("row", "side"))


@pytest.mark.parametrize("build", [plain, labelled])
@without_c()
def test_they_are_pymcs_and_need_no_fallback(monkeypatch, build):
    monkeypatch.delattr(native, "General")
    python = {"compile_kwargs": {"mode": "FAST_COMPILE"}}
    with pm.Model(coords=COORDS) as model:
        build()
        draws = pm.sample_prior_predictive(5, random_seed=0, **python)["prior"].to_dataset()
    tree = xr.DataTree.from_dict({"posterior": draws})
    for kind, variables in ("likelihood", model.observed_RVs), ("prior", model.free_RVs):
        theirs = compute_log_density(
            tree, model=model, kind=kind, extend_inferencedata=False, progressbar=False, **python
        )
        ours = log_densities(model, draws, [v.name for v in variables], rewrites=True)
        xr.testing.assert_allclose(ours, theirs, rtol=1e-12)
