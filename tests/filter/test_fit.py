"""`fit` and `score`, against exact likelihoods."""

import pickle

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats
from scipy.signal import lfilter

import nsh_pymc as nsh
from nsh_pymc._filtering.learning.passes import Passes
from nsh_pymc._studies._reference_filters import forward_backward

X, NAMES, QUIET = {"x": "x_prev"}, ["slope", "process_sd", "noise_sd"], {"progressbar": False}


@pytest.fixture(scope="module")
def noisy():
    """An AR(1) in noise: a maker of filters from a start, and 20 trials (trial, time)."""
    with pm.Model() as model:
        slope, process_sd, noise_sd = (pm.Data(name, 0.5) for name in NAMES)
        x = pm.Normal("x", slope * pm.Data("x_prev", 0.0), process_sd)
        pm.Normal("seen", x, noise_sd, observed=pm.Data("y", 0.0))

    def new(start=(0.5, 1.5, 0.4)):
        pm.set_data(dict(zip(NAMES, start, strict=True)), model)
        return nsh.Filter(model, X, learn=NAMES, random_seed=1)

    rng = np.random.default_rng(0)
    return new, rng.normal(lfilter([0.5], [1, -0.9], rng.standard_normal((20, 100))), 1.0)


def kalman(parameters, y):
    """The log evidence of each trial."""
    (slope, process_sd, noise_sd), mean, variance, total = parameters, 0, 0, 0
    for seen in y.T:
        mean, variance = slope * mean, slope**2 * variance + process_sd**2
        spread = variance + noise_sd**2
        total -= ((seen - mean) ** 2 / spread + np.log(2 * np.pi * spread)) / 2
        mean, variance = mean + variance / spread * (seen - mean), variance * noise_sd**2 / spread
    return total


def exact_fit(log_evidence, start):
    """The maximum, and standard errors from the curvature there."""
    top = optimize.minimize(lambda p: -log_evidence(p), start).x
    steps = 1e-4 * np.eye(len(top))
    signs = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    hessian = [
        [sum(s * t * log_evidence(top + s * a + t * b) for s, t in signs) for a in steps] for b in steps
    ]
    return top, np.sqrt(np.diag(np.linalg.inv(-np.array(hessian) / 4e-8)))


def trials(y):
    return [{"y": row} for row in y]


@pytest.mark.parametrize("start", [(0.7, 0.8, 1.5), (0.5, 1.5, 0.4), (0.1, 20, 20), (0.0, 0.05, 0.05)])
def test_a_fit_is_the_maximum_likelihood_with_its_standard_errors(noisy, start):
    new, y = noisy
    top, se = exact_fit(lambda p: kalman(p, y).sum(), [0.9, 0.5, 1])
    fit = new(start).fit(trials(y), **QUIET)
    found = np.array([fit[name] for name in NAMES])
    assert fit.converged and (np.diff(fit["log_evidence"]) >= 0).all()
    np.testing.assert_allclose((found - top) / se, 0, atol=0.2)
    np.testing.assert_allclose([fit[f"{name}_se"] for name in NAMES], se, rtol=0.15)
    assert fit["log_evidence"][-1] == pytest.approx(kalman(found, y).sum(), abs=1e-6)


@pytest.mark.parametrize("unit", [1, 1e4])
def test_standard_errors_count_the_data_once(unit):
    with pm.Model() as model:
        x = pm.Normal("x", 0.5 * pm.Data("x_prev", 0.0), 0.01)
        pm.Normal("seen", x + pm.Data("offset", np.zeros(2))[0], unit, observed=pm.Data("y", 0.0))
    y = unit * np.random.default_rng(0).normal(1, 1, 200)
    tracker = nsh.Filter(model, X, learn="offset", random_seed=1)
    for _ in range(3):
        fit = tracker.fit({"y": y}, **QUIET)
        np.testing.assert_allclose(fit["offset"], [y.mean(), 0], atol=0.01 * unit)
        np.testing.assert_allclose(fit["offset_se"], [unit / np.sqrt(200), np.inf], rtol=0.2)


def test_a_hidden_markov_models_transitions_and_rates_are_fitted():
    with pm.Model() as model:
        s = pm.Bernoulli("s", logit_p=pm.Data("logits", np.array([-1.0, 1]))[pm.Data("s_prev", np.array(0))])
        pm.Poisson("seen", pt.exp(pm.Data("log_rates", np.array([0.5, 1]))[s]), observed=pm.Data("y", 0))
    rng = np.random.default_rng(0)
    y = rng.poisson(1 + 4 * ((rng.random(1500) < 0.1).cumsum() % 2))

    def log_evidence(p):
        moves, logs = special.expit([-p[:2], p[:2]]), stats.poisson.logpmf(y[:, None], np.exp(p[2:]))
        return forward_backward(moves[:, 0], moves, logs).log_evidence.sum()

    top, se = exact_fit(log_evidence, [-2, 2, 0, 1.6])
    fit = nsh.Filter(model, {"s": "s_prev"}, learn=["logits", "log_rates"]).fit({"y": y}, **QUIET)
    np.testing.assert_allclose((np.r_[fit["logits"], fit["log_rates"]] - top) / se, 0, atol=0.2)
    np.testing.assert_allclose(np.r_[fit["logits_se"], fit["log_rates_se"]], se, rtol=0.2)


def test_a_score_is_the_evidence_of_each_trial_and_changes_nothing(noisy):
    new, y = noisy
    tracker = new()
    learned = tracker.run({"y": y[0]}, **QUIET)["learned"]
    twin, scores = pickle.loads(pickle.dumps(tracker)), tracker.score(trials(y))
    assert scores.dims == ("trial",)
    np.testing.assert_allclose(scores, kalman([learned[name][-1].item() for name in NAMES], y))
    ours, theirs = (each.update({"y": 1.0}) for each in (tracker, twin))
    np.testing.assert_equal((ours.time, ours.draws, ours.learned), (100, theirs.draws, theirs.learned))


def test_the_filter_keeps_its_fit_and_learns_on_from_it(noisy):
    new, y = noisy
    fit = (tracker := new()).fit(trials(y[1:]), **QUIET)
    assert tracker.time == 0
    last = tracker.run({"y": y[0, :10]}, learned_path=False, **QUIET)
    assert nsh.plot_track(last).axes and last["learned/slope"].dims == ()
    for name in NAMES:
        assert last["learned"][name] == pytest.approx(fit[name].item(), abs=2 * fit[f"{name}_se"].item())
        assert 0.5 < last["learned_se"][name] / fit[f"{name}_se"] < 2


def test_a_fit_that_is_cut_short_warns_and_keeps_its_best(noisy, monkeypatch):
    new, y = noisy
    with pytest.warns(nsh.SamplingWarning, match="not converged after 2 passes"):
        short = new().fit(trials(y), max_passes=2)
    tracker, measure, calls = new(), Passes.__call__, []

    def interrupted(self, parameters):
        calls.append(parameters)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return measure(self, parameters)

    monkeypatch.setattr(Passes, "__call__", interrupted)
    with pytest.warns(nsh.SamplingWarning, match="not converged after 2 passes"):
        assert tracker.fit(trials(y), **QUIET).equals(short)


def test_mistakes_are_named(noisy, new_counter):
    with pytest.raises(ValueError, match="nothing to fit"):
        new_counter().fit({"counts": np.ones((3, 2))})
    with pytest.raises(ValueError, match="one time step or more"):
        noisy[0]().fit({"y": []})
    with pytest.raises(ValueError, match=r"Trial 0, time step 0.*prior of x"):
        noisy[0]((0.5, -1, 1)).fit(trials(noisy[1]), **QUIET)
