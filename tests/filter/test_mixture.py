"""Competing hypotheses, and noticing that the state is lost."""

import pickle
import warnings

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import nsh_pymc as nsh
from benchmarks import filter_tasks as tasks
from nsh_pymc._studies._reference_filters import forward_backward, grid_moments
from nsh_pymc._studies._tracking import moments

X = {"x": "x_prev"}


@pytest.fixture(scope="module")
def corridor():
    """Cells whose fields repeat along a line, and one at its end that tells the repeats apart."""
    centres, rng = np.linspace(0, 50, 10, endpoint=False), np.random.default_rng(0)

    def rates(x):
        fields = 2 * np.exp(4 * (np.cos(2 * np.pi * (x[..., None] - centres) / 50) - 1))
        return 0.02 + fields + 3 * np.exp(-(((x[..., None] - 95) / 5) ** 2)) * (centres == 0)

    with pm.Model() as model:
        pm.Poisson(
            "spikes", rates(pm.Normal("x", pm.Data("x_prev", 0.0), 1.5)), observed=pm.Data("y", centres)
        )
    path = np.linspace(60, 100, 80)
    y, grid = rng.poisson(rates(path)), np.arange(-150, 250, 0.5)
    logs = stats.poisson.logpmf(y[:, None], rates(grid)).sum(axis=-1)
    exact = forward_backward(
        stats.norm.pdf(grid, 30, 25) / 2, stats.norm.pdf(grid[:, None], grid, 1.5) / 2, logs
    )
    return model, path, y, grid, exact, rates


def test_a_less_likely_hypothesis_survives_until_it_wins(corridor):
    model, path, y, grid, exact, _ = corridor
    tracker = nsh.Filter(model, X, initial={"x": (30, 25)}, random_seed=1)
    tree = tracker.smooth({"y": y}, progressbar=False)
    for group, probabilities in (("filtered", exact.filtered), ("smoothed", exact.smoothed)):
        mean, sd = grid_moments(probabilities, grid)
        assert np.mean(((tree[group]["x_mean"] - mean) / sd) ** 2) < 0.05
    assert tree["filtered/x_sd"][20] > 15 > 3 > tree["smoothed/x_sd"][20]
    assert abs(tree["posterior/x"] - path).max() < 10
    assert tree["sample_stats/log_evidence"].sum() == pytest.approx(exact.log_evidence.sum(), abs=1)
    belief = tree["belief"]
    np.testing.assert_allclose(
        (belief["weight"] * belief["x_mean"]).sum("component"), tree["filtered/x_mean"]
    )
    np.testing.assert_allclose(belief["covariance"][:, 0, 0], tree["filtered/x_sd"] ** 2)
    labels = nsh.plot_track(tree, path).axes[1].get_legend_handles_labels()[1]
    assert labels == ["filtered ± 2 sd", "smoothed ± 2 sd", "components, by weight", "true value"]


def test_a_mixture_is_saved_stored_and_used_live(corridor, tmp_path):
    model, _, y, *_ = corridor
    whole, live = (
        nsh.Filter(model, X, components=4, initial={"x": (30, 25)}, random_seed=1) for _ in range(2)
    )
    tree = whole.run({"y": y[:20]}, progressbar=False)
    live.run({"y": y[:19]}, progressbar=False)
    belief = pickle.loads(pickle.dumps(live)).update({"y": y[19]})
    assert isinstance(belief, nsh.Belief)
    assert belief.log_evidence == tree["sample_stats/log_evidence"][-1]
    np.testing.assert_array_equal(belief.components["x_mean"], tree["belief/x_mean"][-1].dropna("component"))
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "tree.nc"), tree)


def test_the_growth_model_matches_a_thousand_particles():
    ours, theirs, covered = [], [], []
    for seed in range(10):
        task = tasks.growth(seed)
        mean, sd = moments(task.run(seed))
        ours.append(task.rmse(mean))
        theirs.append(task.rmse(task.bootstrap(seed, 1000)[0]))
        covered.append(task.coverage(mean, sd))
    assert np.mean(ours) < 1.1 * np.mean(theirs)
    assert np.mean(covered) > 0.85


def test_bearings_alone_track_a_ship():
    runs = [(task, moments(task.run(0))) for task in map(tasks.bearings, range(10))]
    assert np.median([task.rmse(mean) for task, (mean, _) in runs]) < 0.08
    assert np.mean([task.coverage(*found) for task, found in runs]) > 0.75


@pytest.mark.parametrize("task", [tasks.volatility, tasks.lorenz, lambda _: tasks.poisson_dynamics(5)[0]])
def test_one_component_and_no_alarm_where_one_is_enough(task):
    with warnings.catch_warnings(action="error", category=nsh.SamplingWarning):
        assert (task(0).run(0)["sample_stats/n_components"] == 1).all()


def test_a_jump_is_flagged_live_and_in_a_series(linear):
    world, model, _ = linear
    y = world.simulate(60, np.random.default_rng(0))[1]
    y[30:] += 30
    with pytest.warns(nsh.SamplingWarning, match="lost in .* first at time 30"):
        tree = nsh.Filter(model, X).run({"y": y}, progressbar=False)
    assert "lost" in nsh.plot_track(tree).axes[1].get_legend_handles_labels()[1]
    tracker = nsh.Filter(model, X)
    with pytest.warns(nsh.SamplingWarning, match="lost at time 30"):
        flags = [tracker.update({"y": row}).lost for row in y]
    np.testing.assert_array_equal(flags, tree["sample_stats/lost"])


@pytest.mark.parametrize("components", [1, "auto"])
def test_a_lost_filter_searches_beyond_a_flat_likelihood(components):
    centres, rng = np.linspace(0, 100, 21), np.random.default_rng(0)

    def rates(x):
        return 0.05 + 2 * np.exp(-(((x[..., None] - centres) / 4) ** 2) / 2)

    with pm.Model() as model:
        pm.Poisson("spikes", rates(pm.Normal("x", pm.Data("x_prev", 5.0), 1)), observed=pm.Data("y", centres))
    path = np.concatenate([np.linspace(5, 95, 200), np.full(100, 20.0)])
    tracker = nsh.Filter(model, X, components=components, random_seed=1)
    with pytest.warns(nsh.SamplingWarning, match="Set components="):
        tree = tracker.run({"y": rng.poisson(rates(path))}, progressbar=False)
    assert not tree["sample_stats/lost"][:200].any()
    assert abs(tree["filtered/x_mean"][-60:] - 20).max() < 6
