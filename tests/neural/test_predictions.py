"""The simulated task, variability and timescales."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from nsh_pymc import neural, theory


def chains(coupling, trials, bins, seed=1):
    circuit = neural.LinearCircuit(coupling, np.sqrt(1 - coupling**2))
    return circuit.sample(bins, chains=trials, random_seed=seed)["posterior/x"].values[..., 0]


@pytest.mark.parametrize("readout", ["optimal", "uniform"])
def test_weights_recover_the_readout_and_correlations_do_not(readout):
    data = neural.simulate_choices(40_000, 8, readout=readout, coupling=0.75, noise=0.66, random_seed=1)
    fit = neural.choice_weights(data["activity"], data["choice"], whole_window=True)
    assert (abs(fit["weight"] - data["readout"] / 0.25) < 4 * fit["stderr"]).all()
    assert (fit["edge_pvalue"] < 0.01) == (readout == "optimal")
    r = neural.choice_correlation(data["activity"], data["choice"])["correlation"].values
    hump = r[3:5].mean() - r[[0, -1]].mean()
    assert abs(hump) < 0.012 if readout == "optimal" else hump > 0.05


@pytest.mark.filterwarnings("ignore:The raised edges")
def test_a_narrow_window_fakes_edges_but_not_in_silence():
    found = []
    for seed in range(60):
        data = neural.simulate_choices(3000, 30, readout="uniform", coupling=0.85, random_seed=seed)
        fit = neural.choice_weights(data["activity"][:, 11:-11], data["choice"])
        raised = fit["edge_pvalue"] <= 0.05
        found.append([raised, raised & ~fit["edge_ambiguous"], fit["readout_pvalue"] <= 0.05])
    plain, silent, robust = np.mean(found, axis=0)
    assert plain > 0.9
    assert max(silent, robust) <= 0.05
    with pytest.warns(RuntimeWarning, match="may come from the window alone"):
        neural.choice_weights(data["activity"][:, 11:-11], data["choice"])


@pytest.mark.parametrize(("readout", "sign"), [("optimal", 1), ("uniform", 1), ("uniform", -1)])
def test_a_wide_window_finds_only_true_edges(readout, sign):
    data = neural.simulate_choices(20_000, 8, readout=readout, coupling=0.75, margin=3, random_seed=1)
    fit = neural.choice_weights(sign * data["activity"], data["choice"])
    assert fit["readout_pvalue"] < 1e-3 if readout == "optimal" else fit["readout_pvalue"] > 0.05


@pytest.mark.parametrize("code", ["sampling", "population"])
def test_variability_grows_only_for_a_sampler(code):
    blocks = [neural.simulate_choices(8000, n, code=code, random_seed=n) for n in (10, 100)]
    activity = [
        row
        for b in blocks
        for row in (b["activity"] - b["posterior_mean"]).values / b["posterior_sd"].values[:, None]
    ]
    result = neural.variability(activity, resamples=100, random_seed=1)
    coupling = theory.optimal_coupling(1 / 3, 1, [10, 100]) * (code == "sampling")
    assert_allclose(result["variance"], theory.stationary_variance(coupling, 1 / 3), rtol=0.05)
    assert (result["slope_pvalue"] < 0.02) == (code == "sampling")


def test_intervals_cover_and_a_random_walk_fakes_no_growth():
    rng, covered = np.random.default_rng(0), []
    for _ in range(100):
        walks = [rng.normal(size=length).cumsum() for length in rng.integers(3, 30, 300)]
        result = neural.variability(walks, groups=2, window=3, level=0.8, resamples=100, random_seed=rng)
        covered.append(
            [result["slope_lower"] < 0 < result["slope_upper"], result["lower"][0] < 2 < result["upper"][0]]
        )
    assert_allclose(np.mean(covered, axis=0), 0.8, atol=0.12)


def test_two_trials_in_each_condition_fake_no_growth():
    rng, times, conditions = np.random.default_rng(1), np.repeat([1, 4], 40), np.arange(80) % 20
    options = {"conditions": conditions, "resamples": 59, "random_seed": rng}
    tests = [neural.variability(rng.normal(size=(80, 4)), times, **options) for _ in range(400)]
    assert 0.02 < np.mean([test["slope_pvalue"] <= 0.05 for test in tests]) < 0.08


def test_one_common_decision_time_leaves_a_group_for_the_rest():
    result = neural.variability(chains(0.5, 300, 4), np.r_[np.ones(280), 2:22], resamples=20, random_seed=1)
    assert result["trials"].values.tolist() == [280, 20]


def test_conditions_and_spiking_noise_are_removed():
    rng = np.random.default_rng(0)
    stimulus, times = rng.choice([10, 30], 8000), rng.choice([0.5, 2.0], 8000)
    counts = rng.poisson(stimulus[:, None] + np.sqrt(times)[:, None] * rng.choice([-2, 2], (8000, 10)))
    result = neural.variability(counts, times, conditions=stimulus, poisson=True, resamples=50, random_seed=1)
    assert_allclose([*result["variance"], result["slope"]], [2, 8, 3], atol=0.45)


def test_timescale_sees_through_spiking_drift_and_unequal_trials():
    rng = np.random.default_rng(0)
    rate = np.linspace(15, 25, 60) + 3 * chains(np.exp(-0.01 / 0.05), 3000, 60) + rng.normal(size=(3000, 1))
    counts = [row[: rng.integers(30, 61)] for row in rng.poisson(rate.clip(0))]
    result = neural.timescale(counts, 0.01, resamples=200, random_seed=1)
    assert_allclose([result["timescale"], result["n"]], [0.05, 10], rtol=0.1)
    assert result["n_lower"] < 10 < result["n_upper"]


def test_white_noise_has_no_timescale():
    with pytest.warns(RuntimeWarning, match="no resolvable decay"):
        assert np.isnan(neural.timescale(chains(0.0, 300, 20), 0.05, resamples=200, random_seed=1)["n"])


def test_power_rises_with_trials_while_controls_stay_quiet():
    result = neural.detection_power(
        [30, 8000], n=10, budgets=(10, 100), experiments=12, task={"noise": 0.3}, random_seed=1
    )
    assert (result["power"].sel(trials=30) < 0.5).all()
    assert (result["power"].sel(trials=8000) > 0.6).all()
    assert result["false_positives"].mean() < 0.12
    assert 30 < result["trials_needed"].sel(prediction="variability") < 3000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: neural.variability(np.eye(6)), "two decision times"),
        (lambda: neural.variability(np.eye(4), [1, 1, 2, 2], conditions=range(4)), "share a condition"),
        (lambda: neural.variability(np.eye(4), [0, 0, 2, 2]), "positive"),
        (lambda: neural.timescale(np.eye(6), 0.1, max_lag=6), "too short"),
        (lambda: neural.timescale(np.ones((6, 9)), 0.1), "same in every trial"),
        (lambda: neural.simulate_choices(10, code="ppc"), "code"),
        (lambda: neural.variability(-np.eye(4), [1, 1, 2, 2], poisson=True), "spike counts"),
        (lambda: neural.detection_power([]), "trials"),
        (lambda: neural.detection_power([5]), "trials"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
