"""An unknown start, and first beliefs that are not Gaussian."""

import pickle

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import nsh_pymc as nsh
from benchmarks import filter_starts as starts

X, CIRCLE = {"x": "x_prev"}, pm.Uniform.dist(-np.pi, np.pi)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("make", "initial"),
    [
        (starts.ring, (0, 3)),
        (starts.ring, CIRCLE),
        (starts.grid_cells, (0, 40)),
        (starts.grid_cells, pm.Uniform.dist(-75, 75)),
    ],
)
def test_every_mode_has_its_exact_weight(make, initial, seed):
    scores = starts.scores(make(seed, steps=20), initial)
    assert scores.silent == 0 and scores.weight < 0.15 and scores.evidence < 1


@pytest.mark.parametrize("seed", range(2))
def test_the_evidence_does_not_drift_once_locked_on(seed):
    world = starts.grid_cells(seed, steps=200)
    evidence = world.run((0, 40))["sample_stats/log_evidence"].sum()
    assert evidence == pytest.approx(world.exact((0, 40))[1], abs=1)


def test_a_belief_with_more_modes_than_places_is_watched_too():
    with pm.Model() as model:
        x = pm.Normal("x", pm.Data("x_prev", 0.0), 0.01)
        pm.Normal("seen", pm.math.cos(x - np.array([0, np.pi / 2])), 0.5, observed=pm.Data("y", np.zeros(2)))
    tracker = nsh.Filter(model, X, initial={"x": (0, 15)}, random_seed=1)
    with pytest.warns(nsh.SamplingWarning, match="lost"):
        statistics = tracker.run({"y": np.repeat([[1, 0], [-1, 0]], [30, 10], axis=0)})["sample_stats"]
    first = statistics["lost"].values.argmax()
    assert first >= 30 and statistics["n_components"][first - 1] > 9


def test_smoothing_reaches_back_through_the_tiles():
    world = starts.grid_cells(6, steps=30)
    tree = world.run((0, 40), "smooth")
    assert tree["filtered/x_sd"][0].max() > 10 and tree["sample_stats/n_components"][-1] <= 8
    assert (abs(tree["smoothed/x_mean"] - world.truth) < 4.5 * tree["smoothed/x_sd"]).all()
    assert tree["smoothed/x_sd"].max() < 8
    belief = tree["belief"]
    np.testing.assert_allclose(
        (belief["weight"] * belief["x_mean"]).sum("component"), tree["filtered/x_mean"]
    )


def test_tiles_are_saved_and_return_at_a_reset():
    world = starts.grid_cells(0, steps=3)
    tracker = nsh.Filter(world.model, X, initial={"x": pm.Uniform.dist(-75, 75)}, random_seed=1)
    first = tracker.update({"y": world.y[0]})
    twin = pickle.loads(pickle.dumps(tracker))
    np.testing.assert_array_equal(*(each.update({"y": world.y[1]}).mean["x"] for each in (tracker, twin)))
    twin.reset()
    assert twin.update({"y": world.y[0]}).log_evidence == pytest.approx(first.log_evidence, abs=0.1)


@pytest.fixture(scope="module")
def walk():
    with pm.Model() as model:
        pm.Normal("seen", pm.Normal("x", pm.Data("x_prev", 0.0), 0.5), 1, observed=pm.Data("y", 0.0))
    return model


def test_a_normal_distribution_is_exact_and_a_mixture_keeps_its_modes(walk):
    def evidence(initial):
        return nsh.Filter(walk, X, initial={"x": initial}).update({"y": 4.0}).log_evidence

    assert evidence(pm.Normal.dist(1, 2)) == pytest.approx(stats.norm.logpdf(4, 1, np.sqrt(5.25)), abs=1e-9)
    wanted = np.log([0.8, 0.2] @ stats.norm.pdf(4, [-5, 5], 1.5))
    assert evidence(pm.NormalMixture.dist([0.8, 0.2], [-5, 5], 1)) == pytest.approx(wanted, abs=0.03)


def test_constrained_and_discrete_states_take_distributions(new_counter):
    belief = new_counter(initial={"gain": pm.LogNormal.dist(1, 0.1)}, n=2000).update({})
    assert np.log(belief.draws["gain"]).mean() == pytest.approx(0.9, abs=0.03)
    with pytest.raises(ValueError, match="outside the support of gain"):
        new_counter(initial={"gain": pm.Normal.dist()})
    with pm.Model() as model:
        pm.Bernoulli("s", 0.1 + 0.8 * pm.Data("s_prev", np.array(0)))
    tracker = nsh.Filter(model, {"s": "s_prev"}, initial={"s": pm.Bernoulli.dist(0.25)})
    np.testing.assert_allclose(tracker.update({}).probability["s"], [0.7, 0.3])
