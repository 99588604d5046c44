"""An error of our compiler that shows only at the draws is said, and the run is made again without it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import nsh_pymc as nsh
from nsh_pymc._compiler.simd import emit


@pytest.fixture
def model(monkeypatch):
    """An error is planted beyond 20, and the first checks are made near 0."""
    right = emit.elementwise

    def wrong(op, args, processor):
        result = right(op, args, processor)
        return (args[0] > 20.0).select(result + args[0], result) if op == "tanh" else result

    monkeypatch.setattr(emit, "elementwise", wrong)
    with pm.Model() as model:
        x = pm.Flat("x")
        pm.Potential("p", 1e-3 * pt.tanh(x) - (x - 40) ** 2 / 2)
    return model


def test_the_chains_sample_again(model, caplog):
    tree = nsh.sample(model=model, random_seed=1, progressbar=False)
    assert "The run is made again" in caplog.text
    assert tree["posterior"].attrs["compiler_mismatch"] == nsh.summary(tree).attrs["cures"][0]
    x = tree["posterior"]["x"].values
    np.testing.assert_allclose(tree["sample_stats"]["lp"], 1e-3 * np.tanh(x) - (x - 40) ** 2 / 2, atol=1e-9)


def test_a_step_method_warms_up_again(model, caplog):
    with model:
        tree = pm.sample(50, step=nsh.Langevin(), chains=2, cores=1, random_seed=1, progressbar=False)
    assert "Warm-up is made again" in caplog.text
    x = tree["posterior"]["x"].values
    np.testing.assert_allclose(tree["sample_stats"]["lp"], 1e-3 * np.tanh(x) - (x - 40) ** 2 / 2, atol=1e-9)
