"""Live and batch use, saving, and the errors."""

import pickle
import subprocess
import sys

import numba
import numpy as np
import pymc as pm
import pytest
import xarray as xr

import nsh_pymc as nsh
from nsh_pymc._model.one_step import OneStep
from nsh_pymc._native.target import SIGNATURE, Function, call


def part(series, index):
    return {name: values[index] for name, values in series.items()}


def draws(tracker, series):
    return tracker.run(series, progressbar=False)["posterior/x"].data


@pytest.mark.parametrize("keywords", [{}, {"n": 1}, {"propagate": False}, {"decoder": "weighted"}])
def test_update_and_run_agree(counter, new_counter, keywords):
    series, live = counter[1], new_counter(**keywords)
    tree = new_counter(**keywords).run(series, progressbar=False)
    for t in range(30):
        belief = live.update(part(series, t))
        assert belief.time == t
        assert belief.n_evals == tree["sample_stats/n_evals"][0, :, t].sum()
        np.testing.assert_array_equal(belief.draws["x"], tree["posterior/x"][0, :, t])
        np.testing.assert_array_equal(belief.mean["gain"], tree["filtered/gain_mean"][t])
        np.testing.assert_array_equal(belief.sd["rate"], tree["filtered/rate_sd"][t])


def test_the_result_is_labelled_and_can_be_stored(counter, new_counter, tmp_path):
    tree = new_counter(n=4).run(counter[1])
    assert tree["posterior/x"].sizes == {"chain": 1, "draw": 4, "time": 30, "cell": 2}
    assert tree["filtered/x_sd"].sel(cell="b").dims == ("time",)
    tree.to_netcdf(tmp_path / "tree.nc", engine="h5netcdf")
    xr.testing.assert_equal(xr.load_datatree(tmp_path / "tree.nc"), tree)


def test_seeds_differ_and_the_model_is_left_alone(counter, new_counter):
    model, series = counter
    assert not np.array_equal(draws(new_counter(), series), draws(new_counter(random_seed=2), series))
    assert model["gain_prev"].get_value() == 1
    assert not model["counts"].get_value().any()


def test_every_evaluation_is_counted(counter, new_counter, monkeypatch):
    @numba.cfunc(SIGNATURE)
    def counting(x, out, size, table):
        table[2] += 1
        return call(Function(table[0], table[1]), numba.carray(x, (6,)), numba.carray(out, (size,)))

    table, bind = np.zeros(3, np.int64), OneStep.bind

    def spy(step, guard, data):
        table[:2] = bind(step, guard, data)
        return Function(counting.address, table.ctypes.data)

    monkeypatch.setattr(OneStep, "bind", spy)
    tree = new_counter().run(counter[1], progressbar=False)
    assert tree["sample_stats/n_evals"].sum() == table[2] > 30 * 10


def test_ways_of_saying_not_observed_agree(new_counter):
    ways = [{}, {"counts": np.nan}, {"counts": [np.nan, None]}, {"counts": np.ma.masked_all(2, int)}]
    means = [new_counter().update(way).mean["x"] for way in ways]
    np.testing.assert_array_equal(means, [means[0]] * len(ways))
    np.testing.assert_allclose(means[0], 0, atol=1e-9)


def test_a_saved_filter_goes_on_in_another_process(counter, new_counter, tmp_path):
    series, tracker = counter[1], new_counter()
    draws(tracker, part(series, slice(10)))
    tracker.save(tmp_path / "filter.pkl")
    np.savez(tmp_path / "rest.npz", **part(series, slice(10, None)))
    script = (
        "import numpy as np, nsh_pymc as nsh\n"
        "tree = nsh.Filter.load('filter.pkl').run(np.load('rest.npz'), progressbar=False)\n"
        "np.save('draws.npy', tree['posterior/x'])"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "draws.npy"), draws(new_counter(), series)[:, :, 10:])


def test_a_broken_or_newer_file_is_named(new_counter, tmp_path):
    (tmp_path / "cut.pkl").write_bytes(pickle.dumps(new_counter())[:200])
    with pytest.raises(ValueError, match="not a whole file"):
        nsh.Filter.load(tmp_path / "cut.pkl")
    new_counter().save(tmp_path / "cut.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "cut.npz").read_bytes()[:-200])
    with pytest.raises(ValueError, match="not a whole file"):
        nsh.Filter.load(tmp_path / "cut.npz")
    with pytest.raises(ValueError, match="upgrade"):
        new_counter().__setstate__(new_counter().__getstate__() | {"nsh_format_version": 99})


def test_an_interrupted_run_returns_its_steps_and_can_go_on(new_counter, ctrl_c):
    series, tracker = {"counts": np.full((5_000_000, 2), 5)}, new_counter(n=2)
    done = draws(tracker, series).shape[2]
    assert 0 < done == tracker.time < 5_000_000
    whole = draws(new_counter(n=2), part(series, slice(done + 3)))
    np.testing.assert_array_equal(draws(tracker, part(series, slice(3))), whole[:, :, done:])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"counts": [1, 2, 3]}, r"Time step 5: counts has shape \(3,\)"),
        ({"count": [1, 2]}, "Time step 5.*'count'.*counts"),
        ({"x_prev": [1, 2]}, "Time step 5.*'x_prev'"),
        ({"counts": [1, -2], "push": 3.0}, "Time step 5.*impossible.*spikes"),
        ({"counts": [1, 2.5]}, r"Time step 5: counts\[1\] is not a whole number"),
        ({"counts": [np.inf, 2]}, r"Time step 5: counts\[0\] is infinite"),
        ({"counts": ["a", "b"]}, "Time step 5: counts is not an array of numbers"),
        ({"push": np.nan}, "Time step 5: push is NaN"),
    ],
)
def test_a_bad_step_is_named_and_changes_nothing(counter, new_counter, data, message):
    first, tracker, twin = part(counter[1], slice(5)), new_counter(), new_counter()
    draws(tracker, first), draws(twin, first)
    with pytest.raises(ValueError, match=message):
        tracker.update(data)
    good = {"counts": [3, 4]}
    np.testing.assert_array_equal(tracker.update(good).draws["x"], twin.update(good).draws["x"])


def test_a_failed_run_is_undone(counter, new_counter):
    series, tracker = counter[1], new_counter()
    with pytest.raises(ValueError, match=r"Time step 17.*impossible"):
        tracker.run(series | {"counts": np.where(np.arange(30)[:, None] == 17, -1, series["counts"])})
    with pytest.raises(ValueError, match=r"Time step 12.*equally long"):
        tracker.run(series | {"push": np.zeros(12)})
    np.testing.assert_array_equal(draws(tracker, series), draws(new_counter(), series))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"n": 0}, "n must be an integer"),
        ({"decoder": "median"}, "decoder must be one of"),
        ({"previous": {"z": "x_prev"}}, "previous names 'z'"),
        ({"previous": {"x": "gain_prev"}}, "shape of the state"),
        ({"learn": ["x_prev"]}, "learn names 'x_prev'"),
        ({"learn": ["counts"]}, "learn names 'counts'"),
        ({"initial": {"x": 1.0}}, r"pair \(mean, sd\)"),
        ({"initial": {"gain": (-1, 1)}}, "not inside its support"),
        ({"precondition": None}, "needs a step_size"),
    ],
)
def test_bad_settings(new_counter, keywords, message):
    with pytest.raises(ValueError, match=message):
        new_counter(**keywords)


def test_a_discrete_state_without_a_finite_support_is_refused():
    with pm.Model():
        pm.Poisson("x", pm.Data("x_prev", 1.0))
        with pytest.raises(ValueError, match="x is discrete"):
            nsh.Filter(previous={"x": "x_prev"})


def test_a_stuck_chain_warns(counter, new_counter):
    with pytest.warns(nsh.SamplingWarning, match="proposals were accepted"):
        draws(new_counter(step_size=8), counter[1])
