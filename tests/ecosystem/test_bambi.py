"""A hierarchical logistic regression through Bambi, whose predictor is far from centred."""

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import nsh_pymc as nsh

FIT = {"random_seed": 1, "progressbar": False, "cores": 1, "chains": 4}


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    x, site = rng.normal(5, 1, 300), rng.integers(10, size=300)
    y = rng.binomial(1, expit(-4 + 0.8 * x + rng.normal(0, 0.7, 10)[site]))
    data = pd.DataFrame({"x": x, "y": y, "site": site.astype(str)})
    model = bmb.Model("y ~ x + (1 | site)", data, family="bernoulli")
    model.build()
    return model


@pytest.mark.thorough
@pytest.mark.filterwarnings("error::nsh_pymc.SamplingWarning")
def test_a_fit_and_what_follows_agree_with_nutpie(model):
    with nsh.replace_pm_sample(n=10):
        ours = model.fit(idata_kwargs={"log_likelihood": True}, **FIT)
    theirs = model.fit(inference_method="nutpie", nuts={"target_accept": 0.95}, **FIT)

    assert (ours["sample_stats"]["n"] == 10).all()

    a, b = (az.summary(tree, round_to="none") for tree in (ours, theirs))
    assert sorted(a.index) == sorted(b.index)
    for moment in "mean", "sd":
        error = np.hypot(a[f"mcse_{moment}"], b[f"mcse_{moment}"].loc[a.index])
        assert ((a[moment] - b[moment]).abs() < 4 * error).all()
    assert a.loc["Intercept", "mean"] == pytest.approx(-4, abs=2 * a.loc["Intercept", "sd"])
    model.compute_log_likelihood(theirs)
    assert az.loo(ours).elpd == pytest.approx(az.loo(theirs).elpd, abs=0.5)

    new = pd.DataFrame({"x": [3.0, 5.0, 7.0], "site": ["0", "4", "9"]})
    a, b = (model.predict(tree, data=new, inplace=False)["posterior"]["p"] for tree in (ours, theirs))
    assert np.allclose(a.mean(["chain", "draw"]), b.mean(["chain", "draw"]), atol=0.015)


def test_no_estimate_keeps_the_centred_intercept(model, caplog):
    with nsh.replace_pm_sample(n=10, decoder="gradient"):
        tree = model.fit(200, **FIT)
    estimated = nsh.estimate(tree, var_names=["Intercept"])["Intercept_mean"].mean()
    assert estimated == pytest.approx(tree["posterior"]["Intercept"].mean().item(), abs=0.1)
    assert "leaves out decoded_mean" in caplog.text


def test_its_backend_gets_a_warning_and_the_model_itself_an_error(model):
    with pytest.warns(nsh.SamplingWarning, match="intercept"), pytest.raises(ValueError, match="draws"):
        nsh.sample(0, model=model.backend.model)  # The warning comes before any work.
    with pytest.raises(TypeError, match="replace_pm_sample"):
        nsh.compile(model)
