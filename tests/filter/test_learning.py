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
