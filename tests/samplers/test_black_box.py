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
