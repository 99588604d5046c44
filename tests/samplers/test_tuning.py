import numpy as np
import pytest

import nsh_pymc as nsh

QUIET = {"random_seed": 1, "progressbar": False}


def measured_cost(gaussian, tree, n):
    z = ((tree["posterior"]["x"].values - gaussian.mean) / gaussian.sd).reshape(-1, n, 3)
    return np.mean(z.mean(1) ** 2 + ((z**2).mean(1) - 1) ** 2 / 2)


@pytest.mark.parametrize("method", ["linear_gaussian", "langevin"])
@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(("n", "optimum"), [(5, 0.585), (10, 0.701), (30, 0.804)])
def test_cost_reaches_the_optimum_and_is_predicted(gaussian, method, exact, n, optimum):
    tree = gaussian.sampler.sample(3000 * n, n=n, method=method, exact=exact, **QUIET)
    cost = measured_cost(gaussian, tree, n)
    assert cost * n / 2 <= 0.97 if exact else cost * n / 2 == pytest.approx(optimum, rel=0.05)
    assert tree["sample_stats"]["predicted_cost"].values == pytest.approx(cost, rel=0.15)


def test_tuning_depends_on_n(gaussian):
    ratios = [
        gaussian.sampler.sample(10, n=n, exact=False, **QUIET)["sample_stats"]["variance_ratio"][0, 0]
        for n in (3, 10, 100)
    ]
    assert ratios[0] < ratios[1] < ratios[2] < 1


@pytest.mark.parametrize("n", [1, 2])
def test_the_noiseless_optimum_is_reported(gaussian, n):
    with pytest.warns(nsh.SamplingWarning, match="no noise"):
        gaussian.sampler.sample(20, n=n, exact=False, **QUIET)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(
    "fixed", [{"coupling": 0.3}, {"noise": 0.7}, {"step_size": 0.8}, {"leapfrog_steps": 2}]
)
def test_given_parameters_are_held(gaussian, fixed, exact):
    stats = gaussian.sampler.sample(20, n=10, exact=exact, **fixed, **QUIET)["sample_stats"]
    for name, value in fixed.items():
        assert (stats[name] == value).all()


def test_fixed_noise_gets_the_thesis_coupling(gaussian):
    stats = gaussian.sampler.sample(10, noise=0.5, exact=False, **QUIET)["sample_stats"]
    best = nsh.theory.optimal_coupling(noise=0.5, target_sd=1, n=10, bounds=(-1, 1))
    assert stats["coupling"].values == pytest.approx(best, abs=0.01)


def test_raw_coordinates_give_the_thesis_chain(gaussian):
    settings = {"coupling": 0.6, "noise": 2.0, "precondition": None, "exact": False, "tune": 0}
    x = gaussian.sampler.sample(5000, **settings, **QUIET)["posterior"]["x"].values
    noise = x[:, 1:] - 0.6 * x[:, :-1]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 2), abs=0.03)


def test_the_kl_objective_costs_more(gaussian):
    costs = [
        measured_cost(gaussian, gaussian.sampler.sample(5000, n=5, exact=False, objective=goal, **QUIET), 5)
        for goal in ("moments", "kl")
    ]
    assert costs[1] > 1.3 * costs[0]


def test_a_biased_result_says_so(gaussian):
    tree = gaussian.sampler.sample(2000, n=5, exact=False, **QUIET)
    ratio = (tree["posterior"]["x"].var(["chain", "draw"]).values / gaussian.sd**2).mean()
    assert tree["sample_stats"]["variance_ratio"].values == pytest.approx(ratio, rel=0.05)
    assert "biased" in tree["posterior"].attrs["bias"]
    table = nsh.summary(tree)
    assert table["notes"].str.contains("biased").all()
    assert (table["cost_bias"] > 0.1 * table["cost"]).all()
    assert np.allclose(table["relative_cost"], 0.585, rtol=0.15)
