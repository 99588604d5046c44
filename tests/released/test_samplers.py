"""Samplers that release a193798 pickled go on from their tuning."""

import pickle
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from scipy.special import expit

import nsh_pymc as nsh

QUIET = {"reuse_tuning": True, "random_seed": 1, "progressbar": False}


@pytest.fixture
def samplers():
    return pickle.loads((Path(__file__).with_name("version_1") / "samplers.pkl").read_bytes())


def test_a_hierarchy_keeps_its_decoder_and_follows_new_data(samplers):
    tree = (sampler := samplers["hierarchy"]).sample(**QUIET)
    assert tree["posterior"].attrs["warmup_evals"] <= 4 and not tree["posterior"].attrs["retuned"]
    assert nsh.estimate(tree)["mu_mean"].mean() == pytest.approx(1.45, abs=0.1)
    pm.set_data({"seen": np.arange(4.0) - 1.5}, sampler.model)
    assert nsh.estimate(sampler.sample(**QUIET))["mu_mean"].mean() == pytest.approx(0, abs=0.1)


def test_a_model_of_labels_alone(samplers):
    assert samplers["labels"].sample(**QUIET)["posterior"]["on"].mean() == pytest.approx(
        expit(0.5), abs=0.035
    )


def test_a_latent_process_keeps_the_layer_that_it_was_tuned_with(monkeypatch):
    x = np.linspace(0, 20, 34)
    with pm.Model() as model, monkeypatch.context() as patch:
        patch.setattr("nsh_pymc._model.structure.levels._MOST_ORDER", 128)
        kernel = pm.LogNormal("height", 0, 0.2) * pm.gp.cov.Matern12(1, 2.0)
        pm.Normal("y", pm.gp.Latent(cov_func=kernel).prior("f", x[:, None]), 0.5, observed=np.sin(x))
        (sampler := nsh.compile(model)).sample(10, tune=100, random_seed=0, quiet=True)
    posterior = pickle.loads(pickle.dumps(sampler)).sample(50, **QUIET)["posterior"]
    assert "joint" in posterior.attrs["transport"] and not posterior.attrs["retuned"]
