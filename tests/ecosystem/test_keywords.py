"""The compiled path can be called as `pm.sample` is, and sent to other processes."""

import pickle
import warnings
from inspect import signature

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import nsh_pymc as nsh

QUIET = {"random_seed": 1, "quiet": True, "cores": 1}


def test_both_signatures_spell_out_the_same_documented_keywords():
    function, method = (dict(signature(f).parameters) for f in (nsh.sample, nsh.Sampler.sample))
    documented = {name for line in nsh.sample.__doc__.splitlines() for name in line.strip().split(", ")}
    assert set(function) <= documented
    del function["model"], function["rewrites"], method["self"], method["reuse_tuning"]
    assert function == method


def test_every_default_of_pymc_is_taken(schools):
    defaults = {k: p.default for k, p in signature(pm.sample).parameters.items() if p.default is not p.empty}
    del defaults["model"]
    xr.testing.assert_equal(schools.sample(**defaults | QUIET), schools.sample(**QUIET))


@pytest.mark.parametrize(
    ("keywords", "error", "hint"),
    [
        ({"discard_tuned_samples": False}, ValueError, "share one warm-up"),
        ({"return_inferencedata": False}, ValueError, "step=nsh.Langevin"),
        ({"nuts": {"max_treedepth": 12}}, ValueError, "only target_accept"),
        ({"nuts": {"target_accept": 0.9}, "target_accept": 0.8}, ValueError, "twice"),
        ({"nuts_sampler": "nutpie"}, ValueError, "walnuts"),
        ({"idata_kwargs": {"save_warmup": True}}, ValueError, "takes only log_likelihood"),
        ({"idata_kwargs": {"log_likelihood": ["mu"]}}, ValueError, r"some of \['seen'\]"),
        ({"idata_kwargs": {"log_prior": True}, "var_names": ["mu", "tau"]}, ValueError, r"add \['theta'\]"),
        ({"chain": 2}, TypeError, "mean 'chains'"),
    ],
)
def test_refusals_give_a_hint(schools, keywords, error, hint):
    with pytest.raises(error, match=hint):
        nsh.sample(model=schools.model, **keywords)


def test_target_accept_may_stand_in_nuts(schools):
    inside, outside = (
        schools.sample(50, tune=100, **QUIET, **keywords)
        for keywords in ({"nuts": {"target_accept": 0.95}}, {"target_accept": 0.95})
    )
    assert inside["posterior"].attrs["method"] == "walnuts"
    xr.testing.assert_equal(inside, outside)


def test_include_transformed_survives_var_names(schools):
    tree = schools.sample(20, var_names=["tau"], idata_kwargs={"include_transformed": True}, **QUIET)
    assert set(tree["posterior"].data_vars) == {"tau", "tau_log__"}


def test_idata_kwargs_and_writable_arrays(schools):
    asked = {"log_likelihood": True, "log_prior": ["mu"], "include_transformed": True}
    labels = {"dims": {"y": ["place"]}, "coords": {"school": list("abcdefgh")}}
    with az.rc_context({"data.index_origin": 1}):
        tree = schools.sample(20, idata_kwargs=asked | labels, **QUIET)
    draws = tree["posterior"]
    assert np.allclose(draws["tau_log__"], np.log(draws["tau"]))
    assert np.allclose(tree["log_prior"]["mu"], stats.norm(0, 5).logpdf(draws["mu"]))
    expected = stats.norm(draws["theta"], 10).logpdf(tree["observed_data"]["seen"])
    assert np.allclose(tree["log_likelihood"]["seen"], expected)
    assert draws["school"].values[0] == "a"
    assert draws["chain"].values.tolist() == tree["log_likelihood"]["chain"].values.tolist() == [1, 2, 3, 4]
    for result in tree, schools.sample(20, **QUIET):
        assert all(v.values.flags.writeable for group in result.leaves for v in group.data_vars.values())


@pytest.mark.parametrize(
    "silence", [{"quiet": True}, {"compute_convergence_checks": False, "progressbar": False}]
)
def test_silenced_warnings_stay_in_the_result(schools, silence, capsys):
    with warnings.catch_warnings(action="error"):
        tree = schools.sample(100, tune=0, step_size=1e-4, precondition=None, random_seed=1, **silence)
    assert tree["posterior"].attrs["warnings"]
    assert capsys.readouterr().out == ""


def test_a_pickled_sampler_goes_on_as_the_original_would(schools):
    first = schools.sample(100, n=10, **QUIET)
    assert "conditional" in first["posterior"].attrs["transport"]
    y = first["observed_data"]["seen"].values
    pm.set_data({"y": y + 1}, schools.model)  # A change that the tuning has yet to meet.
    copy = pickle.loads(pickle.dumps(schools))
    for shift in 1, 2:
        draws = []
        for sampler in copy, schools:
            pm.set_data({"y": y + shift}, sampler.model)
            draws.append(sampler.sample(20, reuse_tuning=True, **QUIET)["posterior"].dataset)
        xr.testing.assert_allclose(*draws)
        assert draws[0].attrs["tuning_steps"] == 0
