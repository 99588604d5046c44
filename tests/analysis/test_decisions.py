"""Probabilities and quantiles from ten draws."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import nsh_pymc as nsh

QUIET = {"random_seed": 1, "progressbar": False}
LEVELS = np.array([0.02, 0.2, 0.5, 0.8, 0.98])
LAWS = {"rate": stats.gamma(40), "small": stats.gamma(1.5), "wide": stats.lognorm(1), "heavy": stats.t(4)}


@pytest.fixture(scope="module")
def sampler():
    with pm.Model():
        rate = pm.Gamma("rate", 40, pm.Data("exposure", 1.0))
        pm.Gamma("small", 1.5, 1), pm.LogNormal("wide"), pm.StudentT("heavy", 4)
        pm.Deterministic("yes", (rate > 33) * 1.0)
        return nsh.compile()


@pytest.fixture(scope="module")
def tree(sampler):
    return sampler.sample(2000, n=10, decoder="gradient", **QUIET)


def rms(values, truth):
    return float(np.sqrt(((values - truth) ** 2).mean()))


@pytest.mark.parametrize("level", LEVELS)
def test_a_probability_is_precise_near_a_gaussian_and_elsewhere_beats_counting(tree, level):
    cuts = {name: law.isf(level) for name, law in LAWS.items()}
    found, counted = (nsh.estimate(tree, above=cuts, decoder=decoder) for decoder in (None, "mean"))
    assert rms(found["rate_above"], level) < 0.02
    for name in LAWS:
        assert 0 <= found[f"{name}_above"].min() <= found[f"{name}_above"].max() <= 1
        assert rms(found[f"{name}_above"], level) <= rms(counted[f"{name}_above"], level)


def test_quantiles_beat_those_of_the_draws(tree):
    found, counted = (nsh.estimate(tree, quantiles=LEVELS, decoder=decoder) for decoder in (None, "mean"))
    assert found["rate_quantile"].dims == ("chain", "window", "quantile")
    for name, law in LAWS.items():
        errors = [rms(law.cdf(own[f"{name}_quantile"]), LEVELS) for own in (found, counted)]
        assert errors[0] < (0.02 if name == "rate" else errors[1])


def test_an_indicator_s_mean_is_a_probability(tree):
    found = nsh.estimate(tree, above={"yes": 0.5})
    for name in "yes_mean", "yes_above":
        assert 0 <= found[name].min() < found[name].max() <= 1
        assert found[name].mean() == pytest.approx(LAWS["rate"].sf(33), abs=0.03)


def test_a_run_of_only_ten_draws_on_new_data(sampler, tree):
    pm.set_data({"exposure": 1.05}, sampler.model)
    few = sampler.sample(10, reuse_tuning=True, **QUIET)
    assert rms(nsh.estimate(few, above={"rate": 36})["rate_above"], LAWS["rate"].sf(36 * 1.05)) < 0.035


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"above": 0}, "above must map"),
        ({"above": {"other": 0}}, "names other"),
        ({"above": {"rate": [1, 2]}}, "Give one number"),
        ({"quantiles": [5, 95]}, "between 0 and 1"),
    ],
)
def test_bad_requests_are_refused(tree, keywords, message):
    with pytest.raises(ValueError, match=message):
        nsh.estimate(tree, **keywords)
