"""`pm.sample` inside `nsh.replace_pm_sample`."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import nsh_pymc as nsh

QUIET = {"random_seed": 1, "quiet": True, "cores": 1, "chains": 2}


@pytest.fixture
def pymcs_own(monkeypatch):
    """The calls that reach PyMC."""
    calls = []
    monkeypatch.setattr(pm, "sample", lambda draws, **keywords: calls.append({"draws": draws} | keywords))
    return calls


def test_a_call_is_served_under_the_blocks_keywords(schools):
    machinery = {"nuts_sampler": "numpyro", "init": "adapt_diag", "nuts": {"target_accept": 0.9}}
    with nsh.replace_pm_sample(n=10, method="langevin", chains=3), schools.model:
        tree = pm.sample(50, **QUIET, **machinery)
    expected = nsh.sample(50, n=10, method="langevin", model=schools.model, **QUIET | {"chains": 3})
    xr.testing.assert_equal(tree, expected)


def test_blocks_nest_and_are_undone_after_an_error(pymcs_own):
    before = pm.sample, pm.sampling.sample, pm.sampling.mcmc.sample
    with pytest.raises(ZeroDivisionError), nsh.replace_pm_sample():
        from pymc import sample as imported_meanwhile

        with nsh.replace_pm_sample(n=2):
            assert pm.sample is pm.sampling.sample is not imported_meanwhile
        assert pm.sample is imported_meanwhile
        raise ZeroDivisionError
    assert (pm.sample, pm.sampling.sample, pm.sampling.mcmc.sample) == before
    imported_meanwhile(5)
    assert pymcs_own == [{"draws": 5}]


def test_a_misspelt_keyword_of_the_block_is_refused_at_once():
    with pytest.raises(TypeError, match="mean 'target_accept'"), nsh.replace_pm_sample(target_acept=0.9):
        pass


@pytest.mark.parametrize(
    ("keywords", "reason"),
    [
        ({"callback": print}, "callback is not"),
        ({"discard_tuned_samples": False}, "discard_tuned_samples=False"),
        ({"nuts": {"max_treedepth": 15, "target_accept": 0.9}}, "max_treedepth"),
        ({"metropolis": {"scaling": 2}}, "metropolis"),
        ({"idata_kwargs": {"save_warmup": True}}, "save_warmup"),
    ],
)
def test_other_calls_reach_pymc_unchanged(schools, pymcs_own, caplog, keywords, reason):
    with nsh.replace_pm_sample(n=10), nsh.replace_pm_sample(n=5), schools.model:
        pm.sample(7, init="advi", **keywords)
    assert pymcs_own == [{"draws": 7, "init": "advi"} | keywords]
    [line] = caplog.messages
    assert reason in line


def test_a_minibatch_reaches_pymc(pymcs_own, caplog):
    with pm.Model(), nsh.replace_pm_sample():
        pm.Normal(
            "y", pm.Normal("mu"), observed=pm.Minibatch(np.arange(100.0), batch_size=10), total_size=100
        )
        pm.sample(7)
    assert pymcs_own == [{"draws": 7}]
    [line] = caplog.messages
    assert "random" in line and "\n" not in line


def test_a_step_of_the_callers_own_is_run(caplog):
    with pm.Model(), nsh.replace_pm_sample():
        pm.Normal("x")
        tree = pm.sample(5, tune=5, step=pm.Metropolis(), **QUIET)
    assert "accepted" in tree["sample_stats"]
    assert caplog.messages == ["nsh_pymc leaves this call to pm.sample: step is not supported."]
