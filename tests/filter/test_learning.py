"""Online EM."""

import pickle

import numpy as np
import pymc as pm
import pytest
from scipy.signal import lfilter

import nsh_pymc as nsh

TRUE = {"slope": 0.9, "process_sd": 0.5, "noise_sd": 1.0}


@pytest.fixture(scope="module")
def learner():
    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("slope", 0.5) * pm.Data("x_prev", 0.0), pm.Data("process_sd", 1.5))
        pm.Normal("seen", x, pm.Data("noise_sd", 0.4), observed=pm.Data("y", 0.0))
    rng = np.random.default_rng(0)
    y = rng.normal(lfilter([0.5], [1, -0.9], rng.standard_normal(20_000)), 1.0)
    y[rng.random(y.size) < 0.1] = np.nan
    return lambda n: nsh.Filter(model, {"x": "x_prev"}, n=n, learn=list(TRUE), random_seed=1), y


def test_dynamics_and_both_noises_are_learned(learner):
    new, y = learner
    learned = new(10).run({"y": y}, progressbar=False)["learned"]
    for name, value in TRUE.items():
        assert learned[name][-5000:].mean() == pytest.approx(value, abs=0.1)


def test_learning_survives_pickling_and_live_use(learner):
    new, y = learner
    whole, tracker = new(5).run({"y": y[:60]}, progressbar=False), new(5)
    tracker.run({"y": y[:50]}, progressbar=False)
    tracker = pickle.loads(pickle.dumps(tracker))
    path = [tracker.update({"y": value}).learned["noise_sd"] for value in y[50:60]]
    np.testing.assert_array_equal(path, whole["learned/noise_sd"][50:])


def test_standard_errors_cover_the_truth():
    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("slope", 0.7) * pm.Data("x_prev", 0.0), pm.Data("process_sd", 0.8))
        pm.Normal("seen", x, pm.Data("noise_sd", 1.5), observed=pm.Data("y", 0.0))
    rng, scores = np.random.default_rng(1), []
    for _ in range(40):
        y = rng.normal(lfilter([0.5], [1, -0.9], rng.standard_normal(4000)), 1.0)
        tree = nsh.Filter(model, {"x": "x_prev"}, learn=list(TRUE), random_seed=rng).run(
            {"y": y}, progressbar=False
        )
        scores.append([(tree["learned"][k][-1] - v) / tree["learned_se"][k][-1] for k, v in TRUE.items()])
    assert 0.8 <= np.mean(np.abs(scores) < 1.645) <= 0.98


def test_trials_share_what_is_learned_and_start_afresh(learner):
    new, y = learner
    trials, tracker = [{"y": y[:30]}, {"y": y[30:35]}, {"y": y[35:55]}], new(5)
    tree = new(5).run(trials, progressbar=False)
    for k, trial in enumerate(trials):
        tracker.reset()
        own = tracker.run(trial, progressbar=False)
        for name in "filtered/x_mean", "learned/slope":
            np.testing.assert_array_equal(tree[name][tree[name]["trial"] == k], own[name])
    assert tree["filtered"]["step"].values[[29, 30, 35]].tolist() == [29, 0, 0]
    assert abs(tree["learned/process_sd"][30] - 1.5) > 0.1


def test_a_forecast_changes_nothing(learner):
    new, y = learner
    tracker, twin = new(5), new(5)
    for each in tracker, twin:
        last = each.run({"y": y[:50]}, progressbar=False)
    ahead = tracker.forecast(10)
    slope, mean = last["learned/slope"][-1].item(), last["filtered/x_mean"][-1].item()
    np.testing.assert_allclose(ahead["filtered/x_mean"], mean * slope ** np.arange(1, 11), atol=1e-8)
    np.testing.assert_array_equal(tracker.update({"y": 1.0}).draws["x"], twin.update({"y": 1.0}).draws["x"])


def test_a_neuron_that_is_hardly_driven_stays_where_it_is():
    true, start, rng = np.array([-1.0, 1, 7, 12]), np.array([-0.5, 1.5, 7, 12]), np.random.default_rng(0)

    def rates(x, centres):
        return 2 * np.exp(-((x[..., None] - centres) ** 2) / 2)

    with pm.Model() as model:
        x = pm.Normal("x", 0.8 * pm.Data("x_prev", 0.0), 0.6)
        pm.Normal("cue", x, 0.3, observed=pm.Data("y", 0.0))
        pm.Poisson("spikes", rates(x, pm.Data("centres", start)), observed=pm.Data("counts", np.zeros(4)))
    path = lfilter([0.6], [1, -0.8], rng.standard_normal(5000))
    series = {"y": rng.normal(path, 0.3), "counts": rng.poisson(rates(path, true))}
    tree = nsh.Filter(model, {"x": "x_prev"}, learn="centres", random_seed=1).run(series, progressbar=False)
    np.testing.assert_allclose(tree["learned/centres"][-1], true, atol=0.15)
    assert (tree["learned_se/centres"][-1, 2:] > 10 * tree["learned_se/centres"][-1, :2].max()).all()
