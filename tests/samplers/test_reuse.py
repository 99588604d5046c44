"""`reuse_tuning` gives draws of the posterior as it now is, however few they are."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit

import nsh_pymc as nsh

QUIET = {"random_seed": 1, "progressbar": False, "cores": 1}

pytestmark = pytest.mark.filterwarnings("error::nsh_pymc.SamplingWarning")


def ten_draws(sampler, old, new, repeats=12, **settings):
    """Of x, pooled over fresh tunings on the `old` data; and whether each run was tuned again."""
    runs = []
    for seed in range(repeats):
        pm.set_data(old, sampler.model)
        sampler.sample(n=10, random_seed=seed, quiet=True)
        pm.set_data(new, sampler.model)
        runs.append(
            sampler.sample(10, reuse_tuning=True, **QUIET | settings | {"random_seed": seed})["posterior"]
        )
    return np.concatenate([run["x"].values for run in runs]), [bool(run.attrs["retuned"]) for run in runs]


def assert_standard(z):
    """Chains (chain, draw, ...) have mean 0 and variance 1, within the error that they show."""
    for series in z, z**2 - 1:
        means = series.mean(1)
        assert (np.abs(means.mean(0)) < 4.5 * means.std(0, ddof=1) / np.sqrt(len(z))).all()


@pytest.fixture(scope="module")
def mean():
    with pm.Model():
        x = pm.Flat("x", shape=2)
        pm.Potential("wall", pm.math.switch(x[0] > pm.Data("edge", -np.inf), 0, -np.inf))
        pm.Normal("y", x, 1, observed=pm.Data("seen", np.zeros((100, 2))))
        return nsh.compile()


@pytest.mark.parametrize(
    ("rows", "is_retuned"), [(100, False), (50, False), (200, False), (6, True), (2000, True)]
)
def test_the_location_and_the_width_are_new(mean, rows, is_retuned):
    old, new = {"seen": np.zeros((100, 2)), "edge": -np.inf}, {"seen": np.full((rows, 2), 3.0)}
    x, retuned = ten_draws(mean, old, new)
    assert_standard((x - 3) * np.sqrt(rows))
    assert set(retuned) == {is_retuned}


def test_a_wall_that_comes_near_is_seen(mean):
    x, retuned = ten_draws(mean, {"seen": np.zeros((100, 2)), "edge": -np.inf}, {"edge": -0.05})
    law = stats.truncnorm(-0.5, np.inf, scale=0.1)
    assert_standard((x[..., 0] - law.mean()) / law.std())
    assert all(retuned)


def test_two_modes_that_move_are_followed():
    with pm.Model():
        pm.Normal("y", pm.Normal("x", 0, 5) ** 2, 1, observed=pm.Data("seen", np.full(8, 9.0)))
        x, _ = ten_draws(nsh.compile(), {"seen": np.full(8, 9.0)}, {"seen": np.full(8, 13.0)})
    grid = np.linspace(3, 4, 2001)
    weights = np.exp(-4 * (grid**2 - 13) ** 2 - grid**2 / 50)
    centre = np.average(grid, weights=weights)
    assert_standard((np.abs(x) - centre) / np.sqrt(np.cov(grid, aweights=weights)))


def test_data_from_all_over_the_prior_never_leave_a_failed_run():
    rng, x = np.random.default_rng(0), np.linspace(-2, 2, 100)
    with pm.Model() as model:
        line = pm.Normal("a", 0, 2.5) + pm.Normal("b", 0, 2.5) * x
        pm.Bernoulli("y", logit_p=line, observed=pm.Data("seen", rng.binomial(1, expit(0.5 * x))))
    (sampler := nsh.compile(model)).sample(**QUIET)
    for a, b in rng.normal(0, 2.5, (12, 2)):
        pm.set_data({"seen": rng.binomial(1, expit(a + b * x))}, model)
        assert not sampler.sample(reuse_tuning=True, **QUIET)["posterior"].attrs["warnings"]


def test_similar_data_cost_a_few_evaluations(regression):
    before = regression.sampler.sample(4000, n=10, method="linear_gaussian", **QUIET)
    pm.set_data({"y": regression.model["y"].get_value() + 0.1}, regression.model)
    few = regression.sampler.sample(10, reuse_tuning=True, **QUIET)
    assert 0 < few["posterior"].attrs["warmup_evals"] <= 10 + 8 + 4  # The mode, the landmarks, the chains.
    assert (few["sample_stats"]["n_evals"].sum("draw") == 11).all()
    after = regression.sampler.sample(4000, reuse_tuning=True, **QUIET)
    assert after["posterior"].attrs["warmup_evals"] == 0
    shift = (after["posterior"]["beta"] - before["posterior"]["beta"]).mean(["chain", "draw"])
    assert shift.values == pytest.approx([0.1, 0], abs=0.015)
    with pytest.raises(ValueError, match="continues the last call"):
        regression.sampler.sample(10, n=3, reuse_tuning=True)


def test_recentring_keeps_ten_draws_as_good_as_before(regression):
    def cost(tree):
        return nsh.summary(tree, var_names="beta")["relative_cost"].max()

    before = cost(regression.sampler.sample(5000, n=10, **QUIET))
    pm.set_data({"y": regression.model["y"].get_value() + 0.3}, regression.model)  # Two sds.
    assert cost(regression.sampler.sample(5000, reuse_tuning=True, **QUIET)) < 1.2 * before


def test_a_deadline_gets_a_warning_in_place_of_a_warm_up(mean):
    pm.set_data({"seen": np.zeros((100, 2)), "edge": -np.inf}, mean.model)
    mean.sample(**QUIET)
    pm.set_data({"seen": np.zeros((4, 2))}, mean.model)
    for _ in range(2):  # The warning holds for as long as the data do.
        with pytest.warns(nsh.SamplingWarning, match="made for other data: the posterior's width"):
            tree = mean.sample(10, reuse_tuning="always", **QUIET)
        assert tree["posterior"].attrs["warmup_evals"] < 30
    with pytest.warns(nsh.SamplingWarning, match="made for other data"):
        nsh.summary(tree)
    assert "width" in nsh.summary(mean.sample(10, reuse_tuning=True, **QUIET)).attrs["cures"][0]


def test_bad_data_are_refused(regression):
    regression.sampler.sample(10, **QUIET)
    pm.set_data({"y": np.r_[np.nan, np.zeros(49)]}, regression.model)
    with pytest.raises(ValueError, match="log density of seen"):
        regression.sampler.sample(10, reuse_tuning=True, **QUIET)
