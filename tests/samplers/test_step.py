import sys

import numpy as np
import pymc as pm
import pytensor
import pytest
import xarray as xr

import nsh_pymc as nsh

QUIET = {"random_seed": 1, "progressbar": False, "cores": 1, "chains": 2, "compute_convergence_checks": False}
STEPS = pytest.mark.parametrize("step", [nsh.Langevin, nsh.LinearGaussian])


def assert_moments(tree, name, mean, sd):
    x = tree["posterior"][name]
    assert np.abs((x.mean(["chain", "draw"]).values - mean) / sd).max() < 0.1
    assert np.abs(x.std(["chain", "draw"]).values / sd - 1).max() < 0.1


@STEPS
def test_moments_and_statistics(gaussian, step):
    tree = pm.sample(2000, step=step(n=10, model=gaussian.model), model=gaussian.model, **QUIET)
    assert_moments(tree, "x", gaussian.mean, gaussian.sd)
    assert (tree["sample_stats"]["n_evals"] == 1).all()
    assert (tree["sample_stats"]["n"] == 10).all()
    assert nsh.summary(tree)["relative_cost"].mean() == pytest.approx(0.92, abs=0.12)


def test_the_budget_defaults_to_the_draws(gaussian):
    tree = pm.sample(7, tune=10, step=nsh.LinearGaussian(model=gaussian.model), model=gaussian.model, **QUIET)
    assert (tree["sample_stats"]["n"] == 7).all()


@pytest.mark.thorough
@pytest.mark.parametrize("context", ["fork", "spawn"] if sys.platform == "linux" else ["spawn"])
def test_processes_give_the_same_draws(skewed, context):
    step = nsh.Langevin(model=skewed.model)
    alone, apart = (
        pm.sample(20, tune=50, step=step, model=skewed.model, **QUIET | extra)["posterior"]["x"]
        for extra in ({}, {"cores": 2, "mp_ctx": context})
    )
    xr.testing.assert_equal(alone, apart)


@STEPS
def test_variables_in_any_order_with_a_matrix_and_imputation(step):
    with pm.Model() as model:
        a, b = pm.Normal("a", 100, 1), pm.Normal("b", -100, 2, shape=(2, 2))
        with pytest.warns(UserWarning, match="missing values"):
            pm.Normal("y", a, 1, observed=np.array([102.0, np.nan]))
        tree = pm.sample(2000, tune=200, step=step([model["y_unobserved"], b, a]), **QUIET)
    assert_moments(tree, "a", 101, np.sqrt(0.5))
    assert_moments(tree, "b", -100, 2)
    assert_moments(tree, "y_unobserved", 101, np.sqrt(1.5))


@STEPS
def test_beside_a_discrete_step(step):
    with pm.Model():
        x = pm.Normal("x", 2 * pm.Bernoulli("switch", 0.3), 1)
        with pytest.raises(ValueError, match="switch is discrete"):
            step()
        tree = pm.sample(15_000, step=step([x]), **QUIET)
    assert_moments(tree, "x", 0.6, np.sqrt(1.84))
    assert tree["posterior"]["x"].var() == pytest.approx(1.84, abs=0.12)


@pytest.mark.thorough
def test_a_mixture_stays_invariant_while_another_step_moves_its_modes():
    """Each move of `shift` changes which component explains x, so a label that was kept would be wrong."""
    with pm.Model():
        shift = pm.Normal("shift", 0, 1.5)
        x = pm.NormalMixture("x", [0.25, 0.75], shift + np.array([-2.0, 2.0]), 0.5)
        tree = pm.sample(8000, tune=400, step=[nsh.Langevin([x]), pm.Slice([shift])], **QUIET)
    assert (tree["sample_stats"]["components"] > 1).all()
    draws = tree["posterior"].to_dataset()
    for series, expected in (
        (draws["x"] < draws["shift"], 0.25),
        (draws["shift"], 0),
        (draws["shift"] ** 2, 2.25),
    ):
        batches = series.values.reshape(40, -1).mean(1)
        assert abs(batches.mean() - expected) < 4 * batches.std(ddof=1) / np.sqrt(40)


def test_two_of_our_steps_together():
    with pm.Model():
        a = pm.Normal("a")
        b = pm.Normal("b", a, 1)
        tree = pm.sample(3000, step=[nsh.Langevin([b]), nsh.LinearGaussian([a])], **QUIET)
    assert_moments(tree, "a", 0, 1)
    assert_moments(tree, "b", 0, np.sqrt(2))
    assert nsh.summary(tree).attrs["warnings"] == []


def test_unrelated_variables_do_not_count_as_misfit():
    with pm.Model():
        x, others = pm.Normal("x"), pm.Normal("others", shape=50)
        tree = pm.sample(10, tune=200, step=[nsh.LinearGaussian([x]), pm.NUTS([others])], **QUIET)
    assert tree["sample_stats"]["misfit"].max() < 0.01
    assert tree["sample_stats"]["energy"].dims == ("chain", "draw")


def test_float32():
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        pm.Normal("x", 3, 2)
        trees = [pm.sample(2000, tune=100, step=nsh.Langevin(), **QUIET), nsh.sample(random_seed=1)]
    for tree in trees:
        assert tree["posterior"]["x"].dtype == np.float32
        assert_moments(tree, "x", 3, 2)


def test_a_start_without_density_is_refused(regression):
    step = nsh.Langevin(model=regression.model)
    with pytest.raises(ValueError, match="log density of sigma"):
        pm.sample(5, step=step, initvals={"sigma": -1.0}, model=regression.model, **QUIET)


def test_pymc_keeps_its_defaults():
    assert nsh.Langevin not in pm.step_methods.STEP_METHODS
    assert nsh.LinearGaussian not in pm.step_methods.STEP_METHODS
