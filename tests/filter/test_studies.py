"""The poster's dynamic results."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from nsh_pymc._studies import _learning_report, changing_input, learning, tracking_error

ROOT = Path(__file__).parents[2]


def defaults(study):
    schema = yaml.safe_load((ROOT / "workflow/schemas/studies" / f"{study}.yaml").read_text())
    return {"seed": 1} | {key: entry["default"] for key, entry in schema["properties"].items()}


@pytest.mark.thorough
def test_the_posters_second_table():
    dataset = changing_input.run(**defaults("changing_input"))
    gap = abs(dataset["samples_needed"] - dataset["published"])
    assert (gap <= np.maximum(1, 0.1 * dataset["published"])).all()


@pytest.fixture(scope="module")
def learned():
    return learning.run(**defaults("learning") | {"repeats": 1})


def test_tuning_curves_are_learned_from_one_and_five_samples(learned):
    error = (learned["centre"] - learned["true_centre"]).isel(neuron=abs(learned["true_centre"].data) < 20)
    assert ((error.isel(time=0) ** 2).mean("neuron") > 1.5**2).all()
    assert ((error.isel(time=slice(-10, None)).mean("time") ** 2).mean("neuron") < 0.7**2).all()


def test_rarely_driven_neurons_get_no_worse_and_all_are_reported(learned):
    error = learned["centre"] - learned["true_centre"]
    first, last = ((error.isel(time=t) ** 2).mean("neuron") ** 0.5 for t in (0, -1))
    assert (last < 0.9 * first).all()
    far = error.isel(neuron=abs(learned["true_centre"].data) > 42)
    assert (far.isel(time=-1) ** 2).mean() < 1.1 * (far.isel(time=0) ** 2).mean()
    assert "all 200" in learning.tables(learned)


def test_the_boundary_moves_inward_with_too_little_uncertainty_and_outward_with_too_much(learned):
    np.testing.assert_allclose(learned["control_dispersion"], learned["variance"], rtol=0.3)
    shifts = [_learning_report._outward(run).item() for run in _learning_report._runs(learned)[1].values()]
    assert shifts[0] < 0 < shifts[-1] and shifts == sorted(shifts)
    assert (learned["dispersion"] > 1).all()


def test_repeats_are_independent_and_give_standard_errors():
    dataset = learning.run(seed=1, n=[1], steps=200, step_size=1.3, variances=[], repeats=2)
    np.testing.assert_array_equal(dataset["centre"], dataset["repeated_centre"][0])
    errors = ((dataset["repeated_centre"][:, 0, 0] - dataset["true_centre"]) ** 2).mean("neuron").data ** 0.5
    assert np.ptp(errors) > 0
    assert f"{errors.mean():.2f} ± {np.ptp(errors) / 2:.2f}" in learning.tables(dataset)


def test_a_dataset_without_controls_is_still_reported(learned):
    old = learned.drop_dims("variance").drop_vars(["dispersion", "repeated_dispersion"]).drop_dims("repeat")
    assert learning.plot(old).axes and "control" not in learning.tables(old)


def test_sampling_adds_to_the_laplace_filter():
    dataset = tracking_error.run(seed=1, n=[10], models=["linear", "volatility"], states=2, steps=500)
    assert dataset["laplace_excess"].sel(model="linear") < 1e-10
    own = dataset.sel(model="volatility", estimator="gradient-corrected", n=10)
    assert own["excess"] < own["laplace_excess"] / 3
    assert tracking_error.tables(dataset).count("both lose to it at every n here") == 2
    for shown in dataset, dataset.drop_vars([k for k in dataset if k.startswith("laplace")]):
        assert tracking_error.plot(shown).axes[2].get_xlabel() == "evaluations per step"
        assert ("Laplace" in tracking_error.tables(shown)) == (shown is dataset)
