"""What works for continuous models works with discrete variables."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import nsh_pymc as nsh
from nsh_pymc._diagnostics.checks import problems

pytestmark = pytest.mark.filterwarnings("error::nsh_pymc.SamplingWarning")

SEEN = np.array([0, 0, 3, 1, 0, 2, 0, 0, 4, 0])
QUIET = {"progressbar": False, "random_seed": 1}


@pytest.fixture(scope="module")
def compiled():
    """PyMC's initial point is impossible here: it has every site empty."""
    with pm.Model(coords={"site": list("abcdefghij")}):
        share = pm.Beta("share", 1, 2)
        occupied = pm.Bernoulli("occupied", share, dims="site")
        pm.Deterministic("total", occupied.sum())
        pm.Deterministic("rate", 0.5 * occupied, dims="site")
        pm.Binomial("y", 4, 0.5 * occupied, observed=pm.Data("seen", SEEN))
        return nsh.compile()


@pytest.fixture
def sampler(compiled):
    yield compiled
    pm.set_data({"seen": SEEN}, model=compiled.model)


def test_results_have_pymcs_types_dims_and_density(sampler):
    tree = sampler.sample(**QUIET)
    posterior = tree.posterior
    assert [posterior[k].dtype for k in ("occupied", "total", "rate")] == [np.int64, np.int64, np.float64]
    assert posterior["occupied"].dims == ("chain", "draw", "site")
    assert (posterior["total"] == posterior["occupied"].sum("site")).all()
    assert (posterior["occupied"][..., SEEN > 0] == 1).all()
    share, z = posterior["share"].values, posterior["occupied"].values
    total, empty = z.sum(-1), z[..., SEEN == 0].sum(-1)
    lp = (total + 1) * np.log(share) + (12 - total) * np.log1p(-share) + empty * 4 * np.log(0.5)
    assert np.ptp(tree.sample_stats["lp"].values - lp) < 1e-9
    assert not nsh.summary(tree).attrs["warnings"]


def test_a_seed_fixes_the_draws_on_any_number_of_cores(sampler):
    one, two, other = (
        sampler.sample(100, tune=200, cores=cores, random_seed=seed, quiet=True).posterior.to_dataset()
        for cores, seed in [(1, 1), (2, 1), (1, 2)]
    )
    assert one.equals(two)
    assert not one["occupied"].equals(other["occupied"])


def test_reused_tuning_follows_new_data_that_rule_out_the_last_draw(sampler):
    sampler.sample(**QUIET)
    pm.set_data({"seen": np.ones(10, int)}, model=sampler.model)
    with pytest.warns(nsh.SamplingWarning, match="No other value of occupied"):
        sampler.sample(**QUIET)
    pm.set_data({"seen": SEEN}, model=sampler.model)
    sampler.sample(**QUIET)
    pm.set_data({"seen": np.append(np.ones(9, int), 0)}, model=sampler.model)
    posterior = sampler.sample(reuse_tuning=True, **QUIET).posterior
    assert (posterior["occupied"][..., :9] == 1).all()
    odds = 10 / 2 / 16  # Beta(10, 2) has the other nine sites in it.
    assert posterior["occupied"][..., 9].mean() == pytest.approx(odds / (1 + odds), abs=0.04)


def test_similar_data_need_no_warm_up_though_other_elements_are_free(sampler):
    sampler.sample(**QUIET)
    pm.set_data({"seen": np.roll(SEEN, 1)}, model=sampler.model)
    posterior = sampler.sample(reuse_tuning=True, **QUIET).posterior
    assert posterior.attrs["tuning_steps"] == 0
    assert np.array_equal(posterior["occupied"].min(("chain", "draw")), np.roll(SEEN, 1) > 0)


def test_a_pickled_sampler_goes_on_alike(sampler):
    sampler.sample(**QUIET)
    copy = pickle.loads(pickle.dumps(sampler))
    first, second = (s.sample(reuse_tuning=True, **QUIET).posterior.to_dataset() for s in (sampler, copy))
    assert first.equals(second)


def test_ctrl_c_returns_the_draws_so_far(sampler, ctrl_c):
    posterior = sampler.sample(1_000_000, chains=1, cores=1, quiet=True, random_seed=1).posterior
    assert 100 < posterior.sizes["draw"] < 1_000_000
    assert np.isin(posterior["occupied"], [0, 1]).all()


def test_bad_requests_are_refused(sampler):
    with pytest.raises(ValueError, match="exact=False is defined for continuous"):
        sampler.sample(exact=False, **QUIET)
    with pytest.raises(ValueError, match="density of occupied"):
        sampler.sample(initvals={"occupied": np.full(10, 2)}, **QUIET)


def test_new_data_can_regroup_the_terms_and_resize_a_lookup():
    with pm.Model():
        z = pm.Categorical("z", pm.Data("p", [0.5, 0.5]), shape=2)
        means = pm.Data("means", [0.0, 10.0])[z]
        pm.Normal("y", means[pm.Data("group", [0, 0, 1])], observed=pm.Data("seen", [0.0, 0.0, 10.0]))
        sampler = nsh.compile()
        for data, expected in [
            ({}, [0, 1]),
            ({"group": [1, 1, 0]}, [1, 0]),
            ({"group": [0, 1, 1, 0], "seen": [10.0] * 4}, [1, 1]),
            ({"p": [0.2, 0.4, 0.4], "means": [0.0, 20.0, 10.0]}, [2, 2]),
        ]:
            pm.set_data(data)
            assert (sampler.sample(50, tune=50, **QUIET).posterior["z"] == expected).all()


def test_variables_that_a_constraint_freezes_are_named():
    with pm.Model(), pytest.warns(nsh.SamplingWarning, match="No other value of a, b"):
        pm.Potential("six", pt.switch(pt.eq(pm.Poisson("a", 3) + pm.Poisson("b", 3), 6), 0, -np.inf))
        nsh.sample(100, tune=100, **QUIET)


def test_a_single_frozen_element_is_named():
    with pm.Model(), pytest.warns(nsh.SamplingWarning, match=r"No other value of a\[0\], b\[0\] was"):
        a, b = pm.Bernoulli("a", 0.3, shape=2), pm.Bernoulli("b", 0.6, shape=2)
        pm.Potential("same", pt.switch(pt.eq(a[0], b[0]), 0, -np.inf))
        nsh.sample(100, tune=100, **QUIET)


@pytest.mark.parametrize(("stay", "is_sound"), [(0, True), (30, True), (300, False), (1000, False)])
def test_a_label_is_judged_by_the_error_in_its_probability(stay, is_sound):
    labels = np.zeros((4, 1000, 1))
    labels[0, :stay] = 1
    assert (not problems(labels, {}, str)) == is_sound
