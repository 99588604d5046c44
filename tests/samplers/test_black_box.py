"""Densities written in Python, which can count their own calls."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.op import Op

import nsh_pymc as nsh

MEAN, SD = np.array([40.0, -0.3]), np.array([8.0, 0.05])
CALLS = []

pytestmark = pytest.mark.filterwarnings("ignore:Numba will use object mode")


class Opaque(Op):
    __props__ = ()
    itypes, otypes = [pt.dvector], [pt.dscalar]

    def perform(self, node, inputs, outputs):
        CALLS.append(None)
        outputs[0][0] = np.array(-(((inputs[0] - MEAN) / SD) ** 2).sum() / 2)


class Differentiable(Opaque):
    def pullback(self, inputs, outputs, cotangents):
        return [-cotangents[0] * (inputs[0] - MEAN) / SD**2]


def model_of(op):
    with pm.Model() as model:
        pm.Potential("box", op(pm.Flat("x", shape=2)))
    return model


@pytest.mark.parametrize(("op", "settings"), [(Opaque(), {}), (Differentiable(), {"leapfrog_steps": 3})])
def test_reported_evaluations_equal_counted_ones(op, settings):
    sampler = nsh.compile(model_of(op))
    CALLS.clear()
    tree = sampler.sample(cores=1, random_seed=1, progressbar=False, **settings)
    assert len(CALLS) == tree["posterior"].attrs["warmup_evals"] + tree["sample_stats"]["n_evals"].sum()
    z = (tree["posterior"]["x"].values - MEAN) / SD
    assert z.mean((0, 1)) == pytest.approx(0, abs=0.06)
    assert z.std((0, 1)) == pytest.approx(1, abs=0.06)


def test_only_linear_gaussian_runs_without_a_gradient():
    with model_of(Opaque()):
        with pytest.raises(ValueError, match="needs the gradient"):
            nsh.Langevin()
        tree = pm.sample(tune=200, step=nsh.LinearGaussian(), cores=1, random_seed=1, progressbar=False)
    assert tree["posterior"]["x"].std(["chain", "draw"]).values == pytest.approx(SD, rel=0.1)


class Fragile(Op):
    """A standard normal's log density, or its slope, that raises `error` at call number `fuse`."""

    __props__ = ("is_slope",)
    itypes, otypes = [pt.dscalar], [pt.dscalar]
    error, fuse, in_slope = None, 0, False

    def __init__(self, is_slope=False):
        self.is_slope = is_slope

    def perform(self, node, inputs, outputs):
        if self.is_slope == Fragile.in_slope:
            CALLS.append(None)
            if len(CALLS) == Fragile.fuse:
                raise Fragile.error
        outputs[0][0] = np.array(-inputs[0] if self.is_slope else -(inputs[0] ** 2) / 2)

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * Fragile(True)(inputs[0])]


@pytest.fixture(scope="module")
def fragile():
    with pm.Model() as model:
        pm.Potential("box", Fragile()(pm.Flat("x")))
    return nsh.compile(model)


@pytest.mark.parametrize("error", [KeyError("broke"), np.linalg.LinAlgError(), KeyboardInterrupt()])
@pytest.mark.parametrize("in_slope", [False, True])
@pytest.mark.parametrize("share", [0.0, 0.01, 0.2, 0.99])
def test_an_exception_reaches_the_user_from_any_phase_and_ends_the_calls(fragile, error, in_slope, share):
    settings = {"method": "langevin", "tune": 100, "cores": 1, "random_seed": 1, "progressbar": False}
    Fragile.error, Fragile.fuse, Fragile.in_slope = error, 0, in_slope
    CALLS.clear()
    fragile.sample(200, **settings)
    Fragile.fuse = 1 + int(share * len(CALLS))
    CALLS.clear()
    with pytest.raises(type(error)) as caught:
        fragile.sample(200, **settings)
    assert caught.value is error
    assert caught.traceback[-1].name == "perform"
    assert len(CALLS) == Fragile.fuse


def test_an_exception_in_one_thread_stops_the_others(fragile):
    Fragile.error, Fragile.fuse, Fragile.in_slope = KeyError("broke"), 20_000, False
    CALLS.clear()
    with pytest.raises(KeyError, match="broke"):
        fragile.sample(10**5, cores=2, random_seed=1, progressbar=False)
    assert len(CALLS) <= Fragile.fuse + 1
