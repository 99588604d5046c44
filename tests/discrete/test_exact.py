"""Draws against exact answers."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import nsh_pymc as nsh
from benchmarks import discrete_models

pytestmark = pytest.mark.filterwarnings("error::nsh_pymc.SamplingWarning", "ignore:Data in y")


def assert_moments(draws, mean, sd):
    """Within five standard errors, by the spread of batch means, with a floor for rare values."""
    x = draws.values.reshape(40, -1, *draws.shape[2:])
    for series, expected, unit in (x, mean, sd), ((x - mean) ** 2, sd**2, sd**2):
        error = series.mean(1).std(0, ddof=1) / np.sqrt(40)
        assert np.all(np.abs(series.mean((0, 1)) - expected) <= 5 * error + 0.002)
        assert np.all(error <= 0.1 * unit + 0.01)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("change_point", ()),
        ("mixture", (100,)),
        ("spike_and_slab", (6,)),
        ("narrow_spike", (6,)),
        ("markov_labels", (30,)),
        ("abundance", (10,)),
    ],
)
def test_mixed_models(name, arguments):
    model, moments = discrete_models.CASES[name](*arguments)
    posterior = nsh.sample(5000, model=model, random_seed=1, progressbar=False).posterior
    for variable, (mean, sd) in moments.items():
        assert_moments(posterior[variable], mean, sd)


def test_counts_and_labels_of_any_range():
    with pm.Model():
        pm.Poisson("large", 1e6)
        pm.NegativeBinomial("skewed", mu=50, alpha=1)
        pm.Binomial("uneven", [0, 2, 5], 0.3)
        pm.DiscreteUniform("wide", -500, 500)
        pm.ZeroInflatedPoisson("split", 0.6, 50)
        pm.Multinomial("total", 20, [0.1, 0.2, 0.7], shape=(2, 3))
        posterior = nsh.sample(5000, random_seed=1, progressbar=False).posterior
    laws = {
        "large": stats.poisson(1e6),
        "skewed": stats.nbinom(1, 1 / 51),
        "uneven": stats.binom([0, 2, 5], 0.3),
        "wide": stats.randint(-500, 501),
        "total": stats.binom(20, [0.1, 0.2, 0.7]),
    }
    for name, law in laws.items():
        assert_moments(posterior[name], law.mean(), law.std())
    assert_moments(posterior["split"], 30, np.sqrt(0.6 * 2550 - 900))


def test_indicators_of_fixed_total_are_exchanged():
    p = np.array([0.1, 0.5, 0.6, 0.9])
    with pm.Model():
        z = pm.Bernoulli("z", p, initval=[1, 1, 0, 0])
        pm.Potential("two", pt.switch(pt.eq(z.sum(), 2), 0, -np.inf))
        posterior = nsh.sample(10_000, random_seed=1, progressbar=False).posterior
    subsets = np.array([s for s in product([0, 1], repeat=4) if sum(s) == 2])
    share = np.average(subsets, 0, stats.bernoulli.pmf(subsets, p).prod(1))
    assert_moments(posterior["z"], share, np.sqrt(share * (1 - share)))


def test_a_custom_distribution_takes_its_support_from_its_use_as_an_index():
    p = np.array([0.2, 0.5, 0.3])
    with pm.Model():
        pm.CustomDist("z", logp=lambda z: pt.log(pt.as_tensor(p)[z]), dtype="int64", shape=2, initval=[0, 0])
        posterior = nsh.sample(random_seed=1, progressbar=False).posterior
    assert_moments(posterior["z"], 1.1, 0.7)


@pytest.mark.parametrize(
    "mean", [lambda x, on, slab: (x * on) @ slab, lambda x, on, slab: x @ pt.switch(on, slab, 0)]
)
def test_an_indicator_is_read_as_the_scale_of_its_effect(mean):
    """The columns are orthogonal, so each indicator has a Bayes factor of its own."""
    x, estimates = 10 * np.eye(4), np.array([0.0, 0.2, 0.35, 2.0])
    with pm.Model():
        on, slab = pm.Bernoulli("on", 0.3, shape=4), pm.Normal("slab", 0, 3, shape=4)
        pm.Normal("y", mean(pt.as_tensor(x), on, slab), observed=x @ estimates)
        posterior = nsh.sample(10_000, random_seed=1, progressbar=False).posterior
    odds = 0.3 / 0.7 * stats.norm.pdf(estimates, 0, np.hypot(3, 0.1)) / stats.norm.pdf(estimates, 0, 0.1)
    assert "standardisation of slab" in posterior.attrs["transport"]
    assert_moments(posterior["on"], odds / (1 + odds), np.sqrt(odds) / (1 + odds))
