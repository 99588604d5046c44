"""Inputs that must give the right answer or a clear refusal, and never a crash."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op

import nsh_pymc as nsh

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")
X = {"x": "x_prev"}


class Fragile(Op):
    """Minus half the square, or its slope, which raises `error` once `fuse` calls have been made."""

    __props__ = ("is_slope",)
    itypes, otypes = [pt.dscalar], [pt.dscalar]
    error, fuse, in_slope = None, np.inf, False

    def __init__(self, is_slope=False):
        self.is_slope = is_slope

    def perform(self, node, inputs, outputs):
        Fragile.fuse -= self.is_slope == Fragile.in_slope
        if Fragile.fuse < 0:
            Fragile.fuse = np.inf
            raise Fragile.error
        outputs[0][0] = np.array(-inputs[0] if self.is_slope else -(inputs[0] ** 2) / 2)

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * Fragile(True)(inputs[0])]


@pytest.fixture(scope="module")
def fragile():
    with pm.Model() as model:
        pm.Potential("box", Fragile()(pm.Normal("x", pm.Data("x_prev", 0.0)) - pm.Data("y", 0.0)))
    return model


CALLS = {
    "update": lambda tracker: tracker.update({"y": 1.0}),
    "run": lambda tracker: tracker.run({"y": np.ones(4)}, progressbar=False),
    "smooth": lambda tracker: tracker.smooth({"y": np.ones(4)}, progressbar=False),
    "forecast": lambda tracker: tracker.forecast(4),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("components", [1, 3])
@pytest.mark.parametrize(
    ("kind", "in_slope"), [(KeyError, False), (KeyError, True), (KeyboardInterrupt, False)]
)
def test_an_exception_in_the_model_reaches_the_user_and_changes_nothing(
    fragile, call, components, kind, in_slope
):
    def new():
        return nsh.Filter(fragile, X, components=components, random_seed=1)

    Fragile.in_slope, Fragile.fuse = in_slope, 10**6
    call(new())
    calls = 10**6 - Fragile.fuse
    for fuse in 0, calls // 2, calls - 1:
        tracker = new()
        Fragile.error, Fragile.fuse = kind("broke"), fuse
        with pytest.raises(kind) as caught:
            call(tracker)
        assert caught.value is Fragile.error
        assert caught.traceback[-1].name == "perform"
        assert tracker.time == 0
        np.testing.assert_array_equal(*(CALLS["update"](each).draws["x"] for each in (tracker, new())))


@pytest.fixture(scope="module")
def indexed():
    with pm.Model() as model:
        push = pt.as_tensor([0.0, 10.0])[pm.Data("cue", np.array(0))]
        x = pm.Normal("x", pm.Data("x_prev", np.zeros(3)) + push, 1)
        pm.Normal("seen", x[pm.Data("sites", np.zeros(2, "int32"))], 1, observed=pm.Data("y", np.zeros(2)))
    return model


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("cue", 2, IndexError),
        ("cue", -3, IndexError),
        ("cue", 10**9, IndexError),
        ("cue", 1e30, ValueError),
        ("sites", [1, 3], IndexError),
        ("sites", [1, 2**32], ValueError),
    ],
)
def test_an_index_out_of_range_is_named(indexed, name, value, error):
    tracker, good = nsh.Filter(indexed, X), {"cue": 1, "sites": [0, -1], "y": [12.0, 14.0]}
    with pytest.raises(error, match=name):
        tracker.update(good | {name: value})
    with pytest.raises(error, match="Time step 1"):
        tracker.run({k: [v, value if k == name else v] for k, v in good.items()}, progressbar=False)
    np.testing.assert_allclose(tracker.update(good).mean["x"], [11, 10, 12])


@pytest.fixture(scope="module")
def pair():
    with pm.Model() as model:
        pm.Normal("seen", pm.Normal("x", pm.Data("x_prev", 0.0)), 1, observed=pm.Data("y", np.zeros(2)))
    return model


@pytest.mark.parametrize(
    "rows",
    [
        [np.ma.masked_equal([2.0, -999.0], -999.0)],
        [[2, np.ma.masked]],
        np.ma.masked_equal([[2, -999]], -999),
        [[2.0, pd.NA]],
        [pd.Series([2, None], dtype="Int64")],
        pd.DataFrame([[2.0, None]], dtype="Float64"),
    ],
)
def test_masks_and_na_are_not_observed(pair, rows):
    tree = nsh.Filter(pair, X).run({"y": rows}, progressbar=False)
    assert tree["filtered/x_mean"].item() == pytest.approx(1)


def test_threads_take_turns(pair):
    tracker, y = nsh.Filter(pair, X), np.zeros((3000, 2))
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(tracker.run, {"y": y}, progressbar=False) for _ in range(2)]
        live = pool.submit(lambda: [tracker.update({"y": row}).time for row in y[:300]])
    times = [*live.result(), *(t for run in runs for t in run.result()["filtered"]["time"].values)]
    assert sorted(times) == list(range(6300))


@pytest.mark.parametrize("learn", [[], ["sd"]])
def test_single_precision(learn):
    with pytensor.config.change_flags(floatX="float32"):
        with pm.Model() as model:
            x = pm.Normal("x", pm.Data("x_prev", 0.0), pm.Data("sd", 0.1) if learn else 0.1)
            pm.Normal("seen", x, 0.1, observed=pm.Data("y", 0.0))
        tracker = nsh.Filter(model, X, learn=learn, random_seed=1)
        tree = tracker.smooth({"y": np.full(30, 0.2, "float32")}, progressbar=False)
    assert x.dtype == "float32"
    assert tree["filtered/x_mean"][0] == pytest.approx(0.1, abs=1e-5)
    assert tree["smoothed/x_mean"][-1] == pytest.approx(0.2, abs=0.02)
    assert (tree["sample_stats/n_components"] == 1).all()


@pytest.mark.parametrize("components", ["auto", 2])
def test_variables_of_no_size(components):
    with pm.Model() as model:
        none = pm.Normal("none", pm.Data("none_prev", np.zeros(0)), shape=0)
        x = pm.Normal("x", pm.Data("x_prev", 0.0) + none.sum())
        pm.Normal("seen", x, 1, observed=pm.Data("y", 0.0))
        pm.Normal("unseen", x, 1, observed=pm.Data("nothing", np.zeros(0)))
    tracker = nsh.Filter(model, X | {"none": "none_prev"}, components=components)
    tree = tracker.smooth({"y": [2.0, 1.0], "nothing": np.zeros((2, 0))}, progressbar=False)
    np.testing.assert_allclose(tree["filtered/x_mean"], 1)
    assert tree["smoothed/none_mean"].shape == (2, 0)
    assert nsh.plot_track(tree).axes
    assert tracker.smooth({"y": []}, progressbar=False)["smoothed"].sizes["time"] == 0


def test_complex_numbers_are_refused(pair):
    with pytest.raises(ValueError, match="only real numbers"):
        nsh.Filter(pair, X).update({"y": [1j, 2]})
    with pm.Model() as model:
        pm.Deterministic("phasor", pt.exp(1j * pm.Normal("x", pm.Data("x_prev", 0.0))))
    with pytest.raises(ValueError, match="phasor is complex"):
        nsh.Filter(model, X)
    assert nsh.Filter(model, X, var_names="x").update({}).sd["x"] == pytest.approx(1)


@pytest.mark.parametrize(
    "noise",
    [lambda mean: pm.MvNormal("x", mean, np.ones((2, 2))), lambda mean: pm.Normal("x", mean, [1.0, 0.0])],
)
def test_a_singular_process_noise_is_not_blamed_on_the_data(noise):
    with pm.Model() as model:
        pm.Normal("seen", noise(pm.Data("x_prev", np.zeros(2)))[0], 1, observed=pm.Data("y", 0.0))
    with pytest.raises(ValueError, match=r"prior of x.*singular.*pm\.Deterministic"):
        nsh.Filter(model, X).update({"y": 0.5})


def test_a_disabled_compiler_is_named():
    script = (
        "import pymc as pm, nsh_pymc as nsh\n"
        "with pm.Model(): pm.Normal('x', pm.Data('p', 0.0)); nsh.Filter(previous={'x': 'p'})"
    )
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "RuntimeError: NUMBA_DISABLE_JIT is set" in done.stderr
